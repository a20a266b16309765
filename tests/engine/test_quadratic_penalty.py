"""A quadratic penalty keeps the rank and separation checks for the directions that it leaves free."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from simulated import mixed_data

from glmform import glm
from glmform.optimize import solve_problem
from glmform.penalties import QuadraticPenalty

pytestmark = pytest.mark.filterwarnings("ignore::glmform.SeparationWarning")
DIFFERENCE = np.array([[1.0, -1.0], [-1.0, 1.0]])


def solve_penalized(fit, names, matrix):
    columns = np.array([list(fit.coef.index).index(name) for name in names])
    penalty = QuadraticPenalty(columns, np.asarray(matrix, dtype=float))
    return solve_problem(replace(fit._model.build_irls_problem(), penalties=(penalty,))), penalty


@pytest.mark.parametrize(("row_count", "level_count"), [(300, 5), (40_000, 5), (6000, 150)])
@pytest.mark.parametrize("family", ["poisson", "gaussian"])
@pytest.mark.parametrize("shift", [0, 10_000])
def test_estimate_solves_the_penalized_score_equations(row_count, level_count, family, shift):
    data = mixed_data(row_count, levels=(3, 4, level_count))
    fit = glm("count ~ x + z + c", data.assign(z=data.z + shift), family)
    solution, penalty = solve_penalized(fit, ["x", "z"], 50 * DIFFERENCE)
    x, full_matrix = fit.model_matrix().to_numpy(), np.zeros((len(fit.coef), len(fit.coef)))
    full_matrix[1:3, 1:3] = penalty.matrix
    mu = fit.link.inverse(x @ solution.coef)
    rows = np.vstack([x * np.sqrt(fit.family.variance(mu))[:, None], np.sqrt(50) * (full_matrix[1] / 50)])
    root = np.linalg.inv(np.linalg.qr(rows, mode="r"))
    score = (data["count"].to_numpy() - mu) @ x - full_matrix @ solution.coef
    assert abs(score @ root).max() < 1e-6
    assert solution.covariance.compute_variances() == approx(np.square(root).sum(axis=1))
    assert solution.penalty == approx(solution.coef @ full_matrix @ solution.coef)
    assert solution.deviance == approx(fit.family.unit_deviance(data["count"].to_numpy(float), mu).sum())


def test_only_unpenalized_dependencies_are_aliased():
    fit = glm("count ~ x + I(2 * x) + z + I(3 * z)", mixed_data(200), "poisson")
    solution, _ = solve_penalized(fit, fit.coef.index[1:3], np.ones(2))
    assert solution.aliased.tolist() == [False, False, False, False, True]
    assert solution.coef[2] == approx(2 * solution.coef[1])


def test_dependency_in_the_null_space_of_the_penalty_is_aliased():
    fit = glm("count ~ x + I(-x)", mixed_data(200), "poisson")
    assert solve_penalized(fit, fit.coef.index[1:], DIFFERENCE)[0].aliased.tolist() == [False, False, True]
    assert not solve_penalized(fit, fit.coef.index[1:], np.ones((2, 2)))[0].aliased.any()


def test_only_unpenalized_columns_are_separated():
    fit = glm("y ~ g", {"g": list("aabbcc"), "y": [2, 4, 0, 0, 0, 0]}, "poisson")
    solution, _ = solve_penalized(fit, ["gb"], [[1.0]])
    assert solution.separation.columns.tolist() == [2]
    assert solution.separation.limits.tolist() == [-np.inf]
    assert -2 * np.exp(solution.coef[:2].sum()) == approx(solution.coef[1])


def test_separation_in_the_null_space_of_the_penalty_is_found():
    fit = glm("y ~ g", {"g": list("aabbcc"), "y": [2, 4, 0, 0, 0, 0]}, "poisson")
    assert solve_penalized(fit, ["gb", "gc"], DIFFERENCE)[0].separation.limits.tolist() == [-np.inf, -np.inf]
    assert solve_penalized(fit, ["gb", "gc"], np.eye(2))[0].separation is None
