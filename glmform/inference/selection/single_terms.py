"""Test the effect of dropping or adding each of several terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.errors import FormulaError, GLMError
from glmform.inference.selection.scope import (
    Scope,
    extend_model,
    find_addable_terms,
    find_droppable_terms,
    locate_model_terms,
    locate_terms,
    parse_scope,
)
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import (
    HypothesisTests,
    compute_chi_square_tests,
    compute_f_tests,
    concatenate_tests,
)
from glmform.inference.testing.methods import Method, warn_if_not_converged
from glmform.inference.testing.refitters import Refitter, TermIndices, build_refitter
from glmform.inference.testing.term_tests import collect_term_variables, compute_term_tests
from glmform.models import GLM, FittedModel, fit_model
from glmform.models.refits import Refit, compute_warm_start


@dataclass(frozen=True)
class SingleTermTests:
    """The test of each term. `deviances` and `aics` start with the fit's own, and are None for Wald tests."""

    labels: list[str]
    tests: HypothesisTests
    deviances: Array | None = None
    aics: Array | None = None


def compute_deletion_tests(fit: FitContext, scope: Scope | None, method: Method) -> SingleTermTests:
    """Test the fit without each term of `scope`; by default, each term that no other term contains."""
    labels = _select_droppable_labels(fit.estimate, scope)
    if method == "Wald":
        return SingleTermTests(labels, compute_term_tests(fit, dict.fromkeys(labels, ()), method).tests)
    refitter = build_refitter(fit.get_model(), fit.estimate)
    refits = refitter.drop_terms([[label] for label in labels])
    return _test_refits(refitter, labels, refits, [(refit, refitter.current) for refit in refits], method)


def _select_droppable_labels(estimate: FittedModel, scope: Scope | None) -> list[str]:
    terms, formula = collect_term_variables(estimate), estimate.encoding.formula
    if scope is None:
        droppable = set(find_droppable_terms(terms.values()))
        return [label for label, variables in terms.items() if variables in droppable]
    # The terms of further formulas, such as zero_x, are selected by their labels.
    entries = [scope] if isinstance(scope, str) else scope if isinstance(scope, list | tuple) else []
    further = [label for label in terms if label in entries and label not in formula.labels]
    main_scope = [entry for entry in entries if entry not in further] if further else scope
    labels = dict(zip(formula.terms, formula.labels, strict=True))
    return [labels[term] for term in locate_model_terms(main_scope, formula)] + further


def compute_addition_tests(fit: FitContext, scope: Scope, method: Method) -> SingleTermTests:
    """Test the fit with each term of `scope` that it lacks, but whose margins it has."""
    extended_model, candidates = _find_candidates(fit, scope)
    labels, terms = list(candidates), extended_model.encoding.formula.terms
    if method == "Wald":
        tests = [_compute_wald_addition(fit, extended_model, term) for term in candidates.values()]
        return SingleTermTests(labels, concatenate_tests(tests))
    if extended_model.encoding.structure.smooths:
        raise GLMError("add1() tests a smooth by Wald's method only. Pass test='Wald'.")
    refitter = build_refitter(fit.get_model(), fit.estimate, extended_model)
    refits = refitter.refit_terms([(*terms, term) for term in candidates.values()])
    return _test_refits(refitter, labels, refits, [(refitter.current, refit) for refit in refits], method)


def _find_candidates(fit: FitContext, scope: Scope) -> tuple[GLM, Mapping[str, TermIndices]]:
    """Return a model that can encode the addable terms, and those terms by label."""
    formula = fit.estimate.encoding.formula
    upper = parse_scope(scope, formula)
    located = zip(upper.terms, locate_terms(upper, formula).values(), strict=True)
    addable = set(find_addable_terms([term for term, own in located if own in formula.terms], upper.terms))
    labels = [label for label, term in zip(upper.labels, upper.terms, strict=True) if term in addable]
    if not labels:
        raise FormulaError("The scope has no term that the model lacks. Name some, as in add1('~ . + x').")
    extended_model = extend_model(fit.get_call(), fit.get_model(), upper, labels)
    terms = locate_terms(upper, extended_model.encoding.formula)
    return extended_model, {label: terms[label] for label in labels}


def _compute_wald_addition(fit: FitContext, extended_model: GLM, term: TermIndices) -> HypothesisTests:
    """Test `term` in the model that has it, with that model's covariance."""
    model = extended_model.with_terms((*extended_model.encoding.formula.terms, term))
    is_plain, formula = fit.estimate.has_capability("plain_glm"), model.encoding.formula
    is_plain &= not model.encoding.smooths
    estimate = fit_model(model, compute_warm_start(fit.estimate, model.encoding)) if is_plain else model.fit()
    warn_if_not_converged([estimate.converged])
    label = formula.labels[formula.terms.index(term)]
    return compute_term_tests(fit.build_refit_context(model, estimate), {label: ()}, "Wald").tests


@np.errstate(all="ignore")
def _test_refits(
    refitter: Refitter,
    labels: list[str],
    refits: Sequence[Refit],
    pairs: Sequence[tuple[Refit, Refit]],
    method: Method,
) -> SingleTermTests:
    estimate, comparisons = refitter.estimate, refitter.compare_refits(pairs, method)
    ratios = refitter.compute_likelihood_ratios(refits)
    if method == "F":
        # As in R, the divisor is the larger model's mean deviance, not Pearson's dispersion.
        df_residual = np.array([larger.dispersion_df for _, larger in pairs], dtype=float)
        deviances = np.array([larger.deviance for _, larger in pairs])
        dispersions = np.where(df_residual > 0, deviances / df_residual, np.nan)
        tests = compute_f_tests(comparisons.statistic / dispersions, comparisons.df, df_residual)
    elif method == "Rao" or estimate.firth or not estimate.has_capability("plain_glm"):
        tests = comparisons.compute_tests(refitter.dispersion)
    else:
        tests = compute_chi_square_tests(abs(ratios), comparisons.df)
    rank_changes = np.array([refit.rank - refitter.current.rank for refit in refits])
    aic = 2 * estimate.count_parameters() - 2 * refitter.log_likelihood
    aics = aic + np.append(0, ratios + 2 * rank_changes) if np.isfinite(aic) else None
    return SingleTermTests(labels, tests, np.array([r.deviance for r in (refitter.current, *refits)]), aics)
