"""The data and models that the calls are made on. A call asks for them by its parameters' names."""

import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks.datasets import RESPONSES, draw_factor
from glmform import Fit, Table, anova, glm

WIDE_ROWS = 100_000
TERMS = ("ns(x1, df = 3)", "x2 * g1", "log(u)", "g2", "x3")  # 14 columns
WIDE_TERMS = (*TERMS, "g3", "g4", "poly(x4, 2)", "x5", "x6", "x7", "x8")  # 50 columns
LEVELS = {"g1": 3, "g2": 4, "g3": 12, "g4": 20, "site": 40}
SHOPS = 300
EFFECTS = {"x2": 0.3, "x4": 0.1, "x5": -0.1, "x6": 0.05}  # the other numbers are there for step() to drop
KINDS = {"y": "cloglog", "count": "overdispersed", "size": "gamma_log", "claims": "tweedie"}


def simulate(rows: int) -> pd.DataFrame:
    """Predictors, clusters, each type of response, an incomplete column, and a factor of many levels."""
    rng = np.random.default_rng(1972)
    numbers = {f"x{j}": rng.standard_normal(rows) for j in range(1, 9)}
    factors = {name: draw_factor(rng, rows, count, 0.0) for name, count in LEVELS.items()}
    data = pd.DataFrame(numbers | factors | {"u": rng.uniform(1, 9, rows), "z": rng.standard_normal(rows)})
    eta = 0.4 * np.sin(numbers["x1"]) + 0.3 * np.log(data["u"].to_numpy() / 4)
    eta += sum(effect * numbers[name] for name, effect in EFFECTS.items())
    eta += sum(rng.normal(0, 0.15, count)[factors[name].codes] for name, count in LEVELS.items())
    responses = {name: RESPONSES[kind](rng, eta) for name, kind in KINDS.items()}
    patchy = data["z"].mask(rng.random(rows) < 0.02)
    return data.assign(**responses, patchy=patchy, shop=draw_factor(rng, rows, min(rows // 20, SHOPS), 0.0))


class Study:
    """Each table and fit is made once, when a call first asks for it."""

    def __init__(self, rows: int, directory: Path) -> None:
        self.data, self.directory = simulate(rows), directory
        self.rhs = " ~ " + " + ".join(WIDE_TERMS if rows == WIDE_ROWS else TERMS)
        self.row = self.data.head(1).to_dict("list")
        self.path = directory / "model.json"

    def argument(self, name: str) -> Any:
        """What a call gets for a parameter. A fit is a copy, so that no call finds another's work cached."""
        value = getattr(self, name)
        return copy.copy(value) if isinstance(value, Fit) else value

    def main(self, data: Any) -> Fit:
        """Fit the main model to any kind of table."""
        return glm("y" + self.rhs, data, "binomial", link="cloglog")

    @cached_property
    def text(self) -> pd.DataFrame:
        """The data with its factors as text, as `read_csv` gives them."""
        return self.data.astype(dict.fromkeys(LEVELS, "str"))

    @cached_property
    def polars(self) -> pl.DataFrame:
        """The data in Polars."""
        return pl.from_pandas(self.data)

    @cached_property
    def arrow(self) -> pa.Table:
        """The data in Arrow."""
        return pa.Table.from_pandas(self.data)

    @cached_property
    def columns(self) -> dict[str, Any]:
        """The data as a dict of numpy arrays, where a factor is an array of strings."""
        return {name: np.asarray(column) for name, column in self.data.items()}

    @cached_property
    def parquet(self) -> Path:
        """The data in a Parquet file."""
        self.data.to_parquet(self.directory / "data.parquet")
        return self.directory / "data.parquet"

    @cached_property
    def query(self) -> pl.LazyFrame:
        """The Parquet file as a Polars query."""
        return pl.scan_parquet(self.parquet)

    @cached_property
    def dask(self) -> dd.DataFrame:
        """The data in Dask, with its default scheduler."""
        return dd.from_pandas(self.data, chunksize=500_000)

    @cached_property
    def saved(self) -> Path:
        """The main model in a file."""
        self.argument("fit").save(self.directory / "saved.json")
        return self.directory / "saved.json"

    @cached_property
    def fit(self) -> Fit:
        """The main model."""
        return self.main(self.data)

    @cached_property
    def on_disk(self) -> Fit:
        """The main model, with its rows in Parquet."""
        return self.main(self.parquet)

    @cached_property
    def smaller(self) -> Fit:
        """A model nested in the main one."""
        return self.fit.update(". ~ . - g2")

    @cached_property
    def counts(self) -> Fit:
        """A Poisson model."""
        return glm("count" + self.rhs, self.data, "poisson")

    @cached_property
    def overdispersed(self) -> Fit:
        """A negative binomial model."""
        return glm("count" + self.rhs, self.data, "negative_binomial")

    @cached_property
    def sizes(self) -> Fit:
        """A Gamma model."""
        return glm("size" + self.rhs, self.data, "gamma", link="log")

    @cached_property
    def doses(self) -> Fit:
        """A dose-response curve."""
        return glm("y ~ log(u)", self.data, "binomial")

    @cached_property
    def table(self) -> Table:
        """A table with a row for each term."""
        return anova(self.fit, type=2, test="Wald")
