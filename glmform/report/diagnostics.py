"""Tables of influence, collinearity, overdispersion and goodness of fit."""

import math
from functools import partial

import numpy as np
import pandas as pd

from glmform.errors import GLMError, validate_result_size
from glmform.inference.diagnostics.dispersion import (
    DispersionStatistics,
    TestResult,
    compute_chi_square_test,
    compute_dispersion_statistics,
    compute_score_test,
    has_large_counts,
    is_binary,
)
from glmform.inference.diagnostics.goodness import compute_link_test, compute_pseudo_r_squared
from glmform.inference.diagnostics.inflation import compute_variance_inflation
from glmform.inference.diagnostics.influence import MEASURES, compute_dfbetas, compute_influence
from glmform.models import GLM, Estimate, Model
from glmform.report.labels import build_index
from glmform.tables import Table
from glmform.threads import limit_blas_threads

MAX_DFBETAS_SIZE = 1_000_000_000
_SMALL_COUNTS_NOTE = "Expected counts are too small for the deviance or Pearson's X^2 to be chi-square."
_SCORE_TEST_NOTE = "The test of the dispersion is Dean's score test (z), which holds for small counts."
_BINARY_NOTE = "The mean of a 0/1 response determines its variance, so the dispersion cannot be tested."
_ROBUST_NOTE = "Tests of the dispersion assume independent rows, and do not use the robust covariance."
_GROUPING_NOTE = (
    "Deviance explained depends on how the trials are grouped into rows. The other R-squared values are "
    "those of the individual trials."
)


def build_influence_frame(model: Model, estimate: Estimate) -> pd.DataFrame:
    """Return the influence measures of the rows used."""
    values = model.map_rows(partial(compute_influence, estimate))
    return pd.DataFrame(values, model.collect_row_labels(), build_index(MEASURES), copy=False)


def build_dfbetas_frame(model: Model, estimate: Estimate) -> pd.DataFrame:
    """Return each row's standardised effect on each coefficient."""
    names = estimate.parameter_names
    if (size := model.response_summary.totals.rows * len(names)) > MAX_DFBETAS_SIZE:
        raise GLMError(
            f"dfbetas() would hold {size:,} numbers, and the limit is {MAX_DFBETAS_SIZE:,}. Use influence()."
        )
    validate_result_size("dfbetas()", model.response_summary.totals.rows, len(names), "Use influence().")
    values = model.map_rows(partial(compute_dfbetas, estimate))
    return pd.DataFrame(values, model.collect_row_labels(), build_index(names), copy=False)


def build_vif_frame(estimate: Estimate) -> pd.DataFrame:
    """Return each term's generalised variance inflation factor."""
    with limit_blas_threads():
        terms, factors = estimate.encoding.term_columns, compute_variance_inflation(estimate)
    df = [len(columns) for columns in terms.values()]
    adjusted = factors ** [0.5 / count for count in df]
    return pd.DataFrame({"GVIF": factors, "Df": df, "GVIF^(1/(2*Df))": adjusted}, list(terms))


def build_dispersion_table(model: Model, estimate: Estimate) -> Table:
    """Return the test of a dispersion of 1 against overdispersion."""
    if not estimate.family.fixed_dispersion:
        raise GLMError(
            f"The {estimate.family.name} family estimates its dispersion, so there is no value to test. See "
            "fit.dispersion, or test the fit with family='poisson' or 'binomial'."
        )
    sums = compute_dispersion_statistics(model, estimate)
    if is_binary(estimate, sums):
        raise GLMError(f"{_BINARY_NOTE} Use goodness_of_fit(), or robust(cluster=) for rows in groups.")
    if sums.df_residual < 1:
        raise GLMError("The fit has no residual degrees of freedom to test. Drop some terms.")
    tests, notes = _select_dispersion_tests(estimate, sums)
    name = "Dispersion score" if "Dispersion score" in tests else "Pearson"
    values = [[sums.pearson / tests["Pearson"].df, *tests[name]]]
    frame = pd.DataFrame(np.array(values), [name], ["dispersion", *TestResult._fields])
    return Table(frame, title="Test for overdispersion", notes=notes, p_column="p", missing="")


def build_goodness_table(model: GLM, estimate: Estimate, null_deviance: float, loglik: float) -> Table:
    """Return the tests of the dispersion and the link, and pseudo-R-squared."""
    family, sums = estimate.family, compute_dispersion_statistics(model, estimate)
    tests, notes = _select_dispersion_tests(estimate, sums)
    if estimate.robust or estimate.on_boundary:
        notes.append("The score test of the link does not hold for a robust or boundary fit.")
    elif (test := compute_link_test(model, estimate)).df:
        tests["Link"] = test
        author = "Stukel" if family.has_trials else "Pregibon"
        reference = "chi-square" if family.fixed_dispersion else "F"
        notes.append(f"Link is {author}'s score test ({reference}) for curvature in the linear predictor.")
    measures = compute_pseudo_r_squared(model, estimate, null_deviance, loglik)
    if family.has_trials and sums.non_binary_count and len(measures) > 1:
        notes.append(_GROUPING_NOTE)
    # The deviance and Pearson's X^2 come first. They grow with the rows, so scores have their own column.
    values = np.full((len(tests) + len(measures), 5), np.nan)
    for row, test in enumerate(tests.values()):
        values[row, [0 if row < 2 else 1, 2, 3]] = test
    values[len(tests) :, 4] = list(measures.values())
    frame = pd.DataFrame(values, [*tests, *measures], ["statistic", "score", "df", "p", "R-squared"])
    return Table(frame, title="Goodness of fit", notes=notes, p_column="p", missing="")


def _select_dispersion_tests(
    estimate: Estimate, sums: DispersionStatistics
) -> tuple[dict[str, TestResult], list[str]]:
    """Return the deviance and Pearson's X^2 with whichever test holds, and notes that give the reason."""
    statistics = {"Deviance": estimate.deviance, "Pearson": sums.pearson}
    untested = {name: TestResult(value, sums.df_residual, math.nan) for name, value in statistics.items()}
    if not estimate.family.fixed_dispersion or estimate.family.shape_estimated:
        return untested, ["The variance was fitted to these residuals, so their size tests nothing."]
    if is_binary(estimate, sums):
        return untested, [_BINARY_NOTE]
    if sums.df_residual < 1:
        return untested, ["No residual degrees of freedom are left to test."]
    notes = [_ROBUST_NOTE] if estimate.robust else []
    if not has_large_counts(estimate, sums):
        tests = untested | {"Dispersion score": compute_score_test(sums)}
        return tests, [_SMALL_COUNTS_NOTE, _SCORE_TEST_NOTE, *notes]
    return {
        name: compute_chi_square_test(x, sums.independent_count - sums.rank) for name, x in statistics.items()
    }, notes
