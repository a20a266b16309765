"""Quasi-likelihood with V(mu) = mu on responses that can be negative."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from glmform import DataError, Quasi, SeparationWarning, glm


@pytest.mark.parametrize("seed", range(5))
def test_estimate_solves_the_quasi_score_equations(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=200), "g": np.arange(200) % 4})
    data["y"] = rng.normal(3 * np.exp(data.x), 4)
    fit = glm("y ~ x + factor(g)", data, Quasi("mu"), link="log")
    assert (data.y < 0).sum() > 20
    assert_allclose(fit.model_matrix().T @ (data.y - fit.fitted), 0, atol=1e-5)
    assert fit.dispersion == pytest.approx(((data.y - fit.fitted) ** 2 / fit.fitted).sum() / 195)
    expected = 2 * (data.y * np.log(data.y.abs() / fit.fitted) - (data.y - fit.fitted)).sum()
    assert fit.deviance == pytest.approx(expected)


@pytest.mark.parametrize("link", ["log", "identity", "sqrt"])
@pytest.mark.parametrize("responses", [[-4, 1], [-4, -1], [-4, 4], [-4, 0]])
def test_level_without_a_positive_total_is_an_error(responses, link):
    with pytest.raises(DataError, match=r"negative response in rows? 2"):
        glm("y ~ g", {"y": [5, 7, *responses], "g": list("aabb")}, Quasi("mu"), link=link)


def test_negative_total_at_the_end_of_a_predictor_is_an_error():
    with pytest.raises(DataError, match="no maximum"):
        glm("y ~ x", {"y": [9, 8, 7, -3, -2, -4], "x": range(6)}, Quasi("mu"), link="log")


def test_level_of_zeros_beside_negative_responses_is_separated():
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g", {"y": [5, -1, 0, 0], "g": list("aabb")}, Quasi("mu"), link="log")
    assert_allclose(fit.fitted, [2, 2, 0, 0], atol=1e-7)
