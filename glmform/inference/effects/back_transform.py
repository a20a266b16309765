"""Inverting a transformation on the formula's left side, as in `log(y) ~ x`, for marginal means."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.formula import Encoding
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall
from glmform.formula.evaluation.values import to_float64
from glmform.formula.functions.statistics import standardize_columns
from glmform.links import Identity, Link

type FunctionName = Literal["identity", "log", "sqrt", "asin_sqrt", "asinh_sqrt"]


class _Inverse(NamedTuple):
    function: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    lower: float = -math.inf
    upper: float = math.inf


_INVERSES: dict[FunctionName, _Inverse] = {
    "identity": _Inverse(np.positive, np.ones_like),
    "log": _Inverse(np.exp, np.exp),
    "sqrt": _Inverse(np.square, lambda z: 2 * z, 0),
    "asin_sqrt": _Inverse(lambda z: np.sin(z) ** 2, lambda z: np.sin(2 * z), 0, math.pi / 2),
    "asinh_sqrt": _Inverse(lambda z: np.sinh(z) ** 2, lambda z: np.sinh(2 * z), 0),
}


class ResponseTransformation(NamedTuple):
    """The left side is `factor * function(y + shift)`."""

    function: FunctionName
    factor: float = 1.0
    shift: float = 0.0

    @np.errstate(all="ignore")
    def compute_inverse(self, values: Array) -> tuple[Array, Array]:
        """Return y at values of the left side, which are clipped to its range, and the derivative of y."""
        inverse = _INVERSES[self.function]
        scaled = np.clip(values / self.factor, inverse.lower, inverse.upper)
        return inverse.function(scaled) - self.shift, inverse.derivative(scaled) / self.factor

    def get_log_slope(self, link: Link) -> float | None:
        """Return the slope of log(y) in the linear predictor if it is constant, and otherwise None."""
        if self.shift:
            return None
        if self.function == "log":
            return 1 / self.factor if isinstance(link, Identity) else None
        return {"identity": 1.0, "sqrt": 2.0}.get(self.function) if link.ratio_name == "mean" else None


_TRANSFORMATIONS = {
    "log": ResponseTransformation("log"),
    "log2": ResponseTransformation("log", 1 / math.log(2)),
    "log10": ResponseTransformation("log", 1 / math.log(10)),
    "log1p": ResponseTransformation("log", shift=1.0),
    "sqrt": ResponseTransformation("sqrt"),
}
_OF_SQUARE_ROOT: dict[str, FunctionName] = {"asin": "asin_sqrt", "asinh": "asinh_sqrt"}


def find_response_transformation(encoding: Encoding) -> ResponseTransformation | None:
    """Return the invertible transformation on the left side, if any. As in R, `I()` protects it."""
    for part in encoding.parts:
        if part.role == "response" and not part.label.startswith("I("):
            return _match_transformation(part.expression)
    return None


def _match_transformation(expression: Expression) -> ResponseTransformation | None:
    if not isinstance(expression, FunctionCall):
        return None
    settings, operation = expression.settings, expression.settings.get("operation", "")
    if expression.function is standardize_columns and len(settings["scales"]) == 1 and settings["scales"][0]:
        return ResponseTransformation("identity", 1 / settings["scales"][0], -settings["centers"][0])
    operand, factor = _split_constant(expression, "*")
    if factor and (inner := _match_transformation(operand)):
        return inner._replace(factor=factor * inner.factor)
    if operation in _OF_SQUARE_ROOT:
        inner = _match_transformation(expression.inputs[0])
        if inner and (inner.function, inner.factor) == ("sqrt", 1):
            return inner._replace(function=_OF_SQUARE_ROOT[operation])
    match = _TRANSFORMATIONS.get(operation)
    operand, base = _split_constant(expression, "log_to_base")
    if base > 1 and operand is expression.inputs[0]:
        match = ResponseTransformation("log", 1 / math.log(base))
    return match and match._replace(shift=match.shift + _split_constant(expression.inputs[0], "+")[1])


def _split_constant(expression: Expression, operation: str) -> tuple[Expression, float]:
    """Return the operands of `operation` if one is a number, that one last; else `expression` and 0."""
    if isinstance(expression, FunctionCall) and expression.settings.get("operation") == operation:
        for operand, constant in (expression.inputs, expression.inputs[::-1]):
            if isinstance(constant, Constant) and len(constant.value) == 1:
                return operand, float(to_float64(constant.value)[0])
    return expression, 0.0
