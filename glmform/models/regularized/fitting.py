"""From a model and its unpenalised fit to the penalised estimate."""

import math
from dataclasses import dataclass
from functools import partial
from operator import add
from typing import Any

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source
from glmform.families import Family
from glmform.likelihoods import FamilyLikelihood
from glmform.models.estimate import Estimate
from glmform.models.folds import Folds
from glmform.models.model import Model
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.regularized.blocks import FoldBlock, build_fold_blocks, compute_centers
from glmform.models.regularized.estimate import (
    FittedPenalty,
    RegularizationPath,
    RegularizedCategoricalEstimate,
    RegularizedEstimate,
)
from glmform.models.regularized.objective import RowLoss
from glmform.models.regularized.options import ElasticNet
from glmform.models.regularized.path import (
    CrossValidation,
    compute_path_deviances,
    fit_fold,
    run_fold_tasks,
    select_strengths,
)
from glmform.models.regularized.problem import PathProblem
from glmform.models.regularized.training import PathPoint, TrainingSet
from glmform.optimize import Covariance, ResponseTotals, Solution
from glmform.optimize.active_set import SparseModel, compute_effective_df
from glmform.optimize.domain import build_mean_domain

MAX_STORED_PATH_PARAMETERS = 1_000


@dataclass(eq=False)
class PathFitter:
    """Fits paths to one model's rows.

    Attributes:
        null: the fit of the unpenalised columns alone.
        is_penalized: a mask of the design columns.
        column_indices: K by p, as in `ParameterTable`.
    """

    model: Model
    null: Estimate
    is_penalized: Array
    column_indices: Array
    folds: Folds | None

    def __post_init__(self) -> None:
        model = self.model
        has_intercept = model.layout.terms[:1] == ((),)
        self._centers = compute_centers(model) if has_intercept else np.zeros(model.layout.width)
        self._blocks = build_fold_blocks(model, self._centers, self.folds, len(self.column_indices))

    def fit_path(self, family: Family, options: ElasticNet, cross_validate: bool) -> RegularizedEstimate:
        """Fit the path under a family whose auxiliary parameter is known, and refine the chosen solution."""
        problem = self._build_problem(family, options)
        training = TrainingSet(problem, self._blocks)
        null = training.solve_null_model(True)
        strengths = select_strengths(training, null)

        def fit_all_rows(blocks: Source[FoldBlock]) -> tuple[list[PathPoint], Array]:
            shared = training if blocks is self._blocks else TrainingSet(problem, blocks)
            points = list(shared.iter_path(null, strengths))
            return points, compute_path_deviances(shared, points, blocks)

        folds = range(self.folds.fold_count if self.folds and cross_validate else 0)
        tasks: list[Any] = [fit_all_rows, *(partial(fit_fold, problem, strengths, fold) for fold in folds)]
        entry_count = problem.totals.rows * len(problem.layout.dense_columns)
        (points, deviances), *results = run_fold_tasks(self._blocks, tasks, entry_count)
        validation = CrossValidation.from_folds(results) if results else None
        index = validation.select_index(options.rule) if validation and len(strengths) > 1 else 0
        if strengths[index] < null.strength:
            points[index] = training.solve_strength(points[index].strength, [points[index].coef], True)
        final = training.evaluate_point(points[index])
        deviances[index] = final.deviance
        path = self._build_path(training, points, deviances, validation)
        return self._build_estimate(training, points[index], final, path, family)

    def _build_problem(self, family: Family, options: ElasticNet) -> PathProblem:
        model, null, is_unpenalized = self.model, self.null, ~self.is_penalized
        totals, is_free = model.response_summary.totals, self.column_indices >= 0
        is_free[:, is_unpenalized] &= ~np.append(null.aliased, True)[null.parameters.column_indices]
        start = np.zeros(is_free.T.shape)
        start[is_unpenalized] = null.parameters.coefficient_matrix
        term_indices = np.zeros(len(start), dtype=np.intp)
        for index, columns in enumerate(model.encoding.term_columns.values(), 1):
            term_indices[columns.start : columns.stop] = index
        if isinstance(null, MultiPredictorEstimate):
            loss, scales = (
                RowLoss(null.likelihood, uses_observed_information=False),
                (totals.total_weight, 0.0),
            )
        else:
            loss, scales = _build_family_loss(FamilyLikelihood(family, model.link), totals, null.deviance)
        return PathProblem(
            model.layout, loss, options, model.settings, totals, is_free, self.is_penalized, term_indices,
            self._shift_intercepts(start, 1), *scales,
        )  # fmt: skip

    def _shift_intercepts(self, coefficients: Array, sign: int) -> Array:
        """Convert p by K coefficients to those of the centred columns (`sign` 1), or back (-1)."""
        shifted, shifts = coefficients.copy(), sign * self._centers @ coefficients
        if (self.column_indices[0, :1] >= 0).all():
            shifted[:1] += shifts
        else:  # An ordinal model has threshold - x'b.
            shifted[0, 1:] -= shifts[0]
        return shifted

    def _build_path(
        self,
        training: TrainingSet,
        points: list[PathPoint],
        deviances: Array,
        validation: CrossValidation | None,
    ) -> RegularizationPath:
        mapping = training.standardization
        slopes = np.flatnonzero(training.problem.term_indices[mapping.columns])
        coefficients = np.array([point.coef[slopes] for point in points])
        coefficients *= (training.deviations[mapping.columns] / mapping.scales)[slopes]
        sizes = abs(coefficients).max(axis=0)
        kept = np.sort(np.argsort(-sizes)[: min(np.count_nonzero(sizes), MAX_STORED_PATH_PARAMETERS)])
        return RegularizationPath(
            np.array([point.strength for point in points]),
            np.count_nonzero(coefficients, axis=1),
            deviances,
            self.column_indices[mapping.predictors, mapping.columns][slopes[kept]],
            coefficients[:, kept],
            validation,
        )

    def _build_estimate(
        self,
        training: TrainingSet,
        point: PathPoint,
        final: SparseModel,
        path: RegularizationPath,
        family: Family,
    ) -> RegularizedEstimate:
        model, problem, null = self.model, training.problem, self.null
        centered, penalty = (
            training.standardization.scatter_coefficients(point.coef),
            training.build_penalty(point.strength),
        )
        is_parameter = self.column_indices >= 0
        values = np.zeros(np.count_nonzero(is_parameter))
        values[self.column_indices[is_parameter]] = self._shift_intercepts(centered, -1).T[is_parameter] + 0.0
        effective_df = compute_effective_df(final.information.matrix, penalty, point.coef)
        nobs, pearson, dispersion = problem.totals.observations, math.nan, 1.0
        if not family.fixed_dispersion:
            pearson = self._blocks.map_reduce(
                partial(_sum_pearson, FamilyLikelihood(family, model.link), centered), add
            )
            dispersion = pearson / (nobs - effective_df) if nobs > effective_df else math.nan
        covariance = Covariance(np.empty((0, 0)), np.empty(0))
        solution = Solution(
            values, np.zeros(len(values), dtype=bool), int(np.count_nonzero(values)), final.deviance, pearson,
            penalty.compute_value(point.coef, None), covariance, point.converged, point.history,
        )  # fmt: skip
        diverging = () if null.separation is None else null.separation.columns
        is_categorical = isinstance(self.null, MultiPredictorEstimate)
        return (RegularizedCategoricalEstimate if is_categorical else RegularizedEstimate)(
            model.encoding, family, model.link, solution, nobs, problem.loss.eta_range, dispersion,
            covariance,
            has_binary_response=self.null.has_binary_response,
            penalty=FittedPenalty.from_options(problem.options, point.strength),
            path=path,
            effective_df=effective_df,
            diverging_names=tuple(self.null.parameter_names[index] for index in diverging),
        )  # fmt: skip


def _build_family_loss(
    likelihood: FamilyLikelihood, totals: ResponseTotals, null_deviance: float
) -> tuple[RowLoss, tuple[float, float]]:
    """Return the loss, with the `deviance_scale` and the `barrier_scale` of a `PathProblem`."""
    domain, extremes = build_mean_domain(likelihood, totals), np.array([totals.minimum, totals.maximum])
    loss = RowLoss(likelihood, domain.eta_range, likelihood.is_concave, likelihood.has_constant_information)
    mean, weight = domain.typical_mean, totals.total_weight
    with np.errstate(all="ignore"):
        can_reach_bound = any(domain.compute_margins(bound, extremes).any() for bound in domain.finite_bounds)
    deviance_scale = weight * mean * mean / float(likelihood.family.variance(np.array(mean)))
    return loss, (deviance_scale, can_reach_bound * null_deviance / weight)


def _sum_pearson(likelihood: FamilyLikelihood, coefficients: Array, block: FoldBlock) -> float:
    eta = block.compute_predictors(coefficients)[0]
    return float(block.weights @ likelihood.family.pearson_residual(block.y, eta, likelihood.link) ** 2)
