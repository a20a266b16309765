"""With more columns than rows, selecting the columns first gives the result of the general method."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import GLMWarning, glm
from glmform.optimize import wide

pytestmark = pytest.mark.filterwarnings("ignore::glmform.SeparationWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(20, 15)), columns=list("abcdefghijklmno"))
    rows = rows.assign(b=2 * rows.a, d=0.0, e=rows.e * 1e8, p=list("uv") * 10)
    return pd.concat([rows, rows], ignore_index=True).assign(y=rng.poisson(1.0, 40))


@pytest.mark.parametrize(
    "options",
    [{}, {"family": "poisson"}, {"family": "poisson", "method": "firth"}, {"family": "quasipoisson"}],
    ids=["linear", "separated", "firth", "dispersion"],
)
def test_column_selection_matches_the_general_method(data, options, monkeypatch):
    actual = glm("y ~ .^2", data, **options)
    monkeypatch.setattr(wide, "MIN_COLUMN_COUNT", 10**6)
    expected = glm("y ~ .^2", data, **options)
    assert actual.rank == expected.rank == 20
    np.testing.assert_allclose(actual.coef, expected.coef, rtol=1e-6)
    np.testing.assert_allclose(actual.se, expected.se, rtol=1e-6)
    assert actual.deviance == approx(expected.deviance)


def test_only_rows_in_the_row_space_are_estimable(data):
    fit = glm("y ~ .^2", data)
    with pytest.warns(GLMWarning, match="row 1 is NaN"):
        predicted = fit.predict(data[:2].assign(c=data.c[:2] + np.array([0, 1])))
    np.testing.assert_allclose(predicted, [data.y[[0, 20]].mean(), np.nan], atol=1e-9)


def test_profile_interval_matches_the_general_method(data, monkeypatch):
    fit = glm("y + 1 ~ .^2", data, "poisson")
    actual = fit.confint(parm="a").to_numpy()
    monkeypatch.setattr(wide, "MIN_COLUMN_COUNT", 10**6)
    assert actual == approx(glm("y + 1 ~ .^2", data, "poisson").confint(parm="a").to_numpy(), rel=1e-5)
