"""`compare`: several models in one table."""

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import with_execution_context
from glmform.errors import GLMError, format_truncated_list, validate_choice
from glmform.fit import Fit
from glmform.inference.combinations import has_wald_errors
from glmform.inference.effects.arguments import flatten_values
from glmform.inference.effects.ratios import get_ratio_kind
from glmform.inference.testing.outcomes import compute_response_fingerprint
from glmform.models import Estimate
from glmform.models.absorbed.estimate import AbsorbedEstimate
from glmform.models.estimate import validate_level
from glmform.models.gee import GEEEstimate
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.nesting import get_strata_labels
from glmform.models.regularized import RegularizedEstimate
from glmform.models.survey import SurveyEstimate
from glmform.report.comparison_rows import (
    MODEL_BASED,
    align_coefficients,
    collect_structure_measures,
    describe_standard_errors,
    select_coefficients,
    validate_labels,
)
from glmform.report.side_by_side import STATISTICS, CellFormat, Measure, SideBySide
from glmform.tables import Table

DEFAULT_STAR_LEVELS = (0.05, 0.01, 0.001)
DEFAULT_LEVEL = 0.95
MAX_DIGITS = 15


@with_execution_context
def compare(
    *fits: Fit,
    names: Sequence[str] | None = None,
    exponentiate: bool = False,
    keep: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    digits: int | None = None,
    stars: bool | Sequence[float] = False,
    level: float = DEFAULT_LEVEL,
) -> Table:
    """Tabulate models side by side: their coefficients, group effects, sizes, deviances and AICs.

    "Delta AIC" is each AIC minus the smallest. It appears only where the likelihoods are comparable, and
    otherwise a note gives the reason.

    Args:
        *fits: the models, nested or not.
        names: a heading for each; by default "Model 1", "Model 2" and so on.
        exponentiate: whether each cell is a ratio with its confidence interval, as in "1.52 (1.21, 1.90)".
        keep: the coefficients or terms to show, in order.
        labels: a new label for each of some rows, by its current one.
        digits: the number of decimals of the coefficients; by default it follows their size.
        stars: True for a star at each of p < 0.05, 0.01 and 0.001, or other thresholds.
        level: the intervals' coverage, under `exponentiate`.

    Returns:
        A table with a column for each model. Its frame has the rows (coefficient, "estimate") and
        (coefficient, "se"), with "lower" and "upper" under `exponentiate` and "p" under `stars`, and then
        (measure, "fit").

    Examples:
        >>> from glmform import compare, glm
        >>> data = {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"], "x": [1, 2, 1, 2]}
        >>> crude, adjusted = glm("y ~ g", data, "poisson"), glm("y ~ g + x", data, "poisson")
        >>> "3.00 (0.97, 9.30)" in str(compare(crude, adjusted, exponentiate=True, keep="g"))
        True
    """
    named, estimates = _name_fits(fits, names), [fit._estimate for fit in fits]
    cell_format = _parse_format(exponentiate, digits, stars, level)
    rows = align_coefficients(estimates, [_tabulate_coefficients(fit, cell_format, level) for fit in fits])
    kept = None if keep is None else flatten_values(keep, "coefficients or terms", "keep")
    coefficients = select_coefficients(rows, kept, estimates)
    criteria, ranking_notes = _collect_criteria(named)
    measures = collect_structure_measures(estimates) + criteria + _collect_r_squared(fits)
    renamed = validate_labels(
        {} if labels is None else labels, [x.label for x in rows] + [x.label for x in measures]
    )
    error_kinds = list(map(describe_standard_errors, estimates))
    notes = [_format_legend(estimates, cell_format, level), *ranking_notes]
    return SideBySide(
        list(named),
        [row._replace(label=renamed.get(row.label, row.label)) for row in coefficients],
        [row._replace(label=renamed.get(row.label, row.label)) for row in measures],
        {} if set(error_kinds) == {MODEL_BASED} else {"Standard errors": error_kinds},
        cell_format,
        [f"{name}: {_describe_fit(fit)}" for name, fit in named.items()],
        notes + [f"{name}: {warning}" for name, fit in named.items() for warning in fit._warnings],
        abbreviate=keep is None,
    )


def _name_fits(fits: Sequence[Fit], names: Sequence[str] | None) -> dict[str, Fit]:
    if not fits or not all(isinstance(fit, Fit) for fit in fits):
        raise GLMError(
            "compare() takes fits from glm(), each as an argument of its own, as in "
            "compare(small, large, names=['crude', 'adjusted'])."
        )
    if names is None:
        names = [f"Model {k + 1}" for k in range(len(fits))]
    is_list = isinstance(names, Iterable) and not isinstance(names, str)
    headings = list(map(str, names)) if is_list else [str(names)]
    if not len(set(headings)) == len(headings) == len(fits):
        raise GLMError(f"names must have a different name for each of the {len(fits)} fits, not {names!r}.")
    return dict(zip(headings, fits, strict=True))


def _parse_format(exponentiate: bool, digits: int | None, stars: object, level: float) -> CellFormat:
    validate_choice("exponentiate", exponentiate, (True, False))
    validate_level(level)
    if level != DEFAULT_LEVEL and not exponentiate:
        raise GLMError(f"level={level} has no effect, because only exponentiate=True shows intervals.")
    is_count = isinstance(digits, Integral) and not isinstance(digits, bool) and 0 <= digits <= MAX_DIGITS
    if not (digits is None or is_count):
        raise GLMError(f"digits must be a number of decimals from 0 to {MAX_DIGITS}, not {digits!r}.")
    thresholds: list[Any] = list(stars) if isinstance(stars, Iterable) else [stars]
    if isinstance(stars, bool):
        thresholds = list(DEFAULT_STAR_LEVELS * stars)
    if not all(isinstance(p, Real) and 0 < float(p) < 1 for p in thresholds):
        raise GLMError(f"stars must be True, False or p-values such as [0.1, 0.05, 0.01], not {stars!r}.")
    return CellFormat(exponentiate, digits, tuple(sorted(set(map(float, thresholds)), reverse=True)))


def _tabulate_coefficients(fit: Fit, cell_format: CellFormat, level: float) -> Array:
    """Return the `STATISTICS` of each parameter. Tests and intervals can need refits, so only on request."""
    if cell_format.exponentiate or cell_format.star_levels:
        return fit.tidy(cell_format.exponentiate, level).reindex(columns=STATISTICS).to_numpy(dtype=float)
    estimate = fit._estimate
    table = np.full((len(estimate.parameters.names), len(STATISTICS)), np.nan)
    table[:, 0] = estimate.parameters.estimates
    if has_wald_errors(estimate):
        table[:, 1] = estimate.compute_standard_errors()
    return table


def _format_legend(estimates: Sequence[Estimate], cell_format: CellFormat, level: float) -> str:
    legend = "Standard errors are in parentheses."
    if cell_format.exponentiate:
        kinds = " or ".join(dict.fromkeys(map(get_ratio_kind, estimates)))
        legend = f"{kinds.capitalize()} ratios, with {100 * level:g}% confidence intervals in parentheses."
    stars = ", ".join(f"{'*' * count} p < {p:g}" for count, p in enumerate(cell_format.star_levels, 1))
    return f"{legend} {stars}." if stars else legend


def _describe_fit(fit: Fit) -> str:
    estimate = fit._estimate
    traits = [
        fit.family.name,
        f"{fit.link.name} link",
        *["Firth"] * estimate.firth,
        *["REML"] * estimate.is_reml,
    ]
    if isinstance(estimate, RegularizedEstimate):
        traits.append(f"penalty strength {estimate.penalty.strength:.3g}")
    if isinstance(estimate, GEEEstimate):
        traits.append(f"{estimate.structure} GEE")
    if isinstance(estimate, MultiPredictorEstimate) and estimate.zero_model:
        traits.append(estimate.zero_model.replace("_", " "))
    return f"{fit.formula} ({', '.join(traits)})"


def _collect_criteria(fits: Mapping[str, Fit]) -> tuple[list[Measure], list[str]]:
    """Return the measures of fit, and notes on any AICs that are not ranked."""
    models = list(fits.values())
    likelihoods = [
        (fit.loglik, fit.aic) if fit._estimate.has_capability("likelihood") else (math.nan,) * 2
        for fit in models
    ]
    log_likelihoods, aics = np.array(likelihoods).T
    measures = [
        Measure("Observations", [fit.nobs for fit in models], "count"),
        Measure("Residual Df", [fit.df_residual for fit in models], "count"),
        Measure("Deviance", [fit.deviance for fit in models], "deviance"),
    ]
    qics = [fit.qic if isinstance(fit._estimate, GEEEstimate) else math.nan for fit in models]
    measures += [Measure("QIC", qics, "likelihood")] * (not np.isnan(qics).all())
    if all(isinstance(fit._estimate, GEEEstimate | SurveyEstimate) for fit in models):
        return measures, []
    measures += [
        Measure("Log-likelihood", log_likelihoods.tolist(), "likelihood"),
        Measure("AIC", aics.tolist(), "likelihood"),
    ]
    is_ranked, notes = np.isfinite(aics), []
    ranked = {name: fit for (name, fit), is_finite in zip(fits.items(), is_ranked, strict=True) if is_finite}
    if len(fits) > 1 and (unranked := [name for name in fits if name not in ranked]):
        notes.append(
            f"There is no finite likelihood, and so no AIC to rank, for {format_truncated_list(unranked)}."
        )
    if len(ranked) > 1 and (reason := _explain_incomparable_likelihoods(ranked)):
        notes.append(f"The AICs cannot be compared: {reason}.")
    elif len(ranked) > 1:
        differences = np.where(is_ranked, aics - aics[is_ranked].min(), np.nan)
        measures.append(Measure("Delta AIC", differences.tolist(), "likelihood"))
    return measures, notes


def _collect_r_squared(fits: Sequence[Fit]) -> list[Measure]:
    """Return the overall and the within R-squared, if a linear model has absorbed effects."""
    linear = {
        index: fit
        for index, fit in enumerate(fits)
        if (fit.family.name, fit.link.name) == ("gaussian", "identity")
        and (fit._estimate.has_absorbed_effects or fit._estimate.has_capability("plain_glm"))
    }
    if not any(fit._estimate.has_absorbed_effects for fit in linear.values()):
        return []
    overall, within = [math.nan] * len(fits), [math.nan] * len(fits)
    for index, fit in linear.items():
        if fit.null_deviance > 0:
            overall[index] = 1 - fit.deviance / fit.null_deviance
        if isinstance(fit._estimate, AbsorbedEstimate):
            within[index] = fit._estimate.compute_within_r_squared()
    return [Measure("R-squared", overall, "fraction"), Measure("Within R-squared", within, "fraction")]


def _explain_incomparable_likelihoods(fits: Mapping[str, Fit]) -> str | None:
    """Return the reason why the AICs of `fits` cannot be ranked, or None if they can."""
    (first, reference), *others = fits.items()
    for name, fit in fits.items():
        if fit.nobs != reference.nobs:
            return f"{first} and {name} were fitted to different rows, {reference.nobs:,} and {fit.nobs:,}"
        if fit._estimate.firth or not fit.converged:
            return f"the estimates of {name} do not maximise its likelihood"
        if _get_restricted_columns(fit._estimate) != _get_restricted_columns(reference._estimate):
            return (
                "a REML likelihood is comparable only with another under the same fixed effects, and "
                f"{first} and {name} are no such pair. Refit with method='ml'"
            )
        if get_strata_labels(fit._estimate.encoding) != get_strata_labels(reference._estimate.encoding):
            return f"the likelihoods of {first} and {name} are not conditional on the same strata"
        if fit._given_call is None:
            return f"{name} is a saved model, so it is not known whether the rows are the same"
    fingerprint = compute_response_fingerprint(reference._model, reference.family)
    for name, fit in others:
        if reason := fingerprint.describe_difference(compute_response_fingerprint(fit._model, fit.family)):
            return f"for {first} and {name}, {reason}"
    return None


def _get_restricted_columns(estimate: Estimate) -> set[object] | None:
    """Identify the columns that a REML likelihood integrates out. The AIC of smooths is not restricted."""
    encoding = estimate.encoding
    if not estimate.is_reml or encoding.smooths:
        return None
    return {
        frozenset(
            (encoding.variables[m.variable].label, m.width, getattr(m, "contrasts", None)) for m in term
        )
        for term in encoding.terms
    }
