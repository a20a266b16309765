"""A fit works under any settings of the host process, and leaves them unchanged."""

import contextlib
import operator
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask.dataframe
import numpy as np
import pytest
from partitioned import assert_same, build_sorted_data
from threadpoolctl import threadpool_info, threadpool_limits

from glmform import GLMError, anova, compare, errors, glm
from glmform.data.sources import progress
from glmform.threads import limit_blas_threads, map_in_order

DATA = build_sorted_data().eval("strong = 100 * x + (g == 'a') * 50 + pop / 100")


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_workers_keep_the_cpu_affinity_and_end_with_the_pass():
    allowed = os.sched_getaffinity(0)
    assert list(map_in_order(os.sched_getaffinity, [0] * 8, len(allowed))) == [allowed] * 8
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("glmform")]


def test_blas_limit_applies_while_another_thread_holds_a_limit():
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = get_blas_thread_counts()
        assert pool.submit(limit_blas_threads()(get_blas_thread_counts)).result() == {1}
        assert get_blas_thread_counts() == before


@pytest.mark.parametrize("data", ["table", "dask.dataframe.from_pandas(table, 2)"])
def test_a_fit_runs_after_the_main_thread_has_ended(data):
    code = f"""
import threading, dask.dataframe, numpy, pandas, glmform
table = pandas.DataFrame({{"x": numpy.arange(400_000) % 9, "y": numpy.arange(400_000) % 4}})
data = {data}
def print_row_count():
    threading.main_thread().join()
    print(glmform.glm("y ~ x", data, "poisson", threads=2).nobs)
threading.Thread(target=print_row_count).start()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert result.stdout.strip() == "400000", result.stderr


class WriteOnlyStream:
    def write(self, text):
        return len(text)


@pytest.mark.parametrize("stream", [WriteOnlyStream(), None])
@pytest.mark.parametrize("requested", [None, True])
def test_stderr_may_be_any_writable_object_or_none(stream, requested, monkeypatch):
    monkeypatch.setattr(progress, "PROGRESS_DELAY_SECONDS", 0)
    with contextlib.redirect_stderr(stream):
        assert glm("y ~ x", DATA, "poisson", progress=requested).converged


METHODS = {
    **{
        name: operator.methodcaller(name)
        for name in ("summary", "tidy", "confint", "drop1", "vif", "influence")
    },
    "pairs": lambda fit: fit.emmeans("g").pairs(),
    "wald_test": lambda fit: fit.wald_test("x = 0"),
    "robust": lambda fit: fit.robust().summary(),
    "anova": anova,
    "compare": lambda fit: compare(fit, fit),
}


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_the_caller_errstate(method):
    expected = repr(METHODS[method](glm("strong ~ x + g", DATA)))
    with np.errstate(all="raise"):
        assert repr(METHODS[method](glm("strong ~ x + g", DATA))) == expected
        assert set(np.geterr().values()) == {"raise"}


def test_an_unpicklable_context_function_predicts_on_dask_threads():
    lock = threading.Lock()

    def square_values(x):
        with lock:
            return x**2

    frame = dask.dataframe.from_pandas(DATA, 3)
    fit = glm("y ~ f(x)", frame, context={"f": square_values})
    assert_same(fit.predict(frame).compute(), fit.fitted)


def test_a_result_that_exceeds_memory_is_rejected(monkeypatch):
    fit = glm("y ~ x", DATA)
    monkeypatch.setattr(errors, "MIN_CHECKED_BYTES", 0)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10))
    for method in (lambda: fit.vcov, fit.model_matrix, fit.dfbetas, fit.simulate):
        with pytest.raises(GLMError, match="exceeds the available memory"):
            method()
