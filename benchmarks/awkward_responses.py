"""Fit seeded awkward samples in glmform and in R, and list those where glmform's log-likelihood is lower.

    python -m benchmarks.awkward_responses [--count 1000] [--cache results.json]

The samples are small, with rare levels, outliers, strong effects, and few or no excess zeros, so many have
several maxima or none. The exit status is 1 if any sample fails.
"""

import argparse
import json
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from benchmarks.rscript import run_r, write_frame
from glmform import DataError, glm

TOLERANCE = 1e-3
LINKS = ("logit", "probit", "cloglog", "loglog", "cauchit")
ZERO_FORMULAS = ("~ 1", "~ z", "~ z + g")
KINDS = (
    "ordinal", "multinomial", "inflated_poisson", "inflated_negbin", "hurdle_poisson", "hurdle_negbin",
    "beta", "beta_binomial", "dispersion", "inflated_negbin",
)  # fmt: skip


def draw_sample(seed: int) -> tuple[dict[str, str], pd.DataFrame]:
    """Return a model's description and its rows."""
    rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
    size = int(rng.choice([20, 30, 50, 100, 300]))
    x, z = rng.standard_t(rng.choice([2, 30]), size).clip(-8, 8), rng.normal(size=size)
    g = rng.permutation([0, 0, 0, 1, 1, 1, 2, 2, 2, *rng.choice(3, size - 9, p=rng.dirichlet([1, 1, 1]))])
    strength = rng.choice([0.2, 1.0, 3.0])
    eta = strength * (rng.normal(size=(4, 1)) * x + rng.normal(size=(4, 3))[:, g])
    model = {"kind": kind, "link": str(rng.choice(LINKS)), "second": str(rng.choice(ZERO_FORMULAS))}
    trials = rng.integers(2, 15, size)
    y = draw_response(rng, kind, eta, z, trials)
    return model, pd.DataFrame({"y": 1.0 * y, "n": trials, "x": x, "z": z, "g": pd.Categorical(g)})


def draw_response(
    rng: np.random.Generator, kind: str, eta: np.ndarray, z: np.ndarray, trials: np.ndarray
) -> np.ndarray:
    size = len(z)
    if kind == "ordinal":
        latent = eta[0] + rng.logistic(size=size)
        return np.searchsorted(
            np.quantile(latent, np.sort(rng.uniform(0.03, 0.97, rng.integers(2, 6)))), latent
        )
    if kind == "multinomial":
        return (eta + rng.gumbel(size=eta.shape)).argmax(axis=0)
    if kind == "dispersion":
        return eta[0] + np.exp(rng.normal() * z) * rng.standard_t(3, size)
    if kind.startswith("beta"):
        mu, precision = special.expit(eta[0] / 2), rng.choice([1, 5, 200]) * np.exp(z / 2)
        fractions = rng.beta(mu * precision, (1 - mu) * precision).clip(1e-8, 1 - 1e-8)
        return fractions if kind == "beta" else rng.binomial(trials, fractions)
    theta, mu = rng.choice([0.3, 2, 1000]), np.exp((rng.choice([-1, 0.5, 3]) + eta[0] / 2).clip(-6, 6))
    is_structural = rng.random(size) < special.expit(rng.choice([-9, -2, 0, 1]) + rng.normal() * z)
    return rng.poisson(rng.gamma(theta, mu / theta)) * ~is_structural


def fit_sample(model: dict[str, str], data: pd.DataFrame):
    kind, second, formula = model["kind"], model["second"], "y ~ x + g"
    if kind in ("ordinal", "multinomial"):
        return glm(formula, data, kind, link=model["link"] if kind == "ordinal" else None)
    if kind in ("beta", "dispersion"):
        return glm(formula, data, "beta" if kind == "beta" else "gaussian", dispersion_formula=second)
    if kind == "beta_binomial":
        return glm("cbind(y, n - y) ~ x + g", data, kind, dispersion_formula=second)
    family = "poisson" if kind.endswith("poisson") else "negative_binomial"
    return glm(formula, data, family, **{"hurdle" if kind.startswith("hurdle") else "zero_inflation": second})


def load_r_log_likelihoods(samples, cache: Path | None) -> list[float | None]:
    """Return R's log-likelihoods, with None where R fails."""
    if cache and cache.exists() and len(cached := json.loads(cache.read_text())) >= len(samples):
        return cached[: len(samples)]
    rows = pd.concat([data.assign(sample=index) for index, (_, data) in enumerate(samples, start=1)])
    with tempfile.TemporaryDirectory() as directory:
        write_frame(rows, Path(directory))
        result = run_r("awkward_responses.R", {"models": [m for m, _ in samples]}, Path(directory), 7200)
    if "reason" in result:
        raise SystemExit(f"R failed: {result['reason']}")
    values = [value if isinstance(value, int | float) else None for value in result["values"]]
    if cache:
        cache.write_text(json.dumps(values))
    return values


def classify_sample(model: dict[str, str], data: pd.DataFrame, expected: float | None) -> tuple[str, str]:
    """Return the outcome and its details."""
    try:
        fit = fit_sample(model, data)
    except DataError as error:
        return "rejected", str(error)
    details = f"glmform {fit.loglik:.4f}, R {expected}"
    if expected is not None and not fit.loglik > expected - TOLERANCE:
        return "lower", details
    if not fit.converged:
        return "not converged", details
    return (
        "R failed" if expected is None else "higher" if fit.loglik > expected + TOLERANCE else "equal",
        details,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--cache", type=Path, help="a file that keeps R's results between runs")
    options = parser.parse_args()
    samples = [draw_sample(seed) for seed in range(options.count)]
    expected, counts = load_r_log_likelihoods(samples, options.cache), Counter()
    warnings.simplefilter("ignore", UserWarning)
    for seed, (model, data) in enumerate(samples):
        outcome, details = classify_sample(model, data, expected[seed])
        counts[outcome] += 1
        if outcome in ("lower", "not converged", "rejected"):
            print(f"seed {seed}, {model['kind']}, {len(data)} rows: {outcome}: {details}")
    print(dict(counts))
    raise SystemExit(bool(counts["lower"]))


if __name__ == "__main__":
    main()
