"""`glm`, which fits every class of model."""

from collections.abc import Mapping
from typing import Any, Literal

from glmform.families import Family
from glmform.fit import Fit
from glmform.links import Link
from glmform.models.call import Call
from glmform.models.gee import WorkingCorrelation
from glmform.models.regularized import ElasticNet, PenaltyName
from glmform.models.survey import SurveyDesign


def glm(
    formula: str,
    data: Any,
    family: str | Family = "gaussian",
    *,
    link: str | Link | None = None,
    weights: Any = None,
    frequencies: Any = None,
    offset: Any = None,
    subset: Any = None,
    na_action: Literal["omit", "raise"] = "omit",
    contrasts: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    start: Any = None,
    method: Literal["ml", "reml", "firth"] | None = None,
    quadrature_points: int = 1,
    penalty: PenaltyName | ElasticNet | None = None,
    zero_inflation: str | None = None,
    hurdle: str | None = None,
    dispersion_formula: str | None = None,
    correlation: WorkingCorrelation | None = None,
    design: SurveyDesign | None = None,
    max_iter: int = 100,
    tol: float = 1e-6,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a generalised linear model from an R formula.

    `weights`, `frequencies`, `offset` and `subset` each take a column's name, an expression in the
    formula language, an array, or a Series that is matched by index.

    Args:
        formula: the model, such as `"births ~ offset(log(pop)) + x1"`.
        data: a pandas or Polars frame, an Arrow table or a dict of columns. Beyond memory: the path of a
            Parquet file, directory or glob, a Polars `LazyFrame`, or a Dask frame.
        family: "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasipoisson",
            "quasibinomial", "negative_binomial", "tweedie", "ordinal", "multinomial", "beta" or
            "beta_binomial"; R's spelling, as `"Gamma(log)"`; or a `Family`.
        link: "identity", "log", "logit", "probit", "cloglog", "loglog", "cauchit", "inverse", "1/mu^2",
            "sqrt", or a `Link`. By default the canonical link, or the log for negative binomial and Tweedie.
        weights: prior weights w, so that a row's dispersion is phi / w. Zero leaves a row out of the fit.
        frequencies: how many identical rows each row stands for.
        offset: a known part of the linear predictor, added to any `offset()` in the formula.
        subset: which rows to use.
        na_action: "omit" drops rows with a missing value, and the summary counts them; "raise" rejects them.
        contrasts: for some factors, "treatment", "sum", "helmert", "poly", "SAS" or a matrix.
        context: further names for the formula: values, and your own functions.
        start: starting coefficients, in order or by name. Used if they fit better than glmform's own.
        method: "ml" for maximum likelihood, "reml" for restricted maximum likelihood, or "firth" for the
            likelihood penalised by Jeffreys' prior. The default is "reml" for a linear mixed model and for
            a model with a smooth, and otherwise "ml".
        quadrature_points: 1 for Laplace's approximation; more for adaptive Gauss-Hermite quadrature over
            one scalar random effect.
        penalty: "lasso", "ridge", "elastic_net" or an `ElasticNet`.
        zero_inflation: a formula such as `"~ z"` for the logit of a structural zero.
        hurdle: a formula for the logit of a response above zero.
        dispersion_formula: a formula for the log of the dispersion, of theta, or of the beta's precision.
        correlation: a `WorkingCorrelation`, for generalised estimating equations.
        design: a `SurveyDesign`, for design-based inference.
        max_iter: the maximum number of iterations.
        tol: the iterations stop when a Newton step is shorter than this many standard errors.
        threads: how many threads to use; by default, one for each CPU. The result does not depend on it.
        progress: whether to show a progress bar; by default, for long work in a terminal or notebook.

    Returns:
        The fitted model.

    Raises:
        FormulaError: the formula cannot be read, or names something unknown.
        DataError: the data does not suit the model.
        GLMError: any other argument is invalid.

    Examples:
        >>> from glmform import glm
        >>> fit = glm("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 2, 4, 8]}, "poisson")
        >>> round(float(fit.coef["x"]), 3)
        0.693
    """
    call = Call(
        formula, data, family, link, weights, frequencies, offset, subset, na_action, contrasts, context,
        start, method, max_iter, tol, threads, progress, quadrature_points, penalty, zero_inflation, hurdle,
        dispersion_formula, correlation, design,
    )  # fmt: skip
    return Fit._from_call(call)
