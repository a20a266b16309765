"""A formula on its encoded rows. Every refit is a variant of one model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.design import DesignLayout, plan_layout
from glmform.errors import format_truncated_list
from glmform.families import Family
from glmform.formula import Encoding, Rows
from glmform.links import Link
from glmform.models.blocks import RowRange, build_blocks, split_row_ranges
from glmform.models.response import (
    ResponseSummary,
)
from glmform.optimize import Block, Problem

MAX_ROW_LABELS = 5


class Settings(NamedTuple):
    """How a model is fitted."""

    firth: bool = False
    tol: float = 1e-6
    max_iter: int = 100


@dataclass(slots=True)
class Model:
    """Encoded rows with a family and a link."""

    encoding: Encoding
    rows: Source[Rows]
    family: Family
    link: Link
    settings: Settings
    layout: DesignLayout
    blocks: Source[Block]
    """All the rows used, in order."""
    positive_weight_blocks: Source[Block]
    """The rows of positive weight."""
    response_summary: ResponseSummary

    def build_irls_problem(self, family: Family | None = None) -> Problem:
        """Return the optimisation problem, with `family` in place of the model's if it is given."""
        return Problem(
            self.positive_weight_blocks,
            self.layout,
            family or self.family,
            self.link,
            self.response_summary.totals,
            *self.settings,
        )

    def collect_base_fields(self) -> dict[str, Any]:
        """Return the fields that `Model` declares, which put a model of another class on these rows."""
        return {field.name: getattr(self, field.name) for field in fields(Model)}

    def build_initial_family(self) -> Family:
        """Return the family, with any auxiliary parameter that it estimates set to its starting value."""
        if not self.family.estimates_shape:
            return self.family
        parameter = self.family.shape_search(self.response_summary.totals.mean)
        return self.family.with_shape(parameter.value(parameter.start))

    def with_terms(self, terms: Iterable[tuple[int, ...]], contrasts: str | None = None) -> Self:
        """The model with other terms over the same variables, on the same rows."""
        return self.with_encoding(self.encoding.with_terms(tuple(terms), contrasts), self.rows)

    def with_rows(self, rows: Source[Rows]) -> Self:
        """The model on another source of the same rows, such as the one that a shared scan gives a task."""
        return self if rows is self.rows else self.with_encoding(self.encoding, rows)

    def with_encoding(self, encoding: Encoding, rows: Source[Rows]) -> Self:
        """The model with other columns made of the same variables."""
        layout = plan_layout(encoding.terms, self.response_summary.totals.rows)
        blocks = build_blocks(rows, layout)
        return replace(
            self,
            encoding=encoding,
            rows=rows,
            layout=layout,
            blocks=blocks,
            positive_weight_blocks=blocks.map(Block.drop_zero_weight_rows),
        )

    def collect_row_labels(self) -> pd.Index:
        """The labels of the rows used."""
        first, *others = self.rows.collect_results(lambda rows: rows.index)
        return first.append(others) if others else first

    def map_rows(self, function: Callable[[Block], Array]) -> Array:
        """Apply `function` to each block, and concatenate its results along the first axis."""
        return np.concatenate(self.blocks.collect_results(partial(_call_without_fp_warnings, function)))

    def format_row_labels(self, select_rows: Callable[[Block], Array]) -> str:
        """Format the labels of the selected rows of positive weight, as in "rows 3, 8 and 12 more"."""
        layout = self.layout

        def collect_labels(row_range: RowRange) -> tuple[int, list[Any]]:
            block = row_range.build_block(layout)
            mask = _call_without_fp_warnings(select_rows, block)
            indices = np.flatnonzero(mask if block.total_weight is None else mask & (block.total_weight > 0))
            return len(indices), row_range.rows.index[row_range.start + indices[:MAX_ROW_LABELS]].tolist()

        count, labels = split_row_ranges(self.rows, layout).map_reduce(
            collect_labels, lambda a, b: (a[0] + b[0], (a[1] + b[1])[:MAX_ROW_LABELS])
        )
        return f"row{'s' * (count != 1)} {format_truncated_list(labels, count, MAX_ROW_LABELS)}"


@np.errstate(all="ignore")
def _call_without_fp_warnings(function: Callable[[Block], Array], block: Block) -> Array:
    return function(block)
