"""Warnings and errors for a likelihood with several predictors that has no finite maximum."""

import operator

import numpy as np

from glmform.arrays import Array
from glmform.errors import BoundaryWarning, DataError, GLMWarning, format_truncated_list
from glmform.families import BetaBinomial, NegativeBinomial
from glmform.models.distribution import get_sizes
from glmform.models.fit_warnings import build_separation_warning
from glmform.models.model import Model
from glmform.models.multi_predictor.distributions import build_mean_distribution
from glmform.models.multi_predictor.estimate import MultiPredictorEstimate
from glmform.optimize import Block

MIN_LIMIT_PREDICTOR = 25.0
"""A logit or a log beyond this has been moved to its limit."""
MAX_NAMES = 20
# A standard deviation below this fraction of the response is rounding error.
MIN_RELATIVE_DEVIATION = 1e-11
# Newton's method fails before that, once some rows have this fraction of the others' dispersion.
MIN_DISPERSION_RATIO = 1e-10


def collect_limit_warnings(model: Model, estimate: MultiPredictorEstimate) -> list[GLMWarning]:
    """Report each predictor that is infinite in every row, then the other diverging parameters."""
    if estimate.separation is None:
        return []
    mapping, is_separated = estimate.parameter_map, ~(estimate.has_estimate | estimate.aliased)
    lowest, highest = compute_predictor_ranges(model, estimate)
    warnings: list[GLMWarning] = []
    for predictor, name in enumerate(mapping.predictor_names):
        parameters = mapping.get_parameters(predictor)
        sign = int(lowest[predictor] > MIN_LIMIT_PREDICTOR) - int(highest[predictor] < -MIN_LIMIT_PREDICTOR)
        if is_separated[parameters].any() and (message := _describe_limit(estimate, name, sign)):
            is_separated[parameters] = False
            warnings.append(BoundaryWarning(message))
    if is_separated.any():
        names = [mapping.names[index] for index in np.flatnonzero(is_separated)]
        warning = build_separation_warning(
            format_truncated_list(names, None, MAX_NAMES),
            "the likelihood of some rows rises all the way to a limit, such as a probability of 0 or 1",
            "The other estimates, the fitted values and the log-likelihood are the limiting ones",
        )
        warnings.append(warning)
    return warnings


def _describe_limit(estimate: MultiPredictorEstimate, predictor_name: str, sign: int) -> str | None:
    """Describe a predictor that is infinite with this `sign` in every row."""
    match predictor_name, sign, estimate.family:
        case "zero", -1, _ if estimate.zero_model == "zero_inflation":
            return (
                "The counts have no excess zeros, so the probability of a structural zero is estimated as "
                "0 and this is the fit without zero inflation. Remove zero_inflation."
            )
        case "dispersion", 1, NegativeBinomial():
            return (
                "The counts show no overdispersion, so theta is infinite and this is the Poisson fit. Use "
                "family='poisson'."
            )
        case "dispersion", -1, NegativeBinomial() if estimate.zero_model == "hurdle":
            return (
                "Theta is estimated as 0, where the counts above zero have the logarithmic series "
                "distribution. The slopes, the fitted values and the log-likelihood are the limiting ones."
            )
        case "dispersion", 1, BetaBinomial():
            return (
                "The counts show no overdispersion, so the precision is infinite and this is the binomial "
                "fit. Use family='binomial'."
            )
        case "power", -1 | 1, family:
            return family.shape_caution()
    return None


def compute_predictor_ranges(model: Model, estimate: MultiPredictorEstimate) -> tuple[Array, Array]:
    """Return each predictor's minimum and maximum over the rows that depend on it."""

    def find_extremes(block: Block) -> Array:
        eta = estimate.compute_finite_predictors(block, block.matrix.materialize_block())
        masks = [estimate.likelihood.select_informative_rows(block.y, k) for k in range(len(eta))]
        is_used = np.array([np.ones(block.size, dtype=bool) if mask is None else mask for mask in masks])
        return np.array([-eta, eta]).max(axis=2, initial=-np.inf, where=is_used)

    negated_minimum, maximum = model.positive_weight_blocks.map_reduce(
        find_extremes, lambda a, b: np.maximum(a, b)
    )
    return -negated_minimum, maximum


def validate_bounded_likelihood(model: Model, estimate: MultiPredictorEstimate) -> None:
    """Raise a `DataError` if the dispersion tends to 0 in rows of a continuous response that fit exactly."""
    names = estimate.parameter_map.predictor_names
    if "dispersion" not in names or estimate.family.discrete:
        return
    predictor, sign = names.index("dispersion"), -1 if estimate.family.name == "beta" else 1
    largest = (sign * np.array(compute_predictor_ranges(model, estimate))[:, predictor]).max()
    conditional = build_mean_distribution(getattr(estimate.likelihood, "conditional", estimate.likelihood))

    @np.errstate(all="ignore")
    def find_exact_rows(block: Block) -> Array:
        eta = estimate.compute_finite_predictors(block, block.matrix.materialize_block())
        variances = conditional.compute_variances(eta[np.array(names) != "zero"], get_sizes(block))
        is_exact = variances < np.square(MIN_RELATIVE_DEVIATION * block.y)
        if not estimate.converged:
            is_exact |= np.exp(sign * eta[predictor] - largest) < MIN_DISPERSION_RATIO
        return is_exact

    if model.positive_weight_blocks.map_reduce(lambda block: find_exact_rows(block).any(), operator.or_):
        raise DataError(
            "The likelihood has no maximum, because the model fits "
            f"{model.format_row_labels(find_exact_rows)} exactly and so their dispersion tends to 0. Fit "
            "fewer terms, or merge the levels of dispersion_formula that have one row or no variation."
        )
