"""Zero-inflated counts: a mixture of structural zeros and a count distribution (Lambert 1992)."""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.likelihoods.multi_predictor import LogDensity, Sizes
from glmform.likelihoods.zeros import (
    ZERO_PREDICTOR,
    ZeroModelLikelihood,
    select_conditional_predictors,
    to_model_predictor,
)
from glmform.links import LINKS


@dataclass(frozen=True)
class ZeroInflatedLikelihood(ZeroModelLikelihood):
    """P(y) = pi [y = 0] + (1 - pi) f(y), where predictor 1 is the logit of pi."""

    def compute_log_density(self, y: Array, eta: Array, sizes: Sizes = 1.0) -> LogDensity:
        logit, log_odds = LINKS["logit"], eta[ZERO_PREDICTOR]
        count = self.conditional.compute_log_density(y, select_conditional_predictors(eta))
        prior, prior_variance, _ = logit.probabilities(log_odds)
        # The posterior probability that the row is a structural zero.
        posterior_log_odds = np.where(y == 0, log_odds - count.value, -np.inf)
        structural, variance, sampled = logit.probabilities(posterior_log_odds)
        # P(y) is either component's joint probability over its posterior. The likelier one keeps the digits.
        joint = np.where(
            posterior_log_odds > 0, np.minimum(log_odds, 0), count.value - np.maximum(log_odds, 0)
        )
        value = joint + np.log((1 + np.exp(-abs(posterior_log_odds))) / (1 + np.exp(-abs(log_odds))))
        # Louis (1982): the complete-data information less the variance of the complete-data score.
        information = {(ZERO_PREDICTOR, ZERO_PREDICTOR): prior_variance - variance}
        for (k, m), values in count.information.items():
            pair = to_model_predictor(k), to_model_predictor(m)
            information[pair] = sampled * values - variance * count.score[k] * count.score[m]
        for k, score in enumerate(count.score):
            information[(0, ZERO_PREDICTOR) if k == 0 else (ZERO_PREDICTOR, k + 1)] = variance * score
        scores = np.insert(sampled * count.score, ZERO_PREDICTOR, structural - prior, axis=0)
        return LogDensity(value, scores, information)
