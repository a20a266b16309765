"""Unevenly partitioned data, and each kind of lazy source for it."""

import signal

import dask.dataframe
import numpy as np
import pandas as pd
import polars
import pytest

KINDS = ("parquet", "polars", "dask")
FORMULA = "y ~ ns(x, 3) + g + z + offset(log(pop))"
requires_posix_signals = pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")


def build_sorted_data(rows=1200):
    """Sorted, so that a partition lacks some levels, and with a range of rows that are all incomplete."""
    rng = np.random.default_rng(8)
    x, g = np.sort(rng.uniform(size=rows)), np.sort(rng.choice(list("abcde"), rows))[::-1]
    data = pd.DataFrame({"x": x, "z": rng.normal(size=rows), "g": g, "pop": rng.uniform(1, 9, rows)})
    data["y"] = rng.poisson(data["pop"] * np.exp(x + 0.1 * data.z - 1) * rng.gamma(9, 1 / 9, rows))
    data["b"] = rng.uniform(size=rows) < 0.3 + 0.4 * x
    data["w"] = rng.integers(0, 4, rows)
    data["site"] = rng.integers(0, 30, rows)
    data.loc[rows // 4 : rows // 2, "z"] = np.nan
    return data


def split_rows(data):
    """Five parts, of which one is empty."""
    ends = [len(data) * k // 4 for k in (0, 1, 1, 2, 3, 4)]
    return [data.iloc[ends[k] : ends[k + 1]] for k in range(5)]


def write_parts(parts, directory):
    directory.mkdir(exist_ok=True)
    for k, part in enumerate(parts):
        part.to_parquet(directory / f"part{k}.parquet", index=False)
    return directory


def open_source(kind, directory):
    if kind == "polars":
        return polars.scan_parquet(directory / "*.parquet")
    return dask.dataframe.read_parquet(directory) if kind == "dask" else directory


def flatten_result(result):
    """Return the numbers in any result as one flat array."""
    if isinstance(result, list | tuple):
        return np.concatenate([flatten_result(part) for part in result])
    if hasattr(result, "to_markdown") and not isinstance(result, pd.DataFrame | pd.Series):
        result = result.to_frame()
    if isinstance(result, pd.DataFrame):
        result = result.select_dtypes("number")
    return np.ravel(np.asarray(result, float))


def assert_same(actual, expected, rtol=1e-7):
    np.testing.assert_allclose(flatten_result(actual), flatten_result(expected), rtol=rtol, atol=1e-9)
