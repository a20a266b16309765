"""Analysis of deviance tables, in the layouts of R's anova and car::Anova."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import HypothesisTests
from glmform.inference.testing.methods import Method, MethodOption, select_term_method
from glmform.inference.testing.model_tests import ModelTests, compute_model_tests
from glmform.inference.testing.term_tests import TermTests, compute_anova_tests
from glmform.models import Estimate
from glmform.models.refits import Refit
from glmform.models.response import get_response_label
from glmform.report.hypotheses import REML_NOTE, build_wald_columns, format_method_notes, prepend_nan
from glmform.tables import Table

TITLE = "Analysis of Deviance Table"
BOUNDARY_NOTE = (
    "The smaller model lies on the boundary of the larger one's parameter space, as with no overdispersion "
    "or a zero variance. The p-value of such a test is from a mixture of chi-squares: for one such "
    "parameter, the average of those on Df and Df - 1 degrees of freedom."
)
SMOOTH_NOTE = (
    "Tests between penalised fits are approximate. Df is the change in the reference degrees of freedom, "
    "and at least 1. To test that one smooth is zero, use smooth_terms."
)


def build_term_table(fit: FitContext, test: MethodOption | None, type: Literal[1, 2, 3]) -> Table:
    """Return the table of one fit's terms."""
    estimate, method = fit.estimate, select_term_method(test, fit.estimate, "anova()")
    result = compute_anova_tests(fit, method, type)
    tests, comparisons, labels = result.tests, result.comparisons, result.labels
    title, heading = (
        f"{TITLE} (Type {'I' * type} tests)",
        [f"Response: {get_response_label(estimate.encoding)}"],
    )
    if type == 1:
        model_line = f"Model: {estimate.family.name}, link: {estimate.link.name}"
        title, heading = (
            TITLE,
            [model_line, "", *heading, "", "Terms added sequentially (first to last)", "", ""],
        )
    if comparisons is None:
        columns = build_wald_columns(tests, estimate)
    elif type == 1 and estimate.has_capability("plain_glm"):
        changes = comparisons.deviance_change
        columns = prepend_nan({"Df": tests.df, "Deviance": changes if estimate.firth else changes.clip(0)})
        columns |= _build_residual_columns(result, estimate)
        columns |= prepend_nan(_build_deviance_test_columns(comparisons.statistic, tests, estimate, method))
        labels = ["NULL", *labels]
    elif result.pearson is not None:
        columns = {
            "Sum Sq": np.append(comparisons.statistic, result.pearson),
            "Df": np.append(tests.df, Refit.from_estimate(estimate).dispersion_df),
            "F value": np.append(tests.statistic, np.nan),
            "Pr(>F)": np.append(tests.p, np.nan),
        }
        labels, heading = [*labels, "Residuals"], [*heading, "Error estimate based on Pearson residuals", ""]
    else:
        columns = {
            "Rao" if method == "Rao" else "LR Chisq": tests.statistic,
            "Df": tests.df,
            "Pr(>Chi)": tests.p,
        }
    notes = format_method_notes(estimate, method, tests)
    return Table(pd.DataFrame(columns, labels), title=title, heading=heading, notes=notes, style="anova")


def _build_residual_columns(result: TermTests, estimate: Estimate) -> dict[str, Array]:
    fits = [*(smaller for smaller, _ in result.pairs), Refit.from_estimate(estimate)]
    return {
        "Resid. Df": np.array([estimate.nobs - fit.rank for fit in fits]),
        "Resid. Dev": np.array([fit.deviance for fit in fits]),
    }


def _build_deviance_test_columns(
    unscaled_statistic: Array, tests: HypothesisTests, estimate: Estimate, method: Method
) -> dict[str, Array]:
    """Return the last columns of an analysis of deviance. They omit a statistic that is the deviance."""
    if method == "F":
        return {"F": tests.statistic, "Pr(>F)": tests.p}
    statistics: dict[str, Array] = {method: unscaled_statistic} if method == "Rao" or estimate.firth else {}
    return statistics | {"Pr(>Chi)": tests.p}


def build_model_table(fits: Sequence[FitContext], test: MethodOption | None) -> Table:
    """Return the table that tests each fit against its predecessor."""
    result = compute_model_tests(fits, test)
    estimates, tests, signs = result.estimates, result.tests, result.signs
    largest = max(estimates, key=lambda estimate: estimate.count_parameters())
    columns = {"Resid. Df": np.array([estimate.df_residual for estimate in estimates])}
    has_smooths = any(estimate.encoding.smooths for estimate in estimates)
    notes = [] if has_smooths else format_method_notes(largest, result.method, tests)
    if result.log_likelihoods is not None:
        title, columns = "Likelihood ratio tests", _build_likelihood_columns(result, result.log_likelihoods)
        notes = [REML_NOTE] * result.was_refitted + [BOUNDARY_NOTE] * result.has_boundary_test
    elif (comparisons := result.comparisons) is not None:
        title, columns["Resid. Dev"] = TITLE, np.array([estimate.deviance for estimate in estimates])
        statistic = comparisons.statistic * (signs if result.method == "Rao" else 1)
        columns |= prepend_nan({"Df": tests.df * signs, "Deviance": comparisons.deviance_change * signs})
        columns |= prepend_nan(_build_deviance_test_columns(statistic, tests, largest, result.method))
    else:
        title = "Wald tests"
        columns |= prepend_nan(build_wald_columns(tests, largest) | {"Df": tests.df * signs})
    notes += [SMOOTH_NOTE] * has_smooths
    frame = pd.DataFrame(columns, pd.RangeIndex(1, len(fits) + 1))
    return Table(frame, title=title, heading=_format_model_lines(fits), notes=notes, style="anova")


def _build_likelihood_columns(result: ModelTests, log_likelihoods: Array) -> dict[str, Array]:
    """Return the layout of MASS's anova.negbin for plain GLMs, and otherwise that of lme4."""
    estimates, tests, df = result.estimates, result.tests, result.tests.df * result.signs
    if all(estimate.has_capability("plain_glm") for estimate in estimates):
        columns = {
            "Resid. Df": np.array([e.df_residual for e in estimates]),
            "2 x log-lik.": 2 * log_likelihoods,
        }
        return columns | prepend_nan({"Df": df, "LR stat.": tests.statistic, "Pr(>Chi)": tests.p})
    parameter_counts = np.array([estimate.count_parameters() for estimate in estimates])
    columns = {
        "npar": parameter_counts,
        "AIC": 2 * (parameter_counts - log_likelihoods),
        "logLik": log_likelihoods,
    }
    return columns | prepend_nan({"Chisq": tests.statistic, "Df": df, "Pr(>Chi)": tests.p})


def _format_model_lines(fits: Sequence[FitContext]) -> list[str]:
    shows_family = any(fit.estimate.family.shape_estimated for fit in fits)
    lines = []
    for number, fit in enumerate(fits, 1):
        encoding = fit.estimate.encoding
        parts = [encoding.text, *[fit.estimate.family.name] * shows_family]
        parts += [f"{p.name} {p.build_formula(encoding.formula).text}" for p in encoding.structure.predictors]
        lines.append(f"Model {number}: {', '.join(parts)}")
    return lines
