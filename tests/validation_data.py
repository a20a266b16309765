"""The data and R's values that the tests of validation share."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from glmform import SurveyDesign, WorkingCorrelation, glm

REFERENCE = json.loads((Path(__file__).parent / "reference" / "validation.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
TRAIN, TEST = DATA[DATA.fold <= 2], DATA[DATA.fold > 2]

MODEL_CLASSES = {
    "mixed": ("k ~ x + g + (1 | site)", "poisson", {}),
    "absorbed": ("k ~ x + g | site", "poisson", {}),
    "smooth": ("k ~ s(x, k = 5) + g", "poisson", {}),
    "lasso": ("k ~ x + g", "poisson", {"penalty": "lasso"}),
    "zero_inflated": ("k ~ x + g + offset(log(t))", "poisson", {"zero_inflation": "~ h + offset(log(t))"}),
    "hurdle": ("k ~ x + g", "negative_binomial", {"hurdle": "~ x"}),
    "dispersion": ("t ~ x + g", "gamma", {"link": "log", "dispersion_formula": "~ h"}),
    "beta": ("I(t / 3.1) ~ x + g", "beta", {}),
    "ordinal": ("pmin(k, 2) ~ x + g", "ordinal", {}),
    "multinomial": ("pmin(k, 2) ~ x + g", "multinomial", {}),
    "gee": ("b ~ x + g", "binomial", {"correlation": WorkingCorrelation("exchangeable", "site")}),
    "survey": ("b ~ x + g", "binomial", {"design": SurveyDesign("t", "site", "h")}),
}
CLUSTERED = DATA.assign(site=DATA.index // 20, k=DATA.k * (1 + DATA.index // 20 % 2))


@cache
def fit_model_class(name):
    formula, family, options = MODEL_CLASSES[name]
    return glm(formula, CLUSTERED, family, **options)
