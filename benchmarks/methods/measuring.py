"""Timing the calls in this process and in R, and timing the import."""

import inspect
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from benchmarks.methods.calls import CALLS
from benchmarks.methods.study import Study
from benchmarks.rscript import run_r, write_frame
from benchmarks.timing import measure_extra_memory, needs_more_calls

MANY_ROWS = 1_000_000  # from here memory is watched, and R makes only some calls
REPEATS = {"calls": 3, "least": 0.15, "most": 0.6, "once": 0.6}  # timing.py's rule, for many more calls
DEPENDENCIES = "numpy, pandas, scipy.linalg, scipy.special, formulaic"


class Timing(NamedTuple):
    """The shortest time of a call, its least processor time, and the bytes it took if they were watched."""

    seconds: float
    processor: float
    memory: int | None = None


def time_glmform(name: str, study: Study) -> Timing:
    """Time a call, each time on fits that have nothing cached."""
    run, times, memory = _prepare_call(name, study), [], None
    if len(study.data) >= MANY_ROWS:
        memory = measure_extra_memory(lambda: times.append(_time_call(run)))
    else:
        times.append(_time_call(run))
    start = time.perf_counter()
    while times[0].seconds < REPEATS["once"] and needs_more_calls(
        len(times) - 1, time.perf_counter() - start, REPEATS
    ):
        times.append(_time_call(_prepare_call(name, study)))
    return Timing(min(each.seconds for each in times), min(each.processor for each in times), memory)


def _prepare_call(name: str, study: Study) -> Callable[[], Any]:
    call = CALLS[name].ours
    return partial(call, *map(study.argument, inspect.signature(call).parameters))


def _time_call(run: Callable[[], Any]) -> Timing:
    start, processor = time.perf_counter(), time.process_time()
    run()
    return Timing(time.perf_counter() - start, time.process_time() - processor)


def time_r(ours: dict[str, Timing], study: Study, timeout: float) -> dict[str, dict[str, Any]]:
    """R's `seconds` for each call, with `stopped` if that is only a bound; or the `reason` that it failed.

    R is stopped at `timeout`, or sooner once it has taken 3 seconds and 12 times as long as glmform.
    """
    few_rows = len(study.data) < MANY_ROWS
    codes = {name: code for name in ours if (code := CALLS[name].r) and (few_rows or CALLS[name].large)}
    if not codes:
        return {}
    calls = {
        code: {
            "code": code,
            "packages": re.findall(r"(\w+)::", code),
            "limit": min(timeout, max(3, 12 * ours[name].seconds)),
        }
        for name, code in sorted(codes.items(), key=lambda item: ours[item[0]].seconds)  # The slowest wins.
    }
    write_frame(study.data, study.directory)
    job = {"rhs": study.rhs, "calls": calls, "repeats": REPEATS}
    measurements = run_r("methods/theirs.R", job, study.directory, 300 + timeout * len(calls))
    return {name: measurements.get(code, measurements) for name, code in codes.items()}


def time_imports() -> tuple[float, float]:
    """The seconds that a new process takes to import glmform, and to import only its main dependencies."""
    with tempfile.TemporaryDirectory() as cache:
        pairs = [(_time_import("glmform", cache), _time_import(DEPENDENCIES, cache)) for _ in range(8)]
    return min(ours for ours, _ in pairs), min(theirs for _, theirs in pairs)


def _time_import(modules: str, cache: str) -> float:
    """Bytecode is kept in `cache` whatever the environment says, since an installed package has its own."""
    code = f"import time; start = time.perf_counter(); import {modules}; print(time.perf_counter() - start)"
    command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", code]
    return float(subprocess.run(command, capture_output=True, check=True).stdout)
