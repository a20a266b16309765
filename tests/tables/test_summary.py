"""What a summary shows where R has nothing to compare with: separation, notes and exports."""

from dataclasses import FrozenInstanceError, replace

import numpy as np
import pandas as pd
import pytest

from glmform.report.summary import Summary

ROWS = {
    "(Intercept)": [0.5, 0.125, 4.0, 6.334e-05],
    "up": [np.inf, 1e8, 30.0, 0.0],
    "down": [-np.inf, np.nan, np.nan, np.nan],
    "open": [np.nan] * 4,
    "copy": [np.nan] * 4,
}


@pytest.fixture
def summary():
    columns = ["Estimate", "Std. Error", "z value", "Pr(>|z|)"]
    return Summary(
        call="glm(formula = y ~ up + down + open + copy, family = binomial)",
        coefficients=pd.DataFrame.from_dict(ROWS, orient="index", columns=columns),
        aliased=("copy",),
        separated=("up", "down", "open"),
        family_name="binomial",
        dispersion=1.0,
        null_deviance=20.0,
        df_null=100000.0,
        deviance=10.0,
        df_residual=99997.0,
        missing=2,
        aic=np.nan,
        iterations=7,
        notes=("Some coefficients have no finite estimate. " * 2,),
    )


def test_separated_coefficients_have_no_test(summary):
    assert [line.rstrip() for line in str(summary).splitlines()[4:11]] == [
        "Coefficients: (1 not defined because of singularities)",
        "                Estimate Std. Error z value Pr(>|z|)",
        "(Intercept)        0.500      0.125       4 6.33e-05 ***",
        "up                   Inf",
        "down                -Inf",
        "open        undetermined",
        "copy                  NA         NA      NA       NA",
    ]
    assert summary.brief().splitlines()[5].split() == ["0.5", "Inf", "-Inf", "undetermined", "NA"]


def test_a_column_that_shares_an_aliased_name_keeps_its_numbers(summary):
    twins = summary.coefficients.iloc[[0, 4]].set_axis(["copy", "copy"])
    lines = str(replace(summary, coefficients=twins, separated=())).splitlines()
    assert [line.split()[1] for line in lines[6:8]] == ["0.500", "NA"]


def test_notes_come_last_and_wrapped(summary):
    for text in (str(summary), summary.brief()):
        assert text.splitlines()[-3:] == [
            "",
            "Some coefficients have no finite estimate. Some coefficients have no finite",
            "estimate.",
        ]


def test_every_format_holds_the_whole_summary(summary):
    facts = ["glm(formula", "singularities", "undetermined", "100000", "2 observations", "AIC: NA", "finite"]
    for text in (repr(summary), summary._repr_html_(), summary.to_markdown(), summary.to_latex()):
        assert [fact for fact in facts if fact not in text] == []


def test_names_and_the_call_stay_text(summary):
    label = "<i>\x1b_"
    table = summary.coefficients.rename(index={"(Intercept)": label})
    odd = replace(summary, call=label, family_name=label, notes=(label,), coefficients=table)
    assert odd.to_html().count("&lt;i&gt;") == odd.to_latex().count(r"\_") == 4
    assert "\x1b" not in str(odd) + odd.brief()


def test_a_long_call_does_not_break_inside_a_name(summary):
    name = "`" + "a + " * 30 + "a`"
    lines = str(replace(summary, call=f"glm(formula = y ~ {name} + x)")).splitlines()
    assert lines[2:4] == [f"glm(formula = y ~ {name} + ", "    x)"]


def test_a_summary_does_not_change(summary):
    frame = summary.to_frame()
    frame.iloc[0, 0] = 9.0
    assert summary.coefficients.iloc[0, 0] == 0.5
    with pytest.raises(FrozenInstanceError):
        summary.aic = 0.0
