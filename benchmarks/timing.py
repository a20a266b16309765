"""Measuring a call's time and memory, and running a measurement in a process of its own."""

import json
import subprocess
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).parent.parent

# One rule for Python and R. After the first call, make `calls` more and go on for `least` seconds,
# but start no call after `most` seconds. A first call that takes over `once` seconds is the only one.
REPEATS = {"calls": 3, "least": 0.5, "most": 2.0, "once": 5.0}


def measure_best_time(run: Callable[[], Any], first: float) -> float:
    """The shortest of several calls, given the seconds that the first (the warm-up) took."""
    times: list[float] = []
    while first < REPEATS["once"] and needs_more_calls(len(times), sum(times)):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min([first, *times])


def needs_more_calls(calls: int, elapsed_seconds: float, rule: dict[str, float] = REPEATS) -> bool:
    """Whether to time another call."""
    return elapsed_seconds < rule["most"] and (calls < rule["calls"] or elapsed_seconds < rule["least"])


def measure_extra_memory(run: Callable[[], Any]) -> int:
    """Bytes by which resident memory rises during a call, sampled so that any allocator is counted."""
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample_memory() -> None:
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    sampler = threading.Thread(target=sample_memory)
    sampler.start()
    try:
        run()
    finally:
        done.set()
        sampler.join()
    return max(*samples, process.memory_info().rss) - samples[0]


def run_process(command: list[str], timeout: float) -> dict[str, Any]:
    """The JSON on the last line of a command's output, or a `status` and `reason` if there is none."""
    try:
        process = subprocess.run(command, capture_output=True, text=True, timeout=timeout, cwd=ROOT)
    except subprocess.TimeoutExpired:
        return {"status": "timed out", "reason": f"no result in {timeout:g} s"}
    if process.returncode:
        error_text = " ".join(" ".join(process.stderr.splitlines()[-3:]).split())
        return {"status": "failed", "reason": f"exit code {process.returncode}: {error_text[-300:]}"}
    return json.loads(process.stdout.splitlines()[-1])
