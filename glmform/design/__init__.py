"""The model matrix, a block of rows at a time, with factors kept as integer codes."""

from glmform.design.bases import BasisColumns
from glmform.design.dense import build_model_matrix
from glmform.design.gram import Gram, assemble_gram, assemble_transposed_product
from glmform.design.layout import DesignLayout, plan_layout
from glmform.design.matrix import Matrix, StoredMatrix, build_indicator_matrix, store_matrix
from glmform.design.terms import Factor, Numeric, Term, Values, take_values

__all__ = [
    "BasisColumns",
    "DesignLayout",
    "Factor",
    "Gram",
    "Matrix",
    "Numeric",
    "StoredMatrix",
    "Term",
    "Values",
    "assemble_gram",
    "assemble_transposed_product",
    "build_indicator_matrix",
    "build_model_matrix",
    "plan_layout",
    "store_matrix",
    "take_values",
]
