"""One simulated data set, and a model of each class on it. Every model has the terms x and g."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit

from glmform import ElasticNet, SurveyDesign, WorkingCorrelation, glm


def simulate_data(row_count=600):
    rng = np.random.default_rng(7)
    site = np.arange(row_count) % 30
    frame = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.uniform(0, 3, row_count), "site": site})
    frame = frame.assign(g=rng.choice(list("abc"), row_count), w=rng.uniform(1, 3, row_count))
    eta = 0.4 * frame.x + np.sin(2 * frame.z) / 3 + 0.3 * (frame.g == "b") + rng.normal(0, 0.4, 30)[site]
    return frame.assign(
        count=rng.poisson(np.exp(1 + eta)),
        event=rng.binomial(1, expit(2 * eta)),
        level=eta + rng.normal(size=row_count),
        zeros=rng.poisson(np.exp(1.3 + eta)) * (rng.random(row_count) < 0.7),
        share=rng.beta(8 * expit(eta), 8 * expit(-eta)),
        grade=np.digitize(2 * eta + rng.logistic(size=row_count), [-0.7, 1]),
    )


DATA = simulate_data()
MODELS = {
    "GLM": ("count ~ x + g", "poisson", {}),
    "LMM": ("level ~ x + g + (1 | site)", "gaussian", {}),
    "GLMM": ("count ~ x + g + (1 | site)", "poisson", {}),
    "Smooth": ("count ~ x + g + s(z, k = 6)", "poisson", {}),
    "Absorbed": ("count ~ x + g | site", "poisson", {}),
    "Lasso": ("count ~ x + g", "poisson", {"penalty": ElasticNet(0.01)}),
    "Ordinal": ("grade ~ x + g", "ordinal", {}),
    "Multinomial": ("grade ~ x + g", "multinomial", {}),
    "Inflated": ("zeros ~ x + g", "poisson", {"zero_inflation": "~ z"}),
    "Hurdle": ("zeros ~ x + g", "poisson", {"hurdle": "~ z"}),
    "Beta": ("share ~ x + g", "beta", {"dispersion_formula": "~ z"}),
    "Matched": ("event ~ x + g + strata(site)", "binomial", {}),
    "GEE": ("count ~ x + g", "poisson", {"correlation": WorkingCorrelation("exchangeable", "site")}),
    "Survey": ("count ~ x + g", "poisson", {"design": SurveyDesign("w", "site")}),
}


def fit_class(name, data):
    formula, family, options = MODELS[name]
    return glm(formula, data, family, **options)


@cache
def get_fit(name):
    return fit_class(name, DATA)
