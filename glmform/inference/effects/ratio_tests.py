"""Tests for tables of ratios: that a term's ratios are all 1."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from glmform.arrays import Array
from glmform.inference.effects.ratios import TermContrasts
from glmform.inference.testing.methods import select_method, warn_if_not_converged
from glmform.inference.testing.refitters import build_refitter
from glmform.inference.testing.smooths import compute_term_test
from glmform.inference.testing.wald import compute_wald_statistic
from glmform.models import GLM, Estimate


def compute_wald_term_test(estimate: Estimate, term: TermContrasts) -> tuple[float, float]:
    """Return the degrees of freedom and the p-value of the joint Wald test of the estimable ratios."""
    if smooth_test := compute_term_test(estimate, term.label):
        return smooth_test.reference_df, smooth_test.p
    jacobian = term.log_ratios.jacobian[term.compared]
    is_estimable = estimate.find_estimable_rows(jacobian)
    if estimate.on_boundary or (estimate.has_separation and not is_estimable.all()):
        return len(is_estimable), math.nan
    rows = jacobian[np.flatnonzero(is_estimable)]
    if len(used := np.unique(rows.indices)) < rows.shape[0]:
        # A few chosen contrasts give a factor fewer coefficients than it has ratios.
        rows = sparse.eye_array(rows.shape[1], format="csr")[used]
    if not (df := rows.shape[0]):
        return 0, math.nan
    statistic = compute_wald_statistic(estimate, rows)
    if math.isinf(denominator_df := estimate.compute_joint_degrees_of_freedom(rows)):
        return df, float(special.chdtrc(df, statistic))
    return df, float(special.fdtrc(df, denominator_df, statistic / df))


def compute_likelihood_term_tests(model: GLM, estimate: Estimate, terms: Sequence[TermContrasts]) -> Array:
    """Return a row of degrees of freedom and p-value for each term, from refitting without its columns."""
    if not estimate.has_capability("plain_glm"):
        full = model.refit_maximum_likelihood(estimate)
        fits = [
            model.refit_restricted(full, dict.fromkeys(term.log_ratios.jacobian.indices.tolist(), 0.0))
            for term in terms
        ]
        warn_if_not_converged(fit.converged for fit in fits)
        df = np.array([full.rank - fit.rank for fit in fits])
        statistics = 2 * (model.compute_log_likelihood(full) - np.array([fit.log_likelihood for fit in fits]))
        return np.column_stack([df, special.chdtrc(df, statistics.clip(0))])
    method, refitter = select_method(None, estimate, "ratios()"), build_refitter(model, estimate)
    pairs = [(refit, refitter.current) for refit in refitter.drop_terms([[term.label] for term in terms])]
    denominator_df = estimate.df_test if method == "F" else None
    tests = refitter.compare_refits(pairs, method).compute_tests(refitter.dispersion, denominator_df)
    return np.column_stack([tests.df, tests.p])
