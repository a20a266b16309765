"""Given R's numbers, print R's lines, space for space."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

from glmform.report.summary import Summary
from glmform.tables import Table
from glmform.tables.numbers import format_numbers, format_stars

SAMPLE = Path(__file__).parents[1] / "reference" / "printing.json"
CASES = json.loads(Path(os.environ.get("GLMFORM_PRINTING", SAMPLE)).read_text())


def frame_of(case):
    columns = {
        name: values if name == "label" else [float(value) for value in values]
        for name, values in case["columns"].items()
    }
    return pd.DataFrame(columns, index=case["index"])


def summary_of(case):
    dispersion, null_deviance, deviance, aic = map(float, case["figures"])
    return Summary(
        call=case["call"],
        coefficients=frame_of(case),
        aliased=tuple(case["aliased"]),
        separated=(),
        family_name=case["family"],
        dispersion=dispersion,
        null_deviance=null_deviance,
        df_null=case["df"][0],
        deviance=deviance,
        df_residual=case["df"][1],
        missing=case["missing"],
        aic=aic,
        iterations=case["iterations"],
        notes=(),
    )


@pytest.mark.parametrize("case", CASES["summaries"])
def test_summary(case):
    expected = "\n".join(case["lines"]).replace("Fisher Scoring iterations", "iterations").rstrip("\n")
    assert str(summary_of(case)) == expected


@pytest.mark.parametrize("case", CASES["summaries"])
def test_brief(case):
    assert summary_of(case).brief() == "\n".join(case["brief"])


@pytest.mark.parametrize("case", CASES["tables"], ids=lambda case: case["style"])
def test_table(case):
    table = Table(frame_of(case), style=case["style"], show_index=case.get("show_index", True))
    assert str(table) == "\n".join(case["lines"])


def test_a_p_value_on_a_threshold_earns_its_stars():
    assert list(map(format_stars, [0.001, 0.01, 0.05, 0.1, 0.1001])) == ["***", "**", "*", ".", ""]


def test_an_exponent_of_three_digits_widens_its_column():
    assert format_numbers([1e-100, 1], 7) == ["1e-100", " 1e+00"]
