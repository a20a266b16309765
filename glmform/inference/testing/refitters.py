"""Refit a model with fewer or other terms. Term tests and selection are written against `Refitter`."""

import math
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple, override

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.formula import Rows
from glmform.inference.testing.distributions import HypothesisTests, compute_chi_square_tests, compute_f_tests
from glmform.inference.testing.methods import Method, warn_if_not_converged
from glmform.models import GLM, Estimate, fit_model
from glmform.models.pairs import ModelPair, compute_penalized_likelihood_ratio, compute_rao_statistic
from glmform.models.refits import Refit, compute_warm_start, refit_encodings
from glmform.models.submodels import drop_term_columns

type TermIndices = tuple[int, ...]
"""A term, as the indices of its variables in a formula."""


class NestedComparisons(NamedTuple):
    """The differences between the smaller and the larger fit of each of several pairs."""

    df: Array
    deviance_change: Array
    statistic: Array
    """Not yet divided by the dispersion: the deviance change, or Rao's or Firth's statistic."""

    @staticmethod
    def from_pairs(pairs: Sequence[tuple[Refit, Refit]], statistics: Sequence[float]) -> NestedComparisons:
        """Collect the comparisons. A statistic is negative only by rounding, and is then set to zero."""
        df = np.array([larger.rank - smaller.rank for smaller, larger in pairs], dtype=float)
        changes = np.array([smaller.deviance - larger.deviance for smaller, larger in pairs], dtype=float)
        return NestedComparisons(
            df, np.where(df == 0, 0.0, changes), np.array(statistics, dtype=float).clip(0)
        )

    @np.errstate(all="ignore")
    def compute_tests(self, dispersion: float, denominator_df: float | None = None) -> HypothesisTests:
        """Return chi-square tests of the scaled statistics, or F tests if `denominator_df` is given."""
        if denominator_df is None:
            return compute_chi_square_tests(self.statistic / dispersion, self.df)
        return compute_f_tests(self.statistic / dispersion, self.df, denominator_df)


class Refitter:
    """Refits of any model that implements `SupportsLikelihood`.

    Every refit estimates all the other parameters again by maximum likelihood. Its `deviance` is -2 times
    its log-likelihood, and its `rank` is its number of parameters.

    Args:
        model: the fit's rows.
        estimate: its estimate, which is refitted by maximum likelihood if it is REML's.
        extended_model: the same model with the variables of further terms, for `refit_terms`.
    """

    def __init__(self, model: GLM, estimate: Estimate, extended_model: GLM | None = None) -> None:
        self.model, self.extended_model = model, extended_model or model
        self.estimate = model.refit_maximum_likelihood(estimate)

    @property
    def dispersion(self) -> float:
        """The divisor that puts a difference of deviances on the chi-square scale."""
        return 1.0

    @cached_property
    def log_likelihood(self) -> float:
        return self.model.compute_log_likelihood(self.estimate)

    @cached_property
    def current(self) -> Refit:
        """The fit itself, on the scale of its refits."""
        estimate = self.estimate
        return Refit(
            estimate.encoding, -2 * self.log_likelihood, estimate.count_parameters(), estimate.converged
        )

    def drop_terms(self, label_sets: Sequence[Collection[str]]) -> list[Refit]:
        """Return the fit without each set of terms, whose parameters are fixed at zero."""
        return [self._fix_terms(labels) if labels else self.current for labels in label_sets]

    def _fix_terms(self, labels: Collection[str]) -> Refit:
        term_indices = self.estimate.parameters.term_indices
        fixed = {int(index): 0.0 for label in labels for index in term_indices[label]}
        fit = self.model.refit_restricted(self.estimate, fixed)
        deviance = -2 * fit.log_likelihood if math.isfinite(fit.log_likelihood) else math.nan
        rank = self.current.rank - self.estimate.rank + fit.rank
        return Refit(self.estimate.encoding, deviance, rank, fit.converged)

    def refit_terms(self, term_lists: Sequence[Sequence[TermIndices]]) -> list[Refit]:
        """Return the fit with each list of terms in place of those of the main formula."""
        return [self.replace_terms(terms).current for terms in term_lists]

    def replace_terms(self, terms: Sequence[TermIndices]) -> Refitter:
        """Fit the model with other terms in its main formula, estimating all its parameters."""
        model = self.extended_model.with_terms(terms)
        return Refitter(model, model.fit())

    def compare_refits(self, pairs: Sequence[tuple[Refit, Refit]], method: Method) -> NestedComparisons:
        """Compare the smaller fit of each pair with the larger one."""
        warn_if_not_converged({id(refit): refit.converged for pair in pairs for refit in pair}.values())
        return NestedComparisons.from_pairs(pairs, self._compute_statistics(pairs, method))

    def _compute_statistics(self, pairs: Sequence[tuple[Refit, Refit]], method: Method) -> list[float]:
        return [smaller.deviance - larger.deviance for smaller, larger in pairs]

    @np.errstate(all="ignore")
    def compute_likelihood_ratios(self, refits: Sequence[Refit]) -> Array:
        """Return how much each refit's -2 log-likelihood exceeds that of the fit."""
        return (np.array([refit.deviance for refit in refits]) - self.current.deviance) / self.dispersion


class DevianceRefitter(Refitter):
    """Refits of a plain GLM, which as in R keep the dispersion and any auxiliary parameter of the fit."""

    @property
    @override
    def dispersion(self) -> float:
        return self.estimate.dispersion

    @cached_property
    @override
    def current(self) -> Refit:
        return Refit.from_estimate(self.estimate)

    @override
    def drop_terms(self, label_sets: Sequence[Collection[str]]) -> list[Refit]:
        encodings = [drop_term_columns(self.estimate.encoding, labels) for labels in label_sets]
        return refit_encodings(self.model, self.estimate, encodings)

    @override
    def refit_terms(self, term_lists: Sequence[Sequence[TermIndices]]) -> list[Refit]:
        encodings = [self.extended_model.encoding.with_terms(terms) for terms in term_lists]
        return refit_encodings(self.extended_model, self.estimate, encodings)

    @override
    def replace_terms(self, terms: Sequence[TermIndices]) -> Refitter:
        model = self.extended_model.with_terms(terms)
        return DevianceRefitter(model, fit_model(model, compute_warm_start(self.estimate, model.encoding)))

    @override
    def _compute_statistics(self, pairs: Sequence[tuple[Refit, Refit]], method: Method) -> list[float]:
        def compute_statistic(smaller: Refit, larger: Refit, rows: Source[Rows]) -> float:
            pair = ModelPair.from_encodings(self.extended_model, rows, smaller.encoding, larger.encoding)
            return compute_pair_statistic(pair, smaller, larger, self.estimate, method)

        return self.extended_model.rows.run_shared_scan([partial(compute_statistic, *pair) for pair in pairs])

    @override
    @np.errstate(all="ignore")
    def compute_likelihood_ratios(self, refits: Sequence[Refit]) -> Array:
        """As in R, the Gaussian family alone has its dispersion estimated for each model."""
        family, deviances = self.estimate.family, np.array([refit.deviance for refit in refits])
        if family.has_constant_variance and family.has_likelihood:
            return self.estimate.nobs * np.log(deviances / self.current.deviance)
        return super().compute_likelihood_ratios(refits)


def build_refitter(model: GLM, estimate: Estimate, extended_model: GLM | None = None) -> Refitter:
    """Return the refitter for the estimate's model class."""
    is_plain = (
        estimate.has_capability("plain_glm") and not (extended_model or model).encoding.structure.smooths
    )
    refitter_class = DevianceRefitter if is_plain else Refitter
    return refitter_class(model, estimate, extended_model)


def compute_pair_statistic(
    pair: ModelPair, smaller: Refit, larger: Refit, estimate: Estimate, method: Method
) -> float:
    """Return the unscaled statistic for two plain GLMs. Only Rao's and Firth's read the rows again."""
    if smaller.predictor is None:
        return math.nan
    if smaller.rank == larger.rank:
        return 0.0
    if estimate.firth:
        return compute_penalized_likelihood_ratio(pair, estimate.family, smaller.predictor)
    if method == "Rao":
        return compute_rao_statistic(pair, estimate.family, smaller.predictor)
    return smaller.deviance - larger.deviance
