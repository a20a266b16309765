"""The arguments of a call to `glm`, kept so that the model can be updated and described."""

import math
from collections.abc import Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames.frame import is_scalar, snapshot_values
from glmform.data.sources.opening import Data, open_data
from glmform.errors import FormulaError, GLMError, format_suggestion, format_truncated_list, validate_choice
from glmform.families import resolve_family
from glmform.families.categorical import CategoricalFamily
from glmform.formula import Encoded, Encoding, Formula, encode_formula, update_formula
from glmform.formula.algebra.terms import iter_names, validate_formula_type
from glmform.formula.bound_expressions import ROW_ARGUMENTS
from glmform.formula.penalized_terms import PenalizedTerms
from glmform.formula.special_terms import split_formula
from glmform.formula.structure import ParsedModel, parse_model
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.parser import parse_expression
from glmform.links import Link
from glmform.models.gee import WorkingCorrelation
from glmform.models.multi_predictor.validation import select_predictor_formulas
from glmform.models.regularized import ElasticNet, PenaltyName, resolve_penalty
from glmform.models.survey import SurveyDesign
lazy from glmform.models.multi_predictor.categories import convert_response_to_factor, restore_response_label
lazy from glmform.models.multi_predictor.specification import ZeroModel

MAX_THREADS = 1024
MAX_QUADRATURE_POINTS = 100


@dataclass(slots=True)
class Call:
    """A snapshot of the arguments of `glm`: later changes to the user's objects do not affect it."""

    formula: str
    data: Data
    family: Any
    link: str | Link | None = None
    weights: Any = None
    frequencies: Any = None
    offset: Any = None
    subset: Any = None
    na_action: str = "omit"
    contrasts: Mapping[str, Any] | None = None
    context: Mapping[str, Any] | None = None
    start: Any = None
    method: str | None = None
    max_iter: int = 100
    tol: float = 1e-6
    threads: int | None = None
    progress: bool | None = None
    quadrature_points: int = 1
    penalty: PenaltyName | ElasticNet | None = None
    zero_inflation: str | None = None
    hurdle: str | None = None
    dispersion_formula: str | None = None
    correlation: WorkingCorrelation | None = None
    design: SurveyDesign | None = None

    def __post_init__(self) -> None:
        validate_formula_type(self.formula)
        validate_choice("method", self.method, (None, "ml", "reml", "firth"))
        _validate_count("max_iter", self.max_iter, math.inf)
        _validate_count("quadrature_points", self.quadrature_points, MAX_QUADRATURE_POINTS)
        for name, cls in (("correlation", WorkingCorrelation), ("design", SurveyDesign)):
            if not isinstance(given := getattr(self, name), cls | None):
                raise GLMError(f"{name} must be a glmform.{cls.__name__}, not {type(given).__name__}.")
        resolve_penalty(self.penalty)
        if self.threads is not None:
            _validate_count("threads", self.threads, MAX_THREADS)
        if not (isinstance(self.tol, float | Real) and 0 < self.tol < 1):
            raise GLMError(f"tol is a length in standard errors, between 0 and 1, not {self.tol!r}.")
        if self.progress is not None:
            validate_choice("progress", self.progress, (True, False))
        self.data = open_data(self.data, self.threads, self.progress)
        for name in ROW_ARGUMENTS:
            if (given := getattr(self, name)) is not None and not is_scalar(given):
                setattr(self, name, snapshot_values(given, name))
        self.context, self.contrasts = _copy_mapping(self.context), _copy_mapping(self.contrasts)

    @property
    def is_categorical(self) -> bool:
        """Whether the family takes the response's values as categories."""
        return isinstance(resolve_family(self.family, self.link)[0], CategoricalFamily)

    @property
    def zero_model(self) -> ZeroModel | None:
        """The argument that holds a formula for the zeros, if one does."""
        if self.zero_inflation is not None:
            return "zero_inflation"
        return None if self.hurdle is None else "hurdle"

    def parse_model(
        self, formula: str | None = None, arguments: Mapping[str, str] | None = None
    ) -> ParsedModel:
        """Parse the call's formulas, with `formula` in place of the main one if it is given."""
        family = resolve_family(self.family, self.link)[0]
        predictors = select_predictor_formulas(
            family, self.zero_inflation, self.hurdle, self.dispersion_formula
        )
        text = self.formula if formula is None else formula
        parsed = parse_model(
            text, self.data.names, predictors, self._collect_argument_columns() | dict(arguments or {})
        )
        if (penalty := resolve_penalty(self.penalty)) is None:
            return parsed
        penalized = PenalizedTerms.from_labels(parsed.formula, penalty.unpenalized)
        return parsed._replace(structure=replace(parsed.structure, penalized_terms=penalized))

    def _collect_argument_columns(self) -> dict[str, str]:
        """Return the columns that the model class's options name, which are read with the rows."""
        options = (resolve_penalty(self.penalty), self.correlation, self.design)
        return {name: text for option in options if option for name, text in option.get_row_columns().items()}

    def encode_argument_columns(self) -> Encoded:
        """Evaluate the columns that the model class's options name on all rows, ignoring `subset`."""
        parsed = parse_model("~ 1", self.data.names, {}, self._collect_argument_columns(), one_sided=True)
        frames = self.data.frames.select_columns(self._iter_used_names(parsed.formula))
        return encode_formula(
            parsed, frames, frequencies=self.frequencies, context=self.context, names=self.data.names
        )

    def encode(self, formula: str | None = None, arguments: Mapping[str, str] | None = None) -> Encoded:
        """Evaluate the call's formula, or `formula`, with the row arguments and any further `arguments`."""
        parsed = self.parse_model(formula, arguments)
        encoded = encode_formula(
            parsed._replace(formula=convert_response_to_factor(parsed.formula))
            if self.is_categorical
            else parsed,
            self.data.frames.select_columns(self._iter_used_names(parsed.formula)),
            weights=self.weights,
            frequencies=self.frequencies,
            offset=self.offset,
            subset=self.subset,
            na_action=self.na_action,
            contrasts=self.contrasts,
            context=self.context,
            names=self.data.names,
        )
        if self.is_categorical:
            encoded = restore_response_label(encoded, parsed.formula)
        return encoded if encoded.rows.in_memory else encoded._replace(rows=encoded.rows.persist_partitions())

    def _iter_used_names(self, formula: Formula) -> Iterator[str]:
        """The names in the formula and the row arguments, which include every column that they read."""
        for node in (formula.response, *formula.variables, *formula.offsets):
            if node is not None:
                yield from iter_names(node)
        for name in ROW_ARGUMENTS:
            yield from iter_argument_names(getattr(self, name), self.data.names)

    def get_starting_values(self, names: Sequence[str]) -> Array | None:
        """Return `start` in the order of `names`. A missing value, as of an aliased column, becomes zero."""
        start = self.start
        if start is None:
            return None
        if isinstance(start, pd.Series | Mapping):
            if unknown := [name for name in dict(start) if name not in names]:
                hint = format_suggestion(unknown[0], names[:1000])
                shown = format_truncated_list(map(repr, unknown))
                raise GLMError(f"start names {shown}, which the model does not have.{hint}")
            if repeated := [name for name in dict(start) if names.count(name) > 1]:
                raise GLMError(f"start names {repeated[0]!r}, which two coefficients share. Give a list.")
            start = [start.get(name, 0.0) for name in names]
        try:
            values = np.array(start, dtype=float, ndmin=1)
        except TypeError, ValueError:
            raise GLMError(
                f"start must hold numbers, one for each of {format_truncated_list(names)}."
            ) from None
        if values.shape != (len(names),):
            raise GLMError(
                f"start has {values.size} values, but the model has {len(names)}: "
                f"{format_truncated_list(names)}."
            )
        return np.nan_to_num(values, posinf=0, neginf=0)

    def build_updated_call(self, old: Formula, formula: str | None, changes: Mapping[str, Any]) -> Call:
        """The call with another formula, in which `.` stands for the old side, or with other arguments."""
        options = [field.name for field in fields(self)]
        for name in changes.keys() - options:
            raise GLMError(f"update() has no argument {name!r}.{format_suggestion(name, options)}")
        kept: dict[str, Any] = {"start": None}
        if formula is not None:
            parts = split_formula(self.formula)
            old = replace(old, intercept=True) if parts.absorbed or parts.strata else old
            kept["formula"] = update_formula(old, formula, parts)
            kept["contrasts"] = self._select_contrasts(self.parse_model(kept["formula"]).formula)
        if "link" in changes:
            kept["family"] = resolve_family(self.family, self.link)[0]
        if "data" in changes:
            self._validate_no_positional_arrays(old, changes)
        return replace(self, **(kept | dict(changes)))

    def _validate_no_positional_arrays(self, formula: Formula, changes: Mapping[str, Any]) -> None:
        """Raise if an array that was matched with the old rows by position would be reused on new rows."""
        arguments = {name: getattr(self, name) for name in ROW_ARGUMENTS if name not in changes}
        if "context" not in changes and self.data.frames.in_memory:
            row_count = sum(self.data.frames.collect_results(len, ordered=False))
            used_names = set(self._iter_used_names(formula)) - set(self.data.names)
            arguments |= {
                f"context[{name!r}]": value
                for name, value in (self.context or {}).items()
                if name in used_names and isinstance(value, Sized) and len(value) == row_count
            }
        for name, value in arguments.items():
            if not (value is None or is_scalar(value) or isinstance(value, pd.Series)):
                raise GLMError(
                    f"{name} was given as an array, which is matched with the rows by position, so update() "
                    "cannot apply it to other data. Pass it again, or make it a column and give its name."
                )

    def _select_contrasts(self, formula: Formula) -> Mapping[str, Any] | None:
        """The contrasts of the factors that are still in the formula."""
        present = {
            "".join(name.split())
            for node in formula.variables
            for name in (deparse_node(node), *iter_names(node))
        }
        return self.contrasts and {
            k: v for k, v in self.contrasts.items() if "".join(str(k).split()) in present
        }

    def format_call(self, encoding: Encoding) -> str:
        """Return the call as a summary prints it."""
        family, link = resolve_family(self.family, self.link)
        has_own_link = self.link is not None or link != resolve_family(family, None)[1]
        shown = {"formula": encoding.text, "family": family.name}
        if has_own_link:
            shown["family"] += f'(link = "{link.name}")'
        for name in ROW_ARGUMENTS:
            if (given := getattr(self, name)) is not None:
                shown[name] = str(given) if is_scalar(given) else "<values>"
        for name in ("zero_inflation", "hurdle", "dispersion_formula", "penalty", "correlation", "design"):
            if (given := getattr(self, name)) is not None:
                shown[name] = str(given)
        if self.method not in (None, "ml"):
            shown["method"] = f'"{self.method}"'
        return f"glm({', '.join(f'{name} = {value}' for name, value in shown.items())})"


def iter_argument_names(given: Any, columns: Sequence[str]) -> Iterator[str]:
    """Yield the names in an argument such as `weights`. A syntax error is raised later, on binding."""
    if isinstance(given, str):
        with suppress(FormulaError):
            yield from [given] if given in columns else iter_names(parse_expression(given))


def _validate_count(name: str, value: Any, maximum: float) -> None:
    if not (isinstance(value, int | Integral) and 1 <= int(value) <= maximum):
        limit = "" if math.isinf(maximum) else f" and at most {maximum:,}"
        raise GLMError(f"{name} must be a whole number of at least 1{limit}, not {value!r}.")


def _copy_mapping(mapping: Any) -> Any:
    """Copy a mapping and its mutable values. Any other type is returned for later validation."""
    if not isinstance(mapping, Mapping):
        return mapping
    mutable = np.ndarray | list | set | dict | pd.Series | pd.DataFrame
    return {name: value.copy() if isinstance(value, mutable) else value for name, value in mapping.items()}
