"""Parsing expressions, and deparsing them as R does."""

import copy
import math
import pickle

import pytest

from glmform.errors import FormulaError
from glmform.formula.syntax.deparse import deparse_node, format_number
from glmform.formula.syntax.nodes import Call, Logical, Name, Number, Text
from glmform.formula.syntax.parser import MAX_DEPTH, parse_expression
from glmform.formula.syntax.tokens import build_formula_error


@pytest.mark.parametrize(
    ("text", "node"),
    [
        *[(name, Name(name)) for name in ["Sepal.Length", "größe", "class", "in", "_x", ".a", "आयु", "年龄"]],
        ("`my var`", Name("my var")),
        (r"`a\`b`", Name("a`b")),
        ("`TRUE`", Name("TRUE")),
        ("None", Name("NULL")),
        ("1e3", Number(1000)),
        ("2L", Number(2)),
        (".5", Number(0.5)),
        ("0x1F", Number(31)),
        ("Inf", Number(math.inf)),
        ("True", Logical(True)),
        ("NA", Logical(None)),
        (r"'it\'s\n\x41\u00e9\u{e9}\101#'", Text("it's\nAééA#")),
        ("1:3", Call(":", (Number(1), Number(3)), ("", ""))),
        ("splines::ns(x, df=2)", Call("splines::ns", (Name("x"), Number(2)), ("", "df"))),
    ],
)
def test_tokens_parse_and_deparse_to_the_same_node(text, node):
    assert parse_expression(text) == node
    assert parse_expression(deparse_node(node)) == node


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("x**2", "x^2"),
        ("a&&b||False", "a & b | FALSE"),
        ("x %in% [1,2,]", "x %in% c(1, 2)"),
        ("Q('my var')", 'Q("my var")'),
        ("np.log( x )", "np.log(x)"),
        ("a + # why\r\n b \\\n + c", "a + b + c"),
        ("x<-1", "x < -1"),
        ("x\u00a0\u2212 1 \u2264 z\u02c62\u200b", "x - 1 <= z^2"),
        ("g == \u201ca b\u201d | g == \u2018c\u2019", 'g == "a b" | g == "c"'),
        ("o\ufb00set(x)", "offset(x)"),
        ("f(`na.rm`=T,'my k'=100000L,100000)", "f(na.rm = T, `my k` = 100000, 1e+05)"),
        ("`if` + _x + `.2a` + `x`", "`if` + `_x` + `.2a` + x"),
        ("'\\001\\t'", '"\\001\\t"'),
    ],
)
def test_deparse_normalizes_notation_as_in_r(text, label):
    assert deparse_node(parse_expression(text)) == label


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        *[(100000.0, "1e+05"), (120000.0, "120000"), (10000.0, "10000"), (0.0001, "1e-04"), (0.001, "0.001")],
        *[(0.1 + 0.2, "0.3"), (1 / 3, "0.333333333333333"), (-2.5, "-2.5"), (-0.0, "0"), (1e-300, "1e-300")],
        *[(1234567890123456.0, "1234567890123456"), (-math.inf, "-Inf"), (math.nan, "NaN")],
    ],
)
def test_numbers_print_as_in_r(value, expected):
    assert format_number(value) == expected


def test_exact_deparse_keeps_every_digit():
    assert deparse_node(Number(0.1 + 0.2), exact=True) == "0.30000000000000004"


@pytest.mark.parametrize(
    ("text", "expected_hint", "expected_suffix"),
    [
        ("df$x", "not df$x", "$x"),
        ("x[1]", "no indexing", "[1]"),
        ("log(x).mean()", "no methods", ".mean()"),
        ("1 + x.mean()", "no methods", "x.mean()"),
        ("a + log(x", "closing )", "(x"),
        ("[1, 2)", "closing ]", "[1, 2)"),
        ("x) + 1", "closes nothing", ") + 1"),
        ("g == 'a", "never closed", "'a"),
        ("my var", "backticks", "var"),
        ("2x", "backticks", "x"),
        ("1 + x\u00b2", "not a valid name", "x\u00b2"),
        ("a + * b", "missing", "* b"),
        ("f(a,,b)", "missing", ",b)"),
        ("1 < x < 2", "chained", "< 2"),
        ("g = 1", "==", "= 1"),
        ("a and b", "Write &", "and b"),
        ("not a", "Write !", "a"),
        ("~a", "Write !", "~a"),
        ("x % 2", "%%", "% 2"),
        ("x // 2", "%/%", "// 2"),
        ("{x + 1}", "I(...)", "{x + 1}"),
        ("(1, 2)", "c(1, 2)", ", 2)"),
        ("a %*% b", "no meaning", "%*% b"),
        ("f(k=1, k=2)", "twice", "k=2)"),
        (r"'a\d'", "backslash", r"\d'"),
        (r"'\ud800'", "backslash", r"\ud800'"),
        ("a +\n  b @ c\n + d", "no meaning", "@ c"),
    ],
)
def test_syntax_error_reports_position_and_hint(text, expected_hint, expected_suffix):
    with pytest.raises(FormulaError) as error:
        parse_expression(text)
    message, line, caret = str(error.value).split("\n")
    assert expected_hint in message
    assert line[caret.index("^") :] == expected_suffix


def test_error_excerpt_of_a_long_formula_is_truncated():
    _, line, caret = str(build_formula_error("a" * 500 + "?" + "b" * 500, 500, "Here.")).split("\n")
    assert len(line) <= 100
    assert line[caret.index("^")] == "?"


def test_sum_at_the_depth_limit_can_be_hashed_copied_and_deparsed():
    text = " + ".join(["x"] * (MAX_DEPTH + 1))
    node = parse_expression(text)
    assert deparse_node(node) == text
    assert parse_expression(text + " ") in {node}
    assert copy.deepcopy(node) == pickle.loads(pickle.dumps(node)) == node
    with pytest.raises(FormulaError, match="group a long sum"):
        parse_expression(text + " + x")
