"""Differences, ratios and odds ratios between pairs of means."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.errors import GLMError, format_truncated_list
from glmform.formula.evaluation.levels import find_levels, format_level
from glmform.inference.combinations import EstimateWithError, Linearization
from glmform.inference.effects.arguments import flatten_values
from glmform.inference.effects.grid import MAX_ENTRY_COUNT, validate_size
from glmform.inference.effects.means import Means
from glmform.inference.effects.multiplicity import Adjustment, adjust_family
from glmform.links import Identity

MAX_PAIR_COUNT = 500_000
MAX_DUNNETT_PAIR_COUNT = 5_000

type Scale = Literal["difference", "ratio", "odds_ratio"]


class Comparisons(NamedTuple):
    """The means `first` against `second`. For a ratio, `estimates` holds its logarithm."""

    first: Array
    second: Array
    scale: Scale | Literal["link"]
    estimates: EstimateWithError
    p: Array
    critical_values: Array


def compare_means(
    means: Means, reference: object, scale: Scale | None, reverse: bool, adjust: Adjustment, level: float
) -> Comparisons:
    """Compare the means within each family: all pairs, or each mean with the `reference`."""
    if adjust == "dunnett" and reference is None:
        raise GLMError("adjust='dunnett' compares each mean with one control, so it needs reference=.")
    model, (functions, resolved_scale) = means.model, _transform_means(means, scale)
    first, second, counts = _list_pairs(means, reference, reverse)
    row_size = 2 * int(np.diff(functions.jacobian.indptr).max())
    validate_size(len(first) * row_size, 2 * MAX_ENTRY_COUNT, "derivatives (pairs times coefficients)")
    if adjust == "dunnett":
        validate_size(int(counts.max()), MAX_DUNNETT_PAIR_COUNT, "comparisons in one Dunnett adjustment")
    differences = functions.subtract_rows(first, second)
    estimates = differences.evaluate(model)
    statistics, df = estimates.statistic, np.broadcast_to(estimates.df, len(first)).astype(float)
    p, critical_values = np.full((2, len(first)), np.nan)
    for family in np.split(np.arange(len(first)), counts.cumsum()[:-1]):
        if len(members := family[~np.isnan(statistics[family]) & (df[family] > 0)]):
            compute_covariance = partial(_compute_covariance, means, differences, members)
            p[members], critical_values[members] = adjust_family(
                adjust, statistics[members], df[members], level, reference is not None, compute_covariance
            )
    return Comparisons(first, second, resolved_scale, estimates, p, critical_values)


def _compute_covariance(means: Means, differences: Linearization, indices: Array) -> Array:
    return means.model.compute_covariance(differences.jacobian[indices])


@np.errstate(all="ignore")
def _transform_means(means: Means, scale: Scale | None) -> tuple[Linearization, Scale | Literal["link"]]:
    """Return the functions whose differences are the comparisons on `scale`, and that scale."""
    model, link, response = means.model, means.link, means.response
    if link is not None and means.log_slope is not None:
        is_odds = model.link.ratio_name == "odds" and not means.is_back_transformed
        link_scale: Scale = "odds_ratio" if is_odds else "ratio"
        if scale in (None, link_scale):
            slope = means.log_slope
            return replace(link, values=slope * link.values, jacobian=slope * link.jacobian), link_scale
    if link is not None and (scale is None or (means.type, scale) == ("link", "difference")):
        return link, "link"
    if scale in (None, "difference"):
        is_linear = link is not None and isinstance(model.link, Identity) and not means.is_back_transformed
        return link if link is not None and is_linear else response, "difference"
    if scale == "odds_ratio" and link is not None and not model.distribution.has_means:
        return link, scale  # A conditional logit has no probabilities, but its contrasts are log odds ratios.
    if means.type == "link":
        raise GLMError(f"scale={scale!r} compares means, so it needs emmeans(type='response').")
    values = response.values
    if scale == "ratio":
        if (values < 0).any():
            raise GLMError(f"scale='ratio' needs positive means, and the smallest is {np.nanmin(values):g}.")
        return response.apply_chain_rule(np.log(values), 1 / values), "ratio"
    if not (model.distribution.is_proportion or model.has_binary_response) or (abs(values - 0.5) > 0.5).any():
        raise GLMError("scale='odds_ratio' needs means that are probabilities. Use 'ratio' or 'difference'.")
    return response.apply_chain_rule(special.logit(values), 1 / (values * (1 - values))), "odds_ratio"


def _list_pairs(means: Means, reference: object, reverse: bool) -> tuple[Array, Array, Array]:
    """Return the indices of the two sides of each comparison, and each family's number of comparisons."""
    sizes = means.family_sizes
    if sizes.max() < 2:
        raise GLMError(
            "pairs() needs two or more means to compare. For a numeric variable, choose its values with at=."
        )
    if reference is None:
        counts = sizes * (sizes - 1) // 2
        validate_size(int(counts.sum()), MAX_PAIR_COUNT, "pairs")
        offsets = {
            n: np.array(np.tril_indices(n, -1) if reverse else np.triu_indices(n, 1))
            for n in np.unique(sizes)
        }
        first, second = np.hstack(
            [start + offsets[n] for start, n in zip(sizes.cumsum() - sizes, sizes, strict=True)]
        )
        return first, second, counts
    families, references = np.repeat(np.arange(len(sizes)), sizes), np.full(len(sizes), -1)
    matches = _find_reference(means, reference)[::-1]
    references[families[matches]] = matches
    others = np.flatnonzero((references[families] >= 0) & (references[families] != np.arange(len(families))))
    sides = others, references[families[others]]
    return sides[reverse], sides[not reverse], np.bincount(families[others], minlength=len(sizes))


def _find_reference(means: Means, reference: object) -> Array:
    """Return the indices of the means whose terms have the values in `reference`."""
    terms = means.terms
    if isinstance(reference, Mapping):
        values = [reference[name] for name in terms] if reference.keys() == set(terms) else []
    else:
        values = flatten_values(reference, terms[0], "reference")
    if len(values) != len(terms):
        raise GLMError(
            f"reference needs one value for each of {format_truncated_list(terms)}, not {reference!r:.100}."
        )
    is_match = np.ones(len(means.response.values), dtype=bool)
    for name, value in zip(terms, values, strict=True):
        levels = list(dict.fromkeys(means.labels[name]))
        if (index := find_levels([value], levels)[0]) < 0:
            names = format_truncated_list([repr(format_level(level)) for level in levels])
            raise GLMError(f"reference has {value!r}, which is not among the values of {name}: {names}.")
        is_match &= [label == levels[index] for label in means.labels[name]]
    if not is_match.any():
        raise GLMError(f"No mean has the combination in reference, {reference!r:.100}.")
    return np.flatnonzero(is_match)
