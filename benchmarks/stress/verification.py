"""Verification of one fit, independent of glmform."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import linalg

from benchmarks.stress.cases import Case
from benchmarks.stress.geometry import (
    MAX_DENSE_SIZE,
    Basis,
    find_coefficient_limits,
    find_separated_rows,
    orthonormalize_columns,
    split_directions,
)
from benchmarks.stress.likelihood import LONG_DOUBLE
from benchmarks.stress.optimizer import Objective

FAILURE_KINDS = ("crash", "numpy warning", "out of time", "refusal", "loud failure", "silent wrong answer")
OTHER_KINDS = ("better distant maximum", "too close to call", "rightly refused", "right")
DEVIANCE_TOLERANCE = 1e-4  # Of the scaled deviance: a hundredth of a standard error from the maximum.
DEVIANCE_ERROR = 1e-7
SE_ERROR = 1e-3
ROUNDING = 32 * np.finfo(float).eps


class Verdict(NamedTuple):
    """One of FAILURE_KINDS or OTHER_KINDS, the check that decided it, and the evidence."""

    kind: str
    check: str = ""
    evidence: str = ""


@dataclass
class FitResult:
    """A program's output. `separated` is None for one that cannot name separated coefficients."""

    failure: Verdict | None = None
    coef: np.ndarray = field(default_factory=lambda: np.zeros(0))
    se: np.ndarray = field(default_factory=lambda: np.zeros(0))
    eta: np.ndarray = field(default_factory=lambda: np.zeros(0))
    deviance: float = np.nan
    rank: int = 0
    separated: np.ndarray | None = None
    warned_of_separation: bool = False
    warned_of_boundary: bool = False


def verify_result(case: Case, result: FitResult) -> Verdict:
    """Check a result against the mathematics of its problem."""
    with np.errstate(all="ignore"):
        if result.failure is None:
            return _Verifier(case, result).run_checks()
        if result.failure.kind == "refusal" and not _is_feasible(case):
            return result.failure._replace(kind="rightly refused")
        return result.failure


def _is_feasible(case: Case) -> bool:
    used = case.weights > 0
    constant_rows = used & ~case.x.any(
        axis=1
    )  # No coefficient moves these rows off a pole or out of an overflow.
    if not np.isfinite(
        case.likelihood.compute_row_terms(case.y[constant_rows], case.offset[constant_rows]).deviance.astype(
            float
        )
    ).all():
        return False
    objective = Objective(
        case.likelihood, orthonormalize_columns(case.x[used]).q, case.y[used], case.weights[used], False
    )
    return objective.find_feasible_start(case.offset[used]) is not None


def _build_wrong_verdict(check: str, evidence: str) -> Verdict:
    return Verdict("silent wrong answer", check, evidence)


class _Verifier:
    """The checks, in an order that lets each rely on those before it. Rows of zero weight are ignored."""

    def __init__(self, case: Case, result: FitResult) -> None:
        used = case.weights > 0
        self.case, self.result, self.likelihood = case, result, case.likelihood
        self.x, self.y, self.weights, self.offset = (
            case.x[used],
            case.y[used],
            case.weights[used],
            case.offset[used],
        )
        self.reported_separated = (
            np.zeros(len(case.names), bool) if result.separated is None else result.separated
        )
        self.kept = ~np.isnan(result.coef) | self.reported_separated
        self.basis: Basis = orthonormalize_columns(self.x, self.kept)
        self.eta = result.eta[used].astype(LONG_DOUBLE)
        self.divergence_signs = self.likelihood.compute_divergence_signs(self.y) * (not case.firth)

    def run_checks(self) -> Verdict:
        found = self._check_rank() or self._check_separation()
        if found:
            return found
        self._compute_tolerances()
        checks = (
            self._check_predictor,
            self._check_deviance,
            self._check_local_maximum,
            self._check_boundary,
            self._check_standard_errors,
            self._check_global_maximum,
        )
        return next(filter(None, (check() for check in checks)), Verdict("right"))

    def _check_rank(self) -> Verdict | None:
        for name, kept, relative_residuals in zip(
            self.case.names, self.kept, self.basis.relative_residuals, strict=True
        ):
            if relative_residuals < 1e-14 if kept else relative_residuals > 1e-7:
                return _build_wrong_verdict(
                    "rank",
                    f"{name} is {'kept' if kept else 'dropped'}; residual {relative_residuals:.1e}",
                )
        if self.result.rank != self.kept.sum():
            return _build_wrong_verdict("rank", f"{self.result.rank} for {self.kept.sum()} columns")
        return None

    def _check_separation(self) -> Verdict | None:
        self.separated_mask = find_separated_rows(self.x, self.basis, self.divergence_signs)
        if self.separated_mask is None:
            return Verdict("too close to call", "separation")
        if self.separated_mask.any() and not self.result.warned_of_separation:
            return _build_wrong_verdict(
                "missed separation", f"{self.separated_mask.sum()} rows are separated"
            )
        if self.result.separated is None:
            return Verdict("right") if self.separated_mask.any() else None
        infinite = np.isinf(self.eta)
        if (
            np.any(infinite != self.separated_mask)
            or self.result.warned_of_separation != self.separated_mask.any()
        ):
            if self.likelihood.power == 0 and np.any(infinite & (self.divergence_signs == 0)):
                return Verdict("too close to call", "least squares at infinity")
            return _build_wrong_verdict(
                "separated rows", f"{infinite.sum()} infinite, {self.separated_mask.sum()} separated"
            )
        return self._check_limits() if self.separated_mask.any() else None

    def _check_limits(self) -> Verdict | None:
        allowed = find_coefficient_limits(self.basis, self.divergence_signs, self.separated_mask)
        for column, expected in zip(np.flatnonzero(self.kept), allowed, strict=True):
            value = self.result.coef[column]
            actual = "finite" if np.isfinite(value) else str(value)
            if actual not in expected or self.reported_separated[column] == (actual == "finite"):
                return _build_wrong_verdict(
                    "infinite coefficients", f"{self.case.names[column]} is {value}, not {expected}"
                )
        return None

    def _compute_tolerances(self) -> None:
        """Drop the separated rows, and bound the rounding errors of eta and the deviance."""
        remaining = ~self.separated_mask
        self.row_space = (
            split_directions(self.basis.q[remaining])[0]
            if self.separated_mask.any()
            else np.eye(self.kept.sum())
        )
        self.x, self.y, self.weights, self.offset, self.eta = (
            values[remaining] for values in (self.x, self.y, self.weights, self.offset, self.eta)
        )
        self.df = len(self.y) - self.row_space.shape[1]
        self.objective = Objective(
            self.likelihood, self.basis.q[remaining] @ self.row_space, self.y, self.weights, self.case.firth
        )
        self.finite = np.where(np.isfinite(self.result.coef), self.result.coef, 0).astype(LONG_DOUBLE)
        sizes = np.abs(self.x) @ np.abs(self.finite) + np.abs(self.offset) + np.abs(self.eta)
        self.eta_error = ROUNDING * (sizes + (sizes.mean() if remaining.any() else 0))
        if self.separated_mask.any():  # The finite parts of separated coefficients are hidden, and cancel.
            self.eta_error = self.eta_error / self.basis.relative_residuals[self.kept].min()
        self.rows = self.likelihood.compute_row_terms(self.y, self.eta)
        self.deviance = self.weights @ self.rows.deviance
        self.rounding_error = self._estimate_rounding_error()
        # (y - mu)^2 / V, in a form that does not take 1 - mu from a mean near 1.
        pearson = self.weights @ np.nan_to_num(self.rows.score**2 / self.rows.information)
        self.dispersion = 1.0 if self.likelihood.fixed_dispersion else pearson / max(self.df, 1)
        unit = (
            1.0 if self.likelihood.fixed_dispersion else min(self.dispersion, self.deviance / max(self.df, 1))
        )
        self.tolerance = DEVIANCE_TOLERANCE * abs(unit) + 1e-12 * self.deviance + self.rounding_error

    def _estimate_rounding_error(self) -> float:
        """The change in deviance from rounding eta, or from rounding the terms of the deviance."""
        moved = [
            self.likelihood.compute_row_terms(self.y, self.eta + side * self.eta_error).deviance
            for side in (-1, 1)
        ]
        change = np.abs(np.array(moved) - self.rows.deviance)
        change = np.where(np.isfinite(change), change, 0).max(axis=0)
        return self.weights @ change + ROUNDING * self._compute_term_magnitude()

    def _compute_term_magnitude(self) -> float:
        """The size of the deviance's terms before they cancel. A response of zeros counts as one of ones."""
        if self.likelihood.binomial or not self.y.any():
            return self.weights.sum()
        return self.weights @ np.nan_to_num(self.y**2 / self.likelihood.compute_variance(self.y))

    def _check_predictor(self) -> Verdict | None:
        low, high = self.likelihood.eta_bounds
        outside = np.maximum(low - self.eta, self.eta - high)
        if not np.all(outside <= 1e3 * self.eta_error):
            return _build_wrong_verdict("invalid mean", f"eta is {outside.max():.2e} beyond its range")
        residual = self.eta - self.offset - self.x @ self.finite
        if self.reported_separated.any() and residual.size:
            hidden = orthonormalize_columns(self.x[:, self.reported_separated]).q
            residual -= hidden @ (hidden.T @ residual)
        size = np.abs(self.eta).max(initial=0)
        if self.result.warned_of_boundary:  # Every row may be on a bound at zero, which leaves eta no scale.
            size = max(size, 1.0, np.abs(self.y).max(initial=0))
        if np.any(np.abs(residual) > 1e4 * self.eta_error.max(initial=0) + 1e-9 * size):
            return _build_wrong_verdict(
                "coefficients", f"they miss the linear predictor by {np.abs(residual).max():.2e}"
            )
        return None

    def _check_deviance(self) -> Verdict | None:
        allowed = (
            DEVIANCE_ERROR * self.deviance + self.rounding_error + 1e-12 * self.likelihood.fixed_dispersion
        )
        if self.result.warned_of_boundary:  # A program may keep the mean a negligible way inside its range.
            allowed += (
                DEVIANCE_TOLERANCE
                if self.likelihood.fixed_dispersion
                else self.tolerance + DEVIANCE_ERROR * self._compute_term_magnitude()
            )
        if abs(self.result.deviance - self.deviance) <= allowed:
            return None
        return _build_wrong_verdict(
            "deviance", f"reported {self.result.deviance:.10g}, recomputed {self.deviance:.10g}"
        )

    def _describe_decrease(self, eta: np.ndarray, steps: int) -> str:
        current, best = (
            self.objective(self.eta),
            self.objective.minimize_from(eta, self.tolerance / 100, steps),
        )
        return f"{current:.10g} can be lowered to {best:.10g}" if current - best > self.tolerance else ""

    def _check_local_maximum(self) -> Verdict | None:
        decrease = self.objective.q.size and self._describe_decrease(
            np.clip(self.eta, *self.likelihood.eta_bounds), 15
        )
        return _build_wrong_verdict("not the maximum", decrease) if decrease else None

    def _compute_bound_slack(self) -> np.ndarray:
        low, high = self.likelihood.eta_bounds
        return np.minimum(self.eta - low, high - self.eta)

    def _check_boundary(self) -> Verdict | None:
        slack = self._compute_bound_slack()
        has_large_score = (
            np.abs(self.rows.score) * np.abs(self.eta).max(initial=0) * self.weights > 100 * self.tolerance
        )
        has_extreme_response = (self.y == 0) | ((self.y == 1) & self.likelihood.binomial)
        if (
            np.any((slack <= self.eta_error) & has_large_score & has_extreme_response)
            and not self.result.warned_of_boundary
        ):
            return _build_wrong_verdict("missed boundary", f"eta is {slack.min():.1e} from a bound")
        return None

    def _check_standard_errors(self) -> Verdict | None:
        """The standard errors, where they are defined and rounding leaves them alone."""
        exact = not self.likelihood.fixed_dispersion and (
            self.df == 0 or self.deviance < 1e4 * self.rounding_error
        )
        near_bound = np.any(
            self._compute_bound_slack() < 1e6 * self.eta_error + 1e-6 * self.result.warned_of_boundary
        )
        if exact or near_bound or not self.objective.q.size:
            return None
        root = self.objective.compute_qr_factor(self.weights * self.rows.information)
        if not np.isfinite(root).all() or not np.linalg.cond(root) < 1e10:
            return None
        spread = linalg.solve_triangular(root, (self.basis.to_coef @ self.row_space).T, trans="T")
        expected = np.sqrt(self.dispersion * (spread.astype(LONG_DOUBLE) ** 2).sum(axis=0))
        for column, se in zip(np.flatnonzero(self.kept), expected, strict=True):
            if se > 1e150 and self.result.se[column] > 1e150:  # The variance overflows a double.
                continue
            if not self.reported_separated[column] and not abs(self.result.se[column] / se - 1) < SE_ERROR:
                return _build_wrong_verdict(
                    "standard errors",
                    f"{self.case.names[column]}: {self.result.se[column]:.6g}, not {se:.6g}",
                )
        return None

    def _check_global_maximum(self) -> Verdict | None:
        start = self.objective.find_feasible_start(self.offset) if self.objective.q.size else None
        decrease = start is not None and self._describe_decrease(
            start, 30 if self.x.size < MAX_DENSE_SIZE else 4
        )
        if decrease and self.likelihood.concave and not self.case.firth:
            return _build_wrong_verdict("not the maximum", decrease)
        return Verdict("better distant maximum", "", decrease) if decrease else None
