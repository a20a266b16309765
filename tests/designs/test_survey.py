"""Design-based fits against R's survey package."""

import numpy as np
import pytest
from designs_reference import REFERENCE, assert_matches_r, assert_same_estimates
from pytest import approx

from glmform import DataError, GLMError, GLMWarning, SurveyDesign, glm

DESIGN = SurveyDesign("w", "psu", "stratum", "population")


@pytest.mark.parametrize("case", REFERENCE["surveys"], ids=lambda case: f"{case['formula']}-{case['rule']}")
def test_estimates_and_tests_match_svyglm(data, case):
    design = SurveyDesign("w", **case["design"], single_unit=case["rule"].replace("fail", "raise"))
    fit = glm(case["formula"], data, case["family"], subset=case["subset"], design=design)
    assert_matches_r(fit, case)
    assert fit.df_residual == case["df"]
    assert [*fit.tidy().p, fit.drop1().to_frame().iloc[-1, -1]] == approx(
        [*case["p"], case["term_p"]], rel=1e-3
    )


def test_ordinal_fit_matches_svyolr(data):
    """svyolr's Hessian is a finite difference, which limits its standard errors to three digits."""
    fit, expected = glm("grade ~ x + g", data, "ordinal", design=DESIGN), REFERENCE["ordinal"]
    assert fit.coef.to_dict() == approx(expected["coef"], rel=1e-4)
    assert fit.se[list(expected["coef"])].tolist() == approx(expected["se"], rel=1e-3)


def test_multinomial_fit_of_two_levels_is_the_binomial_one(data):
    fits = [
        glm("factor(case) ~ x + g", data, family, design=DESIGN) for family in ("multinomial", "binomial")
    ]
    assert_same_estimates(*fits)
    assert fits[0].tidy().p.tolist() == approx(fits[1].tidy().p.tolist(), rel=1e-4)


def test_missing_values_and_zero_weights_make_the_same_domain_as_subset(data):
    expected = glm("level ~ g", data, subset="x > 1", design=DESIGN)
    for frame in (data.assign(level=data.level.where(data.x > 1)), data.assign(w=data.w * (data.x > 1))):
        actual = glm("level ~ g", frame, design=DESIGN)
        assert_same_estimates(actual, expected)
        assert (actual.nobs, actual.df_residual) == (expected.nobs, expected.df_residual)


def test_sampling_fractions_equal_population_sizes(data):
    fraction_design = SurveyDesign("w", "psu", "stratum", "4 / population")
    assert_same_estimates(*(glm("level ~ x", data, design=design) for design in (fraction_design, DESIGN)))


@pytest.mark.parametrize("design", [DESIGN, SurveyDesign("w", strata="stratum")], ids=str)
def test_frequencies_and_parquet_give_the_fit_of_repeated_rows(data, design, tmp_path):
    data["copies"] = 1 + data.index % 3
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=40)
    actual = glm("case ~ x", tmp_path / "rows.parquet", "binomial", frequencies="copies", design=design)
    expected = glm("case ~ x", data.loc[data.index.repeat(data.copies)], "binomial", design=design)
    assert_same_estimates(actual, expected)
    assert actual.df_residual == expected.df_residual


def test_average_predictions_use_the_sampling_weights(data):
    fit = glm("case ~ x + g", data, "binomial", design=DESIGN)
    expected = [np.average(fit.predict(data.assign(g=level)), weights=data.w) for level in "abc"]
    assert fit.average_predictions("g")["estimate"].tolist() == approx(expected)


@pytest.mark.parametrize("weights", ["w", "exposure"])
def test_given_weights_replace_the_sampling_weights_in_averages(data, weights):
    fit = glm("case ~ x + g", data, "binomial", design=DESIGN)
    expected = np.average(fit.predict(data), weights=data[weights])
    assert fit.average_predictions(weights=weights)["estimate"].tolist() == approx([expected])
    slopes = [
        fit.marginal_effects("x", weights=weights, newdata=rows)["estimate"][0] for rows in (None, data)
    ]
    assert slopes[0] == approx(slopes[1])


def test_single_unit_error_names_the_stratum_and_the_remedies(data):
    with pytest.raises(
        DataError, match=r"one sampling unit in stratum 9.*'adjust', 'average' or 'certainty'"
    ):
        glm("level ~ x", data, design=SurveyDesign("w", "psu", "lonely"))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"w": lambda d: d.w.where(d.id > 1)}, "missing values"),
        ({"w": lambda d: d.w - 10}, "negative"),
        ({"w": lambda d: d.g}, "column of numbers"),
        ({"population": lambda d: d.population + d.psu}, "varies within strata 0, 1"),
        ({"population": 3}, "less than the number of sampled units"),
    ],
)
def test_invalid_design_column_error_names_the_cause(data, changes, message):
    with pytest.raises(DataError, match=message):
        glm("level ~ x", data.assign(**changes), design=DESIGN)


def test_prior_weights_beside_a_design_are_rejected(data):
    with pytest.raises(GLMError, match="SurveyDesign alone"):
        glm("level ~ x", data, weights="w", design=DESIGN)


def test_fractional_binomial_weights_point_to_survey_design(data):
    with pytest.warns(GLMWarning, match="SurveyDesign"):
        glm("case ~ x", data, "binomial", weights="w")
