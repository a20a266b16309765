"""Under a true hypothesis the tests reject, and the profile intervals miss, about 5% of the time."""

import warnings

import numpy as np
import pytest
from scipy import stats

from glmform import BoundaryWarning, anova, glm

REPLICATE_COUNT = 400
MIN_COUNT, MAX_COUNT = stats.binom.interval(0.999, REPLICATE_COUNT, 0.05)


@pytest.mark.parametrize(
    ("family", "row_count", "tests", "draw"),
    [
        ("poisson", 40, ["LRT", "Rao", "Wald"], lambda rng, mean: rng.poisson(mean)),
        ("Gamma(log)", 9, ["F", "Wald"], lambda rng, mean: rng.gamma(10, mean / 10)),
    ],
)
def test_tests_keep_their_size_and_intervals_cover(family, row_count, tests, draw):
    rng, errors = np.random.default_rng(0), []
    for _ in range(REPLICATE_COUNT):
        x, z = rng.normal(size=(2, row_count))
        data = {"x": x, "z": z, "y": draw(rng, np.exp(1 + 0.4 * x))}
        small, large = glm("y ~ x", data, family), glm("y ~ x + z", data, family)
        lower, upper = large.confint(parm="x").iloc[0]
        p_values = [anova(small, large, test=test).to_frame().iloc[1, -1] for test in tests]
        errors.append([not lower < 0.4 < upper, *(p < 0.05 for p in p_values)])
    assert all(MIN_COUNT <= count <= MAX_COUNT for count in np.sum(errors, axis=0))


def test_overdispersion_test_keeps_its_size():
    rng, rejections = np.random.default_rng(0), 0
    for _ in range(REPLICATE_COUNT):
        data = {"y": rng.poisson(5, 500)}
        with warnings.catch_warnings(action="ignore", category=BoundaryWarning):
            general = glm("y ~ 1", data, "negative_binomial")
        rejections += anova(glm("y ~ 1", data, "poisson"), general)["Pr(>Chi)"][2] < 0.05
    assert MIN_COUNT <= rejections <= MAX_COUNT


@pytest.mark.parametrize("cluster", [None, "firm", ["firm", "year"]], ids=str)
def test_robust_intervals_cover_where_the_family_is_wrong(cluster):
    rng, misses = np.random.default_rng(0), []
    firm, year = rng.integers(200, size=(2, 1600))
    dimensions = [firm, year][: len(cluster)] if isinstance(cluster, list) else [firm] if cluster else []
    for _ in range(REPLICATE_COUNT):
        x, noise = (
            sum(rng.normal(size=w.max() + 1)[w] for w in [np.arange(1600), *dimensions]) for _ in "xe"
        )
        data = {"x": x, "firm": firm, "year": year, "y": rng.poisson(np.exp(2 + 0.1 * x + 0.3 * noise))}
        fit = glm("y ~ x", data, "poisson")
        intervals = [model.confint(method="wald").loc["x"] for model in (fit.robust(cluster=cluster), fit)]
        misses.append([not lower < 0.1 < upper for lower, upper in intervals])
    robust, plain = np.sum(misses, axis=0)
    assert MIN_COUNT <= robust <= MAX_COUNT < plain
