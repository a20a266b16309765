"""A short stress run, and checks that its verification detects wrong results."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.stress.cases import build_case
from benchmarks.stress.glmform_runner import fit_case, verify_glmform_case
from benchmarks.stress.likelihood import Likelihood
from benchmarks.stress.verification import FitResult, Verdict, verify_result


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_ill_conditioned_problems_give_a_correct_result_or_a_warning(first):
    verdicts = {number: verify_glmform_case(number) for number in range(first, first + 50)}
    faults = ("crash", "numpy warning", "out of time", "refusal", "silent wrong answer")
    assert {number: verdict for number, verdict in verdicts.items() if verdict.kind in faults} == {}
    assert sum(verdict.kind == "right" for verdict in verdicts.values()) >= 40


@pytest.mark.parametrize("number", [3066, 5666, 6212, 6654, 6810, 6965, 8437, 8766, 9689, 11298, 16353])
def test_problems_at_the_limits_of_rounding(number):
    assert verify_glmform_case(number).kind == "right"


def build_two_group_case(y):
    """A Poisson model whose estimates are the logarithms of two means."""
    x, y = np.repeat([0.0, 1.0], 2), np.array(y, float)
    case = build_case(0)
    return replace(
        case, family="poisson", likelihood=Likelihood("log", 1, fixed_dispersion=True), formula="y ~ x",
        data={"x": x, "y": y}, options={}, names=["(Intercept)", "x"], x=np.c_[np.ones(4), x], y=y,
        weights=np.ones(4), offset=np.zeros(4),
    )  # fmt: skip


def test_verification_detects_each_wrong_number():
    case = build_two_group_case([1, 3, 4, 8])
    correct = fit_case(case)
    assert verify_result(case, correct).kind == "right"
    moved = {"coef": correct.coef + np.array([0.01, 0]), "eta": correct.eta + 0.01}
    corrupted = {
        "rank": replace(correct, rank=1),
        "deviance": replace(correct, deviance=correct.deviance * 1.00001),
        "standard errors": replace(correct, se=correct.se * 1.01),
        "coefficients": replace(correct, coef=correct.coef + 1e-6),
        "not the maximum": replace(
            correct, **moved, deviance=correct.deviance + 32 * (np.expm1(0.01) - 0.01)
        ),
    }
    assert [verify_result(case, result).check for result in corrupted.values()] == list(corrupted)
    assert verify_result(case, FitResult(Verdict("refusal"))).kind == "refusal"


def test_the_judge_knows_which_coefficients_are_infinite():
    case = build_two_group_case([1, 3, 0, 0])
    correct = fit_case(case)
    assert verify_result(case, correct).kind == "right"
    assert verify_result(case, replace(correct, warned_of_separation=False)).check == "missed separation"
    assert verify_result(case, replace(correct, coef=np.abs(correct.coef))).check == "infinite coefficients"
