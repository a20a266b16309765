"""A Poisson rate model: births in districts of different sizes.

The data are simulated, with a rate of 12 births per 1000 people and a slope of 0.15 in x1.
"""

import numpy as np
import pandas as pd

from glmform import anova, glm

rng = np.random.default_rng(1)
districts = pd.DataFrame({"pop": rng.integers(500, 5000, 60), "x1": rng.normal(size=60)})
districts["births"] = rng.poisson(districts["pop"] * 0.012 * np.exp(0.15 * districts["x1"]))

# The offset makes the coefficients describe births per person.
fit = glm("births ~ offset(log(pop)) + x1", data=districts, family="poisson")
print(fit.summary())

# Does x1 matter? Test against one rate for every district.
constant = fit.update(". ~ . - x1")
print()
print(anova(constant, fit))
