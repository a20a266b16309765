"""Any formula text with bars, smooths, strata, `i()` or further predictors gives a model or a GLMError."""

import contextlib
import random
import re
import warnings

import numpy as np
import pandas as pd
import pytest

from glmform import FormulaError, GLMError, glm

ROW_COUNT = 48
_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "y": _rng.poisson(1.5, ROW_COUNT),
        "case": np.arange(ROW_COUNT) // 8 % 2,
        "x": _rng.normal(size=ROW_COUNT),
        "z": np.where(np.arange(ROW_COUNT) == 5, np.nan, _rng.uniform(1, 2, ROW_COUNT)),
        "g": np.arange(ROW_COUNT) % 8,
        "f": _rng.choice(["a", "b", "c"], ROW_COUNT),
        "flag": _rng.random(ROW_COUNT) < 0.5,
        "constant": 1.0,
        "empty": np.nan,
        "day": pd.date_range("2020-01-01", periods=ROW_COUNT),
    }
)
COLUMNS = ["x", "z", "g", "f"]
UNUSUAL_OPERANDS = [
    *["y", "flag", "constant", "empty", "day", "unknown", ".", "0", "1", "-1", "2.5", "1e400", "NA", "NULL"],
    *["TRUE", "'a'", "''", "c()", "c(1, 2)", "c('a', 'b')", "2:4", "log(x)", "factor(g)", "poly(x, 2)"],
    *["offset(x)", "I(x > 0)", "cbind(x, z)", "C(f)", "g:f", "g/f", "g^f", "x * f", "-x", "x + z", "g[x]"],
]
KEYWORDS = {
    "s": ["k", "bs", "by", "m", "fx"],
    "te": ["k", "bs", "by"],
    "ti": ["k", "bs", "by"],
    "i": ["ref", "keep", "var"],
    "strata": ["na.group"],
}
SETTINGS = ["3", "4", "c(3, 4)", "'a'", "'cr'", "'ps'", "'cc'", "'re'", "'tp'", "c('cr', 'cc')", "f", "z"]
TOKENS = ["|", "||", "(", ")", "~", "+", "-", ":", "*", "^", "/", ",", "=", "%in%", ".", "0", "s(", "i(", ""]


def draw_operand(rng, depth):
    chance = rng.random()
    if chance < 0.1 and depth:
        return draw_term(rng, depth - 1)
    return rng.choice(UNUSUAL_OPERANDS if chance < 0.35 else COLUMNS)


def draw_term(rng, depth):
    kind = rng.choice(["operand", "operand", "call", "call", "call", "bar", "operator"])
    if kind == "call":
        name = rng.choice([*KEYWORDS, "s", "i"])
        arguments = [draw_operand(rng, depth) for _ in range(rng.choice([0, 1, 1, 1, 1, 2, 2, 2, 3]))]
        for keyword in rng.choices(KEYWORDS[name], k=rng.choice([0, 0, 1, 1, 2])):
            arguments.append(f"{keyword}={rng.choice(SETTINGS if rng.random() < 0.6 else UNUSUAL_OPERANDS)}")
        return f"{name}({', '.join(arguments)})"
    if kind == "bar":
        effects = rng.choice(["1", "1", "0 + x", draw_operand(rng, depth)])
        return f"({effects} {rng.choice(['|', '|', '||'])} {draw_operand(rng, depth)})"
    if kind == "operator" and depth:
        return f"{draw_term(rng, depth - 1)} {rng.choice('+-:*/^')} {draw_term(rng, depth - 1)}"
    return draw_operand(rng, depth)


def draw_right_side(rng):
    text = " + ".join(draw_term(rng, 2) for _ in range(rng.choice([1, 1, 1, 2])))
    if rng.random() < 0.25:
        text += f" | {draw_operand(rng, 1)}" + rng.choice(
            ["", f" {rng.choice('+^:|')} {draw_operand(rng, 1)}"]
        )
    if rng.random() < 0.15:
        tokens = re.findall(r"\w+|\S", text)
        index = rng.randrange(len(tokens))
        tokens[index : index + rng.randrange(2)] = [rng.choice(TOKENS)]
        text = " ".join(tokens)
    return text


def draw_arguments(seed):
    rng = random.Random(seed)
    right_side = draw_right_side(rng)
    response, family = rng.choice([("y", "gaussian"), ("y", "poisson")])
    if "strata" in right_side:
        response, family = "case", "binomial"
    if rng.random() < 0.05:
        response = draw_term(rng, 1)
    arguments = {"formula": f"{response} ~ {right_side}", "family": family}
    if rng.random() < 0.25:
        keyword = "dispersion_formula" if family == "gaussian" else rng.choice(["zero_inflation", "hurdle"])
        arguments[keyword] = rng.choice(["~ ", "~ ", "~ ", "", "y ~ "]) + draw_right_side(rng)
        if rng.random() < 0.6:
            arguments["formula"] = "y ~ x"
    return arguments


def check_model_or_error(arguments):
    """Return whether the arguments give a model, which must then print and predict."""
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = glm(data=DATA, **arguments)
        except GLMError:
            return False
        assert "Call:" in str(fit.summary())
        with contextlib.suppress(GLMError):
            assert len(fit.predict(DATA)) == ROW_COUNT
    return True


@pytest.mark.parametrize("first_seed", range(0, 600, 200))
def test_random_formula_gives_model_or_glm_error(first_seed):
    model_count = 0
    for seed in range(first_seed, first_seed + 200):
        arguments = draw_arguments(seed)
        try:
            model_count += check_model_or_error(arguments)
        except Exception as error:
            error.add_note(f"seed {seed}: {arguments}")
            raise
    assert model_count > 20


@pytest.mark.parametrize("term", ["i(g, 2)", "i(f, 'b')", "i(2:4, x)", "i(2:4, ref = 2)"])
def test_constant_input_of_indicators_is_an_error_that_names_ref(term):
    with pytest.raises(FormulaError, match="ref="):
        glm(f"y ~ {term}", DATA)


@pytest.mark.parametrize("keyword", ["zero_inflation", "hurdle", "dispersion_formula"])
@pytest.mark.parametrize("text", ["~ 0", "~ . - x - 1"])
def test_empty_predictor_formula_is_an_error(keyword, text):
    with pytest.raises(FormulaError, match="no intercept, terms or offset"):
        glm("y ~ x", DATA, "negative_binomial", **{keyword: text})


def test_dispersion_formula_without_intercept_has_null_deviance():
    fit = glm("y ~ x", DATA, dispersion_formula="~ 0 + f")
    null = glm("y ~ 1", DATA, dispersion_formula="~ 0 + offset(0 * x)")
    assert fit.null_deviance == pytest.approx(null.deviance)


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
def test_factor_that_is_both_fixed_and_random_keeps_the_reml_likelihood():
    fit, reduced = glm("y ~ f + (z | f)", DATA), glm("y ~ f + (0 + z | f)", DATA)
    assert fit.converged and fit.loglik == pytest.approx(reduced.loglik)
    assert fit.random_covariances["f"].iloc[0, 0] < 1e4
