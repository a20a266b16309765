"""The conditional logit as a model class."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.errors import (
    DataError,
    GLMError,
    GLMWarning,
    format_truncated_list,
    validate_result_size,
)
from glmform.linalg.spectral import decompose_equilibrated
from glmform.models.clustered_rows import ClusterChunk, gather_clusters
from glmform.models.conditional.identification import find_null_space, find_separation
from glmform.models.conditional.likelihood import MatchedSets, compute_derivatives, standardize_sets
from glmform.models.distribution import ResponseDistribution
from glmform.models.estimate import Estimate
from glmform.models.fit_warnings import build_convergence_warning, build_separation_warning
from glmform.models.glm import GLM
from glmform.models.groups import GroupIndex
from glmform.models.protocols import RestrictedFit
from glmform.optimize import Covariance, Iteration, Solution, add_arrays
from glmform.optimize.penalized import DenseSolver, PenalizedNewton, QuadraticModel
from glmform.threads import limit_blas_threads

# Near a finite maximum the last step changes eta by about `tol`; under separation, always by about 1.
MAX_FINAL_ETA_CHANGE = 0.01
_NO_RISKS = "Conditioning removes each set's intercept, so the model gives odds ratios but no probabilities."


class ConditionalDistribution(ResponseDistribution):
    """The response of a conditional logit, whose mean is not identified."""

    has_means = False

    def compute_means(self, eta: Array) -> Array:
        raise GLMError(
            f"{_NO_RISKS} Use ratios(), emmeans(..., type='link').pairs(scale='odds_ratio'), or "
            "predict(type='link') for the log odds relative to x = 0."
        )

    compute_mean_gradients = compute_means


@dataclass(eq=False, kw_only=True)
class ConditionalEstimate(Estimate):
    """A conditional logit. The deviance is -2 times the conditional log-likelihood."""

    set_count: int
    informative_set_count: int
    case_count: int

    description = "a conditional logit"
    capabilities = frozenset(["covariance", "likelihood"])
    alternatives = {  # noqa: RUF012
        "distribution": f"{_NO_RISKS} For those, replace strata(set) by (1 | set).",
        "scores": "The conditional likelihood already allows for dependence within sets.",
        "plain_glm": "Its rows are not independent given the sets. Use anova() or drop1() to check terms.",
    }

    @property
    def distribution(self) -> ResponseDistribution:
        return ConditionalDistribution()

    @property
    def bic_sample_size(self) -> int:
        """The number of events, as in R's survival (Volinsky and Raftery 2000)."""
        return self.case_count


class ConditionalLogit(GLM):
    """A binomial logit, conditional on the number of cases in each set of `strata()`."""

    def fit(self, start: Array | None = None) -> ConditionalEstimate:
        self._validate_response()
        chunks, set_count = self._matched_sets
        with limit_blas_threads():
            solution = self._solve(chunks, np.zeros(self.layout.width) if start is None else start)
        return ConditionalEstimate(
            self.encoding, self.family, self.link, solution, self.response_summary.totals.observations,
            (-math.inf, math.inf), 1.0, solution.covariance, set_count=set_count,
            informative_set_count=sum(sets.cases.shape[1] for sets in chunks.partitions),
            case_count=round(self.response_summary.totals.weighted_sum),
        )  # fmt: skip

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        warnings: list[GLMWarning] = [] if estimate.converged else [build_convergence_warning(self, estimate)]
        if estimate.separation is not None:
            warning = build_separation_warning(
                format_truncated_list(estimate.separated_names),
                "in no matched set does a control rank above a case",
                "The other estimates are the limiting ones, and confint() gives one-sided intervals",
            )
            warnings.append(warning)
        return warnings

    def compute_null_deviance(self, estimate: Estimate) -> float:
        evaluate = partial(compute_derivatives, np.zeros(self.layout.width))
        return float(self._matched_sets[0].map_reduce(evaluate, add_arrays)[0])

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return -estimate.deviance / 2

    def refit_restricted(
        self, estimate: Estimate, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        chunks, is_free = self._matched_sets[0], np.ones(self.layout.width, dtype=bool)
        coef = np.zeros(len(is_free)) if start is None or estimate.has_separation else start.copy()
        is_free[list(fixed)], coef[list(fixed)] = False, list(fixed.values())
        with limit_blas_threads():
            if estimate.aliased.any():
                is_free[find_null_space(chunks, is_free).aliased] = False
            solution, _ = self._maximize(chunks, coef, is_free)
        return RestrictedFit(solution.coef, -solution.deviance / 2, solution.rank, solution.converged)

    def _validate_response(self) -> None:
        if (self.family.name, self.link.name) != ("binomial", "logit"):
            raise GLMError(
                f"strata() needs family='binomial' with the logit link, not {self.family.name} with "
                f"{self.link.name}. For other families, absorb the sets: y ~ x | set."
            )
        if self.response_summary.has_fractions:
            raise DataError(
                "strata() needs whole numbers of cases and controls: a 0/1 response or cbind(cases, "
                "controls), with integer weights if any."
            )

    @cached_property
    def _matched_sets(self) -> tuple[MemorySource[MatchedSets], int]:
        """The informative sets, and the number of all sets."""
        assert self.encoding.structure.strata is not None
        validate_result_size("The matched sets' design", self.response_summary.totals.rows, self.layout.width)
        chunks = gather_clusters(self, GroupIndex.from_rows(self.encoding.structure.strata, self.rows))
        informative = chunks.flat_map(_build_matched_sets)
        if not informative.partitions:
            raise DataError("No set of strata() has both a case and a control. Check the matching variable.")
        return informative, sum(len(chunk.clusters) for chunk in chunks.partitions)

    def _solve(self, chunks: MemorySource[MatchedSets], start: Array) -> Solution:
        """Maximise the likelihood; under separation, that of the rows that are not separated."""
        null_space, is_free = find_null_space(chunks, np.ones(len(start), bool)), np.ones(len(start), bool)
        is_free[null_space.aliased] = False
        solution, eta_change = self._maximize(chunks, null_space.zero_aliased_coefficients(start), is_free)
        if eta_change > MAX_FINAL_ETA_CHANGE and (found := find_separation(chunks, is_free)):
            separation, remaining = found
            width = len(start)
            limit = Solution(
                0 * start,
                ~is_free,
                0,
                0.0,
                math.nan,
                0.0,
                Covariance.from_root(np.zeros((width, 0))),
                True,
                [],
            )
            if remaining:
                chunks, is_identified = MemorySource(remaining, chunks.threads), is_free.copy()
                is_identified[find_null_space(chunks, is_free).aliased] = False
                limit = self._maximize(chunks, np.zeros(width), is_identified)[0]
            solution = replace(
                limit, rank=solution.rank, history=solution.history + limit.history, separation=separation
            )
        sketch = null_space.build_sketch() if len(null_space.aliased) else None
        return replace(solution, aliased=~is_free, null_space_sketch=sketch)

    def _maximize(
        self, chunks: MemorySource[MatchedSets], start: Array, is_free: Array
    ) -> tuple[Solution, float]:
        """Run Newton's method on the free coefficients. Also return the last step's largest change of eta."""
        coef = start.astype(float)
        history: list[Iteration] = []

        def evaluate_likelihood(free_coef: Array) -> QuadraticModel[Array]:
            coef[is_free] = free_coef
            deviance, score, information = chunks.map_reduce(partial(compute_derivatives, coef), add_arrays)
            model = QuadraticModel(
                free_coef, float(deviance), score[is_free], information[is_free][:, is_free]
            )
            if not history or model.deviance <= history[-1].deviance:
                decrement = DenseSolver().compute_step(model).predicted_decrease
                history.append(Iteration(model.deviance, math.sqrt(abs(decrement)), 1.0))
            return model

        method = PenalizedNewton(evaluate_likelihood, DenseSolver(), tol=self.settings.tol)
        result = method.minimize_from(coef[is_free], self.settings.max_iter)
        if result is None:
            raise GLMError(
                "The conditional likelihood is not finite at the starting values. Check the offset."
            )
        change = np.zeros(len(coef))
        change[is_free] = 0.0 if result.final_step is None else result.final_step.change
        coef[is_free] = result.iterate.coef + change[is_free]
        eta_change = chunks.map_reduce(lambda sets: abs(np.tensordot(change, sets.design, 1)).max(), max)
        covariance = _invert_information(result.iterate.information, is_free)
        solution = Solution(
            coef, np.zeros(len(coef), bool), int(is_free.sum()), result.iterate.deviance, math.nan, 0.0,
            covariance, result.converged, history,
        )  # fmt: skip
        return solution, eta_change if result.converged else math.inf


def _build_matched_sets(chunk: ClusterChunk) -> list[MatchedSets]:
    block, shape, width = chunk.block, chunk.shape, chunk.block.matrix.layout.width
    design = block.matrix.materialize_block().multiply_coefficients(np.eye(width)).reshape(width, *shape)
    counts = np.ones(shape) if block.total_weight is None else np.rint(block.total_weight).reshape(shape)
    offset = np.zeros(shape) if block.offset is None else block.offset.reshape(shape)
    return standardize_sets(MatchedSets(design, offset, counts, np.rint(block.y.reshape(shape) * counts)))


@np.errstate(all="ignore")
def _invert_information(information: Array, is_free: Array) -> Covariance:
    eigenvalues, eigenvectors, scales = decompose_equilibrated(information)
    root = np.zeros((len(is_free), len(scales)))
    root[is_free] = eigenvectors / np.sqrt(eigenvalues) / scales[:, None]
    return Covariance.from_root(root)
