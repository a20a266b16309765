"""Marginal means, marginal effects and doses against emmeans, marginaleffects and MASS."""

import numpy as np
import pytest
from effects_data import DATA, REFERENCE

from glmform import glm


def parametrize_checks(method):
    return pytest.mark.parametrize(
        ("case", "check"),
        [
            pytest.param(case, check, id=f"{case['formula']} #{index}")
            for case in REFERENCE["cases"]
            for index, check in enumerate(case["checks"])
            if check["method"] == method
        ],
    )


def fit_case(case):
    fit = glm(case["formula"], DATA, case["family"], **(case["arguments"] or {}))
    return fit.robust(case["robust"]) if case["robust"] else fit


def assert_matches(table, expected, rtol=1e-6):
    for column, values in expected.items():
        # R finds the quantiles of the studentised range to four decimals, and its tails to about 1e-9.
        atol = {"lower": 1e-4, "upper": 1e-4, "p": 1e-8}.get(column, 1e-10)
        np.testing.assert_allclose(
            table[column], np.array(values, float, ndmin=1), rtol, atol, err_msg=column
        )


@parametrize_checks("emmeans")
def test_marginal_means_and_their_pairs_match_emmeans(case, check):
    means = fit_case(case).emmeans(check["terms"], check["by"], check["at"], check["type"])
    assert_matches(means, check["means"])
    assert_matches(means.pairs(check["adjust"]), check["pairs"])


@parametrize_checks("marginal_effects")
def test_marginal_effects_match_avg_slopes(case, check):
    assert_matches(fit_case(case).marginal_effects(check["variables"]), check["expected"], rtol=1e-5)


@parametrize_checks("dose")
def test_doses_match_dose_p(case, check):
    assert_matches(fit_case(case).dose([0.5, 0.9]), check["expected"])
