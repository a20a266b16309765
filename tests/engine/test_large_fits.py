"""Subsampling, aggregation, Hessian reuse and absorption do not change the maximum of a large fit."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pytest import approx
from simulated import mixed_data, scoring_step
from threadpoolctl import threadpool_info, threadpool_limits

from glmform import Poisson, SeparationWarning, glm
from glmform.threads import get_available_threads

RATE = "count ~ x + z + a + b + c + offset(log(exposure))"


@pytest.fixture(scope="module")
def data():
    return mixed_data(140_000)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        (RATE, "poisson", "log"),
        ("count ~ a + b + c + offset(log(exposure))", "poisson", "log"),
        ("binary ~ a * b + offset(x)", "binomial", "logit"),
        ("binary ~ x * a + ns(z, 3)", "binomial", "probit"),
        ("binary ~ x + b", "binomial", "cauchit"),
        ("count ~ z + a + b", "quasipoisson", "identity"),
        ("positive ~ x + z + c", "gamma", "log"),
        ("positive ~ z + a", "inverse_gaussian", "log"),
        ("positive ~ x + z + a + b", "gaussian", "identity"),
        ("positive ~ I(1e9 + z) + a", "gaussian", "log"),
    ],
)
@pytest.mark.parametrize("weights", [None, "w"])
def test_a_large_fit_is_at_the_maximum(data, formula, family, link, weights):
    fit = glm(formula, data, family, link=link, weights=weights)
    step, errors = scoring_step(fit, data[formula.split()[0]], data.w if weights else 1.0)
    ill_conditioned = "1e9" in formula  # The check's own linear predictor then has only eight digits.
    assert abs(step).max() < (1e-4 if ill_conditioned else 1e-8)
    assert fit.se.to_numpy() == approx(errors, rel=1e-5 if ill_conditioned else 1e-8)
    assert fit.history.step.iloc[-1] < 1e-6
    assert fit.history.deviance.diff().max() <= 1e-12 * fit.deviance or fit.iterations == 1


@pytest.mark.parametrize("order", ["c", "count", "x"])
def test_sorted_rows_give_the_same_fit(data, order):
    plain, ordered = glm(RATE, data, "poisson"), glm(RATE, data.sort_values(order), "poisson")
    assert [*ordered.coef, *ordered.se, ordered.deviance] == approx(
        [*plain.coef, *plain.se, plain.deviance], rel=1e-8
    )


def test_absorbed_factor_matches_the_dense_solution():
    data = mixed_data(6000, levels=(3, 7, 300))
    fit = glm("positive ~ x + c + a", data, "gamma", link="log")
    step, errors = scoring_step(fit, data.positive)
    matrix = fit.model_matrix().to_numpy()
    assert abs(step).max() < 1e-8
    assert fit.se.to_numpy() == approx(errors)
    np.testing.assert_allclose(fit.vcov, fit.dispersion * np.linalg.inv(matrix.T @ matrix), atol=1e-12)
    expected = np.sqrt(np.einsum("ij,jk,ik->i", matrix[:5], fit.vcov, matrix[:5]))
    assert fit.predict(data.head(), type="link", se=True)["se"].to_numpy() == approx(expected)


@pytest.mark.parametrize("rows", [1500, 60_000])
@pytest.mark.parametrize(
    "formula", ["count ~ parent + c + x", "count ~ c + parent + x", "count ~ x + u + c + a"]
)
def test_aliased_columns_are_found_from_left_to_right(rows, formula):
    data = mixed_data(rows, levels=(3, 7, 120))
    data = data.assign(parent=(data.c.cat.codes // 10).astype(str), u=np.sin(data.c.cat.codes.astype(float)))
    fit = glm(formula, data, "poisson")
    matrix, basis, aliased = fit.model_matrix().to_numpy()[:1500], np.empty((1500, 0)), []
    for column in matrix.T:
        residual = column - basis @ (column @ basis)
        aliased.append(np.linalg.norm(residual) < 1e-8)
        basis = basis if aliased[-1] else np.column_stack([basis, residual / np.linalg.norm(residual)])
    assert any(aliased)
    assert fit.coef.isna().tolist() == aliased


def test_empty_levels_of_a_large_factor_are_separated():
    data = mixed_data(50_000, levels=(3, 7, 500))
    empty = data.c.cat.codes % 10 == 3
    with pytest.warns(SeparationWarning, match="c0003"):
        fit = glm("count ~ x + c + a", data.assign(count=data["count"] * ~empty), "poisson")
    others = glm("count ~ x + c + a", data[~empty], "poisson")
    assert fit.separated == [f"cc{k:04d}" for k in range(3, 500, 10)]
    assert (fit.coef[fit.separated] == -np.inf).all()
    assert fit.coef.drop(fit.separated).to_numpy() == approx(others.coef.to_numpy())
    assert fit.se.drop(fit.separated).to_numpy() == approx(others.se.to_numpy())
    assert fit.deviance == approx(others.deviance)


def test_the_result_is_identical_for_any_number_of_threads(data):
    fits = [glm(RATE, data, "quasipoisson", threads=threads) for threads in (1, 2, 5)]
    assert len({(*fit.coef, *fit.se, fit.deviance, fit.null_deviance) for fit in fits}) == 1


def get_blas_thread_counts():
    return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]


def test_fits_can_run_from_several_threads_and_leave_blas_as_it_was(data):
    during = set()

    class RecordingPoisson(Poisson):
        def row_terms(self, y, *arguments):
            if len(y) > 10_000:
                during.update(get_blas_thread_counts())
            return super().row_terms(y, *arguments)

    before, expected = get_blas_thread_counts(), glm(RATE, data, "poisson").deviance
    with ThreadPoolExecutor(3) as pool:
        deviances = set(pool.map(lambda _: glm(RATE, data, RecordingPoisson()).deviance, range(6)))
        assert get_blas_thread_counts() == before
    assert (deviances, during) == ({expected}, {1})


def test_an_interrupt_leaves_blas_as_it_was(data):
    class InterruptedPoisson(Poisson):
        def row_terms(self, *arguments):
            raise KeyboardInterrupt

    with threadpool_limits(2):
        before = get_blas_thread_counts()
        with pytest.raises(KeyboardInterrupt):
            glm(RATE, data, InterruptedPoisson())
        assert get_blas_thread_counts() == before


def compute_large_deviance():
    return glm(RATE, mixed_data(70_000), "poisson", threads=2).deviance


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_process_can_fit_after_its_parent_has():
    expected, context = compute_large_deviance(), multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(compute_large_deviance()), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_thread_count_respects_the_allowed_cpus():
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(allowed)})
        assert get_available_threads() == 1
    finally:
        os.sched_setaffinity(0, allowed)
