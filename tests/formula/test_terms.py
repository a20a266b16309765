"""Terms, their coding, updates and limits. The values are R's, except where R silently drops input."""

import pytest

from glmform.errors import FormulaError, GLMWarning
from glmform.formula.algebra.terms import parse_formula, uses_contrasts, with_terms
from glmform.formula.algebra.update import update_formula
from glmform.formula.syntax.deparse import deparse_node
from glmform.formula.syntax.nodes import Name

COLUMNS = ("y", "a", "b", "n")


def join_names(count, separator=" + ", name="x"):
    return separator.join(f"{name}{number}" for number in range(count))


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("y ~ b:a + a + b", "a, b, b:a"),
        ("y ~ a*b - b:a", "a, b"),
        ("y ~ (a + b)/c", "a, b, a:b:c"),
        ("y ~ x*z %in% w", "x, z:w, x:z:w"),
        ("y ~ (a + b:c + n)^2", "a, n, a:n, b:c, a:b:c, b:c:n"),
        ("y ~ (a + b)**1e300", "a, b, a:b"),
        ("y ~ a^2", "a"),
        ("y ~ a + -a", "a"),
        ("y ~ a + NULL", "a"),
        ("y ~ a + (b > 1) + b %% 2", "a, b > 1, b%%2"),
        ("y ~ (a > 1 | !b)", "a > 1 | !b"),
        ("y ~ poly(a,2) + poly(a, 2L)", "poly(a, 2)"),
        ("y ~ a + a:y", "a, y:a"),
        ("y \u223c a +\n b", "a, b"),
        ("y ~ n + .", "n, a, b"),
        ("cbind(y, n - y) ~ .^2", "a, b, a:b"),
        ("Q('y') ~ . - Q('a')", "b, n"),
        ("y ~ (a + b + offset(n))^2", "a, b, a:b"),
    ],
)
def test_term_labels_match_r(text, labels):
    assert ", ".join(parse_formula(text, COLUMNS).labels) == labels


@pytest.mark.parametrize(
    "right", ["a", "a - 0", "a - (-1)", "a - (b - 1)", "a - 1 + 1", "0 + a + 1", "-0 + a"]
)
def test_intercept_is_kept(right):
    assert parse_formula(f"y ~ {right}").intercept


@pytest.mark.parametrize("right", ["0", "-1 + a", "a + (0 + b)", "a - (1 + b)", "(a - 1):b", "(a + b - 1)^2"])
def test_intercept_is_removed(right):
    assert not parse_formula(f"y ~ {right}").intercept


def test_variables_keep_removed_ones_and_leave_out_offsets():
    formula = parse_formula("y ~ offset(log(n)) + b:a - c + offset(log(n)) + stats::offset(w)")
    assert formula.variables == (Name("b"), Name("a"), Name("c"))
    assert formula.terms == ((0, 1),)
    assert [deparse_node(offset) for offset in formula.offsets] == ["log(n)", "w"]


def test_the_response_is_dropped_from_the_right_with_a_warning_each_time():
    for _ in range(2):
        with pytest.warns(GLMWarning, match="response"):
            assert parse_formula("y ~ y + a").variables == (Name("a"),)


@pytest.mark.parametrize("text", ["~ a + b", "a + b", "y ~ a + b"])
def test_one_sided_formula_needs_no_response(text):
    assert parse_formula(text, one_sided=True).labels == ("a", "b")


def test_a_formula_is_cached_and_hashable():
    formula = parse_formula("y ~ .", COLUMNS)
    assert parse_formula("y ~ .", COLUMNS) is formula
    assert len({formula, parse_formula("y ~ .", ("y", "b", "a", "n"))}) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (None, "must be a string"),
        (["y ~ x"], "must be a string"),
        ("y ~", "y ~ 1"),
        ("~ x", "no response"),
        ("y + x", "no response"),
        ("y ~ x ~ z", "only once"),
        ("y ~ .", "no columns"),
        *[(f"y ~ {right}", "Random effects.*factor") for right in ["x + (1 | g)", "(x || g)", "x | g"]],
        *[(f"y ~ {right}", "constant.*cannot be a term") for right in ["2", "x/2", "TRUE", "'x'"]],
        *[(f"y ~ {right}", "variable on each side") for right in ["1/x", "x:1", "-a*b", "(a - a)*b"]],
        *[(f"y ~ (a + b)^{power}", "integer exponent") for power in ["0", "1", "2.5", "-2", "k", "Inf"]],
        *[(f"y ~ {right}", "in an interaction") for right in ["a*offset(n)", "a:(b + offset(n))"]],
        ("y ~ a - offset(n)", "cannot remove an offset"),
        ("y ~ offset(a, b)", "one argument"),
        ("y ~ y*a", "response is also"),
    ],
)
def test_invalid_formula_raises_with_a_hint(text, message):
    with pytest.raises(FormulaError, match=message):
        parse_formula(text)


@pytest.mark.parametrize(
    ("right", "coding"),
    [
        ("a*b", "c c cc"),
        ("a:b", "dd"),
        ("a/b", "c dc"),
        ("a + b - 1", "d c"),
        ("x:z + x:a", "dd dc"),
        ("x:a + x:b - 1", "dd dc"),
        ("x + x:a + b - 1", "d d dc"),
        ("a:x + b:x + a:b:x", "dd dc cdc"),
    ],
)
def test_factors_are_coded_by_contrasts_or_indicators_as_in_r(right, coding):
    formula = parse_formula(f"y ~ {right}")
    is_factor = [variable.name in "ab" for variable in formula.variables]
    flags = uses_contrasts(formula.terms, formula.intercept, is_factor)
    assert " ".join("".join("dc"[flag] for flag in term) for term in flags) == coding


def test_with_terms_keeps_the_variables():
    formula = parse_formula("log(y) ~ 0 + a*(b > 1) + `c d` + offset(n)")
    changed = with_terms(formula, [(1, 0), (2,)])
    assert changed.variables == formula.variables
    assert (changed.terms, changed.labels) == (((2,), (0, 1)), ("`c d`", "a:b > 1"))
    assert changed.text == "log(y) ~ `c d` + a:(b > 1) + offset(n) - 1"


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        ("y ~ a*b", "~ . - a", "y ~ b + a:b"),
        ("y ~ offset(n) + a", "log(.) ~ . + c", "log(y) ~ a + c + offset(n)"),
        ("y ~ a + offset(n)", ". ~ b", "y ~ b"),
        (
            "y ~ a + offset(log(n)) + offset(w)",
            ". ~ . - offset(log(n)) + log(n)",
            "y ~ a + log(n) + offset(w)",
        ),
        ("y ~ a + offset(n)", ". ~ . - offset(n) + offset(n)", "y ~ a + offset(n)"),
        ("y ~ a + offset(n)", ". ~ . - a", "y ~ offset(n)"),
        ("y ~ a + b + offset(n)", ". ~ .^2", "y ~ a + b + a:b + offset(n)"),
        ("y ~ a - 1", ". ~ . - a", "y ~ 1 - 1"),
        ("y ~ 1", ". ~ . + c", "y ~ c"),
        ("y ~ .", ". ~ . - b", "y ~ a + n"),
        ("y + n ~ a", "./2 ~ .", "(y + n)/2 ~ a"),
        ("y ~ a + b", ". ~ I(.^2)", "y ~ I((a + b)^2)"),
        ("y ~ a + (b > 1)", ". ~ . + c", "y ~ a + (b > 1) + c"),  # R loses these parentheses.
    ],
)
def test_update_substitutes_the_old_sides(old, new, result):
    assert update_formula(parse_formula(old, COLUMNS), new) == result


def test_an_update_needs_a_tilde():
    with pytest.raises(FormulaError, match="no ~"):
        update_formula(parse_formula("y ~ a"), "b")


def test_ten_thousand_terms_are_parsed_and_updated():
    formula = parse_formula("y ~ " + join_names(10_000))
    assert formula.labels == tuple(join_names(10_000).split(" + "))
    assert set(uses_contrasts(formula.terms, True, [True] * 10_000)) == {(True,)}
    assert update_formula(formula, ". ~ . - x9999") == "y ~ " + join_names(9_999)


OVER_LIMIT_CASES = {
    "power": (f"z + ({join_names(40)})^40", r"term \(x0 .* x39\)\^40 expands to more than"),
    "product": (join_names(40, "*"), r"term x0 \* .* 30,000 terms"),
    "degree": (join_names(40, ":"), "32 variables"),
    "repeats": (" + ".join([f"({join_names(100)})^2"] * 60), "steps to expand"),
    "sum in a call": (f"I({join_names(3000)})", "100 operations"),
    "brackets": ("(" * 5000 + "x" + ")" * 5000, "nested"),
    "signs": ("-" * 5000 + "x", "nested"),
    "signs and brackets": (("-" * 40 + "(") * 40 + "x" + ")" * 40, "100 operations"),
    "powers": ("x^" * 5000 + "2", "nested"),
    "words": ("x+" * 50_000 + "x", "80,000 names"),
    "characters": ("x" * 2_000_000, "1,000,000 characters"),
    "labels": ("z" * 100_000 + f":({join_names(1000)})", "shorter name"),
    "open quotes": ('\\"' * 200_000, "never closed"),
}


@pytest.mark.parametrize("case", OVER_LIMIT_CASES)
def test_formula_over_a_limit_raises_a_short_error(case):
    right, message = OVER_LIMIT_CASES[case]
    with pytest.raises(FormulaError, match=message) as error:
        parse_formula(f"y ~ {right}")
    assert len(str(error.value)) < 400
