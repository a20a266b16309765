"""Tests, criteria and tables that involve several fits of a study design."""

import math

import pytest
from designs_reference import REFERENCE
from pytest import approx

from glmform import GLMError, SurveyDesign, WorkingCorrelation, anova, compare, glm

DESIGN = SurveyDesign("w", "psu", "stratum", "population")
CORRELATION = WorkingCorrelation("exchangeable", "id")


def test_sequential_gee_tests_match_geepack(data):
    fit = glm("case ~ g + x", data, "binomial", correlation=CORRELATION)
    assert anova(fit)["Pr(>Chi)"].tolist() == approx(REFERENCE["sequential"]["gee"], rel=1e-4)


def test_sequential_survey_tests_match_survey(data):
    fit = glm("level ~ g + x", data, design=DESIGN)
    assert anova(fit)["Pr(>F)"].tolist() == approx(REFERENCE["sequential"]["survey"], rel=1e-5)


@pytest.mark.parametrize(
    ("response", "family"), [("grade", "ordinal"), ("grade", "multinomial"), ("count", "negative_binomial")]
)
def test_first_sequential_test_is_that_of_the_fit_with_one_term(data, response, family):
    fit = glm(f"{response} ~ g + x", data, family, design=DESIGN)
    expected = fit.update(". ~ g").drop1()["Pr(>F)"]["g"]
    assert anova(fit)["Pr(>F)"]["g"] == approx(expected, rel=1e-4)


def test_anova_of_a_design_without_terms_is_empty(data):
    assert anova(glm("level ~ 1", data, design=DESIGN)).to_frame().empty


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("design", DESIGN, SurveyDesign("w")),
        ("design", DESIGN, None),
        ("correlation", CORRELATION, WorkingCorrelation("exchangeable", "stratum")),
        ("correlation", None, CORRELATION),
    ],
)
def test_anova_rejects_different_designs(data, name, first, second):
    with pytest.raises(GLMError, match=f"differ in {name}"):
        anova(glm("level ~ x", data, **{name: first}), glm("level ~ x + g", data, **{name: second}))


@pytest.mark.parametrize("other", ["case ~ x + g + strata(id)", "case ~ x + g"])
def test_anova_rejects_different_matched_sets(data, other):
    with pytest.raises(GLMError, match="same strata"):
        anova(glm("case ~ x + strata(set)", data, "binomial"), glm(other, data, "binomial"))


@pytest.mark.parametrize("case", REFERENCE["matched"], ids=lambda case: case["formula"])
def test_conditional_bic_matches_clogit(data, case):
    assert glm(case["formula"], data, "binomial").bic == approx(case["bic"])


def test_conditional_contrasts_are_odds_ratios(data):
    fit = glm("case ~ x * g + strata(set)", data, "binomial")
    pairs = fit.emmeans("g", at={"x": 2}, type="link").pairs(reference="a", scale="odds_ratio")
    assert pairs["estimate"][0] == approx(math.exp(fit.coef["gb"] + 2 * fit.coef["x:gb"]))


def test_compare_shows_qic_instead_of_the_likelihood(data):
    fits = [glm(formula, data, correlation=CORRELATION) for formula in ("level ~ x", "level ~ x + g")]
    frame = compare(*fits).to_frame()
    assert frame.loc[("QIC", "fit"), :].tolist() == [fit.qic for fit in fits]
    assert "AIC" not in frame.index


@pytest.mark.parametrize(
    ("formula", "family", "options", "caption"),
    [
        ("grade ~ x", "ordinal", {}, "Thresholds"),
        ("g ~ x", "multinomial", {}, "Log odds of 'b'"),
        ("count ~ x", "poisson", {"hurdle": "~ g"}, "Hurdle model"),
        ("level ~ x", "gaussian", {"dispersion_formula": "~ g"}, "Dispersion model"),
    ],
)
def test_survey_summary_has_each_predictor_and_the_design(data, formula, family, options, caption):
    fit = glm(formula, data, family, design=DESIGN, **options)
    for text in str(fit), str(fit.summary()):
        assert "24 sampling units in 6 strata" in text
    assert caption in text


def test_survey_terms_in_several_formulas_have_no_sequential_tests(data):
    fit = glm("count ~ x", data, "poisson", design=DESIGN, hurdle="~ g")
    with pytest.raises(GLMError, match="type=2"):
        anova(fit)
    assert anova(fit, type=2)["Df"].tolist() == [1, 2]


def test_corrected_gee_note_does_not_contradict_the_table(data):
    correlation = WorkingCorrelation("exchangeable", "id", correction="mancl_derouen")
    table = glm("level ~ x + g", data, correlation=correlation).drop1()
    assert table["Den.Df"].tolist() == [68, 68]
    assert "71" not in " ".join(table.notes)


def test_survey_theta_has_no_model_based_standard_error(data):
    text = str(glm("count ~ x", data, "negative_binomial", design=DESIGN).summary())
    assert "Theta is estimated" in text
    assert "with standard error" not in text
