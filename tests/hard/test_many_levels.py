"""Separation, boundaries and Firth's method beside a factor of hundreds or thousands of levels."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, sparse

from glmform import BoundaryWarning, SeparationWarning, glm
from glmform.linalg import least_distance


def simulate_groups(rows, levels):
    random = np.random.default_rng(levels)
    g = random.permutation(rows) % levels
    return pd.DataFrame({"g": pd.Categorical(g), "u": random.uniform(size=rows)}), g, random


@pytest.mark.parametrize(("family", "link"), [("binomial", "log"), ("poisson", "identity")])
def test_maximum_with_hundreds_of_active_constraints_meets_the_kkt_conditions(family, link):
    data, g, random = simulate_groups(24_000, 600)
    u = data.u.to_numpy()
    y = random.uniform(size=len(u)) < np.exp(2.1 * u - 2) if link == "log" else random.poisson(5 * u**2)
    with pytest.warns(BoundaryWarning):
        fit = glm("y ~ u + g", data.assign(y=y * 1), family, link=link)
    mu, bound, outward = fit.fitted.to_numpy(), *((1, 1) if link == "log" else (0, -1))
    is_active = abs(mu - bound) < 1e-8
    inside = np.where(is_active, 0.5, mu)
    scores = np.where(is_active, outward, (y - inside) / (1 - inside if link == "log" else inside))
    x = sparse.hstack([u[:, None], sparse.eye_array(600, format="csr")[g]], format="csr")
    # The score must be a non-negative combination of the active rows' outward normals.
    assert optimize.nnls(outward * x[is_active].toarray().T, x.T @ scores)[1] < 1e-5
    assert fit.converged
    assert is_active.sum() > 100
    assert (y[is_active] == bound).all()


@pytest.mark.parametrize("max_changes", [1, 3, 12])
def test_level_elimination_matches_the_dense_least_distance_solution(monkeypatch, max_changes):
    random = np.random.default_rng(0)
    level_entries = random.normal(size=900) * (random.uniform(size=900) < 0.95)
    normals = least_distance.Normals(
        250, random.integers(0, 250, 900), level_entries, random.normal(size=(900, 4))
    )
    lower_bounds = normals.multiply_vector(random.normal(size=254)) - random.exponential(size=900)
    monkeypatch.setattr(least_distance, "MAX_CHANGES", max_changes)
    by_level = least_distance.solve_least_distance(normals, lower_bounds)
    monkeypatch.setattr(least_distance, "DENSE_LEVELS", 250)
    assert by_level == approx(least_distance.solve_least_distance(normals, lower_bounds), abs=1e-9)


def test_every_sign_is_proved_when_the_reference_level_is_empty():
    data, g, random = simulate_groups(40_000, 1000)
    y = np.where(g % 4 < 2, g % 4, random.integers(0, 2, len(g)))
    with pytest.warns(SeparationWarning):
        coef = glm("y ~ g + u", data.assign(y=y), "binomial").coef.to_numpy()
    np.testing.assert_array_equal(coef[:-1], [-np.inf, *np.where(np.arange(1, 1000) % 4, np.inf, np.nan)])


def test_firth_solves_its_equations_with_thousands_of_small_levels():
    random = np.random.default_rng(1)
    g = np.unique(random.integers(0, 5000, 30_000), return_inverse=True)[1]
    u, y = random.normal(size=len(g)), 1 * (random.uniform(size=len(g)) < 0.2)
    fit = glm("y ~ u + g", {"y": y, "u": u, "g": pd.Categorical(g)}, "binomial", method="firth")
    mu = fit.fitted.to_numpy()
    w = mu * (1 - mu)
    centred = u - (np.bincount(g, w * u) / np.bincount(g, w))[g]
    leverages = w / np.bincount(g, w)[g] + w * centred**2 / (w @ centred**2)
    scores = y - mu + leverages * (0.5 - mu)
    assert abs(np.bincount(g, scores)).max() < 1e-6
    assert abs(scores @ u) < 1e-4


def test_firth_adds_a_half_to_each_cell_of_a_saturated_table():
    data, g, random = simulate_groups(40_000, 60)
    y = random.poisson(0.01, len(g)) * (g % 7 != 0)
    fit = glm("y ~ g", data.assign(y=y), "poisson", method="firth")
    assert fit.fitted.to_numpy() == approx(((np.bincount(g, y) + 0.5) / np.bincount(g))[g])


def test_numbers_that_separate_completely_keep_their_signs_beside_many_levels():
    rng = np.random.default_rng(6)
    x, z = rng.normal(size=(2, 6000))
    data = {"x": x, "z": z, "g": rng.integers(0, 120, 6000), "y": x - 2 * z > 0.3}
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ x + z + factor(g)", data, "binomial")
    assert [*fit.coef[["x", "z"]], fit.deviance] == [np.inf, -np.inf, 0]
    assert fit.iterations < 25
