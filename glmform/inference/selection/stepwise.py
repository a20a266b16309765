"""Greedy stepwise selection by AIC, for any model that implements `SupportsLikelihood`."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np

from glmform.errors import FormulaError, GLMError, validate_choice
from glmform.families import Family
from glmform.formula import Formula
from glmform.formula.algebra.terms import with_terms
from glmform.inference.selection.scope import (
    Scope,
    extend_model,
    find_addable_terms,
    find_droppable_terms,
    format_model,
    locate_model_terms,
    locate_terms,
    parse_scope,
    validate_further_formulas,
)
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.methods import warn_if_not_converged
from glmform.inference.testing.refitters import Refitter, TermIndices, build_refitter
from glmform.models import GLM, Estimate
from glmform.models.call import Call
from glmform.models.refits import Refit

type Direction = Literal["both", "backward", "forward"]

MIN_IMPROVEMENT = 1e-7
"""A step must lower the criterion by more than rounding error."""


class MissingPathError(GLMError, AttributeError):
    """A fit has no selection path. As an `AttributeError`, it lets `hasattr` and tab completion work."""


class Step(NamedTuple):
    """A model on the selection path. `change` is the step that led to it, such as "+ x"."""

    change: str
    df_residual: float
    deviance: float
    criterion: float


def select_terms(
    fit: FitContext, scope: Scope | Mapping[str, Scope] | None, direction: Direction, k: float
) -> tuple[str, list[Step]]:
    """Return the formula at which no step lowers -2 log L + k * parameters, and the path to it."""
    _validate_options(fit.estimate, direction, k)
    call, model, formula = fit.get_call(), fit.get_model(), fit.estimate.encoding.formula
    lower_terms, upper = _parse_bounds(scope, formula)
    extended_model, upper_terms = model, []
    if direction != "backward":
        extended_model = extend_model(call, model, upper, upper.labels)
        upper_terms = list(locate_terms(upper, extended_model.encoding.formula).values())
    search = StepwiseSearch(formula.terms if direction == "forward" else lower_terms, upper_terms, k)
    terms, path = search.find_path(build_refitter(model, fit.estimate, extended_model))
    return fit.estimate.encoding.text if len(path) == 1 else _format_selection(
        call, extended_model, terms
    ), path


def _validate_options(estimate: Estimate, direction: Direction, k: float) -> None:
    validate_choice("direction", direction, ("both", "backward", "forward"))
    if isinstance(k, bool) or not (isinstance(k, Real) and 0 <= k < math.inf):
        raise GLMError(f"k is the penalty for each parameter, 2 for AIC or log(nobs) for BIC, not {k!r}.")
    estimate.require_capability("likelihood", "step()")
    if estimate.robust:
        raise GLMError(
            "step() assumes that the likelihood is correct, and a robust covariance does not. "
            "Select with the fit without robust(), and call robust() on the result."
        )
    if estimate.firth:
        raise GLMError(
            "step() is not defined for method='firth', where each model has its own penalty. "
            "Select with method='ml', or use the penalised tests of drop1() and add1()."
        )


def _parse_bounds(
    scope: Scope | Mapping[str, Scope] | None, formula: Formula
) -> tuple[list[TermIndices], Formula]:
    """Return the terms that every model must have, and the formula of the largest model."""
    bounds: Mapping[str, Scope | None] = scope if isinstance(scope, Mapping) else {"upper": scope}
    for key in bounds:
        validate_choice("A key of scope", key, ("lower", "upper"))
    lower, upper = bounds.get("lower"), bounds.get("upper")
    if isinstance(upper, list | tuple) and any("~" in str(term) for term in upper):
        raise FormulaError("Name the two bounds of a scope: {'lower': '~ x', 'upper': '~ x * z'}.")
    lower_terms = [] if lower is None else locate_model_terms(lower, formula)
    return lower_terms, formula if upper is None else parse_scope(upper, formula)


class StepwiseSearch:
    """A greedy search among the models that have all of `lower_terms`, and may gain any of `upper_terms`."""

    def __init__(
        self, lower_terms: Sequence[TermIndices], upper_terms: Sequence[TermIndices], k: float
    ) -> None:
        self.lower_terms, self.upper_terms, self.k = lower_terms, upper_terms, k
        self.cache: dict[tuple[Family, frozenset[TermIndices]], Refit] = {}

    def find_path(self, refitter: Refitter) -> tuple[tuple[TermIndices, ...], list[Step]]:
        """Return the selected terms, and the steps from the fit of `refitter`."""
        path = [self._record_step("", refitter)]
        if math.isnan(path[0].criterion):
            raise GLMError(
                f"step() needs AIC, and this {refitter.estimate.family.name} fit has no likelihood. "
                "Use drop1() and add1() instead."
            )
        while (proposal := self._propose_step(refitter)) is not None:
            term, is_aliased = proposal
            terms = refitter.estimate.encoding.formula.terms
            candidate = refitter.replace_terms(_toggle_term(terms, term))
            label = with_terms(candidate.estimate.encoding.formula, [term]).labels[0]
            step = self._record_step(f"{'-' if term in terms else '+'} {label}", candidate)
            # The candidate has its dispersion, theta or power estimated again, which can undo the gain.
            if not (is_aliased or step.criterion < path[-1].criterion - MIN_IMPROVEMENT):
                break
            refitter = candidate
            path.append(step)
        warn_if_not_converged(refit.converged for refit in self.cache.values())
        return refitter.estimate.encoding.formula.terms, path

    def _propose_step(self, refitter: Refitter) -> tuple[TermIndices, bool] | None:
        """Return the best term to add or drop, and whether it is aliased; None if none lowers AIC."""
        terms = refitter.estimate.encoding.formula.terms
        candidates = [term for term in find_droppable_terms(terms) if term not in self.lower_terms]
        candidates += find_addable_terms(terms, self.upper_terms)
        refits = self._refit_candidates(refitter, [_toggle_term(terms, term) for term in candidates])
        df = np.array([refit.rank for refit in refits]) - refitter.current.rank
        # A completely aliased term is dropped first, and is never added.
        if aliased := [
            term for term, change in zip(candidates, df, strict=True) if not change and term in terms
        ]:
            return aliased[-1], True
        gains = -refitter.compute_likelihood_ratios(refits) - self.k * df
        gains = np.where((df != 0) & (gains > MIN_IMPROVEMENT), gains, 0)
        return (candidates[np.argmax(gains >= gains.max() - MIN_IMPROVEMENT)], False) if gains.any() else None

    def _refit_candidates(
        self, refitter: Refitter, term_lists: Sequence[Sequence[TermIndices]]
    ) -> list[Refit]:
        keys = [(refitter.estimate.family, frozenset(terms)) for terms in term_lists]
        uncached = {key: terms for key, terms in zip(keys, term_lists, strict=True) if key not in self.cache}
        for key, refit in zip(uncached, refitter.refit_terms(list(uncached.values())), strict=True):
            # The refit's own encoding and coefficients are not needed, and can be large.
            self.cache[key] = refit._replace(encoding=refitter.extended_model.encoding, predictor=None)
        return [self.cache[key] for key in keys]

    def _record_step(self, change: str, refitter: Refitter) -> Step:
        estimate = refitter.estimate
        self.cache[estimate.family, frozenset(estimate.encoding.formula.terms)] = refitter.current
        criterion = self.k * estimate.count_parameters() - 2 * refitter.log_likelihood
        return Step(change, estimate.df_residual, estimate.deviance, criterion)


def _toggle_term(terms: tuple[TermIndices, ...], term: TermIndices) -> tuple[TermIndices, ...]:
    return tuple(other for other in terms if other != term) if term in terms else (*terms, term)


def _format_selection(call: Call, model: GLM, terms: Sequence[TermIndices]) -> str:
    """Return the selected formula. A dropped variable with missing values stays as `- x`, for the rows."""
    formula = model.encoding.formula
    text = format_model(call, formula, terms)
    validate_further_formulas(call.parse_model(text).structure, model.encoding.structure)
    if not model.rows.map_reduce(lambda rows: rows.kept is not None, max):
        return text
    row_count = call.encode(text).used
    dropped = [index for index in range(len(formula.variables)) if not any(index in term for term in terms)]
    incomplete = [
        k for k in dropped if call.encode(format_model(call, formula, terms, [k])).used != row_count
    ]
    return format_model(call, formula, terms, incomplete)
