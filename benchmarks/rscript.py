"""Running an R benchmark: a frame goes in as binary columns, a job as JSON, and JSON comes back."""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.timing import REPEATS, run_process

HERE = Path(__file__).parent


def get_r_versions(packages: list[str]) -> dict[str, str]:
    """The versions of those R packages that are installed; none if there is no Rscript on PATH."""
    if not shutil.which("Rscript"):
        return {}
    code = "cat(jsonlite::toJSON(as.list(installed.packages()[, 'Version']), auto_unbox = TRUE))"
    found = run_process(["Rscript", "-e", code], timeout=60)
    if "reason" in found:
        raise SystemExit(f"The R peers need R's jsonlite package ({found['reason']})")
    return {name: found[name] for name in packages if name in found}


def write_frame(data: pd.DataFrame, directory: Path) -> None:
    """Store a frame for harness.R's `read_frame`: every column as doubles, so that no digit is lost."""
    columns = []
    with (directory / "columns.bin").open("wb") as file:
        for name, column in data.items():
            if pd.api.types.is_numeric_dtype(column):
                column.to_numpy(float).tofile(file)
                columns.append({"name": name})
            else:
                draw_factor = pd.Categorical(column)
                np.where(draw_factor.codes < 0, np.nan, draw_factor.codes + 1.0).tofile(file)
                levels = list(map(str, draw_factor.categories))
                columns.append({"name": name, "levels": levels, "text": column.dtype != "category"})
    (directory / "frame.json").write_text(json.dumps({"rows": len(data), "columns": columns}))


def run_r(script: str, job: dict[str, Any], directory: Path, timeout: float) -> dict[str, Any]:
    """Run one of this package's R scripts on the frame in `directory`; harness.R says what it is given."""
    (directory / "job.json").write_text(json.dumps({"repeats": REPEATS} | job))
    return run_process(["Rscript", str(HERE / "harness.R"), str(HERE / script), str(directory)], timeout)
