"""The conditional logit against R, enumeration and limiting cases."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from designs_reference import REFERENCE, assert_matches_r, assert_same_estimates
from pytest import approx
from scipy.special import logsumexp
from scipy.stats import chi2

from glmform import DataError, GLMError, SeparationWarning, anova, glm


@pytest.mark.parametrize("case", REFERENCE["matched"], ids=lambda case: case["formula"])
def test_estimates_and_likelihoods_match_clogit(data, case):
    fit = glm(case["formula"], data, "binomial")
    assert_matches_r(fit, case)
    assert [-fit.null_deviance / 2, fit.loglik] == approx(case["loglik"])


@pytest.mark.parametrize("scale", [1, 400])
def test_likelihood_equals_enumeration_over_subsets(scale):
    rng = np.random.default_rng(1)
    rows = pd.DataFrame({"eta": scale * rng.normal(size=12), "case": [1] * 5 + [0] * 7, "set": 1})
    totals = [sum(subset) for subset in combinations(rows.eta, 5)]
    fit = glm("case ~ offset(eta) + strata(set)", rows, "binomial")
    assert fit.loglik == approx(rows.eta[:5].sum() - logsumexp(totals), rel=1e-12)


def test_large_table_gives_the_conditional_odds_ratio():
    from scipy.stats.contingency import odds_ratio

    table = {"cases": [7000, 5200], "controls": [9000, 8800], "exposed": [1, 0], "set": 1}
    fit = glm("cbind(cases, controls) ~ exposed + strata(set)", table, "binomial")
    assert np.exp(fit.coef["exposed"]) == approx(odds_ratio([[7000, 5200], [9000, 8800]]).statistic, rel=1e-7)


def test_frequencies_equal_repeated_rows(data):
    data["copies"] = data.index % 3
    formula = "case ~ x + g + strata(set)"
    repeated = glm(formula, data.loc[data.index.repeat(data.copies)], "binomial")
    assert_same_estimates(glm(formula, data, "binomial", frequencies="copies"), repeated)


def test_likelihood_ratio_tests_and_profile_intervals_agree_with_refits(data):
    fit = glm("case ~ x + g + strata(set)", data, "binomial")
    reduced = fit.update(". ~ . - g")
    expected = chi2.sf(2 * (fit.loglik - reduced.loglik), 2)
    assert reduced.formula == "case ~ x + strata(set)"
    assert [anova(reduced, fit)["Pr(>Chi)"].iloc[1], fit.drop1()["Pr(>Chi)"]["g"]] == approx([expected] * 2)
    for limit in fit.confint(parm="x").iloc[0]:
        restricted = glm(f"case ~ g + offset({limit} * x) + strata(set)", data, "binomial")
        assert 2 * (fit.loglik - restricted.loglik) == approx(chi2.ppf(0.95, 1), rel=1e-4)


def test_summary_reports_uninformative_sets_and_terms_constant_within_sets(data):
    fit = glm("case ~ sqrt(id) + x + strata(id)", data, "binomial")
    expected_count = (data.groupby("id").case.nunique() == 1).sum()
    notes = " ".join(fit.summary().notes)
    assert fit.coef.isna().tolist() == [True, False]
    assert f"no information: {expected_count}." in notes
    assert "given the earlier terms: sqrt(id)." in notes


@pytest.mark.parametrize("matching", ["id", "stratum"])
def test_separation_gives_the_limiting_fit_and_a_one_sided_interval(data, matching):
    data["marker"] = 1.0 * ((data.case == 0) & (data.index % 5 == 0))
    with pytest.warns(SeparationWarning, match="marker"):
        fit = glm(f"case ~ x + marker + strata({matching})", data, "binomial")
    expected = glm(f"case ~ x + strata({matching})", data[data.marker == 0], "binomial")
    assert [fit.coef["x"], fit.se["x"], fit.loglik] == approx([*expected.coef, *expected.se, expected.loglik])
    lower, upper = fit.confint(parm="marker").iloc[0]
    assert (fit.coef["marker"], lower) == (-np.inf, -np.inf)
    restricted = glm(f"case ~ x + offset({upper} * marker) + strata({matching})", data, "binomial")
    assert 2 * (fit.loglik - restricted.loglik) == approx(chi2.ppf(0.95, 1), rel=1e-4)


def test_complete_separation_has_a_likelihood_of_one():
    pairs = {"case": [1, 0] * 4, "x": [3, 1, 9, 5, 2, 1, 7, 6], "set": np.arange(8) // 2}
    with pytest.warns(SeparationWarning):
        fit = glm("case ~ x + strata(set)", pairs, "binomial")
    assert (fit.coef["x"], fit.loglik) == (np.inf, 0)


def test_sets_may_span_parquet_row_groups(data, tmp_path):
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=40)
    fits = [glm("case ~ x + g + strata(set)", rows, "binomial") for rows in (tmp_path / "rows.parquet", data)]
    assert_same_estimates(*fits)


def test_probabilities_are_rejected_and_log_odds_are_given(data):
    fit = glm("case ~ x + strata(set)", data, "binomial")
    assert fit.predict({"x": [2]}, type="link").tolist() == approx([2 * fit.coef["x"]])
    for call in (lambda: fit.predict({"x": [2]}), lambda: fit.fitted, fit.simulate, fit.residuals):
        with pytest.raises(GLMError, match="no probabilities"):
            call()


@pytest.mark.parametrize(
    ("formula", "family", "error", "message"),
    [
        ("count ~ x + strata(set)", "poisson", GLMError, "absorb the sets"),
        ("case ~ x + strata(set)", "binomial(link='probit')", GLMError, "logit link"),
        ("case ~ x + strata(case)", "binomial", DataError, "both a case and a control"),
        ("I(case / 2) ~ x + strata(set)", "binomial", DataError, "whole numbers"),
    ],
)
def test_invalid_model_error_names_the_cause(data, formula, family, error, message):
    with pytest.raises(error, match=message):
        glm(formula, data, family)
