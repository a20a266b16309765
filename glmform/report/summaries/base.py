"""The content of a summary. A model class registers its own coefficient table and sections here."""

import math
from functools import singledispatch
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmform.errors import format_truncated_list
from glmform.models import Estimate, compute_p_values
from glmform.report.abbreviation import find_hidden_rows
from glmform.report.labels import build_index
from glmform.report.summary import Summary, SummarySections

MAX_NAMES_IN_NOTE = 12


class FitStatistics(NamedTuple):
    """The values in a summary that come from the fit's call and rows rather than from its estimate."""

    call: str
    null_deviance: float
    df_null: float
    loglik: float
    aic: float
    bic: float
    missing_count: int
    warnings: tuple[str, ...]


def build_summary(estimate: Estimate, statistics: FitStatistics, coefficients: pd.DataFrame) -> Summary:
    """Assemble the summary of a model of any class."""
    names, sections = estimate.parameter_names, build_summary_sections(estimate, statistics)
    is_separated = ~(estimate.has_estimate | estimate.aliased)
    return Summary(
        call=statistics.call,
        coefficients=coefficients,
        aliased=tuple(names[index] for index in np.flatnonzero(estimate.aliased)),
        separated=tuple(names[index] for index in np.flatnonzero(is_separated)),
        family_name=estimate.family.name,
        dispersion=estimate.dispersion,
        null_deviance=statistics.null_deviance,
        df_null=statistics.df_null,
        deviance=estimate.deviance,
        df_residual=estimate.df_residual,
        missing=statistics.missing_count,
        aic=statistics.aic,
        iterations=len(estimate.history),
        notes=(*_collect_notes(estimate), *sections.notes, *estimate.notes, *statistics.warnings),
        _sections=sections,
        _hidden_rows=find_hidden_rows(estimate.parameters.term_indices),
    )


@singledispatch
def build_summary_sections(estimate: Estimate, statistics: FitStatistics) -> SummarySections:
    """Return what the summary of a model class adds to or replaces in the plain GLM's."""
    return SummarySections()


@singledispatch
@np.errstate(all="ignore")
def build_coefficient_table(estimate: Estimate) -> pd.DataFrame:
    """Return the estimates with their Wald tests, under R's column names."""
    estimates, errors = estimate.get_estimates(), estimate.compute_standard_errors()
    statistics, letter = estimates / errors, "z" if math.isinf(estimate.df_test) else "t"
    return pd.DataFrame(
        np.array([estimates, errors, statistics, compute_p_values(statistics, estimate.df_test)]).T,
        build_index(estimate.parameter_names),
        build_index(("Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)")),
    )


def _collect_notes(estimate: Estimate) -> list[str]:
    shape_note = estimate.family.describe_shape(estimate.shape_se)
    notes = [shape_note] if shape_note else []
    if estimate.ml_dispersion not in (None, estimate.dispersion):
        notes.append(
            f"The maximum-likelihood dispersion is {estimate.ml_dispersion:.5g}. The log-likelihood, "
            "simulation, prediction intervals and quantile residuals use it; standard errors use Pearson's."
        )
    levels = estimate.encoding.response_levels
    if levels and estimate.distribution.outcomes is None:
        notes.append(f"Success is {format_truncated_list(map(repr, levels[1:]))}; failure is {levels[0]!r}.")
    if estimate.firth:
        notes.append(
            "Estimates maximise Firth's penalised likelihood. The deviances and AIC are unpenalised."
        )
    if estimate.robust:
        notes.append(f"Standard errors are robust ({estimate.robust}); tests and intervals are Wald's.")
    return notes + _format_aliasing_notes(estimate)


def _format_aliasing_notes(estimate: Estimate) -> list[str]:
    """Name the coefficients whose values depend on which aliased columns were dropped."""
    if not estimate.aliased.any():
        return []
    names = estimate.parameter_names
    is_estimable = estimate.find_estimable_rows(sparse.eye_array(len(names), format="csr"))
    is_estimable |= estimate.is_basis_coefficient
    dependent = [names[index] for index in np.flatnonzero(estimate.has_estimate & ~is_estimable)]
    note = (
        f"Not estimable by themselves: {format_truncated_list(dependent, None, MAX_NAMES_IN_NOTE)}. Their "
        "values include the effects of the aliased columns, and change if the terms are reordered."
    )
    return [note] if dependent else []
