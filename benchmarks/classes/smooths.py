"""A Poisson model with four cubic regression smooths and a factor. Each fit reports its deviance per row."""

import numpy as np
import pandas as pd

from benchmarks.classes.workload import Workload
from glmform import glm

FORMULA = "y ~ " + " + ".join(f"s(x{number}, bs = 'cr')" for number in range(1, 5)) + " + g"


def build_additive_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Simulate from the test functions of Gu and Wahba (1991), the last of which is zero."""
    x, codes = rng.random((4, row_count)), rng.integers(5, size=row_count)
    peaks = 0.2 * x[2] ** 11 * (10 * (1 - x[2])) ** 6 + 10 * (10 * x[2]) ** 3 * (1 - x[2]) ** 10
    eta = (2 * np.sin(np.pi * x[0]) + np.exp(2 * x[1]) + peaks) / 5 + 0.1 * codes - 1
    data = pd.DataFrame({f"x{number}": column for number, column in enumerate(x, 1)})
    return data.assign(g=pd.Categorical.from_codes(codes, list("abcde")), y=rng.poisson(np.exp(eta)))


def fit_smooths(data: pd.DataFrame) -> float:
    return glm(FORMULA, data, "poisson").deviance / len(data)


WORKLOADS = [
    Workload("smooths", 5_000, build_additive_data, fit_smooths, {"gam": "smooths.R"}, 3),
    Workload("smooths_large", 1_000_000, build_additive_data, fit_smooths, {"bam": "smooths.R"}, 4),
]
