"""The result of `split_formula`: a fixed part, random-effect terms, absorbed factors and strata."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from glmform.formula.algebra.terms import iter_names, parse_formula
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Node


class RandomEffectTerm(NamedTuple):
    """A term `(effects | grouping)`.

    Attributes:
        effects: A one-sided formula for the effects, such as `"~ 1 + x"`.
        grouping: The variables whose combinations are the groups.
        is_correlated: False for a term written with `||`.
        label: lme4's name for the grouping factor, such as `"b:a"` for the inner factor of `a/b`.
    """

    effects: str
    grouping: tuple[Node, ...]
    is_correlated: bool
    label: str

    @property
    def text(self) -> str:
        """The term in formula notation, such as `"(1 + x | g)"`."""
        grouping = ":".join(deparse_node(variable, exact=True) for variable in self.grouping)
        return f"({self.effects.removeprefix('~ ')} {'|' if self.is_correlated else '||'} {grouping})"

    @property
    def key(self) -> Hashable:
        """A value that is equal for equivalent terms, such as `(x | a:b)` and `(1 + x | b:a)`."""
        effects = parse_formula(self.effects, one_sided=True)
        terms = frozenset(frozenset(effects.variables[index] for index in term) for term in effects.terms)
        is_correlated = self.is_correlated or not terms
        return terms, effects.intercept, frozenset(self.grouping), is_correlated


class AbsorbedFactor(NamedTuple):
    """A factor after the top-level bar: the combinations of `variables`, with a `label` such as `"b^c"`."""

    variables: tuple[Node, ...]
    label: str

    @property
    def key(self) -> Hashable:
        """A value that is equal for equivalent factors, such as `a^b` and `b:a`."""
        return frozenset(self.variables)


@dataclass(frozen=True)
class FormulaParts:
    """A formula's `fixed` part as text, with its response, and its special terms.

    `strata` holds the variables of all `strata()` terms; the strata are their combinations.
    """

    fixed: str
    random_effects: tuple[RandomEffectTerm, ...] = ()
    absorbed: tuple[AbsorbedFactor, ...] = ()
    strata: tuple[Node, ...] = ()

    @property
    def has_special_terms(self) -> bool:
        """Whether the formula has anything besides its fixed part."""
        return bool(self.random_effects or self.absorbed or self.strata)

    @property
    def grouping_variables(self) -> tuple[Node, ...]:
        """The distinct variables that define random-effect groups, absorbed factors and strata."""
        groupings = [term.grouping for term in self.random_effects]
        groupings += [factor.variables for factor in self.absorbed]
        return tuple(dict.fromkeys(node for nodes in (*groupings, self.strata) for node in nodes))

    def select_dot_columns(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """Return the `columns` that `.` may stand for in `fixed`: those that no grouping variable uses."""
        if not self.has_special_terms:
            return columns
        excluded = {name for variable in self.grouping_variables for name in iter_names(variable)}
        return tuple(column for column in columns if column not in excluded)

    def format_formula(self) -> str:
        """Return the text of the complete formula. `fixed` must not end in a comment."""
        terms = [self.fixed, *(term.text for term in self.random_effects)]
        if self.strata:
            terms.append(f"strata({', '.join(deparse_node(node, exact=True) for node in self.strata)})")
        absorbed = " + ".join(factor.label for factor in self.absorbed)
        return " + ".join(terms) + (f" | {absorbed}" if absorbed else "")
