"""Hurdle models: a logit for a response above zero, and a distribution of those responses (Mullahy 1986)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.counts import CountLikelihood
from glmform.likelihoods.multi_predictor import MIN_DIVERGED_PREDICTOR, LimitConstraint, LogDensity, Sizes
from glmform.likelihoods.zeros import (
    ZERO_PREDICTOR,
    ZeroModelLikelihood,
    select_conditional_predictors,
    to_model_predictor,
)
from glmform.links import LINKS

THETA_PREDICTOR = 2


@dataclass(frozen=True)
class HurdleLikelihood(ZeroModelLikelihood):
    """P(0) = 1 - p, and P(y) = p f(y) / (1 - f(0)) above zero, where predictor 1 is the logit of p."""

    def select_informative_rows(self, y: Array, predictor: int) -> Array | None:
        return None if predictor == ZERO_PREDICTOR else y > 0

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        rows, signs = np.flatnonzero(y), np.where(y > 0, 1.0, -1.0)
        value, slope, curvature = LINKS["logit"].log_mean(signs * eta[ZERO_PREDICTOR])
        score = np.zeros(eta.shape)
        information = {(ZERO_PREDICTOR, ZERO_PREDICTOR): np.asarray(-curvature)}
        score[ZERO_PREDICTOR] = signs * slope
        positive = self._compute_truncated_density(y[rows], select_conditional_predictors(eta)[:, rows])
        value[rows] += positive.value
        for k, values in enumerate(positive.score):
            score[to_model_predictor(k), rows] = values
        for (k, m), values in positive.information.items():
            information.setdefault((to_model_predictor(k), to_model_predictor(m)), np.zeros(len(y)))[rows] = (
                values
            )
        return LogDensity(value, score, information)

    def iter_limit_constraints(self, y: Array, eta: Array, sizes: Sizes) -> Iterator[LimitConstraint]:
        constraints = list(super().iter_limit_constraints(y, eta, sizes))
        if not (isinstance(self.conditional, CountLikelihood) and self.conditional.theta is None):
            yield from constraints
            return
        # As mu and theta tend to zero in a fixed ratio, the truncated density tends to the log series.
        joint_signs = self.find_limit_signs(y, eta, sizes, THETA_PREDICTOR, np.array([1.0, 0.0, 1.0]))
        is_series = (joint_signs < 0) & (eta[THETA_PREDICTOR] < -MIN_DIVERGED_PREDICTOR)
        for rows, signs, predictor, _ in constraints:
            is_replaced = is_series[rows] & (predictor != ZERO_PREDICTOR)
            yield LimitConstraint(rows[~is_replaced], signs[~is_replaced], predictor)
            if predictor == 0:
                yield LimitConstraint(rows[is_replaced], signs[is_replaced], 0, THETA_PREDICTOR)
        yield LimitConstraint(np.flatnonzero(is_series), joint_signs[is_series], THETA_PREDICTOR)

    def _compute_truncated_density(self, y: Array, eta: Array) -> LogDensity:
        density = self.conditional.compute_log_density(y, eta)
        if not isinstance(self.conditional, CountLikelihood):
            return density
        zero = self.conditional.compute_log_density(np.zeros(len(y)), eta)
        zero_odds = 1 / np.expm1(-zero.value)
        correction = zero_odds * zero.score
        information = {
            (k, m): values + zero_odds * zero.information[k, m] - correction[k] * (correction + zero.score)[m]
            for (k, m), values in density.information.items()
        }
        return LogDensity(
            density.value - np.log(-np.expm1(zero.value)), density.score + correction, information
        )
