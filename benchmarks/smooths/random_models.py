"""Compare the REML criterion with mgcv's on seeded random additive models.

The criterion integrates the unpenalized coefficients over a flat prior, so it depends on their basis X0.
Both sides subtract log det(X0'X0) / 2, which removes that dependence.
"""

import argparse
import json
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.rscript import run_r, write_frame
from glmform import GLMError, glm

# A criterion that is higher by more than this is clearly worse. The unit is one of log-likelihood.
TOLERANCE = 0.01
FAMILIES = {
    "gaussian": "gaussian()",
    "poisson": "poisson()",
    "binomial": "binomial()",
    "binomial(link='probit')": "binomial('probit')",
    "Gamma(link='log')": "Gamma('log')",
    "negative_binomial": "nb()",
    "tweedie": "tw()",
}
FAMILY_PROBABILITIES = [0.3, 0.2, 0.15, 0.05, 0.15, 0.1, 0.05]
UNIVARIATE_TERMS = [
    "s({x})", "s({x})", "s({x}, k = 20)", "s({x}, bs = 'cr')", "s({x}, bs = 'cr', k = 5)",
    "s({x}, bs = 'ps')", "s({x}, bs = 'cc')", "s({x}, by = g, k = 6)", "s({x}, by = u)",
]  # fmt: skip
BIVARIATE_TERMS = ["te(x1, x2)", "s(x1, x2)", "s(x1) + s(x2) + ti(x1, x2)", "te(x1, x2, bs = c('ps', 'cc'))"]


class RandomModel(NamedTuple):
    formula: str
    family: str
    data: pd.DataFrame


def draw_function(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """Return a function of `x` that is zero, linear, a sine or a peak."""
    t = (x - x.min()) / np.ptp(x)
    shapes = [0 * t, t - 0.5, np.sin(rng.uniform(2, 14) * t) / 2, np.exp(-40 * (t - rng.random()) ** 2)]
    return rng.uniform(0.2, 1.5) * shapes[rng.integers(len(shapes))]


def draw_response(rng: np.random.Generator, family: str, eta: np.ndarray) -> np.ndarray:
    mean = np.exp(eta + 0.5)
    if family.startswith("binomial"):
        return rng.binomial(1, expit(1.5 * eta))
    if family == "gaussian":
        return eta + rng.normal(scale=10 ** rng.uniform(-1.5, 0.3), size=len(eta))
    if family == "negative_binomial":
        return rng.negative_binomial(2, 2 / (2 + mean))
    if family == "tweedie":
        return rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    return rng.poisson(mean) if family == "poisson" else rng.gamma(3, mean / 3)


def draw_model(seed: int) -> RandomModel:
    rng = np.random.default_rng(seed)
    size = int(rng.choice([120, 200, 400, 800]))
    generators = [
        rng.random,
        rng.standard_normal,
        rng.standard_exponential,
        lambda n: rng.integers(25, size=n),
    ]
    data = pd.DataFrame(
        {f"x{k}": generators[rng.integers(4)](size) * 10.0 ** rng.integers(-1, 3) for k in (1, 2, 3)}
    )
    data = data.assign(
        u=rng.normal(size=size), g=rng.choice(list("abc"), size), site=rng.choice(list("abcdefghij"), size)
    )
    eta = sum(draw_function(rng, data[name].to_numpy()) for name in ("x1", "x2", "x3")) + 0.3 * (
        data.g == "b"
    )
    names, terms = ["x1", "x2", "x3"][: rng.integers(1, 4)], []
    if len(names) > 1 and rng.random() < 0.4:
        eta += draw_function(rng, data.x1.to_numpy()) * draw_function(rng, data.x2.to_numpy())
        names, terms = names[2:], [str(rng.choice(BIVARIATE_TERMS))]
    terms += [str(rng.choice(UNIVARIATE_TERMS)).format(x=name) for name in names]
    if sum("by = u" in term for term in terms) > 1:  # Both would hold the linear effect of u.
        terms = [term.replace(", by = u", "") for term in terms]
    if rng.random() < 0.2:
        eta += rng.normal(scale=0.3, size=10)[pd.factorize(data.site)[0]]
        terms.append("s(site, bs = 're')")
    family = str(rng.choice(list(FAMILIES), p=FAMILY_PROBABILITIES))
    return RandomModel(
        f"y ~ g + {' + '.join(terms)}", family, data.assign(y=draw_response(rng, family, eta.to_numpy()))
    )


def compute_criterion(model: RandomModel) -> tuple[float, float, bool]:
    """Return glmform's criterion, its effective degrees of freedom, and whether it converged."""
    with warnings.catch_warnings(action="ignore"):
        fit = glm(model.formula, model.data, model.family)
    estimate = fit._estimate
    unpenalized = fit.model_matrix().to_numpy()[:, ~estimate.prior_precision.any(axis=0)]
    log_determinant = np.log(np.linalg.svd(unpenalized, compute_uv=False)).sum()
    return -estimate.log_likelihood - log_determinant, fit.nobs - fit.df_residual, fit.converged


def run_mgcv(models: list[RandomModel]) -> list[dict]:
    job = {"models": [{"formula": model.formula, "family": FAMILIES[model.family]} for model in models]}
    with tempfile.TemporaryDirectory() as directory:
        write_frame(pd.concat(m.data.assign(model=k) for k, m in enumerate(models)), Path(directory))
        return run_r("smooths/random_models.R", job, Path(directory), timeout=3600)["results"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.smooths.random_models", description=__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument(
        "--cache", type=Path, help="a JSON file for mgcv's results, which is read if it exists"
    )
    options = parser.parse_args()
    models = [draw_model(seed) for seed in range(options.count)]
    is_cached = options.cache and options.cache.exists()
    references = json.loads(options.cache.read_text()) if is_cached else run_mgcv(models)
    if options.cache and not is_cached:
        options.cache.write_text(json.dumps(references))
    outcomes = dict.fromkeys(["equal", "better", "worse", "glmform failed", "mgcv failed"], 0)
    for seed, (model, reference) in enumerate(zip(models, references, strict=False)):
        try:
            criterion, edf, converged = compute_criterion(model)
        except GLMError:
            criterion, edf, converged = np.nan, np.nan, False
        excess = criterion - reference.get("criterion", np.nan)
        outcome = "worse" if excess > TOLERANCE else "better" if excess < -TOLERANCE else "equal"
        outcome = "glmform failed" if not converged else "mgcv failed" if np.isnan(excess) else outcome
        outcomes[outcome] += 1
        if outcome != "equal":
            edfs = f"edf {edf:.1f} and {reference.get('edf', np.nan):.1f}"
            print(f"{seed} {outcome} by {abs(excess):.3f}: {edfs}, {model.family}, {model.formula}")
    print(outcomes)


if __name__ == "__main__":
    main()
