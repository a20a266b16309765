"""The tables of drop1, add1 and step, in R's layouts."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.inference.selection.scope import Scope
from glmform.inference.selection.single_terms import (
    SingleTermTests,
    compute_addition_tests,
    compute_deletion_tests,
)
from glmform.inference.selection.stepwise import Step
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.distributions import HypothesisTests
from glmform.inference.testing.methods import Method, MethodOption, select_term_method
from glmform.models import Estimate
from glmform.report.hypotheses import build_wald_columns, format_method_notes, prepend_nan
from glmform.tables import Table


def build_deletion_table(fit: FitContext, scope: Scope | None, test: MethodOption | None) -> Table:
    """Return the table of `Fit.drop1`."""
    method = select_term_method(test, fit.estimate, "drop1()")
    return _build_table("deletions", compute_deletion_tests(fit, scope, method), fit.estimate, method)


def build_addition_table(fit: FitContext, scope: Scope, test: MethodOption | None) -> Table:
    """Return the table of `Fit.add1`."""
    method = select_term_method(test, fit.estimate, "add1()")
    return _build_table("additions", compute_addition_tests(fit, scope, method), fit.estimate, method)


def _build_table(kind: str, result: SingleTermTests, estimate: Estimate, method: Method) -> Table:
    if result.deviances is None:
        frame = pd.DataFrame(build_wald_columns(result.tests, estimate), result.labels)
    else:
        columns = prepend_nan({"Df": result.tests.df})
        if estimate.has_capability("plain_glm"):
            columns["Deviance"] = result.deviances
        if result.aics is not None:
            columns["AIC"] = result.aics
        columns |= prepend_nan(_build_test_columns(result.tests, estimate, method))
        frame = pd.DataFrame(columns, ["<none>", *result.labels])
    heading, notes = ["Model:", estimate.encoding.text], format_method_notes(estimate, method, result.tests)
    return Table(frame, title=f"Single term {kind}", heading=heading, notes=notes, style="anova")


def _build_test_columns(tests: HypothesisTests, estimate: Estimate, method: Method) -> dict[str, Array]:
    if method == "F":
        return {"F value": tests.statistic, "Pr(>F)": tests.p}
    name, scaled_name = ("Rao score", "scaled Rao sc.") if method == "Rao" else ("LRT", "scaled dev.")
    is_scaled = estimate.has_capability("plain_glm") and not estimate.family.fixed_dispersion
    return {
        scaled_name if is_scaled else name: np.where(tests.df > 0, tests.statistic, 0.0),
        "Pr(>Chi)": tests.p,
    }


def build_path_table(path: Sequence[Step], initial_formula: str, final_formula: str) -> Table:
    """Return the table of `Fit.steps`."""
    changes, df_residual, deviances, criteria = zip(*path, strict=True)
    columns = {
        "Step": changes,
        "Df": np.diff(df_residual, prepend=np.nan),
        "Deviance": abs(np.diff(deviances, prepend=np.nan)),
        "Resid. Df": df_residual,
        "Resid. Dev": deviances,
        "AIC": criteria,
    }
    heading = ["Initial Model:", initial_formula, "", "Final Model:", final_formula, ""]
    frame = pd.DataFrame(columns, pd.RangeIndex(1, len(path) + 1))
    return Table(frame, title="Stepwise Model Path", heading=heading, style="anova")
