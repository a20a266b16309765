"""Credibility by a random effect: claim rates of 300 postcodes, most with little exposure.

The data are simulated. Each postcode's true relativity is log-normal with a standard deviation of 0.3.
"""

import numpy as np
import pandas as pd

from glmform import anova, glm

rng = np.random.default_rng(1)
relativities = np.exp(rng.normal(0, 0.3, 300))
sizes = rng.gamma(0.8, size=300)
policies = pd.DataFrame(
    {
        "postcode": rng.choice(300, 30_000, p=sizes / sizes.sum()),
        "age": rng.integers(18, 80, 30_000),
        "years": rng.uniform(0.2, 1, 30_000),
    }
)
rates = 0.3 * np.exp(-0.01 * policies["age"]) * relativities[policies["postcode"]]
policies["claims"] = rng.poisson(rates * policies["years"])

plain = glm("claims ~ age + offset(log(years))", policies, "poisson")
fit = plain.update(". ~ . + (1 | postcode)")
print(fit.summary())
print(anova(plain, fit))
print(fit.confint_random())

# Observed over expected claims is noisy in a small postcode. The mode shrinks it towards 1.
totals = policies.assign(expected=plain.fitted).groupby("postcode")[["claims", "expected"]].sum()
estimates = {
    "observed / expected": totals["claims"] / totals["expected"],
    "random effect": np.exp(fit.random_effects["postcode"]["(Intercept)"]),
}
for name, estimate in estimates.items():
    error = np.sqrt(np.mean((estimate - relativities[estimate.index]) ** 2))
    print(f"Root mean squared error of the relativities by {name}: {error:.2f}")
