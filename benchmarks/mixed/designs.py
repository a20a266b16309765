"""Seeded random designs with few groups, tiny groups, zero variances, rare events and unscaled slopes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

FAMILIES = {
    "gaussian": 0.36,
    "binomial": 0.2,
    "binomial(link='probit')": 0.04,
    "binomial(link='cloglog')": 0.04,
    "poisson": 0.2,
    "negative_binomial": 0.08,
    "Gamma(link='log')": 0.08,
}
RANDOM_TERMS = [
    "(1 | g)",
    "(x | g)",
    "(x || g)",
    "(1 | g) + (1 | h)",
    "(1 | k/g)",
    "(x | g) + (1 | h)",
    "(x + z | g)",
]


class Design(NamedTuple):
    formula: str
    family: str
    method: str
    data: pd.DataFrame


def build_design(seed: int) -> Design:
    rng = np.random.default_rng(seed)
    family, terms = str(rng.choice(list(FAMILIES), p=list(FAMILIES.values()))), str(rng.choice(RANDOM_TERMS))
    group_count = int(rng.choice([3, 4, 6, 10, 25, 60]))
    mean_size = rng.choice([2, 4, 10] if group_count > 10 else [6, 12, 30])
    g = np.repeat(np.arange(group_count), 1 + rng.poisson(mean_size * rng.gamma(4, 0.25, group_count)))
    row_count = len(g)
    x, z = rng.normal(size=(2, row_count))
    h, k = rng.permutation(row_count) % rng.choice([3, 8]), g % max(group_count // 3, 2)
    deviations = rng.choice([0, 0.1, 0.5, 1, 2], 5) * [
        1,
        0.5 * ("x" in terms),
        0.5 * ("z" in terms),
        "h" in terms,
        "k" in terms,
    ]
    effects = deviations[:, None] * rng.normal(size=(5, max(group_count, 8)))
    effects[1] += rng.choice([0, 0.4]) * effects[0] * ("x" in terms)
    eta = (
        0.4 * x
        - 0.2 * z
        + effects[0, g]
        + effects[1, g] * x
        + effects[2, g] * z
        + effects[3, h]
        + effects[4, k]
    )
    y = _draw_response(rng, family, eta + rng.choice([-3, -1, 0, 0, 2]))
    scale, shift = [(1, 0), (1, 0), (1e3, 0), (1e-3, 0), (10, 200)][rng.integers(5)]
    data = pd.DataFrame({"y": y, "x": scale * x + shift, "z": z, "g": g, "h": h, "k": k})
    method = "reml" if family == "gaussian" and rng.random() < 0.6 else "ml"
    return Design(f"y ~ x + z + {terms}", family, method, data)


def _draw_response(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    mean = np.exp(np.minimum(eta, 9))
    if family == "gaussian":
        return rng.choice([1e-3, 1, 1e3]) * (eta + rng.choice([0.05, 1, 1]) * rng.normal(size=len(eta)))
    if family.startswith("binomial"):
        return rng.binomial(1, special.expit(eta))
    if family.startswith("Gamma"):
        return mean * rng.gamma(3, 1 / 3, len(eta))
    return rng.poisson(mean if family == "poisson" else mean * rng.gamma(2, 0.5, len(eta)))
