"""Generalised estimating equations as a model class."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import MemorySource
from glmform.errors import (
    ConvergenceWarning,
    DataError,
    GLMError,
    GLMWarning,
    format_truncated_list,
    validate_result_size,
)
from glmform.models.clustered_rows import ClusterChunk, gather_clusters
from glmform.models.design_sandwich import build_sandwich, build_whitening_basis, collect_sandwich_warnings
from glmform.models.estimate import Estimate
from glmform.models.gee.equations import EstimatingEquations
from glmform.models.gee.options import StructureName, WorkingCorrelation
from glmform.models.gee.structures import STRUCTURES
from glmform.models.glm import GLM
from glmform.models.groups import GroupIndex
from glmform.optimize import Covariance
from glmform.optimize.newton import minimize_objective
from glmform.threads import limit_blas_threads

MAX_UNSTRUCTURED_TIMES = 200
_NO_LIKELIHOOD = "GEE specifies only the mean and a working covariance."


@dataclass(eq=False, kw_only=True)
class GEEEstimate(Estimate):
    """A marginal model with a sandwich covariance. `dispersion` is the mean squared Pearson residual."""

    structure: StructureName
    correlation_parameters: Array
    max_cluster_size: int
    time_labels: tuple[str, ...] | None
    """None without a time variable, or under a structure that does not depend on it if there are many."""
    qic: float

    description = "a model fitted by generalised estimating equations"
    capabilities = frozenset(["covariance"])
    alternatives = {  # noqa: RUF012
        "likelihood": f"{_NO_LIKELIHOOD} Use Wald tests and intervals, or compare models by fit.qic.",
        "distribution": f"{_NO_LIKELIHOOD} For a distribution, fit random effects, as in (1 | id).",
        "scores": "Its standard errors are already a sandwich over the clusters of correlation=.",
        "plain_glm": "It assumes independent rows. Use the fit without correlation=.",
    }

    def build_working_correlation(self) -> Array:
        size = self.max_cluster_size if self.time_labels is None else len(self.time_labels)
        validate_result_size("working_correlation", size, size, "The summary shows the correlation.")
        return STRUCTURES[self.structure](size).build_matrix(self.correlation_parameters)


@dataclass(slots=True)
class GEE(GLM):
    """A marginal GLM for clustered rows. Theta or the power is that of the fit under independence."""

    correlation: WorkingCorrelation

    def fit(self, start: Array | None = None) -> GEEEstimate:
        chunks, time_labels = self._gather_clusters()
        cluster_count = sum(len(chunk.clusters) for chunk in chunks.partitions)
        if cluster_count < 2:
            raise DataError(
                f"cluster={self.correlation.cluster!r} has one value, and GEE needs at least two."
            )
        plain, options = GLM.fit(self, start), self.correlation
        _validate_interior_estimate(plain)
        basis, structure = build_whitening_basis(plain), STRUCTURES[options.structure](len(time_labels or ()))
        equations = EstimatingEquations(
            chunks,
            structure,
            plain.family,
            self.link,
            plain.solution.coef,
            basis,
            plain.eta_range,
            self.settings.tol,
        )
        with limit_blas_threads():
            first = equations.evaluate_iterate(np.zeros(basis.shape[1]))
            if first is None:
                raise GLMError("The estimating equations are not finite at the independence estimates.")
            result = minimize_objective(equations, first, self.settings.max_iter)
            final = result.iterate
            meat = equations.compute_meat(final, options.correction is not None and result.converged)
        coordinates = final.coordinates + (result.final_step.change if result.final_step else 0.0)
        naive_root = basis @ np.linalg.cholesky(np.linalg.inv(final.information))
        solution = replace(
            plain.solution,
            coef=plain.solution.coef + basis @ coordinates,
            deviance=final.objective,
            pearson=final.dispersion * plain.nobs,
            covariance=Covariance.from_root(naive_root),
            converged=result.converged and plain.converged,
            history=equations.history,
        )
        correction = ", Mancl and DeRouen's correction" if options.correction else ""
        return GEEEstimate(
            self.encoding, plain.family, self.link, solution, plain.nobs, plain.eta_range, final.dispersion,
            build_sandwich(basis, meat, final.dispersion),
            robust=f"{cluster_count:,} clusters by {options.cluster}{correction}",
            df_override=max(cluster_count - plain.rank, 0) if options.correction else math.inf,
            cluster_count=cluster_count,
            has_binary_response=plain.has_binary_response,
            structure=options.structure,
            correlation_parameters=final.parameters,
            max_cluster_size=chunks.partitions[-1].shape[0],
            time_labels=time_labels,
            # Pan (2001). In these coordinates the independence model's information is I over its dispersion.
            qic=final.objective + 2 * float(meat.trace()) / (first.dispersion or 1.0),
        )  # fmt: skip

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        message = (
            f"The estimating equations were not solved in {len(estimate.history)} iterations, and may "
            "have no solution. Raise max_iter, or use a simpler working correlation."
        )
        return collect_sandwich_warnings(estimate) if estimate.converged else [ConvergenceWarning(message)]

    def compute_log_likelihood(self, estimate: Estimate) -> float:
        return math.nan

    def _gather_clusters(self) -> tuple[MemorySource[ClusterChunk], tuple[str, ...] | None]:
        """Return the rows by cluster, and the labels of the distinct times."""
        options, structure = self.correlation, self.encoding.structure
        clusters, *rest = (GroupIndex.from_rows(grouping, self.rows) for grouping in structure.arguments)
        times = rest[0] if rest else None
        time_count = times.level_count if times else 0
        if options.structure == "unstructured" and time_count > MAX_UNSTRUCTURED_TIMES:
            raise DataError(
                f"time={options.time!r} has {time_count:,} distinct values, and the limit for an "
                f"unstructured correlation is {MAX_UNSTRUCTURED_TIMES}. Number the visits, or use 'ar1'."
            )
        chunks = gather_clusters(
            self, clusters, times if options.uses_time else None, expand_frequencies=True
        )
        if times is None or not (options.uses_time or time_count <= MAX_UNSTRUCTURED_TIMES):
            return chunks, None
        labels = tuple(times.build_labels(self.encoding).astype(str))
        if options.uses_time:
            self._validate_times(chunks, clusters, times, labels)
        return chunks, labels

    def _validate_times(
        self,
        chunks: MemorySource[ClusterChunk],
        clusters: GroupIndex,
        times: GroupIndex,
        labels: tuple[str, ...],
    ) -> None:
        options, variable = self.correlation, self.encoding.variables[times.grouping.variables[0]]
        column_type = self.encoding.column_types.get(variable.label)
        if options.structure == "ar1" and column_type is not None and column_type.kind == "text":
            raise DataError(
                f"time={options.time!r} is text, whose order is only alphabetical. For 'ar1', give numbers, "
                "dates, or a categorical column with its levels in time order."
            )
        for chunk in chunks.partitions:
            if len(repeats := np.argwhere(np.diff(chunk.times, axis=0) == 0)):
                row, column = repeats[0]
                raise DataError(
                    f"{options.time} = {labels[chunk.times[row, column]]} is repeated within the cluster "
                    f"{options.cluster} = {clusters.build_labels(self.encoding)[chunk.clusters[column]]}. "
                    f"The {options.structure} structure needs one row for each time. Check the two columns, "
                    "or use 'exchangeable'."
                )


def _validate_interior_estimate(estimate: Estimate) -> None:
    if estimate.separation is not None:
        names = format_truncated_list(estimate.separated_names)
        raise DataError(
            f"The estimating equations have no solution, because the data are separated: {names} would be "
            "infinite. Merge or drop the levels or terms involved."
        )
    if estimate.on_boundary:
        raise DataError(
            "The fit under independence lies on the boundary of the mean's range, where the estimating "
            "equations do not hold. Use a link that keeps the mean in range; for risk ratios, "
            "family='poisson'."
        )
