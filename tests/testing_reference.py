"""The data, models and R's tables that the tests of anova, selection and intervals share."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from glmform import glm

REFERENCE = json.loads((Path(__file__).parent / "reference" / "testing.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
MODELS = {
    "poisson": ("y ~ x + g * h + offset(log(pop))", {"family": "poisson"}),
    "probit": ("cbind(s, pop - s) ~ x + g * h", {"family": "binomial", "link": "probit"}),
    "gamma": ("t ~ x + g * h", {"family": "gamma", "link": "log"}),
    "gaussian": ("u ~ x + g * h", {"weights": "w"}),
    "quasi": ("k ~ x + g * h", {"family": "quasipoisson", "weights": "w"}),
}


@cache
def fit_reference_model(name):
    formula, options = MODELS[name]
    return glm(formula, DATA, **options)


def assert_tables_equal(first, second, rtol=1e-6):
    """Assert that two tables have the same columns and numbers."""
    first, second = (
        table if isinstance(table, pd.DataFrame) else table.to_frame() for table in (first, second)
    )
    assert list(first) == list(second)
    np.testing.assert_allclose(first.select_dtypes("number"), second.select_dtypes("number"), rtol, 1e-9)
