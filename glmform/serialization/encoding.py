"""Serialize an `Encoding`: the formula, its bound expressions, the factors' levels and the column types."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glmform.formula import ColumnType, Encoding, Formula, Variable
from glmform.formula.bound_expressions import BoundExpression
from glmform.formula.evaluation.contrasts import SCHEMES, Contrast
from glmform.formula.evaluation.expressions import get_referenced_columns
from glmform.formula.structure import PLAIN_STRUCTURE
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.parser import parse_expression
from glmform.serialization.expressions import deserialize_expression, serialize_expression
from glmform.serialization.redaction import redact_encoding
from glmform.serialization.schema import (
    ContrastRecord,
    EncodingRecord,
    FormulaRecord,
    PartRecord,
    VariableRecord,
)
from glmform.serialization.validation import validate_encoding
from glmform.serialization.values import require_valid, to_plain_value


def serialize_encoding(encoding: Encoding) -> EncodingRecord:
    """Return the record of `encoding`, without the data values that predictions do not need."""
    encoding = redact_encoding(encoding)
    return EncodingRecord(
        formula=_serialize_formula(encoding.formula),
        parts=list(map(_serialize_part, encoding.parts)),
        variables=list(map(_serialize_variable, encoding.variables)),
        response=encoding.response and _serialize_variable(encoding.response),
        columns={name: _serialize_column_type(kind) for name, kind in encoding.column_types.items()},
        structure=None if encoding.structure == PLAIN_STRUCTURE else encoding.structure,
    )


def deserialize_encoding(record: EncodingRecord, context: Mapping[str, Any]) -> Encoding:
    """Rebuild and validate an encoding. The user's functions come from `context`."""
    formula = _deserialize_formula(record.formula)
    parts = tuple(_deserialize_part(part, context) for part in record.parts)
    variables = tuple(map(_deserialize_variable, record.variables, parts, strict=False))
    response = _deserialize_variable(record.response, parts[len(variables)]) if record.response else None
    structure = record.structure or PLAIN_STRUCTURE
    encoding = Encoding.from_variables(formula, parts, variables, response, record.columns, structure)
    validate_encoding(encoding)
    return encoding


def _serialize_column_type(column_type: ColumnType) -> Any:
    """Return the fields as an array, without `time_zone` and `is_float32` if neither is set."""
    return to_plain_value(column_type if column_type.time_zone or column_type.is_float32 else column_type[:3])


def _serialize_part(part: BoundExpression) -> PartRecord:
    return PartRecord(part.role, part.label, serialize_expression(part.expression))


def _deserialize_part(record: PartRecord, context: Mapping[str, Any]) -> BoundExpression:
    return BoundExpression(record.role, record.label, deserialize_expression(record.expression, context))


def _serialize_formula(formula: Formula) -> FormulaRecord:
    return FormulaRecord(
        text=formula.text,
        response=None if formula.response is None else deparse_node(formula.response, exact=True),
        variables=[deparse_node(node, exact=True) for node in formula.variables],
        terms=formula.terms,
        labels=formula.labels,
        intercept=formula.intercept,
        offsets=[deparse_node(node, exact=True) for node in formula.offsets],
    )


def _deserialize_formula(record: FormulaRecord) -> Formula:
    variables = tuple(map(parse_expression, record.variables))
    require_valid(all(max(term) < len(variables) for term in record.terms), "a term has an unknown variable")
    require_valid(
        len(record.terms) == len(record.labels) == len(set(record.labels)), "labels do not match terms"
    )
    response = None if record.response is None else parse_expression(record.response)
    offsets = tuple(map(parse_expression, record.offsets))
    return Formula(record.text, response, variables, record.terms, record.labels, record.intercept, offsets)


def _serialize_variable(variable: Variable) -> VariableRecord:
    if variable.levels is None:
        return VariableRecord(suffixes=variable.suffixes)
    contrast = variable.contrast
    reference = to_plain_value(contrast.reference)
    return VariableRecord(
        levels=variable.levels,
        contrast=ContrastRecord(
            contrast.scheme, reference, contrast.matrix, contrast.row_names, contrast.suffixes
        ),
    )


def _deserialize_variable(record: VariableRecord, part: BoundExpression) -> Variable:
    columns, contrast = get_referenced_columns(part.expression), record.contrast
    if contrast is None:
        require_valid(record.suffixes, f"{part.label} has neither suffixes nor a contrast")
        return Variable(part.label, columns, None, record.suffixes)
    require_valid(0 < len(record.levels) == len(set(record.levels)), f"{part.label} needs distinct levels")
    return Variable(part.label, columns, record.levels, (), _deserialize_contrast(contrast))


def _deserialize_contrast(record: ContrastRecord) -> Contrast:
    require_valid(
        record.scheme in (("matrix",) if record.matrix else SCHEMES), "a contrast scheme is unknown"
    )
    if record.matrix:
        require_valid(np.isfinite(record.matrix).all(), "a contrast matrix is not finite")
        require_valid(len(record.suffixes) in (0, len(record.matrix[0])), "suffixes do not match a contrast")
    return Contrast(record.scheme, record.reference, record.matrix, record.row_names, record.suffixes)
