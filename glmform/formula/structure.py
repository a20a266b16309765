"""The parts of a model beyond its main terms: further predictors, random effects and grouping factors.

All parts index one list of variables, so they are evaluated together and share one set of rows.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from glmform.errors import FormulaError
from glmform.formula.algebra.terms import Formula, parse_formula, validate_formula_type, with_terms
from glmform.formula.algebra.update import update_formula
from glmform.formula.arguments import parse_argument
from glmform.formula.penalized_terms import PenalizedTerms
from glmform.formula.smooths.terms import SmoothTerm, index_smooths, is_smooth
from glmform.formula.special_terms import FormulaParts, split_formula
from glmform.formula.syntax.nodes import Name, Node
from glmform.formula.syntax.parser import parse_sides


@dataclass(frozen=True)
class Subformula:
    """A right side over the model's variables. `terms` and `offsets` hold variable indices."""

    name: str
    terms: tuple[tuple[int, ...], ...]
    intercept: bool
    offsets: tuple[int, ...] = ()

    @property
    def variables(self) -> set[int]:
        return {index for term in self.terms for index in term}.union(self.offsets)

    def build_formula(self, main: Formula) -> Formula:
        """Return these terms as a formula over the variables of `main`."""
        return with_terms(replace(main, response=None, offsets=(), intercept=self.intercept), self.terms)


@dataclass(frozen=True)
class Grouping:
    """A factor whose levels are the observed combinations of some variables, by index."""

    label: str
    variables: tuple[int, ...]


@dataclass(frozen=True)
class RandomEffects:
    """A term `(effects | grouping)`; `is_correlated` is false for `||`."""

    effects: Subformula
    grouping: Grouping
    is_correlated: bool


@dataclass(frozen=True)
class ModelStructure:
    """Everything in a model's formulas but the main terms. It is empty for a plain GLM.

    Attributes:
        text: the complete formula, if it has special terms.
        predictors: the formulas of further linear predictors, such as "zero" and "dispersion".
        arguments: columns that arguments name, such as a cluster. They are not needed to predict.
        penalized_terms: under `penalty=`, which terms have an indicator for every level.
    """

    text: str | None = None
    predictors: tuple[Subformula, ...] = ()
    random_effects: tuple[RandomEffects, ...] = ()
    absorbed: tuple[Grouping, ...] = ()
    strata: Grouping | None = None
    arguments: tuple[Grouping, ...] = ()
    smooths: tuple[SmoothTerm, ...] = ()
    penalized_terms: PenalizedTerms | None = None

    @property
    def subformula_variables(self) -> set[int]:
        """The variables in further predictors and in random slopes, and those that multiply a smooth."""
        subformulas = [*self.predictors, *(term.effects for term in self.random_effects)]
        multipliers = {index for smooth in self.smooths for index in smooth.multipliers}
        return multipliers.union(*(subformula.variables for subformula in subformulas))

    @property
    def group_variables(self) -> set[int]:
        """The variables that define the groups of random and absorbed effects."""
        groupings = [*self.absorbed, *(term.grouping for term in self.random_effects)]
        return {index for grouping in groupings for index in grouping.variables}

    @property
    def absorbs_intercept(self) -> bool:
        """Whether group effects replace the intercept. Factors then have contrasts, as beside one."""
        return bool(self.absorbed or self.strata)

    def get_argument(self, name: str) -> Grouping | None:
        return next((grouping for grouping in self.arguments if grouping.label == name), None)


PLAIN_STRUCTURE = ModelStructure()


class ParsedModel(NamedTuple):
    """A model's formulas. `source_texts` gives each variable that is not from `formula.text` its own text."""

    formula: Formula
    structure: ModelStructure = PLAIN_STRUCTURE
    source_texts: tuple[tuple[int, str], ...] = ()


def parse_model(
    text: str,
    columns: tuple[str, ...],
    predictors: Mapping[str, str],
    arguments: Mapping[str, str],
    one_sided: bool = False,
) -> ParsedModel:
    """Parse a formula with its special terms, and merge in the variables of all other parts.

    Args:
        text: the main formula.
        columns: the data's columns, for `.`.
        predictors: a one-sided formula for each further linear predictor, by name.
        arguments: a column name or an expression for each argument that must be read with the rows.
        one_sided: whether `text` may lack a response.
    """
    parts = split_formula(text)
    if not (parts.has_special_terms or predictors or arguments):
        main = parse_formula(text, columns, one_sided=one_sided)
        return _add_smooths(ParsedModel(main)) if any(map(is_smooth, main.variables)) else ParsedModel(main)
    argument_nodes = {name: parse_argument(name, given, columns) for name, given in arguments.items()}
    reserved = {node for nodes in argument_nodes.values() for node in nodes}
    dot_columns = tuple(name for name in parts.select_dot_columns(columns) if Name(name) not in reserved)
    main = parse_formula(parts.fixed, dot_columns, one_sided=one_sided)
    if parts.absorbed or parts.strata:
        main = replace(main, intercept=False)
    table = _VariableTable(main)
    structure = replace(
        _index_special_terms(table, text, parts),
        predictors=tuple(
            table.add_subformula(name, _parse_predictor(name, given, main))
            for name, given in predictors.items()
        ),
        arguments=tuple(
            table.add_grouping(name, nodes, arguments[name]) for name, nodes in argument_nodes.items()
        ),
    )
    formula = replace(main, variables=tuple(table.indices))
    return _add_smooths(ParsedModel(formula, structure, tuple(table.texts.items())))


def _add_smooths(model: ParsedModel) -> ParsedModel:
    table = _VariableTable(model.formula)
    smooths = index_smooths(model.formula, partial(table.add_variables, text=model.formula.text))
    formula = replace(model.formula, variables=tuple(table.indices))
    return ParsedModel(formula, replace(model.structure, smooths=smooths), model.source_texts)


class _VariableTable:
    """Assigns each distinct variable an index, continuing from those of the main formula."""

    def __init__(self, main: Formula) -> None:
        self.indices = {node: index for index, node in enumerate(main.variables)}
        self.texts: dict[int, str] = {}

    def add_variables(self, nodes: Iterable[Node], text: str) -> tuple[int, ...]:
        nodes = list(nodes)
        for node in nodes:
            if node not in self.indices:
                self.texts[len(self.indices)] = text
                self.indices[node] = len(self.indices)
        return tuple(self.indices[node] for node in nodes)

    def add_grouping(self, label: str, nodes: Iterable[Node], text: str) -> Grouping:
        return Grouping(label, self.add_variables(nodes, text))

    def add_subformula(self, name: str, formula: Formula) -> Subformula:
        indices = self.add_variables(formula.variables, formula.text)
        terms = tuple(tuple(indices[index] for index in term) for term in formula.terms)
        return Subformula(name, terms, formula.intercept, self.add_variables(formula.offsets, formula.text))


def _index_special_terms(table: _VariableTable, text: str, parts: FormulaParts) -> ModelStructure:
    random_effects = tuple(
        RandomEffects(
            table.add_subformula(term.label, parse_formula(term.effects, one_sided=True)),
            table.add_grouping(term.label, term.grouping, text),
            term.is_correlated,
        )
        for term in parts.random_effects
    )
    return ModelStructure(
        text if parts.has_special_terms else None,
        random_effects=random_effects,
        absorbed=tuple(table.add_grouping(factor.label, factor.variables, text) for factor in parts.absorbed),
        strata=table.add_grouping("strata", parts.strata, text) if parts.strata else None,
    )


def _parse_predictor(name: str, text: str, main: Formula) -> Formula:
    """Parse a further predictor's formula, in which `.` stands for the main terms without their offsets."""
    validate_formula_type(text)
    response, has_tilde, _ = parse_sides(text)
    if response is not None:
        raise FormulaError(f"The {name} formula {text!r} must have no left side, as in '~ x'.")
    if split_formula(text).has_special_terms:
        raise FormulaError(
            f"The {name} formula {text!r} cannot have random effects, strata or absorbed factors. "
            "Only the main formula takes them."
        )
    formula = parse_formula(text, ("",), one_sided=True)
    if Name("") in formula.variables:
        expanded = update_formula(
            replace(main, response=None, offsets=()), text if has_tilde else f"~ {text}"
        )
        formula = parse_formula(expanded, one_sided=True)
    if not (formula.intercept or formula.terms or formula.offsets):
        # glmmTMB reads '~ 0' as the absence of this part, whereas its literal meaning is a predictor of 0.
        raise FormulaError(
            f"The {name} formula {text!r} has no intercept, terms or offset. Write '~ 1' to estimate a "
            "constant, or omit the argument."
        )
    return formula
