"""All the rows of a rating table: the base rate, the fixed relativities, and those of group effects."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import GLMError
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.source_rows import SourceRows
from glmform.inference.group_effects import GroupEffects, list_group_effects
from glmform.inference.rating.exposure import CodeFunction, sum_exposures
from glmform.inference.rating.factors import (
    RatingFactor,
    build_rating_factors,
    find_base_level,
    select_base,
    validate_names,
)
from glmform.inference.rating.relativities import RatingDesign, Relativities, get_mean_terms
from glmform.models import Estimate, compute_critical_values
from glmform.models.absorbed.estimate import ESTIMABILITY_TOLERANCE, AbsorbedEstimate
from glmform.models.estimate import validate_level

BASE_RATE = "(Base rate)"


@dataclass(frozen=True)
class RatingOptions:
    """The arguments of `Fit.build_rating_table`, other than the exposure."""

    base: object
    at: Mapping[str, object] | None
    level: float

    def __post_init__(self) -> None:
        validate_level(self.level)
        if not (self.base is None or isinstance(self.base, Mapping) or self.uses_largest_exposure):
            raise GLMError(
                f"base must be 'exposure' or a dict such as {{'area': 'town'}}, not {self.base!r}."
            )
        if not (self.at is None or isinstance(self.at, Mapping)):
            raise GLMError(f"at must be a dict such as {{'age': [20, 40, 60]}}, not {self.at!r}.")

    @property
    def uses_largest_exposure(self) -> bool:
        return isinstance(self.base, str) and self.base == "exposure"

    @property
    def base_levels(self) -> Mapping[str, object]:
        return self.base if isinstance(self.base, Mapping) else {}


class Tariff(NamedTuple):
    """`terms` starts with the base rate. `base_levels` has a (factor, level) pair for each rating factor."""

    terms: list[Relativities]
    base_levels: list[tuple[str, str]]
    numeric_names: list[str]


def compute_tariff(
    estimate: Estimate, columns: Mapping[str, ColumnSummary], rows: Source[SourceRows], options: RatingOptions
) -> Tariff:
    """Return the tariff, from at most two passes over `rows`, whose weights are exposures."""
    base, groups = options.base_levels, list_group_effects(estimate)
    factors, inputs = build_rating_factors(
        estimate.encoding, get_mean_terms(estimate), columns, rows, options.at or {}, base
    )
    absorbed_names = [group.label for group in groups if estimate.has_absorbed_effects]
    base = _resolve_column_names(estimate, factors, base)
    validate_names("base", base, [factor.name for factor in factors] + absorbed_names, "factor")
    factors = [select_base(factor, base.get(factor.name)) for factor in factors]
    tables = RatingDesign(estimate, factors, inputs).list_tables()
    coders: list[tuple[CodeFunction, int]] = [
        (factor.compute_codes, len(factor.levels)) for factor in factors
    ]
    coders += [(_build_group_coder(group), group.index.level_count) for group in groups]
    exposures = sum_exposures(rows, coders, tables + [(index,) for index in range(len(factors), len(coders))])
    by_table = dict(zip(tables, exposures, strict=False))
    factors = [_resolve_base(factor, by_table[index,], options) for index, factor in enumerate(factors)]
    design = RatingDesign(estimate, factors, inputs)
    terms = [design.compute_relativities(table, totals, options.level) for table, totals in by_table.items()]
    base_rate, base_levels = terms[0].log_values, [(f.name, f.labels[f.base or 0]) for f in factors]
    for position, (group, totals) in enumerate(zip(groups, exposures[len(tables) :], strict=True)):
        labels = list(map(str, group.index.build_labels(estimate.encoding)))
        if not isinstance(estimate, AbsorbedEstimate):
            terms += _build_random_relativities(group, labels, totals, options.level)
            continue
        index = _find_absorbed_base(group, labels, totals, options)
        null_effects, (effects,) = estimate.get_levels()[position].null_effects, group.values
        is_estimable = abs(null_effects - null_effects[index]) <= ESTIMABILITY_TOLERANCE
        values, no_limits = (
            np.where(is_estimable, effects - effects[index], np.nan),
            np.full(len(labels), np.nan),
        )
        terms.append(Relativities(group.label, labels, values, (no_limits, no_limits), totals))
        base_rate = base_rate + effects[index]
        base_levels.append((group.label, labels[index]))
    terms[0] = terms[0]._replace(term=BASE_RATE, log_values=base_rate)
    return Tariff(terms, base_levels, [factor.name for factor in factors if factor.is_numeric])


def _resolve_column_names(
    estimate: Estimate, factors: list[RatingFactor], base: Mapping[str, object]
) -> dict[str, object]:
    """Return `base` with a key such as `zone` replaced by the one factor that reads it, as `factor(zone)`."""
    variables, resolved = estimate.encoding.variables, {}
    for name, level in base.items():
        matches = [f.name for f in factors if f.name == name] or [
            f.name
            for f in factors
            if f.variable is not None and list(variables[f.variable].columns) == [name]
        ]
        resolved[matches[0] if len(matches) == 1 and matches[0] not in base else name] = level
    return resolved


def _build_group_coder(group: GroupEffects) -> CodeFunction:
    index = group.index
    return lambda rows: index.compute_codes(rows.values)


def _resolve_base(factor: RatingFactor, exposures: Array, options: RatingOptions) -> RatingFactor:
    is_automatic = factor.base is None or options.uses_largest_exposure
    return replace(factor, base=int(exposures.argmax())) if is_automatic else factor


def _find_absorbed_base(
    group: GroupEffects, labels: list[str], exposures: Array, options: RatingOptions
) -> int:
    if group.label in options.base_levels:
        return find_base_level(group.label, labels, options.base_levels[group.label])
    has_effect = np.isfinite(group.values[0])
    return int((has_effect * exposures if options.uses_largest_exposure else has_effect).argmax())


@np.errstate(all="ignore")
def _build_random_relativities(
    group: GroupEffects, labels: list[str], exposures: Array, level: float
) -> list[Relativities]:
    """The credibility is 1 - Var(b | y) / Var(b), which is Bühlmann's factor in a linear model."""
    assert group.variances is not None and group.prior_variances is not None
    half_widths = compute_critical_values(level, np.inf) * np.sqrt(group.variances.clip(0))
    credibilities = np.nan_to_num(1 - group.variances / group.prior_variances[:, None]).clip(0, 1)
    names = [group.label if name == "(Intercept)" else f"{name} | {group.label}" for name in group.names]
    return [
        Relativities(name, labels, modes, (modes - half_width, modes + half_width), exposures, credibility)
        for name, modes, half_width, credibility in zip(
            names, group.values, half_widths, credibilities, strict=True
        )
    ]
