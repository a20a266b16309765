"""Parameters without a valid variance: on the boundary, or where a sandwich has no information."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmform import BoundaryWarning, GLMWarning, glm


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    return pd.DataFrame({"y": rng.normal(size=31), "x": rng.normal(size=31), "g": [*"ab" * 15, "single"]})


@pytest.mark.filterwarnings("ignore:.*NaN:glmform.GLMWarning")
def test_undefined_sandwich_variance_affects_only_the_predictions_that_use_it(data):
    with pytest.warns(GLMWarning, match="no information on gsingle"):
        fit = glm("y ~ 0 + g", data).robust("HC0")
    expected = glm("y ~ 0 + g", data[:30]).robust("HC0").predict(se=True).se
    assert_allclose(fit.predict(se=True).se, [*expected, np.nan])
    assert_allclose(fit.predict(data[:2], se=True).se, expected[:2])


def test_undefined_sandwich_variance_affects_only_its_own_term(data):
    data.loc[30, "x"] = 0
    with pytest.warns(GLMWarning, match="no information on gsingle"):
        fit = glm("y ~ 0 + g + x", data).robust("HC0")
    assert_allclose(fit.predict(type="terms", se=True)["se"]["x"], abs(data.x) * fit.se["x"])


@pytest.mark.parametrize("name", ["se", "vcov"])
def test_wald_attributes_of_a_boundary_fit_are_nan_with_a_warning(name):
    with pytest.warns(BoundaryWarning):
        fit = glm("y ~ x", {"y": [0, 1, 0, 0, 1, 1, 1], "x": range(7)}, "binomial", link="log")
    with pytest.warns(BoundaryWarning, match=f"{name} is NaN"):
        assert np.isnan(getattr(fit, name).to_numpy()).all()
