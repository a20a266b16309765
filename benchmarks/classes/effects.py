"""Average predictions and marginal effects of a fitted logit model, against R's marginaleffects."""

from collections.abc import Callable
from copy import copy

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.classes.workload import Workload
from glmform import Fit, Table, glm

FORMULA = "y ~ treatment * x1 + region + x2 + x3 + x4"


def build_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=["x1", "x2", "x3", "x4"])
    data["treatment"] = pd.Categorical.from_codes(rng.integers(0, 3, row_count), list("abc"))
    data["region"] = pd.Categorical.from_codes(rng.integers(0, 8, row_count), list("stuvwxyz"))
    eta = 0.4 * data.treatment.cat.codes + 0.5 * data.x1 - 0.3 * data.x2 - 0.1 * data.region.cat.codes
    return data.assign(y=rng.binomial(1, special.expit(eta)))


def build_workload(name: str, compute_table: Callable[[Fit], Table]) -> Workload:
    """The fit is not timed, on either side. The value is the sum of the standard errors."""
    fits: list[Fit] = []

    def build_and_fit(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
        data = build_data(rng, row_count)
        fits[:] = [glm(FORMULA, data, "binomial")]
        return data

    def sum_standard_errors(data: pd.DataFrame) -> float:
        return float(compute_table(copy(fits[0]))["se"].sum())  # A copy has no cached reference grid.

    return Workload(name, 100_000, build_and_fit, sum_standard_errors, {"marginaleffects": "effects.R"}, 20)


WORKLOADS = [
    build_workload("average_predictions", lambda fit: fit.average_predictions("treatment")),
    build_workload("marginal_effects", lambda fit: fit.marginal_effects()),
]
