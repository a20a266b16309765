"""Rank and separation, from the model matrix and the response alone."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize, sparse

from benchmarks.stress.likelihood import LONG_DOUBLE

MAX_DENSE_SIZE = 50_000  # Entries of a matrix that can be treated densely and in long double.


class Basis(NamedTuple):
    """Orthonormal `q` = x[:, kept] @ `to_coef`, and each column's relative residual on earlier ones."""

    q: np.ndarray
    to_coef: np.ndarray
    kept: np.ndarray
    relative_residuals: np.ndarray


def orthonormalize_columns(x: np.ndarray, kept: np.ndarray | None = None) -> Basis:
    """Gram-Schmidt with reorthogonalization, on the columns `kept` or else the independent ones."""
    n, p = x.shape
    x = x.astype(LONG_DOUBLE if x.size < MAX_DENSE_SIZE else float)
    q, to_coef, relative_residuals = np.zeros((p, n), x.dtype), np.zeros((p, p), x.dtype), np.zeros(p)
    chosen = np.zeros(p, bool)
    for j in range(p):
        column, coefficients = x[:, j], np.eye(1, p, j, dtype=x.dtype)[0]
        for _ in range(2):
            parts = q[:j] @ column
            column, coefficients = column - parts @ q[:j], coefficients - parts @ to_coef[:j]
        length = np.sqrt(column @ column)
        relative_residuals[j] = length / (np.sqrt(x[:, j] @ x[:, j]) or 1)
        chosen[j] = relative_residuals[j] > 1e-11 if kept is None else kept[j] and length > 0
        if chosen[j]:
            q[j], to_coef[j] = column / length, coefficients / length
    return Basis(
        q[chosen].T.astype(float), to_coef[chosen][:, chosen].T.astype(float), chosen, relative_residuals
    )


def split_directions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return orthonormal bases of the row space and the null space of `rows`."""
    padded = np.vstack([rows, np.zeros((rows.shape[1],) * 2)])
    _, values, directions = np.linalg.svd(padded, full_matrices=False)
    return directions[values > 1e-11].T, directions[values <= 1e-11].T


def find_separated_rows(x: np.ndarray, basis: Basis, divergence_signs: np.ndarray) -> np.ndarray | None:
    """Return the largest set of separated rows, by linear programming, or None if it is ambiguous.

    Maximise sum(t) with 0 <= t <= 1 and divergence_signs * (x d) >= t, and x d = 0 where the sign is 0.
    """
    free, found = divergence_signs != 0, np.zeros(len(x), bool)
    if not free.any() or not split_directions(basis.q[~free])[1].size:
        return found
    x = basis.q if x.size < MAX_DENSE_SIZE else x[:, basis.kept] / np.abs(x[:, basis.kept]).max(axis=0)
    lengths = np.linalg.norm(x, axis=1, keepdims=True)
    signed = sparse.csr_array(
        x / np.where(lengths > 1e-14, lengths, 1) * np.where(free, divergence_signs, 1)[:, None]
    )
    p, m = x.shape[1], free.sum()
    matrix = sparse.hstack([signed, -sparse.eye_array(len(x), format="csc")[:, free]])
    for bound in (1e8, 1e5, 1e3):  # A wide bound finds thin margins, but can defeat the solver.
        result = optimize.milp(
            options={"time_limit": 2},
            c=np.r_[np.zeros(p), -np.ones(m)],
            constraints=optimize.LinearConstraint(matrix, 0, np.where(free, np.inf, 0)),
            bounds=optimize.Bounds(
                np.r_[np.full(p, -bound), np.zeros(m)], np.r_[np.full(p, bound), np.ones(m)]
            ),
        )
        if result.success and np.all(np.abs(result.x[p:] - 0.5) > 0.4999):
            found[free] = result.x[p:] > 0.5
            return found
    return None


def find_coefficient_limits(
    basis: Basis, divergence_signs: np.ndarray, separated: np.ndarray
) -> list[set[str]]:
    """For each kept column, the valid descriptions among "finite", "inf", "-inf" and "nan".

    By Farkas' lemma a coefficient rises along every separating direction if it is a non-negative
    combination of the separated rows. There is more than one description where rounding could decide.
    """
    null_space = split_directions(basis.q[~separated])[1]
    cone = (divergence_signs[separated, None] * basis.q[separated] @ null_space).T
    cone /= np.linalg.norm(cone, axis=0)
    return [_classify_limit(row @ null_space / linalg.norm(row), cone) for row in basis.to_coef]


def _classify_limit(direction: np.ndarray, cone: np.ndarray) -> set[str]:
    size = linalg.norm(direction)
    if size < 1e-13:
        return {"finite"}
    if size < 1e-7:
        return {"finite", "inf", "-inf", "nan"}
    cone = np.where(np.abs(cone) < 1e-13, 0, cone)
    for sign, name in ((1, "inf"), (-1, "-inf")):
        multipliers = optimize.nnls(cone, sign * direction / size, maxiter=10_000)[0]
        residual_norm = linalg.norm(cone @ multipliers - sign * direction / size)
        if residual_norm < 1e-6:
            return {name} if residual_norm < 1e-12 and multipliers.max() < 1e6 else {name, "nan"}
    return {"nan"}
