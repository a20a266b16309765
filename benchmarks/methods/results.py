"""The timings as Markdown tables, the worst ratio to R first."""

import math
from typing import Any, NamedTuple

from benchmarks.methods.calls import CALLS
from benchmarks.methods.measuring import Timing
from benchmarks.report import format_markdown_table, format_number

NOTICEABLE = 0.001  # seconds
BESIDE_R = ["glmform, ms", "R, ms", "glmform / R"]


class Result(NamedTuple):
    """A call's timings at one size. `theirs` is empty where R was not asked."""

    name: str
    rows: int
    ours: Timing
    theirs: dict[str, Any]

    @property
    def ratio(self) -> float:
        """Our time over R's, or zero where R has none."""
        return self.ours.seconds / self.theirs.get("seconds", math.inf)

    def format_beside_r(self) -> list[str]:
        """Both times and their ratio. Where R was stopped, the last two are bounds."""
        ours = format_number(1000 * self.ours.seconds)
        if "seconds" not in self.theirs:
            return [ours, "failed" if self.theirs else "", ""]
        over, under = ("over ", "under ") if "stopped" in self.theirs else ("", "")
        return [ours, over + format_number(1000 * self.theirs["seconds"]), under + format_number(self.ratio)]


def format_size_table(results: list[Result]) -> str:
    """Every call at one size. Those that R did not make come last, the slowest first."""
    rows = []
    for each in sorted(results, key=lambda each: (each.ratio, each.ours.seconds), reverse=True):
        memory = [] if each.ours.memory is None else [f"{each.ours.memory / 1e6:,.0f}"]
        rows.append([each.name, *each.format_beside_r(), format_number(1000 * each.ours.processor), *memory])
    return format_markdown_table(["Call", *BESIDE_R, "CPU, ms", "Extra MB"][: len(rows[0])], rows)


def format_worst_ratios(results: list[Result]) -> str:
    """The ten worst of the calls that take over a millisecond, and those whose ratios mean less."""
    noticeable = [each for each in results if each.ratio and each.ours.seconds > NOTICEABLE]
    noticeable.sort(key=lambda each: each.ratio, reverse=True)
    stored = [each for each in noticeable if CALLS[each.name].stored]
    stopped = [each for each in noticeable if "stopped" in each.theirs]
    groups = {
        "The ten worst ratios": [each for each in noticeable if each not in stored + stopped][:10],
        "Work that R does while it fits, and glmform on request": stored,
        "Calls in which R was stopped before it had taken ten times as long": [
            each for each in stopped if each.ratio > 0.1
        ],
    }
    return "\n".join(
        f"## {title}\n\n{_format_ratio_table(group)}\n" for title, group in groups.items() if group
    )


def _format_ratio_table(results: list[Result]) -> str:
    rows = [[each.name, f"{each.rows:,}", *each.format_beside_r()] for each in results]
    return format_markdown_table(["Call", "Rows", *BESIDE_R], rows)
