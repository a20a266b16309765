"""Tests of the terms of one fit: sequential, of type II or of type III."""

import operator
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import HypothesisTests, concatenate_tests
from glmform.inference.testing.methods import Method, warn_if_not_converged
from glmform.inference.testing.recoding import refit_with_sum_contrasts
from glmform.inference.testing.refitters import NestedComparisons, build_refitter
from glmform.inference.testing.smooths import replace_smooth_tests
from glmform.inference.testing.wald import compute_nested_wald_tests
from glmform.models import Block, Estimate, FittedModel, Model, compute_residuals
from glmform.models.gee import GEEEstimate
from glmform.models.refits import Refit
from glmform.models.survey import SurveyEstimate


@dataclass(frozen=True)
class TermTests:
    """A test of each term. A Wald test has no refits, and so only the first two attributes.

    Attributes:
        labels: the terms.
        tests: their tests.
        comparisons: the differences between the fits without and with each term.
        pairs: those two fits.
        pearson: Pearson's X^2, if an F test divided by it.
    """

    labels: list[str]
    tests: HypothesisTests
    comparisons: NestedComparisons | None = None
    pairs: Sequence[tuple[Refit, Refit]] = ()
    pearson: float | None = None


def collect_term_variables(estimate: FittedModel) -> dict[str, frozenset[Hashable]]:
    """Return each term's variables, tagged by formula so that no term contains one of another formula."""
    encoding = estimate.encoding
    formulas = {"": encoding.formula} | {
        f"{predictor.name}_": predictor.build_formula(encoding.formula)
        for predictor in encoding.structure.predictors
    }
    variables: dict[str, frozenset[Hashable]] = {
        prefix + label: frozenset((prefix, index) for index in term)
        for prefix, formula in formulas.items()
        for label, term in zip(formula.labels, formula.terms, strict=True)
    }
    return {label: variables.get(label, frozenset([label])) for label in estimate.parameters.term_indices}


def compute_anova_tests(fit: FitContext, method: Method, type: Literal[1, 2, 3]) -> TermTests:
    """Test each term given the earlier ones (type 1), those that do not contain it (2), or all others (3)."""
    terms = collect_term_variables(fit.estimate)
    labels = list(terms)
    excluded: dict[str, Collection[str]]
    if type == 1 and fit.estimate.encoding.smooths:
        raise GLMError(
            "A model with smooths has no sequential tests, because each smoothing parameter depends on all "
            "the terms. Use type=2, or compare two fits with anova(smaller, larger)."
        )
    if type == 1 and isinstance(fit.estimate, GEEEstimate | SurveyEstimate):
        return TermTests(labels, _compute_sequential_wald_tests(fit, labels))
    if type == 1:
        excluded = {label: labels[index + 1 :] for index, label in enumerate(labels)}
    elif type == 2:
        excluded = {label: [other for other in terms if terms[label] < terms[other]] for label in labels}
    else:
        fit, excluded = refit_with_sum_contrasts(fit), dict.fromkeys(labels, ())
    return compute_term_tests(fit, excluded, method, uses_pearson=type != 1)


def _compute_sequential_wald_tests(fit: FitContext, labels: Sequence[str]) -> HypothesisTests:
    """Test each term in a refit without the later ones, as geepack and survey do.

    Under a sandwich covariance, a difference of the full fit's Wald statistics tests another hypothesis.
    """
    terms, tests = fit.estimate.encoding.formula.terms, []
    if len(labels) > len(terms):
        raise GLMError(
            "A survey fit with terms in several formulas has no sequential tests. Use type=2, or compare two "
            "fits with anova(smaller, larger)."
        )
    for count, label in enumerate(labels, 1):
        refit = fit
        if count < len(terms):
            model = fit.get_model().with_terms(terms[:count])
            refit = fit.build_refit_context(model, model.fit())
            warn_if_not_converged([refit.estimate.converged])
        tests.append(compute_term_tests(refit, {label: ()}, "Wald").tests)
    return concatenate_tests(tests or [compute_nested_wald_tests(fit, [])])


def compute_term_tests(
    fit: FitContext, excluded: Mapping[str, Collection[str]], method: Method, *, uses_pearson: bool = False
) -> TermTests:
    """Test each term in `excluded` in the model that lacks the terms listed for it.

    With `uses_pearson`, an F test divides by Pearson's dispersion even if the family fixes the dispersion,
    as car::Anova does.
    """
    labels, estimate = list(excluded), fit.estimate
    if method == "Wald":
        hypotheses = [
            (_get_indices(estimate, [term]), _get_indices(estimate, excluded[term])) for term in labels
        ]
        return TermTests(
            labels, replace_smooth_tests(estimate, labels, compute_nested_wald_tests(fit, hypotheses))
        )
    refitter = build_refitter(fit.get_model(), estimate)
    label_sets = [(frozenset([label, *others]), frozenset(others)) for label, others in excluded.items()]
    distinct = list(dict.fromkeys(chain.from_iterable(label_sets)))
    refits = dict(zip(distinct, refitter.drop_terms(distinct), strict=True))
    pairs = [(refits[smaller], refits[larger]) for smaller, larger in label_sets]
    comparisons, pearson = refitter.compare_refits(pairs, method), None
    if method == "F" and uses_pearson:
        pearson = _compute_pearson_statistic(fit.get_model(), estimate)
        df = refitter.current.dispersion_df
        tests = comparisons.compute_tests(pearson / (df or np.nan), df)
    else:
        tests = comparisons.compute_tests(refitter.dispersion, estimate.df_test if method == "F" else None)
    return TermTests(labels, tests, comparisons, pairs, pearson)


def _get_indices(estimate: FittedModel, labels: Collection[str]) -> Array:
    term_indices = estimate.parameters.term_indices
    return np.concatenate([np.empty(0, dtype=np.intp), *(term_indices[label] for label in labels)])


def _compute_pearson_statistic(model: Model, estimate: Estimate) -> float:
    if not estimate.family.fixed_dispersion:
        return estimate.pearson
    predictor, family, link = estimate.predictor, estimate.family, estimate.link

    @np.errstate(all="ignore")
    def sum_block(block: Block) -> float:
        squares = np.square(
            compute_residuals("pearson", block, predictor.compute_fitted_eta(block), family, link)
        )
        return float(squares.sum() if block.frequencies is None else squares @ block.frequencies)

    return model.positive_weight_blocks.map_reduce(sum_block, operator.add)
