"""Transform the response, or choose a family and a link?

A linear model of h(y) approximates a GLM with link h and variance 1 / h'(mu)^2: one function must both
straighten the mean and steady the variance. A GLM chooses the two separately, and models the mean itself.
The costs here are simulated, so each fit can be held against the truth.
"""

import numpy as np
import pandas as pd

from glmform import Gamma, boxcox, glm

rng = np.random.default_rng(1)
days = rng.uniform(1, 20, 2000)


def compute_true_cost(days):
    """A fee on admission and a daily rate."""
    return 400 + 250 * days


# The mean is a straight line, but the spread is in proportion to it.
stays = pd.DataFrame({"days": days, "cost": rng.gamma(2, compute_true_cost(days) / 2)})

# 1. The power that Box and Cox choose is a compromise: the mean wants 1, and the variance wants 0.
found = boxcox("cost ~ days", stays)
print(found, end="\n\n")
powered = glm("I(cost^power) ~ days", stays, context={"power": found.power})

# 2. The gamma family's stabilising transformation is the log. It steadies the variance, but bends the line.
stabilized = glm("h(cost) ~ days", stays, context={"h": Gamma().stabilize})

# 3. The GLM that this approximates has the same slope, nearly, but its intercept is that of the mean.
log_link = glm("cost ~ days", stays, "gamma", link="log")
print(pd.DataFrame({"log(cost)": stabilized.coef, "gamma, log link": log_link.coef}).round(3), end="\n\n")

# 4. Keep the variance and change only the link. The coefficients are now the fee and the daily rate.
identity_link = glm("cost ~ days", stays, "gamma", link="identity")
print(identity_link.tidy()[["term", "estimate", "lower", "upper"]].round(), end="\n\n")
print(f"AIC: log link {log_link.aic:.0f}, identity link {identity_link.aic:.0f}", end="\n\n")


def predict_costs(rows):
    """Each model's cost for some stays. Undoing a transformation gives nearly a median, not the mean."""
    return pd.DataFrame(
        {
            "truth": compute_true_cost(rows["days"]),
            "Box-Cox": powered.predict(rows) ** (1 / found.power),
            "log(cost)": np.exp(stabilized.predict(rows)),
            "gamma, log": log_link.predict(rows),
            "gamma, identity": identity_link.predict(rows),
        }
    )


print("Mean cost by length of stay")
print(predict_costs(pd.DataFrame({"days": [2, 10, 19]}, index=["2 days", "10 days", "19 days"])).round())
print("\nPredicted total, as a share of the total that was paid")
print((predict_costs(stays).drop(columns="truth").sum() / stays["cost"].sum()).round(2).to_string())
