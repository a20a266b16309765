"""Solve sum_c D_c' V_c^-1 (y_c - mu_c) = 0 by Fisher scoring (Liang and Zeger 1986).

With the Pearson residuals r and the rows x mu' / sd both whitened by the working correlation, a step is a
least-squares regression. The correlation is estimated again at each iterate. Coefficients are `origin` plus
`basis` times the coordinates.
"""

import math
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.errors import DataError
from glmform.families import Family
from glmform.links import Link
from glmform.models.clustered_rows import ClusterChunk
from glmform.models.gee.structures import Independence
from glmform.optimize import Iteration, add_arrays, apply_weights
from glmform.optimize.newton import LineSearchResult, NewtonMethod, Status, Step

MAX_STEP_HALVINGS = 30
# A cluster whose leverage is this near 1 has no residual left for the small-sample correction.
MIN_RESIDUAL_FRACTION = 1e-9


class Iterate(NamedTuple):
    """The estimating equations at some coordinates. `objective` is the deviance, which is not minimised."""

    coordinates: Array
    objective: float
    dispersion: float
    parameters: Array
    score: Array
    information: Array


@dataclass
class EstimatingEquations(NewtonMethod[Iterate]):
    """The estimating equations of one model."""

    chunks: MemorySource[ClusterChunk]
    structure: Independence
    family: Family
    link: Link
    origin: Array
    basis: Array
    eta_range: tuple[float, float]
    tol: float
    history: list[Iteration] = field(default_factory=list)
    first_iterate: Iterate | None = None

    def evaluate_iterate(self, coordinates: Array) -> Iterate | None:
        """Return the iterate, or None if some mean is invalid."""
        coef = self.origin + self.basis @ coordinates
        rows = self.chunks.map(lambda chunk: (chunk, *self._standardize_rows(coef, chunk)))
        deviance, squares, row_count, (sums, counts) = rows.map_reduce(self._sum_moments, add_arrays)
        if not math.isfinite(deviance + squares):
            return None
        dispersion = squares / row_count
        parameters = self.structure.estimate_parameters(sums / (dispersion or 1.0), counts)
        gram = rows.map_reduce(
            lambda item: _compute_gram(self._whiten_rows(parameters, *item[:3])), operator.add
        )
        return Iterate(coordinates, deviance, dispersion, parameters, gram[-1, :-1], gram[:-1, :-1])

    def compute_derivatives(self, origin: Iterate, change: Array, max_objective: float) -> Iterate | None:
        return self.evaluate_iterate(origin.coordinates + change)

    def compute_step(self, iterate: Iterate) -> Step:
        change = np.linalg.solve(iterate.information, iterate.score)
        return Step(change, float(change @ iterate.score))

    def check_convergence(self, iterate: Iterate, step: Step) -> Status:
        """Measure the step in the first iterate's standard errors, which a diverging run cannot inflate."""
        self.first_iterate = first = self.first_iterate or iterate
        length = math.sqrt(step.change @ first.information @ step.change / (first.dispersion or 1.0))
        self.history.append(Iteration(iterate.objective, length, 1.0))
        return Status.CONVERGED if length <= self.tol else Status.RUNNING

    def search_line(self, iterate: Iterate, step: Step) -> LineSearchResult[Iterate] | None:
        """The equations have no objective, so a step is halved only to keep the means valid."""
        for step_size in 0.5 ** np.arange(MAX_STEP_HALVINGS):
            if (trial := self.compute_derivatives(iterate, step_size * step.change, math.inf)) is not None:
                self.history[-1] = self.history[-1]._replace(fraction=float(step_size))
                return LineSearchResult(trial, step_size)
        return None

    def compute_meat(self, iterate: Iterate, is_corrected: bool) -> Array:
        """Return the sum over clusters of d d', where d is a cluster's effect on the coordinates."""
        coef, inverse = self.origin + self.basis @ iterate.coordinates, np.linalg.inv(iterate.information)

        def sum_squared_effects(chunk: ClusterChunk) -> Array:
            values = self._whiten_rows(iterate.parameters, chunk, *self._standardize_rows(coef, chunk)[:2])
            scores = np.einsum("jrc,rc->cj", values[:-1], values[-1])
            effects = (
                _solve_leave_one_out(iterate.information, values[:-1], scores)
                if is_corrected
                else scores @ inverse
            )
            return effects.T @ effects

        return self.chunks.map_reduce(sum_squared_effects, np.add)

    @np.errstate(all="ignore")
    def _standardize_rows(self, coef: Array, chunk: ClusterChunk) -> tuple[Array, Array, float]:
        """Return mu' / sd and the Pearson residual of each row, and the deviance."""
        block = chunk.block
        eta = block.compute_linear_predictor(block.matrix.materialize_block(), coef)
        terms = self.family.row_terms(block.y, eta, self.link, False)
        # Both signs follow mu', which leaves the equations unchanged and the residuals' products too.
        scales = np.sqrt(apply_weights(terms.expected, block.weights))
        residuals = np.where(terms.score == 0, 0.0, apply_weights(terms.score, block.weights) / scales)
        is_valid = self.eta_range[0] < eta.min() and eta.max() < self.eta_range[1]
        deviance = float(apply_weights(terms.deviance, block.weights).sum()) if is_valid else math.inf
        return scales.reshape(chunk.shape), residuals.reshape(chunk.shape), deviance

    @np.errstate(all="ignore")
    def _sum_moments(self, item: tuple[ClusterChunk, Array, Array, float]) -> list[Array | float]:
        chunk, _, residuals, deviance = item
        return [
            deviance,
            float(np.square(residuals).sum()),
            residuals.size,
            self.structure.sum_products(chunk, residuals),
        ]

    def _whiten_rows(self, parameters: Array, chunk: ClusterChunk, scales: Array, residuals: Array) -> Array:
        """Return the whitened design columns, followed by the whitened residuals."""
        padded_basis = np.column_stack([self.basis, np.zeros(len(self.basis))])
        values = chunk.block.matrix.materialize_block().multiply_coefficients(padded_basis)
        values = values.reshape(len(values), *chunk.shape)
        values *= scales
        values[-1] = residuals
        return self.structure.whiten_values(chunk, parameters, values)


def _compute_gram(values: Array) -> Array:
    columns = values.reshape(len(values), -1)
    return columns @ columns.T


def _solve_leave_one_out(information: Array, design: Array, scores: Array) -> Array:
    """Return (A - A_c)^-1 u_c for each cluster: the score with Mancl and DeRouen's (2001) residuals."""
    by_cluster = design.transpose(2, 0, 1)
    remaining = information - by_cluster @ by_cluster.mT
    if (
        np.linalg.eigvalsh(remaining).min(initial=np.inf)
        < MIN_RESIDUAL_FRACTION * information.diagonal().mean()
    ):
        raise DataError(
            "correction='mancl_derouen' is undefined, because one cluster alone determines a coefficient. "
            "Merge or drop the level that occurs in only one cluster."
        )
    return np.linalg.solve(remaining, scores[..., None])[..., 0]
