"""Thin-plate regression splines (Wood 2003).

A function is sum_j delta_j eta(|x - x_j|) plus a polynomial of degree under m, with delta restricted to the
leading eigenvectors of E = eta(|x_i - x_j|). Coefficients hold delta, followed by the polynomial's.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.interpolate import PPoly
lazy from scipy.sparse.linalg import LinearOperator, eigsh
lazy from scipy.spatial.distance import cdist

from glmform.arrays import Array
from glmform.design.bases import BasisColumns, FunctionBasis, PiecewisePolynomials
from glmform.formula.smooths.splines import FunctionSpace, compute_curvature_root, extend_linearly

MAX_KNOT_COUNT = 2000
MAX_DENSE_EIGENPROBLEM = 100
CHUNK_ENTRIES = 2**16


def get_penalty_order(dimension: int) -> int:
    """Return the smallest m with 2 m > d + 1, which makes the functions differentiable."""
    return (dimension + 3) // 2


def build_exponents(dimension: int) -> Array:
    """Return the exponents of each unpenalized monomial, starting with the constant."""
    order = get_penalty_order(dimension)
    return np.array([e for e in itertools.product(range(order), repeat=dimension) if sum(e) < order])


def select_knots(points: Array) -> Array:
    """Return at most `MAX_KNOT_COUNT` of the sorted distinct `points`."""
    dimension, count = points.shape
    if count <= MAX_KNOT_COUNT:
        return points
    if dimension == 1:
        return points[:, np.linspace(0, count - 1, MAX_KNOT_COUNT).round().astype(np.intp)]
    # Evenly spaced indices could select one line of a grid.
    return points[:, np.sort(np.random.default_rng(0).choice(count, MAX_KNOT_COUNT, replace=False))]


def build_thin_plate_space(knots: Array, count: int) -> FunctionSpace:
    """Return the rank `count` approximation to the thin-plate splines on `knots`."""
    radial = RadialBasis(knots, np.empty((0, 0)))
    scaled = radial.scale_points(knots)
    monomials = radial.compute_monomials(scaled).T
    size, null_count = monomials.shape
    eigenvalues, vectors = _compute_leading_eigenpairs(radial, scaled, count)
    constrained = np.linalg.qr(vectors.T @ monomials, mode="complete").Q[:, null_count:]
    coefficients = np.zeros((size + null_count, count))
    coefficients[size:, :null_count] = np.eye(null_count)
    coefficients[:size, null_count:] = vectors @ constrained
    if len(knots) == 1:
        basis = _build_natural_splines(radial, coefficients)
        values = BasisColumns.from_covariates(basis, list(knots)).compute_columns().T
        return FunctionSpace(knots, coefficients, values, compute_curvature_root(basis), null_count)
    # The penalty is delta' E delta, whose sign depends on the dimension.
    penalties, directions = np.linalg.eigh(constrained.T * eigenvalues @ constrained)
    root = np.pad((directions * np.sqrt(abs(penalties))).T, ((0, 0), (null_count, 0)))
    values = np.hstack([monomials, vectors * eigenvalues @ constrained])
    return FunctionSpace(knots, coefficients, values, root, null_count)


def build_thin_plate_basis(knots: Array, coefficients: Array) -> FunctionBasis:
    radial = RadialBasis(knots, coefficients)
    return _build_natural_splines(radial, coefficients) if len(knots) == 1 else radial


@dataclass(frozen=True, eq=False)
class RadialBasis:
    """Thin-plate splines of several covariates. A row costs a logarithm per knot, so values are stored."""

    knots: Array
    coefficients: Array

    @property
    def width(self) -> int:
        return self.coefficients.shape[1]

    @cached_property
    def scale(self) -> float:
        return float(np.ptp(self.knots, axis=1).max() / 2)

    def scale_points(self, points: Sequence[Array] | Array) -> Array:
        return (np.array(points) - self.knots.mean(axis=1, keepdims=True)) / self.scale

    def compute_monomials(self, scaled: Array, index: int | None = None) -> Array:
        """Return the unpenalized functions, or their derivatives in the coordinate at `index`."""
        exponents, factors = build_exponents(len(scaled)), np.ones(1)
        if index is not None:
            factors = exponents[:, index].copy()
            exponents[:, index] = np.maximum(factors - 1, 0)
        return factors[:, None] * np.prod(scaled ** exponents[:, :, None], axis=1)

    def compute_radial_functions(self, scaled: Array, index: int | None = None) -> Array:
        """Return eta(r), which is r^3 in odd and r^2 log(r) in even dimensions, or its derivative."""
        knots = self.scale_points(self.knots)
        squares = cdist(knots.T, scaled.T, "sqeuclidean")
        # The logarithm is of the unscaled distance, on which the eigenvectors depend.
        ratios = np.sqrt(squares) if len(knots) % 2 else np.log(squares * self.scale**2 + 1e-300)
        if index is None:
            return np.multiply(ratios, squares, out=ratios)
        return (3 * ratios if len(knots) % 2 else 2 * ratios + 2) * (scaled[index] - knots[index, :, None])

    def prepare_rows(self, covariates: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(self._evaluate_functions(covariates, None))

    def fill_columns(self, prepared: Sequence[Array], out: Array) -> None:
        np.stack(prepared, out=out)

    def compute_derivatives(self, covariates: Sequence[Array], index: int) -> Array:
        return self._evaluate_functions(covariates, index) / self.scale

    def _evaluate_functions(self, covariates: Sequence[Array], index: int | None) -> Array:
        scaled, size = self.scale_points(covariates), self.knots.shape[1]
        values, step = (
            self.coefficients[size:].T @ self.compute_monomials(scaled, index),
            CHUNK_ENTRIES // size,
        )
        for start in range(0, scaled.shape[1], step):
            rows = slice(start, start + step)
            values[:, rows] += self.coefficients[:size].T @ self.compute_radial_functions(
                scaled[:, rows], index
            )
        return values


def _compute_leading_eigenpairs(radial: RadialBasis, scaled: Array, count: int) -> tuple[Array, Array]:
    """Return the `count` eigenvalues of E of the largest magnitude, and their eigenvectors."""
    size = scaled.shape[1]
    if size <= max(MAX_DENSE_EIGENPROBLEM, 4 * count):
        eigenvalues, vectors = np.linalg.eigh(radial.compute_radial_functions(scaled))
        leading = np.argsort(-abs(eigenvalues))[:count]
        return eigenvalues[leading], vectors[:, leading]
    matrix: Any = (
        _build_cubic_operator(scaled[0]) if len(scaled) == 1 else radial.compute_radial_functions(scaled)
    )
    return eigsh(matrix, count, v0=np.random.default_rng(0).normal(size=(size,)))


def _build_cubic_operator(x: Array) -> LinearOperator:
    """Return |x_i - x_j|^3 for sorted `x`. By the binomial theorem, a product takes four cumulative sums."""
    powers = x ** np.arange(4)[:, None]
    factors = np.array([[1], [-3], [3], [-1]]) * powers[::-1]

    def multiply_vector(vector: Array) -> Array:
        sums = np.cumsum(powers * vector.ravel(), axis=1)
        return (factors * (2 * sums - sums[:, -1:])).sum(axis=0)

    return LinearOperator((len(x), len(x)), multiply_vector, dtype=float)


def _build_natural_splines(radial: RadialBasis, coefficients: Array) -> PiecewisePolynomials:
    """In one dimension a function is a natural cubic spline, whose third derivative jumps by delta_j."""
    (knots,), (constants, slopes) = radial.knots, coefficients[-2:]
    third_derivatives = np.cumsum(coefficients[:-3], axis=0) / radial.scale**3
    spline = PPoly(third_derivatives[None], knots).antiderivative(3)
    spline.c[2] += slopes / radial.scale
    spline.c[3] += constants + slopes * radial.scale_points(radial.knots)[0, :-1, None]
    return extend_linearly(spline)
