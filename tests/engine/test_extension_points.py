"""The Newton loop with each extension point, on problems with known solutions."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import minimize, rosen, rosen_der, rosen_hess

from glmform import Poisson, glm
from glmform.likelihoods import FamilyLikelihood
from glmform.optimize.hyperparameters import CriterionValue, minimize_criterion
from glmform.optimize.newton import Step
from glmform.optimize.penalized import DenseSolver, PenalizedNewton, QuadraticModel
from glmform.penalties import QuadraticPenalty

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(200), RNG.normal(size=(200, 2))])
Y = RNG.poisson(np.exp(X @ [2.0, 0.5, 0.0])).astype(float)


@np.errstate(all="ignore")
def evaluate_poisson(coef):
    terms = FamilyLikelihood(Poisson(), Poisson().default_link).compute_row_terms(Y, X @ coef, True)
    return QuadraticModel(coef, terms.deviance.sum(), terms.score @ X, X.T * terms.information @ X)


@pytest.mark.parametrize("intercept", [0.0, -15.0])
def test_dense_newton_matches_glm(intercept):
    result = PenalizedNewton(evaluate_poisson, DenseSolver()).minimize_from(np.array([intercept, 0, 0]))
    expected = glm("y ~ a + b", {"y": Y, "a": X[:, 1], "b": X[:, 2]}, "poisson").coef.to_numpy()
    assert result.iterate.coef + result.final_step.change == approx(expected, abs=1e-9)


def test_quadratic_penalty_solves_the_penalized_score_equations():
    matrix = 300 * np.array([[1.0, -1.0], [-1.0, 1.0]])
    method = PenalizedNewton(evaluate_poisson, DenseSolver(), QuadraticPenalty(np.array([1, 2]), matrix))
    result = method.minimize_from(np.zeros(3))
    coef = result.iterate.coef + result.final_step.change
    assert evaluate_poisson(coef).score == approx([0, *matrix @ coef[1:]], abs=1e-7)


def test_nonsmooth_penalty_gives_exact_zeros():
    strengths = np.array([0.0, 200.0, 200.0])

    class Lasso:
        def compute_value(self, coef, information):
            return 2 * strengths @ abs(coef)

        def add_derivatives(self, coef, score, information):
            return score, information

        def compute_step(self, model):
            coef, information = model.coef.copy(), model.information
            for j in [0, 1, 2] * 50:
                target = model.score[j] - information[j] @ (coef - model.coef) + information[j, j] * coef[j]
                coef[j] = np.sign(target) * max(abs(target) - strengths[j], 0) / information[j, j]
            change = coef - model.coef
            return Step(change, change @ information @ change)

    result = PenalizedNewton(evaluate_poisson, Lasso(), Lasso()).minimize_from(np.zeros(3))
    coef = result.iterate.coef + result.final_step.change
    assert coef[2] == 0
    assert evaluate_poisson(coef).score[:2] == approx(strengths[:2], abs=1e-7)


def test_dense_solver_descends_from_an_indefinite_hessian():
    def evaluate_rosenbrock(point):
        return QuadraticModel(point, 2 * rosen(point), -rosen_der(point), rosen_hess(point))

    result = PenalizedNewton(evaluate_rosenbrock, DenseSolver()).minimize_from(np.array([0.0, 3.0]))
    assert result.iterate.coef + result.final_step.change == approx([1, 1])


@pytest.mark.parametrize("has_hessian", [True, False])
@pytest.mark.parametrize("upper", [[5.0, 5.0, 5.0], [0.5, 5.0, 5.0], [0.5, 0.1, 5.0]])
def test_outer_criterion_reaches_the_bounded_minimum(has_hessian, upper):
    def compute_criterion(point):
        return CriterionValue(rosen(point), rosen_der(point), rosen_hess(point) if has_hessian else None)

    actual = minimize_criterion(compute_criterion, np.zeros(3), (0.0, np.array(upper)))
    expected = minimize(rosen, np.zeros(3), jac=rosen_der, bounds=[(0, u) for u in upper], tol=1e-14)
    assert actual.converged
    assert actual.parameters == approx(expected.x, abs=1e-5)
    assert actual.value == approx(expected.fun, abs=1e-9)


def test_outer_criterion_reports_an_invalid_start():
    assert not minimize_criterion(lambda point: None, np.zeros(2)).converged
