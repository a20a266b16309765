"""Seeded ill-conditioned problems, each determined by its case number."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import glmform
from benchmarks.stress.designs import (
    Columns,
    build_model_matrix,
    distort_predictors,
    draw_predictors,
    is_factor,
)
from benchmarks.stress.likelihood import Likelihood

RISK_LINKS = ["logit", "logit", "logit", "probit", "cloglog", "loglog", "cauchit", "log", "log", "identity"]
COUNT_LINKS = ["log", "log", "identity", "sqrt"]
# Each family's fraction of the cases, variance powers (None for a proportion) and links.
FAMILIES = {
    "binomial": (0.32, [None], RISK_LINKS),
    "quasibinomial": (0.04, [None], RISK_LINKS),
    "poisson": (0.16, [1], COUNT_LINKS),
    "quasipoisson": (0.04, [1], COUNT_LINKS),
    "negative_binomial": (0.08, [1], COUNT_LINKS),
    "tweedie": (0.07, [1.1, 1.5, 1.9, 2.5], ["log", "log", "log", "log", "sqrt", "identity"]),
    "gaussian": (0.09, [0], ["identity", "identity", "log", "log", "inverse", "sqrt"]),
    "gamma": (0.10, [2], ["inverse", "log", "identity", "sqrt"]),
    "inverse_gaussian": (0.07, [3], ["1/mu^2", "inverse", "log", "identity"]),
    "quasi": (0.03, [0, 1, 2, 3], ["log", "identity"]),
}
TRAITS = {
    "large": 0.012, "tiny": 0.2, "wide": 0.04, "rare": 0.12, "outlier": 0.12, "leverage": 0.1,
    "collinear": 0.1, "aliased": 0.1, "cells": 0.1, "slopes": 0.1, "units": 0.15, "shifted": 0.06,
    "response units": 0.15, "weights": 0.15, "extreme weights": 0.1, "zero weights": 0.1, "offset": 0.12,
    "extreme offset": 0.05, "grouped": 0.3, "complete": 0.05, "quasi-complete": 0.05, "combination": 0.05,
    "level": 0.08, "start": 0.1, "no intercept": 0.1, "perfect": 0.04, "firth": 0.15, "strong": 0.2,
}  # fmt: skip
QUASI_VARIANCES = ["constant", "mu", "mu^2", "mu^3"]


@dataclass(frozen=True)
class Case:
    """A call of `glm`, and the same problem as arrays."""

    number: int
    traits: list[str]
    family: str
    likelihood: Likelihood
    formula: str
    data: pd.DataFrame
    options: dict[str, Any]
    names: list[str]
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    offset: np.ndarray

    @property
    def firth(self) -> bool:
        return "method" in self.options

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `glm` after the formula and the data."""
        make = {
            "negative_binomial": lambda: glmform.NegativeBinomial(self.likelihood.theta),
            "tweedie": lambda: glmform.Tweedie(self.likelihood.power),
            "quasi": lambda: glmform.Quasi(QUASI_VARIANCES[self.likelihood.power]),
        }.get(self.family, lambda: self.family)
        return {"family": make(), "link": self.likelihood.link, **self.options}


def build_case(number: int) -> Case:
    """The problem with this number."""
    rng = np.random.default_rng([5, number])
    traits = {name for name, fraction in TRAITS.items() if rng.random() < fraction}
    if "large" in traits:
        traits -= {"tiny", "wide", "slopes", "collinear", "leverage"}
    family, likelihood = _draw_family(rng)
    n = _draw_row_count(rng, traits)
    columns = draw_predictors(rng, n, traits)
    trials = (
        rng.integers(1, rng.choice([4, 30, 2000]), n) if likelihood.binomial and "grouped" in traits else None
    )
    y, offset = _draw_response(rng, likelihood, columns, trials, traits)
    weights = _draw_weights(rng, n, traits, likelihood.fixed_dispersion)
    columns = distort_predictors(rng, columns, traits)
    terms, intercept = _list_terms(columns, traits), "no intercept" not in traits
    matrix = build_model_matrix(columns, terms, intercept)
    data = {name: pd.Categorical(x) if is_factor(name) else x for name, x in columns.items()}
    data |= {"y": y} if trials is None else {"s": np.round(y * trials), "f": trials - np.round(y * trials)}
    options = _draw_options(rng, likelihood, len(matrix), traits)
    for argument, name, values, typical in (("weights", "w", weights, 1), ("offset", "o", offset, 0)):
        if np.any(values != typical):
            data[name], options[argument] = values, name
    formula = f"{'y' if trials is None else 'cbind(s, f)'} ~ {'' if intercept else '0 + '}{' + '.join(terms)}"
    return Case(
        number, sorted(traits), family, likelihood, formula, pd.DataFrame(data), options, list(matrix),
        np.column_stack(list(matrix.values())), y, weights * (1 if trials is None else trials), offset,
    )  # fmt: skip


def _choose_item(rng: np.random.Generator, choices: list) -> Any:
    return choices[rng.integers(len(choices))]


def _draw_family(rng: np.random.Generator) -> tuple[str, Likelihood]:
    name = str(rng.choice(list(FAMILIES), p=[fraction for fraction, _, _ in FAMILIES.values()]))
    _, powers, links = FAMILIES[name]
    theta = _choose_item(rng, [0.1, 1.0, 5.0, 1000.0]) if name == "negative_binomial" else None
    fixed = name in ("binomial", "poisson", "negative_binomial")
    return name, Likelihood(_choose_item(rng, links), _choose_item(rng, powers), theta, fixed)


def _draw_row_count(rng: np.random.Generator, traits: set[str]) -> int:
    if "large" in traits:
        return rng.integers(2000, 4000)
    return rng.integers(2, 9) if traits & {"tiny", "wide"} else int(10 * 20 ** rng.random())


def _list_terms(columns: Columns, traits: set[str]) -> list[str]:
    slopes = ["x0:g"] if "slopes" in traits and "g" in columns else []
    cells = ["g:h"] if {"g", "h"} <= set(columns) and "large" not in traits else []
    return [*columns, *slopes, *cells]


def _draw_options(
    rng: np.random.Generator, likelihood: Likelihood, count: int, traits: set[str]
) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if "start" in traits:
        options["start"] = (rng.normal(size=count) * _choose_item(rng, [0, 1, 30, 1e4])).tolist()
    unbounded = np.isinf(likelihood.eta_bounds).all()
    if "firth" in traits and likelihood.fixed_dispersion and not likelihood.theta and unbounded:
        options["method"] = "firth"
    return options


def _draw_weights(rng: np.random.Generator, n: int, traits: set[str], is_integer: bool) -> np.ndarray:
    weights = rng.integers(1, 6, n) * 1.0 if "weights" in traits else np.ones(n)
    if "extreme weights" in traits:
        weights *= 10.0 ** (
            rng.integers(0, 9, _choose_item(rng, [1, n])) - (0 if is_integer else rng.integers(0, 13))
        )
    if "zero weights" in traits:
        weights[1:][rng.random(n - 1) < 0.25] = 0
    return weights


def _draw_response(
    rng: np.random.Generator,
    likelihood: Likelihood,
    columns: Columns,
    trials: np.ndarray | None,
    traits: set[str],
) -> tuple[np.ndarray, np.ndarray]:
    """The response and the offset."""
    mu, offset = _draw_means(rng, likelihood, columns, traits)
    n, continuous = len(mu), likelihood.power not in (None, 1)
    if likelihood.binomial:
        y = rng.binomial(1 if trials is None else trials, mu) / (1 if trials is None else trials)
    elif "perfect" in traits:
        y = mu if continuous else np.full(n, np.ceil(mu[0]))
    else:
        y = _sample_distribution(rng, likelihood, mu)
    if "outlier" in traits:
        row = rng.integers(n)
        y[row] = y[row] < 0.5 if likelihood.binomial else (y[row] + 1) * 10.0 ** rng.integers(1, 6)
    if likelihood.binomial or (likelihood.power < 2 and likelihood.link != "inverse"):
        _induce_separation(rng, y, columns, traits, likelihood.binomial)
    if continuous and "response units" in traits and not offset.any():
        y = y * 10.0 ** rng.integers(-12, 13)
    return y, offset


def _draw_means(
    rng: np.random.Generator, likelihood: Likelihood, columns: Columns, traits: set[str]
) -> tuple[np.ndarray, np.ndarray]:
    n = len(columns["x0"])
    signal = sum(
        rng.normal(size=x.max() + 1)[x] if is_factor(name) else rng.normal() * x
        for name, x in columns.items()
    )
    signal = (signal - signal.mean()) / (signal.std() or 1) * (2.5 if "strong" in traits else 0.6)
    typical = rng.uniform(0.2, 0.8) if likelihood.binomial else 10 ** rng.uniform(-0.3, 2.5)
    centre = likelihood.apply_link(rng.uniform(0.01, 0.1) if "rare" in traits else typical)
    scale = centre / 2 if likelihood.link in ("identity", "sqrt", "inverse", "1/mu^2") else 1.0
    offset = scale * rng.normal(size=n) / 2 if "offset" in traits else np.zeros(n)
    eta = centre + scale * signal + offset
    if "extreme offset" in traits:
        offset = offset + scale * _choose_item(
            rng, [rng.normal(size=n) * 5, np.full(n, 50.0), np.full(n, -800.0)]
        )
    if likelihood.link in ("inverse", "1/mu^2") or (likelihood.eta_bounds[0] == 0 and likelihood.power != 1):
        eta = np.maximum(eta, centre / 50)
    with np.errstate(all="ignore"):
        mu = likelihood.compute_row_terms(np.zeros(n), eta).mu.astype(float)
    return np.minimum(mu, 1 if likelihood.binomial else 1e7), offset


def _sample_distribution(rng: np.random.Generator, likelihood: Likelihood, mu: np.ndarray) -> np.ndarray:
    shape, power = 10 ** rng.uniform(-0.3, 2), likelihood.power
    if power == 0:
        y = mu + rng.normal(size=len(mu)) * np.median(np.abs(mu)) / shape
        return {"identity": y, "inverse": np.abs(y)}.get(likelihood.link, np.maximum(y, 0))
    if power == 1:
        theta = likelihood.theta
        return 1.0 * rng.poisson(mu * rng.gamma(theta, 1 / theta, len(mu)) if theta else mu)
    if power < 2:
        return rng.gamma(rng.poisson(shape, len(mu)), mu / shape)
    return rng.gamma(shape, mu / shape)


def _induce_separation(
    rng: np.random.Generator, y: np.ndarray, columns: Columns, traits: set[str], binomial: bool
) -> None:
    """Put the response at its extremes on each side of a plane, or in a level."""
    if traits & {"complete", "quasi-complete", "combination"}:
        x = columns["x0"] - (2 * columns.get("x1", 0) if "combination" in traits else 0)
        cut = _choose_item(rng, x) if binomial else x.max()
        y[x < cut] = 0
        if binomial:
            y[x >= cut if "complete" in traits else x > cut] = 1
    if "level" in traits and "g" in columns:
        y[columns["g"] == _choose_item(rng, columns["g"])] = binomial and rng.integers(2)
