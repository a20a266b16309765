"""SQL for the functions that create and recode factors."""

import math
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from sqlglot import exp

from glmform.formula.evaluation import logic
from glmform.formula.functions import cuts, factors, interactions, lumping
from glmform.sql.arithmetic import align_dates, compute_local_days, has_float32
from glmform.sql.dialects import Dialect
from glmform.sql.kernels import register_translation
from glmform.sql.nodes import (
    FALSE,
    NULL,
    TRUE,
    Operand,
    Sql,
    apply_operator,
    build_case,
    build_search,
    build_string,
    call_function,
)
from glmform.sql.values import (
    Categorical,
    Date,
    Logical,
    Lookup,
    Number,
    SqlValue,
    build_text_factor,
    get_rounding_interval,
    to_condition,
    to_double,
    to_factor,
    to_label,
)


@register_translation(factors.convert_to_factor)
@register_translation(logic.convert_to_text)
def translate_factor(dialect: Dialect, value: SqlValue, **settings: bool) -> Categorical:
    return to_factor(value)


@register_translation(factors.reorder_levels)
def translate_reordering(dialect: Dialect, x: Categorical, levels: tuple[str, ...]) -> Categorical:
    return replace(x, levels=tuple(dict.fromkeys([*levels, *(x.levels or ())])))


@register_translation(factors.add_missing_level)
def translate_missing_level(dialect: Dialect, x: Categorical) -> Categorical:
    label = factors.MISSING_LABEL
    return Categorical(
        lambda lookup: x.apply_lookup(replace(lookup, missing=lookup.get_result(label))),
        x.levels and (*x.levels, label),
        x.text and call_function("COALESCE", x.text, build_string(label)),
    )


@register_translation(factors.relabel_levels)
def translate_relabeling(
    dialect: Dialect,
    x: Categorical,
    levels: tuple[Any, ...],
    labels: tuple[str, ...],
    unlisted_as_missing: bool,
) -> Categorical:
    def apply_lookup(lookup: Lookup) -> Sql:
        results = dict(zip(map(to_label, levels), map(lookup.get_result, labels), strict=True))
        return x.apply_lookup(
            Lookup(results, lookup.missing if unlisted_as_missing else NULL, lookup.missing)
        )

    return Categorical(apply_lookup, tuple(dict.fromkeys(labels)))


@register_translation(lumping.lump_levels)
def translate_lump(
    dialect: Dialect, x: Categorical, levels: tuple[str, ...], other_level: str
) -> Categorical:
    def apply_lookup(lookup: Lookup) -> Sql:
        results = {level: lookup.get_result(level) for level in levels}
        return x.apply_lookup(Lookup(results, lookup.get_result(other_level), lookup.missing))

    return Categorical(apply_lookup, (*levels, other_level))


@register_translation(factors.convert_to_numeric)
def translate_as_numeric(dialect: Dialect, value: SqlValue, levels: tuple[str, ...] | None) -> SqlValue:
    if levels is not None:
        positions = Lookup({level: position for position, level in enumerate(levels, 1)})
        return Number(to_factor(value).apply_lookup(positions).cast("DOUBLE"))
    if isinstance(value, Categorical):
        return Number(dialect.parse_number(value.build_text()))
    return value if isinstance(value, Number) else Number(to_double(value))


@register_translation(logic.select_branch)
def translate_ifelse(dialect: Dialect, test: SqlValue, yes: SqlValue, no: SqlValue) -> SqlValue:
    def select_branch(if_true: Operand, if_false: Operand, if_missing: Operand = NULL) -> Sql:
        return build_case([(TRUE, if_true), (FALSE, if_false)], if_missing, to_condition(test))

    if isinstance(yes, Categorical) or isinstance(no, Categorical):
        a, b = to_factor(yes), to_factor(no)
        has_text = all(x.text or x.levels for x in (a, b))
        return Categorical(
            lambda lookup: select_branch(a.apply_lookup(lookup), b.apply_lookup(lookup), lookup.missing),
            text=select_branch(a.build_text(), b.build_text()) if has_text else None,
        )
    if isinstance(yes, Logical) and isinstance(no, Logical):
        return Logical(select_branch(yes.sql, no.sql))
    branches = align_dates(dialect, (yes, no))
    result = select_branch(*map(to_double, branches))
    if not any(isinstance(x, Number) for x in branches) and (
        dates := [x for x in branches if isinstance(x, Date)]
    ):
        return Date(result, dates[0].time_zone)
    return Number(result.cast("DOUBLE"), is_float32=has_float32(branches))


@register_translation(interactions.cross_factors)
def translate_interaction(
    dialect: Dialect,
    *values: SqlValue,
    levels: tuple[tuple[str, ...], ...],
    separator: str,
    lexical_order: bool,
) -> Categorical:
    lookups = (Lookup({label: build_string(label) for label in own}) for own in levels)
    labels = [to_factor(value).apply_lookup(lookup) for value, lookup in zip(values, lookups, strict=True)]
    return _join_labels(labels, separator)


@register_translation(interactions.paste_values)
def translate_paste(dialect: Dialect, *values: SqlValue, separator: str) -> Categorical:
    missing = build_string(factors.MISSING_LABEL)
    return _join_labels(
        [call_function("COALESCE", to_factor(x).build_text(), missing) for x in values], separator
    )


def _join_labels(labels: list[Sql], separator: str) -> Categorical:
    concatenate = partial(apply_operator, exp.DPipe)
    return build_text_factor(
        reduce(lambda a, b: concatenate(concatenate(a, build_string(separator)), b), labels)
    )


@register_translation(cuts.assign_intervals)
def translate_cut(
    dialect: Dialect,
    value: SqlValue,
    breaks: tuple[float, ...],
    labels: tuple[str, ...] | None,
    right: bool,
    include_lowest: bool,
    ordered: bool,
    local_time: bool = False,
) -> SqlValue:
    x = compute_local_days(dialect, value) if local_time else to_double(value)
    (first, *inner, last) = (get_rounding_interval(value, end) for end in breaks)

    def select_interval(results: list[Operand], missing: Operand) -> Sql:
        outside = [x.is_null()]
        if math.isfinite(breaks[0]):
            outside.append(x <= first[1] if right and not include_lowest else x < first[0])
        if math.isfinite(breaks[-1]):
            outside.append(x > last[1] if right or include_lowest else x >= last[0])
        inside = build_search(x, "<=" if right else "<", [ends[right] for ends in inner], results)
        return build_case([(test, missing) for test in outside], inside)

    if labels is None:
        number = select_interval(list(range(1, len(breaks))), NULL).cast("DOUBLE")
        return Number(number, number)
    return Categorical(
        lambda lookup: select_interval(list(map(lookup.get_result, labels)), lookup.missing),
        tuple(dict.fromkeys(labels)),
    )
