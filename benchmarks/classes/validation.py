"""The scores of a fitted logit model on new rows, against R's pROC."""

import numpy as np
import pandas as pd

from benchmarks.classes.effects import FORMULA, build_data
from benchmarks.classes.workload import Workload
from glmform import Fit, glm

TRAINING_ROW_COUNT = 10_000


def build_workload() -> Workload:
    """The fit is not timed, on either side. The value is the lower limit of DeLong's interval."""
    fits: list[Fit] = []

    def build_and_fit(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
        data = build_data(rng, row_count)
        fits[:] = [glm(FORMULA, data[:TRAINING_ROW_COUNT], "binomial")]
        return data

    def compute_lower_limit(data: pd.DataFrame) -> float:
        return float(fits[0].evaluate(data)["auc_lower"].item())

    return Workload("evaluate", 1_000_000, build_and_fit, compute_lower_limit, {"pROC": "validation.R"}, 1)


WORKLOADS = [build_workload()]
