"""The Python fitters, each with its best settings.

A fitter takes a workload and its pandas frame, does what is not timed (imports, and putting the data in
the fitter's own kind of frame), and returns two functions: the timed one, which ends with coefficients
and standard errors, and one that reads the deviance from its result. NotImplementedError means that the
package has no such model.
"""

import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
from scipy.special import entr

from benchmarks.workloads import CONTAINERS, Workload

Fitter = tuple[Callable[[], Any], Callable[[Any], float]]

LINK_POWERS = {"identity": 1, "sqrt": 0.5, "inverse": -1, "1/mu^2": -2}


def glmform(workload: Workload, data: pd.DataFrame) -> Fitter:
    """Default settings."""
    import glmform  # noqa: F401 (so that importing is no part of the first fit's time or memory)

    frame = CONTAINERS[workload.container](data)

    def run() -> Any:
        fit = workload.fit(frame)
        return fit, fit.coef, fit.se

    return run, lambda result: result[0].deviance


def glum(workload: Workload, data: pd.DataFrame) -> Fitter:
    """Categorical columns and no formula where the terms allow; the covariance from the fit's own matrix."""
    from glum import GeneralizedLinearRegressor

    plain = set(workload.terms) <= set(data.columns)
    formula = None if plain else format_python_formula(workload).removeprefix("y ~ ")
    settings = {
        "family": get_glum_family(workload),
        "link": get_glum_link(workload),
        "formula": formula,
        "gradient_tol": workload.glum_tol,
    }
    has_missing_values, text = data.isna().any(axis=None), list(data.select_dtypes("str"))

    def run() -> Any:
        rows = data.dropna() if has_missing_values else data
        rows = rows.astype(dict.fromkeys(text, "category")) if text else rows
        x, extras = (
            rows[list(workload.terms)] if plain else rows,
            build_row_arguments(workload, rows, "sample_weight"),
        )
        model = GeneralizedLinearRegressor(alpha=0, drop_first=True, robust=False, **settings)
        model.fit(x, rows["y"], store_covariance_matrix=True, **extras)
        return model, x, rows["y"].to_numpy(), extras, model.std_errors()

    def deviance(result: Any) -> float:
        model, x, y, extras, _ = result
        mu = model.predict(x, offset=extras["offset"])
        # Its binomial deviance leaves out the saturated model's term, which is zero only for 0/1 data.
        saturated = -2 * np.sum(entr(y) + entr(1 - y)) if workload.family == "quasibinomial" else 0
        return model.family_instance.deviance(y, mu, sample_weight=extras["sample_weight"]) + saturated

    return run, deviance


def get_glum_family(workload: Workload) -> str:
    """glum's name for the family; it always estimates the dispersion, as a quasi family does."""
    require_given_theta(workload)
    name = workload.family.removeprefix("quasi").replace("_", ".")
    if workload.family == "negative_binomial":
        return f"{name} ({1 / workload.shape})"
    return name if workload.shape is None else f"{name} ({workload.shape})"


def get_glum_link(workload: Workload) -> str:
    """glum's name for the link; its `tweedie (p)` is the power 1 - p."""
    if workload.link in ("probit", "sqrt"):
        raise NotImplementedError("no such link")
    return f"tweedie ({1 - LINK_POWERS[workload.link]})" if workload.link in LINK_POWERS else workload.link


def rustystats(workload: Workload, data: pd.DataFrame) -> Fitter:
    """A Polars frame and a ready dictionary of terms, since it has no formulas."""
    from rustystats import glm_dict

    if workload.family == "inverse_gaussian" or workload.link not in ("identity", "log", "logit"):
        raise NotImplementedError("no such family or link")
    settings = build_rustystats_terms(workload, data) | {"family": workload.family, "link": workload.link}
    if workload.family == "negative_binomial":
        settings |= {"family": "negbinomial", "theta": workload.shape or "estimate"}
    if workload.family == "tweedie":
        settings |= {"var_power": workload.shape}
    frame, has_missing_values = pl.from_pandas(data), data.isna().any(axis=None)

    def run() -> Any:
        rows = frame.drop_nulls() if has_missing_values else frame
        fit = glm_dict("y", data=rows, weights=workload.weights, exposure=workload.exposure, **settings).fit()
        return fit, fit.params, fit.bse()

    return run, lambda result: result[0].deviance


def build_rustystats_terms(workload: Workload, data: pd.DataFrame) -> dict[str, Any]:
    """The `terms` and `interactions` arguments of `glm_dict`."""

    def entry(part: str) -> tuple[str, dict[str, Any]]:
        if spline := re.fullmatch(r"(bs|ns)\((\w+), df=(\d+)\)", part):
            # As many columns as R's (its df counts the constant). They span other curves, even from R's
            # knots, so the deviance differs.
            return spline[2], {"type": spline[1], "df": int(spline[3]) + 1}
        return part, {"type": "linear" if data[part].dtype == float else "categorical"}

    products = [dict(map(entry, term.split(":"))) for term in workload.terms if ":" in term]
    return {
        "terms": dict(entry(term) for term in workload.terms if ":" not in term),
        "interactions": [product | {"include_main": False} for product in products],
    }


def statsmodels(workload: Workload, data: pd.DataFrame) -> Fitter:
    """Its formula interface with default settings."""
    from statsmodels.formula.api import glm

    sys.setrecursionlimit(10_000)  # patsy recurses on each term
    family, formula = build_statsmodels_family(workload), format_python_formula(workload)

    def run() -> Any:
        fit = glm(formula, data, family=family, **build_row_arguments(workload, data, "var_weights")).fit()
        return fit, fit.params, fit.bse

    return run, lambda result: result[0].deviance


def build_statsmodels_family(workload: Workload) -> Any:
    """statsmodels' object for the family and link."""
    from statsmodels.genmod import families
    from statsmodels.genmod.families import links

    require_given_theta(workload)
    named = {"log": links.Log, "logit": links.Logit, "probit": links.Probit, "cloglog": links.CLogLog}
    link = named[workload.link]() if workload.link in named else links.Power(LINK_POWERS[workload.link])
    if workload.family == "negative_binomial":
        return families.NegativeBinomial(link, alpha=1 / workload.shape)
    if workload.family == "tweedie":
        return families.Tweedie(link, var_power=workload.shape)
    name = workload.family.removeprefix("quasi").title().replace("_", "")
    return getattr(families, name)(link, check_link=False)


def format_python_formula(workload: Workload) -> str:
    """The formula without its offset, for patsy and formulaic, whose centred `cr` spans R's `ns`."""
    return "y ~ " + re.sub(r"ns\((.*?)\)", r"cr(\1, constraints='center')", " + ".join(workload.terms))


def build_row_arguments(workload: Workload, data: pd.DataFrame, weights_name: str) -> dict[str, Any]:
    """The offset and the weights as arrays."""
    return {
        "offset": np.log(data[workload.exposure].to_numpy()) if workload.exposure else None,
        weights_name: data[workload.weights].to_numpy() if workload.weights else None,
    }


def require_given_theta(workload: Workload) -> None:
    """Refuse a negative binomial model whose theta must be estimated."""
    if workload.family == "negative_binomial" and workload.shape is None:
        raise NotImplementedError("its GLM does not estimate theta")


FITTERS = {fitter.__name__: fitter for fitter in (glmform, glum, rustystats, statsmodels)}
