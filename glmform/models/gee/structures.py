"""Working correlation structures: their moment estimates, and whitening by them.

Each estimate is the least-squares fit to the products r_j r_k / phi of Pearson residuals over all pairs of
rows in a cluster (Prentice 1988), as in geepack. Residuals and values have a cluster's rows on their second
last axis and the clusters on their last.
"""

import numpy as np
lazy from scipy import fft, optimize

from glmform.arrays import Array
from glmform.errors import DataError
from glmform.models.clustered_rows import ClusterChunk
from glmform.models.gee.options import StructureName

# Larger clusters get their lagged products from an FFT rather than from a loop over row offsets.
MAX_DIRECT_CLUSTER_SIZE = 64
AR1_GRID = np.linspace(1, -1, 201)


class Independence:
    """The identity matrix. The other structures override what they estimate."""

    def __init__(self, time_count: int) -> None:
        self.time_count = time_count

    def sum_products(self, chunk: ClusterChunk, residuals: Array) -> Array:
        """Return the sums of residual products for each class of pairs, above the numbers of pairs."""
        return np.zeros((2, 0))

    def estimate_parameters(self, sums: Array, counts: Array) -> Array:
        return sums

    def whiten_values(self, chunk: ClusterChunk, parameters: Array, values: Array) -> Array:
        """Return L^-1 times each cluster's values, for some L with L L' equal to its correlation matrix."""
        return values

    def build_matrix(self, parameters: Array) -> Array:
        return np.eye(self.time_count)


class Exchangeable(Independence):
    """One correlation between any two rows."""

    def sum_products(self, chunk: ClusterChunk, residuals: Array) -> Array:
        size, cluster_count = chunk.shape
        products = np.square(residuals.sum(axis=0)).sum() - np.square(residuals).sum()
        return np.array([[products], [cluster_count * size * (size - 1)]])

    def estimate_parameters(self, sums: Array, counts: Array) -> Array:
        return sums / counts.clip(1)

    def whiten_values(self, chunk: ClusterChunk, parameters: Array, values: Array) -> Array:
        # The eigenvalue is 1 + (size - 1) alpha for the cluster mean, and 1 - alpha for deviations from it.
        alpha, size = parameters[0], chunk.shape[0]
        if not (alpha < 1 and 1 + (size - 1) * alpha > 0):
            raise _build_definiteness_error(f"its correlation is {alpha:.4g} in clusters of {size:,} rows")
        means = values.mean(axis=1, keepdims=True)
        values -= means * (1 - np.sqrt((1 - alpha) / (1 + (size - 1) * alpha)))
        values /= np.sqrt(1 - alpha)
        return values

    def build_matrix(self, parameters: Array) -> Array:
        return np.where(np.eye(self.time_count, dtype=bool), 1.0, parameters[0])


class Autoregressive(Independence):
    """The correlation alpha ** lag."""

    def sum_products(self, chunk: ClusterChunk, residuals: Array) -> Array:
        times, (size, cluster_count) = chunk.times, chunk.shape
        sums = np.zeros((2, self.time_count))
        if size <= MAX_DIRECT_CLUSTER_SIZE:
            for offset in range(1, size):
                lags = (times[offset:] - times[:-offset]).ravel()
                sums[0] += np.bincount(
                    lags, (residuals[offset:] * residuals[:-offset]).ravel(), self.time_count
                )
                sums[1] += np.bincount(lags, minlength=self.time_count)
            return sums
        span = int((times[-1] - times[0]).max()) + 1
        series = np.zeros((2, span, cluster_count))
        series[:, times - times[0], np.arange(cluster_count)] = residuals, np.ones_like(residuals)
        length = fft.next_fast_len(2 * span, real=True)
        power = np.square(abs(fft.rfft(series, length, axis=1))).sum(axis=2)
        sums[:, 1:span] = fft.irfft(power, length)[:, 1:span]
        sums[1] = np.rint(sums[1])
        return sums

    def estimate_parameters(self, sums: Array, counts: Array) -> Array:
        if not len(lags := np.flatnonzero(counts)):
            return np.zeros(1)
        sums, counts = sums[lags], counts[lags]

        def compute_slope(alpha: float) -> float:
            return float((counts * alpha**lags - sums) @ (lags * alpha ** (lags - 1)))

        losses = [(counts * alpha**lags - 2 * sums) @ alpha**lags for alpha in AR1_GRID]
        best = int(np.argmin(losses))
        upper, lower = AR1_GRID[np.clip([best - 1, best + 1], 0, len(AR1_GRID) - 1)]
        if compute_slope(lower) * compute_slope(upper) > 0:
            return AR1_GRID[[best]]
        return np.array([optimize.brentq(compute_slope, lower, upper, xtol=1e-14)])

    def whiten_values(self, chunk: ClusterChunk, parameters: Array, values: Array) -> Array:
        if not abs(parameters[0]) < 1:
            raise _build_definiteness_error("its autocorrelation reaches 1 in magnitude")
        correlations = (parameters[0] ** np.arange(self.time_count))[np.diff(chunk.times, axis=0)]
        values[:, 1:] = (values[:, 1:] - correlations * values[:, :-1]) / np.sqrt(1 - correlations**2)
        return values

    def build_matrix(self, parameters: Array) -> Array:
        times = np.arange(self.time_count)
        return parameters[0] ** abs(times - times[:, None])


class Unstructured(Independence):
    """A correlation for each pair of times; NaN for a pair that no cluster has."""

    def sum_products(self, chunk: ClusterChunk, residuals: Array) -> Array:
        series = np.zeros((2, self.time_count, len(chunk.clusters)))
        series[:, chunk.times, np.arange(len(chunk.clusters))] = residuals, np.ones_like(residuals)
        return series @ series.mT

    def estimate_parameters(self, sums: Array, counts: Array) -> Array:
        return np.where(np.eye(self.time_count, dtype=bool), 1.0, sums / np.where(counts > 0, counts, np.nan))

    def whiten_values(self, chunk: ClusterChunk, parameters: Array, values: Array) -> Array:
        patterns, pattern_indices = chunk.time_patterns
        try:
            factors = np.linalg.cholesky(parameters[patterns[:, :, None], patterns[:, None, :]])
        except np.linalg.LinAlgError:
            raise _build_definiteness_error("its pairwise estimates are inconsistent") from None
        inverses = np.linalg.inv(factors)
        return (
            inverses[0] @ values
            if len(patterns) == 1
            else (inverses[pattern_indices] @ values.transpose(2, 1, 0)).T
        )

    def build_matrix(self, parameters: Array) -> Array:
        return parameters.copy()


STRUCTURES: dict[StructureName, type[Independence]] = {
    "independence": Independence,
    "exchangeable": Exchangeable,
    "ar1": Autoregressive,
    "unstructured": Unstructured,
}


def _build_definiteness_error(cause: str) -> DataError:
    return DataError(
        f"The estimated working correlation is not positive definite: {cause}. Use a simpler structure. "
        "Under 'independence' the standard errors still allow for the clusters."
    )
