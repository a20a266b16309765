"""The plain GLM on its rows. Other model classes extend it and override what their mathematics changes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from glmform.arrays import Array
from glmform.design import plan_layout
from glmform.errors import GLMError, GLMWarning
from glmform.families import Family
from glmform.formula import Encoded
from glmform.links import Link
from glmform.models.blocks import build_blocks
from glmform.models.estimate import Estimate
from glmform.models.family_distribution import FamilyDistribution
from glmform.models.fit_warnings import collect_fit_warnings
from glmform.models.fitting import compute_null_deviance, fit_model, fit_with_family
from glmform.models.likelihood import build_conditional_model, compute_log_likelihood
from glmform.models.model import Model, Settings
from glmform.models.protocols import RestrictedFit
from glmform.models.response import summarize_response, validate_response_range, validate_response_type
from glmform.optimize import Block, InvalidStartError, select_start


@dataclass(slots=True)
class GLM(Model):
    """A model that can be fitted, and that implements `SupportsLikelihood`."""

    @classmethod
    def from_model(cls, model: Model, **state: Any) -> Self:
        """Return a model of this class on the rows of `model`. `state` holds the class's own fields."""
        return cls(**(model.collect_base_fields() | state))

    @property
    def parameter_names(self) -> tuple[str, ...]:
        return self.encoding.column_names

    def fit(self, start: Array | None = None) -> Estimate:
        """Estimate the parameters. `start` holds the user's starting values."""
        if start is not None and not self.family.estimates_shape:
            start = select_start(self.build_irls_problem(), start)
        return fit_model(self, start)

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        """Return the warnings that the fit must emit."""
        return collect_fit_warnings(self, estimate)

    def add_group_effects(self, estimate: Estimate) -> Model:
        """Return the model whose offset includes the estimated random or absorbed effects."""
        return build_conditional_model(self, estimate)

    def compute_null_deviance(self, estimate: Estimate) -> float:
        return compute_null_deviance(self, estimate.family)

    def fit_null_model(self, estimate: Estimate) -> Estimate | None:
        """Return the fit without terms or group effects, for `evaluate`; None if it has no valid means."""
        null = self.with_terms(())
        try:
            if isinstance(estimate.distribution, FamilyDistribution):
                return fit_with_family(GLM.from_model(null), estimate.family)
            return null.fit()
        except InvalidStartError:
            return None

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return compute_log_likelihood(self, estimate)

    def refit_maximum_likelihood(self, estimate: Estimate) -> Estimate:
        return estimate

    def fit_restricted(self, fixed: Mapping[int, float], start: Array | None) -> Estimate:
        """Estimate the parameters other than the `fixed` ones, or raise `InvalidStartError`."""
        return fit_model(self, start, fixed)

    def refit_restricted(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        try:
            restricted = self.fit_restricted(fixed, start)
        except InvalidStartError:
            return RestrictedFit(estimate.solution.coef, -math.inf, estimate.rank - len(fixed), True)
        log_likelihood = self.compute_log_likelihood(restricted)
        return RestrictedFit(restricted.solution.coef, log_likelihood, restricted.rank, restricted.converged)


def build_model(encoded: Encoded, family: Family, link: Link, settings: Settings) -> GLM:
    """Check the response against the family, and partition the rows into blocks."""
    validate_response_type(encoded.encoding, family)
    model = build_unvalidated_model(encoded, family, link, settings)
    validate_response_range(model.response_summary.totals, model.encoding, family, model.format_row_labels)
    if settings.firth:
        _validate_firth(model)
    return model


def build_unvalidated_model(encoded: Encoded, family: Family, link: Link, settings: Settings) -> GLM:
    """Return the rows in blocks, without checking the response."""
    layout = plan_layout(encoded.encoding.terms, encoded.used)
    blocks = build_blocks(encoded.rows, layout)
    positive_weight_blocks = blocks.map(Block.drop_zero_weight_rows)
    summary = summarize_response(positive_weight_blocks, family)
    return GLM(
        encoded.encoding,
        encoded.rows,
        family,
        link,
        settings,
        layout,
        blocks,
        positive_weight_blocks,
        summary,
    )


def _validate_firth(model: Model) -> None:
    if not model.family.supports_firth:
        raise GLMError(f"method='firth' is for the binomial and Poisson families, not {model.family.name}.")
    if model.build_irls_problem().domain.finite_bounds:
        raise GLMError(
            f"method='firth' is not defined under the {model.link.name} link, whose means can leave the "
            f"{model.family.name} family's range. Use the {model.family.default_link.name} link, "
            "or method='ml'."
        )
