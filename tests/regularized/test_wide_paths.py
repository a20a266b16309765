"""Paths over many dense columns, which use float32 and working sets, against fits at single strengths."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import ElasticNet, glm
from glmform.optimize.hessians import DenseHessian


def simulate_data(row_count, column_count, common_scale=0.0, noise_scale=1.0):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)) + common_scale * rng.normal(size=(row_count, 1))
    y = x[:, :10] @ np.resize([0.5, -0.5], 10) + noise_scale * rng.normal(size=row_count)
    return pd.DataFrame(x).add_prefix("x").assign(y=y, fold=np.arange(row_count) % 3)


def fit_path(data, strengths, **options):
    return glm("y ~ .", data, penalty=ElasticNet(strengths, folds="fold", **options)).path


@pytest.mark.parametrize("noise_scale", [1.0, 1e-7])
def test_held_out_deviance_equals_that_of_separate_fits(noise_scale):
    data = simulate_data(240, 120, noise_scale=noise_scale).assign(constant=1.0)
    strengths = noise_scale * np.geomspace(0.3, 0.03, 12)
    penalty, expected = ElasticNet(float(strengths[-1])), 0.0
    for fold, held_out in data.groupby("fold"):
        fit = glm("y ~ .", data[data.fold != fold].drop(columns="fold"), penalty=penalty)
        expected += ((held_out.y - fit.predict(held_out)) ** 2).sum() / len(data)
    assert fit_path(data, strengths).cv_deviance.iloc[-1] / expected == approx(1, rel=2e-3)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-45, 1), (1e45, 1), (1, 1e-45), (1, 1e45)])
def test_path_is_invariant_to_scales_beyond_float32(x_scale, y_scale, standardize):
    data, strengths = simulate_data(90, 120), np.geomspace(0.4, 0.1, 6)
    expected = fit_path(data, strengths, standardize=standardize).cv_deviance
    scaled = (data * x_scale).assign(y=data.y * y_scale, fold=data.fold)
    path = fit_path(scaled, strengths * y_scale * (1 if standardize else x_scale), standardize=standardize)
    assert (path.cv_deviance / y_scale**2).tolist() == approx(expected.tolist(), rel=1e-3)


def test_active_set_stays_near_the_row_count_on_correlated_columns(monkeypatch):
    sizes, build_solver = [], DenseHessian.build_solver

    def record_size(hessian, is_active, *arguments):
        sizes.append(is_active.sum())
        return build_solver(hessian, is_active, *arguments)

    monkeypatch.setattr(DenseHessian, "build_solver", record_size)
    fit_path(simulate_data(240, 400, common_scale=1.5), None, strength_count=50)
    assert max(sizes) < 1.2 * 240
