"""Contrasts: the model-matrix columns that encode a factor's levels."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms.contrasts import HelmertContrasts, SumContrasts

from glmform.arrays import Array
from glmform.design.terms import Factor
from glmform.errors import DataError, GLMError, format_suggestion, format_truncated_list
from glmform.formula.evaluation.levels import find_levels, format_level

SCHEMES = ("treatment", "sum", "helmert", "poly", "SAS")

MAX_POLYNOMIAL_LEVELS = 95
"""R's limit, beyond which float64 cannot represent the polynomials accurately."""

MAX_DENSE_LEVELS = 2_500
"""The limit where `C()` truncates or completes contrasts, which takes a levels-by-levels matrix."""

type ContrastMatrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Contrast:
    """A coding: one of the `SCHEMES`, or "matrix". The field order is part of the saved format.

    A treatment `reference` is a level or else a zero-based index. A matrix may name its rows and columns.
    Treatment contrasts may have `suffixes` too, one for each level, which replace the levels' labels.
    """

    scheme: str = "treatment"
    reference: Any = None
    matrix: ContrastMatrix = ()
    row_names: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()

    def count_columns(self, level_count: int) -> int:
        """Return the number of columns for a factor with `level_count` levels."""
        return len(self.matrix[0]) if self.scheme == "matrix" else level_count - 1

    @property
    def is_indicators(self) -> bool:
        """Whether each column is the indicator of one level."""
        return self.scheme in ("treatment", "SAS")

    def encode_factor(
        self, variable: int, label: str, levels: tuple[str, ...]
    ) -> tuple[Factor, tuple[str, ...]]:
        """Return the coded factor for the variable with index `variable`, and its columns' suffixes."""
        level_count = len(levels)
        if self.is_indicators:
            omitted = level_count - 1 if self.scheme == "SAS" else self._find_reference(label, levels)
            names = self.suffixes if len(self.suffixes) == level_count else levels
            return Factor(variable, level_count, omitted), names[:omitted] + names[omitted + 1 :]
        if self.scheme == "poly":
            _validate_level_count(label, level_count, "poly contrasts", MAX_POLYNOMIAL_LEVELS)
        rows = self._select_rows(label, levels) if self.matrix else _build_scheme(self.scheme, level_count)
        suffixes = tuple(map(str, range(1, len(rows[0]) + 1)))
        if self.scheme == "poly":
            suffixes = (".L", ".Q", ".C", *(f"^{degree}" for degree in suffixes[3:]))[: level_count - 1]
        return Factor(variable, level_count, None, rows), self.suffixes or suffixes

    def build_matrix(self, label: str, levels: tuple[str, ...]) -> tuple[Array, tuple[str, ...]]:
        """Return the dense matrix with a row for each level, and its columns' suffixes."""
        _validate_level_count(label, len(levels), "contrasts with how.many", MAX_DENSE_LEVELS)
        factor, suffixes = self.encode_factor(0, label, levels)
        return np.array(factor.contrasts or np.eye(len(levels))[:, factor.indicated]), suffixes

    def _find_reference(self, label: str, levels: tuple[str, ...]) -> int:
        if self.reference is None:
            return 0
        if (index := find_levels([self.reference], levels)[0]) >= 0:
            return index
        if isinstance(self.reference, float | int) and self.reference in range(-len(levels), len(levels)):
            return int(self.reference) % len(levels)
        raise DataError(
            f"The reference {format_level(self.reference)!r} is not a level of {label} on the rows used. "
            f"Its levels are {format_truncated_list(map(repr, levels))}."
            + format_suggestion(self.reference, levels[:1000])
        )

    def _select_rows(self, label: str, levels: tuple[str, ...]) -> ContrastMatrix:
        if self.row_names:
            indices = find_levels(levels, self.row_names)
            if -1 not in indices:
                return tuple(self.matrix[index] for index in indices)
        elif len(self.matrix) == len(levels):
            return self.matrix
        rows = (
            f"the rows {format_truncated_list(self.row_names)}"
            if self.row_names
            else f"{len(self.matrix)} rows"
        )
        raise DataError(
            f"The contrast matrix for {label} has {rows}. It needs one row for each of the "
            f"{len(levels)} levels in use: {format_truncated_list(levels)}."
        )


def _validate_level_count(label: str, level_count: int, description: str, max_level_count: int) -> None:
    if level_count > max_level_count:
        raise DataError(
            f"{label} has {level_count:,} levels, but {description} take at most {max_level_count:,}. "
            "Use treatment contrasts."
        )


def complete_contrast(contrast: Contrast) -> Contrast:
    """Add missing columns as R does: the orthogonal complement of the given ones and a constant."""
    matrix = np.array(contrast.matrix)
    if not contrast.matrix or (column_count := matrix.shape[1]) >= len(matrix) - 1:
        return contrast
    _validate_level_count("The factor", len(matrix), "contrasts with too few columns", MAX_DENSE_LEVELS)
    with_constant = np.column_stack([np.ones(len(matrix)), matrix])
    if np.linalg.matrix_rank(with_constant) <= column_count:
        raise DataError("The contrasts' columns must be independent of each other and of a constant.")
    complement = np.linalg.qr(with_constant, mode="complete").Q[:, column_count + 1 :]
    # R leaves the added columns unnamed, which would give several of them the same name.
    added = [""] if complement.shape[1] == 1 else map(str, range(column_count + 1, len(matrix)))
    suffixes = contrast.suffixes and (*contrast.suffixes, *added)
    return replace(contrast, matrix=_to_tuples(np.column_stack([matrix, complement])), suffixes=suffixes)


def find_scheme(name: str) -> str | None:
    """Return the scheme that a name such as "sum", "Sum" or "contr.sum" refers to."""
    return {scheme.lower(): scheme for scheme in SCHEMES}.get(name.lower().removeprefix("contr."))


def as_contrast(specification: object, label: str) -> Contrast:
    """Convert a scheme's name, or a matrix with one row for each level."""
    if isinstance(specification, str):
        if scheme := find_scheme(specification):
            return Contrast(scheme)
        raise GLMError(
            f"The contrasts for {label} must be one of {', '.join(map(repr, SCHEMES))} or a matrix, "
            f"not {specification!r}.{format_suggestion(specification, SCHEMES)}"
        )
    try:
        matrix = np.array(specification, float)
    except TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.ndim not in (1, 2) or not matrix.size or not np.isfinite(matrix).all():
        raise GLMError(f"The contrasts for {label} must be a name or a matrix of finite numbers.")
    axes = specification.axes if isinstance(specification, pd.DataFrame) else ((), ())
    rows, columns = (() if isinstance(a, pd.RangeIndex) else tuple(map(format_level, a)) for a in axes)
    return Contrast("matrix", None, _to_tuples(matrix.reshape(len(matrix), -1)), rows, columns)


def _to_tuples(matrix: Array) -> ContrastMatrix:
    return tuple(map(tuple, matrix.tolist()))


def _build_scheme(scheme: str, level_count: int) -> ContrastMatrix:
    if scheme == "poly":
        return _build_polynomial_contrasts(level_count)
    contrasts = SumContrasts() if scheme == "sum" else HelmertContrasts()
    matrix = contrasts.get_coding_matrix(range(level_count)).to_numpy()
    # The entries are integers from -1 up. Sharing their float objects takes a quarter of the memory.
    entries = np.arange(-1.0, level_count).astype(object)
    return tuple(tuple(entries[row.astype(np.intp) + 1].tolist()) for row in matrix)


def _build_polynomial_contrasts(level_count: int) -> ContrastMatrix:
    """Return orthonormal polynomials on equally spaced scores, by the Arnoldi iteration.

    formulaic's three-term recurrence loses orthogonality: by 1e-9 at 30 levels, and 1e-4 at 50.
    """
    scores = np.arange(level_count) - (level_count - 1) / 2
    basis = np.full((level_count, 1), level_count**-0.5)
    for _ in range(1, level_count):
        column = scores * basis[:, -1]
        for _ in range(2):  # Gram-Schmidt with reorthogonalization
            column = column - basis @ (basis.T @ column)
        basis = np.column_stack([basis, column / np.linalg.norm(column)])
    return _to_tuples(basis[:, 1:])
