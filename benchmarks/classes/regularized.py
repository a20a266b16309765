"""A cross-validated lasso path of 50 strengths with five folds, against glmnet on the same folds."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.classes.workload import Workload
from glmform import ElasticNet, glm

PENALTY = ElasticNet(folds="fold", strength_count=50)
LEVEL_COUNTS = (4, 10, 30, 50)
WIDE_COLUMN_COUNT = 2_000


def build_tall_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Six numbers and four factors make 100 columns. Half of the effects are zero."""
    data = pd.DataFrame(rng.normal(size=(row_count, 6))).add_prefix("x")
    eta = data.to_numpy() @ [0.3, -0.2, 0.1, 0, 0, 0] - 1
    for index, level_count in enumerate(LEVEL_COUNTS):
        codes = rng.integers(level_count, size=row_count)
        data[f"g{index}"] = pd.Categorical.from_codes(codes, [f"l{code}" for code in range(level_count)])
        eta += (rng.normal(0, 0.2, level_count) * (rng.random(level_count) < 0.5))[codes]
    return data.assign(y=rng.poisson(np.exp(eta)), fold=np.arange(row_count) % 5)


def build_wide_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Twenty of the columns have an effect."""
    matrix = rng.normal(size=(row_count, WIDE_COLUMN_COUNT))
    y = rng.binomial(1, special.expit(matrix[:, :20] @ rng.normal(0, 0.6, 20)))
    return pd.DataFrame(matrix).add_prefix("x").assign(y=y, fold=np.arange(row_count) % 5)


def compute_best_deviance(data: pd.DataFrame, family: str) -> float:
    return float(glm("y ~ .", data, family, penalty=PENALTY).path["cv_deviance"].min())


PEERS = {"cv.glmnet": "regularized.R"}
WORKLOADS = [
    Workload(
        "lasso_tall", 300_000, build_tall_data, lambda data: compute_best_deviance(data, "poisson"), PEERS, 5
    ),
    Workload(
        "lasso_wide", 1_000, build_wide_data, lambda data: compute_best_deviance(data, "binomial"), PEERS, 2
    ),
]
