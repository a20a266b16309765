"""The models that are timed: `WORKLOADS[name]` has `build()` and `fit(data)`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from benchmarks import datasets
from benchmarks.datasets import Dataset, build_simulated_dataset

SEED = 2013
MIN_ROW_COUNT = 200
LARGE_ROWS = 100_000
CONTAINERS = {"pandas": lambda data: data, "polars": pl.from_pandas, "arrow": pa.Table.from_pandas}

# Peers that need minutes or many gigabytes for a model matrix of hundreds or thousands of columns.
DENSE_PEERS = ("rustystats", "fixest", "fastglm")


@dataclass(frozen=True)
class Workload:
    """A model of the column `y`, and the recipe for its data, which holds only the columns used."""

    dataset: Dataset
    terms: tuple[str, ...]
    family: str
    link: str
    rows: int = 500_000
    shape: float | None = None  # Tweedie's power or the negative binomial's theta, where it is given
    weights: str | None = None
    exposure: str | None = None
    container: str = "pandas"
    excluded_peers: tuple[str, ...] = ()  # peers that run only when `--peers` asks
    glum_tol: float | None = None  # where glum's default stops short of the deviance's eighth digit

    @property
    def large(self) -> bool:
        """Whether the arithmetic, and not the overhead of a call, sets the time at full size."""
        return self.rows >= LARGE_ROWS

    @property
    def offset_terms(self) -> tuple[str, ...]:
        """The offset as a formula spells it, if there is one."""
        return (f"offset(log({self.exposure}))",) if self.exposure else ()

    @property
    def formula(self) -> str:
        """The formula, for glmform and R alike."""
        return "y ~ " + " + ".join(self.terms + self.offset_terms)

    def pandas(self, scale: float = 1.0) -> pd.DataFrame:
        """The seeded data with `scale` times the rows, always as a pandas frame."""
        return self.dataset(np.random.default_rng(SEED), max(round(self.rows * scale), MIN_ROW_COUNT))

    def build(self, scale: float = 1.0) -> Any:
        """The same data in the container that glmform is timed on."""
        return CONTAINERS[self.container](self.pandas(scale))

    def fit(self, data: Any, **options: Any) -> Any:
        """glmform's fit of this model; `options` go to `glm`."""
        import glmform

        family = self.family
        if self.shape is not None:
            classes = {"tweedie": glmform.Tweedie, "negative_binomial": glmform.NegativeBinomial}
            family = classes[family](self.shape)
        return glmform.glm(self.formula, data, family, link=self.link, weights=self.weights, **options)


def build_additive_workload(
    response: str,
    family: str,
    link: str,
    numbers: int = 5,
    levels: tuple[int, ...] = (4, 8, 12),
    skew: float = 0.0,
    **fields: Any,
) -> Workload:
    """A model with a main effect for each simulated column; `fields` go to `Workload`."""
    terms = [f"x{j + 1}" for j in range(numbers)] + [f"g{j + 1}" for j in range(len(levels))]
    dataset = build_simulated_dataset(response, numbers, levels, skew=skew, exposure="exposure" in fields)
    return Workload(dataset, tuple(terms), family, link, **fields)


def add_terms(workload: Workload, *terms: str) -> Workload:
    """The same data under a model with further terms."""
    return replace(workload, terms=workload.terms + terms)


HEADLINE = {
    "tiny": build_additive_workload("count", "poisson", "log", 2, (3,), rows=200),
    "medium": build_additive_workload("logit", "binomial", "logit", 5, (3, 5), rows=20_000),
    "numbers": build_additive_workload("logit", "binomial", "logit", 25, (), rows=1_000_000),
    "mixed": build_additive_workload(
        "count", "poisson", "log", 8, (5, 10, 30, 50), rows=1_000_000, exposure="exposure"
    ),
    "factors": build_additive_workload("count", "poisson", "log", 0, (2, 4, 6, 10, 12), rows=2_000_000),
    "flights": Workload(
        datasets.load_flights,
        ("hour", "distance", "carrier", "origin", "dest", "month"),
        "binomial",
        "logit",
        rows=327_346,
    ),
    "many_levels": build_additive_workload(
        "gamma_log", "gamma", "log", 5, (2000,), excluded_peers=DENSE_PEERS
    ),
}

POISSON = build_additive_workload("count", "poisson", "log")
LOGIT = build_additive_workload("logit", "binomial", "logit")
GAMMA_LOG = build_additive_workload("gamma_log", "gamma", "log")

VARIANTS = {
    "gaussian": build_additive_workload("normal", "gaussian", "identity"),
    "logit": LOGIT,
    "poisson": POISSON,
    "gamma": build_additive_workload("gamma_inverse", "gamma", "inverse"),
    "inverse_gaussian": build_additive_workload("wald", "inverse_gaussian", "1/mu^2", glum_tol=1e-6),
    "quasipoisson": build_additive_workload("overdispersed", "quasipoisson", "log"),
    "quasibinomial": build_additive_workload("proportion", "quasibinomial", "logit"),
    "negbin_given": build_additive_workload(
        "overdispersed", "negative_binomial", "log", shape=datasets.THETA
    ),
    "negbin_estimated": build_additive_workload("overdispersed", "negative_binomial", "log"),
    "tweedie": build_additive_workload("tweedie", "tweedie", "log", shape=datasets.TWEEDIE_POWER),
    "probit": build_additive_workload("probit", "binomial", "probit"),
    "cloglog": build_additive_workload("cloglog", "binomial", "cloglog"),
    "gaussian_log": build_additive_workload("normal_log", "gaussian", "log"),
    "poisson_sqrt": build_additive_workload("count_sqrt", "poisson", "sqrt"),
    "poisson_identity": build_additive_workload("count_identity", "poisson", "identity"),
    "gamma_log": GAMMA_LOG,
    "inverse_gaussian_log": build_additive_workload("wald_log", "inverse_gaussian", "log"),
    "weights": replace(GAMMA_LOG, dataset=datasets.add_weights(GAMMA_LOG.dataset), weights="w"),
    "missing": replace(
        POISSON, dataset=datasets.add_missing_values(POISSON.dataset, ("y", "x1", "x2", "g1"))
    ),
    "text": replace(POISSON, dataset=datasets.convert_factors_to_text(POISSON.dataset)),
    "polars": replace(POISSON, container="polars"),
    "arrow": replace(POISSON, container="arrow"),
    "factor_by_factor": add_terms(replace(POISSON, excluded_peers=("fixest",)), "g2:g3"),
    "factor_by_number": add_terms(replace(POISSON, excluded_peers=("fixest",)), "g2:x1", "g3:x2"),
    "splines": replace(POISSON, terms=("bs(x1, df=6)", "ns(x2, df=5)", *POISSON.terms[2:])),
    "wide": build_additive_workload(
        "logit", "binomial", "logit", 500, (), rows=100_000, excluded_peers=("fixest",)
    ),
    "two_big_factors": build_additive_workload(
        "high_count", "poisson", "log", 3, (3000, 2000), excluded_peers=DENSE_PEERS
    ),
    "sorted_by_factor": replace(POISSON, dataset=datasets.sort_dataset(POISSON.dataset, "g3")),
    "sorted_by_response": replace(LOGIT, dataset=datasets.sort_dataset(LOGIT.dataset, "y")),
    "rare_levels": build_additive_workload(
        "high_count", "poisson", "log", 5, (4, 300), skew=2.0, excluded_peers=DENSE_PEERS
    ),
    "rare_events": build_additive_workload("rare_event", "binomial", "logit", glum_tol=1e-9),
}

WORKLOADS = HEADLINE | VARIANTS
SETS = {"headline": HEADLINE, "variants": VARIANTS, "all": WORKLOADS}
