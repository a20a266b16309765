"""Fits from Parquet and Dask: `python -m benchmarks.beyond_memory [--rows 40000000] [--write]`.

Each measurement runs in a process of its own. The files are temporary unless `--directory` is given.
"""

import argparse
import json
import os
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.datasets import build_simulated_dataset
from benchmarks.report import count_usable_cpus, describe_hardware, format_markdown_table, format_number
from benchmarks.timing import ROOT, measure_best_time, run_process
from glmform import glm

PAGE = ROOT / "docs" / "large-data.md"
FIGURES = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
FILE_ROWS = 1_000_000
# Both have 100 model columns. Numbers are the harder case: each takes eight bytes, and a factor one in all.
TABLES = {
    "mixed": build_simulated_dataset("count", 10, (50, 30, 12)),
    "numbers": build_simulated_dataset("count", 99, ()),
}
TITLES = {"mixed": "10 numbers, 3 factors", "numbers": "99 numbers"}
SOLVERS = ("newton", "lbfgs", "admm", "gradient_descent", "proximal_grad")
SCHEDULERS = ("threads", "cluster")
TIMEOUT = 3600
# The quickest solver takes a few seconds, so one that is still running then is not it.
SOLVER_TIMEOUT = 30


def time_call(run: Callable[[], Any]) -> tuple[float, Any]:
    """The best of a few calls' seconds, and the result."""
    start = time.perf_counter()
    result = run()
    return measure_best_time(run, time.perf_counter() - start), result


def write_files(name: str, *paths: str) -> dict[str, float]:
    """Write those of a table's files that are not there yet."""
    for seed, path in enumerate(map(Path, paths)):
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            TABLES[name](np.random.default_rng(seed), FILE_ROWS).to_parquet(draft := path.with_name("_draft"))
            draft.rename(path)
    os.sync()  # so that the disk is not still writing during a measurement
    return {"bytes": sum(Path(path).stat().st_size for path in paths)}


def time_parquet_fit(*paths: str) -> dict[str, float]:
    """Seconds, and the whole process's peak resident memory, which Linux gives in KiB."""
    seconds = time_call(lambda: glm("y ~ .", list(paths), "poisson"))[0]
    return {"seconds": seconds, "peak": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss}


def time_memory_fit(*paths: str) -> dict[str, float]:
    """Seconds for a frame that is loaded already."""
    data = pd.read_parquet(list(paths))
    return {"seconds": time_call(lambda: glm("y ~ .", data, "poisson"))[0]}


def time_dask_fit(scheduler: str, fitter: str) -> dict[str, float]:
    """Seconds and deviance for a logistic model of a million persisted rows of 25 numbers."""
    import dask.dataframe
    from distributed import Client, wait

    data = build_simulated_dataset("logit", 25, ())(np.random.default_rng(0), 1_000_000)
    matrix, y = np.column_stack([np.ones(len(data)), data.drop(columns="y")]), data["y"].to_numpy()
    if scheduler == "cluster":
        client = Client(n_workers=count_usable_cpus(), threads_per_worker=1, dashboard_address="127.0.0.1:0")
    parts = 2 * count_usable_cpus()
    if fitter == "glmform":
        inputs = [dask.dataframe.from_pandas(data, npartitions=parts).persist()]
    else:
        inputs = [dask.array.from_array(a, (len(y) // parts, *a.shape[1:])).persist() for a in (matrix, y)]
    if scheduler == "cluster":
        wait(inputs)
    seconds, coef = time_call(partial(fit_logistic, fitter, *inputs))
    if scheduler == "cluster":
        client.close()
    eta = matrix @ coef
    return {"seconds": seconds, "deviance": 2 * float((np.logaddexp(0, eta) - y * eta).sum())}


def fit_logistic(fitter: str, *inputs: Any) -> np.ndarray:
    """The unpenalised coefficients."""
    if fitter == "glmform":
        return glm("y ~ .", inputs[0], "binomial").coef.to_numpy()
    from dask_glm import algorithms

    penalty = {"lamduh": 0.0} if fitter in ("admm", "proximal_grad") else {}
    return np.asarray(getattr(algorithms, fitter)(*inputs, **penalty))


def measure(function: Callable[..., Any], *arguments: Any, timeout: float = TIMEOUT) -> dict[str, Any]:
    """A function's result in a fresh process."""
    command = [sys.executable, "-m", "benchmarks.beyond_memory", "--call", function.__name__]
    measurement = run_process([*command, *map(str, arguments)], timeout)
    print(function.__name__, arguments[-1], measurement, file=sys.stderr)
    return measurement


def build_parquet_rows(name: str, rows: int, directory: Path) -> list[list[str]]:
    """The in-memory fit at a tenth of the rows, and the fits from files at a tenth and at all of them."""
    count, small_count = rows // FILE_ROWS, max(rows // FILE_ROWS // 10, 1)
    paths = [directory / name / f"part-{k}.parquet" for k in range(count)]
    read = {}
    for files in (
        small_count,
        count,
    ):  # Writing the later files would push the first out of the system's cache.
        measure(write_files, name, *paths[:files])
        read[files] = measure(time_parquet_fit, *paths[:files])
    memory_seconds = measure(time_memory_fit, *paths[:small_count])["seconds"]
    lines = [
        [f"{TITLES[name]}: in memory", f"{small_count * FILE_ROWS:,}", format_number(memory_seconds), "1", ""]
    ]
    for files, measurement in read.items():
        ratio = measurement["seconds"] / files / (memory_seconds / small_count)
        figures = [measurement["seconds"], ratio, measurement["peak"] / 1e6]
        lines.append([f"{TITLES[name]}: Parquet", f"{files * FILE_ROWS:,}", *map(format_number, figures)])
    return lines


def build_dask_rows(scheduler: str, solvers: list[str]) -> list[list[str]]:
    """glmform, and the quickest of dask-glm's solvers that comes within 0.01 of its deviance."""
    ours = measure(time_dask_fit, scheduler, "glmform")
    theirs = {solver: measure(time_dask_fit, scheduler, solver, timeout=SOLVER_TIMEOUT) for solver in solvers}
    times = {"glmform": ours["seconds"]}
    right = {
        k: v["seconds"] for k, v in theirs.items() if v.get("deviance", np.inf) < ours["deviance"] + 0.01
    }
    if right:
        times[f"dask-glm {min(right, key=right.__getitem__)}"] = min(right.values())
    return [
        [
            f"Dask {scheduler}: {name}",
            "1,000,000",
            format_number(seconds),
            format_number(seconds / ours["seconds"]),
            "",
        ]
        for name, seconds in times.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=40_000_000, help="a multiple of a million")
    parser.add_argument("--tables", nargs="*", choices=TABLES, default=list(TABLES))
    parser.add_argument("--schedulers", nargs="*", choices=SCHEDULERS, default=SCHEDULERS)
    parser.add_argument("--solvers", nargs="*", choices=SOLVERS, default=SOLVERS)
    parser.add_argument(
        "--directory", type=Path, help="where to keep the files, and to find an earlier run's"
    )
    parser.add_argument("--write", action="store_true", help=f"put the table in docs/{PAGE.name}")
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        print(json.dumps(globals()[options.call[0]](*options.call[1:])))
        return
    lines = []
    for name in options.tables:
        with tempfile.TemporaryDirectory() as temporary:
            lines += build_parquet_rows(name, options.rows, options.directory or Path(temporary))
    lines += [
        line for scheduler in options.schedulers for line in build_dask_rows(scheduler, options.solvers)
    ]
    table = format_markdown_table(["Case", "Rows", "Seconds", "Relative time a row", "Peak MB"], lines)
    print(text := f"{table}\n\n{describe_hardware()}.\n")
    if options.write:
        PAGE.write_text(FIGURES.sub(lambda _: text, PAGE.read_text()))


if __name__ == "__main__":
    main()
