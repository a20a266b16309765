"""Multinomial, ordinal and zero-inflated models with 6 numbers and 2 factors, to standard errors."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.classes.workload import Workload
from glmform import glm

TERMS = "x1 + x2 + x3 + x4 + x5 + x6 + a + b"
LEVEL_COUNTS = {"a": 5, "b": 12}
CATEGORY_COUNT = 5


def draw_predictors(rng: np.random.Generator, row_count: int, count: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the columns, and `count` random linear predictors of them."""
    numbers = rng.normal(size=(6, row_count))
    data = pd.DataFrame({f"x{index}": column for index, column in enumerate(numbers, start=1)})
    eta = rng.normal(0, 0.3, (count, 6)) @ numbers
    for name, level_count in LEVEL_COUNTS.items():
        codes = rng.integers(level_count, size=row_count)
        data[name] = pd.Categorical(codes)
        eta += rng.normal(0, 0.3, (count, level_count))[:, codes]
    return data, eta


def build_multinomial(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data, eta = draw_predictors(rng, row_count, CATEGORY_COUNT)
    return data.assign(y=pd.Categorical((eta + rng.gumbel(size=eta.shape)).argmax(axis=0)))


def build_ordinal(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data, (eta,) = draw_predictors(rng, row_count, 1)
    codes = np.searchsorted([-1.5, -0.5, 0.5, 1.5], eta + rng.logistic(size=row_count))
    return data.assign(y=pd.Categorical(codes, ordered=True))


def build_zero_inflated(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data, (count, zero) = draw_predictors(rng, row_count, 2)
    counts = rng.poisson(rng.gamma(2.0, np.exp(1 + count) / 2))
    return data.assign(y=counts * (rng.random(row_count) > special.expit(zero - 1)))


def build_workload(
    name: str, row_count: int, build_data, peers, target: float, family: str, **options
) -> Workload:
    def run(data: pd.DataFrame) -> float:
        fit = glm(f"y ~ {TERMS}", data, family, **options)
        assert fit.se.notna().all()
        return fit.loglik

    return Workload(name, row_count, build_data, run, peers, target)


WORKLOADS = [
    build_workload(
        "multinomial", 500_000, build_multinomial, {"scikit-learn": "responses_sklearn.py"}, 5, "multinomial"
    ),
    build_workload("ordinal", 500_000, build_ordinal, {"ordinal": "responses.R"}, 10, "ordinal"),
    build_workload(
        "zero_inflated",
        200_000,
        build_zero_inflated,
        {"pscl": "responses.R"},
        20,
        "negative_binomial",
        zero_inflation=f"~ {TERMS}",
    ),
]
