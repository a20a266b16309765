"""A dose-response assay: tobacco budworm moths exposed to the insecticide trans-cypermethrin.

Batches of 20 moths of each sex had each dose, in micrograms. `dead` counts those killed or knocked down.
Data: Venables, W. N. and Ripley, B. D. (2002), Modern Applied Statistics with S, fourth edition, Springer.
The figure needs matplotlib: pip install matplotlib.
"""

import pandas as pd

from glmform import anova, glm

moths = pd.DataFrame(
    {
        "sex": ["male"] * 6 + ["female"] * 6,
        "dose": [1, 2, 4, 8, 16, 32] * 2,
        "dead": [1, 4, 9, 13, 18, 20, 0, 2, 6, 10, 12, 16],
    }
)

# Are the two sexes' lines parallel in log dose, and do parallel lines fit?
parallel = glm("cbind(dead, 20 - dead) ~ sex + log2(dose)", moths, "binomial")
print(anova(parallel, parallel.update(". ~ sex * log2(dose)")), end="\n\n")
print(parallel.goodness_of_fit(), end="\n\n")

# The odds ratios for males, and for each doubling of the dose.
print(parallel.ratios(method="profile"), end="\n\n")

# The doses that kill half and nine in ten: LD50 and LD90.
print(parallel.dose([0.5, 0.9]))

parallel.plot_effects("dose", by="sex").savefig("dose_response.png", dpi=150)
