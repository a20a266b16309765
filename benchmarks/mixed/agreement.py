"""Compare log-likelihoods with those of lmer and glmmTMB on seeded awkward designs."""

import argparse
import json
import math
import subprocess
import tempfile
import warnings
from collections import Counter
from pathlib import Path

from benchmarks.mixed.designs import build_design
from glmform import GLMError, glm

TOLERANCE = 1e-3


def read_references(path: Path) -> dict[int, float]:
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return {record["seed"]: math.nan if record["loglik"] is None else record["loglik"] for record in records}


def compute_references(seeds: list[int], path: Path) -> None:
    """Append R's log-likelihoods to `path`."""
    with tempfile.NamedTemporaryFile("w") as file:
        for seed in seeds:
            design = build_design(seed)
            print(
                json.dumps(design._asdict() | {"seed": seed, "data": design.data.to_dict("list")}), file=file
            )
        file.flush()
        subprocess.run(["Rscript", Path(__file__).with_name("reference.R"), file.name, path], check=True)


def classify_fit(seed: int, reference: float) -> tuple[str, str]:
    """Return the outcome and its details. Any exception but a `GLMError` propagates."""
    formula, family, method, data = build_design(seed)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fit = glm(formula, data, family, method=method, threads=1)
        except GLMError as error:
            return "refused, as in R" if math.isnan(reference) else "refused", str(error)
    kinds = sorted({warning.category.__name__ for warning in caught})
    details = f"{family}, {formula}, {len(data)} rows: {fit.loglik - reference:+.4f} {kinds}"
    if not fit.converged:
        return "not converged", details
    if fit.loglik < reference - TOLERANCE:
        return "lower, with a warning" if kinds else "lower, without a warning", details
    return "R failed" if math.isnan(
        reference
    ) else "higher" if fit.loglik > reference + TOLERANCE else "equal", details


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mixed.agreement", description=__doc__)
    parser.add_argument("cache", type=Path, help="the file of R's results, which is completed if necessary")
    parser.add_argument("--count", type=int, default=1000)
    options = parser.parse_args()
    if missing := sorted(set(range(options.count)) - read_references(options.cache).keys()):
        compute_references(missing, options.cache)
    references, outcomes = read_references(options.cache), Counter[str]()
    for seed in range(options.count):
        outcome, details = classify_fit(seed, references[seed])
        outcomes[outcome] += 1
        if outcome.startswith(("lower", "not")) or outcome == "refused":
            print(f"seed {seed}: {outcome}: {details}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    main()
