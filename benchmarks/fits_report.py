"""The fit benchmark's results: who is fastest, whose deviance is off, and the table that says so."""

from dataclasses import dataclass
from statistics import geometric_mean, median_low
from typing import Any

from benchmarks.report import format_markdown_table, format_number

TOLERANCE = 1e-8
FEWER_ERRORS = {"fixest-absorbed"}

LEGEND = f"""Seconds from a data frame to coefficients and standard errors: the best of several calls.
"Ratio" is the fastest peer's time over glmform's. "Same s.e." leaves out fixest-absorbed, which reports no
standard errors for factors. "Extra MB" is the rise in glmform's resident memory in its first fit, and
"Data MB" the size of the columns used. Each peer starts from its own kind of frame; rustystats, and glum on
models of main effects, parse no formula. "-": not run. "n/a": the peer has no such model.
"!": the deviance differs by more than {TOLERANCE:g} of itself; the peer still counts in the ratios."""


@dataclass
class WorkloadResult:
    """The fitters' measurements on a workload: `seconds` and `deviance`, or else `status` and `reason`."""

    name: str
    large: bool
    rows: int
    data_bytes: int
    measurements: dict[str, dict[str, Any]]

    @property
    def finished(self) -> dict[str, dict[str, Any]]:
        """The measurements that have a time."""
        return {
            fitter: measurement
            for fitter, measurement in self.measurements.items()
            if "seconds" in measurement
        }

    @property
    def disagreements(self) -> dict[str, float]:
        """Deviances too far, relatively, from glmform's (or without it, from the peers' median)."""
        deviances = {fitter: float(measurement["deviance"]) for fitter, measurement in self.finished.items()}
        reference = deviances.get("glmform", median_low(deviances.values() or [1.0]))
        differences = {fitter: deviance / reference - 1 for fitter, deviance in deviances.items()}
        return {
            fitter: difference
            for fitter, difference in differences.items()
            if not abs(difference) <= TOLERANCE
        }

    def compute_ratio(self, same_errors: bool) -> float | None:
        """The fastest peer's time over glmform's."""
        times = {fitter: measurement["seconds"] for fitter, measurement in self.finished.items()}
        ours = times.pop("glmform", None)
        theirs = [seconds for peer, seconds in times.items() if not (same_errors and peer in FEWER_ERRORS)]
        return min(theirs) / ours if ours and theirs else None

    def format_cell(self, fitter: str) -> str:
        """A fitter's time, or why it has none."""
        if fitter in self.finished:
            return format_number(self.measurements[fitter]["seconds"]) + " !" * (fitter in self.disagreements)
        return self.measurements.get(fitter, {}).get("status", "-")

    def format_row(self, fitters: list[str]) -> list[str]:
        """The workload's line in the table."""
        memory = self.measurements.get("glmform", {}).get("memory")
        figures = [
            self.compute_ratio(False),
            self.compute_ratio(True),
            memory and memory / 1e6,
            self.data_bytes / 1e6,
        ]
        shown = ["-" if value is None else format_number(value) for value in figures]
        return [self.name, f"{self.rows:,}", *map(self.format_cell, fitters), *shown]

    def list_problems(self) -> list[str]:
        """A line for each failure and each deviance that is off."""
        found = {
            fitter: f"deviance off by {difference:+.1e}" for fitter, difference in self.disagreements.items()
        }
        for fitter, measurement in self.measurements.items():
            if measurement.get("status") in ("failed", "timed out"):
                found[fitter] = measurement["reason"]
        return [f"- {self.name}, {fitter}: {problem}" for fitter, problem in found.items()]


def format_mean_ratios(outcomes: list[WorkloadResult]) -> str:
    """The geometric means over the large workloads."""
    lines = []
    for same_errors, baseline in ((False, "the fastest peer"), (True, "the fastest with the same s.e.")):
        ratios = [ratio for each in outcomes if each.large and (ratio := each.compute_ratio(same_errors))]
        if ratios:
            mean = format_number(geometric_mean(ratios))
            lines.append(f"- Geometric mean of {len(ratios)} large workloads against {baseline}: {mean}")
    return "\n".join(lines)


def format_results(outcomes: list[WorkloadResult], fitters: list[str]) -> str:
    """The table, the means and the problems, in Markdown."""
    header = ["Workload", "Rows", *fitters, "Ratio", "Same s.e.", "Extra MB", "Data MB"]
    table = format_markdown_table(header, [outcome.format_row(fitters) for outcome in outcomes])
    problems = "\n".join(line for outcome in outcomes for line in outcome.list_problems())
    return "\n\n".join(filter(None, [table, format_mean_ratios(outcomes), problems]))
