"""Piecewise Chebyshev interpolation."""

import numpy as np
from numpy.testing import assert_allclose

from glmform.interpolation import PiecewiseChebyshev


def test_smooth_function_needs_few_evaluations():
    counts, points = [], np.linspace(-3, 3, 10_000)
    interpolant = PiecewiseChebyshev(lambda x: (counts.append(x.size), np.sin(x))[1])
    assert_allclose(interpolant(points), np.sin(points), atol=1e-13)
    assert sum(counts) < 200


def test_vector_function_with_a_kink_is_accurate():
    def evaluate_columns(x):
        return np.column_stack([np.abs(x - 0.3), np.exp(x)])

    points = np.linspace(-3, 3, 10_000)
    assert_allclose(PiecewiseChebyshev(evaluate_columns)(points), evaluate_columns(points), atol=1e-12)
