"""An epidemiological rate model: coronary deaths among British doctors, by age and smoking.

Data: Doll, R. and Hill, A. B. (1966), Mortality of British doctors in relation to smoking: observations on
coronary thrombosis, National Cancer Institute Monograph 19, 205-268, as tabulated by Breslow (1985).
The figure needs matplotlib: pip install matplotlib.
"""

import pandas as pd

from glmform import anova, glm

doctors = pd.DataFrame(
    {
        "age": [40, 50, 60, 70, 80] * 2,  # The middle of each ten-year band.
        "smoker": ["no"] * 5 + ["yes"] * 5,
        "deaths": [2, 12, 28, 28, 31, 32, 104, 206, 186, 102],
        "person_years": [18790, 10673, 5710, 2585, 1462, 52407, 43248, 28612, 12663, 5317],
    }
)

# The smokers are older, so age confounds the crude rate ratio.
crude = glm("deaths ~ smoker + offset(log(person_years))", doctors, "poisson")
adjusted = crude.update(". ~ . + factor(age)")
print(crude.ratios(), adjusted.ratios(), sep="\n\n", end="\n\n")

# One ratio for all ages does not fit. Let it change with age, and make the age trend a smooth curve.
print(adjusted.goodness_of_fit(), end="\n\n")
constant = crude.update(". ~ . + age + I(age^2)")
changing = constant.update(". ~ . + smoker:age")
print(anova(constant, changing), changing.goodness_of_fit(), sep="\n\n", end="\n\n")

# Deaths per 100,000 person-years, and the non-smokers' rate over the smokers' at each age.
rates = changing.emmeans("smoker", by="age", at={"age": [40, 60, 80], "person_years": 100_000})
print(rates, rates.pairs(), sep="\n\n")

changing.plot_effects("age", by="smoker", at={"person_years": 100_000}).savefig("smoking_rates.png", dpi=150)
