"""What a single row or a narrow column type does to a fit that has many blocks."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import BoundaryWarning, GLMWarning, glm

ROWS = 300_000


@pytest.mark.parametrize("row", [0, ROWS - 1])
def test_one_row_on_the_boundary_is_reported(row):
    random = np.random.default_rng(0)
    x = random.uniform(1, 2, ROWS)
    x[row] = 0
    y = random.poisson(3 * x)
    with pytest.warns(BoundaryWarning):
        fit = glm("y ~ 0 + x", {"y": y, "x": x}, "poisson", link="identity")
    assert fit.coef["x"] == approx(y.sum() / x.sum())


@pytest.mark.parametrize("row", [0, ROWS - 1])
def test_one_fractional_count_leaves_no_likelihood(row):
    y = np.random.default_rng(0).poisson(3, ROWS).astype(float)
    y[row] = 2.5
    with pytest.warns(GLMWarning, match="not all whole"):
        fit = glm("y ~ 1", {"y": y}, "poisson")
    assert np.isnan(fit.loglik)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "float32"])
def test_an_interaction_of_narrow_columns_neither_overflows_nor_rounds(dtype):
    random = np.random.default_rng(0)
    x, z = random.uniform(20, 120, (2, ROWS)).astype(dtype)
    product = x.astype(float) * z.astype(float)
    fit = glm("y ~ x:z", pd.DataFrame({"y": 1 + 2 * product, "x": x, "z": z}))
    assert fit.coef.tolist() == approx([1, 2], abs=1e-9)
