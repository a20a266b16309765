"""The internal column types, and the dictionary-encoded one among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from glmform.arrays import Array
from glmform.data.frames.dates import DateColumn
from glmform.data.frames.integers import LargeIntegerColumn

type CategoricalKind = Literal["text", "logical", "values", "category", "trimmed"]
"""How a column's levels are determined. The last three are factors, and the names are saved keys.

The levels of `text` and `values` are the observed values, sorted. Those of a `category` are as declared,
and those of a `trimmed` factor are the declared ones that are observed.
"""

HASH_SIZE_HINT = 1024
"""The initial size of the hash table in `pandas.factorize`, whose default is one slot per row."""


@dataclass(slots=True, eq=False)
class CategoricalColumn:
    """Row i holds `levels[codes[i]]`, or is missing where its code is -1."""

    codes: Array
    levels: tuple[Any, ...]
    kind: CategoricalKind
    ordered: bool = False
    name: str = ""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> CategoricalColumn:
        return CategoricalColumn(self.codes[rows], self.levels, self.kind, self.ordered, self.name)

    def map_levels(self, level_values: Iterable[object], missing_value: object, dtype: DTypeLike) -> Array:
        """Return each row's entry of `level_values`, or `missing_value` for a missing row."""
        return np.array([*level_values, missing_value], dtype=dtype).take(self.codes)


type Column = Array | CategoricalColumn | DateColumn | LargeIntegerColumn
"""An array holds numbers of any real dtype, with NaN for missing. It may be shared: never write to it."""


def get_code_dtype(level_count: int) -> type[np.int8 | np.int16 | np.int32]:
    """Return the smallest signed integer type that can index `level_count` levels."""
    return np.int8 if level_count < 2**7 else np.int16 if level_count < 2**15 else np.int32


def build_logical_column(values: Array, missing: Array | None = None) -> CategoricalColumn:
    """Build a logical column from a boolean array and its missing-value mask."""
    codes = values.view(np.int8)
    if missing is not None and missing.any():
        codes = np.where(missing, np.int8(-1), codes)
    return CategoricalColumn(codes, (False, True), "logical")


def escape_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with its backslash escape."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
