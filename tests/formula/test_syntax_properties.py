"""Any string gives a formula or a FormulaError, and nothing else."""

import contextlib
import random

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from random_formulas import generate_formula, simulate_columns

from glmform import glm
from glmform.errors import FormulaError, GLMError
from glmform.formula import split_formula
from glmform.formula.algebra.terms import format_formula, parse_formula
from glmform.formula.algebra.update import update_formula
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Call, Name, Number, Text
from glmform.formula.syntax.parser import parse_expression

pytestmark = pytest.mark.filterwarnings("ignore:The response is also")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

FRAGMENTS = [
    *"()[]{}+-*/:^~|&!<=,.$#%'\"`\\ \n012xyL\x00\u2212\u201c\u00b2",
    *["%in%", "**", "::", "offset(", "I(", "Q('x')", "NULL", "NA", "Inf", "1e999", "0x", " + ", "f()", "k="],
    *[" + (x | g)", " | a^b", " + strata(s)"],
]
OLD = parse_formula("y/w ~ a*b + offset(z) - 1")


def count_accepting_parsers(text):
    """Count the parsers that accept `text`, and check that an accepted formula round-trips."""
    accepted = []
    with contextlib.suppress(FormulaError):
        accepted.append(parse_formula(text, ("y", "x", "my var")))
    for formula in accepted:
        reparsed = parse_formula(format_formula(formula))
        assert (reparsed.response, reparsed.offsets) == (formula.response, formula.offsets)
        assert (get_term_sets(reparsed), reparsed.intercept) == (get_term_sets(formula), formula.intercept)
    with contextlib.suppress(FormulaError):
        accepted.append(update_formula(OLD, text))
    with contextlib.suppress(FormulaError):
        accepted.append(parse_expression(text))
    with contextlib.suppress(FormulaError):
        parts = split_formula(text)
        if parts.has_special_terms:
            assert split_formula(parts.format_formula()) == parts
    return len(accepted)


def get_term_sets(formula):
    return [{formula.variables[index] for index in term} for term in formula.terms]


def generate_mutated_formula(rng):
    characters = list(generate_formula(rng))
    for _ in range(rng.randint(1, 2)):
        index = rng.randrange(len(characters))
        characters[index : index + rng.randint(0, 2)] = [rng.choice(FRAGMENTS)]
    return "".join(characters)


def generate_fragment_sequence(rng):
    return rng.choice(["", "y ~ ", "y ~ I("]) + "".join(rng.choices(FRAGMENTS, k=rng.randint(0, 5)))


@pytest.mark.parametrize("generate", [generate_mutated_formula, generate_fragment_sequence])
def test_malformed_formula_parses_or_raises_formula_error(generate):
    rng = random.Random(0)
    assert sum(count_accepting_parsers(generate(rng)) for _ in range(2500)) > 100


@seeded
@given(st.text())
def test_arbitrary_string_parses_or_raises_formula_error(text):
    assert count_accepting_parsers(text) + count_accepting_parsers(f"y ~ {text}") <= 4


@seeded
@given(st.text(), st.floats(min_value=0.0, allow_nan=False))
def test_any_name_string_or_number_parses_back(text, number):
    node = Call("f", (Name(text), Text(text), Number(number)), ("", text, ""))
    assert parse_expression(deparse_node(node, exact=True)) == node


@pytest.mark.filterwarnings("ignore::glmform.errors.GLMWarning")
def test_mutated_formula_fits_or_raises_glm_error():
    rng, data = random.Random(1), pd.DataFrame(simulate_columns())
    fits = []
    for _ in range(2000):
        with contextlib.suppress(GLMError):
            fits.append(glm(generate_mutated_formula(rng), data))
    assert len(fits) > 50
