"""The summary of a model with random effects, in lme4's layout."""

import math

import numpy as np
import pandas as pd
from scipy import sparse

from glmform.models import compute_p_values
from glmform.models.mixed import MixedEstimate
from glmform.report.summaries.base import FitStatistics, build_coefficient_table, build_summary_sections
from glmform.report.summary import SummarySections
from glmform.tables import Table
from glmform.tables.numbers import format_numbers
from glmform.tables.styles import DIGITS


@build_coefficient_table.register
@np.errstate(all="ignore")
def build_mixed_coefficient_table(estimate: MixedEstimate) -> pd.DataFrame:
    """Add Satterthwaite's degrees of freedom in a linear model."""
    table = build_coefficient_table.dispatch(object)(estimate)
    if estimate.covariance_slopes is not None:
        df = estimate.compute_degrees_of_freedom(sparse.eye_array(len(table), format="csr"))
        table["Pr(>|t|)"] = compute_p_values(table["t value"].to_numpy(), df)
        table.insert(2, "df", np.where(estimate.has_estimate, df, np.nan))
    return table


@build_summary_sections.register
def build_mixed_sections(estimate: MixedEstimate, statistics: FitStatistics) -> SummarySections:
    criterion = "REML" if estimate.is_reml else "maximum likelihood"
    if estimate.covariance_slopes is not None:
        heading = [f"Linear mixed model fit by {criterion}. t tests use Satterthwaite's method."]
    else:
        count = estimate.quadrature_points
        method = (
            f"adaptive Gauss-Hermite quadrature, {count} points" if count > 1 else "Laplace approximation"
        )
        heading = [
            f"Generalised linear mixed model fit by {criterion} ({method})",
            f"Family: {estimate.family.name} ({estimate.link.name})",
        ]
    has_dispersion = not estimate.family.fixed_dispersion and estimate.family.name != "gaussian"
    return SummarySections(
        heading=heading,
        tables_before=[build_criteria_table(estimate, statistics), build_variance_table(estimate)],
        coefficient_blocks=[("Fixed effects", np.arange(len(estimate.parameter_names)))],
        footer=[f"Dispersion estimate for {estimate.family.name} family: {estimate.dispersion:.5g}"]
        * has_dispersion,
    )


def build_criteria_table(estimate: MixedEstimate, statistics: FitStatistics) -> Table:
    values = {"AIC": statistics.aic, "BIC": statistics.bic, "logLik": statistics.loglik}
    values["REML criterion" if estimate.is_reml else "-2*log(L)"] = -2 * statistics.loglik
    cells = {name: f"{value:.1f}" if math.isfinite(value) else "NA" for name, value in values.items()}
    return Table(pd.DataFrame([cells | {"df.resid": estimate.df_residual}]), show_index=False)


def build_variance_table(estimate: MixedEstimate) -> Table:
    """Return the variances, standard deviations and correlations, the factor with most levels first."""
    rows, correlations = [], []
    pairs = sorted(
        zip(estimate.factors, estimate.designs, strict=True), key=lambda pair: -pair[0].factor.level_count
    )
    for factor, design in pairs:
        covariance, deviations = factor.covariance, np.linalg.norm(factor.root, axis=1)
        starts = np.repeat(np.cumsum([0, *design.term_widths[:-1]]), design.term_widths)
        for row, (name, start) in enumerate(zip(design.names, starts, strict=True)):
            rows.append((factor.factor.label if row == start else "", name, covariance[row, row]))
            scales = deviations[row] * deviations[start:row]
            correlations.append(
                [
                    f"{c / s:.2f}" if s else "NaN"
                    for c, s in zip(covariance[row, start:row], scales, strict=True)
                ]
            )
    if estimate.family.name == "gaussian" and estimate.parameters.predictor_count == 1:
        rows.append(("Residual", "", estimate.dispersion))
        correlations.append([])
    groups, names, variances = zip(*rows, strict=True)
    columns = {"Variance": np.array(variances), "Std.Dev.": np.sqrt(variances)}
    frame = pd.DataFrame(
        {name: format_numbers(values.tolist(), DIGITS, "NaN") for name, values in columns.items()},
        pd.MultiIndex.from_arrays([groups, names], names=["Groups", "Name"]),
    )
    if any(correlations):
        frame["Corr"] = [" ".join(cell.rjust(5) for cell in row) for row in correlations]
    counts = "; ".join(f"{factor.factor.label}, {factor.factor.level_count}" for factor, _ in pairs)
    notes = [f"Number of obs: {estimate.nobs}, groups: {counts}"]
    return Table(frame, heading=["Random effects:"], notes=notes)
