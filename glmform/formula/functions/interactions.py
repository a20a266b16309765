"""Functions that combine several categorical inputs: `interaction`, `paste` and `if_else`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames.columns import HASH_SIZE_HINT, CategoricalColumn, get_code_dtype
from glmform.formula.evaluation.expressions import Constant, Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.levels import Combination, format_level, with_levels
from glmform.formula.evaluation.logic import is_missing, select_branch
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines
from glmform.formula.evaluation.values import Value, get_missing_mask, to_categorical
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.factors import (
    add_missing_level,
    build_factor_call,
    convert_to_factor,
    reorder_levels,
    request_factor_levels,
    request_levels,
)


def bind_interaction(call: Arguments) -> FitCoroutine[Expression]:
    """`interaction`"""
    factors = [build_factor_call(x) for x in call.inputs]
    levels = yield from gather_coroutines([request_levels(x, keep_unused=False) for x in factors])
    settings = {
        "levels": tuple(levels),
        "separator": str(call.get_scalar("sep", ".")),
        "lexical_order": call.get_flag("lex.order"),
    }
    return FunctionCall(cross_factors, tuple(factors), settings)


@register_kernel(saved_name="combine", saved_parameters={"lexical_order": "lexical"})
def cross_factors(
    *values: Value, levels: tuple[tuple[str, ...], ...], separator: str, lexical_order: bool
) -> CategoricalColumn:
    """Return the observed combinations. The first input varies fastest, unless `lexical_order`."""
    factors = [with_levels(to_categorical(x), order) for x, order in zip(values, levels, strict=True)]
    codes, combinations = _factorize_combinations(factors, separator)
    if not lexical_order:
        combinations = [Combination(indices[::-1], name) for indices, name in combinations]
    return CategoricalColumn(codes, tuple(combinations), "values")


def _factorize_combinations(
    factors: Sequence[CategoricalColumn], separator: str
) -> tuple[Array, list[Combination]]:
    """Encode the observed combinations, so that the cost does not grow with the number of possible ones."""
    is_complete = ~np.logical_or.reduce(np.broadcast_arrays(*map(get_missing_mask, factors)))
    columns = [np.broadcast_to(x.codes, is_complete.shape)[is_complete] for x in factors]
    joint_codes = np.zeros(len(columns[0]), np.int64)
    for x, column in zip(factors, columns, strict=True):
        joint_codes, distinct = pd.factorize(joint_codes * len(x.levels) + column, size_hint=HASH_SIZE_HINT)
    example_rows = np.zeros(len(distinct), np.intp)
    example_rows[joint_codes] = np.arange(len(joint_codes))
    labels = [list(map(format_level, x.levels)) for x in factors]
    combinations = [
        Combination(indices, separator.join(map(list.__getitem__, labels, indices, strict=True)))
        for indices in zip(*(column[example_rows].tolist() for column in columns), strict=True)
    ]
    codes = np.full(len(is_complete), -1, get_code_dtype(len(combinations)))
    codes[is_complete] = joint_codes
    return codes, combinations


def bind_sorted_levels(x: Expression) -> FitCoroutine[Expression]:
    """Fix the level order of an operand where it matters. `factor` alone leaves it to the encoder."""
    if isinstance(x, FunctionCall) and x.function in (convert_to_factor, cross_factors):
        return FunctionCall(
            reorder_levels, (x,), {"levels": (yield from request_levels(x, keep_unused=True))}
        )
    return x


def bind_paste(call: Arguments, separator: str = " ") -> Expression:
    """`paste` and `paste0`"""
    return FunctionCall(paste_values, tuple(call.inputs), {"separator": call.get_text("sep", separator)})


@register_kernel(saved_name="paste")
def paste_values(*values: Value, separator: str) -> CategoricalColumn:
    """Join the values' labels as text. As in R, a missing value is pasted as NA."""
    factors = [add_missing_level(to_categorical(value, integer_labels=True)) for value in values]
    codes, combinations = _factorize_combinations(factors, separator)
    names = tuple(combination.name for combination in combinations)
    return with_levels(CategoricalColumn(codes, names, "text"), list(dict.fromkeys(names)), "text")


def bind_if_else(call: Arguments) -> FitCoroutine[Expression]:
    """dplyr's `if_else`: `ifelse` with a `missing` branch, where factor branches keep their level order."""
    condition, *branches = call.inputs
    result = FunctionCall(select_branch, (condition, *branches[:2]))
    if branches[2:]:
        result = FunctionCall(select_branch, (FunctionCall(is_missing, (condition,)), branches[2], result))
    branches = [x for x in branches if not (isinstance(x, Constant) and get_missing_mask(x.value).all())]
    if not branches or any(isinstance(x, Constant) for x in branches):
        return result
    levels = yield from gather_coroutines(list(map(request_factor_levels, branches)))
    if not all(levels):
        return result
    union = tuple(dict.fromkeys(label for labels in levels for label in labels or ()))
    return FunctionCall(reorder_levels, (result,), {"levels": union})
