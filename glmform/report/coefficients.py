"""The coefficients as a data frame, and the choice between Wald's method and the likelihood for them."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmform.arrays import Array
from glmform.errors import BoundaryWarning, emit_warning, validate_choice
from glmform.inference.combinations import EstimateWithError, has_wald_errors
from glmform.inference.effects.ratios import get_ratio_kind
from glmform.inference.testing.profile import compute_parameter_tests
from glmform.models import GLM, Estimate, compute_p_values
from glmform.models.estimate import validate_level
from glmform.report.estimates import build_frame
from glmform.report.notes import BOUNDARY_NOTE

type IntervalMethod = Literal["wald", "profile"]


class Likelihood(NamedTuple):
    """Access to a fit's likelihood. Both functions raise a `GLMError` unless the fit `has_rows`."""

    has_rows: bool
    get_model: Callable[[], GLM]
    compute_profile_limits: Callable[[float, list[int]], Array]


def uses_profile(estimate: Estimate, likelihood: Likelihood, method: IntervalMethod | None) -> bool:
    """Return whether intervals are to be profiled: on request, and by default on the boundary."""
    validate_choice("method", method, ("wald", "profile", None))
    if method is None:
        return estimate.on_boundary and estimate.converged and likelihood.has_rows
    return method == "profile"


def build_coefficient_frame(
    estimate: Estimate,
    likelihood: Likelihood,
    exponentiate: bool,
    level: float,
    method: IntervalMethod | None,
) -> pd.DataFrame:
    """Return the frame of `Fit.tidy`."""
    validate_choice(
        "exponentiate",
        bool(exponentiate) if isinstance(exponentiate, np.bool_) else exponentiate,
        (True, False),
    )
    validate_level(level)
    if exponentiate:
        get_ratio_kind(estimate)
    is_profile, parameters = uses_profile(estimate, likelihood, method), estimate.parameters
    indices, values = list(range(len(parameters.names))), parameters.estimates
    wald = EstimateWithError(values, np.full(len(values), np.nan), estimate.df_test)
    if has_wald_errors(estimate):
        df = estimate.compute_degrees_of_freedom(sparse.eye_array(len(values), format="csr"))
        wald = EstimateWithError(values, estimate.compute_standard_errors(), df)
    lower, upper = (
        likelihood.compute_profile_limits(level, indices).T if is_profile else wald.compute_interval(level)
    )
    statistics = np.where(estimate.is_basis_coefficient, np.nan, wald.statistic)
    if estimate.on_boundary and is_profile:
        statistics, _ = compute_parameter_tests(likelihood.get_model(), estimate, indices)
    elif estimate.on_boundary:
        emit_warning(BoundaryWarning(f"{BOUNDARY_NOTE} They are NaN; method='profile' uses the likelihood."))
    if exponentiate:
        with np.errstate(all="ignore"):
            values, lower, upper = np.exp([values, lower, upper])
    columns = {
        "estimate": values,
        "se": wald.se,
        "statistic": statistics,
        "p": compute_p_values(statistics, wald.df),
    }
    frame = build_frame(estimate, [("term", parameters.names)], columns | {"lower": lower, "upper": upper})
    if estimate.on_boundary:
        frame.attrs["notes"] = [BOUNDARY_NOTE]
    return frame
