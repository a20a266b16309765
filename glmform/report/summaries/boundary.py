"""The summary of a fit on the boundary of the mean's range, where Wald's method is invalid."""

from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.profile import compute_parameter_tests
from glmform.models import Estimate, compute_p_values
from glmform.report.summary import Summary

MAX_TESTED_PARAMETERS = 200
"""Each test is a refit, so the summary of a wider model has none."""


def compute_boundary_statistics(fit: FitContext) -> Array | None:
    """Return the signed roots of the likelihood ratios if the summary needs them, and otherwise None."""
    estimate = fit.estimate
    if estimate.on_boundary and estimate.converged and estimate.rank <= MAX_TESTED_PARAMETERS:
        return compute_parameter_tests(fit.get_model(), estimate)[0]
    return None


def replace_wald_tests(summary: Summary, estimate: Estimate, statistics: Array | None) -> Summary:
    """Return the summary with likelihood-ratio tests, or with none, and without standard errors."""
    coefficients = summary.coefficients.copy()
    coefficients.iloc[:, 1:] = np.nan
    note = "Standard errors and Wald tests are invalid on the boundary. "
    if statistics is None:
        note += "Use drop1() and confint() on a converged fit with its rows."
    else:
        coefficients.iloc[:, -2:] = np.column_stack(
            [statistics, compute_p_values(statistics, estimate.df_test)]
        )
        note += "Each test is the signed root of a likelihood ratio, and confint() gives profile intervals."
    return replace(summary, coefficients=coefficients, notes=(*summary.notes, note))
