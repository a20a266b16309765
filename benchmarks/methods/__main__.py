"""Time every public function and method beside R's equivalent, and print Markdown tables, worst first."""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.methods.calls import CALLS
from benchmarks.methods.measuring import DEPENDENCIES, time_glmform, time_imports, time_r
from benchmarks.methods.results import Result, format_size_table, format_worst_ratios
from benchmarks.methods.study import WIDE_ROWS, Study
from benchmarks.report import describe_hardware, format_number
from benchmarks.rscript import get_r_versions


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.methods", description=__doc__)
    add = parser.add_argument
    add("--sizes", nargs="+", type=int, default=[200, WIDE_ROWS, 5_000_000], metavar="ROWS")
    add("--only", nargs="+", metavar="WORD", help="just the calls whose names hold one of these")
    add("--timeout", type=float, default=25.0, metavar="SECONDS", help="for a call in R (default: 25)")
    add("--no-r", action="store_true", help="time glmform alone")
    return parser.parse_args()


def run_size(rows: int, names: list[str], timeout: float | None) -> list[Result]:
    """The results for one size. Without a `timeout`, R is not run."""
    with tempfile.TemporaryDirectory() as directory:
        study, ours = Study(rows, Path(directory)), {}
        for name in names:
            ours[name] = time_glmform(name, study)
            print(f"{rows:,} rows, {name}: {format_number(1000 * ours[name].seconds)} ms", file=sys.stderr)
        theirs = {} if timeout is None else time_r(ours, study, timeout)
    for name, measurement in theirs.items():
        if "reason" in measurement:
            print(f"R failed at {name}: {measurement['reason']}", file=sys.stderr)
    return [Result(name, rows, ours[name], theirs.get(name, {})) for name in names]


def main() -> None:
    """Run the benchmark."""
    arguments = parse_arguments()
    names = [name for name in CALLS if any(word in name for word in arguments.only or [""])]
    r_version = None if arguments.no_r else get_r_versions(["stats"]).get("stats")
    results: list[Result] = []
    for rows in arguments.sizes if names else ():
        found = run_size(rows, names, arguments.timeout if r_version else None)
        print(f"## {rows:,} rows\n\n{format_size_table(found)}\n", flush=True)
        results += found
    if r_version:
        print(format_worst_ratios(results))
    if not arguments.only or "import" in arguments.only:
        ours, theirs = time_imports()
        print(f"`import glmform` takes {ours:.2f} s, {ours / theirs:.2f} times as long as {DEPENDENCIES}.\n")
    print(f"{describe_hardware()}, {f'R {r_version}' if r_version else 'without R'}.")


if __name__ == "__main__":
    main()
