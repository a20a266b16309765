"""The table of the tests of proportional odds."""

from typing import cast

import numpy as np
import pandas as pd

from glmform.inference.testing.distributions import compute_chi_square_tests
from glmform.models import GLM, Estimate
from glmform.models.multi_predictor import MultiPredictorModel
from glmform.models.multi_predictor.proportional_odds import compute_proportional_odds_test
from glmform.tables import Table

ALL_TERMS = "<all>"


def build_proportional_odds_table(model: GLM, estimate: Estimate) -> Table:
    """Return the test of all the terms together, and then of each term."""
    labels, ordinal_model = list(estimate.encoding.term_columns), cast(MultiPredictorModel, model)
    tests = [compute_proportional_odds_test(ordinal_model, estimate, [label]) for label in labels]
    overall = compute_proportional_odds_test(ordinal_model, estimate, labels) if len(labels) > 1 else tests[0]
    log_likelihood, df, statistic = np.array([overall, *tests]).T
    results = compute_chi_square_tests(statistic, df)
    columns = {"Df": df, "logLik": log_likelihood, "LRT": results.statistic, "Pr(>Chi)": results.p}
    notes = [
        "Each row lets its terms have other slopes at each threshold. A small p-value favours that model."
    ]
    if np.isnan(statistic).any():
        notes.append("A row is empty if that model did not converge, as with categories of very few rows.")
    title = "Test of proportional odds" if estimate.link.name == "logit" else "Test of equal slopes"
    return Table(pd.DataFrame(columns, [ALL_TERMS, *labels]), title=title, notes=notes, style="anova")
