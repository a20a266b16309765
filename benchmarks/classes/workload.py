"""A model that is timed in glmform and in its peers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Workload:
    """A timed model.

    Attributes:
        build_data: simulates the frame from a random generator and a row count.
        run: the timed call. It returns a number, such as the log-likelihood, that every peer must reproduce.
        peers: each peer's script in this directory. An R script defines `measure(job, data)` as harness.R
            describes, and returns `measure_best_time(run, job$repeats)`. A Python script defines
            `prepare_call(job, data)`, which returns the function to time. `job` has `workload` and `peer`.
        target: the required ratio of the fastest peer's time to glmform's.
    """

    name: str
    row_count: int
    build_data: Callable[[np.random.Generator, int], pd.DataFrame]
    run: Callable[[pd.DataFrame], float]
    peers: dict[str, str]
    target: float
