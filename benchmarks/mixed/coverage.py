"""Estimate the coverage of 95% intervals in simulated mixed models with 30 groups of 10 rows."""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy import special

from glmform import BoundaryWarning, glm

GROUP_COUNT, GROUP_SIZE, DEVIATION = 30, 10, 0.8
EFFECTS = {"exposed": 0.5, "x": 0.4}


def check_intervals(rng: np.random.Generator, family: str) -> dict[str, float]:
    """Return whether each interval of one simulated sample covers its true value."""
    g = np.repeat(np.arange(GROUP_COUNT), GROUP_SIZE)
    data = pd.DataFrame({"g": g, "exposed": g % 2, "x": rng.normal(size=len(g))})
    eta = data[list(EFFECTS)] @ pd.Series(EFFECTS) + rng.normal(0, DEVIATION, GROUP_COUNT)[g]
    responses = {
        "gaussian": rng.normal(eta),
        "binomial": rng.binomial(1, special.expit(eta)),
        "poisson": rng.poisson(np.exp(eta)),
    }
    fit = glm("y ~ exposed + x + (1 | g)", data.assign(y=responses[family]), family, threads=1)
    wald = fit.tidy().set_index("term")
    intervals = {
        f"{name}, Wald": (value, *wald.loc[name, ["lower", "upper"]]) for name, value in EFFECTS.items()
    }
    intervals["exposed, profile"] = (EFFECTS["exposed"], *fit.confint(parm="exposed").iloc[0])
    for method, label in (("profile", "profile"), ("wald", "Wald")):
        intervals[f"deviation, {label}"] = (DEVIATION, *fit.confint_random(method=method).iloc[0, 1:])
    prediction = fit.predict(data.head(1), type="link", interval="confidence").iloc[0]
    intervals["conditional prediction"] = (eta[0], prediction["lower"], prediction["upper"])
    return {name: float(lower <= value <= upper) for name, (value, lower, upper) in intervals.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mixed.coverage", description=__doc__)
    parser.add_argument("--count", type=int, default=500, help="samples for each family")
    options, rng = parser.parse_args(), np.random.default_rng(2027)
    with warnings.catch_warnings(action="ignore", category=BoundaryWarning):
        coverage = {
            family: pd.DataFrame(check_intervals(rng, family) for _ in range(options.count)).mean()
            for family in ("gaussian", "binomial", "poisson")
        }
    print(pd.DataFrame(coverage).round(3))
    print(f"Monte Carlo standard error: {(0.95 * 0.05 / options.count) ** 0.5:.3f}")


if __name__ == "__main__":
    main()
