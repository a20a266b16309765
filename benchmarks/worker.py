"""Time one Python fitter and print JSON: `python -m benchmarks.worker FITTER WORKLOAD DATA.parquet`."""

import json
import sys
import time
from typing import Any

import pandas as pd

from benchmarks.peers import FITTERS
from benchmarks.timing import measure_best_time, measure_extra_memory
from benchmarks.workloads import WORKLOADS


def measure(fitter: str, workload: str, path: str) -> dict[str, Any]:
    """Seconds and deviance, and for glmform the extra memory."""
    data = pd.read_parquet(path).copy()  # The copy consolidates the columns, as a new frame does.
    try:
        run, deviance = FITTERS[fitter](WORKLOADS[workload], data)
    except NotImplementedError as difference:
        return {"status": "n/a", "reason": str(difference)}
    # Memory comes first, because later calls reuse pages that the allocator has kept.
    measurement = {"memory": measure_extra_memory(run)} if fitter == "glmform" else {}
    start = time.perf_counter()
    result = run()
    first = time.perf_counter() - start
    measurement["deviance"] = float(deviance(result))
    del result
    return measurement | {"seconds": measure_best_time(run, first)}


if __name__ == "__main__":
    print(json.dumps(measure(*sys.argv[1:])))
