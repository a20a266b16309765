"""Time a Python peer and print JSON. It runs in the peers' environment, which need not have glmform."""

import json
import runpy
import sys
import time

import pandas as pd

from benchmarks.timing import measure_best_time


def main(script: str, workload: str, peer: str, data_path: str) -> None:
    run = runpy.run_path(script)["prepare_call"](
        {"workload": workload, "peer": peer}, pd.read_parquet(data_path)
    )
    start = time.perf_counter()
    value = float(run())
    print(json.dumps({"value": value, "seconds": measure_best_time(run, time.perf_counter() - start)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
