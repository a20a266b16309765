"""SQL for polynomials, splines and smooths. A spline's columns collapse into one piecewise polynomial."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul

import numpy as np
from scipy import linalg

from glmform.arrays import Array
from glmform.design.bases import PiecewisePolynomials
from glmform.formula.functions import indicators, polynomials, restricted_splines, splines
from glmform.sql.dialects import Dialect
from glmform.sql.functions import compute_divmod, compute_power
from glmform.sql.kernels import register_translation
from glmform.sql.nodes import Sql, add_all, build_search, evaluate_horner
from glmform.sql.values import Basis, Categorical, Lookup, SqlValue, to_double


def combine_products(bases: Sequence[Basis], coefficients: Array) -> Sql:
    """Return the sum of the products of one column from each basis. `coefficients` has an axis for each."""
    first, *others = bases
    if not others:
        return first.combine_columns(coefficients)
    pairs = zip(first.build_columns(), coefficients, strict=True)
    return add_all(column * combine_products(others, own) for column, own in pairs)


def build_piecewise_basis(basis: PiecewisePolynomials, x: Sql) -> Basis:
    origins = basis.origins.tolist()
    if basis.period is not None:
        x = compute_divmod(x - origins[0], float(basis.period))[1] + origins[0]

    def combine_columns(coefficients: Array) -> Sql:
        if not coefficients.any():
            return 0 * x
        by_interval = np.tensordot(coefficients, basis.coefficients, 1).T.tolist()
        segments = [
            evaluate_horner(own, x - origin) for own, origin in zip(by_interval, origins, strict=True)
        ]
        return build_search(x, "<", origins[1:], segments)

    return Basis(basis.width, combine_columns)


@register_translation(splines.evaluate_spline)
def translate_spline(
    dialect: Dialect, value: SqlValue, knots: tuple[float, ...], degree: int, natural: bool, intercept: bool
) -> Basis:
    return build_piecewise_basis(
        splines.build_spline_basis(knots, degree, natural, intercept), to_double(value)
    )


@register_translation(restricted_splines.evaluate_restricted_spline)
def translate_restricted_spline(
    dialect: Dialect, value: SqlValue, knots: tuple[float, ...], name: str
) -> Basis:
    """Expand each column in a Taylor series about each knot. It is linear beyond the outer knots."""
    origins = np.array([knots[0], *knots])
    coefficients = np.zeros((len(knots) - 1, 4, len(origins)))
    coefficients[0, 2], coefficients[0, 3] = 1, origins
    for power in (1, 2, 3):
        terms = restricted_splines.compute_nonlinear_terms(origins, knots, power)
        coefficients[1:, power] = math.comb(3, power) * np.array(terms)
    coefficients[:, 1, -1] = 0
    coefficients[:, 0, 1:-1] = np.diff(coefficients[:, 1, 1:]) / (3 * np.diff(knots))
    return build_piecewise_basis(PiecewisePolynomials(origins, coefficients), to_double(value))


@register_translation(polynomials.evaluate_polynomial)
def translate_polynomial(
    dialect: Dialect, *values: SqlValue, degree: int, recurrences: tuple[polynomials.Recurrence, ...] | None
) -> Basis:
    covariates = list(map(to_double, values))

    def build_factor(index: int, power: int) -> Sql:
        if recurrences is None:
            return compute_power(dialect, covariates[index], power)
        return _build_orthogonal_polynomial(covariates[index], recurrences[index], power)

    return Basis.from_columns(
        [
            reduce(mul, [build_factor(index, power) for index, power in enumerate(powers) if power])
            for powers in polynomials.iter_powers(len(values), degree)
            if any(powers)
        ]
    )


@register_translation(indicators.build_indicator_columns)
def translate_indicators(
    dialect: Dialect, factor: Categorical, *multiplier: SqlValue, indices: tuple[int, ...]
) -> Basis:
    levels = factor.levels or ()

    def combine_columns(coefficients: Array) -> Sql:
        by_level = np.zeros(len(levels))
        by_level[list(indices)] = coefficients
        effect = factor.apply_lookup(Lookup(dict(zip(levels, by_level.tolist(), strict=True))))
        return reduce(mul, map(to_double, multiplier), effect)

    return Basis(len(indices), combine_columns)


def _build_orthogonal_polynomial(x: Sql, recurrence: polynomials.Recurrence, degree: int) -> Sql:
    """Multiply its linear factors. The roots are the Jacobi matrix's eigenvalues (Golub and Welsch 1969)."""
    mean, a, b = recurrence
    roots = linalg.eigvalsh_tridiagonal(np.array(a[:degree]), np.array(b[1:degree])) + mean
    return reduce(mul, [(x - root) / norm for root, norm in zip(roots.tolist(), b[1:], strict=False)]) / b[0]
