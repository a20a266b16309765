"""Additive models with more coefficients than rows."""

import numpy as np
import pytest

from glmform import DataError, glm


def test_interpolating_smooths_are_an_error():
    x, z = np.random.default_rng(0).uniform(size=(2, 14))
    with pytest.raises(DataError, match="19 coefficients for 14 rows"):
        glm("y ~ s(x) + s(z)", {"y": np.sin(6 * x) + np.cos(5 * z), "x": x, "z": z})
