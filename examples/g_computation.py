"""G-computation: a treatment's effect on a risk, in a cohort whose sicker patients get it more often.

The data are simulated, so the true standardised risks are known and are printed at the end.
"""

import numpy as np
import pandas as pd
from scipy.special import expit

from glmform import glm

rng = np.random.default_rng(3)
size = 6000
cohort = pd.DataFrame({"age": rng.uniform(40, 85, size), "severe": rng.random(size) < 0.35})
cohort["treated"] = rng.binomial(1, expit(-1.2 + 0.04 * (cohort.age - 60) + 1.8 * cohort.severe))


def compute_true_risk(treated):
    age, severe = cohort.age - 60, cohort.severe
    return expit(-2 + 0.05 * age + 0.001 * age**2 + 1.6 * severe - treated * (0.4 + 0.5 * severe))


cohort["died"] = rng.binomial(1, compute_true_risk(cohort.treated))

# Confounding by indication makes the treatment look harmful.
crude = glm("died ~ treated", cohort, "binomial").average_predictions("treated")
print(crude.pairs(reference=0, scale="ratio"), end="\n\n")

# Predict every patient's risk with and without the treatment, and average over the cohort.
fit = glm("died ~ treated * severe + ns(age, 3)", cohort, "binomial")
risks = fit.average_predictions("treated")
print(risks, end="\n\n")
print(risks.pairs(reference=0), end="\n\n")
print(risks.pairs(reference=0, scale="ratio"), end="\n\n")

# The row with treated_observed = 1 is the effect on those who were treated.
print(fit.average_predictions("treated", by="treated").pairs(reference=0), end="\n\n")

# Effect modification: the risk difference within each level of severity.
print(fit.marginal_effects("treated", by="severe"), end="\n\n")

# Direct standardisation to a younger population, given as strata with their sizes.
standard = pd.DataFrame(
    {"age": [45, 45, 60, 60, 75, 75], "severe": [False, True] * 3, "people": [450, 50, 280, 70, 100, 50]}
)
print(fit.average_predictions("treated", newdata=standard, weights="people"), end="\n\n")

untreated_risk, treated_risk = compute_true_risk(0).mean(), compute_true_risk(1).mean()
print(f"True risks in the cohort: {untreated_risk:.3f} untreated, {treated_risk:.3f} treated.")
