"""A survey fit: another model class's weighted estimates, with a design-based covariance."""

import math
from dataclasses import dataclass, replace
from typing import Any

from glmform.arrays import Array
from glmform.errors import GLMError, GLMWarning
from glmform.models.design_sandwich import build_sandwich, build_whitening_basis, collect_sandwich_warnings
from glmform.models.estimate import Estimate
from glmform.models.glm import GLM
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.survey.linearization import Linearization
from glmform.models.survey.options import SurveyDesign
from glmform.models.survey.sample import SamplingIndex, Strata, WeightScaling
from glmform.threads import limit_blas_threads

_NO_LIKELIHOOD = "A weighted sum of log-likelihoods is not the likelihood of the sample."


@dataclass(eq=False, kw_only=True)
class SurveyEstimate(Estimate):
    """A design-based estimate. The counts are of the units and strata that have rows in the domain."""

    unit_count: int
    stratum_count: int

    description = "a survey fit"
    has_sampling_weights = True
    capabilities = frozenset(["covariance"])
    alternatives = {  # noqa: RUF012
        "likelihood": f"{_NO_LIKELIHOOD} Use the design-based Wald tests and intervals.",
        "distribution": f"{_NO_LIKELIHOOD} Use the fit without design= to check the distribution.",
        "scores": "Its standard errors already follow the design. Give the clusters to SurveyDesign.",
        "plain_glm": "It assumes independent, equally weighted rows. Use the fit without design=.",
    }

    @property
    def df_residual(self) -> int:
        return self.unit_count - self.stratum_count + 1 - self.rank

    @property
    def df_test(self) -> float:
        return max(self.df_residual, 0)


@dataclass(eq=False, kw_only=True)
class SurveyMultiPredictorEstimate(SurveyEstimate, MultiPredictorEstimate):
    """A design-based estimate of a model with several linear predictors, such as an ordinal one."""

    capabilities = SurveyEstimate.capabilities


@dataclass(slots=True)
class SurveyModel(GLM):
    """`weighted_model` has the sampling weights as frequencies, and `strata` describes the whole sample."""

    weighted_model: GLM
    design: SurveyDesign
    strata: Strata
    scaling: WeightScaling

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.weighted_model.parameter_names

    def fit(self, start: Array | None = None) -> SurveyEstimate:
        weighted = replace(self.weighted_model, **self.collect_base_fields()).fit(start)
        if weighted.on_boundary:
            raise GLMError(
                "The maximum lies on the boundary of the mean's range, where linearisation is invalid. Use a "
                "link that keeps the mean in range; for risk ratios, family='poisson'."
            )
        index, basis = SamplingIndex.from_rows(self.encoding, self.rows), build_whitening_basis(weighted)
        positions = self.strata.labels.get_indexer(index.build_stratum_labels(self.encoding))
        labels, unit_counts, fractions = self.strata
        strata = Strata(labels[positions], unit_counts[positions], fractions[positions])
        with limit_blas_threads():
            linearization = Linearization(
                weighted, basis, index, strata, self.design.single_unit, self.scaling.factor
            )
            meat, unit_count, stratum_count = linearization.compute_variance(self)
        dispersion = weighted.dispersion if math.isfinite(weighted.dispersion) else 1.0
        state: dict[str, Any] = weighted.collect_fields() | {
            "nobs": self.scaling.row_count,
            "covariance": build_sandwich(basis, meat, dispersion * (1 - strata.sampling_fractions.max())),
            "robust": "linearised for the survey design",
            "shape_se": math.nan,  # That of `weighted` assumes independent rows.
        }
        is_plain = not isinstance(weighted, MultiPredictorEstimate)
        return (SurveyEstimate if is_plain else SurveyMultiPredictorEstimate)(
            **state, unit_count=unit_count, stratum_count=stratum_count
        )

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        warnings = self.weighted_model.collect_warnings(estimate) + collect_sandwich_warnings(estimate)
        if estimate.df_residual < 1:
            message = (
                f"The design has too few sampling units for {estimate.rank} coefficients: there are no "
                "residual degrees of freedom, and so no p-values or intervals. Drop some terms."
            )
            warnings.append(GLMWarning(message))
        return warnings

    def compute_null_deviance(self, estimate: Estimate) -> float:
        return self.weighted_model.compute_null_deviance(estimate)

    def fit_null_model(self, estimate: Estimate) -> Estimate | None:
        return self.weighted_model.fit_null_model(estimate)

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return math.nan
