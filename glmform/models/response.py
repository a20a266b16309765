"""Summarise the response, and validate it against the family."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.errors import DataError, format_truncated_list
from glmform.families import Family, Interval, QuasiPoisson
from glmform.formula import Encoding
from glmform.optimize import Block, ResponseTotals, compute_response_totals

# A count recovered from a rate or a proportion is an integer only up to rounding, in float32 too.
INTEGER_TOLERANCE = 2e-7


class ResponseSummary(NamedTuple):
    """The statistics of the response, from one pass."""

    totals: ResponseTotals
    has_fractions: bool
    """Whether some count is not an integer, so that a discrete family has no likelihood."""
    is_binary: bool = False
    """Whether every response is 0 or 1."""

    def merge(self, other: ResponseSummary) -> ResponseSummary:
        has_fractions, is_binary = (
            self.has_fractions or other.has_fractions,
            self.is_binary and other.is_binary,
        )
        return ResponseSummary(self.totals.merge(other.totals), has_fractions, is_binary)


def summarize_response(blocks: Source[Block], family: Family) -> ResponseSummary:
    """Summarise blocks whose rows all have positive weight."""

    def summarize_block(block: Block) -> ResponseSummary:
        y = block.response
        is_binary = bool(y.max(initial=0) <= 1 and ((y == 0) | (y == 1)).all())
        return ResponseSummary(
            compute_response_totals(block), _has_fractional_counts(block, family), is_binary
        )

    return blocks.map_reduce(summarize_block, ResponseSummary.merge)


def _has_fractional_counts(block: Block, family: Family) -> bool:
    if not (family.discrete and family.fixed_dispersion):
        return False
    if block.weights is None and block.response.dtype.kind in "biu":
        return False
    return bool(find_fractional_rows(block, family).any())


def find_fractional_rows(block: Block, family: Family) -> Array:
    """Return a mask of the rows whose count or number of trials is not an integer."""
    sizes = block.weights if block.trials is None else block.trials
    fractional = _is_fractional(family.counts(block.y, 1.0 if sizes is None else sizes))
    return fractional | _is_fractional(sizes) if family.has_trials and sizes is not None else fractional


def _is_fractional(counts: Array) -> Array:
    nearest = np.rint(counts)
    if not (differs := counts != nearest).any():
        return differs
    return abs(counts - nearest) > INTEGER_TOLERANCE * np.minimum(nearest, 1e4) + 1e-14 * nearest


def get_response_label(encoding: Encoding) -> str:
    return "" if encoding.response is None else encoding.response.label


def _count_response_columns(encoding: Encoding) -> int:
    return 0 if encoding.response is None else len(encoding.response.suffixes)


def validate_response_type(encoding: Encoding, family: Family) -> None:
    """Raise for a categorical or two-column response, unless the family counts successes."""
    label, levels = get_response_label(encoding), encoding.response_levels
    if levels is not None and not family.has_trials:
        raise DataError(
            f"The response {label} has levels ({format_truncated_list(map(repr, levels))}), but the "
            f"{family.name} family needs numbers. For a response with two outcomes, use family='binomial'."
        )
    if levels is not None and len(levels) != 2:
        alternatives = " For all the levels, use family='ordinal' or 'multinomial'." * (len(levels) > 2)
        raise DataError(
            f"The response {label} has {len(levels)} level{'s' * (len(levels) > 1)} "
            f"({format_truncated_list(map(repr, levels))}), but a binomial response needs two. "
            f"Name the success, as in {label} == {levels[-1]!r} ~ ... or {label} != {levels[0]!r} ~ ..."
            + alternatives
        )
    if _count_response_columns(encoding) > (2 if family.has_trials else 1):
        raise DataError(
            f"The response {label} has {_count_response_columns(encoding)} columns. A response is one "
            "column, or cbind(successes, failures) with family='binomial' or 'quasibinomial'."
        )


def validate_response_range(
    totals: ResponseTotals,
    encoding: Encoding,
    family: Family,
    format_row_labels: Callable[[Callable[[Block], Array]], str],
    domain: Interval | None = None,
) -> None:
    """Raise, naming the rows, if the response lies outside `domain`, by default the family's."""
    if not totals.rows:
        raise DataError(
            "No rows are left to fit: every row has a weight, frequency or number of trials of zero."
        )
    domain = domain or family.response_domain
    if domain.contains(np.array([totals.minimum, totals.maximum])).all():
        return
    label, rows = get_response_label(encoding), format_row_labels(lambda block: ~domain.contains(block.y))
    if _count_response_columns(encoding) == 2:
        raise DataError(
            f"The response {label} has negative counts in {rows}. It must be cbind(successes, failures)."
        )
    raise DataError(
        f"The {family.name} family needs a response in {domain}, but {label} runs from {totals.minimum:g} to "
        f"{totals.maximum:g}: see {rows}. {_format_range_hint(family)}"
    )


def _format_range_hint(family: Family) -> str:
    if family.has_trials:
        return (
            "Give 0/1 values, cbind(successes, failures), or a proportion with weights= the number of trials."
        )
    if isinstance(family, QuasiPoisson):
        return "For valid negative values, as in a claims triangle, use Quasi(variance='mu') with link='log'."
    if not family.response_domain.contains(np.zeros(1))[0]:
        return (
            "Correct those rows or leave them out with subset=. For exact zeros, use family='tweedie' or "
            "hurdle=."
        )
    return "Correct those rows, leave them out with subset=, or choose another family."
