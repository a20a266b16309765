"""The likelihood and the parameters that a family and a set of formulas define."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from glmform.arrays import Array
from glmform.families import Beta, BetaBinomial, Family, Multinomial, NegativeBinomial, Ordinal, Poisson
from glmform.formula import Encoding
from glmform.formula.coding import code_terms
from glmform.likelihoods.beta import BetaBinomialLikelihood, BetaLikelihood
from glmform.likelihoods.counts import CountLikelihood
from glmform.likelihoods.dispersion import build_dispersion_likelihood
from glmform.likelihoods.hurdle import HurdleLikelihood
from glmform.likelihoods.multi_predictor import MultiPredictorLikelihood
from glmform.likelihoods.multinomial import MultinomialLikelihood
from glmform.likelihoods.ordinal import OrdinalLikelihood
from glmform.likelihoods.zero_inflated import ZeroInflatedLikelihood
from glmform.links import Link

type ZeroModel = Literal["zero_inflation", "hurdle"]


@dataclass(frozen=True, eq=False)
class ParameterMap:
    """How P parameters make K linear predictors from the p design columns.

    Attributes:
        names: each parameter's name.
        predictor_names: "mean", "zero", "dispersion", "power", "threshold" or "category" for each predictor.
        column_indices: K by p, as in `ParameterTable`.
        offsets: p by K, with 1 in the columns that are offsets of a further predictor.
        term_indices: the parameters of each term.
    """

    names: tuple[str, ...]
    predictor_names: tuple[str, ...]
    column_indices: Array
    offsets: Array
    term_indices: dict[str, Array]

    def to_matrix(self, values: Array) -> Array:
        """Return the p by K coefficients of the design columns, without the offsets."""
        return np.append(values, 0.0)[self.column_indices.T]

    def get_parameters(self, predictor: int) -> Array:
        """Return the indices of one predictor's parameters."""
        indices = self.column_indices[predictor]
        return indices[indices >= 0]

    def find_parameters(self, predictor_name: str) -> Array:
        """Return the indices of the parameters of all the predictors with this name."""
        indices = self.column_indices[np.array(self.predictor_names) == predictor_name]
        return indices[indices >= 0]


def build_likelihood(
    encoding: Encoding, family: Family, link: Link, zero_model: ZeroModel | None
) -> MultiPredictorLikelihood:
    """Return the likelihood whose predictors are those of `build_parameter_map`."""
    likelihood: MultiPredictorLikelihood
    match family:
        case Ordinal():
            return OrdinalLikelihood(link, len(encoding.response_levels or ()))
        case Multinomial():
            return MultinomialLikelihood(len(encoding.response_levels or ()))
        case Poisson():
            likelihood = CountLikelihood(link, math.inf)
        case NegativeBinomial():
            is_estimated = any(part.name == "dispersion" for part in encoding.structure.predictors)
            likelihood = CountLikelihood(link, None if is_estimated else family.theta)
        case Beta():
            likelihood = BetaLikelihood(link)
        case BetaBinomial():
            likelihood = BetaBinomialLikelihood(link)
        case _:
            likelihood = build_dispersion_likelihood(family, link)
    if zero_model is None:
        return likelihood
    return (HurdleLikelihood if zero_model == "hurdle" else ZeroInflatedLikelihood)(likelihood)


def build_parameter_map(encoding: Encoding, family: Family) -> ParameterMap:
    """Assign the parameters to design columns and predictors."""
    if isinstance(family, Ordinal):
        return _map_ordinal_parameters(encoding)
    if isinstance(family, Multinomial):
        return _map_multinomial_parameters(encoding)
    return _map_formula_parameters(encoding)


def _map_ordinal_parameters(encoding: Encoding) -> ParameterMap:
    """The thresholds come first, and replace the intercept."""
    thresholds = [f"{lower}|{upper}" for lower, upper in pairwise(encoding.response_levels or ())]
    count, width = len(thresholds), len(encoding.column_names)
    indices = np.full((count + 1, width), -1)
    indices[0, 1:], indices[1:, 0] = count + np.arange(width - 1), np.arange(count)
    names = (*thresholds, *encoding.column_names[1:])
    return _build_map(encoding, names, ("mean", *["threshold"] * count), indices)


def _map_multinomial_parameters(encoding: Encoding) -> ParameterMap:
    levels = (encoding.response_levels or ())[1:]
    names = tuple(f"{level}:{column}" for level in levels for column in encoding.column_names)
    indices = np.arange(len(names)).reshape(len(levels), len(encoding.column_names))
    return _build_map(encoding, names, ("category",) * len(levels), indices)


def _map_formula_parameters(encoding: Encoding) -> ParameterMap:
    """Each formula has its own columns, which `code_model` appends to the main ones with its offsets last."""
    parts, stop = encoding.structure.predictors, len(encoding.column_names)
    predictors, is_offset = np.zeros(stop, dtype=np.intp), np.zeros(stop, dtype=bool)
    for predictor, part in reversed(list(enumerate(parts, start=1))):
        width = len(code_terms(part.build_formula(encoding.formula), encoding.variables).column_names)
        start = stop - width - len(part.offsets)
        predictors[start:stop], is_offset[start + width : stop], stop = predictor, True, start
    is_member = predictors == np.arange(len(parts) + 1)[:, None]
    indices = np.where(is_member & ~is_offset, np.cumsum(~is_offset) - 1, -1)
    names = tuple(name for name, skip in zip(encoding.column_names, is_offset, strict=True) if not skip)
    parameter_map = _build_map(encoding, names, ("mean", *(part.name for part in parts)), indices)
    parameter_map.offsets[:] = (is_member & is_offset).T
    return parameter_map


def _build_map(
    encoding: Encoding, names: tuple[str, ...], predictor_names: tuple[str, ...], indices: Array
) -> ParameterMap:
    by_term = {label: indices[:, r.start : r.stop] for label, r in encoding.term_columns.items()}
    term_indices = {label: values[values >= 0] for label, values in by_term.items()}
    return ParameterMap(names, predictor_names, indices, np.zeros(indices.T.shape), term_indices)
