"""Every library and dtype gives the same columns, and a frame is a snapshot."""

import datetime
import pickle
from decimal import Decimal

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoded import build_model_matrix, build_new_matrix, encode_data

from glmform.data.frames import as_frame
from glmform.data.frames.frame import snapshot_values
from glmform.errors import DataError

DAYS = [datetime.date(1970, 1, 3), None, datetime.date(1970, 1, 11)]
TIMES = [day and datetime.datetime(day.year, day.month, day.day) for day in DAYS]
DURATIONS = [datetime.timedelta(2), None, datetime.timedelta(10)]
DECIMALS = [Decimal("2.0"), None, Decimal("10.0")]
NUMBERS = [2, None, 10]
LABELS = ["b", None, "A"]
FLAGS = [True, None, False]


def iter_tables(column):
    """Yield the column in a dict, and in its own library's table."""
    yield {"v": column}
    if isinstance(column, pl.Series):
        yield pl.DataFrame({"v": column})
    elif isinstance(column, pa.Array | pa.ChunkedArray):
        yield pa.table({"v": column})
        yield pd.DataFrame({"v": pd.arrays.ArrowExtensionArray(column)})
    elif isinstance(column, pd.Series):
        yield column.to_frame("v")


def convert_to_each_library(values):
    return [values, pd.Series(values), pd.Series(values, dtype=object), pl.Series(values), pa.array(values)]


@pytest.mark.parametrize(
    "column",
    [
        *(
            column
            for values in (NUMBERS, DECIMALS, DAYS, TIMES, DURATIONS)
            for column in convert_to_each_library(values)
        ),
        *(
            pd.Series(NUMBERS, dtype=name)
            for name in ("Int8", "UInt64", "Float32", "float16", "Sparse[float]")
        ),
        pd.Series([2, pd.NA, 10.0], dtype=object),
        pd.Series(TIMES).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        pl.Series(TIMES).dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo"),
        pd.Series(TIMES).dt.to_period("D"),
        pd.Series(TIMES).dt.to_period("D").astype(object),
        pa.array(pd.Series(TIMES).dt.to_period("D")),
        pl.from_pandas(pd.DataFrame({"v": pd.Series(TIMES).dt.to_period("D")}))["v"],
        np.ma.array(np.array([2, 0, 10], "M8[D]").astype("M8[ns]"), mask=[0, 1, 0]),
        np.ma.array(np.array([2, 0, 10], "m8[D]").astype("m8[ns]"), mask=[0, 1, 0]),
        pl.Series(NUMBERS, dtype=pl.Int128),
        pl.Series([2, float("nan"), 10], dtype=pl.Float32),
        pa.chunked_array([[2], [None, 10]], pa.int8()),
        np.ma.array([2, 0, 10], mask=[0, 1, 0]),
        np.array([2, np.nan, 10], ">f8"),
    ],
)
def test_numbers_dates_and_durations_of_any_dtype_give_the_same_numbers(column):
    for data in iter_tables(column):
        assert build_model_matrix("v + I(v * v * v) - 1", data).to_dict("index") == {
            0: {"v": 2, "I(v * v * v)": 8},
            2: {"v": 10, "I(v * v * v)": 1000},
        }


@pytest.mark.parametrize(
    "column",
    [
        *convert_to_each_library(LABELS),
        np.ma.array(["b", "c", "A"], mask=[0, 1, 0]),
        *(pd.Series(LABELS, dtype=name) for name in ("string[python]", "string[pyarrow]", "category")),
        pl.Series(LABELS, dtype=pl.Categorical),
        pl.Series(LABELS, dtype=pl.Enum(["unused", "A", "b"])),
        pa.chunked_array([["b"], [None, "A"]], pa.large_string()),
        pa.DictionaryArray.from_arrays([2, 1, 0], ["A", None, "b"]),
    ],
)
def test_text_and_categories_of_any_dtype_give_the_same_factor(column):
    for data in iter_tables(column):
        assert build_model_matrix("v", data)["vb"].to_dict() == {0: 1, 2: 0}


@pytest.mark.parametrize("column", [*convert_to_each_library(FLAGS), pd.Series(FLAGS, dtype="boolean")])
def test_logicals_of_any_dtype_give_the_same_factor(column):
    for data in iter_tables(column):
        assert build_model_matrix("v", data)["vTRUE"].to_dict() == {0: 1, 2: 0}


def test_chunk_dictionaries_are_unified():
    chunks = [pa.array(part).dictionary_encode() for part in (["c", "b"], ["a", "b"])]
    actual = build_model_matrix("v - 1", pa.table({"v": pa.chunked_array(chunks)}))
    assert actual.idxmax(axis=1).tolist() == ["vc", "vb", "va", "vb"]


def test_a_category_of_numbers_is_a_factor_in_its_own_order():
    assert encode_data("v", {"v": pd.Categorical([1, 2, 3], [3, 1, 2], True)}).encoding.column_names[1:] == (
        "v1",
        "v2",
    )


def test_dates_match_iso_text():
    data = {"v": pd.date_range("2024-01-30", periods=3)}
    assert (
        encode_data("factor(v)", data, subset="v >= '2024-01-31'").encoding.column_names[1]
        == "factor(v)2024-02-01"
    )
    assert build_new_matrix(encode_data("v", data).encoding, {"v": "1970-01-05"})["v"].tolist() == [4]


@pytest.mark.parametrize("build_table", [pd.DataFrame, pl.DataFrame, dict])
def test_a_frame_is_a_snapshot(build_table):
    data = build_table({"x": np.array([1.0, 2.0])})
    frame = as_frame(data)
    if build_table is dict:
        data["x"][0] = 9
    else:
        (data.loc if build_table is pd.DataFrame else data)[0, "x"] = 9
    assert frame.get_column("x").tolist() == [1, 2]


def test_rows_keep_their_index_or_are_labelled_by_position():
    index = pd.MultiIndex.from_tuples([("a", 1), ("a", 1), ("b", 2)])
    assert list(build_model_matrix("x", pd.DataFrame({"x": NUMBERS}, index)).index) == [("a", 1), ("b", 2)]
    assert list(as_frame({"x": NUMBERS}, first_row=5).index) == [5, 6, 7]
    series = pd.Series([1, 2], ["p", "q"])
    assert build_model_matrix("x + z", {"x": series, "z": series[::-1]}).loc["q"].tolist() == [1, 2, 2]


def test_selecting_and_replacing_columns_leaves_the_original_unchanged():
    frame = as_frame(pd.DataFrame({"x": [1, 2], "name": ["secret", "hidden"]}))
    assert b"secret" not in pickle.dumps(frame.select_columns(["x"]))
    changed = frame.with_columns({"x": 7, "z": [3, 4]})
    assert [
        changed.get_column("x").tolist(),
        changed.get_column("z").tolist(),
        frame.get_column("x").tolist(),
    ] == [
        [7, 7],
        [3, 4],
        [1, 2],
    ]


def test_unused_columns_are_not_converted():
    data = pd.DataFrame([[1, [1], 0, 0], [2, [2], 0, 0]], columns=["x", "lists", "twice", "twice"])
    assert encode_data("x", data).used == 2
    for formula, message in [("lists", "'lists' holds"), ("twice", "2 columns named 'twice'")]:
        with pytest.raises(DataError, match=message):
            encode_data(formula, data)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("births.csv", r"read_csv\('births.csv'\)"),
        ("births.xlsx", "read_excel"),
        (np.eye(2), "not ndarray"),
        (None, "not NoneType"),
        (pd.Series([1]), "to_frame"),
        ({"x": [1, 2], "z": [1]}, "differ in length"),
    ],
)
def test_unsupported_data_is_rejected_with_a_hint(data, message):
    with pytest.raises(DataError, match=message):
        as_frame(data)


@pytest.mark.parametrize("row_count", [2, 50_000])
def test_a_snapshot_of_any_size_covers_categorical_codes(row_count):
    data = pd.DataFrame({"g": pd.Categorical.from_codes(np.arange(row_count) % 2, ["a", "b"])})
    frame = as_frame(data)
    data["g"].values[0] = "b"
    assert frame.get_column("g").codes[:2].tolist() == [0, 1]


def test_a_snapshot_covers_categorical_codes_and_masks():
    data = pd.DataFrame(
        {"g": pd.Categorical(["a", "b"]), "n": pd.array([1, 2]), "on": pd.array([True, True])}
    )
    frame, weights = as_frame(data), snapshot_values(data["n"], "weights")
    integers, flags = frame.get_column("n"), frame.get_column("on")
    data["g"].values[0], data["n"].values[:], data["on"].values[:] = "b", [7, pd.NA], [False, pd.NA]
    assert frame.get_column("g").codes.tolist() == [0, 1]
    assert integers.tolist() == weights.tolist() == [1, 2]
    assert flags.codes.tolist() == [1, 1]


@pytest.mark.parametrize("build_table", [pl.DataFrame, pa.table, dict])
def test_a_series_is_never_reordered_beside_a_table_without_an_index(build_table):
    frame = as_frame(build_table({"x": [1, 2, 3]}))
    assert len(frame.index) == 3
    for labels in ([0, 1, 2], [9, 4, 7], list("cab")):
        assert frame.align_values(pd.Series([5, 6, 7], labels), "weights").tolist() == [5, 6, 7]
    with pytest.raises(DataError, match="no index"):
        frame.align_values(pd.Series([5, 6, 7], [2, 0, 1]), "weights")


def test_series_in_different_orders_are_rejected_beside_an_array():
    series = pd.Series([1, 2])
    with pytest.raises(DataError, match="different indexes"):
        as_frame({"a": [1, 2], "x": series, "z": series[::-1]})


def test_a_list_of_records_is_a_table_whose_absent_keys_are_missing():
    records = [{"x": 1, "g": "a"}, {"g": "b", "x": 2.5}, {"g": "a"}]
    assert build_model_matrix("x + g", records).to_dict("list") == {
        "(Intercept)": [1, 1],
        "x": [1, 2.5],
        "gb": [0, 1],
    }


@pytest.mark.parametrize("convert", [lambda table: table, pl.from_pandas, pa.table])
def test_a_narwhals_frame_gives_the_native_frame_columns(convert):
    table = pd.DataFrame({"x": NUMBERS, "g": LABELS, "on": FLAGS})
    expected = build_model_matrix("x + g + on", table)
    wrapped = nw.from_native(convert(table))
    assert build_model_matrix("x + g + on", wrapped).equals(expected)
    assert build_model_matrix("x + g + on", wrapped.to_dict()).equals(expected)


def test_chunk_dictionaries_may_overflow_their_index_type():
    labels = [f"{k:03}" for k in range(200)]
    indices = pa.array(range(100), pa.int8())
    chunks = [pa.DictionaryArray.from_arrays(indices, labels[start : start + 100]) for start in (0, 100)]
    column = as_frame(pa.table({"v": pa.chunked_array(chunks)})).get_column("v")
    assert [column.levels[code] for code in column.codes] == labels
