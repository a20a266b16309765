"""From the random-effect terms of a formula to grouping factors and their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from glmform.arrays import Array
from glmform.design import DesignLayout, Numeric, Term, Values, build_model_matrix, take_values
from glmform.errors import DataError
from glmform.formula import Encoding, Grouping
from glmform.formula.coding import code_terms
from glmform.models.blocks import RowRange
from glmform.models.groups import GroupIndex
from glmform.models.laplace import GroupColumns, GroupedBlock, GroupingFactor


@dataclass(frozen=True)
class FactorDesign:
    """The columns of all random-effect terms with one grouping factor."""

    grouping: Grouping
    terms: tuple[Term, ...] = ()
    names: tuple[str, ...] = ()
    term_widths: tuple[int, ...] = ()
    """The sizes of the independent blocks of the covariance matrix."""

    @property
    def variables(self) -> set[int]:
        return {variable.variable for term in self.terms for variable in term}.union(self.grouping.variables)

    def build_columns(self, values: Sequence[Values], size: int) -> tuple[Array | None, ...]:
        """Return the columns, with None for the intercept. A numeric variable is not copied."""
        columns: list[Array | None] = []
        for term in self.terms:
            if not term:
                columns.append(None)
            elif len(term) == 1 and isinstance(term[0], Numeric):
                columns += values[term[0].variable]
            else:
                columns += list(build_model_matrix([term], values, size).T)
        return tuple(columns)

    def build_matrix(self, values: Sequence[Values], size: int) -> Array:
        """Return the k by n columns."""
        return build_model_matrix(self.terms, values, size).T


def build_factor_designs(encoding: Encoding) -> list[FactorDesign]:
    """Merge the terms that share a grouping factor, in order of first appearance."""
    designs: dict[frozenset[int] | str, FactorDesign] = {}
    for term in encoding.structure.random_effects:
        coding = code_terms(term.effects.build_formula(encoding.formula), encoding.variables)
        key, width = frozenset(term.grouping.variables) or term.grouping.label, len(coding.column_names)
        earlier = designs.get(key, FactorDesign(term.grouping))
        designs[key] = FactorDesign(
            earlier.grouping,
            earlier.terms + coding.terms,
            earlier.names + coding.column_names,
            earlier.term_widths + ((width,) if term.is_correlated else (1,) * width),
        )
    return list(designs.values())


def remove_group_variables(encoding: Encoding) -> Encoding:
    """Return `encoding` with groupings that keep only their label, so that their levels are not saved."""
    labels = {
        frozenset(design.grouping.variables): design.grouping.label
        for design in build_factor_designs(encoding)
    }
    terms = tuple(
        replace(term, grouping=Grouping(labels[frozenset(term.grouping.variables)], ()))
        if term.grouping.variables
        else term
        for term in encoding.structure.random_effects
    )
    parts = tuple(part._replace(role="removed") if part.role == "group" else part for part in encoding.parts)
    return replace(encoding, parts=parts, structure=replace(encoding.structure, random_effects=terms))


def list_effect_terms(encoding: Encoding) -> list[tuple[frozenset[str], frozenset[str]]]:
    """Return the names of the grouping variables and of the effects of each independent term."""
    return [
        (
            frozenset(encoding.variables[index].label for index in design.grouping.variables),
            frozenset(design.names[start:stop]),
        )
        for design in build_factor_designs(encoding)
        for start, stop in pairwise(accumulate(design.term_widths, initial=0))
    ]


def validate_factor(design: FactorDesign, factor: GroupingFactor, nobs: int, is_gaussian: bool) -> None:
    """Raise a `DataError` if the data cannot identify the factor's variances."""
    label, slopes = factor.label, " + ".join(design.names).replace("(Intercept)", "1")
    term = f"({slopes if () in design.terms else '0 + ' + slopes} | {label})"
    if factor.level_count < 2:
        raise DataError(
            f"In {term}, {label} has only one level, so its variance cannot be estimated. Remove the term."
        )
    if is_gaussian and (factor.level_count >= nobs or factor.level_count * max(factor.term_widths) == nobs):
        raise DataError(
            f"{term} has a random effect for each of the {nobs:,} observations, so its variance cannot be "
            "told from the residual variance. Remove the term or its slopes."
        )
    if repeated := [name for name in design.names if design.names.count(name) > 1]:
        raise DataError(
            f"{label} has the random effect {repeated[0]} in two terms, so their variances are not "
            "identifiable. For an independent slope, write (0 + x | g) or (x || g)."
        )


def build_grouped_block(
    layout: DesignLayout, designs: Sequence[FactorDesign], indices: Sequence[GroupIndex], row_range: RowRange
) -> GroupedBlock:
    """Return the rows of positive weight with their grouping factors."""
    block = row_range.build_block(layout)
    values = [
        take_values(variable, slice(row_range.start, row_range.stop)) for variable in row_range.rows.values
    ]
    groups = tuple(
        GroupColumns(index.compute_codes(values), design.build_columns(values, block.size))
        for design, index in zip(designs, indices, strict=True)
    )
    grouped, weights = GroupedBlock(block, groups), block.total_weight
    return grouped if weights is None or weights.all() else select_rows(grouped, np.flatnonzero(weights))


def select_rows(grouped: GroupedBlock, rows: Array) -> GroupedBlock:
    """Return the block of the rows at the indices `rows`."""
    groups = tuple(
        GroupColumns(codes[rows], tuple(None if column is None else column[rows] for column in columns))
        for codes, columns in grouped.groups
    )
    return GroupedBlock(grouped.block.take(rows), groups)
