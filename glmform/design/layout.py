"""The storage plan for the columns of a model matrix.

A term without factors is a dense column. A term with factors is an integer code for each row, optionally
times a number, and a contrast matrix maps sums by code to sums by column. Small factors share a joint code.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
from scipy import sparse

from glmform.arrays import Array
from glmform.design.terms import Factor, Numeric, Term, get_term_width
from glmform.errors import DataError

# Below this many entries a dense matrix is faster than integer codes.
DENSE_ENTRIES = 40_000
# So is a larger one that stays in cache, if at most FEW_DUMMIES columns come from factors.
CACHED_ENTRIES = 2**19
FEW_DUMMIES = 10
# Every pair of codes has a table of weights, which should be small relative to a row block.
JOINT_CELLS = 256
# A single code for all the factors needs no such table, and can be larger.
SINGLE_CELLS = 8192
# Up to this width, products with a contrast matrix are faster if it is dense, however many rows it has.
DENSE_CONTRAST_WIDTH = 40
# From this width a factor is eliminated before the Cholesky factorization.
ABSORBED_WIDTH = 100
# A block of this many rows stays in cache, and is long enough to hide the interpreter's overhead.
BLOCK_ROWS = 32_768
BLOCK_ENTRIES = 2**20
MAX_CROSS_PRODUCT_ENTRIES = 300_000_000

type Product = tuple[tuple[int, int], ...]
"""Numeric columns to multiply, each as (variable, column). The empty product is a column of ones."""

type Code = tuple[tuple[int, int], ...]
"""Factors that share an integer code, each as (variable, levels), the first varying fastest."""


@dataclass(frozen=True, eq=False)
class CategoricalBlock:
    """Columns that depend on a row only through its code and one numeric multiplier."""

    code: int
    multiplier: Product
    columns: Array
    contrasts: Array | sparse.csr_array
    """A row for each value of the code and a column for each of `columns`; sparse where it is large."""

    @cached_property
    def transposed(self) -> Array | sparse.csc_array:
        return self.contrasts.T


@dataclass(frozen=True, eq=False)
class DesignLayout:
    """The storage plan. With `has_absorbed_factor`, the last categorical block holds disjoint indicators."""

    terms: tuple[Term, ...]
    width: int
    dense_columns: Array
    products: tuple[Product, ...] | None = None
    """The numeric product of each dense column. None if the whole matrix is stored as dense."""
    codes: tuple[Code, ...] = ()
    categorical_blocks: tuple[CategoricalBlock, ...] = ()
    has_absorbed_factor: bool = False

    @cached_property
    def code_cardinalities(self) -> list[int]:
        """The number of values of each code."""
        return [_count_cells(code) for code in self.codes]

    @cached_property
    def dense_slices(self) -> dict[int, slice]:
        """For each variable that is a term by itself, its range among the dense columns."""
        starts = {product: index for index, product in enumerate(self.products or ())}
        variables = [term[0] for term in self.terms if len(term) == 1]
        return {
            v.variable: slice(start, start + v.width)
            for v in variables
            if (start := starts.get(((v.variable, 0),))) is not None
        }

    @property
    def absorbed_columns(self) -> Array:
        """The columns of the absorbed factor, if there is one."""
        return self.categorical_blocks[-1].columns if self.has_absorbed_factor else np.empty(0, dtype=np.intp)

    @cached_property
    def block_rows(self) -> int:
        """The rows per block: few enough to stay in cache, and enough to amortize the block's sums."""
        dense = max(len(self.dense_columns), 1)
        in_cache = min(BLOCK_ROWS, max(BLOCK_ENTRIES // dense, 4096))
        sizes = [self.code_cardinalities[block.code] for block in self.categorical_blocks]
        tables = sum(sizes) * dense + sum(
            self.code_cardinalities[a.code] * self.code_cardinalities[b.code]
            for a, b in itertools.combinations(self.categorical_blocks, 2)
            if a.code != b.code
        )
        return max(in_cache, min(tables // 8, 4 * BLOCK_ENTRIES // dense))


def plan_layout(terms: tuple[Term, ...], rows: int) -> DesignLayout:
    """Return the fastest layout for these `terms` on this number of `rows`."""
    dense_layout = plan_dense_layout(terms)
    entries = rows * dense_layout.width
    if entries <= DENSE_ENTRIES and dense_layout.width < ABSORBED_WIDTH:
        return dense_layout
    if (
        entries <= CACHED_ENTRIES
        and sum(get_term_width(term) for term in terms if _get_code(term)) <= FEW_DUMMIES
    ):
        return dense_layout
    bits = rows.bit_length()  # Powers of two, so that similar sizes share a cached layout.
    return _plan_coded_layout(
        terms, min(JOINT_CELLS, 2 ** (bits // 2)), min(SINGLE_CELLS, 2 ** max(bits - 6, 0))
    )


@lru_cache(maxsize=64)
def plan_dense_layout(terms: tuple[Term, ...]) -> DesignLayout:
    """Return the layout that stores every column as dense."""
    width = sum(map(get_term_width, terms))
    return DesignLayout(terms, width, np.arange(width))


@lru_cache(maxsize=16)
def _plan_coded_layout(terms: tuple[Term, ...], joint_cells: int, single_cells: int) -> DesignLayout:
    codes, absorbed = _pack_joint_codes(terms, single_cells), _select_absorbed_term(terms)
    if len(codes) > 1:
        codes = _select_joint_codes(terms, joint_cells)
    dense: list[tuple[Product, int]] = []
    grouped: dict[tuple[bool, int, Product], list[tuple[Array, sparse.csr_array]]] = {}
    first = 0
    for term in terms:
        factors = tuple(variable for variable in term if isinstance(variable, Factor))
        for product, columns in _group_columns_by_product(term, first):
            if factors:
                code = next(k for k, joint in enumerate(codes) if set(_get_code(term)) <= set(joint))
                key = (term is absorbed, code, product)
                grouped.setdefault(key, []).append((columns, _build_cell_contrasts(factors, codes[code])))
            else:
                dense.append((product, columns[0]))
        first += get_term_width(term)
    categorical_blocks = tuple(
        _build_categorical_block(key[1], key[2], grouped[key]) for key in sorted(grouped)
    )
    _validate_gram_size(first, get_term_width(absorbed) if absorbed else 0)
    products, dense_columns = tuple(p for p, _ in dense), np.array([c for _, c in dense], dtype=np.intp)
    return DesignLayout(
        terms, first, dense_columns, products, codes, categorical_blocks, absorbed is not None
    )


def _validate_gram_size(width: int, absorbed: int) -> None:
    if absorbed * (width - absorbed) > MAX_CROSS_PRODUCT_ENTRIES:
        raise DataError(
            f"The model has {absorbed:,} columns in its widest factor and {width - absorbed:,} others, so "
            f"its cross-product would pass the limit of {MAX_CROSS_PRODUCT_ENTRIES:,} entries. "
            "Merge rare levels."
        )


def _get_code(term: Term) -> Code:
    return tuple(sorted((factor.variable, factor.levels) for factor in term if isinstance(factor, Factor)))


def _count_cells(code: Code) -> int:
    return math.prod(levels for _, levels in code)


def _select_joint_codes(terms: tuple[Term, ...], joint_cells: int) -> tuple[Code, ...]:
    """Allow codes of twice `joint_cells` where that saves one, and the tables of weights stay small."""
    small, large = _pack_joint_codes(terms, joint_cells), _pack_joint_codes(terms, 2 * joint_cells)
    table_entries = sum(a * b for a, b in itertools.combinations(map(_count_cells, large), 2))
    return large if len(large) < len(small) and 2 * table_entries <= 3 * joint_cells**2 else small


def _pack_joint_codes(terms: tuple[Term, ...], joint_cells: int) -> tuple[Code, ...]:
    """Pack the terms' sets of factors into few codes, the largest first."""
    codes: list[Code] = []
    for required in sorted(
        filter(None, dict.fromkeys(map(_get_code, terms))), key=_count_cells, reverse=True
    ):
        unions = [tuple(sorted({*code, *required})) for code in codes]
        if any(union == code for union, code in zip(unions, codes, strict=True)):
            continue
        index = next((k for k, union in enumerate(unions) if _count_cells(union) <= joint_cells), None)
        if index is None:
            codes.append(required)
        else:
            codes[index] = unions[index]
    return tuple(codes)


def _select_absorbed_term(terms: tuple[Term, ...]) -> Term | None:
    """Return the widest term made only of indicators, whose block of X'WX is diagonal."""
    indicators = [t for t in terms if all(isinstance(v, Factor) and v.contrasts is None for v in t)]
    widest = max(indicators, key=get_term_width, default=())
    return widest if get_term_width(widest) >= ABSORBED_WIDTH else None


def _group_columns_by_product(term: Term, first: int) -> list[tuple[Product, Array]]:
    """Return each product of a term's numeric columns, with the indices of the columns that it multiplies."""
    indices = first + np.arange(get_term_width(term)).reshape([v.width for v in term], order="F")
    choices: list[Any] = [range(v.width) if isinstance(v, Numeric) else [slice(None)] for v in term]
    return [
        (
            tuple((v.variable, k) for v, k in zip(term, choice, strict=True) if isinstance(k, int)),
            np.ravel(indices[choice], order="F"),
        )
        for choice in itertools.product(*choices)
    ]


@lru_cache(maxsize=256)
def _build_cell_contrasts(factors: tuple[Factor, ...], code: Code) -> sparse.csr_array:
    """Return the columns of the factors' interaction at each value of a `code` that contains them."""
    digits = np.unravel_index(np.arange(_count_cells(code)), [levels for _, levels in code], order="F")
    level = {variable: digit for (variable, _), digit in zip(code, digits, strict=True)}
    cell = np.ravel_multi_index([level[f.variable] for f in factors], [f.levels for f in factors], order="F")
    interaction = reduce(
        lambda fast, slow: sparse.kron(slow, fast, "csr"), map(build_level_contrasts, factors)
    )
    return interaction[cell]


def build_level_contrasts(factor: Factor) -> sparse.csr_array:
    """Return a factor's coding matrix, with a row for each level."""
    if factor.contrasts is not None:
        return sparse.csr_array(np.array(factor.contrasts, dtype=float))
    entries = (np.ones(factor.width), (factor.indicated, np.arange(factor.width)))
    return sparse.csr_array(entries, shape=(factor.levels, factor.width))


def _build_categorical_block(
    code: int, multiplier: Product, chunks: list[tuple[Array, sparse.csr_array]]
) -> CategoricalBlock:
    columns = np.concatenate([columns for columns, _ in chunks])
    matrices = [matrix for _, matrix in chunks]
    if matrices[0].shape[0] * len(columns) <= JOINT_CELLS * 64 or len(columns) <= DENSE_CONTRAST_WIDTH:
        return CategoricalBlock(
            code, multiplier, columns, np.hstack([matrix.toarray() for matrix in matrices])
        )
    return CategoricalBlock(code, multiplier, columns, sparse.hstack(matrices, format="csr"))
