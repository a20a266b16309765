"""Simulate the coverage of the 95% bands of smooths, and the size of their tests at the 5% level."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.report import format_markdown_table
from glmform import anova, glm

ROW_COUNT = 300
FAMILIES = ["gaussian", "poisson", "binomial", "Gamma(link='log')"]
HEADER = ["Family", "Band coverage", "Size, s(z)", "Size, cyclic", "Size, anova of linearity", "Note on k"]


def simulate_data(rng: np.random.Generator, family: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return data in which x has a smooth effect, u a linear one, and z and hour none; and the predictor."""
    data = pd.DataFrame(rng.random((ROW_COUNT, 4)), columns=["x", "u", "z", "hour"])
    eta = (np.sin(2 * np.pi * data.x) + data.u / 2).to_numpy()
    match family:
        case "gaussian":
            y = rng.normal(eta)
        case "poisson":
            y = rng.poisson(np.exp(eta))
        case "binomial":
            y = rng.binomial(1, expit(eta))
        case _:
            y = rng.gamma(2, np.exp(eta) / 2)
    return data.assign(y=y), eta


def run_replicate(rng: np.random.Generator, family: str) -> list[float]:
    data, eta = simulate_data(rng, family)
    fit = glm("y ~ s(x) + u + s(z) + s(hour, bs = 'cc')", data, family)
    band = fit.predict(data, type="link", interval="confidence")
    linearity = anova(glm("y ~ s(x) + u", data, family), glm("y ~ s(x) + s(u)", data, family))
    p_values = [*fit.smooth_terms["p"].iloc[1:], linearity.to_frame().iloc[1, -1]]
    coverage = np.mean((band["lower"] <= eta) & (eta <= band["upper"]))
    return [coverage, *(p < 0.05 for p in p_values), any("too small" in note for note in fit.summary().notes)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.smooths.calibration", description=__doc__)
    parser.add_argument("--replicates", type=int, default=500)
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    rng, rows = np.random.default_rng(options.seed), []
    for family in FAMILIES:
        rates = np.mean([run_replicate(rng, family) for _ in range(options.replicates)], axis=0)
        rows.append([family, *(f"{rate:.1%}" for rate in rates)])
    print(format_markdown_table(HEADER, rows))


if __name__ == "__main__":
    main()
