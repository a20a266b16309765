"""The population-averaged model: means integrated over the distribution of the random effects.

A row's random part z'b is normal with the variance |F'z|^2, where F F' is the effects' covariance. Each entry
of F'z is linear in the columns z, so it is treated as a further linear predictor with the entries of F as its
parameters. Averages and the delta method then include the random slopes and the uncertainty of F.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from glmform.arrays import Array
from glmform.design import Matrix
from glmform.errors import GLMError
from glmform.models.distribution import ResponseDistribution
from glmform.models.estimate import Estimate
from glmform.models.mixed.design import FactorDesign
from glmform.models.mixed.factors import FactorEstimate
from glmform.models.parameters import ParameterTable
from glmform.models.predictor import Predictor
from glmform.models.protocols import Capability
from glmform.optimize import Block, Covariance

# The trapezoidal rule converges geometrically (Trefethen and Weideman 2014). With this spacing in the
# predictor, and this range in standard deviations, its relative error is about 1e-8.
NODE_SPACING = 0.5
NODE_RANGE = 6.5
MAX_DEVIATION = 30


class IntegratedDistribution(ResponseDistribution):
    """The means of `base` when its first predictor is normal.

    The predictors after the first `predictor_count` have the standard deviation as their norm.
    """

    def __init__(self, base: ResponseDistribution, predictor_count: int) -> None:
        self.base, self.predictor_count = base, predictor_count
        self.outcomes, self.is_proportion = base.outcomes, base.is_proportion

    def compute_means(self, eta: Array) -> Array:
        return np.asarray(
            sum(weight * self.base.compute_means(shifted) for _, weight, shifted in self._iter_nodes(eta))
        )

    def compute_mean_gradients(self, eta: Array) -> Array:
        gradients = np.zeros((len(self.outcomes or [None]), len(eta), eta.shape[1]))
        by_deviation, loadings = np.zeros_like(gradients[:, :1]), eta[self.predictor_count :]
        for node, weight, shifted in self._iter_nodes(eta):
            weighted = weight * np.where(np.isinf(shifted), 0.0, self.base.compute_mean_gradients(shifted))
            gradients[:, : self.predictor_count] += weighted
            by_deviation += node * weighted[:, :1]
        directions = np.where(loadings == 0, 0.0, loadings / np.linalg.norm(loadings, axis=0))
        gradients[:, self.predictor_count :] = by_deviation * directions
        return gradients

    def _iter_nodes(self, eta: Array) -> Iterator[tuple[float, float, Array]]:
        deviations = np.linalg.norm(eta[self.predictor_count :], axis=0)
        scale = math.ceil(min(np.nanmax(deviations, initial=1), MAX_DEVIATION))
        # Under a log link the integrand peaks `scale` standard deviations from 0.
        count = math.ceil((NODE_RANGE + scale * (not self.is_proportion)) * scale / NODE_SPACING)
        nodes = np.arange(-count, count + 1) * NODE_SPACING / scale
        weights = np.exp(-(nodes**2) / 2)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            shifted = eta[: self.predictor_count].copy()
            shifted[0] += node * deviations
            yield node, weight, shifted


@dataclass(eq=False, kw_only=True)
class PopulationEstimate(Estimate):
    """A mixed model whose design has the random effects' columns after its own. It serves averages only."""

    conditional: Estimate
    table: ParameterTable = field(repr=False)

    description: ClassVar[str] = "a model with random effects"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(["covariance"])

    @cached_property
    def parameters(self) -> ParameterTable:
        return self.table

    @property
    def distribution(self) -> ResponseDistribution:
        return IntegratedDistribution(
            self.conditional.distribution, self.conditional.parameters.predictor_count
        )

    @property
    def group_columns(self) -> tuple[str, ...]:
        return self.conditional.group_columns

    @property
    def null_space_sketches(self) -> list[Array]:
        return list(map(self._pad_rows, self.conditional.null_space_sketches))

    def compute_predictors(self, block: Block, matrix: Matrix, *, is_fitted: bool = False) -> Array:
        eta = matrix.multiply_coefficients(self.table.coefficient_matrix)
        if block.offset is not None:
            eta[0] += block.offset
        is_known = np.zeros(block.size, dtype=bool)
        if (separation := self.separation) is not None:
            for index in range(self.conditional.parameters.predictor_count):
                sketch, direction = (
                    self.table.gather_columns(self._pad_rows(vectors), index)
                    for vectors in (separation.probes, separation.direction)
                )
                predictor = Predictor(
                    np.empty(0), replace(separation, probes=sketch, direction=direction), self.eta_range
                )
                eta[index] = predictor.apply_separation_limits(eta[index], matrix)
            is_known = np.isinf(eta).any(axis=0)
        return np.where(is_known | self.is_estimable(matrix), eta, np.nan)

    def _pad_rows(self, array: Array) -> Array:
        return np.concatenate([array, np.zeros((len(self.table.names) - len(array), *array.shape[1:]))])


def build_population_estimate(
    estimate: Estimate, designs: list[FactorDesign], factors: tuple[FactorEstimate, ...]
) -> PopulationEstimate:
    """Extend `estimate` by a predictor for each column of each factor's root."""
    with np.errstate(all="ignore"):
        bounds = np.array([bound for bound in estimate.eta_range if math.isfinite(bound)])
        if not np.isfinite(estimate.link.inverse(bounds)).all():
            raise GLMError(
                f"Under the {estimate.link.name} link the mean over normal random effects does not exist. "
                "Use emmeans(), which holds them at 0, or the log link."
            )
    table, encoding = estimate.parameters, estimate.encoding
    names = tuple(name for design in designs for name in design.names)
    start, parameter_count = len(table.coefficient_matrix), len(table.names)
    indices = np.full((len(names), start + len(names)), -1)
    position = 0
    for factor in factors:
        part = slice(position, position + len(factor.root))
        indices[:, start:][part, part] = (
            parameter_count + np.arange(factor.root.size).reshape(factor.root.shape).T
        )
        position, parameter_count = part.stop, parameter_count + factor.root.size
    roots = np.concatenate([factor.root.ravel() for factor in factors])
    values = np.concatenate([table.values, roots])
    extended = ParameterTable(
        table.names + ("",) * len(roots),
        values,
        np.concatenate([table.estimates, roots]),
        table.term_indices,
        np.concatenate(
            [np.pad(table.column_indices, ((0, 0), (0, len(names))), constant_values=-1), indices]
        ),
        np.hstack(
            [
                np.pad(table.coefficient_matrix, ((0, len(names)), (0, 0))),
                (values[indices] * (indices >= 0)).T,
            ]
        ),
    )
    errors = [f.root_sensitivities.reshape(f.root.size, f.root_sensitivities.shape[2]) for f in factors]
    terms = encoding.terms + tuple(term for design in designs for term in design.terms)
    state: dict[str, Any] = {entry.name: getattr(estimate, entry.name) for entry in fields(Estimate)} | {
        "encoding": replace(encoding, terms=terms, column_names=encoding.column_names + names),
        "covariance": Covariance.from_root(np.concatenate([estimate.covariance.root, *errors])),
        "df_override": estimate.df_test,
    }
    return PopulationEstimate(**state, conditional=estimate, table=extended)
