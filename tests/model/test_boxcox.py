"""The Box-Cox power, its interval and its profile."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

from glmform import DataError, GLMError, boxcox, glm

R = json.loads((Path(__file__).parents[1] / "reference" / "overdispersion.json").read_text())
DATA = pd.DataFrame(R["data"])


def get_estimates(result):
    return [result.power, *result.interval]


@pytest.mark.parametrize("case", R["box_cox"], ids=lambda case: case["formula"])
def test_power_and_interval_match_r(case):
    result = boxcox(case["formula"], DATA, level=0.9, weights="w" if case["weighted"] else None)
    assert result.power == approx(case["power"], abs=1e-7)
    assert result.interval == approx(case["interval"], abs=1e-9)
    assert result.profile.loglik.max() == approx(case["loglik"], rel=1e-11)


def test_the_profile_is_masss_up_to_a_constant_and_the_linear_models_at_one():
    profile = boxcox("size ~ x + g", DATA).profile.set_index("power").loglik
    differences = profile[R["mass_box_cox"]["x"]] - R["mass_box_cox"]["y"]
    assert np.ptp(differences) < 1e-9 and profile.index.is_monotonic_increasing
    assert profile[1.0] == approx(glm("size ~ x + g", DATA).loglik, rel=1e-12)


@pytest.mark.parametrize(
    "formula",
    [
        "I(size * 1e15) ~ x + g",
        "I(size / 1e15) ~ 0 + g + x",
        "size ~ I(x + 1e7) + g",
        "size ~ x + g + I(2 * x)",
    ],
)
def test_units_and_parametrisation_do_not_matter(formula):
    assert get_estimates(boxcox(formula, DATA)) == approx(
        get_estimates(boxcox("size ~ x + g", DATA)), abs=1e-7
    )


@pytest.mark.parametrize("root", [0.01, -0.05, 12])
def test_extreme_powers_are_found(root):
    plain = np.array(get_estimates(boxcox("size ~ x + g", DATA)))
    assert sorted(get_estimates(boxcox(f"I(size^{root}) ~ x + g", DATA))) == approx(
        sorted(plain / root), rel=1e-7
    )


def test_row_arguments_match_equivalent_data():
    counts = DATA["pop"] % 3
    incomplete = DATA.assign(x=DATA.x.where(DATA.index != 3))
    counted = boxcox(
        "size ~ f(x)", incomplete, frequencies=counts, weights="w", subset="g != 'c'", context={"f": np.sqrt}
    )
    rows = DATA.loc[DATA.index.repeat(counts)].drop(3, errors="ignore").query("g != 'c'")
    pd.testing.assert_frame_equal(counted.profile, boxcox("size ~ sqrt(x)", rows, weights="w").profile)


def test_large_factor_in_many_blocks_matches_reference():
    rng = np.random.default_rng(1)
    g = rng.integers(500, size=70_000)
    y = (10 + rng.normal(size=500)[g] + 0.5 * rng.normal(size=70_000)) ** 3
    result = boxcox("y ~ factor(g)", {"y": y, "g": g})

    def loglik(power):
        z = pd.Series(y**power / power)
        return -len(y) / 2 * np.log((z - z.groupby(g).transform("mean")).var()) + power * np.log(y).sum()

    falls = [loglik(result.power) - loglik(end) for end in result.interval]
    assert falls == approx([stats.chi2.ppf(0.95, 1) / 2] * 2, rel=1e-6)


@pytest.mark.parametrize("power", [0.5, 0.37])
def test_exact_transformation_is_recovered(power):
    assert get_estimates(boxcox(f"I((1 + x)^(1 / {power})) ~ x", DATA)) == approx([power] * 3, abs=1e-6)


def test_table_prints_power_and_notes():
    text = str(boxcox("size ~ x + g", DATA, level=0.999))
    assert "Model: size ~ x + g" in text and "99.9% interval" in text and "0.5 (square root)" in text


def test_the_interval_covers():
    rng = np.random.default_rng(2)
    x = rng.uniform(0, 3, 100)
    samples = (np.exp(x + 0.3 * rng.normal(size=100)) for _ in range(300))
    covered = [math.prod(boxcox("y ~ x", {"x": x, "y": y}).interval) < 0 for y in samples]
    assert 0.91 < np.mean(covered) < 0.98


@pytest.mark.parametrize(
    ("formula", "arguments", "error", "message"),
    [
        ("amount ~ x", {}, DataError, "zero or negative in rows"),
        ("g ~ x", {}, DataError, "levels"),
        ("I(1 + 0 * x) ~ x", {}, DataError, "the same in every row"),
        ("pop ~ factor(pop)", {}, DataError, "no maximum"),
        ("size ~ x", {"subset": DATA.index < 2}, DataError, "no maximum"),
        ("size ~ offset(x)", {}, GLMError, "offset"),
        ("size ~ x", {"level": 95}, GLMError, "level"),
    ],
)
def test_invalid_input_is_rejected(formula, arguments, error, message):
    with pytest.raises(error, match=message):
        boxcox(formula, DATA, **arguments)
