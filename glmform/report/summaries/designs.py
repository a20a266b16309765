"""Summary sections of conditional logit, GEE and survey fits."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from glmform.errors import GLMError, format_truncated_list
from glmform.models import Estimate
from glmform.models.conditional import ConditionalEstimate
from glmform.models.gee import GEEEstimate
from glmform.models.survey import SurveyEstimate, SurveyMultiPredictorEstimate
from glmform.report.summaries.base import FitStatistics, build_summary_sections
from glmform.report.summaries.multi_predictor import build_multi_predictor_sections
from glmform.report.summary import SummarySections
from glmform.tables import Table

MIN_UNCORRECTED_CLUSTER_COUNT = 40
MAX_PRINTED_TIMES = 12


def require_gee(estimate: Estimate, name: str) -> GEEEstimate:
    """Return `estimate` if it is a GEE fit, and otherwise raise a `GLMError` that names the attribute."""
    if not isinstance(estimate, GEEEstimate):
        raise GLMError(f"{name} is defined for a fit with correlation=WorkingCorrelation(...).")
    return estimate


def build_correlation_frame(estimate: GEEEstimate) -> pd.DataFrame:
    matrix = estimate.build_working_correlation()
    labels = pd.Index(estimate.time_labels or range(1, len(matrix) + 1))
    return pd.DataFrame(matrix, labels, labels.copy())


@build_summary_sections.register
def _build_conditional_sections(estimate: ConditionalEstimate, statistics: FitStatistics) -> SummarySections:
    statistic = max(statistics.null_deviance - estimate.deviance, 0)
    footer = [
        f"Conditional logit: {estimate.nobs:,} observations in {estimate.set_count:,} matched sets",
        f"Conditional log-likelihood: {statistics.loglik:.6g}, AIC: {statistics.aic:.6g}",
    ]
    if estimate.rank:
        p = special.chdtrc(estimate.rank, statistic)
        footer.append(f"Likelihood ratio test: {statistic:.4g} on {estimate.rank} df, p = {p:.3g}")
    notes = []
    if count := estimate.set_count - estimate.informative_set_count:
        notes.append(f"Sets with only cases or only controls, which carry no information: {count:,}.")
    if estimate.aliased.any():
        names = format_truncated_list(np.array(estimate.parameter_names)[estimate.aliased])
        notes.append(f"Constant within every informative set, given the earlier terms: {names}.")
    return SummarySections(footer=footer, notes=notes)


@build_summary_sections.register
def _build_gee_sections(estimate: GEEEstimate, statistics: FitStatistics) -> SummarySections:
    parameters, tables, notes = estimate.correlation_parameters, [], []
    alpha = f", alpha = {parameters[0]:.4g}" if parameters.shape == (1,) else ""
    if parameters.ndim == 2 and len(parameters) <= MAX_PRINTED_TIMES:
        tables.append(Table(build_correlation_frame(estimate).round(3), heading=["Working correlation:"]))
    if math.isinf(estimate.df_test) and (estimate.cluster_count or 0) < MIN_UNCORRECTED_CLUSTER_COUNT:
        notes.append(
            f"With fewer than {MIN_UNCORRECTED_CLUSTER_COUNT} clusters these standard errors tend to be too "
            "small. Give WorkingCorrelation correction='mancl_derouen'."
        )
    footer = [
        f"GEE with the {estimate.structure} working correlation{alpha}",
        f"{estimate.nobs:,} observations in {estimate.cluster_count:,} clusters of at most "
        f"{estimate.max_cluster_size:,}",
        f"Dispersion: {estimate.dispersion:.4g}, QIC: {estimate.qic:.6g}",
    ]
    return SummarySections(tables_after=tables, footer=footer, notes=notes)


@build_summary_sections.register
def _build_survey_sections(estimate: SurveyEstimate, statistics: FitStatistics) -> SummarySections:
    strata = f" in {estimate.stratum_count:,} strata" if estimate.stratum_count > 1 else ""
    footer = [
        f"Survey: {estimate.nobs:,} observations, {estimate.unit_count:,} sampling units{strata}",
        f"Residual design degrees of freedom: {estimate.df_residual:,}",
    ]
    return SummarySections(footer=footer)


@build_summary_sections.register
def _build_multi_predictor_survey_sections(
    estimate: SurveyMultiPredictorEstimate, statistics: FitStatistics
) -> SummarySections:
    footer = _build_survey_sections(estimate, statistics).footer
    return replace(build_multi_predictor_sections(estimate, statistics), footer=footer)
