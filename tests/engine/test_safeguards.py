"""Each safeguard and shortcut of IRLS has an input whose result or cost is worse without it."""

import numpy as np
import pytest
from pytest import approx
from simulated import mixed_data

from benchmarks.stress.glmform_runner import verify_glmform_case
from glmform import glm
from glmform.design import Matrix
from glmform.optimize import fitter, irls, multistart, separation, solve

pytestmark = pytest.mark.filterwarnings("ignore::glmform.GLMWarning")


@pytest.mark.parametrize(
    ("case_number", "owner", "name", "disabled_value"),
    [
        pytest.param(
            8766, irls, "MAX_STEP_SIZE", 1, id="step expansion: Tweedie means far above the responses"
        ),
        pytest.param(
            6810, irls.Irls, "_is_exact_fit_on_bound", lambda *_: False,
            id="exact fit on a bound: saturated Tweedie model with a zero",
        ),
    ],
)  # fmt: skip
def test_stress_case_fails_without_its_safeguard(monkeypatch, case_number, owner, name, disabled_value):
    assert verify_glmform_case(case_number).kind == "right"
    monkeypatch.setattr(owner, name, disabled_value)
    assert verify_glmform_case(case_number).kind != "right"


def test_extrapolation_passes_a_row_that_dominates_the_information(monkeypatch):
    x, y = [*range(1, 11), 1e20], [0, 0, 1, 0, 0, 1, 1, 0, 1, 1, 1]
    expected = glm("y ~ x", {"x": x[:-1], "y": y[:-1]}, "binomial").deviance
    assert glm("y ~ x", {"x": x, "y": y}, "binomial").deviance == approx(expected)
    monkeypatch.setattr(separation, "EXTRAPOLATION_FACTOR", 1.0)
    assert glm("y ~ x", {"x": x, "y": y}, "binomial").deviance > expected + 1


def test_reweighted_starts_find_a_higher_maximum_in_a_small_sample(monkeypatch):
    data = {"x": [-4, -3, -3, 2, 4, 5], "y": [36, 3, 14, 2, 3, 23]}
    deviance = glm("y ~ x", data, link="log").deviance
    monkeypatch.setattr(multistart, "REWEIGHTED_START_COUNT", 0)
    assert glm("y ~ x", data, link="log").deviance > deviance + 1


def test_leverage_start_finds_a_higher_maximum_in_a_large_sample(monkeypatch):
    x = np.append(np.linspace(0, 4, 12_000), -1e6)
    data = {"x": x, "y": np.exp(1 + 0.3 * x.clip(0)) + np.cos(np.arange(len(x)))}
    assert glm("y ~ x", data, link="log").coef["x"] == approx(0.3, abs=0.01)
    monkeypatch.setattr(multistart, "drop_high_leverage_rows", lambda problem: None)
    assert glm("y ~ x", data, link="log").coef["x"] == approx(0, abs=0.01)


@pytest.mark.parametrize(("module", "name"), [(fitter, "build_hessian_policy"), (solve, "find_warm_start")])
def test_shortcut_computes_the_gram_matrix_on_fewer_rows(monkeypatch, module, name):
    data, row_counts, compute_gram = mixed_data(60_000), [], Matrix.compute_gram

    def count_rows(self, values, *arguments):
        row_counts.append(len(values))
        return compute_gram(self, values, *arguments)

    monkeypatch.setattr(Matrix, "compute_gram", count_rows)
    actual, row_count = glm("count ~ x + z + a + b", data, "poisson").coef, sum(row_counts)
    row_counts.clear()
    monkeypatch.setattr(module, name, lambda _: None)
    assert actual.tolist() == approx(glm("count ~ x + z + a + b", data, "poisson").coef.tolist(), rel=1e-9)
    assert row_count < 0.9 * sum(row_counts)
