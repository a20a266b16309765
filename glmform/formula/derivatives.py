"""Derivatives of a formula's expressions in one column, by forward-mode automatic differentiation.

See Griewank and Walther (2008), "Evaluating Derivatives", chapter 3. A kernel that yields numbers has its
partial derivative in `PARTIAL_DERIVATIVES`; any other function is differentiated numerically.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import CategoricalColumn, DateColumn
from glmform.formula.evaluation import arithmetic, logic
from glmform.formula.evaluation.expressions import ColumnReference, Expression, FunctionCall, Scope
from glmform.formula.evaluation.partial_derivatives import (
    compute_partial_derivative,
    estimate_partial_derivative,
)
from glmform.formula.evaluation.values import Matrix, Value, to_boolean, to_float64
from glmform.formula.functions import calendar, factors, polynomials, restricted_splines, splines, statistics
from glmform.formula.smooths import kernels

type PartialDerivative = Callable[[FunctionCall, Sequence[Value], Value, int], Array | float]
"""From a call, its inputs, its result and an input's index, to each result column's derivative in it.

An input of several columns must act column by column.
"""


@np.errstate(all="ignore")
def differentiate_expression(expression: Expression, scope: Scope, name: str) -> tuple[Value, Array | None]:
    """Return the value of `expression` and its k by n derivative in the column `name`; None stands for 0."""
    if not isinstance(expression, FunctionCall):
        value = expression.evaluate(scope)
        is_column = isinstance(expression, ColumnReference) and expression.name == name
        return value, np.ones((1, len(value))) if is_column else None
    evaluated = [differentiate_expression(operand, scope, name) for operand in expression.inputs]
    inputs, derivatives = [value for value, _ in evaluated], [derivative for _, derivative in evaluated]
    result = expression.apply_function(inputs)
    if isinstance(result, CategoricalColumn) or all(derivative is None for derivative in derivatives):
        return result, None
    if expression.function is arithmetic.bind_columns:
        return result, _stack_derivatives(inputs, derivatives, len(result))
    total = np.zeros(_stack_columns(result).shape)
    for index, derivative in enumerate(derivatives):
        if derivative is None:
            continue
        if rule := PARTIAL_DERIVATIVES.get(expression.function):
            total += _multiply_derivatives(rule(expression, inputs, result, index), derivative)
        else:
            for column, row in enumerate(derivative):
                total += _multiply_derivatives(_estimate_derivative(expression, inputs, index, column), row)
    return result, total


def replace_numbers[V: Value](template: V, numbers: Array) -> V | Array:
    """Return `numbers` as a column of the type of `template`: days since 1970 if that holds dates."""
    return replace(template, days=numbers) if isinstance(template, DateColumn) else numbers


def _multiply_derivatives(outer: Array | float, inner: Array) -> Array:
    """Apply the chain rule. A zero factor cancels an undefined one, as in `ifelse(x > 0, log(x), 0)`."""
    return np.where((outer == 0) | (inner == 0), 0.0, outer * inner)


def _stack_columns(value: Value) -> Array:
    return np.array(value.columns, dtype=float) if isinstance(value, Matrix) else to_float64(value)[None]


def _stack_derivatives(inputs: Sequence[Value], derivatives: Sequence[Array | None], size: int) -> Array:
    return np.vstack(
        [
            np.zeros((len(_stack_columns(value)), size)) if derivative is None else derivative
            for value, derivative in zip(inputs, derivatives, strict=True)
        ]
    )


def _estimate_derivative(call: FunctionCall, inputs: Sequence[Value], index: int, column: int) -> Array:
    operand, columns = inputs[index], _stack_columns(inputs[index])

    def evaluate_at(x: Array) -> Array:
        changed: Value = replace_numbers(operand, x)
        if isinstance(operand, Matrix):
            changed = Matrix((*columns[:column], x, *columns[column + 1 :]), operand.suffixes)
        return _stack_columns(call.apply_function([*inputs[:index], changed, *inputs[index + 1 :]]))

    # A missing value that the function imputes does not change with the column.
    return np.where(np.isnan(columns[column]), 0.0, estimate_partial_derivative(evaluate_at, columns[column]))


def _differentiate_arithmetic(
    call: FunctionCall, inputs: Sequence[Value], result: Value, index: int
) -> Array | float:
    operands = list(map(_stack_columns, inputs))
    return compute_partial_derivative(call.settings["operation"], operands, _stack_columns(result), index)


def _differentiate_polynomial(
    call: FunctionCall, inputs: Sequence[Value], result: Value, index: int
) -> Array:
    """A column is a product of one polynomial in each input, whose degrees its suffix lists."""
    degree, recurrences = call.settings["degree"], call.settings["recurrences"]
    suffixes = result.suffixes if isinstance(result, Matrix) else ("1",)
    degrees = np.array([suffix.split(".") for suffix in suffixes], dtype=np.intp)
    product = np.ones((len(suffixes), len(result)))
    for position, x in enumerate(map(to_float64, inputs)):
        # Raw powers follow the three-term recurrence too, with a = 0 and without its last term.
        mean, a, b = recurrences[position] if recurrences else (0.0, [0.0] * degree, [1.0] * (degree + 1))
        basis, derivatives = np.zeros((2, degree + 2, len(x)))
        basis[1] = 1 / b[0]
        for k in range(degree):
            centered, lag = x - mean - a[k], b[k] if recurrences else 0.0
            basis[k + 2] = (centered * basis[k + 1] - lag * basis[k]) / b[k + 1]
            derivatives[k + 2] = (basis[k + 1] + centered * derivatives[k + 1] - lag * derivatives[k]) / b[
                k + 1
            ]
        basis[1] = 1
        product *= (derivatives if position == index else basis)[degrees[:, position] + 1]
    return product


def _differentiate_spline(call: FunctionCall, inputs: Sequence[Value], result: Value, index: int) -> Array:
    return splines.build_spline_basis(**call.settings).compute_derivatives([to_float64(inputs[0])], index)


def _differentiate_smooth(call: FunctionCall, inputs: Sequence[Value], result: Value, index: int) -> Array:
    covariates = np.broadcast_arrays(*map(to_float64, inputs))
    return kernels.build_smooth_basis(**call.settings).compute_derivatives(covariates, index)


def _differentiate_restricted_spline(
    call: FunctionCall, inputs: Sequence[Value], result: Value, index: int
) -> Array:
    knots = call.settings["knots"]
    x = np.minimum(to_float64(inputs[0]), knots[-1])
    return np.vstack(
        [np.ones(len(x)), 3 * np.array(restricted_splines.compute_nonlinear_terms(x, knots, power=2))]
    )


PARTIAL_DERIVATIVES: dict[Callable[..., Value], PartialDerivative] = {
    arithmetic.apply_arithmetic: _differentiate_arithmetic,
    logic.select_branch: lambda call, inputs, result, index: (
        0.0 if index == 0 else 1.0 * (to_boolean(inputs[0]).codes == (index == 1))
    ),
    calendar.convert_to_date: lambda *_: 1.0,
    calendar.extract_date_field: lambda *_: 0.0,
    factors.convert_to_numeric: lambda *_: 1.0,
    statistics.standardize_columns: lambda call, *_: 1 / np.array(call.settings["scales"])[:, None],
    polynomials.evaluate_polynomial: _differentiate_polynomial,
    kernels.evaluate_smooth: _differentiate_smooth,
    kernels.evaluate_random_intercept: lambda *_: 0.0,
    splines.evaluate_spline: _differentiate_spline,
    restricted_splines.evaluate_restricted_spline: _differentiate_restricted_spline,
}
