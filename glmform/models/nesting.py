"""Whether one model's family, link and grouping structure are a special case of another's."""

import math

from glmform.errors import GLMError
from glmform.families import Family
from glmform.formula import Encoding
from glmform.formula.structure import ModelStructure
from glmform.models.protocols import FittedModel


class NotNestedError(GLMError):
    """Two models share their rows, but neither is a special case of the other."""


def get_strata_labels(encoding: Encoding) -> set[str]:
    """Return the variables of `strata()`. Likelihoods are comparable only if they condition on the same."""
    strata = encoding.structure.strata
    return {encoding.variables[index].label for index in strata.variables} if strata else set()


def validate_family_nesting(smaller: FittedModel, larger: FittedModel) -> None:
    """Raise a `GLMError` unless the links are equal, and the larger model's family includes the other."""
    inner, outer = smaller.family, larger.family
    if not outer.shape_estimated and inner.shape_estimated and _includes_family(inner, outer):
        raise NotNestedError("the one with fewer coefficients has the more general family.")
    if not _includes_family(outer, inner):
        names = (inner.name, outer.name) if inner.name != outer.name else (repr(inner), repr(outer))
        raise GLMError(f"their families differ ({' and '.join(names)}).")
    if smaller.link != larger.link:
        raise GLMError(f"their links differ ({smaller.link.name} and {larger.link.name}).")


def _includes_family(general: Family, special: Family) -> bool:
    """Return whether `general` equals `special` at some value of its estimated auxiliary parameter."""
    if not general.shape_estimated:
        return general == special
    is_same_type = type(general) is type(special) and general.response_domain == special.response_domain
    return (is_same_type and special.has_likelihood) or is_limiting_family(general, special)


def is_limiting_family(general: Family, special: Family) -> bool:
    """Return whether `special` is the limit of `general` as its estimated parameter tends to infinity."""
    if not general.shape_estimated or special.shape_estimated or general.limiting_family is None:
        return False
    return special == general.limiting_family or special == general.with_shape(math.inf)


def validate_structure_nesting(smaller: ModelStructure, larger: ModelStructure) -> None:
    """Raise a `NotNestedError` unless the larger model has each group term of the smaller one verbatim."""
    for kind, label in sorted(list_group_terms(smaller) - list_group_terms(larger)):
        raise NotNestedError(f"only the smaller model has the {kind} {label}.")
    if (smaller.strata is None) != (larger.strata is None):
        raise NotNestedError("only one of them has strata.")


def list_group_terms(structure: ModelStructure) -> set[tuple[str, str]]:
    """Return the kind and the label of each random-effect term and absorbed factor."""
    random_terms = {("random-effect term", term.effects.name) for term in structure.random_effects}
    return random_terms | {("absorbed factor", factor.label) for factor in structure.absorbed}
