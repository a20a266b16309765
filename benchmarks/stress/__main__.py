"""Fit seeded ill-conditioned problems and verify the results. Exits with 1 on a crash or silent error."""

import argparse
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor

from threadpoolctl import threadpool_limits

import glmform
from benchmarks.stress.cases import build_case
from benchmarks.stress.glmform_runner import verify_glmform_case
from benchmarks.stress.r_runner import run_r, verify_r_output
from benchmarks.stress.verification import FAILURE_KINDS, OTHER_KINDS, Verdict

Verdicts = dict[int, Verdict]


def show_case(number: int, with_r: bool) -> None:
    """Print a case's data, call, verdict, warnings, estimates and history."""
    case = build_case(number)
    print(case.data.to_string(max_rows=60, float_format="{:.12g}".format))
    arguments = ", ".join(f"{name}={value!r}" for name, value in case.arguments.items())
    print(
        f"\nglm({case.formula!r}, data, {arguments})\nTraits: {', '.join(case.traits)}"
        f"\n{verify_glmform_case(number)}"
    )
    for output in run_r([number]) if with_r else []:
        print("R:", verify_r_output(output), {name: value for name, value in output.items() if name != "eta"})
    warnings.simplefilter("always")
    fit = glmform.glm(case.formula, case.data, **case.arguments)
    print(
        fit.coef.to_frame("coef").assign(se=fit.se).to_string(max_rows=40), fit.history.to_string(), sep="\n"
    )


def print_failures(verdicts: Verdicts) -> None:
    """Print the case numbers for each kind of verdict, with the first one's evidence."""
    groups = defaultdict(list)
    for number, verdict in verdicts.items():
        groups[verdict.kind, verdict.check].append(number)
    for (kind, check), numbers in sorted(groups.items()):
        if kind not in ("right", "rightly refused"):
            print(f"- {kind} [{check}] {len(numbers)}: {' '.join(map(str, numbers[:25]))}")
            print(f"    {verdicts[numbers[0]].evidence[:150]}".rstrip())


def print_table(programs: dict[str, Verdicts]) -> None:
    """Print each program's rates as Markdown, on the cases that all of them fitted."""
    shared = set.intersection(*map(set, programs.values()))
    counts = [Counter(verdicts[number].kind for number in shared) for verdicts in programs.values()]
    print(
        f"\n| Verdict on {len(shared):,} problems | {' | '.join(programs)} |\n|---|{'--:|' * len(programs)}"
    )
    for kind in (*FAILURE_KINDS, *OTHER_KINDS):
        print(
            f"| {kind} | {' | '.join(f'{n[kind]:,} ({n[kind] / max(len(shared), 1):.2%})' for n in counts)} |"
        )


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--count", type=int, default=10_000, help="how many cases")
    parser.add_argument("--first", type=int, default=0, help="the first case's number")
    parser.add_argument("--case", type=int, help="show this case alone, in full")
    parser.add_argument("--r", action="store_true", help="verify R's glm too (needs jsonlite, MASS, statmod)")
    parser.add_argument("--jobs", type=int, default=2, help="how many processes")
    options = parser.parse_args()
    if options.case is not None:
        show_case(options.case, options.r)
        return 0
    numbers = range(options.first, options.first + options.count)
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        glmform_verdicts = dict(
            zip(numbers, pool.map(verify_glmform_case, numbers, chunksize=20), strict=True)
        )
        print_failures(glmform_verdicts)
        print_table({"glmform": glmform_verdicts})
        if options.r:
            outputs = run_r(numbers)
            verdicts = pool.map(verify_r_output, outputs, chunksize=20)
            r_verdicts = dict(zip((output["number"] for output in outputs), verdicts, strict=True))
            print("\nR's glm, without the Firth fits:")
            print_failures(r_verdicts)
            print_table({"glmform": glmform_verdicts, "R's glm": r_verdicts})
    return int(
        any(
            v.kind in ("crash", "numpy warning", "out of time", "silent wrong answer")
            for v in glmform_verdicts.values()
        )
    )


if __name__ == "__main__":
    raise SystemExit(main())
