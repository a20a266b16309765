"""Check that a family, its formulas and the response make a model with several predictors, and build it."""

from dataclasses import replace

from glmform.errors import DataError, FormulaError, GLMError
from glmform.families import (
    Beta,
    BetaBinomial,
    Family,
    Gamma,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Tweedie,
)
from glmform.families.beta import PrecisionFamily
from glmform.families.categorical import CategoricalFamily
from glmform.formula import Encoded
from glmform.links import Link, Logit
from glmform.links.interval import OPEN_UNIT
from glmform.models.fitting import has_offset
from glmform.models.glm import build_unvalidated_model
from glmform.models.model import Settings
from glmform.models.response import (
    find_fractional_rows,
    get_response_label,
    validate_response_range,
    validate_response_type,
)
from glmform.optimize import Block
lazy from glmform.models.multi_predictor.categories import (
    drop_empty_categories,
    validate_category_count,
    validate_category_order,
)
lazy from glmform.models.multi_predictor.model import MultiPredictorModel, sum_category_weights
lazy from glmform.models.multi_predictor.solve import MAX_PARAMETERS
lazy from glmform.models.multi_predictor.specification import ZeroModel


def select_predictor_formulas(
    family: Family, zero_inflation: str | None, hurdle: str | None, dispersion_formula: str | None
) -> dict[str, str]:
    """Return the formula of each further predictor. A theta, phi or precision without one is a constant."""
    if zero_inflation is not None and hurdle is not None:
        raise GLMError("zero_inflation and hurdle are alternative models for the zeros. Give one of them.")
    given = {"zero_inflation": zero_inflation, "hurdle": hurdle, "dispersion_formula": dispersion_formula}
    for name, text in given.items():
        if not isinstance(text, str | None):
            raise FormulaError(f"{name} must be a formula, such as '~ 1' or '~ z', not {text!r:.50}.")
    formulas = {}
    if (zero_formula := hurdle if zero_inflation is None else zero_inflation) is not None:
        _validate_zero_model(family, "hurdle" if zero_inflation is None else "zero_inflation")
        formulas["zero"] = zero_formula
    if dispersion_formula is not None:
        _validate_dispersion_formula(family)
        formulas["dispersion"] = dispersion_formula
    elif isinstance(family, PrecisionFamily) or (
        formulas and (family.estimates_shape or not family.fixed_dispersion)
    ):
        formulas["dispersion"] = "~ 1"
    if formulas and isinstance(family, Tweedie) and family.estimates_shape:
        formulas["power"] = "~ 1"
    return formulas


def _validate_zero_model(family: Family, zero_model: ZeroModel) -> None:
    is_continuous = isinstance(family, Gamma | InverseGaussian | Beta)
    if isinstance(family, Poisson | NegativeBinomial) or (is_continuous and zero_model == "hurdle"):
        return
    if is_continuous:
        raise GLMError(f"The {family.name} distribution has no zeros to inflate. Use hurdle= for its zeros.")
    others = ", and for the gamma, inverse Gaussian and beta families" if zero_model == "hurdle" else ""
    raise GLMError(f"{zero_model} is for family='poisson' or 'negative_binomial'{others}, not {family.name}.")


def _validate_dispersion_formula(family: Family) -> None:
    if isinstance(family, PrecisionFamily) or (
        isinstance(family, NegativeBinomial) and family.estimates_shape
    ):
        return
    if isinstance(family, NegativeBinomial):
        raise GLMError(
            "dispersion_formula estimates theta, which the family fixes. Use family='negative_binomial'."
        )
    if family.fixed_dispersion or not family.has_likelihood:
        reason = "no dispersion to estimate" if family.fixed_dispersion else "no likelihood"
        raise GLMError(
            f"dispersion_formula is fitted by maximum likelihood, but the {family.name} family has {reason}. "
            "For overdispersed counts or proportions, use family='negative_binomial' or 'beta_binomial'."
        )


def build_multi_predictor_model(
    encoded: Encoded, family: Family, link: Link, settings: Settings, zero_model: ZeroModel | None
) -> MultiPredictorModel:
    """Check the response and the link against the family, and partition the rows into blocks."""
    _validate_link(family, link)
    if family.shape_estimated:  # Another fit's family: its theta or power is now fixed.
        family = (
            NegativeBinomial(family.theta) if isinstance(family, NegativeBinomial) else Tweedie(family.power)
        )
    model = _build_unvalidated_model(encoded, family, link, settings, zero_model)
    if isinstance(family, CategoricalFamily):
        validate_response_range(
            model.response_summary.totals, model.encoding, family, model.format_row_labels
        )
        weights = sum_category_weights(
            model.positive_weight_blocks, len(model.encoding.response_levels or ())
        )
        reduced, warnings = drop_empty_categories(encoded, weights)
        if reduced is not encoded:
            model = _build_unvalidated_model(reduced, family, link, settings, zero_model)
        model = replace(model, response_warnings=warnings)
        _validate_categorical_model(model)
    else:
        validate_response_type(model.encoding, family)
        _validate_numeric_response(model)
    if (count := len(model.parameter_names)) > MAX_PARAMETERS:
        raise DataError(
            f"The model has {count:,} parameters, and the limit with several linear predictors is "
            f"{MAX_PARAMETERS:,}. Merge rare levels, or make a factor with many levels a random effect."
        )
    return model


def _build_unvalidated_model(
    encoded: Encoded, family: Family, link: Link, settings: Settings, zero_model: ZeroModel | None
) -> MultiPredictorModel:
    model = build_unvalidated_model(encoded, _get_count_family(family), link, settings)
    return MultiPredictorModel.from_model(model, family=family, zero_model=zero_model)


def _get_count_family(family: Family) -> Family:
    """Prior weights multiply the log-likelihood, so a Poisson response is itself a count, not a rate."""
    return NegativeBinomial() if isinstance(family, Poisson) else family


def _validate_link(family: Family, link: Link) -> None:
    if isinstance(family, Multinomial) and type(link) is not Logit:
        raise GLMError(f"The multinomial family has only the logit link, not {link.name}.")
    if isinstance(family, Ordinal | PrecisionFamily) and link.domain != OPEN_UNIT:
        raise GLMError(
            f"The {family.name} family needs the logit, probit, cloglog, loglog or cauchit link, not "
            f"{link.name}."
        )


def _validate_categorical_model(model: MultiPredictorModel) -> None:
    encoding = model.encoding
    validate_category_count(get_response_label(encoding), encoding.response_levels or ())
    if isinstance(model.family, Ordinal):
        validate_category_order(encoding)
        if not encoding.formula.intercept:
            raise FormulaError(
                "An ordinal model's thresholds are its intercepts. Remove the 0 or -1 from the formula."
            )
    elif has_offset(encoding):
        raise GLMError(
            "A multinomial model has a predictor for each category, so one offset has no meaning. "
            "Make the variable a term."
        )


def _validate_numeric_response(model: MultiPredictorModel) -> None:
    family, totals, label = model.family, model.response_summary.totals, get_response_label(model.encoding)
    has_hurdle = model.zero_model == "hurdle"
    is_on_bound = totals.maximum == 1 or (totals.minimum == 0 and not has_hurdle)
    if isinstance(family, Beta) and is_on_bound and totals.minimum >= 0 and totals.maximum <= 1:
        rows = model.format_row_labels(lambda block: (block.y == 1) | ((block.y == 0) & (not has_hurdle)))
        raise DataError(
            f"A beta response must lie strictly between 0 and 1, but {label} is exactly 0 or 1 in {rows}. "
            "Use the fractional logit, family='quasibinomial' with robust(), or for zeros alone hurdle='~ "
            "1'."
        )
    domain = replace(family.response_domain, lower_closed=True) if has_hurdle else family.response_domain
    validate_response_range(totals, model.encoding, family, model.format_row_labels, domain)
    if model.response_summary.has_fractions:
        rows = model.format_row_labels(lambda block: find_fractional_rows(block, _get_count_family(family)))
        hint = (
            "Give the numbers of trials as weights="
            if family.has_trials
            else "For rates, fit counts with an offset"
        )
        raise DataError(
            f"The counts behind {label} must be whole numbers for this likelihood: see {rows}. {hint}."
        )
    if model.zero_model is not None and totals.maximum == 0:
        raise DataError(f"The response {label} is 0 in every row, so only its zeros could be modelled.")
    if isinstance(family, BetaBinomial) and not model.positive_weight_blocks.map_reduce(
        _has_several_trials, max
    ):
        raise DataError(
            f"Every row of {label} has one trial, which cannot show overdispersion. Use family='binomial', "
            "or give grouped data as cbind(successes, failures)."
        )


def _has_several_trials(block: Block) -> bool:
    trials = block.weights if block.trials is None else block.trials
    return trials is not None and bool((trials > 1.5).any())
