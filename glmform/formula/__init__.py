"""The formula language: from text to terms, and from terms and data to the values of a model matrix."""

from glmform.formula.algebra.terms import Formula, parse_formula
from glmform.formula.algebra.update import update_formula
from glmform.formula.encoder import Encoded, encode_formula, evaluate_column
from glmform.formula.encoding import Encoding
from glmform.formula.formula_parts import AbsorbedFactor, FormulaParts, RandomEffectTerm
from glmform.formula.rows import Rows
from glmform.formula.special_terms import split_formula
from glmform.formula.structure import Grouping, ModelStructure, RandomEffects, Subformula
from glmform.formula.variables import ColumnType, Variable

__all__ = [
    "AbsorbedFactor",
    "ColumnType",
    "Encoded",
    "Encoding",
    "Formula",
    "FormulaParts",
    "Grouping",
    "ModelStructure",
    "RandomEffectTerm",
    "RandomEffects",
    "Rows",
    "Subformula",
    "Variable",
    "encode_formula",
    "evaluate_column",
    "parse_formula",
    "split_formula",
    "update_formula",
]
