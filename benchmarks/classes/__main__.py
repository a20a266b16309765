"""Time each model class beside its peers on the same data, and print a Markdown table."""

import argparse
import math
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.classes.workload import Workload
from benchmarks.report import describe_hardware, format_markdown_table, format_number
from benchmarks.rscript import run_r, write_frame
from benchmarks.timing import measure_best_time, measure_extra_memory, run_process

DIRECTORY = Path(__file__).parent
HEADER = [
    "Workload",
    "Rows",
    "glmform",
    "Fastest peer",
    "Ratio",
    "Target",
    "Difference",
    "Extra MB",
    "Data MB",
]


def load_workloads() -> dict[str, Workload]:
    paths = sorted(path for path in DIRECTORY.glob("*.py") if "\nWORKLOADS = " in path.read_text())
    modules = [import_module(f"benchmarks.classes.{path.stem}") for path in paths]
    return {workload.name: workload for module in modules for workload in module.WORKLOADS}


def time_peer(
    workload: Workload, peer: str, data: pd.DataFrame, options: argparse.Namespace
) -> dict[str, Any]:
    script = workload.peers[peer]
    with tempfile.TemporaryDirectory() as directory:
        if script.endswith(".R"):
            write_frame(data, Path(directory))
            job = {"workload": workload.name, "peer": peer}
            return run_r(f"classes/{script}", job, Path(directory), options.timeout)
        data.to_parquet(data_path := f"{directory}/data.parquet")
        arguments = [str(DIRECTORY / script), workload.name, peer, data_path]
        return run_process(
            [options.peer_python, "-m", "benchmarks.classes.peer_worker", *arguments], options.timeout
        )


def measure_workload(workload: Workload, options: argparse.Namespace) -> list[str]:
    """Return the workload's row. "Difference" is that of the fastest peer's value from glmform's."""
    data = workload.build_data(np.random.default_rng(options.seed), round(workload.row_count * options.scale))
    memory = measure_extra_memory(lambda: workload.run(data))
    start = time.perf_counter()
    value = workload.run(data)
    seconds = measure_best_time(lambda: workload.run(data), time.perf_counter() - start)
    results = {
        peer: time_peer(workload, peer, data, options) for peer in workload.peers if not options.no_peers
    }
    print(workload.name, {"value": value, "seconds": seconds}, results, file=sys.stderr, flush=True)
    finished = [(r["seconds"], peer, float(r["value"])) for peer, r in results.items() if "seconds" in r]
    peer_seconds, peer, peer_value = min(finished, default=(math.nan, "none", math.nan))
    return [
        *(workload.name, f"{len(data):,}", format_number(seconds), f"{peer} {format_number(peer_seconds)}"),
        *(format_number(peer_seconds / seconds), f"{workload.target:g}", f"{peer_value - value:.1e}"),
        *(format_number(size / 1e6) for size in (memory, data.memory_usage(index=False, deep=True).sum())),
    ]


def main() -> None:
    workloads = load_workloads()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.classes", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=workloads, default=list(workloads), metavar="NAME")
    parser.add_argument("--scale", type=float, default=1.0, help="a multiplier of the row counts")
    parser.add_argument("--seed", type=int, default=2027)
    parser.add_argument("--timeout", type=float, default=300.0, help="seconds for each peer")
    parser.add_argument("--peer-python", default=sys.executable, help="the interpreter of the Python peers")
    parser.add_argument("--no-peers", action="store_true", help="time glmform alone")
    options = parser.parse_args()
    rows = [measure_workload(workloads[name], options) for name in options.only]
    print(format_markdown_table(HEADER, rows), f"{describe_hardware()}.", sep="\n\n")


if __name__ == "__main__":
    main()
