"""Files as people save them, read with pandas' defaults."""

import io

import pandas as pd
import pytest
from encoded import encode_data

from glmform.errors import DataError, FormulaError


def read_csv_column(*values):
    return pd.read_csv(io.StringIO("y,x\n" + "".join(f'{k},"{value}"\n' for k, value in enumerate(values))))


@pytest.mark.parametrize("side", ["x", "log(x)", "I(x > 2)", "ns(x, 2)"])
@pytest.mark.parametrize(
    ("values", "shown"),
    [
        (["1.5", "?", "2.25", "4"], "'?'"),
        (["1", "2", "-", "2"], "'-'"),
        (["1", "2", "3", "4", "5", "6", "unknown"], "'unknown'"),
        (["1,5", "2,25", "3"], "'1,5'"),
        (["1,200", "950", "12,000.5"], "'1,200'"),
        (["1\u00a0200", "950"], "200'"),
        (["12%", "15.5 %", "12%"], "'12%'"),
        (["$12", "$1,300.50"], "'$12'"),
        (["\u22121.5", "2", "3"], "'\u22121.5'"),
        ([f"{k}.5 kg" for k in range(30)], "'0.5 kg'"),
        (["<0.1", "0.4", "0.7"], "'<0.1'"),
    ],
)
def test_numbers_that_became_text_are_shown(side, values, shown):
    with pytest.raises(DataError, match="stored as text") as caught:
        encode_data(f"y ~ {side}", read_csv_column(*values))
    assert shown in str(caught.value)
    assert len(encode_data("y ~ factor(x)", read_csv_column(*values)).encoding.column_names) == len(
        set(values)
    )


@pytest.mark.parametrize(
    "values",
    [
        ["1", "2", "3"],
        ["1", "2", "3+"],
        ["0-", "10-", "20-"],
        ["0-4", "5-9"],
        ["1", "2", "missing"],
        [f"{k:03}" for k in range(40)],
    ],
)
def test_codes_are_a_factor(values):
    result = encode_data("x", {"x": values * 2})
    assert len(result.encoding.column_names) == len(values) and not result.warnings


def test_a_text_cell_in_a_numeric_spreadsheet_column_is_reported(tmp_path):
    pd.DataFrame({"y": [1, 2, 3, 4], "x": [1.5, "n.a.", 2, 7.25]}).to_excel(
        tmp_path / "book.xlsx", index=False
    )
    data = pd.read_excel(tmp_path / "book.xlsx")
    with pytest.raises(DataError, match=r"'n\.a\.'"):
        encode_data("y ~ x", data)
    assert encode_data("y ~ as.numeric(x)", data, subset="x != 'n.a.'").used == 3


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (["male", "Male", "f"], "'male' / 'Male'"),
        (["a", "a ", "b"], "'a' / 'a '"),
        (["North", "North.", "b"], "'North' / 'North.'"),
        (["ab", "\uff41\uff42", "b"], "'ab' / "),
        (["a", " ", "b"], "blank"),
        (["a", ".", "b"], "marks missing"),
        (["\u00e9", "e\u0301", "b"], " / "),
    ],
)
def test_similar_labels_cause_a_warning(values, named):
    (warning,) = encode_data("y ~ x", read_csv_column(*values)).warnings
    assert named in str(warning)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y;x\n1;2\n", "sep=';'"),
        ("y\tx\n1\t2\n", "separator"),
        ("y, x\n1, 2\n", "' x'"),
        ("Births,,\ny,x,z\n1,2,3\n", "skiprows"),
    ],
)
def test_a_misread_header_is_recognised(text, message):
    with pytest.raises(FormulaError, match=message):
        encode_data("y ~ x", pd.read_csv(io.StringIO(text)))
