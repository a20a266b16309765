"""Ill-conditioned predictors, and their model matrix built without glmform."""

import numpy as np

Columns = dict[str, np.ndarray]


def draw_predictors(rng: np.random.Generator, n: int, traits: set[str]) -> Columns:
    """Numbers x0, x1, ... on a binary grid, so that ties and aliasing are exact, and factors g and h."""
    count = n + rng.integers(0, 4) if "wide" in traits else rng.integers(1, min(5, n // 3 + 2))
    columns = {f"x{j}": _draw_numbers(rng, n) for j in range(count)}
    if "collinear" in traits:
        columns["near"] = columns["x0"] + _draw_numbers(rng, n) * 2.0 ** -rng.integers(7, 21)
    if "aliased" in traits:
        columns["twin"] = (
            rng.choice([0, 1, -2]) * columns["x0"] + rng.choice([0, 1]) * columns[f"x{count - 1}"]
        )
        columns["twin"] += rng.choice([0, 3])
    if "large" in traits:
        columns["g"] = _draw_factor(rng, n, rng.integers(105, 140), 2.0)
    elif traits & {"cells", "level"} or rng.random() < 0.3:
        columns["g"] = _draw_factor(rng, n, rng.integers(2, 6), 1.5)
    if "cells" in traits:
        nested = rng.random() < 0.3
        columns["h"] = columns["g"] % 2 if nested else _draw_factor(rng, n, rng.integers(2, 4), 1.0)
    return {name: x for name, x in columns.items() if not is_factor(name) or len(set(x)) > 1}


def is_factor(name: str) -> bool:
    return name in ("g", "h")


def distort_predictors(rng: np.random.Generator, columns: Columns, traits: set[str]) -> Columns:
    """Add outliers, shifts and scales to the predictors after the response has been drawn from them."""
    columns = {name: x.copy() for name, x in columns.items()}
    if "leverage" in traits:
        columns["x0"][rng.integers(len(columns["x0"]))] = rng.choice([-1, 1]) * 2.0 ** rng.integers(4, 15)
    if "shifted" in traits and not traits & {"collinear", "large"}:
        columns["x0"] += 2.0 ** rng.integers(8, 21)
    if "units" in traits:
        for name in columns:
            if not is_factor(name):
                columns[name] *= 2.0 ** rng.integers(-50, 51)
    return columns


def build_model_matrix(columns: Columns, terms: list[str], intercept: bool) -> Columns:
    """R's columns, for terms whose interactions come after all their main effects."""
    matrix = {"(Intercept)": np.ones(len(columns["x0"]))} if intercept else {}
    first_factor = next(filter(is_factor, terms), None)
    for term in terms:
        first, *rest = (
            _encode_column(name, columns, not intercept and term == first_factor) for name in term.split(":")
        )
        matrix |= {f"{a}:{b}": u * v for b, v in rest[0].items() for a, u in first.items()} if rest else first
    return matrix


def _encode_column(name: str, columns: Columns, full: bool) -> Columns:
    x = columns[name]
    if not is_factor(name):
        return {name: x}
    return {f"{name}{level}": 1.0 * (x == level) for level in np.unique(x)[0 if full else 1 :]}


def _draw_numbers(rng: np.random.Generator, n: int) -> np.ndarray:
    kinds = [
        rng.normal(size=n),
        rng.random(n),
        rng.integers(0, 2, n),
        rng.integers(-2, 3, n),
        rng.exponential(size=n),
    ]
    return np.round(kinds[rng.integers(len(kinds))] * 1024.0) / 1024


def _draw_factor(rng: np.random.Generator, n: int, levels: int, concentration: float) -> np.ndarray:
    return rng.choice(levels, n, p=rng.dirichlet(np.full(levels, concentration)))
