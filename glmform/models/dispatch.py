"""Select the model class for the features of a call."""

from glmform.errors import GLMError
from glmform.families import resolve_family
from glmform.formula import Encoded, Encoding
from glmform.models.call import Call
from glmform.models.features import Feature, validate_features
from glmform.models.glm import GLM, build_model
from glmform.models.model import Settings
lazy from glmform.models.absorbed import AbsorbedModel
lazy from glmform.models.additive import AdditiveModel
lazy from glmform.models.additive.multi_predictor import AdditiveMultiPredictorModel
lazy from glmform.models.conditional import ConditionalLogit
lazy from glmform.models.gee import GEE
lazy from glmform.models.mixed import MixedModel
lazy from glmform.models.multi_predictor import MultiPredictorModel, build_multi_predictor_model
lazy from glmform.models.multi_predictor.mixed import MixedMultiPredictorModel
lazy from glmform.models.regularized import RegularizedModel, resolve_penalty
lazy from glmform.models.survey import SurveyModel, apply_survey_weights, summarize_sample


def find_features(call: Call, encoding: Encoding) -> set[Feature]:
    """Return the features that distinguish the model from a plain GLM."""
    structure = encoding.structure
    is_present: dict[Feature, object] = {
        "penalty": call.penalty is not None,
        "absorbed": structure.absorbed,
        "strata": structure.strata,
        "correlation": call.correlation is not None,
        "design": call.design is not None,
        "firth": call.method == "firth",
        "random": structure.random_effects,
        "smooth": structure.smooths,
        "response": structure.predictors or call.is_categorical,
    }
    return {feature for feature, value in is_present.items() if value}


def build_call_model(call: Call, encoded: Encoded) -> GLM:
    """Return the model that `call` describes, on the rows that it encoded."""
    features = find_features(call, encoded.encoding)
    validate_features(features)
    _validate_options(call, features)
    if (penalty := resolve_penalty(call.penalty)) is not None:
        return RegularizedModel.from_options(
            _build_model_class(call, encoded, features - {"penalty"}), penalty
        )
    if call.design is None:
        return _build_model_class(call, encoded, features)
    if call.weights is not None:
        raise GLMError(
            "Give sampling weights in SurveyDesign alone. For proportions, use cbind(successes, failures)."
        )
    strata = summarize_sample(call.encode_argument_columns())
    encoded, scaling = apply_survey_weights(encoded)
    model = _build_model_class(call, encoded, features - {"design"})
    return SurveyModel.from_model(
        model, weighted_model=model, design=call.design, strata=strata, scaling=scaling
    )


def _build_model_class(call: Call, encoded: Encoded, features: set[Feature]) -> GLM:
    family, link = resolve_family(call.family, call.link)
    settings = Settings(call.method == "firth", call.tol, call.max_iter)
    if "response" in features:
        return _build_multi_predictor_class(
            call,
            build_multi_predictor_model(encoded, family, link, settings, call.zero_model),
            features - {"response"},
        )
    model = build_model(encoded, family, link, settings)
    if features - {"random"} == {"smooth"}:
        return AdditiveModel.from_options(model, call.method, call.quadrature_points)
    if features == {"random"}:
        return MixedModel.from_options(model, call.method, call.quadrature_points)
    if "absorbed" in features:
        return AbsorbedModel.from_all_rows(model)
    if "strata" in features:
        return ConditionalLogit.from_model(model)
    if call.correlation is not None:
        return GEE.from_model(model, correlation=call.correlation)
    return model


def _build_multi_predictor_class(call: Call, model: MultiPredictorModel, features: set[Feature]) -> GLM:
    state = {"zero_model": model.zero_model, "response_warnings": model.response_warnings}
    if features - {"random"} == {"smooth"}:
        return AdditiveMultiPredictorModel.from_options(model, call.method, call.quadrature_points, **state)
    if features == {"random"}:
        return MixedMultiPredictorModel.from_options(model, call.method, call.quadrature_points, **state)
    return model


def _validate_options(call: Call, features: set[Feature]) -> None:
    """Raise for an option that the model class would not use."""
    if call.method == "reml" and not features & {"random", "smooth"}:
        raise GLMError("method='reml' is for models with random effects or smooths. Use method='ml'.")
    if call.quadrature_points != 1 and "random" not in features:
        raise GLMError("quadrature_points is for a model with a random effect, such as (1 | group).")
