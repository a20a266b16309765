"""Random-effect terms, strata() and absorbed factors: splitting, errors and updates."""

import pytest

from glmform.errors import FormulaError
from glmform.formula import parse_formula, split_formula, update_formula
from glmform.formula.syntax.nodes import Name


@pytest.mark.parametrize(
    "text",
    [
        "y~x  # a | b",
        "y ~ I(a | b)",
        "y ~ a > 1 | b > 1",
        "y ~ x + (a > 1 || !b)",
        "y ~ strata + s(x)",
        "a | b ~ x",
    ],
)
def test_formula_without_special_terms_is_unchanged(text):
    parts = split_formula(text)
    assert (parts.fixed, parts.has_special_terms) == (text, False)


@pytest.mark.parametrize(
    ("text", "expected_fixed"),
    [
        ("y ~ (1 | g)", "y ~ 1"),
        ("y ~ (1 | g) - 1 + x", "y ~ -1 + x"),
        ("y ~ (1 | g) - a*b", "y ~ -(a * b)"),
        ("y ~ a + (b - a + ((x | g)))", "y ~ a + (b - a)"),
        ("y ~ s(x, k = 5) + strata(set) + offset(n) | a", "y ~ s(x, k = 5) + offset(n)"),
        ("~ x + (1 | g)", "~ x"),
        ("y ~ x | 0", "y ~ x"),
    ],
)
def test_fixed_part_omits_special_terms(text, expected_fixed):
    assert split_formula(text).fixed == expected_fixed


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(0 + x | g)", [("~ 0 + x", True, "g")]),
        ("(x || g)", [("~ x", False, "g")]),
        ("(x > 1 | a:b)", [("~ x > 1", True, "a:b")]),
        ("(1 | a/b/c)", [("~ 1", True, "c:b:a"), ("~ 1", True, "b:a"), ("~ 1", True, "a")]),
        ("(x | a:b) + (1 + x | b:a) + (1 | factor(g))", [("~ x", True, "a:b"), ("~ 1", True, "factor(g)")]),
    ],
)
def test_random_effect_terms_are_expanded_and_labelled_as_in_lme4(term, expected):
    terms = split_formula(f"y ~ z + {term}").random_effects
    assert [(term.effects, term.is_correlated, term.label) for term in terms] == expected


def test_absorbed_factors_and_strata_list_their_variables():
    a, b, c, d, e = map(Name, "abcde")
    parts = split_formula("y ~ x + strata(a, b) + survival::strata(c) | a + b^c + d:e + c:b")
    assert parts.absorbed == (((a,), "a"), ((b, c), "b^c"), ((d, e), "d:e"))
    assert parts.strata == (a, b, c)


def test_dot_excludes_grouping_columns():
    parts = split_formula("y ~ . + (x | factor(g)) + strata(s) | a^b")
    columns = parts.select_dot_columns(("y", "x", "g", "s", "a", "b", "z"))
    assert parse_formula(parts.fixed, columns).labels == ("x", "z")


@pytest.mark.parametrize(
    ("right", "expected_message", "expected_suffix"),
    [
        ("x:(1 | g)", "interaction", "| g)"),
        ("(x + strata(s))^2", "interaction", "strata(s))^2"),
        ("x - (1 | g)", "subtracted", "| g)"),
        ("-strata(s)", "subtracted", "strata(s)"),
        ("x | a | b", "only one", "| b"),
        ("x || g", "parentheses", "|| g"),
        ("x + ( | g)", "missing", "| g)"),
        ("x |", "missing", ""),
        ("(0 | g)", "no effects", "| g)"),
        ("(1 | a | b)", "cannot include", "| a | b)"),
        ("(offset(n) | g)", "cannot include", "offset(n) | g)"),
        ("(1 | a + b)", "crossed", "+ b)"),
        ("x | 1", "zero_inflation", "1"),
        ("x | a*b", "not a valid factor", "*b"),
        ("x | .", "not a valid factor", "."),
        ("x | a - b", "subtracted", "b"),
        ("strata()", "one or more", "strata()"),
    ],
)
def test_misused_special_term_reports_its_position(right, expected_message, expected_suffix):
    with pytest.raises(FormulaError, match=expected_message) as error:
        split_formula(f"y ~ {right}")
    _, line, caret = str(error.value).split("\n")
    assert line[caret.index("^") :] == expected_suffix


def apply_update(old_text, new_text):
    parts = split_formula(old_text)
    return update_formula(parse_formula(parts.fixed), new_text, parts)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("y ~ x + (1 | g)", ". ~ . - (1 | g)", "y ~ x"),
        ("y ~ x + (x || g) + strata(s) | a", ". ~ . + z", "y ~ x + z + (x || g) + strata(s) | a"),
        ("y ~ x + (1 | a/b)", ". ~ . - (1 | a:b)", "y ~ x + (1 | a)"),
        ("y ~ x + (x | g)", ". ~ . - (1 + x | g) + (1 | g)", "y ~ x + (1 | g)"),
        ("y ~ x + z + (1 | g)", "log(.) ~ .^2", "log(y) ~ x + z + x:z + (1 | g)"),
        ("y ~ x + (1 | g)", ". ~ z", "y ~ z"),
        ("y ~ x + strata(a, b)", ". ~ . - strata(b)", "y ~ x + strata(a)"),
        ("y ~ x", ". ~ . + (1 | g)", "y ~ x + (1 | g)"),
        ("y ~ x | a", ". ~ . | . + year", "y ~ x | a + year"),
        ("y ~ x | a + b^c", ". ~ . | . - c^b", "y ~ x | a"),
        ("y ~ x | a", ". ~ z", "y ~ z | a"),
        ("y ~ x | a", ". ~ . | b", "y ~ x | b"),
        ("y ~ x | a", ". ~ . | 0", "y ~ x"),
    ],
)
def test_update_edits_special_terms(old, new, expected):
    assert apply_update(old, new) == expected


@pytest.mark.parametrize("new", [". ~ . - (1 | h)", ". ~ . | . - b", ". ~ . - strata(s)"])
def test_update_rejects_removal_of_an_absent_special_term(new):
    with pytest.raises(FormulaError, match="does not have it"):
        apply_update("y ~ x + (1 | g) | a", new)


def test_long_formula_is_split_without_recursion():
    fixed = "y ~ " + " + ".join(f"x{index}" for index in range(5000))
    assert split_formula(f"{fixed} + (1 | g)").fixed == fixed
