"""The model matrix as a dense array."""

from collections.abc import Sequence

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import BasisColumns
from glmform.design.terms import Factor, Numeric, Term, Values


def build_model_matrix(terms: Sequence[Term], values: Sequence[Values], size: int) -> Array:
    """Return the `size` by p matrix of the terms' columns, in column-major order."""
    columns = [column for term in terms for column in _build_term_columns(term, values, size)]
    return (
        np.concatenate(columns, axis=None, dtype=float).reshape(len(columns), size).T
        if columns
        else np.empty((size, 0))
    )


def _build_term_columns(term: Term, values: Sequence[Values], size: int) -> Sequence[Array] | Array:
    if not term:
        return [np.ones(size)]
    product = _build_variable_columns(term[0], values[term[0].variable])
    for variable in term[1:]:
        slower = np.array(_build_variable_columns(variable, values[variable.variable]), dtype=float)
        product = (slower[:, None] * product).reshape(len(slower) * len(product), size)
    return product


def _build_variable_columns(variable: Numeric | Factor, values: Values) -> Array | tuple[Array, ...]:
    if isinstance(values, BasisColumns):
        return values.compute_columns()
    if isinstance(variable, Numeric):
        return values
    if variable.contrasts is not None:
        return np.array(variable.contrasts, dtype=float).T[:, values]
    return variable.indicated.astype(np.min_scalar_type(-variable.levels))[:, None] == values
