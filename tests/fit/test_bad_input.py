"""Bad input to `glm`, `update` and `predict` gets an error that names the cause and the cure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmform import DataError, FormulaError, GLMError, GLMWarning, glm

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def d():
    columns = {
        "y": [2, 0, 5, 3, 1, 7, 4, 6],
        "dose": [0.1, 0.2, 0.3, 0.1, 0.2, 0.3, 0.1, 0.2],
        "x": [-1.5, 0.5, 2.0, -0.5, 1.0, 3.0, 0.25, 1.5],
        "n": [8, 9, 7, 6, 8, 9, 7, 6],
        "region": list("abababab"),
        "empty": np.nan,
    }
    return pd.DataFrame(columns, index=list("pqrstuvw"))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("x ~ 1", "poisson", "runs from -1.5 to 3: see rows p, s"),
        ("y ~ x", "gamma", "see row q.*tweedie"),
        ("y ~ x", "inverse_gaussian", "see row q"),
        ("y ~ x", "binomial", r"see rows p, r, s, u, v and 1 more.*cbind\(successes, failures\)"),
        ("cbind(y, 6 - y) ~ x", "binomial", "negative counts in row u"),
        ("cbind(y, n) ~ x", "poisson", "2 columns"),
        ("region ~ x", "poisson", "has levels.*family='binomial'"),
        ("log(y) ~ x", "gaussian", "infinite in row q"),
    ],
)
def test_a_response_outside_the_familys_range(d, formula, family, message):
    with pytest.raises(DataError, match=message):
        glm(formula, d, family)


@pytest.mark.parametrize(
    ("arguments", "nearest"),
    [
        ({"formula": "y ~ regoin"}, "region"),
        ({"formula": "y ~ sqr(n)"}, "sqrt"),
        ({"formula": "y ~ poly(x, degre2 = 2)"}, "degree"),
        ({"weights": "Dose"}, "dose"),
        ({"family": "poison"}, "poisson"),
        ({"link": "idenity"}, "identity"),
        ({"na_action": "na.omit"}, "omit"),
        ({"method": "frith"}, "firth"),
        ({"contrasts": {"region": "summ"}}, "sum"),
        ({"contrasts": {"regoin": "sum"}}, "region"),
        ({"start": {"regionB": 1}}, "regionb"),
    ],
)
def test_a_misspelling_gets_the_nearest_match(d, arguments, nearest):
    with pytest.raises(GLMError, match=f"Did you mean '{nearest}'"):
        glm(**{"formula": "y ~ region", "data": d, **arguments})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"weights": "x"}, "negative in rows p, s"),
        ({"subset": "region == 'A'"}, "keeps none.*'a' in region is not 'A'"),
        ({"data": pd.DataFrame({"y": [1, 2]}).rename_axis("x")}, "reset_index"),
        ({"formula": "y ~ empty"}, "no usable rows.*empty in 8"),
        ({"subset": "x > 9"}, "subset keeps none of the 8"),
        ({"weights": 0}, "every row has a weight"),
        ({"data": {"y": [], "x": []}}, "the data is empty"),
        *[({name: [1] * 7}, "7 values, but the data has 8") for name in ("weights", "frequencies", "offset")],
        ({"subset": [True]}, "the data has 8 rows"),
        ({"start": [0, 0, 0]}, "3 values, but the model has 2"),
        ({"data": "births.csv"}, r"pandas.read_csv\('births.csv'\)"),
        ({"data": {"y": [1, 2], "x": [10**400, 1]}}, "beyond 1e308"),
        ({"formula": "y ~ v", "context": {"v": [[1], [1, 2]]}}, "containers"),
    ],
)
def test_unusable_arguments(d, arguments, message):
    with pytest.raises(GLMError, match=message):
        glm(**{"formula": "y ~ x", "data": d, **arguments})


@pytest.mark.parametrize(
    ("side", "message"),
    [
        ("I(x + NULL)", "NULL has no values"),
        ("pmin(x, NULL)", "NULL has no values"),
        ("x + factor(1, levels = c('v', 'u'))", "is a constant"),
        ("I(x > mean(x, 0.1))", "trim must be 0"),
        ("C(region, contr.sum(5))", "for 5 levels, but there are 2"),
        ("C(region, base = 3)", "from 1 to 2"),
        ("C(region, sum, base = 2)", "only with treatment"),
        ("C(factor(dose), c(1, 1, 1))", "independent"),
        ("np.clip(x, c(), n)", "vector of 0 values"),
        ("I(x:n)", "For a product, write"),
    ],
)
def test_calls_that_mean_nothing(d, side, message):
    with pytest.raises(GLMError, match=message):
        glm(f"y ~ {side}", d)


@pytest.mark.parametrize(("formula", "family"), [("y / 3 ~ x", "poisson"), ("y / 10 ~ x", "binomial")])
def test_counts_that_are_not_whole(d, formula, family):
    with pytest.warns(GLMWarning, match="whole"):
        fit = glm(formula, d, family)
    assert np.isnan(fit.aic)
    assert_allclose(glm(formula, d, f"quasi{family}").coef, fit.coef)


def test_update_and_predict_name_their_faults(d):
    fit = glm("y ~ region + x", d, "poisson", offset="log(n)")
    with pytest.raises(GLMError, match="Did you mean 'family'"):
        fit.update(famly="gamma")
    with pytest.raises(FormulaError, match="cannot remove an offset"):
        fit.update(". ~ . - offset(log(n))")
    with pytest.raises(DataError, match="no column 'n'"):
        fit.predict(d.drop(columns="n"))
    with pytest.raises(DataError, match="'c', which the fit did not see"):
        fit.predict(d.assign(region="c"))


@pytest.mark.parametrize(
    "arguments",
    [
        {"formula": "y ~ ifelse(is.na(dose), 0, dose)"},
        {"formula": "y ~ I(dose == 0.2)"},
        {"formula": "y ~ x", "subset": "dose %in% c(0.1, 0.2)"},
    ],
)
@pytest.mark.parametrize("stray", ["?", "0,2"])
def test_misread_numbers_do_not_pass_through_calls(d, arguments, stray):
    with pytest.raises(DataError, match="looks like numbers") as caught:
        glm(data=d.assign(dose=[stray, *map(str, d.dose[1:])]), **arguments)
    assert repr(stray) in str(caught.value)


@pytest.mark.parametrize(
    "arguments",
    [{"formula": "y ~ I('a' != region)"}, {"formula": "y ~ x", "subset": "region %in% c('a', 'c')"}],
)
def test_a_comparison_names_the_spellings_that_it_misses(d, arguments):
    glm(data=d, **arguments)
    with pytest.warns(GLMWarning, match="'A' in region is not 'a', 'a ' in region is not 'a'"):
        glm(data=d.assign(region=["A", "a ", *d.region[2:]]), **arguments)


def test_a_frame_of_one_column_is_matched_by_index(d):
    assert_allclose(glm("y ~ x", d, weights=d[["n"]][::-1]).coef, glm("y ~ x", d, weights="n").coef)


def test_levels_are_the_same_in_float32(d):
    narrow = d.astype({"dose": "float32"})
    tables = (d, narrow, narrow.astype({"dose": float}))
    for fit in (glm("y ~ factor(dose)", table) for table in tables[:2]):
        assert list(fit.coef.index[1:]) == ["factor(dose)0.2", "factor(dose)0.3"]
        for new in tables:
            assert_allclose(fit.predict(new), fit.fitted)


def test_dates_compare_with_as_date(d):
    dated = d.assign(day=pd.date_range("2024-01-28", periods=8))
    assert list(glm("y ~ x", dated, subset="day >= as.Date('2024-02-01')").fitted.index) == list("tuvw")


@pytest.mark.parametrize("name", ["to_csv", "to_html", "to_latex", "to_markdown"])
def test_wrong_keyword_of_an_export_names_no_internal_class(name):
    summary = glm("y ~ 1", {"y": [1, 2, 4]}).summary()
    with pytest.raises(TypeError, match=f"^{name}"):
        getattr(summary, name)(index=False)
