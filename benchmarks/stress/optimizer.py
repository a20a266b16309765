"""Sequential quadratic programming with a line search, on the independent likelihood."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, optimize

from benchmarks.stress.likelihood import LONG_DOUBLE, Likelihood


@dataclass(frozen=True)
class Objective:
    """The deviance, less Firth's penalty if asked, as eta moves within the span of `q`."""

    likelihood: Likelihood
    q: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    firth: bool

    def __call__(self, eta: np.ndarray) -> float:
        rows = self.likelihood.compute_row_terms(self.y, eta)
        value = self.weights @ rows.deviance
        if self.firth:
            value -= (
                2 * np.log(np.abs(np.diag(self.compute_qr_factor(self.weights * rows.information)))).sum()
            )
        return value if np.isfinite(value) else np.inf

    def compute_qr_factor(self, weights: np.ndarray) -> np.ndarray:
        """R with R'R = q' W q. Sorting rows by decreasing weight keeps the QR factorization accurate."""
        order = np.argsort(-weights)
        return np.linalg.qr(np.sqrt(weights[order]).astype(float)[:, None] * self.q[order], mode="r")

    def minimize_from(self, eta: np.ndarray, tolerance: float, steps: int) -> float:
        """The lowest value found from `eta`. It is that of a valid point, so it disproves a higher result."""
        value = self(eta)
        for _ in range(steps if self.q.size and np.isfinite(value) else 0):
            try:
                move, predicted_decrease = self._compute_step(eta)
            except ValueError, RuntimeError:  # The quadratic program is singular or not finite.
                break
            if (
                not predicted_decrease > tolerance
            ):  # The score equations, or the KKT conditions at bounds, hold.
                break
            before = value
            eta, value = self._search_line(eta, move, value)
            if before - value < tolerance:
                break
        return value

    def _search_line(self, eta: np.ndarray, move: np.ndarray, value: float) -> tuple[np.ndarray, float]:
        low, high = self.likelihood.eta_bounds
        slack = 1e-15 * np.abs(move).max()
        for fraction in 0.4 ** np.arange(25):
            trial = eta + fraction * move
            inside = np.all((trial >= low - fraction * slack) & (trial <= high + fraction * slack))
            if inside and (lower := self(trial)) < value:
                return np.clip(trial, low, high), lower
        return eta, value

    def _compute_derivatives(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's score, and a positive approximation to its curvature."""
        low, high = self.likelihood.eta_bounds
        size = np.abs(eta).max() + 1e-200 if self.likelihood.link != "log" and low == 0 else 1.0
        eta = np.clip(eta, low + 1e-14 * size, high - 1e-14 * size)
        bound_distance = np.minimum(eta - low, high - eta)
        difference_step = 1e-5 * np.where(
            np.isfinite(bound_distance), np.minimum(bound_distance, size), np.abs(eta) + 1e-30 * size
        )
        if np.isinf(bound_distance).all() and (self.likelihood.binomial or self.likelihood.link == "log"):
            difference_step = np.full_like(eta, 1e-6)
        current, perturbed = (
            self.likelihood.compute_row_terms(self.y, eta),
            self.likelihood.compute_row_terms(self.y, eta + difference_step),
        )
        score, curvature = (
            self.weights * current.score,
            self.weights * np.abs(current.score - perturbed.score) / difference_step,
        )
        if self.firth:
            information = self.weights * current.information
            solved = linalg.solve_triangular(self.compute_qr_factor(information), self.q.T, trans="T")
            hat, slope = (
                information * (solved**2).sum(axis=0),
                np.log(perturbed.information / current.information) / difference_step,
            )
            score = score + np.nan_to_num(hat * slope / 2)
            curvature += np.nan_to_num(hat * slope**2 / 4)
        return score, curvature + 1e-6 * np.abs(score) / size + 1e-30 * curvature.max()

    def _compute_step(self, eta: np.ndarray) -> tuple[np.ndarray, float]:
        """Newton's step within the bounds, and the predicted decrease in deviance."""
        score, curvature = self._compute_derivatives(eta)
        root = self.compute_qr_factor(curvature)
        whitened = linalg.solve_triangular(root, self.q.T, trans="T").T
        gradient = (score @ whitened).astype(float)
        low, high = self.likelihood.eta_bounds
        sides = np.vstack([whitened, -whitened])
        bound_slack = np.r_[eta - low, high - eta].astype(float)
        step = gradient + _solve_least_distance(sides, -0.999999 * bound_slack - sides @ gradient)
        return self.q.astype(LONG_DOUBLE) @ linalg.solve_triangular(root, step), step @ (2 * gradient - step)

    def find_feasible_start(self, offset: np.ndarray) -> np.ndarray | None:
        """A valid eta near that of a constant mean, or None if none lies strictly within the bounds."""
        mean = self.weights @ self.y / self.weights.sum()
        mean = 0.1 + 0.8 * mean if self.likelihood.binomial else abs(mean) or 1.0
        target = self.likelihood.apply_link(mean)
        eta = offset + self.q @ (self.q.T @ (target - offset))
        low, high = self.likelihood.eta_bounds
        for margin in abs(target) * np.array([0.1, 1e-3, 1e-6]):
            needed = np.r_[low + margin - eta, eta - high + margin]
            trial = eta + self.q @ _solve_least_distance(np.vstack([self.q, -self.q]), needed)
            if np.all(
                (trial > low + margin / 2)
                & (trial < high - margin / 2)
                & (np.abs(trial) < 1e13 * margin + 1e4)
            ):
                return trial.astype(LONG_DOUBLE)
        return None


def _solve_least_distance(matrix: np.ndarray, lower_bounds: np.ndarray) -> np.ndarray:
    """The shortest v with matrix @ v >= lower_bounds, by Lawson and Hanson's reduction to NNLS."""
    lengths = np.linalg.norm(matrix, axis=1)
    used = np.isfinite(lower_bounds) & (lengths > 0)
    matrix, lower_bounds = matrix[used] / lengths[used, None], lower_bounds[used] / lengths[used]
    if not np.any(lower_bounds > 0):
        return np.zeros(matrix.shape[1])
    system, unit = np.vstack([matrix.T, lower_bounds / lower_bounds.max()]), np.eye(matrix.shape[1] + 1)[-1]
    residual = system @ optimize.nnls(system, unit, maxiter=10_000)[0] - unit
    return -residual[:-1] / residual[-1] * lower_bounds.max()
