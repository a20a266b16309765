"""A factor's levels: their labels, their order, and matching values of another type with them."""

import datetime
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames.columns import CategoricalColumn, CategoricalKind, escape_surrogates, get_code_dtype
from glmform.formula.syntax.deparse import format_number

# The Unicode Collation Algorithm, which R uses in an English locale, sorts these before digits and letters.
_SYMBOLS = "\t\n\r _-\u2013\u2014,;:!?.'\u2018\u2019\"\u201c\u201d()[]{}@*/\\&#%`^°+±<=>|~\u2212≤≥$£¥€"
_PRIMARY_KEYS = {ord(symbol): chr(rank + 1) for rank, symbol in enumerate(_SYMBOLS)}
_PRIMARY_KEYS |= {ord("æ"): "ae", ord("œ"): "oe", ord("ø"): "o", ord("ł"): "l", ord("đ"): "d", ord("ð"): "d"}
_PRIMARY_KEYS |= dict.fromkeys(range(0x300, 0x370), "")  # accents only break ties
_FIRST_CHUNK_ROWS = 4096
_CHUNK_ROWS = 65_536


class Combination(NamedTuple):
    """A level of `interaction()`, which sorts by its factors' level `indices` rather than by its name."""

    indices: tuple[int, ...]
    name: str


def format_level(value: object) -> str:
    """Return R's label for a level. A time is labelled in its own zone."""
    if isinstance(value, str):
        return escape_surrogates(str(value))
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        return format_number(value + 0.0)
    if isinstance(value, datetime.datetime):
        # The hour that repeats when daylight saving time ends keeps its offset, to stay a separate level.
        return str(value if value.fold else value.replace(tzinfo=None)).removesuffix(" 00:00:00")
    return value.name if isinstance(value, Combination) else str(value)


@lru_cache(maxsize=4096)
def get_collation_key(text: str) -> tuple[str, str, str]:
    """Return the key for dictionary order: by letters, then accents, then lower case before upper."""
    decomposed = unicodedata.normalize("NFKD", text)
    folded = decomposed.casefold()
    return folded.translate(_PRIMARY_KEYS), folded, decomposed.swapcase()


def find_levels(values: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Return each value's index in `levels`, or -1. The number 1 matches "1" or "1.0", and True "true"."""
    by_label = {format_level(level): index for index, level in enumerate(levels)}
    indices = [by_label.get(format_level(value), -1) for value in values]
    if -1 not in indices:
        return indices
    by_value = {_parse_level(level): index for index, level in enumerate(levels)}
    for k, value in enumerate(values):
        index = by_value.get(_parse_level(value), -1) if indices[k] < 0 else -1
        # Two different strings are two levels, even where they parse as the same number.
        if index >= 0 and not (isinstance(value, str) and isinstance(levels[index], str)):
            indices[k] = index
    return indices


def shorten_float32(number: float) -> float:
    """Return the shortest decimal for a float32 fraction: 0.1, not 0.10000000149. Others are unchanged."""
    if number.is_integer() or not abs(number) < 2**24 or float(np.float32(number)) != number:
        return number
    return float(str(np.float32(number)))


def _parse_level(level: object) -> object:
    if not isinstance(level, str):
        return shorten_float32(level) if isinstance(level, float) else level
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(level)
    return {"TRUE": True, "FALSE": False}.get(level.upper(), level)


def with_levels(
    column: CategoricalColumn, levels: Sequence[Any], kind: CategoricalKind = "category"
) -> CategoricalColumn:
    """Recode `column` to `levels`. Its other levels are appended."""
    indices = find_levels(column.levels, levels)
    extended = list(levels)
    for k, index in enumerate(indices):
        if index < 0:
            indices[k] = len(extended)
            extended.append(column.levels[k])
    codes = recode_column(column, indices, len(extended))
    return CategoricalColumn(codes, tuple(extended), kind, column.ordered, column.name)


def recode_column(column: CategoricalColumn, indices: list[int], level_count: int) -> Array:
    """Return the codes after level k has moved to `indices[k]` among `level_count` levels."""
    dtype = get_code_dtype(level_count)
    if indices == list(range(len(indices))):
        return np.ascontiguousarray(column.codes, dtype)
    return column.map_levels(indices, -1, dtype)


def get_observed_mask(column: CategoricalColumn) -> list[bool]:
    """Return whether each level occurs. The scan stops once all have."""
    observed = np.zeros(len(column.levels) + 1, bool)
    observed[column.codes[:_FIRST_CHUNK_ROWS]] = True
    for start in range(_FIRST_CHUNK_ROWS, len(column), _CHUNK_ROWS):
        if observed[:-1].all():
            break
        observed[column.codes[start : start + _CHUNK_ROWS]] = True
    return observed[:-1].tolist()


@dataclass(slots=True)
class LevelSet:
    """The levels of one or more partitions, each with whether it is `observed`.

    Partitions may declare different levels. If one declares them all and no other contradicts its order,
    that `declared_order` holds. Otherwise the levels are sorted, so partitioning does not affect the order.
    """

    observed: dict[Any, bool]
    kind: CategoricalKind
    declared_order: tuple[Any, ...] = ()
    has_conflicting_orders: bool = False

    @classmethod
    def from_column(cls, column: CategoricalColumn) -> LevelSet:
        """Summarize one partition."""
        declared = () if column.kind in ("text", "values") else column.levels
        return cls(dict(zip(column.levels, get_observed_mask(column), strict=True)), column.kind, declared)

    def merge(self, later: LevelSet) -> LevelSet:
        """Return the levels of these partitions and those of `later`."""
        longer, shorter = sorted((self.declared_order, later.declared_order), key=len, reverse=True)
        common = set(longer) & set(shorter)
        conflicts = [x for x in longer if x in common] != [x for x in shorter if x in common]
        # Text beside a category declares no order, so it cannot confirm the category's.
        conflicts |= bool(self.observed and later.observed) and self.kind != later.kind
        conflicts |= self.has_conflicting_orders or later.has_conflicting_orders
        observed = dict.fromkeys(longer, False) | self.observed
        for level, is_observed in later.observed.items():
            observed[level] = is_observed or observed.get(level, False)
        return LevelSet(observed, self.kind if self.observed else later.kind, longer, conflicts)

    def get_used_levels(self, keep_unused: bool = False) -> list[Any]:
        """Return the observed levels. A logical always has both; a category can keep its unused ones."""
        keep_all = self.kind == "logical" or (keep_unused and self.kind == "category")
        return [level for level, is_observed in self.observed.items() if is_observed or keep_all]

    def get_names(self, keep_unused: bool = False) -> tuple[str, ...]:
        """Return the labels of `get_used_levels`, in R's order."""
        levels = self.get_used_levels(keep_unused)
        if self.has_conflicting_orders or len(self.declared_order) < len(self.observed):
            is_text = self.kind == "text" or any(isinstance(level, str) for level in levels)
            levels.sort(key=(lambda level: get_collation_key(format_level(level))) if is_text else None)
        return tuple(dict.fromkeys(map(format_level, levels)))
