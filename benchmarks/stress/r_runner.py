"""The results of R's `glm`, with its default settings, from one Rscript process."""

import json
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.stress.cases import build_case
from benchmarks.stress.verification import FitResult, Verdict, verify_result


def run_r(numbers: Iterable[int]) -> list[dict[str, Any]]:
    """R's output for each case but the Firth fits, which `glm` does not offer."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        with (directory / "cases.jsonl").open("w") as jobs, (directory / "arrays.bin").open("wb") as arrays:
            for case in map(build_case, numbers):
                if case.firth:
                    continue
                job = {"number": case.number, "family": case.family, "start": case.options.get("start")}
                print(json.dumps(job | vars(case.likelihood) | {"shape": case.x.shape}), file=jobs)
                np.column_stack([case.y, case.weights, case.offset, case.x]).T.tofile(arrays)
        subprocess.run(["Rscript", str(Path(__file__).with_name("glm.R")), name], check=True)
        return [json.loads(line) for line in (directory / "answers.jsonl").read_text().splitlines()]


def verify_r_output(output: dict[str, Any]) -> Verdict:
    """Verify R's output. Any warning about the fit makes a wrong answer a loud failure."""
    case = build_case(output["number"])
    if "error" in output:
        return verify_result(case, FitResult(Verdict("refusal", output["error"][:40])))
    if not output["converged"]:
        return Verdict("loud failure", "did not converge")
    warned = any(
        "non-integer" not in message and "zero weight" not in message for message in output["warnings"]
    )
    coef, se, eta, deviance = (np.array(output[name], float) for name in ("coef", "se", "eta", "deviance"))
    verdict = verify_result(
        case, FitResult(None, coef, se, eta, deviance[0], output["rank"], None, warned, warned)
    )
    return (
        verdict._replace(kind="loud failure") if warned and verdict.kind == "silent wrong answer" else verdict
    )
