"""Tables of Wald tests and confidence intervals, and the columns and notes that all tables of tests share."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import HypothesisTests
from glmform.inference.testing.intervals import (
    IntervalMethod,
    ParameterSelection,
    compute_intervals,
    select_parameters,
)
from glmform.inference.testing.linear_hypotheses import compute_linear_hypothesis_test
from glmform.inference.testing.methods import Method
from glmform.models import Estimate
from glmform.models.gee import GEEEstimate
from glmform.tables import Table

REML_NOTE = "The likelihoods are those of refits by maximum likelihood, not REML."


def build_hypothesis_table(
    estimate: Estimate, hypotheses: str | Sequence[str], test: Literal["Chisq", "F"] | None
) -> Table:
    """Return the joint Wald test of linear hypotheses, in the layout of car::linearHypothesis."""
    equations, tests = compute_linear_hypothesis_test(estimate, hypotheses, test)
    columns = {"Res.Df": estimate.df_residual + np.append(tests.df, 0)}
    columns |= prepend_nan(build_wald_columns(tests, estimate))
    models = ["Model 1: restricted model", f"Model 2: {estimate.encoding.text}"]
    return Table(
        pd.DataFrame(columns, pd.RangeIndex(1, 3)),
        heading=["Linear hypothesis test:", *equations, "", *models, ""],
        notes=format_wald_notes(estimate, tests),
        style="anova",
    )


def build_interval_frame(
    fit: FitContext, level: float, method: IntervalMethod | None, parm: ParameterSelection | None
) -> pd.DataFrame:
    """Return confidence limits, with a row for each selected parameter and R's column labels."""
    parameters, robust = fit.estimate.parameters, fit.estimate.robust
    indices = select_parameters(parameters, parm)
    limits = compute_intervals(fit, level, method, indices)
    labels = [f"{round(50 + side * 50 * level, 10):.12g} %" for side in (-1, 1)]
    names = pd.Index([parameters.names[index] for index in indices], dtype=str)
    return pd.DataFrame(limits, names, pd.Index(labels, name=robust and f"Wald, robust ({robust})"))


def build_wald_columns(tests: HypothesisTests, estimate: Estimate) -> dict[str, Array]:
    """Return the columns of Wald tests. Outside a plain GLM, F tests show their denominator too."""
    if tests.denominator_df is None:
        return {"Df": tests.df, "Chisq": tests.statistic, "Pr(>Chi)": tests.p}
    denominator = {} if estimate.has_capability("plain_glm") else {"Den.Df": tests.denominator_df}
    return {"Df": tests.df} | denominator | {"F": tests.statistic, "Pr(>F)": tests.p}


def prepend_nan(columns: Mapping[str, Array]) -> dict[str, Array]:
    """Add a first row without a test, for the model that the others are compared with."""
    return {name: np.append(np.nan, values) for name, values in columns.items()}


def format_wald_notes(estimate: Estimate, tests: HypothesisTests) -> list[str]:
    """Return the notes on the covariance of Wald tests."""
    notes = [f"The covariance is robust ({estimate.robust})."] if estimate.robust else []
    if estimate.cluster_count and tests.denominator_df is not None and not isinstance(estimate, GEEEstimate):
        notes.append(
            f"F has {estimate.cluster_count - 1:,} denominator degrees of freedom, from the clusters."
        )
    if estimate.has_separation:
        notes.append("Wald tests are invalid for infinite estimates.")
    elif not estimate.robust and (np.isnan(tests.statistic) & (tests.df > 0)).any():
        notes.append(
            "A Wald test is blank where its covariance is singular, or its fit lies on the boundary of the "
            "mean's range."
        )
    return notes


def format_method_notes(estimate: Estimate, method: Method, tests: HypothesisTests) -> list[str]:
    """Return the notes on how the tests of one fit were computed."""
    if method == "Wald":
        return ["The tests are Wald's.", *format_wald_notes(estimate, tests)]
    if estimate.firth:
        return [
            "Tests are ratios of Firth's penalised likelihood, each with its larger model's penalty. "
            "Deviances are unpenalised."
        ]
    if estimate.family.shape_estimated and estimate.has_capability("plain_glm"):
        return [
            f"Every model has the family {estimate.family.name}, as estimated for the fit. "
            "anova(smaller, larger) estimates it for each."
        ]
    return [REML_NOTE] if estimate.is_reml else []
