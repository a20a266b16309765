"""The table type: its values, its columns of every dtype, and labels that must stay text."""

import csv
import html.parser
import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest

from glmform import compare, glm
from glmform.errors import GLMError
from glmform.tables import Table
from glmform.tables.console import measure_display_width

STYLES = ["plain", "anova", "coefficients"]
MARKUP_TEXT = "<b>$x$ & \\(y\\) *a* _b_ [c](d) `e` |f| 50% #1 {g} ~^"


def export_all_formats(table):
    return [str(table), table.to_html(), table.to_markdown(), table.to_latex()]


def split_printed_lines(table):
    return [line.split() for line in str(table).splitlines()]


def build_table_with_text(text):
    """Return a table with `text` in each of the seven fields that accept text."""
    frame = pd.DataFrame({text: [text], "n": [np.nan]}, index=[text])
    return Table(frame, title=text, heading=[text], notes=[text], missing=text)


class HtmlCollector(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_a_table_is_immutable():
    frame = pd.DataFrame({"x": [1.5, 2.0]})
    table = Table(frame, title="Kept")
    copy, column = table.to_frame(), table["x"]
    frame.iloc[0, 0] = copy.iloc[0, 0] = column.iloc[1] = 9.0
    assert table["x"].tolist() == [1.5, 2.0]
    with pytest.raises(AttributeError):
        table.title = "Changed"


def test_a_table_lists_its_columns_and_pickles():
    table = Table(pd.DataFrame({"x": [1.5], "y": [2]}))
    assert (list(table), len(table), "y" in table) == (["x", "y"], 1, True)
    assert repr(pickle.loads(pickle.dumps(table))) == str(table)


def test_a_subclass_can_add_attributes():
    class Means(Table):
        def __init__(self, frame, scale):
            super().__init__(frame, title="Means")
            self.scale = scale

    means = Means(pd.DataFrame({"x": [1.5]}), "log")
    assert (means.scale, str(means)) == ("log", "Means\n\n    x\n0 1.5")


def test_unknown_names_are_rejected():
    frame = pd.DataFrame({"estimate": [1.0]})
    with pytest.raises(GLMError, match="Did you mean 'estimate'"):
        Table(frame)["estimat"]
    with pytest.raises(GLMError, match="to_frame"):
        Table(frame)[["estimate"]]
    with pytest.raises(GLMError, match="no column 'p'"):
        Table(frame, p_column="p")
    with pytest.raises(GLMError, match="style must be"):
        Table(frame, style="fancy")


def test_the_parts_come_in_order():
    frame = pd.DataFrame({"Df": [np.nan, 100000], "p": [np.nan, 0.03]}, index=["a", "b"])
    table = Table(frame, title="Title", heading="Model: m", notes=["word " * 20], style="anova", p_column="p")
    assert str(table).splitlines() == [
        "Title",
        "",
        "Model: m",
        "      Df    p  ",
        "a              ",
        "b 100000 0.03 *",
        "---",
        "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1",
        "",
        " ".join(["word"] * 16),
        " ".join(["word"] * 4),
    ]


def test_columns_of_every_dtype_are_formatted():
    frame = pd.DataFrame(
        {
            "count": pd.array([100000, None], "Int64"),
            "real": pd.array([1 / 3, None], "Float64"),
            "flag": [True, False],
            "level": pd.Categorical(["a", None]),
            "mixed": [2 / 3, "reference"],
            "p": [1e-30, None],
        }
    )
    assert split_printed_lines(Table(frame, p_column="p", show_index=False, missing="-"))[1:] == [
        ["100000", "0.3333", "TRUE", "a", "0.6667", "<2e-16"],
        ["-", "-", "FALSE", "-", "reference", "-"],
    ]


def test_each_level_of_an_index_is_a_column():
    index = pd.MultiIndex.from_tuples([("a", 0.1 + 0.2), ("bb", 2.0)], names=["g", "x"])
    assert str(Table(pd.DataFrame({"y": [1, 2]}, index=index))) == "g  x   y\na  0.3 1\nbb 2   2"


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("show_index", [True, False])
@pytest.mark.parametrize("frame", [pd.DataFrame(), pd.DataFrame({"x": []}), pd.DataFrame(index=["a"])])
def test_empty_tables_print(frame, style, show_index):
    assert all(
        "Nothing" in text
        for text in export_all_formats(Table(frame, title="Nothing", style=style, show_index=show_index))
    )


@pytest.mark.parametrize("style", STYLES)
def test_extreme_floats_are_formatted(style):
    values = [5e-324, -1.7e308, np.inf, -0.0]
    cells = [row[1] for row in split_printed_lines(Table(pd.DataFrame({"x": values}), style=style))[1:]]
    assert [float(cell) for cell in cells] == pytest.approx(values, rel=1e-3)
    assert not cells[-1].startswith("-")


@pytest.mark.parametrize("style", STYLES)
def test_every_format_has_the_same_digits(style):
    table = Table(pd.DataFrame({"x": [1.23456789, -20.5]}), style=style)
    for _, cell in split_printed_lines(table)[1:]:
        assert all(re.search(rf"{re.escape(cell)}(?!\d)", text) for text in export_all_formats(table))


def test_wide_characters_keep_columns_aligned():
    lines = str(Table(pd.DataFrame({"x": [1, 2, 3]}, index=["東京", "e\u0301", "abc"]))).splitlines()
    assert lines == ["     x", "東京 1", "e\u0301    2", "abc  3"]
    assert {measure_display_width(line) for line in lines} == {6}


def test_control_characters_are_escaped():
    for text in export_all_formats(build_table_with_text("a\x1b[31m\r\t\x9b\u202eb")):
        assert text.replace("\n", "").isprintable()
        assert text.count("x1b") == 7
    assert split_printed_lines(Table(pd.DataFrame({"x": [1]}, index=["a\nb"])))[1] == [r"a\nb", "1"]


def test_html_shows_labels_as_text():
    page = HtmlCollector(build_table_with_text(MARKUP_TEXT)._repr_html_())
    assert "".join(page.texts).count(MARKUP_TEXT) == 7
    assert "b" not in page.tags
    assert {text for text in page.texts if "$" in text or "\\" in text} == {"$", "\\"}


def test_markdown_shows_labels_as_text():
    escaped = r"&lt;b&gt;\$x\$ &amp; \\(y\\) \*a\* \_b\_ \[c\](d) \`e\` \|f\| 50% \#1 \{g\} \~\^"
    assert build_table_with_text(MARKUP_TEXT).to_markdown().count(escaped) == 7


@pytest.mark.parametrize(
    ("line", "escaped"),
    [
        ("1. a", r"1\. a"),
        ("1.5 a", "1.5 a"),
        ("- a", r"\- a"),
        ("    ===", r"\==="),
        ("ftp://a", r"ftp\://a"),
    ],
)
def test_a_markdown_note_starts_no_block_or_link(line, escaped):
    assert Table(pd.DataFrame({"x": [1]}), notes=[line]).to_markdown().endswith("\n\n" + escaped)


def test_markdown_aligns_numbers_right_and_words_left():
    table = Table(pd.DataFrame({"term": ["a"], "x": [1.5]}), show_index=False)
    assert table.to_markdown() == "| term |    x |\n| :--- | ---: |\n| a    |  1.5 |"


def test_latex_shows_labels_as_text():
    escaped = (
        r"\textless{}b\textgreater{}\$x\$ \& \textbackslash{}(y\textbackslash{}) {*}a{*} \_b\_ {[}c{]}(d) "
        r"\textasciigrave{}e\textasciigrave{} \textbar{}f\textbar{} 50\% \#1 \{g\} "
        r"\textasciitilde{}\textasciicircum{}"
    )
    assert build_table_with_text(MARKUP_TEXT).to_latex().count(escaped) == 7
    assert r"a-{}-b \ensuremath{\geq} \ensuremath{\beta}" in build_table_with_text("a--b ≥ β").to_latex()


def test_latex_sets_signs_and_powers_as_mathematics():
    table = Table(pd.DataFrame({"x": [-1.5], "p": [0.0]}, index=["-1"]), p_column="p")
    assert r"-1 & $-1.5$ & $<2 \times 10^{-16}$ \\" in table.to_latex()


def test_every_panel_of_a_wide_table_repeats_the_row_labels():
    frame = pd.DataFrame({"term": ["age"]} | {f"column_{k}": [k + 0.5] for k in range(12)})
    lines = str(Table(frame, show_index=False)).splitlines()
    assert [line.split()[0] for line in lines] == ["term", "age", "term", "age"]


def test_latex_keeps_a_long_or_wide_table_on_the_page():
    long = Table(pd.DataFrame({"x": range(100)}), show_index=False).to_latex()
    assert long.count(r"\begin{tabular}") == long.count("x \\\\") == 3 and "tabcolsep" not in long
    assert all(f"\n{k} \\\\" in long for k in range(100))
    wide = Table(pd.DataFrame({f"column{k}": [1] for k in range(12)}), heading="y~a+b").to_latex()
    assert r"\scriptsize" in wide and r"a+\allowbreak{}b" in wide


def test_constructor_validates_its_arguments():
    frame = pd.DataFrame({"g": ["a"]})
    assert str(Table(frame, title=2024, notes=[1], heading=None)).split() == ["2024", "g", "0", "a", "1"]
    with pytest.raises(GLMError, match="DataFrame"):
        Table([1])
    with pytest.raises(GLMError, match="numbers"):
        Table(frame, p_column="g")


@pytest.mark.parametrize("label", ["=1+1", "+A1", "-2+A1", "@SUM(A1)", " =1", "\t=1", "a;=1", "a\n=1", '"=1'])
def test_csv_label_is_never_a_formula(label):
    frame = pd.DataFrame({label: [label], "n": pd.Categorical([label])}, pd.Index([label], name=label))
    cells = [cell for row in csv.reader(io.StringIO(Table(frame).to_csv())) for cell in row if cell != "n"]
    assert [cell.replace("'", "") for cell in cells] == [label] * 5
    assert not any(re.search(r'(^|[;\t\n])[ "]*[-=+@]', cell) for cell in cells)


def test_csv_keeps_numbers_at_full_precision():
    frame = pd.DataFrame({"level": ["-1", "-2.5", None], "x": [-1 / 3, -np.inf, np.nan], "n": [-1, 2, 3]})
    text = Table(frame, title="Omitted", show_index=False).to_csv()
    actual = pd.read_csv(io.StringIO(text))
    pd.testing.assert_frame_equal(actual, frame.astype({"level": float}), check_exact=True)


def test_every_printable_result_writes_csv(tmp_path):
    fit = glm("y ~ g", {"y": [1, 3, 4, 8], "g": ["=a", "=a", "b", "b"]}, "poisson")
    for result in (fit.summary(), fit.ratios(), fit.emmeans("g"), fit.drop1(), compare(fit, fit)):
        result.to_csv(tmp_path / "table.csv")
        result.to_csv(buffer := io.StringIO())
        assert (tmp_path / "table.csv").read_text("utf-8") == buffer.getvalue() == result.to_csv()
        assert len(pd.read_csv(tmp_path / "table.csv")) == len(result.to_frame())
