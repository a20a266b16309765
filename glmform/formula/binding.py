"""Bind a syntax tree to an expression: resolve its names, and fit its stateful transforms to the data."""

from collections.abc import Collection, Mapping, Set, Sized
from dataclasses import dataclass, field
from types import GeneratorType
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from glmform.data.frames import Column, Frame
from glmform.data.frames.convert import to_column
from glmform.data.frames.frame import is_scalar, snapshot_values
from glmform.data.frames.matrices import parse_matrix_column_name, split_matrix
from glmform.errors import DataError, FormulaError, GLMError, format_suggestion
from glmform.formula.algebra.terms import iter_names
from glmform.formula.coding import MAX_INDICATORS
from glmform.formula.evaluation.arithmetic import bind_columns
from glmform.formula.evaluation.contrasts import SCHEMES, Contrast, as_contrast, find_scheme
from glmform.formula.evaluation.expressions import ColumnReference, Constant, Expression, FunctionCall
from glmform.formula.evaluation.passes import FitCoroutine, gather_coroutines
from glmform.formula.evaluation.row_wise_check import call_user_function
from glmform.formula.evaluation.text import format_missing_column_hint
from glmform.formula.evaluation.user_functions import Slot, UserFunction
from glmform.formula.evaluation.values import Matrix, Value, from_items, to_float64, to_items, to_setting
from glmform.formula.functions.arguments import REST, Arguments, match_arguments
from glmform.formula.functions.contrast_calls import ContrastSpec
from glmform.formula.functions.interactions import bind_sorted_levels
from glmform.formula.functions.registry import CONSTANTS, FUNCTIONS, Function, find_function
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Node, Text
from glmform.formula.syntax.tokens import build_formula_error

MAX_CONSTANT_COUNT = 2_000_000

_NULL = Name("NULL")
_CONTRAST_FUNCTION = Function(lambda call: call, (), ("n", "base"), 0)
_OTHER_SMOOTHERS = ("t2", "lo", "cr", "cc", "pspline")


@dataclass(slots=True)
class Namespace:
    """The columns and `context` that names resolve to. `frame` is the data, if it is one in-memory frame.

    `extra` collects the columns that come from an argument or from `context`.
    """

    columns: Collection[str]
    context: Mapping[str, Any]
    frame: Frame | None
    extra: dict[str, Column] = field(default_factory=dict)
    has_frequencies: bool = False

    @property
    def partitioning_reason(self) -> str:
        """A phrase for the data if a column cannot be treated as one unweighted array; otherwise empty."""
        if self.frame is None:
            return "data that is read in parts"
        return "rows with frequencies" if self.has_frequencies else ""

    def add_column(self, name: str, values: Any) -> ColumnReference:
        """Align `values` with the rows of `frame`, and add them to `extra` under `name`."""
        if self.frame is None:
            raise GLMError(
                f"{name} has a value for each row, which cannot be matched with data that is read in parts. "
                "Store it as a column of the data, and give its name."
            )
        self.extra[name] = self.frame.align_values(values, name)
        return ColumnReference(name)


@dataclass(slots=True)
class Binder:
    """Binds nodes parsed from `text`, which error messages quote."""

    text: str
    names: Namespace
    constant_count: int = 0

    def bind(self, node: Node, constant: bool = False) -> FitCoroutine[Expression]:
        """Bind `node`. If `constant` is true, an array from `context` is a vector and not a column."""
        if isinstance(node, Name):
            return self._resolve_name(node, constant)
        if not isinstance(node, Call):
            return Constant(from_items([node.value]))
        if callable(self.names.context.get(node.function)):
            return (yield from self._bind_user_call(node))
        if node.function == "Q":
            return self._resolve_name(self._get_quoted_name(node), constant)
        function = find_function(node.function) or self._raise_unknown_function(node)
        arguments = yield from self._bind_arguments(node, function, constant)
        try:
            built = function.build(arguments)
            return _fold_constants((yield from built) if isinstance(built, GeneratorType) else built, node)
        except GLMError as error:
            raise self._add_error_location(error, node) from error.__cause__

    def _resolve_name(self, node: Name, constant: bool = False) -> Expression:
        """Look `node` up among the columns, `context` and the built-in constants, in that order."""
        name, context = node.name, self.names.context
        # `raw = T` means TRUE even where the data has a column T.
        if name in self.names.columns and not (constant and name in CONSTANTS):
            return ColumnReference(name)
        if name in context and not callable(supplied := context[name]):
            if is_scalar(supplied):
                return Constant(to_column([supplied], name))
            if not constant and (columns := split_matrix(supplied, name)):
                return _bind_matrix([self.names.add_column(*column) for column in columns.items()])
            supplied = sorted(supplied, key=str) if isinstance(supplied, Set) else supplied
            if constant or (isinstance(supplied, Sized) and len(snapshot_values(supplied, name)) == 1):
                return Constant(to_column(snapshot_values(supplied, name), name))
            return self.names.add_column(name, supplied)
        if matrix_columns := [key for key in self.names.columns if parse_matrix_column_name(key)[0] == name]:
            return _bind_matrix(list(map(ColumnReference, matrix_columns)))
        if name in CONSTANTS:
            return Constant(from_items([CONSTANTS[name]]))
        candidates = [*self.names.columns, *(key for key in context if isinstance(key, str))]
        message = f"{name!r} is not a column of the data or a value in context."
        if self.names.frame is not None and name in self.names.frame.index.names:
            raise build_formula_error(
                self.text, node.position, f"{message} It is in the index: use data.reset_index()."
            )
        raise build_formula_error(
            self.text, node.position, message + format_missing_column_hint(name, candidates)
        )

    def _bind_arguments(self, call: Call, function: Function, constant: bool) -> FitCoroutine[Arguments]:
        parameters = function.inputs + function.settings + function.deferred
        try:
            matched = _drop_null_settings(call, function, match_arguments(call, parameters))
        except FormulaError as error:
            raise self._add_error_location(error, call) from None
        matched.sort(key=lambda match: parameters.index(match[0]))
        for parameter in function.inputs[: function.required]:
            if not any(match[0] == parameter for match in matched):
                required = "an argument" if parameter == REST else f"its argument {parameter}"
                raise build_formula_error(self.text, call.position, f"{call.function}() needs {required}.")
        inputs = [(key, node) for parameter, key, node in matched if parameter in function.inputs]
        settings = [(parameter, node) for parameter, _, node in matched if parameter in function.settings]
        coroutines: list[FitCoroutine[Any]] = [
            self.bind(node, constant and not function.is_aggregate) for _, node in inputs
        ]
        bound = yield from gather_coroutines(
            coroutines + [self._bind_setting(call, *setting) for setting in settings]
        )
        values: dict[str, Any] = {}
        for (parameter, _), value in zip(settings, bound[len(inputs) :], strict=True):
            if parameter == REST:
                values.setdefault(REST, []).extend(value)
            else:
                values[parameter] = value
        names = [key or (node.name if isinstance(node, Name) else "") for key, node in inputs]
        sources = {
            parameter: deparse_node(node, exact=True)
            for parameter, node in settings
            if self._uses_context_collection(node)
        }
        return Arguments(
            call.function, bound[: len(inputs)], names, values, not self.names.partitioning_reason, sources
        )

    def _uses_context_collection(self, node: Node) -> bool:
        """Whether `node` refers to a collection in `context` and to no column."""
        referenced, context = set(iter_names(node)), self.names.context
        has_collection = any(name in context and not is_scalar(context[name]) for name in referenced)
        return has_collection and not any(name in self.names.columns for name in referenced)

    def _bind_setting(self, call: Call, parameter: str, node: Node) -> FitCoroutine[Any]:
        if node == _NULL:
            return ()
        if parameter in ("contr", "contrast"):
            return (yield from self._bind_contrast(call, node))
        bound = yield from self.bind(node, constant=True)
        if not isinstance(bound, Constant):
            role = "constants" if parameter == REST else f"a constant as {parameter}"
            message = f"{call.function}() needs {role}, but {deparse_node(node)} has a value for each row."
            raise build_formula_error(self.text, call.position, message)
        self.constant_count += len(bound.value)
        if self.constant_count > MAX_CONSTANT_COUNT:
            message = f"The formula's vectors may hold at most {MAX_CONSTANT_COUNT:,} values in all."
            raise build_formula_error(self.text, call.position, message)
        return to_setting(bound.value)

    def _bind_contrast(self, call: Call, node: Node) -> FitCoroutine[ContrastSpec]:
        """Bind the contrast in `C()`: `Sum`, `"sum"`, `contr.sum(3)`, `Treatment("b")`, or a matrix."""
        if isinstance(node, Name) and node.name in self.names.context:
            return ContrastSpec(as_contrast(self.names.context[node.name], deparse_node(call)))
        match node:
            case Name(scheme_name) | Text(scheme_name) | Call(scheme_name, ()) if scheme := find_scheme(
                scheme_name
            ):
                return ContrastSpec(Contrast(scheme))
            case Call(scheme_name) if scheme_name.startswith("contr.") and (
                scheme := find_scheme(scheme_name)
            ):
                supplied = yield from self._bind_arguments(node, _CONTRAST_FUNCTION, constant=True)
                size, base = (supplied.get_integer(name, 1, 1, MAX_INDICATORS) for name in ("n", "base"))
                return ContrastSpec(Contrast(scheme), size, base if "base" in supplied.settings else None)
            case Call("Treatment", (level,), ("" | "reference",)):
                reference = yield from self._bind_setting(node, "reference", level)
                if len(reference) == 1:
                    return ContrastSpec(Contrast("treatment", reference[0]))
            case Call("c" | "cbind") if isinstance(bound := (yield from self.bind(node, True)), Constant):
                return ContrastSpec(as_contrast(_to_contrast_matrix(bound.value), deparse_node(call)))
        message = f'C() takes {", ".join(SCHEMES)}, Treatment("level") or a matrix as contrasts.'
        raise build_formula_error(self.text, call.position, message)

    def _bind_user_call(self, call: Call) -> FitCoroutine[Expression]:
        sources = [self._get_context_constant_name(node) for node in call.arguments]
        evaluated = [node for node, source in zip(call.arguments, sources, strict=True) if not source]
        bound = iter((yield from gather_coroutines([self.bind(node) for node in evaluated if node != _NULL])))
        slots: list[Slot] = []
        inputs: list[Expression] = []
        for keyword, node, source in zip(call.keywords, call.arguments, sources, strict=True):
            if source or node == _NULL:
                slots.append(Slot(keyword, False, self.names.context.get(source), source))
            elif isinstance(part := next(bound), Constant):
                slots.append(Slot(keyword, False, _python_value(part)))
            else:
                slots.append(Slot(keyword, True))
                inputs.append(part)
        function = UserFunction(call.function, self.names.context[call.function], tuple(slots))
        inputs = yield from gather_coroutines(list(map(bind_sorted_levels, inputs)))
        return (yield from call_user_function(function, inputs, self.names.partitioning_reason))

    def _get_context_constant_name(self, node: Node) -> str:
        """Return the name in `context` that `node` refers to, or "" if there is none or it is a column."""
        if (
            not isinstance(node, Name)
            or node.name in self.names.columns
            or node.name not in self.names.context
        ):
            return ""
        supplied, frame = self.names.context[node.name], self.names.frame
        is_column = isinstance(supplied, np.ndarray | pd.Series | list) and np.ndim(supplied) == 1
        return "" if is_column and frame is not None and len(supplied) == len(frame) else node.name

    def _get_quoted_name(self, call: Call) -> Name:
        if len(call.arguments) != 1 or not isinstance(call.arguments[0], Text):
            raise build_formula_error(
                self.text, call.position, 'Q() takes a column\'s name in quotes, as in Q("my var").'
            )
        return Name(call.arguments[0].value, call.position)

    def _raise_unknown_function(self, call: Call) -> NoReturn:
        name = call.function
        candidates = [*FUNCTIONS, *(key for key, value in self.names.context.items() if callable(value))]
        hint = format_suggestion(name, map(str, candidates))
        if name.rpartition("::")[2] in _OTHER_SMOOTHERS:
            hint = " For a smooth, write s(x) or te(x, z)."
        message = (
            f"{name}() is not a function of the formula language.{hint} "
            "A function of your own goes in context={...}."
        )
        raise build_formula_error(self.text, call.position, message)

    def _add_error_location(self, error: GLMError, call: Call) -> GLMError:
        if isinstance(error, DataError):
            return DataError(f"In {deparse_node(call)}: {error}")
        return build_formula_error(self.text, call.position, str(error))


def _bind_matrix(columns: list[ColumnReference]) -> FunctionCall:
    suffixes = tuple(parse_matrix_column_name(column.name)[1] for column in columns)
    return FunctionCall(bind_columns, tuple(columns), {"names": suffixes})


def _drop_null_settings(
    call: Call, function: Function, matched: list[tuple[str, str, Node]]
) -> list[tuple[str, str, Node]]:
    """A setting that is NULL has its default, except that `exclude = NULL` excludes nothing."""
    if any(node == _NULL and parameter in function.inputs for parameter, _, node in matched):
        raise FormulaError(f"NULL has no values, so {call.function} cannot use it. A missing value is NA.")
    return [match for match in matched if match[2] != _NULL or match[0] == "exclude"]


def _to_contrast_matrix(value: Value) -> Any:
    if not isinstance(value, Matrix):
        return to_float64(value)
    numbered = value.suffixes == tuple(map(str, range(1, len(value.columns) + 1)))
    return pd.DataFrame(np.column_stack(value.columns), columns=None if numbered else value.suffixes)


def _fold_constants(expression: Expression, call: Call) -> Expression:
    """Evaluate a call on constants. Raise for vectors of unequal length, which R would recycle."""
    if not isinstance(expression, FunctionCall):
        return expression
    expression.inputs = tuple(
        _fold_constants(part, call) if _has_constant_inputs(part) else part for part in expression.inputs
    )
    constants = [part.value for part in expression.inputs if isinstance(part, Constant)]
    lengths = {len(value) for value in constants} - {1}
    if len(constants) == len(expression.inputs) and len(lengths) <= 1:
        return Constant(expression.apply_function(constants))
    if lengths:
        hint = " Use %in% to compare with several values." if call.function in ("==", "!=") else ""
        raise FormulaError(
            f"A vector of {max(lengths)} values does not match the other operand's length.{hint}"
        )
    return expression


def _has_constant_inputs(part: Expression) -> bool:
    return isinstance(part, FunctionCall) and all(isinstance(inner, Constant) for inner in part.inputs)


def _python_value(constant: Constant) -> Any:
    """A constant as a user's function expects it: whole numbers as int, and a vector as a list."""
    entries = [
        int(e) if isinstance(e, float) and e.is_integer() and abs(e) < 2**53 else e
        for e in to_items(constant.value)
    ]
    return entries[0] if len(entries) == 1 else entries
