"""The simulated data of reference/smooths.R, and mgcv's fits of it."""

import json
from pathlib import Path

import pandas as pd

from glmform import glm

REFERENCE = json.loads((Path(__file__).parent / "reference" / "smooths.json").read_text())
CASES = REFERENCE["cases"]


def build_frame(columns):
    frame = pd.DataFrame(columns)
    return frame.assign(grade=pd.Categorical(frame.grade, list("abc"), ordered=True))


DATA, NEW = build_frame(REFERENCE["data"]), build_frame(REFERENCE["new"])


def fit_case(name):
    case = CASES[name]
    return glm(case["formula"], DATA, case["family"], method=case["method"], weights=case["weights"])
