"""Generalised linear models from R's formulas, with R's numbers."""

from glmform.api.fitting import glm
from glmform.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    FormulaError,
    GLMError,
    GLMWarning,
    SeparationWarning,
)
from glmform.families import (
    Beta,
    BetaBinomial,
    Binomial,
    Family,
    Gamma,
    Gaussian,
    InverseGaussian,
    Multinomial,
    NegativeBinomial,
    Ordinal,
    Poisson,
    Quasi,
    QuasiBinomial,
    QuasiPoisson,
    Tweedie,
)
from glmform.fit import Fit
from glmform.links import Interval, Link, Power
from glmform.models.gee import WorkingCorrelation
from glmform.models.regularized import ElasticNet
from glmform.models.survey import SurveyDesign
lazy from glmform.api.comparing import compare
lazy from glmform.api.loading import load
lazy from glmform.api.testing import anova, step
lazy from glmform.api.transforming import BoxCox, boxcox
lazy from glmform.api.validating import cross_validate
lazy from glmform.report.summary import Summary
lazy from glmform.tables import Table

__all__ = [
    "Beta",
    "BetaBinomial",
    "Binomial",
    "BoundaryWarning",
    "BoxCox",
    "ConvergenceWarning",
    "DataError",
    "ElasticNet",
    "Family",
    "Fit",
    "FormulaError",
    "GLMError",
    "GLMWarning",
    "Gamma",
    "Gaussian",
    "Interval",
    "InverseGaussian",
    "Link",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Power",
    "Quasi",
    "QuasiBinomial",
    "QuasiPoisson",
    "SeparationWarning",
    "Summary",
    "SurveyDesign",
    "Table",
    "Tweedie",
    "WorkingCorrelation",
    "anova",
    "boxcox",
    "compare",
    "cross_validate",
    "glm",
    "load",
    "step",
]
