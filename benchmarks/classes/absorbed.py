"""Absorbed fixed effects with clustered errors, against fixest. The check is the first standard error."""

import numpy as np
import pandas as pd

from benchmarks.classes.workload import Workload
from glmform import glm

GRAVITY_YEARS, PANEL_YEARS, WORKERS_PER_FIRM, MOVE_PROBABILITY = 30, 10, 20, 0.03


def build_gravity(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Simulate trade between all pairs of countries in each year, with many zeros."""
    count = round((row_count / GRAVITY_YEARS) ** 0.5)
    origin, destination, year = np.indices((count, count, GRAVITY_YEARS)).reshape(3, -1)
    pair, sizes = origin * count + destination, rng.normal(size=(count, 1))
    treaty = 1.0 * (year >= rng.integers(0, 3 * GRAVITY_YEARS, count**2)[pair])
    tariff = rng.exponential(0.2, len(pair))
    eta = 1 + 0.3 * treaty - tariff + rng.normal(size=count**2)[pair]
    for country in (origin, destination):
        eta += (sizes + rng.normal(scale=0.3, size=(count, GRAVITY_YEARS)))[country, year]
    flow = rng.poisson(np.exp(eta) * rng.gamma(4, 0.25, len(pair)))
    columns = {"origin": origin, "destination": destination, "year": year, "pair": pair}
    return pd.DataFrame({"flow": flow, "treaty": treaty, "tariff": tariff, **columns})


def build_workers(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Simulate wages of workers who seldom move, and then to a firm with a nearby number."""
    shape = (row_count // PANEL_YEARS, PANEL_YEARS)
    firm_count, (worker, year) = shape[0] // WORKERS_PER_FIRM, np.indices(shape).reshape(2, -1)
    moves = (rng.random(shape) < MOVE_PROBABILITY) * rng.integers(-50, 51, shape)
    firm = ((rng.integers(firm_count, size=(shape[0], 1)) + moves.cumsum(axis=1)) % firm_count).ravel()
    effects = rng.normal(size=shape[0])[worker] + rng.normal(size=firm_count)[firm] + 0.1 * year
    x1, x2, noise = rng.normal(size=(3, len(firm)))
    x1 += 0.5 * effects
    wage = 0.5 * x1 - 0.2 * x2 + effects + noise
    return pd.DataFrame({"wage": wage, "x1": x1, "x2": x2, "worker": worker, "firm": firm, "year": year})


def fit_gravity(data: pd.DataFrame) -> float:
    fit = glm("flow ~ treaty + tariff | origin^year + destination^year + pair", data, "poisson")
    return float(fit.robust(cluster="pair").se.iloc[0])


def fit_workers(data: pd.DataFrame) -> float:
    return float(glm("wage ~ x1 + x2 | worker + firm + year", data).robust(cluster="firm").se.iloc[0])


PEERS = {"fixest": "absorbed.R"}
WORKLOADS = [
    Workload("absorbed, gravity", 300_000, build_gravity, fit_gravity, PEERS, 3),
    Workload("absorbed, workers", 2_000_000, build_workers, fit_workers, PEERS, 5),
]
