"""Large integers, float32, time zones and unusual labels keep their meaning through a model."""

import datetime
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from encoded import PartitionedSource, build_model_matrix, build_new_matrix, encode_data
from numpy.testing import assert_allclose

from glmform import DataError, glm, load

Y = np.random.default_rng(0).normal(size=12)


def save_and_load(fit, context=None):
    file = io.StringIO()
    fit.save(file)
    return load(io.StringIO(file.getvalue()), context)


def evaluate_condition(condition, column, **options):
    """Return the positions of the rows where `condition` is true."""
    indicator = build_model_matrix(f"I({condition})", {"v": column}, **options).iloc[:, 1]
    return indicator.index[indicator == 1].tolist()


def build_identifiers(base):
    return [base, base + 1, base + 2, None] * 3


BASE = 2**60
IDENTIFIERS = build_identifiers(BASE)
DECIMALS = [value and Decimal(value) for value in IDENTIFIERS]
LARGE_INTEGER_COLUMNS = {
    "list": (BASE, IDENTIFIERS),
    "list with NaN": (BASE, [value or np.nan for value in IDENTIFIERS]),
    "pandas": (BASE, pd.array(IDENTIFIERS, "Int64")),
    "negative": (-BASE, pd.array(build_identifiers(-BASE), "Int64")),
    "unsigned": (2**63, pd.array(build_identifiers(2**63), "UInt64")),
    "masked": (BASE, np.ma.masked_equal([value or 0 for value in IDENTIFIERS], 0)),
    "polars": (BASE, pl.Series(IDENTIFIERS)),
    "polars 128": (2**100, pl.Series(build_identifiers(2**100), dtype=pl.Int128)),
    "polars unsigned 128": (2**127, pl.Series(build_identifiers(2**127), dtype=pl.UInt128)),
    "polars decimal": (BASE, pl.Series(DECIMALS)),
    "arrow": (BASE, pa.array(IDENTIFIERS)),
    "arrow decimal": (BASE, pa.array(DECIMALS)),
}


@pytest.mark.parametrize(("base", "column"), LARGE_INTEGER_COLUMNS.values(), ids=LARGE_INTEGER_COLUMNS)
class TestLargeIntegers:
    def test_comparisons_are_exact(self, base, column):
        middle = base + 1
        for condition in (
            f"v == {middle}", f"v > {base} & v <= {middle}", f"v %in% c({middle}, 5)", f"v == '{middle}'",
            "v %% 2 == 1", "v - min(v, na.rm = TRUE) == 1", "v == key", "v %in% keys",
            f"ifelse(is.na(v), 0, v) == {middle}", f"as.numeric(as.character(v)) == {middle}",
        ):  # fmt: skip
            assert evaluate_condition(condition, column, context={"key": middle, "keys": [middle, 7]}) == [
                1,
                5,
                9,
            ]

    def test_levels_are_exact_after_saving(self, base, column):
        fit = glm("y ~ factor(v)", {"y": Y, "v": column})
        assert list(fit.coef.index[1:]) == [f"factor(v){base + 1}", f"factor(v){base + 2}"]
        for model in (fit, save_and_load(fit)):
            for new_value in (base + 1, str(base + 1)):
                assert_allclose(model.predict({"v": [new_value, None]}), [Y[1::4].mean(), np.nan])
            assert list(model.emmeans("v")["v"]) == [base, base + 1, base + 2]

    def test_literals_are_exact_after_saving(self, base, column):
        fit = save_and_load(glm(f"y ~ I(v == {base + 1}) + I(v == {base + 2})", {"y": Y, "v": column}))
        assert_allclose(fit.predict({"v": [base + 2, base]}), [Y[2::4].mean(), Y[::4].mean()])

    def test_clusters_are_exact(self, base, column):
        fit = glm("y ~ 1", {"y": Y, "v": column, "small": build_identifiers(1)}, subset="!is.na(v)")
        assert_allclose(fit.robust(cluster="v").se, fit.robust(cluster="small").se)

    def test_a_numeric_term_is_float64(self, base, column):
        assert build_model_matrix("v", {"v": column})["v"].tolist() == [float(base)] * 9


def test_partitions_agree_on_large_levels_with_and_without_missing_values():
    partitions = PartitionedSource([{"v": [BASE + 1, 3]}, {"v": [None, 3]}, {"v": [BASE, None, BASE + 1]}])
    assert encode_data("factor(v)", partitions).encoding.variables[0].levels == (
        "3",
        str(BASE),
        str(BASE + 1),
    )


def test_a_user_function_gets_exact_integers():
    assert evaluate_condition("f(v)", IDENTIFIERS, context={"f": lambda v: v.isin([BASE + 1])}) == [1, 5, 9]


DOSES = [0.1, 0.2, 0.7, None]


@pytest.mark.parametrize(
    "column",
    [
        np.array(DOSES, np.float32),
        pd.array(DOSES, "Float32"),
        pl.Series(DOSES, dtype=pl.Float32),
        pa.array(DOSES, pa.float32()),
        np.ma.masked_invalid(np.array(DOSES, np.float32)),
    ],
)
@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("v <= 0.2", [0, 1]),
        ("0.7 <= v", [2]),
        ("v == 0.1", [0]),
        ("v %in% c(0.2, 0.7)", [1, 2]),
        ("abs(-v) > 0.2", [2]),
        ("ifelse(is.na(v), 0, v) == 0.2", [1]),
        ("cut(v, c(0, 0.2, 0.7), labels = FALSE) == 1", [0, 1]),
    ],
)
def test_float32_compares_at_its_own_precision(column, condition, expected):
    assert evaluate_condition(condition, column) == expected


def test_float64_keeps_its_precision():
    assert evaluate_condition("v > 0.3", [0.3, 0.1 + 0.2]) == [1]


@pytest.mark.parametrize(
    "term",
    ["cut(v, c(0, 0.2, 1))", "cut(v, quantile(v, c(0, 0.5, 1)), include.lowest = TRUE)", "I(v > median(v))"],
)
def test_float32_thresholds_apply_to_float64_new_data_and_marginal_means(term):
    doses = [0.1, 0.2, 0.2, 0.7, 0.7, 0.7, 0.7, 0.9, 0.9, 0.9, 0.1, 0.2]
    fit = glm(f"y ~ {term}", {"y": Y, "v": np.float32(doses)})
    for model in (fit, save_and_load(fit)):
        assert_allclose(model.predict({"v": doses}), fit.fitted)
        assert_allclose(np.sort(model.emmeans("v")["estimate"]), np.unique(fit.fitted.round(12)))


def test_float32_categories_are_labelled_as_written():
    for column in (
        pd.Categorical(np.float32([0.1, 0.2])),
        pa.array([0.1, 0.2], pa.float32()).dictionary_encode(),
    ):
        assert encode_data("v", {"v": column}).encoding.variables[0].levels == ("0.1", "0.2")


MIDNIGHTS = pd.date_range("2024-03-30", periods=4, tz="Europe/Berlin")  # Summer time starts on March 31.


@pytest.mark.parametrize(
    "column",
    [
        MIDNIGHTS,
        MIDNIGHTS.tz_convert("dateutil/Europe/Berlin"),
        MIDNIGHTS.tz_localize(None).tz_localize("+05:30"),
        MIDNIGHTS.to_pydatetime().tolist(),
        pl.Series(MIDNIGHTS),
        pa.array(MIDNIGHTS),
    ],
)
class TestTimeZones:
    def test_dates_without_a_zone_are_wall_clock_times(self, column):
        for condition in (
            "v >= '2024-04-01'", "v >= as.Date('2024-04-01')", "v >= start", "v > mean(v)", "month(v) == 4",
            "as.Date(v) > '2024-03-31'", "v %in% c('2024-04-01', '2024-04-02')",
            "v %in% (as.Date('2024-04-01') + 0:1)", "v - as.Date('2024-04-01') >= 0",
            "cut(v, as.Date(c('2024-01-01', '2024-04-01', '2025-01-01')), FALSE, right = FALSE) == 2",
        ):  # fmt: skip
            assert evaluate_condition(condition, column, context={"start": datetime.date(2024, 4, 1)}) == [
                2,
                3,
            ]

    def test_levels_are_labelled_and_found_in_the_column_zone(self, column):
        levels = ("2024-03-30", "2024-03-31", "2024-04-01", "2024-04-02")
        encoding = encode_data("factor(v)", {"v": column}).encoding
        assert encoding.variables[0].levels == levels
        assert build_new_matrix(encoding, {"v": levels}).equals(
            build_model_matrix("factor(v)", {"v": column})
        )


@pytest.mark.parametrize("term", ["v", "weekdays(v)", "factor(v)", "I(v > median(v))", "I(v - min(v))"])
def test_a_loaded_model_reads_new_times_in_the_fitted_zone(term):
    fit = glm(f"y ~ {term}", {"y": Y, "v": MIDNIGHTS.repeat(3)})
    for times in (MIDNIGHTS.tz_convert("Asia/Tokyo"), MIDNIGHTS.tz_localize(None), list(map(str, MIDNIGHTS))):
        assert_allclose(save_and_load(fit).predict({"v": times}), fit.fitted[::3])


def test_marginal_means_show_times_in_the_column_zone():
    fit = glm("y ~ v", {"y": Y, "v": MIDNIGHTS.repeat(3)})
    assert str(fit.emmeans("v", at={"v": ["2024-04-01"]})["v"].iloc[0]) == "2024-04-01 00:00:00+02:00"


def test_the_repeated_hour_at_the_end_of_summer_time_is_its_own_level():
    hours = pd.date_range("2024-10-27 00:00", periods=2, freq="h", tz="UTC").tz_convert("Europe/Berlin")
    levels = encode_data("factor(v)", {"v": hours}).encoding.variables[0].levels
    assert levels == ("2024-10-27 02:00:00", "2024-10-27 02:00:00+01:00")


def test_mixed_zoned_and_naive_times_are_rejected():
    with pytest.raises(DataError, match="time zone"):
        encode_data("v", {"v": [MIDNIGHTS[0], datetime.datetime(2024, 1, 1)]})


@pytest.mark.parametrize(
    "term", ["I(v > 2024)", "I(v > 2024-01-01)", "I(v %in% 2024)", "as.Date(y)", "I(y < v)"]
)
def test_a_number_is_not_a_date_in_a_formula(term):
    with pytest.raises(DataError, match="origin"):
        encode_data(term, {"y": Y[:4], "v": MIDNIGHTS})


@pytest.mark.parametrize("values", [[2024], [20240101.0], pd.Categorical([2024]), [True]])
def test_a_number_is_not_a_date_in_new_data(values):
    fit = glm("y ~ v", {"y": Y[:4], "v": MIDNIGHTS})
    with pytest.raises(DataError, match="v is numeric"):
        fit.predict({"v": values})
    with pytest.raises(DataError, match="v is numeric"):
        fit.emmeans("v", at={"v": list(values)})


def test_date_arithmetic_keeps_dates():
    days = pd.to_datetime(["2024-01-01", "2024-01-10", None])
    for condition in (
        "v + 5 > '2024-01-14'",
        "pmax(v, '2024-01-05') - 1 > '2024-01-04'",
        "as.numeric(v) > 19725",
    ):
        assert evaluate_condition(condition, days) == [1]
    assert evaluate_condition("ifelse(is.na(v), as.Date('2025-01-01'), v) > '2024-06-01'", days) == [2]


@pytest.mark.parametrize("dtype", [object, "string[python]", "category"])
@pytest.mark.parametrize("term", ["g", "relevel(g, 'caf\udce9')", "I(g == 'caf\udce9')", "paste(g, 1)"])
def test_a_lone_surrogate_in_a_label_is_escaped(dtype, term):
    labels = pd.Series(["a", "caf\udce9", "caf\udce8"] * 4, dtype=object)
    column = (
        pd.Categorical(labels, pd.Index(labels[:3], object)) if dtype == "category" else labels.astype(dtype)
    )
    fit = glm(f"y ~ {term}", {"y": Y, "g": column})
    assert b"udce" in str(fit.summary()).encode()
    assert_allclose(save_and_load(fit).predict({"g": ["caf\udce9"]}), Y[1::3].mean())
    assert str(fit.emmeans("g")).encode()


def build_text_dates(date_format):
    return {"y": Y, "day": list(pd.date_range("2020-11-05", periods=12, freq="37D").strftime(date_format))}


@pytest.mark.parametrize("date_format", ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%Y/%m/%d", "%d %b %Y"])
def test_text_dates_in_another_format_are_not_ordered_alphabetically(date_format):
    data = build_text_dates(date_format)
    with pytest.raises(DataError, match="not chronological"):
        glm("y ~ I(day > '2021-06-01')", data)
    converted = glm(f"y ~ I(as.Date(day, '{date_format}') > '2021-06-01')", data)
    assert converted.model_matrix().iloc[:, 1].tolist() == [0] * 6 + [1] * 6


def test_day_first_text_dates_are_not_ordered_against_each_other():
    with pytest.raises(DataError, match="not chronological"):
        glm("y ~ 1", build_text_dates("%d/%m/%Y"), subset="day > '01/06/2021'")


@pytest.mark.parametrize(
    ("date_format", "threshold"),
    [("%Y-%m-%d", "2021-06"), ("%Y-%m-%dT%H:%M", "2021-06-01"), ("%Y/%m/%d", "2021/06/01")],
)
def test_year_first_text_dates_are_ordered(date_format, threshold):
    assert glm("y ~ 1", build_text_dates(date_format), subset=f"day > '{threshold}'").nobs == 6
