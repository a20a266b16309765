"""Validation of the arguments of `predict`, none of which may be silently ignored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import get_args

from glmform.arrays import Array
from glmform.errors import BoundaryWarning, GLMError, emit_warning, validate_choice
from glmform.inference.prediction.components import ComponentType, build_component_distribution
from glmform.inference.prediction.means import IntervalType, MeanPredictor, PredictionType, Predictor
from glmform.inference.prediction.new_rows import NewRowPredictor, UnseenAction
from glmform.inference.prediction.terms import TermPredictor
from glmform.models import Estimate
from glmform.models.distribution import ResponseDistribution
from glmform.models.estimate import validate_level

DEFAULT_LEVEL = 0.95


@dataclass(frozen=True)
class PredictionRequest:
    """The arguments of `Fit.predict`, with `se=True` expressed as a confidence interval."""

    has_newdata: bool
    type: PredictionType
    interval: IntervalType | None
    level: float
    offset: object
    weights: object
    random_effects: bool
    unseen: UnseenAction

    def __post_init__(self) -> None:
        validate_choice("type", self.type, get_args(PredictionType.__value__))
        validate_choice("interval", self.interval, (None, *get_args(IntervalType.__value__)))
        validate_choice("unseen", self.unseen, get_args(UnseenAction.__value__))
        validate_choice("random_effects", self.random_effects, (True, False))
        validate_level(self.level)
        if self.interval == "prediction" and self.type != "response":
            raise GLMError(
                f"interval='prediction' is for a new response: it needs type='response', not {self.type!r}."
            )
        if self.interval is None and self.level != DEFAULT_LEVEL:
            raise GLMError(
                f"level={self.level} has no effect without an interval. Pass interval='confidence'."
            )
        if self.offset is not None and self.type == "terms":
            raise GLMError("offset has no effect under type='terms', since no term includes it.")
        is_given = {
            "offset": self.offset is not None,
            "weights": self.weights is not None,
            "unseen": self.unseen != "raise",
        }
        if not self.has_newdata and (name := next(filter(is_given.get, is_given), None)):
            raise GLMError(f"{name} applies to the rows of newdata, and has no effect on the fitted rows.")

    def build_predictor(
        self,
        estimate: Estimate,
        get_column_means: Callable[[], Array],
        fit_distribution: Callable[[], ResponseDistribution],
    ) -> Predictor:
        """Check the request against the model. The two functions may read the rows, so they run on demand."""
        self._validate_model(estimate)
        predictor: Predictor
        if self.type == "terms":
            predictor = TermPredictor(estimate, self.interval, self.level, get_column_means())
        elif self.type in get_args(ComponentType.__value__):
            component = build_component_distribution(estimate, self.type)
            predictor = MeanPredictor(
                estimate, self.interval, self.level, "response", component, self.random_effects
            )
        else:
            needs_distribution = self.interval == "prediction" or self.type == "zero"
            distribution = fit_distribution() if needs_distribution else estimate.distribution
            predictor = MeanPredictor(
                estimate, self.interval, self.level, self.type, distribution, self.random_effects
            )
        if self.weights is not None and not predictor.needs_sizes:
            raise GLMError(
                "weights has no effect here. It applies under interval='prediction' or type='zero', in a "
                "family whose distribution depends on the prior weights or numbers of trials."
            )
        if self.interval and estimate.on_boundary:
            emit_warning(
                BoundaryWarning(
                    "se, lower and upper are NaN: they use Wald's method, which does not hold where the "
                    "maximum lies on a bound of the mean's range. Refit with a link that keeps it in range."
                )
            )
        return predictor

    def bind_new_row_arguments(self, predictor: Predictor) -> NewRowPredictor:
        """Return the predictor with the arguments that describe new rows."""
        has_offset_argument = any(part.role == "offset" for part in predictor.estimate.encoding.parts)
        offset = 0.0 if self.type == "terms" and has_offset_argument else self.offset
        return NewRowPredictor(predictor, offset, self.weights, self.unseen)

    def _validate_model(self, estimate: Estimate) -> None:
        distribution = estimate.distribution
        if self.interval:
            estimate.require_capability("covariance", "predict() with se or interval")
        if self.interval == "prediction" or self.type == "zero":
            argument = "type='zero'" if self.type == "zero" else "interval='prediction'"
            estimate.require_capability("distribution", f"predict({argument})")
            if distribution.outcomes is not None:
                raise GLMError(
                    f"{argument} needs a numeric response. predict() gives the probability of each category."
                )
        if self.type == "terms" and distribution.predictor_labels is not None:
            raise GLMError("type='terms' needs a single linear predictor. Use type='link' for all of them.")
        if not self.random_effects and (estimate.has_absorbed_effects or not estimate.group_columns):
            raise GLMError("random_effects=False has no effect, because the model has no random effects.")
