"""Models with several linear predictors beside ordinal, nnet, pscl and glmmTMB."""

import numpy as np
from pytest import approx, mark
from response_data import DATA, REFERENCE

from glmform import glm


def format_case_id(case):
    return " ".join([case["formula"], *(f"{name}={value}" for name, value in case["arguments"].items())])


@mark.parametrize("case", REFERENCE["cases"], ids=format_case_id)
def test_fit_matches_r(case):
    fit, tolerance, count = (
        glm(case["formula"], DATA, **case["arguments"]),
        case["tolerance"],
        len(case["coef"]),
    )
    assert fit.converged
    assert fit.loglik == approx(case["loglik"], abs=tolerance)
    assert fit.coef.tolist()[:count] == approx(case["coef"], abs=tolerance)
    assert fit.se.tolist()[:count] == approx(case["se"], rel=tolerance)
    if case["means"] is not None:
        assert fit.predict(DATA.head(6)).to_numpy() == approx(np.array(case["means"]), rel=tolerance)
    if "zero" in case:
        assert fit.predict(DATA.head(6), type="zero").tolist() == approx(case["zero"], rel=tolerance)


def test_proportional_odds_test_matches_nominal_test():
    table = glm("grade ~ x + g", DATA, "ordinal").proportional_odds_test()
    assert table["LRT"].tolist() == approx(REFERENCE["proportional_odds"], abs=1e-6)
    assert table["Df"].to_dict() == {"<all>": 6, "x": 2, "g": 4}


def test_profile_intervals_match_clm():
    limits = glm("grade ~ x + g", DATA, "ordinal").confint().to_numpy()
    assert limits[3:] == approx(np.array(REFERENCE["slope_limits"]), abs=1e-4)


def test_clustered_sandwich_matches_vcovcl():
    fit = glm("count ~ x + g", DATA, "poisson", zero_inflation="~ z").robust("HC0", cluster="site")
    assert fit.se.tolist() == approx(REFERENCE["sandwich_errors"], rel=1e-4)
