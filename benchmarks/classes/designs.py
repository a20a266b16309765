"""GEE, conditional logit and survey fits. Each compares the standard error of x1."""

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.classes.workload import Workload
from glmform import SurveyDesign, WorkingCorrelation, glm

TERMS = "y ~ x1 + x2 + x3 + x4 + g"


def draw_predictors(rng: np.random.Generator, row_count: int) -> tuple[pd.DataFrame, np.ndarray]:
    numbers, codes = rng.standard_normal((row_count, 4)), rng.integers(4, size=row_count)
    data = pd.DataFrame(numbers, columns=["x1", "x2", "x3", "x4"])
    data = data.assign(g=pd.Categorical.from_codes(codes, list("abcd")), id=np.arange(row_count) // 5)
    return data, numbers @ [0.5, -0.3, 0.2, 0] + 0.2 * codes


def build_clustered_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data, eta = draw_predictors(rng, row_count)
    return data.assign(y=rng.binomial(1, expit(eta + rng.standard_normal(row_count)[data.id])))


def build_matched_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data, eta = draw_predictors(rng, row_count)
    utility = pd.Series(eta + rng.gumbel(size=row_count))
    return data.assign(y=1 * (utility == utility.groupby(data.id).transform("max")))


def build_survey_data(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    units = rng.integers(2000, size=row_count)
    return build_clustered_data(rng, row_count).assign(
        psu=units, stratum=units // 20, w=rng.uniform(50, 900, row_count)
    )


def fit_gee(data: pd.DataFrame) -> float:
    return glm(TERMS, data, "binomial", correlation=WorkingCorrelation("exchangeable", "id")).se["x1"]


def fit_matched_sets(data: pd.DataFrame) -> float:
    return glm(f"{TERMS} + strata(id)", data, "binomial").se["x1"]


def fit_survey(data: pd.DataFrame) -> float:
    return glm(TERMS, data, "binomial", design=SurveyDesign("w", "psu", "stratum")).se["x1"]


WORKLOADS = [
    Workload("gee", 200_000, build_clustered_data, fit_gee, {"geepack": "designs.R"}, 10),
    Workload(
        "conditional_logit", 1_000_000, build_matched_data, fit_matched_sets, {"clogit": "designs.R"}, 5
    ),
    Workload(
        "conditional_logit_m_n", 1_000_000, build_clustered_data, fit_matched_sets, {"clogit": "designs.R"}, 5
    ),
    Workload("survey", 1_000_000, build_survey_data, fit_survey, {"svyglm": "designs.R"}, 10),
]
