"""SQL for smooths: piecewise polynomials, their tensor products, and radial bases."""

from functools import reduce
from operator import mul

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import FunctionBasis, PiecewisePolynomials
from glmform.formula.smooths import kernels
from glmform.formula.smooths.margins import Margin
from glmform.formula.smooths.thin_plate import RadialBasis, build_exponents
from glmform.sql.bases import build_piecewise_basis, combine_products
from glmform.sql.dialects import Dialect
from glmform.sql.kernels import register_translation
from glmform.sql.nodes import Sql, UntranslatableError, add_all, call_function, to_node
from glmform.sql.values import Basis, Number, SqlValue, to_double

_MIN_SQUARED_DISTANCE = 1e-300


@register_translation(kernels.evaluate_random_intercept)
def translate_random_intercept(dialect: Dialect, *values: SqlValue) -> Number:
    return Number(to_node(1))


@register_translation(kernels.evaluate_smooth)
def translate_smooth(
    dialect: Dialect, *values: SqlValue, margins: tuple[Margin, ...], means: tuple[float, ...]
) -> Basis:
    return _translate_basis(kernels.build_smooth_basis(margins, means), list(map(to_double, values)))


def _translate_basis(basis: FunctionBasis, covariates: list[Sql]) -> Basis:
    match basis:
        case PiecewisePolynomials():
            return build_piecewise_basis(basis, *covariates)
        case kernels.TensorBasis():
            return _translate_tensor_basis(basis, covariates)
        case RadialBasis():
            return _translate_radial_basis(basis, covariates)
    raise UntranslatableError("its basis has no SQL equivalent")


def _translate_tensor_basis(basis: kernels.TensorBasis, covariates: list[Sql]) -> Basis:
    margins = [_translate_basis(margin, [x]) for margin, x in zip(basis.margins, covariates, strict=True)]

    def combine_columns(coefficients: Array) -> Sql:
        tensor = np.zeros([margin.width for margin in margins])
        tensor.flat[: basis.width] = coefficients
        return combine_products(margins, tensor) - (coefficients @ basis.means if len(basis.means) else 0)

    return Basis(basis.width, combine_columns)


def _translate_radial_basis(basis: RadialBasis, covariates: list[Sql]) -> Basis:
    """Follow `RadialBasis`: a polynomial, plus r^3 or r^2 log(r^2) of the distance r to each knot."""
    dimension, knot_count = basis.knots.shape
    centers = basis.knots.mean(axis=1).tolist()
    scaled = [(x - center) / basis.scale for x, center in zip(covariates, centers, strict=True)]
    monomials = [
        reduce(mul, [x for x, power in zip(scaled, powers, strict=True) for _ in range(power)], to_node(1))
        for powers in build_exponents(dimension)
    ]
    radial_functions = []
    for knot in basis.knots.T.tolist():
        square = add_all(call_function("POWER", x - end, 2) for x, end in zip(covariates, knot, strict=True))
        radial_functions.append(
            call_function("POWER", square, 1.5)
            if dimension % 2
            else square * call_function("LN", square + _MIN_SQUARED_DISTANCE)
        )
    scales = np.append(np.full(knot_count, basis.scale ** (2 + dimension % 2)), np.ones(len(monomials)))
    functions = Basis.from_columns(radial_functions + monomials)
    return Basis(basis.width, lambda own: functions.combine_columns(basis.coefficients @ own / scales))
