"""Inputs on which a fit or an update could silently describe another model."""

import numpy as np
import pandas as pd
import pytest

from glmform import DataError, GLMError, SeparationWarning, glm


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=90), "t": rng.uniform(1, 4, 90), "g": list("abc") * 30})
    return frame.assign(y=rng.poisson(3 * frame.t), b=rng.binomial(1, 0.4, 90))


@pytest.mark.parametrize("response", ["g", "factor(g)"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_binomial_response_with_three_levels_is_rejected_with_alternatives(data, response, dtype):
    with pytest.raises(DataError, match=r"3 levels.*!= 'a'.*multinomial"):
        glm(f"{response} ~ x", data.astype({"g": dtype}), "binomial")


@pytest.mark.parametrize("argument", ["weights", "frequencies", "offset", "subset"])
def test_update_does_not_apply_an_array_argument_to_other_data(data, argument):
    values = (data.t > 2).to_numpy() if argument == "subset" else data.t.round().to_numpy()
    fit, reordered = glm("y ~ x", data, **{argument: values}), data.sort_values("x")
    with pytest.raises(GLMError, match=argument):
        fit.update(data=reordered)
    updated = fit.update(data=reordered, **{argument: values[reordered.index]})
    assert updated.coef.tolist() == pytest.approx(fit.coef.tolist())


def test_update_does_not_apply_a_context_array_to_other_data(data):
    fit = glm("y ~ z", data, context={"z": data.x.to_numpy()})
    with pytest.raises(GLMError, match=r"context\['z'\]"):
        fit.update(data=data.sort_values("x"))


def test_update_matches_a_series_argument_by_index(data):
    fit = glm("y ~ x", data, weights=data.t)
    assert fit.update(data=data.sort_values("x")).coef.tolist() == pytest.approx(fit.coef.tolist())


def test_update_keeps_a_link_argument_but_not_the_link_of_the_old_family(data):
    fit = glm("b ~ x", data, "binomial", link="probit")
    assert fit.update(family="quasibinomial").link.name == "probit"
    assert fit.update(family="poisson", link=None).link.name == "log"
    assert glm("b ~ x", data, "binomial(link='probit')").update(family="poisson").link.name == "log"


@pytest.mark.parametrize("formula", ["y ~ g + x", "y ~ g * x"])
def test_separated_rows_change_neither_dispersion_nor_tests(data, formula):
    data.loc[data.g == "c", "y"] = 0
    data["count"] = 1 + data.index % 2
    with pytest.warns(SeparationWarning):
        actual = glm(formula, data, "quasipoisson", frequencies="count")
    expected = glm(formula, data[data.g != "c"], "quasipoisson", frequencies="count")
    assert actual.dispersion == pytest.approx(expected.dispersion)
    rows = [fit.summary().coefficients.loc["x"].tolist() for fit in (actual, expected)]
    assert rows[0] == pytest.approx(rows[1])


def test_summary_names_the_coefficients_that_depend_on_aliased_columns(data):
    (note,) = glm("y ~ g + x + t + I(x - t)", data).summary().notes
    assert note.startswith("Not estimable by themselves: x, t.")


@pytest.mark.parametrize(
    ("name", "hint"), [("params", "coef"), ("bse", "se"), ("pvalues", "tidy"), ("conf_int", "confint")]
)
def test_statsmodels_attribute_error_gives_the_equivalent(data, name, hint):
    with pytest.raises(AttributeError, match=f"Use fit.{hint}"):
        getattr(glm("y ~ x", data), name)
