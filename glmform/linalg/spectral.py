"""Eigendecompositions of symmetric matrices, which may be singular or indefinite."""

import numpy as np

from glmform.arrays import Array


def decompose_equilibrated(matrix: Array) -> tuple[Array, Array, Array]:
    """Return the eigenvalues and eigenvectors of `matrix` / (s s'), and the scales s = sqrt|diagonal|.

    After this Jacobi scaling, the eigenvalues do not depend on the parameters' units (van der Sluis 1969).
    """
    scales = np.sqrt(abs(matrix.diagonal()))
    scales[scales == 0] = 1
    eigenvalues, eigenvectors = np.linalg.eigh(matrix / scales / scales[:, None])
    return eigenvalues, eigenvectors, scales


def compute_semidefinite_root(matrix: Array) -> Array:
    """Return F such that F F' is `matrix` with its negative eigenvalues set to zero."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.sqrt(eigenvalues.clip(0))
