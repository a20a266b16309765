"""Random effects, beside the Rust engine glmm."""

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.classes.workload import Workload
from glmform import glm


def draw_levels(rng: np.random.Generator, level_count: int, row_count: int) -> np.ndarray:
    """Draw levels of unequal sizes."""
    weights = rng.gamma(3, size=level_count)
    return rng.choice(level_count, row_count, p=weights / weights.sum())


def build_crossed_linear(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    data = pd.DataFrame({"x": rng.normal(size=row_count), "z": rng.binomial(1, 0.4, row_count) * 1.0})
    data["y"] = 3 + 0.2 * data.x - 0.1 * data.z + rng.normal(0, 1.2, row_count)
    for name, level_count, deviation in (("a", 3000, 0.33), ("b", 1100, 0.5), ("c", 14, 0.1)):
        levels = draw_levels(rng, level_count, row_count)
        data[name] = pd.Categorical(levels)
        data["y"] += rng.normal(0, deviation, level_count)[levels]
    return data


def build_logit_slopes(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    (x, z), levels = rng.normal(size=(2, row_count)), draw_levels(rng, row_count // 40, row_count)
    intercepts, slopes = rng.multivariate_normal([0, 0], [[0.8, 0.15], [0.15, 0.25]], row_count // 40)[
        levels
    ].T
    y = rng.binomial(1, special.expit(-0.5 + intercepts + (0.6 + slopes) * x - 0.3 * z))
    return pd.DataFrame({"y": 1.0 * y, "x": x, "z": z, "a": pd.Categorical(levels)})


def build_crossed_counts(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    (x, z), a, b = (
        rng.normal(size=(2, row_count)),
        draw_levels(rng, 2000, row_count),
        draw_levels(rng, 200, row_count),
    )
    y = rng.poisson(np.exp(0.3 * x - 0.2 * z + rng.normal(0, 0.5, 2000)[a] + rng.normal(0, 0.3, 200)[b]))
    return pd.DataFrame({"y": 1.0 * y, "x": x, "z": z, "a": pd.Categorical(a), "b": pd.Categorical(b)})


def build_many_groups(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    (x, z), a = rng.normal(size=(2, row_count)), rng.integers(row_count // 100, size=row_count)
    y = rng.poisson(np.exp(0.3 * x - 0.2 * z + rng.normal(0, 0.5, row_count // 100)[a]))
    return pd.DataFrame({"y": y, "x": x, "z": z, "a": a})


def build_workload(name: str, row_count: int, build_data, terms: str, family: str, target: float) -> Workload:
    def run(data: pd.DataFrame) -> float:
        fit = glm(f"y ~ x + z + {terms}", data, family)
        assert fit.se.notna().all()
        return fit.loglik

    return Workload(name, row_count, build_data, run, {"glmm": "mixed_glmm.py"} if target else {}, target)


WORKLOADS = [
    build_workload(
        "mixed_linear", 73_000, build_crossed_linear, "(1 | a) + (1 | b) + (1 | c)", "gaussian", 4
    ),
    build_workload("mixed_logit", 200_000, build_logit_slopes, "(1 + x | a)", "binomial", 4),
    build_workload("mixed_poisson", 100_000, build_crossed_counts, "(1 | a) + (1 | b)", "poisson", 5),
    build_workload("mixed_large", 10_000_000, build_many_groups, "(1 | a)", "poisson", 0),
]
