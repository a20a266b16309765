"""The criterion on arrays: its value against dense formulas, and its gradient against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from glmform.data.sources.memory import MemorySource
from glmform.design import Factor, Numeric, plan_layout, store_matrix
from glmform.families import resolve_family
from glmform.models.laplace import (
    FamilyLaplaceLikelihood,
    GroupColumns,
    GroupedBlock,
    GroupingFactor,
    LaplaceLikelihood,
    LaplaceProblem,
    RowDerivatives,
    SmoothPenalty,
    fit_laplace,
)
from glmform.optimize import Block

ROW_COUNT = 360
RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=ROW_COUNT), RNG.uniform(size=ROW_COUNT)
SUBJECT, ITEM, ARM = (
    np.arange(ROW_COUNT) % 60,
    RNG.permutation(ROW_COUNT) % 9,
    RNG.integers(3, size=ROW_COUNT),
)
BASIS = np.cos(np.pi * Z * np.arange(1, 7)[:, None])
ETA = 0.3 * X + np.sin(5 * Z) + RNG.normal(0, 0.6, 60)[SUBJECT] * (1 + X / 2) + RNG.normal(0, 0.5, 9)[ITEM]
RESPONSES = {
    "gaussian": ETA + RNG.normal(size=ROW_COUNT),
    "binomial(link='probit')": 1.0 * (ETA + RNG.normal(size=ROW_COUNT) > 0),
    "binomial": 1.0 * (ETA + np.random.default_rng(1).logistic(size=ROW_COUNT) > 0),
    "poisson": RNG.poisson(np.exp(ETA)),
    "negative_binomial": RNG.poisson(np.exp(ETA) * RNG.gamma(2, 0.5, ROW_COUNT)),
    "Gamma(link='log')": np.exp(ETA) * RNG.gamma(3, 1 / 3, ROW_COUNT),
    "tweedie": RNG.gamma(2 * RNG.poisson(np.exp(ETA / 2)), np.exp(ETA / 2) / 2),
}
TERMS = ((), (Numeric(0),), (Factor(1, 3, 0),), (Numeric(2, 6),))
DESIGN = np.column_stack([np.ones(ROW_COUNT), X, ARM == 1, ARM == 2, *BASIS])
ALL_COLUMNS = (np.arange(10),)
DIFFERENCES = np.diff(np.eye(6), 2, axis=0)
OVERLAPPING = SmoothPenalty(np.arange(4, 10), (DIFFERENCES.T @ DIFFERENCES, np.diag([0.0, 0, 0, 0, 0, 3])))
CROSSED = (GroupingFactor("subject", 60, (2,)), GroupingFactor("item", 9, (1,)))
SCALAR = (GroupingFactor("subject", 60, (1,)),)
STRUCTURES = {
    "crossed_ml": {"factors": CROSSED},
    "uncorrelated_reml": {"factors": (GroupingFactor("subject", 60, (1, 1)),), "is_reml": True},
    "quadrature": {"factors": SCALAR, "quadrature_points": 3},
    "smooth_reml": {"penalties": [OVERLAPPING], "is_reml": True},
    "smooth_and_crossed_reml": {"factors": CROSSED, "penalties": [OVERLAPPING], "is_reml": True},
    "smooth_and_scalar_ml": {"factors": SCALAR, "penalties": [OVERLAPPING]},
}


class LocationScale(LaplaceLikelihood):
    """A Gaussian response whose second predictor is the log variance."""

    def compute_row_derivatives(self, block, eta, auxiliary):
        residual, precision = block.y - eta[0], np.exp(-eta[1])
        score, square = residual * precision, residual**2 * precision
        information = np.array([[precision, score], [score, square / 2]])
        return RowDerivatives(
            square + eta[1] + np.log(2 * np.pi), np.array([score, (square - 1) / 2]), information
        )


def fit_arrays(y, likelihood, columns=ALL_COLUMNS, factors=(), layout_rows=ROW_COUNT, **options):
    layout, blocks = plan_layout(TERMS, layout_rows), []
    for rows in np.array_split(np.arange(ROW_COUNT), 2):
        matrix = store_matrix(layout, [(X[rows],), ARM[rows], tuple(BASIS[:, rows])], len(rows))
        groups = tuple(
            GroupColumns(codes[rows], (None, X[rows])[: factor.width])
            for codes, factor in zip((SUBJECT, ITEM), factors, strict=False)
        )
        blocks.append(GroupedBlock(Block(matrix, y[rows]), groups))
    problem = LaplaceProblem(MemorySource(blocks), layout, likelihood, columns, factors, **options)
    return fit_laplace(problem, np.zeros((10, len(columns))))


def fit_family(name, **options):
    y = RESPONSES[name]
    return fit_arrays(y, FamilyLaplaceLikelihood(*resolve_family(name, None), y.mean()), **options)


def assert_gradient_matches_differences(fit):
    errors = 1 / np.sqrt(np.maximum(abs(fit.search.iterate.curvature.hessian.diagonal()), 4))
    parameters = fit.parameters + 0.2 * errors * np.random.default_rng(1).uniform(size=len(errors))
    center = fit.criterion.evaluate(parameters, fit.point)
    expected = [
        np.subtract(
            *(fit.criterion.evaluate(parameters + s * step, center.modes.point).value for s in (1, -1))
        )
        / 2e-3
        for step in np.diag(1e-3 * errors)
    ]
    assert fit.converged
    assert_allclose(center.gradient * errors, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("family", "structure"),
    [(family, structure) for family in ("gaussian", "negative_binomial") for structure in STRUCTURES]
    + list(
        zip(
            ["binomial", "binomial(link='probit')", "tweedie", "Gamma(link='log')", "poisson"],
            STRUCTURES,
            strict=False,
        )
    ),
)
def test_gradient_matches_differences(family, structure):
    assert_gradient_matches_differences(fit_family(family, **STRUCTURES[structure]))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_gradient_matches_differences_with_two_predictors(structure):
    columns = (np.arange(10), np.arange(3))
    assert_gradient_matches_differences(
        fit_arrays(RESPONSES["gaussian"], LocationScale(), columns, **STRUCTURES[structure])
    )


def test_gradient_without_the_border_is_the_same():
    fit = fit_arrays(RESPONSES["gaussian"], LocationScale(), (np.arange(10), np.arange(3)), CROSSED)
    actual, expected = (
        fit.criterion.evaluate(0.9 * fit.parameters, fit.point, flag) for flag in (False, True)
    )
    assert actual.derivatives.multiply_border is not None
    assert_allclose(actual.gradient, expected.gradient, rtol=1e-10)


def test_constant_second_predictor_equals_a_dispersion():
    options = STRUCTURES["smooth_and_crossed_reml"]
    actual = fit_arrays(RESPONSES["gaussian"], LocationScale(), (np.arange(10), np.arange(1)), **options)
    expected = fit_family("gaussian", **options)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-6)
    assert actual.coefficients[0, 1] == pytest.approx(expected.auxiliary[0], abs=1e-4)


def test_gaussian_reml_matches_the_dense_formulas():
    fit, y = fit_family("gaussian", **STRUCTURES["smooth_and_crossed_reml"]), RESPONSES["gaussian"]
    variance = np.exp(fit.auxiliary[0]) * np.eye(ROW_COUNT)
    for codes, term in zip((SUBJECT, ITEM), fit.term_covariances, strict=True):
        loadings = DESIGN[:, : len(term.root)] @ term.root
        variance += loadings @ loadings.T * (codes == codes[:, None])
    penalty = np.tensordot(fit.smoothing_parameters, OVERLAPPING.matrices, 1)
    covariance = np.linalg.inv(
        DESIGN.T @ np.linalg.solve(variance, DESIGN) + linalg.block_diag(np.zeros((4, 4)), penalty)
    )
    coefficients = covariance @ DESIGN.T @ np.linalg.solve(variance, y)
    log_likelihood = (
        stats.multivariate_normal(DESIGN @ coefficients, variance).logpdf(y)
        + (np.log(np.linalg.eigvalsh(penalty)[1:]).sum() - coefficients[4:] @ penalty @ coefficients[4:]) / 2
        + (np.linalg.slogdet(covariance)[1] + 5 * np.log(2 * np.pi)) / 2
    )
    root = fit.compute_conditional_root()
    assert fit.log_likelihood == pytest.approx(log_likelihood, abs=1e-5)
    assert_allclose(fit.coefficients[:, 0], coefficients, atol=1e-6)
    assert_allclose(root @ root.T, covariance, atol=1e-7)
    posterior = fit.compute_posterior()
    assert_allclose(posterior.root @ posterior.root.T, covariance, atol=1e-7)
    assert_allclose(posterior.information, DESIGN.T @ DESIGN / np.exp(fit.auxiliary[0]), atol=1e-9)


@pytest.mark.parametrize("max_dense_columns", [0, 32])
def test_coded_layout_gives_the_dense_fit(max_dense_columns, monkeypatch):
    monkeypatch.setattr("glmform.models.laplace.block_sums.MAX_DENSE_COLUMNS", max_dense_columns)
    options = STRUCTURES["smooth_and_crossed_reml"]
    actual, expected = (fit_family("poisson", layout_rows=rows, **options) for rows in (10**6, ROW_COUNT))
    assert_allclose(actual.coefficients, expected.coefficients, atol=1e-8)
