"""The coverage of 95% intervals under matched, longitudinal and survey sampling, by simulation."""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from benchmarks.report import format_markdown_table
from glmform import SurveyDesign, WorkingCorrelation, glm

SLOPE = 0.5


def sample_matched_sets(rng: np.random.Generator) -> dict[str, pd.Series]:
    sets = np.arange(600) // 4
    effects = rng.normal(size=150)[sets]
    x = effects + rng.normal(size=600)
    rows = {"y": rng.binomial(1, expit(SLOPE * x + effects)), "x": x, "set": sets}
    return {
        "Conditional logit, 150 sets of 4": glm("y ~ x + strata(set)", rows, "binomial").confint().loc["x"]
        - SLOPE
    }


def sample_clusters(rng: np.random.Generator) -> dict[str, pd.Series]:
    """A Gaussian copula gives correlated 0/1 responses with an exact marginal logit."""
    intervals = {}
    for count, structure, correction in [
        (200, "exchangeable", None),
        (200, "ar1", None),
        (200, "unstructured", None),
        (15, "exchangeable", None),
        (15, "exchangeable", "mancl_derouen"),
    ]:
        rows = pd.DataFrame({"id": np.arange(5 * count) // 5, "visit": np.arange(5 * count) % 5})
        rows["x"] = rng.normal(size=count)[rows.id] + 0.5 * rng.normal(size=len(rows))
        latent = (rng.normal(size=count)[rows.id] + rng.normal(size=len(rows))) / np.sqrt(2)
        rows = rows.assign(y=latent < ndtri(expit(SLOPE * rows.x))).sample(frac=0.9, random_state=rng)
        correlation = WorkingCorrelation(structure, "id", "visit", correction=correction)
        name = f"GEE, {structure}, {count} clusters{', corrected' if correction else ''}"
        intervals[name] = glm("y ~ x", rows, "binomial", correlation=correlation).confint().loc["x"] - SLOPE
    return intervals


def build_population(rng: np.random.Generator) -> pd.DataFrame:
    """Ten strata of 40 clusters of 15, with slopes that differ by stratum and cluster."""
    rows = pd.DataFrame({"psu": np.arange(6000) // 15, "x": rng.normal(size=6000), "size": 40})
    rows["stratum"] = rows.psu // 40
    slopes = rows.stratum / 10 + 0.3 * rng.normal(size=400)[rows.psu]
    return rows.assign(y=slopes * rows.x + rng.normal(size=400)[rows.psu] + rng.normal(size=6000))


def sample_survey(
    rng: np.random.Generator, population: pd.DataFrame, census_slope: float
) -> dict[str, pd.Series]:
    counts = 4 + np.arange(10)
    units = np.concatenate([40 * h + rng.choice(40, count, replace=False) for h, count in enumerate(counts)])
    rows = population[population.psu.isin(units)].assign(w=lambda frame: 40 / counts[frame.stratum])
    fit = glm("y ~ x", rows, design=SurveyDesign("w", "psu", "stratum", "size"))
    return {"Survey, 85 clusters in 10 strata": fit.confint().loc["x"] - census_slope}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.design_coverage", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="the number of samples")
    rng = np.random.default_rng(0)
    population = build_population(rng)
    census_slope = glm("y ~ x", population).coef["x"]
    samples = [
        sample_matched_sets(rng) | sample_clusters(rng) | sample_survey(rng, population, census_slope)
        for _ in range(parser.parse_args().count)
    ]
    rows = [[name, f"{np.mean([sample[name].prod() < 0 for sample in samples]):.1%}"] for name in samples[0]]
    print(format_markdown_table(["Design", "Coverage"], rows))


if __name__ == "__main__":
    main()
