"""A model's parameters, and how they make its linear predictors from the design matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glmform.arrays import Array


@dataclass(frozen=True, eq=False)
class ParameterTable:
    """The coefficients of a model. Address them by index, because two can share a name.

    Attributes:
        names: each parameter's name.
        values: finite values for arithmetic: zero where aliased, and arbitrary where separated.
        estimates: the values to report: NaN where aliased, and the limit where separated.
        term_indices: the parameters of each term, by its label. Intercepts and thresholds are in no term.
        column_indices: K by p. Entry (k, j) is the parameter that multiplies design column j in linear
            predictor k, or -1 if there is none.
        coefficient_matrix: p by K, such that X times it, plus the offset in the first predictor, gives the
            linear predictors. A further predictor's offset is a design column with the coefficient 1.
    """

    names: tuple[str, ...]
    values: Array
    estimates: Array
    term_indices: dict[str, Array]
    column_indices: Array
    coefficient_matrix: Array

    @property
    def predictor_count(self) -> int:
        return len(self.column_indices)

    def build_selection(self, predictor: int = 0) -> sparse.csr_array:
        """Return the p by P matrix S such that X S is the Jacobian of one predictor in the P parameters."""
        indices = self.column_indices[predictor]
        columns = np.flatnonzero(indices >= 0)
        entries = (np.ones(len(columns)), (columns, indices[columns]))
        return sparse.csr_array(entries, shape=(len(indices), len(self.names)))

    def gather_columns(self, values: Array, predictor: int = 0) -> Array:
        """Return S times `values`: one entry or row for each design column, from one for each parameter."""
        indices = self.column_indices[predictor]
        return (values[indices].T * (indices >= 0)).T
