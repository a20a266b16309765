"""Mathematical functions in SQL. Each is NULL outside its domain, where a database might abort the query."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special

from glmform.sql.dialects import MAX_EXPONENT, Dialect
from glmform.sql.nodes import Operand, Sql, build_case, call_function, evaluate_horner, to_node

MAX_SERIES_ARGUMENT = 1e-4
"""Below it, four terms of a Taylor series are accurate to double precision."""
_JUST_BELOW_ZERO = -1e-300
_JUST_ABOVE_ONE = math.nextafter(1, 2)
_TAIL_SCALE, _TAIL_DEGREE = 5.0, 22
_MAX_NORMAL_QUANTILE = 37
_VELTKAMP_FACTOR = 2**27 + 1


def compute_log(dialect: Dialect, x: Sql) -> Sql:
    return call_function("LN", dialect.mask_outside(x, 0))


def compute_log_to_base(dialect: Dialect, x: Sql, base: float) -> Sql:
    """Be exact at the powers of 2 and 10, as numpy is, so that `floor` and `cut` agree there."""
    if base == 10:
        return call_function("LOG10", dialect.mask_outside(x, 0))

    def snap_to_power(value: Sql) -> Sql:
        logarithm = compute_log(dialect, value) / math.log(base)
        nearest = call_function("ROUND", logarithm)
        return build_case([(call_function("POWER", base, nearest).compare("==", value), nearest)], logarithm)

    return dialect.bind_value(x, snap_to_power) if base == 2 else compute_log(dialect, x) / math.log(base)


def compute_log1p(dialect: Dialect, x: Sql) -> Sql:
    return _use_series(dialect, x, [-1 / 4, 1 / 3, -1 / 2, 1, 0], lambda v: compute_log(dialect, 1 + v))


def compute_expm1(dialect: Dialect, x: Sql) -> Sql:
    return _use_series(dialect, x, [1 / 24, 1 / 6, 1 / 2, 1, 0], lambda v: dialect.compute_exp(v) - 1)


def _use_series(dialect: Dialect, x: Sql, series: list[float], function: Callable[[Sql], Sql]) -> Sql:
    return dialect.bind_value(
        x, lambda v: build_case([(abs(v) < MAX_SERIES_ARGUMENT, evaluate_horner(series, v))], function(v))
    )


def compute_exponential_cdf(dialect: Dialect, x: Sql) -> Sql:
    """Return 1 - exp(-x) for x > 0, in a form that keeps its digits near 0 and prints `x` once."""
    return 2 / (1 + 1 / call_function("TANH", x / 2))


def compute_cloglog_inverse(dialect: Dialect, eta: Sql) -> Sql:
    return compute_exponential_cdf(dialect, call_function("EXP", dialect.clip_values(eta, -MAX_EXPONENT, 10)))


def compute_expit(dialect: Dialect, x: Sql) -> Sql:
    return 1 / (1 + dialect.compute_exp(-x))


def compute_normal_cdf(dialect: Dialect, x: Sql) -> Sql:
    """SQLite and DuckDB have no erf. The relative error is below 1e-12 in either tail."""

    def evaluate_cdf(z: Sql) -> Sql:
        t = 1 - 2 * _TAIL_SCALE / (abs(z) + _TAIL_SCALE)
        tail = dialect.compute_exp(-0.5 * z * z) * evaluate_horner(_fit_normal_tail(), t) / (1 + abs(z))
        return build_case([(z < 0, tail)], 1 - tail)

    return dialect.bind_value(
        dialect.clip_values(x, -_MAX_NORMAL_QUANTILE, _MAX_NORMAL_QUANTILE), evaluate_cdf
    )


@cache
def _fit_normal_tail() -> list[float]:
    """Interpolate (1 + z) exp(z^2 / 2) P(Z > z) in t = (z - c) / (z + c) (Shepherd and Laframboise 1981)."""

    def compute_scaled_tail(t: np.ndarray) -> np.ndarray:
        z = _TAIL_SCALE * (1 + t) / (1 - t)
        return (1 + z) * special.erfcx(z / math.sqrt(2)) / 2

    return (
        Chebyshev.interpolate(compute_scaled_tail, _TAIL_DEGREE).convert(kind=Polynomial).coef[::-1].tolist()
    )


def compute_power(dialect: Dialect, x: Sql, exponent: Operand) -> Sql:
    if isinstance(exponent, Sql):
        is_whole = exponent.compare("==", call_function("FLOOR", exponent))
        is_defined = (x > 0) | ((x < 0) & is_whole) | (x.compare("==", 0) & (exponent >= 0))
        return build_case([(is_defined, call_function("POWER", x, exponent))])
    if exponent % 1:
        x = dialect.mask_outside(x, 0 if exponent < 0 else _JUST_BELOW_ZERO)
    elif exponent < 0:
        x = call_function("NULLIF", x, 0)
    return call_function("POWER", x, exponent)


def compute_divmod(x: Sql, y: Operand) -> tuple[Sql, Sql]:
    """Return the floored quotient, and the remainder, which has the sign of `y`.

    Where x / y rounds up to an integer, as 1 / 0.1 does, the exact product of Dekker (1971) corrects it.
    """
    quotient = call_function("FLOOR", x / y)
    if not isinstance(y, Sql) and y % 1 == 0:
        return quotient, x - quotient * y
    high = y * _VELTKAMP_FACTOR - (y * _VELTKAMP_FACTOR - y)
    remainder = (x - quotient * high) - quotient * (y - high)
    excess = build_case([(remainder * y < 0, 1)], 0)
    return quotient - excess, remainder + excess * y


def round_half_even(dialect: Dialect, x: Sql, digits: float) -> Sql:
    """Round as R does. The databases round a tie away from zero."""
    scale = 10.0 ** math.floor(digits + 0.5)

    def select_neighbor(value: Sql) -> Sql:
        floor = call_function("FLOOR", value * scale)
        lower, upper = floor / scale, call_function("CEIL", value * scale) / scale
        is_tie, is_even = (value - lower).compare("==", upper - value), compute_divmod(floor, 2)[1] < 1
        return build_case([((value - lower < upper - value) | (is_tie & is_even), lower)], upper)

    return dialect.bind_value(x, select_neighbor)


def _call_builtin(name: str, lower: float, upper: float, dialect: Dialect, x: Sql) -> Sql:
    return call_function(name, dialect.mask_outside(x, lower, upper))


_TOTAL_FUNCTIONS = ("abs", "sin", "cos", "tan", "floor", "trunc", "atan", "sinh", "cosh", "tanh", "asinh")

UNARY_FUNCTIONS: dict[str, Callable[[Dialect, Sql], Sql]] = {
    **{name: partial(_call_builtin, name.upper(), -math.inf, math.inf) for name in _TOTAL_FUNCTIONS},
    "ceiling": partial(_call_builtin, "CEIL", -math.inf, math.inf),
    "sqrt": partial(_call_builtin, "SQRT", _JUST_BELOW_ZERO, math.inf),
    "asin": partial(_call_builtin, "ASIN", -_JUST_ABOVE_ONE, _JUST_ABOVE_ONE),
    "acos": partial(_call_builtin, "ACOS", -_JUST_ABOVE_ONE, _JUST_ABOVE_ONE),
    "sign": lambda _, x: call_function("SIGN", x).cast("DOUBLE"),
    "positive": lambda _, x: to_node(x),
    "negative": lambda _, x: -x,
    "exp": lambda dialect, x: dialect.compute_exp(x),
    "expm1": compute_expm1,
    "log": compute_log,
    "log2": partial(compute_log_to_base, base=2),
    "log10": partial(compute_log_to_base, base=10),
    "log1p": compute_log1p,
    "plogis": compute_expit,
    "qlogis": lambda dialect, x: compute_log(dialect, x / (1 - x)),
    "pnorm": compute_normal_cdf,
}
