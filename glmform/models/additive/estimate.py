"""A fitted additive model as plain data."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from glmform.arrays import Array
from glmform.models.mixed import MixedEstimate
from glmform.models.protocols import Capability


@dataclass(eq=False, kw_only=True)
class AdditiveEstimate(MixedEstimate):
    """A model with smooths, and perhaps random effects. `covariance` is the Bayesian one.

    `log_likelihood` is the maximized criterion, in which the penalized coefficients are integrated out.
    """

    smoothing_parameters: tuple[Array, ...] = ()
    """For each smooth, the multipliers of its penalty matrices in the coefficients' prior precision."""
    information: tuple[Array, ...] = ()
    """For each smooth, X'WX on its columns."""
    effect_edf: float = 0.0
    """The effective degrees of freedom of the random effects."""
    edf_correction: float = 0.0
    """What the estimation of the smoothing parameters adds to the effective degrees of freedom."""
    conditional_log_likelihood: float = 0.0
    """The log-likelihood at the estimated smooths, with any random effects integrated out."""

    description: ClassVar[str] = "a model with smooths"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(["covariance", "distribution", "likelihood"])
    alternatives: ClassVar[dict[Capability, str]] = {
        "scores": "A sandwich ignores the bias of a penalised estimate. For clusters add (1 | cluster), "
        "for overdispersion use a quasi family, or replace the smooths by ns().",
        "plain_glm": "Its formulas assume unpenalised estimates. Use residuals('quantile'), simulate() or "
        "anova(), or replace the smooths by ns().",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        smooths = self.encoding.smooths if self.smoothing_parameters else ()
        expected = [((max(len(s.margins), 1),), (len(s.columns),) * 2) for s in smooths]
        pairs = zip(self.smoothing_parameters, self.information, strict=True)
        if [(weights.shape, information.shape) for weights, information in pairs] != expected:
            raise ValueError("the smoothing parameters do not match the formula")

    @cached_property
    def smooth_indices(self) -> list[Array]:
        """Each smooth's parameters."""
        return [self.parameters.column_indices[0][smooth.columns] for smooth in self.encoding.smooths]

    @cached_property
    def prior_precision(self) -> Array:
        """S = sum lambda_j S_j, over all parameters."""
        precision = np.zeros((len(self.aliased),) * 2)
        entries = zip(self.encoding.smooths, self.smooth_indices, self.smoothing_parameters, strict=False)
        for smooth, indices, weights in entries:
            precision[np.ix_(indices, indices)] = np.tensordot(weights, smooth.build_penalties(), 1)
        return precision

    @cached_property
    def shrinkage(self) -> Array:
        """V S = I - F, where F takes the unpenalized estimates to the penalized ones."""
        return self.covariance.multiply_vectors(self.prior_precision)

    @property
    def _is_estimated(self) -> Array:
        """If every row is separated there is no smoothing parameter, and no penalized coefficient is used."""
        mask = ~self.aliased
        for smooth, indices in zip(self.encoding.smooths, self.smooth_indices, strict=True):
            mask[indices[smooth.is_penalized]] &= bool(self.smoothing_parameters)
        return mask

    @cached_property
    def edf(self) -> Array:
        """Each parameter's effective degrees of freedom: the diagonal of F."""
        return self._is_estimated - self.shrinkage.diagonal()

    @cached_property
    def reference_df(self) -> Array:
        """The diagonal of 2 F - F F, which allows for the smoothing bias (Wood 2017, section 6.1.2)."""
        return self._is_estimated - np.einsum("ij,ji->i", self.shrinkage, self.shrinkage)

    @property
    def df_residual(self) -> float:
        return self.nobs - float(self.edf.sum()) - self.effect_edf

    def count_test_parameters(self) -> float:
        """Count `reference_df` in place of `edf`, which makes tests between fits more accurate."""
        return self.count_parameters() + float((self.reference_df - self.edf).sum())

    def count_parameters(self) -> float:
        """Count effective degrees of freedom, corrected as in Wood, Pya and Säfken (2016), section 5."""
        corrected = min(self.edf.sum() + self.edf_correction, self.reference_df.sum())
        return super().count_parameters() - self.rank + float(corrected)
