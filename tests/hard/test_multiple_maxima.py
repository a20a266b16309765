"""Rows of extreme leverage under a likelihood that is not concave."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import glm

NOTE = "several maxima"


def simulate_gamma(row_count, sentinels):
    rng = np.random.default_rng(7)
    x = rng.uniform(0, 4, row_count)
    y = rng.gamma(10, np.exp(1 + 0.3 * x) / 10)
    x[: len(sentinels)] = sentinels
    return pd.DataFrame({"x": x, "y": y})


def get_summary_text(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("row_count", [60, 3000, 30_000])
@pytest.mark.parametrize("sentinels", [[-1e7], [-1e6] * 5, [-1e10, -1e7]], ids=["one", "tied", "masked"])
def test_highest_maximum_is_found_in_any_row_order(row_count, sentinels):
    data = simulate_gamma(row_count, sentinels)
    expected = glm("y ~ x", data[len(sentinels) :], link="log")
    for shift in (0, 50):
        fit = glm("y ~ x", data.iloc[np.roll(data.index, shift)], link="log")
        assert fit.coef.tolist() == approx(expected.coef.tolist())
        assert NOTE in get_summary_text(fit)


@pytest.mark.parametrize("shift", [0, 100])
def test_cauchit_fit_is_not_held_by_one_row(shift):
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    y = rng.binomial(1, 0.5 + np.arctan(x) / np.pi)
    x[0], y[0] = -99_999, 1
    fit = glm("y ~ x", {"x": np.roll(x, shift), "y": np.roll(y, shift)}, "binomial", link="cauchit")
    assert fit.coef["x"] == approx(1, abs=0.1)
    assert NOTE in get_summary_text(fit)


def test_highest_maximum_is_found_from_parquet_and_from_a_given_start(tmp_path):
    data = simulate_gamma(3000, [-9999])
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=500)
    expected = glm("y ~ x", data[1:], link="log").coef.tolist()
    assert glm("y ~ x", tmp_path / "rows.parquet", link="log").coef.tolist() == approx(expected)
    assert glm("y ~ x", data, link="log", start=[1.6, 0]).coef.tolist() == approx(expected)


@pytest.mark.parametrize("row_count", [30, 3000])
def test_skewed_predictor_with_one_maximum_has_no_note(row_count):
    rng = np.random.default_rng(2)
    x = rng.lognormal(size=row_count)
    y = rng.gamma(50, np.exp(1 + 0.05 * x) / 50)
    assert NOTE not in get_summary_text(glm("y ~ x", {"x": x, "y": y}, link="log"))
