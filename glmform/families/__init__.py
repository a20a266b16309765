"""Exponential dispersion families, and the quasi families with the same variance functions."""

from glmform.families.base import Family, RowTerms
from glmform.families.beta import Beta, BetaBinomial
from glmform.families.binomial import Binomial
from glmform.families.categorical import Multinomial, Ordinal
from glmform.families.gamma import Gamma
from glmform.families.gaussian import Gaussian
from glmform.families.inverse_gaussian import InverseGaussian
from glmform.families.negative_binomial import NegativeBinomial
from glmform.families.poisson import Poisson
from glmform.families.quasi import Quasi, QuasiBinomial, QuasiPoisson
from glmform.families.table import FAMILIES, deserialize_family, resolve_family
from glmform.families.tweedie import Tweedie
from glmform.links import Interval

__all__ = [
    "FAMILIES",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Family",
    "Gamma",
    "Gaussian",
    "Interval",
    "InverseGaussian",
    "Multinomial",
    "NegativeBinomial",
    "Ordinal",
    "Poisson",
    "Quasi",
    "QuasiBinomial",
    "QuasiPoisson",
    "RowTerms",
    "Tweedie",
    "deserialize_family",
    "resolve_family",
]
