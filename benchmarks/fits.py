"""Time glmform's fits beside whichever peers are installed, and print a Markdown table."""

import argparse
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.fits_report import LEGEND, WorkloadResult, format_results
from benchmarks.peers import FITTERS
from benchmarks.report import count_usable_cpus, describe_hardware
from benchmarks.rscript import get_r_versions, run_r, write_frame
from benchmarks.timing import run_process
from benchmarks.workloads import SETS, WORKLOADS, Workload

# The fitters in fits.R, and the package of each.
R_PEERS = {"glm": "stats", "fixest": "fixest", "fixest-absorbed": "fixest", "fastglm": "fastglm"}
PEERS = [name for name in (*FITTERS, *R_PEERS) if name != "glmform"]
SLOW_WHEN_LARGE = ("statsmodels", "glm")


def parse_arguments() -> argparse.Namespace:
    """The command line."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fits", description=__doc__)
    add = parser.add_argument
    add("--set", choices=SETS, default="headline", help="which workloads (default: headline)")
    add("--only", nargs="+", choices=WORKLOADS, metavar="NAME", help="just these, of: %(choices)s")
    add(
        "--peers",
        nargs="+",
        choices=[*PEERS, "all", "none"],
        metavar="PEER",
        help="run these even if far slower, of: %(choices)s (default: the competitive ones)",
    )
    add("--scale", type=float, default=1.0, metavar="K", help="K times the rows")
    add("--timeout", type=float, default=300.0, metavar="SECONDS", help="for each process (default: 300)")
    add("--peer-python", default=sys.executable, help="the interpreter of the Python peers")
    return parser.parse_args()


def get_python_versions(python: str, packages: list[str]) -> dict[str, str]:
    """The versions of those packages that the interpreter `python` has."""
    code = (
        "import importlib.metadata, json; "
        "print(json.dumps({each.name: each.version for each in importlib.metadata.distributions()}))"
    )
    found = run_process([python, "-c", code], timeout=60)
    if "reason" in found:
        raise SystemExit(f"{python} cannot list its packages ({found['reason']})")
    return {name: found[name] for name in packages if name in found}


def find_installed_fitters(requested: list[str] | None, peer_python: str) -> dict[str, str]:
    """The fitters to run, with their versions."""
    requested_fitters = ["glmform", *(PEERS if not requested or "all" in requested else requested)]
    in_python = [name for name in requested_fitters if name in FITTERS and name in PEERS]
    found = {"glmform": version("glmform")} | get_python_versions(peer_python, in_python)
    in_r = {peer: package for peer, package in R_PEERS.items() if peer in requested_fitters}
    packages = get_r_versions(list(in_r.values())) if in_r else {}
    found |= {peer: packages[package] for peer, package in in_r.items() if package in packages}
    if missing := [name for name in requested_fitters if name not in (*found, "none")]:
        print("Not installed (see benchmarks/requirements.txt):", ", ".join(missing), file=sys.stderr)
    return found


def is_competitive(fitter: str, workload: Workload) -> bool:
    """Whether a fitter runs by default."""
    return fitter not in workload.excluded_peers and not (workload.large and fitter in SLOW_WHEN_LARGE)


def format_absorbed_formula(workload: Workload, data: pd.DataFrame) -> str | None:
    """fixest's formula with every term that holds a factor absorbed; None if there are no factors."""
    factors = set(data.select_dtypes(exclude="number"))
    kept, absorbed = [], []
    for term in workload.terms:
        first, _, second = term.partition(":")
        if first not in factors:
            kept.append(term)
        elif second and second not in factors:
            absorbed.append(f"{first}[[{second}]]")
        else:
            absorbed.append(term.replace(":", "^"))
    # A crossing of two factors spans their main effects, which would only slow the projections.
    spanned = {part for term in absorbed if "^" in term for part in term.split("^")}
    absorbed = [term for term in absorbed if term not in spanned]
    return (
        f"y ~ {' + '.join([*kept, *workload.offset_terms]) or 1} | {' + '.join(absorbed)}"
        if absorbed
        else None
    )


def build_r_job(workload: Workload, data: pd.DataFrame) -> dict[str, Any]:
    """The model as fits.R reads it."""
    job = {field: getattr(workload, field) for field in ("formula", "family", "link", "shape", "weights")}
    return job | {"absorbed": format_absorbed_formula(workload, data), "threads": count_usable_cpus()}


def run_workload(name: str, fitters: list[str], options: argparse.Namespace) -> WorkloadResult:
    """Build the data once, then give it to one fitter after another, each in a process of its own."""
    workload, measurements, timeout = WORKLOADS[name], {}, options.timeout
    data = workload.pandas(options.scale)
    with tempfile.TemporaryDirectory() as temporary:
        directory, data_path = Path(temporary), str(Path(temporary, "data.parquet"))
        data.to_parquet(data_path)
        if set(fitters) & set(R_PEERS):
            write_frame(data, directory)
        for fitter in fitters:
            if fitter in R_PEERS:
                measurements[fitter] = run_r(
                    "fits.R", build_r_job(workload, data) | {"peer": fitter}, directory, timeout
                )
            else:
                python = sys.executable if fitter == "glmform" else options.peer_python
                command = [python, "-m", "benchmarks.worker", fitter, name, data_path]
                measurements[fitter] = run_process(command, timeout)
    return WorkloadResult(
        name, workload.large, len(data), int(data.memory_usage(index=False, deep=True).sum()), measurements
    )


def main() -> int:
    """Run the benchmark; the exit code is 1 if glmform did not finish some fit."""
    arguments = parse_arguments()
    versions, outcomes = find_installed_fitters(arguments.peers, arguments.peer_python), []
    for name in arguments.only or SETS[arguments.set]:
        fitters = [each for each in versions if arguments.peers or is_competitive(each, WORKLOADS[name])]
        outcomes.append(run_workload(name, fitters, arguments))
        print(
            f"{name}:",
            ", ".join(f"{each} {outcomes[-1].format_cell(each)}" for each in fitters),
            file=sys.stderr,
        )
    software = ", ".join(f"{name} {number}" for name, number in versions.items())
    print(
        format_results(outcomes, list(versions)), LEGEND, f"{describe_hardware()}.\n{software}.", sep="\n\n"
    )
    return int(any("glmform" not in outcome.finished for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
