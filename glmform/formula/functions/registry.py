"""The functions that a formula can call. Apart from those in `context`, there are no others."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmform.formula.evaluation import arithmetic, comparisons, logic
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall
from glmform.formula.evaluation.levels import format_level
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines
from glmform.formula.evaluation.values import Value
from glmform.formula.functions import (
    calendar,
    contrast_calls,
    cuts,
    factors,
    indicators,
    interactions,
    lumping,
    polynomials,
    restricted_splines,
    splines,
    statistics,
    vectors,
)
from glmform.formula.functions.arguments import REST, Arguments
from glmform.formula.smooths.kernels import bind_smooth
from glmform.formula.smooths.terms import SMOOTH_FUNCTIONS, SMOOTH_SETTINGS

_PACKAGE_PREFIXES = ("", "base", "stats", "splines", "mgcv", "rms", "dplyr", "lubridate", "data.table")


class Function(NamedTuple):
    """A function's signature. `build` maps `Arguments` to an expression, directly or as a `FitCoroutine`.

    `inputs` may vary by row, and the first `required` of them must be given. `settings` are constants.
    """

    build: Callable[[Arguments], Any]
    inputs: tuple[str, ...] = ("x",)
    settings: tuple[str, ...] = ()
    required: int = 1
    is_aggregate: bool = False
    deferred: tuple[str, ...] = ()
    """Parameters whose arguments are bound as variables of their own."""


def _define_row_wise(kernel: Callable[..., Value], *inputs: str, **settings: str) -> Function:
    return Function(
        lambda call: FunctionCall(kernel, tuple(call.inputs), dict(settings)), inputs, (), len(inputs)
    )


def _define_aggregate(
    build: Callable[..., Any], *settings: str, inputs: tuple[str, ...] = ("x",)
) -> Function:
    return Function(build, inputs, settings, is_aggregate=True)


def _define_unary_or_binary(unary: str, binary: str, second_input: str) -> Function:
    return Function(
        lambda call: _build_arithmetic(binary if call.inputs[1:] else unary, *call.inputs),
        ("x", second_input),
    )


def _build_arithmetic(operation: str, *inputs: Expression) -> FunctionCall:
    return FunctionCall(arithmetic.apply_arithmetic, inputs, {"operation": operation})


def _bind_round(call: Arguments) -> Expression:
    return _build_arithmetic("round", *[*call.inputs, Constant(np.zeros(1))][:2])


def _bind_parallel_extremum(operation: str, call: Arguments) -> Expression:
    return _build_arithmetic(f"{operation}_present" if call.get_flag("na.rm") else operation, *call.inputs)


def _bind_comparison(operation: str, call: Arguments) -> FitCoroutine[Expression]:
    operands = call.inputs
    if operation not in ("==", "!="):
        operands = yield from gather_coroutines(list(map(interactions.bind_sorted_levels, operands)))
    settings = {"operation": operation, "reject_numeric_dates": True}
    return FunctionCall(comparisons.compare_values, tuple(operands), settings)


def _bind_membership(call: Arguments) -> Expression:
    settings = {
        "table": tuple(map(_format_date, call.settings.get("table", ()))),
        "reject_numeric_dates": True,
    }
    return FunctionCall(
        comparisons.is_member, (call.inputs[0],), settings, source=call.sources.get("table", "")
    )


def _format_date(item: object) -> object:
    """Return a date as text, which can be saved and keeps its UTC offset. Other items are unchanged."""
    if isinstance(item, pd.Timestamp):
        return item.isoformat() if item.tz else format_level(item)
    return item


def _bind_cbind(call: Arguments) -> Expression:
    return FunctionCall(arithmetic.bind_columns, tuple(call.inputs), {"names": tuple(call.names)})


def _bind_as_integer(call: Arguments) -> FitCoroutine[Expression]:
    return _build_arithmetic("trunc", (yield from factors.bind_as_numeric(call)))


_IDENTITY = Function(lambda call: call.inputs[0])
_SPLINE_SETTINGS = ("intercept", "Boundary.knots")

FUNCTIONS: dict[str, Function] = {
    **{name: _define_row_wise(arithmetic.apply_arithmetic, "x", operation=name) for name in arithmetic.UNARY},
    **{
        name: _define_row_wise(arithmetic.apply_arithmetic, "x", "y", operation=name)
        for name in arithmetic.BINARY
    },
    **{
        name: Function(partial(_bind_comparison, name), ("x", "y"), (), 2) for name in comparisons.COMPARISONS
    },
    "(": _IDENTITY,
    "I": _IDENTITY,
    "offset": _IDENTITY,
    "+": _define_unary_or_binary("positive", "+", "y"),
    "-": _define_unary_or_binary("negative", "-", "y"),
    "&": _define_row_wise(logic.apply_and, "x", "y"),
    "|": _define_row_wise(logic.apply_or, "x", "y"),
    "!": _define_row_wise(logic.apply_not, "x"),
    "%in%": Function(_bind_membership, settings=("table",)),
    ":": Function(vectors.bind_colon, ("from", "to"), (), 2),
    "rev": Function(vectors.bind_reverse, (), ("x",), 0),
    "seq": Function(vectors.bind_sequence, (), ("from", "to", "by", "length.out"), 0),
    "c": Function(vectors.bind_vector, (), (REST,), 0),
    "log": _define_unary_or_binary("log", "log_to_base", "base"),
    "round": Function(_bind_round, ("x", "digits")),
    "pmin": Function(partial(_bind_parallel_extremum, "pmin"), (REST,), ("na.rm",)),
    "pmax": Function(partial(_bind_parallel_extremum, "pmax"), (REST,), ("na.rm",)),
    "ifelse": _define_row_wise(logic.select_branch, "test", "yes", "no"),
    "if_else": Function(interactions.bind_if_else, ("condition", "true", "false", "missing"), (), 3),
    "paste": Function(interactions.bind_paste, (REST,), ("sep",)),
    "paste0": Function(partial(interactions.bind_paste, separator=""), (REST,)),
    "is.na": _define_row_wise(logic.is_missing, "x"),
    "cbind": Function(_bind_cbind, (REST,)),
    "mean": _define_aggregate(statistics.bind_mean, "trim", "na.rm"),
    "var": _define_aggregate(statistics.bind_variance, "na.rm"),
    "range": _define_aggregate(partial(statistics.bind_extrema, minimum=True, maximum=True), "na.rm"),
    "levels": _define_aggregate(factors.bind_levels),
    "sd": _define_aggregate(partial(statistics.bind_variance, square_root=True), "na.rm"),
    "np.std": _define_aggregate(partial(statistics.bind_variance, ddof=0, square_root=True), "ddof"),
    "min": _define_aggregate(partial(statistics.bind_extrema, minimum=True), "na.rm", inputs=(REST,)),
    "max": _define_aggregate(partial(statistics.bind_extrema, maximum=True), "na.rm", inputs=(REST,)),
    "median": _define_aggregate(partial(statistics.bind_quantile, default=(0.5,)), "na.rm"),
    "quantile": _define_aggregate(statistics.bind_quantile, "probs", "na.rm", "names", "type"),
    "scale": Function(statistics.bind_scale, settings=("center", "scale")),
    "center": Function(partial(statistics.bind_scale, scaled=False)),
    "standardize": Function(partial(statistics.bind_scale, ddof=0), settings=("ddof",)),
    "factor": Function(factors.bind_factor, settings=("levels", "labels", "exclude", "ordered")),
    "as.factor": Function(partial(factors.bind_factor, drop_unused=False)),
    "ordered": Function(partial(factors.bind_factor, ordered=True), settings=("levels", "labels", "exclude")),
    "as.ordered": Function(partial(factors.bind_factor, ordered=True)),
    "droplevels": Function(factors.bind_factor),
    "addNA": Function(factors.bind_add_na, settings=("ifany",)),
    "C": Function(contrast_calls.bind_contrast_call, settings=contrast_calls.SETTINGS),
    "lump": Function(lumping.bind_lump, settings=("min_count", "other_level")),
    "i": Function(indicators.bind_indicators, indicators.INPUTS, indicators.SETTINGS),
    "relevel": Function(factors.bind_relevel, settings=("ref",)),
    "interaction": Function(interactions.bind_interaction, (REST,), ("drop", "sep", "lex.order")),
    "cut": Function(
        cuts.bind_cut, settings=("breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result")
    ),
    "as.numeric": Function(factors.bind_as_numeric),
    "as.double": Function(factors.bind_as_numeric),
    "as.Date": Function(calendar.bind_as_date, settings=("format", "origin")),
    "year": Function(calendar.bind_year),
    "month": Function(calendar.bind_month, settings=("label", "abbr")),
    "weekdays": Function(calendar.bind_weekdays, settings=("abbreviate",)),
    "as.logical": _define_row_wise(logic.convert_to_logical, "x"),
    "as.integer": Function(_bind_as_integer),
    "as.character": _define_row_wise(logic.convert_to_text, "x"),
    "poly": Function(polynomials.bind_poly, (REST,), ("degree", "raw", "simple")),
    "polym": Function(polynomials.bind_poly, (REST,), ("degree", "raw")),
    **dict.fromkeys(SMOOTH_FUNCTIONS, Function(bind_smooth, (REST,), SMOOTH_SETTINGS, deferred=("by",))),
    "rcs": Function(restricted_splines.bind_rcs, settings=("parms",)),
    "ns": Function(splines.bind_ns, settings=("df", "knots", *_SPLINE_SETTINGS)),
    "bs": Function(
        splines.bind_bs,
        settings=(
            "df",
            "knots",
            "degree",
            *_SPLINE_SETTINGS,
            "include_intercept",
            "lower_bound",
            "upper_bound",
        ),
    ),
}

_NUMPY_NAMES = {
    **{name: name for name in (*arithmetic.UNARY, "log", "round", "mean", "median", "quantile")},
    "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arcsinh": "asinh",
    "absolute": "abs", "ceil": "ceiling", "power": "^", "minimum": "pmin", "maximum": "pmax",
    "where": "ifelse", "isnan": "is.na", "isin": "%in%",
}  # fmt: skip
FUNCTIONS |= {f"np.{name}": FUNCTIONS[r_name] for name, r_name in _NUMPY_NAMES.items() if hasattr(np, name)}
FUNCTIONS |= {
    "np.min": _define_aggregate(partial(statistics.bind_extrema, minimum=True)),
    "np.max": _define_aggregate(partial(statistics.bind_extrema, maximum=True)),
    "np.clip": _define_row_wise(arithmetic.apply_arithmetic, "a", "a_min", "a_max", operation="clip"),
    "np.square": Function(lambda call: _build_arithmetic("^", call.inputs[0], Constant(np.array([2.0])))),
}

CONSTANTS: dict[str, Any] = {
    "pi": math.pi, "T": True, "F": False, "NaN": None, "NA_real_": None, "NA_integer_": None,
    "NA_character_": None, "np.pi": math.pi, "np.e": math.e, "np.inf": math.inf, "np.nan": None,
}  # fmt: skip
"""Built-in constants. A column or a `context` entry of the same name takes precedence."""


def find_function(name: str) -> Function | None:
    """Look up a function by `name`, which may have an R package prefix."""
    package, _, unqualified = name.rpartition("::")
    if package not in _PACKAGE_PREFIXES:
        return None
    return FUNCTIONS.get(f"np.{unqualified[6:]}" if unqualified.startswith("numpy.") else unqualified)
