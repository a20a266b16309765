"""What every benchmark prints: Markdown tables, figures and the hardware."""

import os
import platform
from collections.abc import Sequence
from pathlib import Path

import psutil


def format_markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table that lines up as text too: the first column to the left and the others to the right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return (
            "| "
            + " | ".join([cells[0].ljust(widths[0]), *map(str.rjust, cells[1:], widths[1:], strict=False)])
            + " |"
        )

    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(map(line, [header, rule, *rows]))


def format_number(value: float) -> str:
    """Three significant digits."""
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"


def count_usable_cpus() -> int:
    """The CPUs that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_hardware() -> str:
    """One line on the machine."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return (
        f"{models[0] if models else platform.machine()}, {count_usable_cpus()} CPUs, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}"
    )
