"""Tests between nested fits, each compared with the one before it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError, validate_choice
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import (
    HypothesisTests,
    compute_chi_bar_square_p,
    concatenate_tests,
)
from glmform.inference.testing.methods import Method, MethodOption, select_method, warn_if_not_converged
from glmform.inference.testing.refitters import NestedComparisons, compute_pair_statistic
from glmform.inference.testing.smooths import count_nominal_parameters, count_test_parameters
from glmform.inference.testing.wald import compute_nested_wald_tests
from glmform.models import Estimate
from glmform.models.absorbed.nesting import validate_absorbed_span
from glmform.models.column_spaces import has_shared_columns, has_shared_offset, validate_column_spaces
from glmform.models.multi_predictor.nesting import compute_nested_log_likelihood
from glmform.models.nesting import NotNestedError, get_strata_labels, is_limiting_family, list_group_terms
from glmform.models.pairing import pair_models
from glmform.models.pairs import ModelPair
from glmform.models.refits import Refit
from glmform.models.submodels import match_columns

MIN_SMOOTH_DF = 1.0
"""A smooth that is shrunk to the smaller model adds almost 0 df, on which any statistic is significant."""


class NestedFits(NamedTuple):
    """Two consecutive fits. `sign` is -1 if the larger one came first, and otherwise 1."""

    smaller: FitContext
    larger: FitContext
    pair: ModelPair
    sign: int


@dataclass(frozen=True)
class ModelTests:
    """The test of each fit but the first against its predecessor.

    Attributes:
        method: the kind of test.
        estimates: the fits that were compared, which are by maximum likelihood if `was_refitted`.
        signs: -1 where the larger fit came first, and otherwise 1.
        tests: the statistics and p-values.
        comparisons: the differences of deviances, if the tests use those.
        log_likelihoods: each fit's, if the tests use those.
        has_boundary_test: whether some hypothesis puts a parameter on the boundary of its range.
    """

    method: Method
    estimates: list[Estimate]
    signs: Array
    tests: HypothesisTests
    comparisons: NestedComparisons | None = None
    log_likelihoods: Array | None = None
    has_boundary_test: bool = False
    was_refitted: bool = False


def compute_model_tests(fits: Sequence[FitContext], test: MethodOption | None) -> ModelTests:
    """Test each fit against its predecessor, whichever of the two is larger."""
    estimates = [fit.estimate for fit in fits]
    for estimate in estimates:
        estimate.require_capability("covariance", "anova()")
    steps = [_order_fits(*pair, number) for number, pair in enumerate(pairwise(fits), 1)]
    signs, largest = np.array([step.sign for step in steps]), max(estimates, key=_get_size)
    if test != "Wald" and any(estimate.encoding.smooths for estimate in estimates):
        return _compare_smooth_fits(fits, steps, test)
    method = _select_comparison_method(estimates, largest, test)
    if method != "Wald" and not all(map(_has_comparable_deviance, estimates)):
        return _compare_likelihoods(fits, steps, test)
    warn_if_not_converged(estimate.converged for estimate in estimates)
    if method == "Wald":
        wald_tests = [compute_nested_wald_tests(s.larger, [_find_tested_parameters(s)]) for s in steps]
        return ModelTests(method, estimates, signs, concatenate_tests(wald_tests))
    refits = [
        (Refit.from_estimate(s.smaller.estimate), Refit.from_estimate(s.larger.estimate)) for s in steps
    ]
    statistics = [
        compute_pair_statistic(step.pair, *pair, largest, method)
        for step, pair in zip(steps, refits, strict=True)
    ]
    comparisons = NestedComparisons.from_pairs(refits, statistics)
    tests = comparisons.compute_tests(largest.dispersion, largest.df_test if method == "F" else None)
    return ModelTests(method, estimates, signs, tests, comparisons)


def _has_comparable_deviance(estimate: Estimate) -> bool:
    is_glm = estimate.has_capability("plain_glm") or estimate.has_absorbed_effects
    return is_glm and not estimate.family.shape_estimated


def _select_comparison_method(
    estimates: Sequence[Estimate], largest: Estimate, test: MethodOption | None
) -> Method:
    """Return the method of the fit that allows the fewest. Absorbed effects count as factor() terms."""
    restrictive = [estimate for estimate in estimates if estimate.robust]
    if not restrictive and largest.has_absorbed_effects:
        has_dispersion = not largest.family.fixed_dispersion and all(map(_has_comparable_deviance, estimates))
        if has_dispersion and test in (None, "F", "LRT", "Chisq"):
            return "F" if test in (None, "F") else "LRT"
    restrictive += [estimate for estimate in estimates if not estimate.has_capability("plain_glm")]
    return select_method(test, (*restrictive, largest)[0], "anova()")


def _get_size(estimate: Estimate) -> tuple[float, int, float]:
    """Return the sort key of nested fits. The larger one can have fewer effective degrees of freedom."""
    return count_nominal_parameters(estimate), estimate.rank, estimate.count_parameters()


def _order_fits(first: FitContext, second: FitContext, number: int) -> NestedFits:
    """Return the fits by size. Raise a `GLMError` unless the smaller is a special case of the larger."""
    sign = 1 if _get_size(first.estimate) <= _get_size(second.estimate) else -1
    smaller, larger = (first, second)[::sign]
    models, prefix = (
        (smaller.get_model(), larger.get_model()),
        f"Models {number} and {number + 1} cannot be tested",
    )
    try:
        _validate_same_design(first, second)
        larger.estimate.validate_nesting(smaller.estimate)
        pair = pair_models(models[0], smaller.estimate, models[1])
        if larger.estimate.has_absorbed_effects:
            validate_absorbed_span(pair, smaller.estimate, larger.estimate)
        else:
            validate_column_spaces(pair, smaller.estimate, larger.estimate)
    except NotNestedError as error:
        raise GLMError(f"{prefix}: they are not nested: {error} Use compare() to rank them by AIC.") from None
    except GLMError as error:
        raise GLMError(f"{prefix}: {error}") from None
    return NestedFits(smaller, larger, pair, sign)


def _validate_same_design(first: FitContext, second: FitContext) -> None:
    """Raise a `GLMError` if the fits differ in `strata()`, `design` or `correlation`."""
    if get_strata_labels(first.estimate.encoding) != get_strata_labels(second.estimate.encoding):
        raise GLMError("their likelihoods are not conditional on the same sets. Give both the same strata().")
    for name in ("design", "correlation"):
        options = [getattr(fit.get_call(), name) for fit in (first, second)]
        if options[0] != options[1]:
            raise GLMError(f"they differ in {name}: {options[0]!r} and {options[1]!r}. Give both the same.")


def _compare_smooth_fits(
    fits: Sequence[FitContext], steps: Sequence[NestedFits], test: MethodOption | None
) -> ModelTests:
    """Return approximate likelihood-ratio tests on effective degrees of freedom (Wood 2017, 6.12.4)."""
    estimates = [fit.estimate for fit in fits]
    validate_choice("test for models with smooths", test, (None, "LRT", "Chisq", "F"))
    if any(estimate.robust for estimate in estimates):
        raise GLMError("A robust fit cannot be tested against one with smooths. Omit robust().")
    if any(
        e.family.shape_estimated or e.group_columns or e.parameters.predictor_count > 1 for e in estimates
    ):
        return _compare_likelihoods(fits, steps, test)
    warn_if_not_converged(estimate.converged for estimate in estimates)
    signs, largest = (
        np.array([step.sign for step in steps]),
        max(estimates, key=lambda estimate: estimate.rank),
    )
    df = np.diff(list(map(count_test_parameters, estimates))) * signs
    changes = -np.diff([estimate.deviance for estimate in estimates]) * signs
    method: Method = "F" if test == "F" or (test is None and not largest.family.fixed_dispersion) else "LRT"
    comparisons = NestedComparisons(df.clip(MIN_SMOOTH_DF), changes, changes.clip(0))
    tests = comparisons.compute_tests(largest.dispersion, largest.df_test if method == "F" else None)
    return ModelTests(method, estimates, signs, tests, comparisons)


def _compare_likelihoods(
    fits: Sequence[FitContext], steps: Sequence[NestedFits], test: MethodOption | None
) -> ModelTests:
    """Return likelihood-ratio tests, for fits whose deviances are not on one scale."""
    if test in ("F", "Rao"):
        raise GLMError(
            f"test={test!r} needs one variance function, but these fits estimate theirs. "
            "Use test='LRT', or give both fits the same theta or power."
        )
    estimates = [fit.estimate for fit in fits]
    # Restricted likelihoods are comparable only between models with the same fixed effects.
    keeps_reml = all(estimate.is_reml for estimate in estimates) and all(map(_has_same_columns, steps))
    was_refitted = not keeps_reml and any(estimate.is_reml for estimate in estimates)
    if was_refitted:
        estimates = [fit.get_model().refit_maximum_likelihood(fit.estimate) for fit in fits]
        was_refitted = any(
            estimate is not fit.estimate for estimate, fit in zip(estimates, fits, strict=True)
        )
    warn_if_not_converged(estimate.converged for estimate in estimates)
    log_likelihoods = np.array(
        [
            _compute_log_likelihood(fit, estimate, estimates)
            for fit, estimate in zip(fits, estimates, strict=True)
        ]
    )
    signs = np.array([step.sign for step in steps])
    df = np.diff(list(map(count_test_parameters, estimates))) * signs
    if any(estimate.encoding.smooths for estimate in estimates):
        df = df.clip(MIN_SMOOTH_DF)
    statistic = (2 * np.diff(log_likelihoods) * signs).clip(0)
    boundary_counts = [
        step.larger.estimate.count_boundary_parameters(step.smaller.estimate) for step in steps
    ]
    p = np.array(list(map(compute_chi_bar_square_p, statistic, df, boundary_counts, strict=True)))
    tests = HypothesisTests(df, statistic, p)
    return ModelTests(
        "LRT", estimates, signs, tests, None, log_likelihoods, any(boundary_counts), was_refitted
    )


def _has_same_columns(step: NestedFits) -> bool:
    pair = step.pair
    is_same_width = len(pair.smaller.column_names) == len(pair.larger.column_names)
    return is_same_width and has_shared_columns(pair) and has_shared_offset(pair)


def _compute_log_likelihood(fit: FitContext, estimate: Estimate, estimates: Sequence[Estimate]) -> float:
    """Evaluate a limiting family as the limit of the general one, whose prior weights can mean otherwise."""
    if estimate.has_capability("plain_glm") and any(
        other.encoding.structure.predictors for other in estimates
    ):
        return compute_nested_log_likelihood(fit.get_model(), estimate)
    for general in (other.family for other in estimates):
        if estimate.has_capability("plain_glm") and is_limiting_family(general, estimate.family):
            estimate = replace(estimate, family=general.with_shape(math.inf))
    return fit.get_model().compute_log_likelihood(estimate)


def _find_tested_parameters(step: NestedFits) -> tuple[Array, Array]:
    """Return the parameters of the larger fit that the smaller one lacks, and no excluded parameters."""
    smaller, larger, pair = step.smaller.estimate, step.larger.estimate, step.pair
    if smaller.robust and not larger.robust:
        raise GLMError("A Wald test uses the larger model's covariance. Call robust() on that model.")
    if (
        type(smaller) is not type(larger)
        or smaller.family.shape_estimated != larger.family.shape_estimated
        or list_group_terms(pair.smaller.structure) != list_group_terms(pair.larger.structure)
        or smaller.parameters.predictor_count != larger.parameters.predictor_count
    ):
        raise GLMError(
            "A Wald test compares coefficients, not families or group effects. Give both fits the same "
            "family and the same random or absorbed effects."
        )
    if not (has_shared_columns(pair) and has_shared_offset(pair)):
        raise GLMError(
            "A Wald test needs the smaller model to be the larger one without some columns, with the same "
            "offset. Write the models so, or state the hypothesis with wald_test()."
        )
    indices = np.delete(larger.parameters.column_indices, match_columns(pair.smaller, pair.larger), axis=1)
    return np.unique(indices[indices >= 0]), np.empty(0, dtype=np.intp)
