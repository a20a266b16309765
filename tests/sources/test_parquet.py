"""Discovery of Parquet files, and the types of their columns and partition keys."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from pandas.testing import assert_series_equal
from partitioned import build_sorted_data
from pyarrow import parquet

from glmform import DataError, GLMWarning, glm

DATA = build_sorted_data(120)[["x", "y"]]
CODES = np.arange(len(DATA)) % 3
DAYS = pd.to_datetime(["2023-03-01", "2023-03-04", "2023-04-11"])


def assert_same_coefficients(formula, path, expected_data):
    assert_series_equal(glm(formula, path).coef, glm(formula, expected_data).coef)


def write_file(path, data=DATA):
    path.parent.mkdir(parents=True, exist_ok=True)
    data.to_parquet(path, index=False)


@pytest.mark.parametrize(
    "values",
    [
        ["007", "010", "120"],
        ["1", "2", "5"],
        [1, 2, 5],
        [0.5, 1.0, 2.25],
        [True, False, True],
        DAYS,
        DAYS.date,
        DAYS.tz_localize("Asia/Tokyo"),
        pd.Categorical([1, 2, 10]),
    ],
)
def test_partition_key_keeps_its_recorded_type(values, tmp_path):
    data = DATA.assign(key=pd.Series(values).take(CODES).array)
    data.to_parquet(tmp_path, partition_cols=["key"])
    assert_same_coefficients("y ~ key", tmp_path, data)
    assert_same_coefficients("y ~ factor(key)", tmp_path, data)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["007", "010", "120"], None),
        (["1.1", "1.10", "1.2"], None),
        (["1", "1.0", "2"], None),
        (["1e5", "2e5", "3e5"], None),
        (["nan", "inf", "1"], None),
        (["-1", "2", "50"], [-1, 2, 50]),
        (["1.0", "2.5", "3"], [1, 2.5, 3]),
        (["2023-03-01", "2023-03-04", "2023-04-11"], DAYS),
    ],
)
def test_partition_key_without_metadata_stays_text_unless_conversion_is_lossless(texts, expected, tmp_path):
    for code, text in enumerate(texts):
        write_file(tmp_path / f"key={text}" / "part.parquet", DATA[np.equal(CODES, code)])
    data = DATA.assign(key=pd.Series(texts if expected is None else expected).take(CODES).array)
    assert_same_coefficients("y ~ factor(key)" if expected is None else "y ~ key", tmp_path, data)


@pytest.mark.parametrize(
    "values",
    [
        pd.Categorical(["low", "mid", "high"], ["unused", "mid", "low", "high"]),
        pd.Categorical(["low", "mid", "high"], ["low", "mid", "high"], ordered=True),
        pd.Categorical([10, 2, 1]),
        pd.Categorical([10, None, 1]),
        pd.PeriodIndex(["2023-01", None, "2024-06"], freq="M"),
        pd.PeriodIndex(["2023Q1", "2023Q2", "2024Q4"], freq="Q"),
        DAYS.tz_localize("Asia/Tokyo"),
    ],
)
def test_pandas_dtype_is_restored(values, tmp_path):
    data = DATA.assign(v=values.take(np.sort(CODES)))
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=25)
    assert_same_coefficients("y ~ v", tmp_path, data)
    assert_same_coefficients("y ~ factor(v)", tmp_path, data)


def test_polars_enum_keeps_its_level_order_as_a_partition_key(tmp_path):
    levels = polars.Series(np.array(["low", "mid", "high"])[CODES], dtype=polars.Enum(["mid", "low", "high"]))
    table = polars.from_pandas(DATA).with_columns(g=levels)
    table.write_parquet(tmp_path, partition_by="g")
    assert_same_coefficients("y ~ g", tmp_path, table)


def test_categorical_without_a_dictionary_page_is_sorted_not_in_order_of_appearance(tmp_path):
    data = DATA.assign(g=pd.Categorical(np.array(list("cab"))[CODES]))
    data.to_parquet(tmp_path / "rows.parquet", use_dictionary=False)
    assert_same_coefficients("y ~ g", tmp_path, data)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_int96_timestamps_keep_their_range_and_time_zone(zone, tmp_path):
    times = pd.DatetimeIndex(np.array(["1500-01-01", "2023-03-04", "9999-12-30"], "M8[us]"))
    data = DATA.assign(t=times.tz_localize(zone).take(CODES))
    table = pyarrow.Table.from_pandas(data)
    parquet.write_table(table, tmp_path / "rows.parquet", use_deprecated_int96_timestamps=True)
    assert_same_coefficients("y ~ t + I(t >= '2023-03-04')", tmp_path, data)


@pytest.mark.parametrize("pattern", ["", "**", "**/*.parquet"])
@pytest.mark.parametrize("name", ["_temporary/0/b.parquet", ".staging/b.parquet", "k/_tmp/b.parquet"])
def test_uncommitted_output_is_not_read(name, pattern, tmp_path):
    write_file(tmp_path / "a.parquet")
    write_file(tmp_path / name)
    assert glm("y ~ x", tmp_path / pattern).nobs == len(DATA)


@pytest.mark.parametrize("name", ["b.pqt", "b.c000", "b.snappy", "000001_0", "_k=1/b.parquet", "b.parquet/c"])
def test_parquet_file_is_read_whatever_its_suffix(name, tmp_path):
    write_file(tmp_path / "a.parquet")
    write_file(tmp_path / name)
    assert glm("y ~ x", tmp_path).nobs == 2 * len(DATA)


def test_skipped_files_are_named_in_a_warning(tmp_path):
    write_file(tmp_path / "a.parquet")
    write_file(tmp_path / "b.parquet.tmp")
    DATA.to_csv(tmp_path / "c.csv")
    with pytest.warns(GLMWarning, match=r"b\.parquet\.tmp.*c\.csv"):
        assert glm("y ~ x", tmp_path).nobs == len(DATA)


def test_broken_symbolic_link_is_an_error(tmp_path):
    write_file(tmp_path / "a.parquet")
    (tmp_path / "b.parquet").symlink_to(tmp_path / "missing")
    with pytest.raises(DataError, match=r"b\.parquet cannot be read"):
        glm("y ~ x", tmp_path)


@pytest.mark.parametrize("pattern", ["", "data", "data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "reader"), [("_delta_log/0.json", "scan_delta"), ("metadata/v1.metadata.json", "scan_iceberg")]
)
def test_table_format_is_rejected_unless_its_files_are_listed(marker, reader, pattern, tmp_path):
    write_file(tmp_path / "data" / "a.parquet")
    (tmp_path / marker).parent.mkdir()
    (tmp_path / marker).touch()
    with pytest.raises(DataError, match=reader):
        glm("y ~ x", tmp_path / pattern)
    assert glm("y ~ x", [tmp_path / "data" / "a.parquet"]).nobs == len(DATA)
