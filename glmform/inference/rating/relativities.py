"""The base rate and relativities of a log-link model.

The linear predictor is decomposed about the base cell (the anchored ANOVA decomposition of Kuo et al. 2010,
"On decompositions of multivariate functions"). A factor's log relativity is the change from its base level,
and an interaction's is the change of such changes. They sum to the predictor under any contrasts.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from glmform.arrays import Array
from glmform.design import Term, Values
from glmform.design.terms import get_term_width
from glmform.errors import GLMError, format_truncated_list
from glmform.inference.combinations import LinearFunctions, Linearization
from glmform.inference.effects.grid import MAX_ROW_COUNT, average_term_rows
from glmform.inference.effects.source_rows import evaluate_variable, fill_undefined, validate_row_wise
from glmform.inference.rating.factors import RatingFactor
from glmform.likelihoods.zeros import ZERO_PREDICTOR
from glmform.links import Log
from glmform.models import Estimate, Separation
from glmform.models.multi_predictor.zero_distributions import ZeroInflatedDistribution

MIN_SEPARATION_CHANGE = 1 - 1e-6


class Relativities(NamedTuple):
    """The rows of one term of a rating table. `log_values` and `log_limits` are on the link scale."""

    term: str
    levels: Sequence[str]
    log_values: Array
    log_limits: tuple[Array, Array]
    exposures: Array
    credibilities: Array | None = None


def validate_multiplicative(estimate: Estimate) -> None:
    """Raise a `GLMError` unless the mean is a constant times exp of the first linear predictor."""
    if not isinstance(estimate.link, Log):
        raise GLMError(
            f"build_rating_table() needs a log link, under which effects multiply, not the "
            f"{estimate.link.name} link. Fit with link='log', or use ratios() or emmeans()."
        )
    if estimate.distribution.link is None and not _has_constant_inflation(estimate):
        raise GLMError(
            "build_rating_table() is not defined under a hurdle, or under zero inflation that varies by row, "
            "because the mean is not a product of relativities. Use ratios() for each part, or to_sql()."
        )


def _has_constant_inflation(estimate: Estimate) -> bool:
    is_constant = not any(p.variables for p in estimate.encoding.structure.predictors if p.name == "zero")
    return is_constant and isinstance(estimate.distribution, ZeroInflatedDistribution)


def get_mean_terms(estimate: Estimate) -> Sequence[Term]:
    """Return the terms of the main formula, which come before those of any further predictor."""
    formula = estimate.encoding.formula
    return estimate.encoding.terms[: formula.intercept + len(formula.terms)]


@dataclass(frozen=True)
class RatingDesign:
    """A model's terms over rating factors. `inputs` has the factors that determine each variable."""

    estimate: Estimate
    factors: Sequence[RatingFactor]
    inputs: Mapping[int, Sequence[int]]

    def _get_term_factors(self, term: Term) -> set[int]:
        return {index for member in term for index in self.inputs[member.variable]}

    def list_tables(self) -> list[tuple[int, ...]]:
        """Return each set of factors that share a term: the empty one, then single ones, then pairs."""
        tables: set[tuple[int, ...]] = {()}
        for indices in (sorted(self._get_term_factors(term)) for term in get_mean_terms(self.estimate)):
            if (size := math.prod(len(self.factors[index].levels) for index in indices)) > MAX_ROW_COUNT:
                names = format_truncated_list(self.factors[index].name for index in indices)
                raise GLMError(
                    f"The table of {names} has "
                    f"{size:,} cells, and the limit is {MAX_ROW_COUNT:,}. Give fewer values with at=."
                )
            tables.update(
                table for order in range(len(indices)) for table in combinations(indices, order + 1)
            )
        return sorted(tables, key=lambda table: (len(table), table))

    def compute_relativities(self, table: tuple[int, ...], exposures: Array, level: float) -> Relativities:
        """Return the relativities of one table's cells, or for the empty table the base rate."""
        factors = [self.factors[index] for index in table]
        shape = [len(factor.levels) for factor in factors]
        size = math.prod(shape)
        cells = np.indices(shape).reshape(len(shape), size)
        rows = self._build_rows(dict(zip(table, cells, strict=True)), size)
        for axis, factor in enumerate(factors):
            stride = math.prod(shape[axis + 1 :])
            rows = rows.subtract_rows(
                np.arange(size), np.arange(size) + stride * ((factor.base or 0) - cells[axis])
            )
        rows.matrix.eliminate_zeros()
        functions = rows.linearize(self.estimate)
        estimates = (functions if table else self._adjust_base_rate(functions)).evaluate(self.estimate)
        labels = [np.array(factor.labels, object)[own] for factor, own in zip(factors, cells, strict=True)]
        is_base = np.diff(rows.matrix.indptr) == 0
        lower, upper = (np.where(is_base, np.nan, limits) for limits in estimates.compute_interval(level))
        return Relativities(
            ":".join(factor.name for factor in factors),
            list(map(":".join, zip(*labels, strict=True))) or [""],
            _fill_limits(estimates.value, functions, self.estimate.separation),
            (lower, upper),
            exposures,
        )

    def _build_rows(self, cells: Mapping[int, Array], size: int) -> LinearFunctions:
        """Return the design rows of some factors' `cells`, with the other factors at their base levels.

        A term without all of those factors cancels in the differences, so its columns are left at zero.
        """
        encoding, blocks, offset = self.estimate.encoding, [], np.zeros(size)
        values: list[Values] = [()] * len(encoding.variables)
        for term in get_mean_terms(self.estimate):
            if not cells.keys() <= self._get_term_factors(term):
                blocks.append(sparse.csr_array((size, get_term_width(term))))
                continue
            for index in (member.variable for member in term):
                values[index], is_defined = fill_undefined(self._evaluate_variable(index, cells, size))
                offset[~is_defined] = np.nan
            blocks.append(sparse.csr_array(average_term_rows(term, values, size, 1)))
        other_count = len(encoding.column_names) - sum(block.shape[1] for block in blocks)
        return LinearFunctions(sparse.hstack([*blocks, sparse.csr_array((size, other_count))], "csr"), offset)

    def _evaluate_variable(self, index: int, cells: Mapping[int, Array], size: int) -> Values:
        encoding, columns = self.estimate.encoding, {}
        for position in self.inputs[index]:
            factor = self.factors[position]
            codes = cells.get(position, np.full(size, factor.base))
            if factor.column is None:
                return codes
            columns[factor.name] = factor.column[codes]
        validate_row_wise(encoding.parts[index])
        return evaluate_variable(encoding.parts[index], encoding.variables[index], columns, size)

    def _adjust_base_rate(self, base: Linearization) -> Linearization:
        """Add the log probability that a row is not a structural zero."""
        estimate = self.estimate
        if estimate.has_absorbed_effects:
            return replace(base, absorbed_dependence="additive")
        if not _has_constant_inflation(estimate):
            return base
        selection = estimate.parameters.build_selection(ZERO_PREDICTOR).sum(axis=0)
        logit = selection @ estimate.parameters.values
        jacobian = base.jacobian - sparse.csr_array(special.expit(logit) * selection[None])
        return replace(base, values=base.values + special.log_expit(-logit), jacobian=jacobian)


def _fill_limits(values: Array, functions: Linearization, separation: Separation | None) -> Array:
    """Give a cell that separation drives to a relativity of 0 or infinity that limit."""
    if separation is None:
        return values
    changes = functions.jacobian @ separation.direction
    is_limit = np.isnan(values) & np.isfinite(functions.values) & (abs(changes) > MIN_SEPARATION_CHANGE)
    return np.where(is_limit, np.copysign(np.inf, changes), values)
