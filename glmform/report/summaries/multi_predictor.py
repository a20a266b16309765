"""The summary of a model with several linear predictors: a block for each part, which names its event."""

import math
from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.families import Multinomial, NegativeBinomial, Ordinal
from glmform.families.beta import PrecisionFamily
from glmform.families.tweedie import MAX_POWER, MIN_POWER
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.multi_predictor.mixed import MixedMultiPredictorEstimate
from glmform.models.response import get_response_label
from glmform.report.summaries.base import FitStatistics, build_summary_sections
from glmform.report.summaries.mixed import build_mixed_sections
from glmform.report.summary import SummarySections


@build_summary_sections.register
def build_multi_predictor_sections(
    estimate: MultiPredictorEstimate, statistics: FitStatistics
) -> SummarySections:
    footer = [
        f"Log-likelihood: {statistics.loglik:.2f} ({estimate.rank} parameters, {estimate.nobs} rows)",
        f"AIC: {statistics.aic:.2f}",
        f"Number of iterations: {len(estimate.history)}",
    ]
    return SummarySections(
        heading=[describe_model(estimate)],
        coefficient_blocks=build_coefficient_blocks(estimate),
        footer=footer,
        notes=describe_constant_dispersion(estimate),
    )


@build_summary_sections.register
def build_mixed_multi_predictor_sections(
    estimate: MixedMultiPredictorEstimate, statistics: FitStatistics
) -> SummarySections:
    return add_predictor_sections(build_mixed_sections(estimate, statistics), estimate)


def add_predictor_sections(sections: SummarySections, estimate: MultiPredictorEstimate) -> SummarySections:
    """Divide the coefficients that another class's summary shows into a block for each part."""
    shown = np.concatenate([rows for _, rows in sections.coefficient_blocks])
    blocks = [(caption, rows[np.isin(rows, shown)]) for caption, rows in build_coefficient_blocks(estimate)]
    return replace(
        sections,
        heading=[*sections.heading[:1], describe_model(estimate)],
        coefficient_blocks=[block for block in blocks if len(block[1])],
        footer=[],
        notes=[*sections.notes, *describe_constant_dispersion(estimate)],
    )


def describe_model(estimate: MultiPredictorEstimate) -> str:
    """Return the line that names the model."""
    family, link = estimate.family, estimate.link.name
    if isinstance(family, Ordinal):
        label = get_response_label(estimate.encoding)
        return f"Cumulative link model: {link}(P({label} <= j)) = threshold_j - x'b"
    if isinstance(family, Multinomial):
        return "Multinomial logit model"
    prefix = {"zero_inflation": "Zero-inflated model. ", "hurdle": "Hurdle model. ", None: ""}[
        estimate.zero_model
    ]
    return f"{prefix}Family: {family.name} ({link})"


def build_coefficient_blocks(estimate: MultiPredictorEstimate) -> list[tuple[str, Array]]:
    """Return the caption and the parameters of each part that has any."""
    mapping, levels = estimate.parameter_map, estimate.encoding.response_levels or ()
    if isinstance(estimate.family, Multinomial):
        blocks = [
            (f"Log odds of {level!r} against {levels[0]!r}", mapping.get_parameters(predictor))
            for predictor, level in enumerate(levels[1:])
        ]
    else:
        names = dict.fromkeys(mapping.predictor_names)
        blocks = [(_format_caption(estimate, name), mapping.find_parameters(name)) for name in names]
    return [block for block in blocks if len(block[1])]


def describe_constant_dispersion(estimate: MultiPredictorEstimate) -> list[str]:
    """Return a note with a constant dispersion or precision on its own scale. The family describes theta."""
    names = [
        estimate.parameter_names[index] for index in estimate.parameter_map.find_parameters("dispersion")
    ]
    part = next((part for part in estimate.encoding.structure.predictors if part.name == "dispersion"), None)
    if part is None or part.variables or not names or isinstance(estimate.family, NegativeBinomial):
        return []
    value = estimate.get_estimates()[estimate.parameter_map.find_parameters("dispersion")[0]]
    noun = _get_dispersion_noun(estimate).capitalize()
    return [f"{noun} is estimated as {math.exp(min(value, 700)):.5g}."] if math.isfinite(value) else []


def _get_dispersion_noun(estimate: MultiPredictorEstimate) -> str:
    if isinstance(estimate.family, NegativeBinomial):
        return "theta"
    if isinstance(estimate.family, PrecisionFamily):
        return "the precision"
    return "the variance" if estimate.family.has_constant_variance else "the dispersion"


def _format_caption(estimate: MultiPredictorEstimate, predictor_name: str) -> str:
    link, label = estimate.link.name, get_response_label(estimate.encoding)
    match predictor_name, estimate.zero_model:
        case "threshold", _:
            return "Thresholds"
        case "mean", _ if isinstance(estimate.family, Ordinal):
            return f"Coefficients (positive for a higher {label})"
        case "mean", "zero_inflation":
            return f"Count model ({link} of the mean, apart from structural zeros)"
        case "mean", "hurdle":
            suffix = "before truncation" if estimate.family.discrete else "there"
            return f"Model of {label} > 0 ({link} of the mean {suffix})"
        case "zero", "zero_inflation":
            return "Zero-inflation model (logit of a structural zero)"
        case "zero", _:
            return f"Hurdle model (logit of {label} > 0)"
        case "dispersion", _:
            return f"Dispersion model (log of {_get_dispersion_noun(estimate)})"
        case "power", _:
            return f"Variance power (logit of its position between {MIN_POWER} and {MAX_POWER})"
    return f"Mean model ({link} of the mean)"
