"""Row arguments, missing values, context, contrasts, new rows, saving, limits and their errors."""

import copy
import json
import operator
import pickle
import random

import numpy as np
import pandas as pd
import pytest
from encoded import (
    PartitionedSource,
    build_model_matrix,
    build_new_matrix,
    build_rows_matrix,
    collect_partitions,
    dump_encoding,
    encode_data,
    load_encoding,
)
from numpy.testing import assert_allclose

from glmform.data.frames import as_frame
from glmform.errors import DataError, FormulaError, GLMError
from glmform.formula import evaluate_column
from glmform.formula.functions.registry import FUNCTIONS


@pytest.fixture
def data():
    columns = {
        "y": [2, 3, 6, 5, 9, 8], "x": [1.0, 2, 3, 4, 5, 6], "g": list("abcabc"), "w": [1, 2, 1, 3, 1, 2],
        "dose": [1, None, 3, 4, None, 6], "my var": [3, 1, 4, 1, 5, 9],
    }  # fmt: skip
    return pd.DataFrame(columns, index=list("pqrstu"))


def encode_rows(formula, data, **options):
    return collect_partitions(encode_data(formula, data, **options))[0]


def test_row_arguments_take_names_expressions_arrays_and_series(data):
    rows = encode_rows(
        "y ~ dose + offset(x) + offset(w)",
        data,
        weights="my var",
        frequencies=data.w[::-1],
        offset=[10] * 6,
        subset="x > 1",
    )
    assert list(rows.index) == ["r", "s", "u"]
    assert [rows.weights.tolist(), rows.frequencies.tolist(), rows.offset.tolist()] == [
        [4, 1, 9],
        [1, 3, 2],
        [14, 17, 18],
    ]


def test_rows_outside_the_subset_are_not_counted_as_missing(data):
    result = encode_data("y ~ dose", data, subset=data.x > 2)
    assert (result.used, result.missing) == (3, 1)


def test_aggregates_use_all_rows_and_levels_use_only_the_subset(data):
    actual = build_model_matrix("I(x - mean(x)) + g", data, subset="g != 'a'")
    assert actual.to_dict("list") == {
        "(Intercept)": [1] * 4,
        "I(x - mean(x))": [-1.5, -0.5, 1.5, 2.5],
        "gc": [0, 1, 0, 1],
    }


def test_nonfinite_values_are_errors_only_in_fitted_rows(data):
    assert encode_data("y ~ log(x - 2)", data, subset="x > 2").used == 4
    assert encode_data("y ~ I(1 / (x - 2)) + I(sqrt(abs(x - 5) - 1) + dose)", data).used == 4


def test_logical_matrix_and_text_responses_are_encoded(data):
    assert encode_rows("x > 4 ~ g", data).response[0].tolist() == [0, 0, 0, 0, 1, 1]
    assert [column.tolist() for column in encode_rows("cbind(w, y - w) ~ 1", data[:2]).response] == [
        [1, 2],
        [1, 1],
    ]
    text = encode_data("g ~ x", data, subset="g != 'a'")
    assert (text.encoding.response_levels, collect_partitions(text)[0].response.tolist()) == (
        ("b", "c"),
        [0, 1, 0, 1],
    )


def test_a_numeric_column_of_a_large_frame_is_not_copied():
    data = pd.DataFrame({"y": np.ones(50_000), "x": np.arange(50_000.0)})
    assert np.shares_memory(encode_rows("y ~ x", data).values[0][0], data.x.to_numpy())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ log(x - 1)", {}, r"log\(x - 1\) is infinite in row p"),
        ("y ~ sqrt(x - 3)", {}, r"sqrt\(x - 3\) is undefined.* rows p, q"),
        ("y ~ I(sqrt(x - 3) > 1)", {}, "undefined"),
        ("y ~ ifelse(x > 1, sqrt(x - 3), NA)", {}, "undefined.* row q"),
        ("y ~ ns(log(x - 1), 2)", {}, "row p"),
        ("y ~ offset(log(x - 1))", {}, r"offset\(log\(x - 1\)\) is infinite"),
        ("y ~ dose", {"na_action": "raise"}, "dose is missing in rows q, t"),
        ("y ~ I(x - mean(dose))", {}, "na.rm = TRUE"),
        ("y ~ g", {"subset": "g == 'a'"}, "g has only one level, 'a'"),
        ("y ~ log(g)", {}, "g is text"),
        ("y ~ I(g > 1)", {}, "g is text"),
        ("y ~ poly(w, 3)", {}, "distinct values"),
        ("y ~ scale(0 * x)", {}, "all the same"),
        ("y ~ ns(x, knots = 9)", {}, "knot 9"),
        ("y ~ relevel(g, 'z')", {}, "'z' is not a level"),
        ("y ~ C(g, Treatment('z'))", {}, "'z' is not a level"),
        ("y ~ x", {"weights": "x - 3"}, "negative in rows p, q"),
        ("y ~ x", {"weights": [np.inf] * 6}, "infinite"),
        ("y ~ x", {"weights": [1, 2]}, "2 values, but the data has 6"),
        ("y ~ x", {"weights": pd.Series([1] * 6)}, "index lacks"),
        ("y ~ x", {"weights": np.ones((6, 2))}, "one column"),
        ("y ~ x", {"weights": "g"}, "g is text"),
        ("y ~ x", {"frequencies": "x / 2"}, "whole number in rows p, r, t"),
        ("y ~ x", {"subset": "w"}, "true or false"),
        ("y ~ x", {"subset": "x > 9"}, "subset keeps none"),
        ("y ~ dose", {"subset": "g == 'b'"}, "dose in 2"),
        ("y ~ g", {"contrasts": {"g": [[1], [0]]}}, "one row for each of the 3"),
    ],
)
def test_invalid_data_raises_an_error_that_names_the_cause(data, formula, options, message):
    with pytest.raises(DataError, match=message):
        encode_data(formula, data, **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ Dose", "Did you mean 'dose'"),
        ("y ~ my_var", "`my var`"),
        ("y ~ s(x)", "ns"),
        ("y ~ sqr(x)", r"Did you mean 'sqrt'(.|\n)*\^"),
        ("y ~ np.save('marker', x)", "not a function"),
        ("y ~ log()", "needs"),
        ("y ~ sqrt(x, 2)", "too many"),
        ("y ~ ns(x, dg = 2)", "no argument 'dg'"),
        ("y ~ ns(x, w)", "constant as df"),
        ("y ~ poly(x, 2.5)", "an integer"),
        ("y ~ I(g == c('a', 'b'))", "%in%"),
        ("y ~ mean(x)", "constant"),
        ("y ~ cut(x, 1:1e9)", "at most"),
        ("y ~ ns(x, 1e6)", "an integer"),
    ],
)
def test_invalid_call_raises_an_error_that_names_the_cause(data, formula, message):
    with pytest.raises(FormulaError, match=message):
        encode_data(formula, data)


def test_rows_excluded_by_a_function_give_a_warning(data):
    result = encode_data("y ~ cut(x, c(1, 3, 6))", data)
    assert result.missing == 1 and "1 row was left out" in str(result.warnings[0])
    assert not encode_data("y ~ cut(dose, c(0, 3, 6)) + ifelse(x > 1, x, NA)", data).warnings


def test_a_removed_variable_drops_rows_but_is_not_validated_required_or_saved(data):
    result = encode_data("y ~ . - dose - id", data[["y", "x", "dose"]].assign(id="secret"))
    assert result.used == 4
    assert build_new_matrix(result.encoding, {"x": 2}).to_numpy().tolist() == [[1, 2]]
    assert "secret" not in json.dumps(dump_encoding(result.encoding))


def test_contrast_matrix_rows_are_matched_by_name_or_position(data):
    named = pd.DataFrame({"trend": [1, 0, -1]}, index=list("cba"))
    assert build_model_matrix("g", data, contrasts={"g": named})["gtrend"].tolist() == [-1, 0, 1] * 2
    assert (
        build_model_matrix("factor(w)", data, contrasts={"w": [5, 6, 7]})["factor(w)1"].tolist()
        == (data.w + 4).tolist()
    )


def test_contrasts_may_name_a_dropped_factor_but_not_a_misspelt_one(data):
    assert build_model_matrix("x", data, contrasts={"g": "sum", "factor(w)": "sum"}).shape == (6, 2)
    for contrasts in ({"G": "sum"}, {"g": "summ"}, {"x": "sum"}, "sum"):
        with pytest.raises(GLMError, match="contrasts"):
            encode_data("x + g", data, contrasts=contrasts)


def test_an_encoding_with_other_terms_reuses_the_encoded_rows(data):
    result = encode_data("y ~ x * g", data)
    for terms, scheme, formula in [([(0,), (0, 1)], None, "x + x:g"), ([(1,)], "sum", "C(g, sum)")]:
        other = result.encoding.with_terms(terms, scheme)
        assert_allclose(
            build_rows_matrix(other, collect_partitions(result)[0]), build_model_matrix(formula, data)
        )
    assert result.encoding.term_columns == {"x": range(1, 2), "g": range(2, 4), "x:g": range(4, 6)}


def test_new_rows_track_missing_values_and_report_invalid_ones(data):
    encoding = encode_data("y ~ x + g", data, weights="w").encoding
    assert encoding.encode_new_rows(as_frame({"x": [1, None, 3], "g": ["a", "z", None]})).kept.tolist() == [
        True,
        False,
        False,
    ]
    assert encoding.encode_new_rows(as_frame(data), response=True).weights.tolist() == data.w.tolist()
    assert encoding.encode_new_rows(as_frame({"x": [None], "g": [None]})).size == 0
    for new_data, message in [
        ({"x": 1, "g": "z"}, "'z'"),
        ({"X": 1, "g": "a"}, "'X'"),
        ({"x": "?", "g": "a"}, "'?'"),
    ]:
        with pytest.raises(DataError, match=message):
            encoding.encode_new_rows(as_frame(new_data))


@pytest.mark.parametrize(
    "formula", ["relevel(g, 'b')", "as.numeric(factor(g))", "factor(g, labels = 1:3)", "interaction(g, g)"]
)
def test_an_unseen_level_is_named_through_any_function(data, formula):
    with pytest.raises(DataError, match="zebra"):
        build_new_matrix(encode_data(formula, data).encoding, {"g": "zebra"})


@pytest.mark.parametrize("new", [[3, 1], [3.0, 1.0], ["3", "1"], pd.Categorical([3, 1], [9, 3, 1])])
@pytest.mark.parametrize("dtype", [int, float, str])
def test_new_data_may_hold_a_factor_in_another_type(data, dtype, new):
    encoding = encode_data("w", data.assign(w=data.w.astype(dtype).astype("category"))).encoding
    assert encoding.encode_new_rows(as_frame({"w": new})).values[0].tolist() == [2, 0]


def test_offsets_are_recomputed_or_required_for_new_rows(data):
    new = as_frame({"x": [1, 2]})
    assert encode_data("y ~ offset(x)", data, offset="2 * x").encoding.encode_new_rows(
        new
    ).offset.tolist() == [
        3,
        6,
    ]
    from_array = encode_data("y ~ offset(x)", data, offset=data.w).encoding
    assert from_array.encode_new_rows(new, offset=[10, 20]).offset.tolist() == [11, 22]
    with pytest.raises(GLMError, match="offset was given as an array"):
        from_array.encode_new_rows(new)
    with pytest.raises(GLMError, match="had none"):
        encode_data("y ~ offset(x)", data).encoding.encode_new_rows(new, offset=[1, 2])


def test_context_constants_are_copied_at_the_fit(data):
    context = {"k": 2, "knots": np.array([2.0, 4.0]), "selected": {"a", "b"}, "v": np.arange(6.0)}
    encoding = encode_data(
        "I(x * k) + ns(x, knots = knots) + I(g %in% selected) + v", data, context=context
    ).encoding
    expected = build_model_matrix("I(x * 2) + ns(x, knots = c(2, 4)) + I(g != 'c') + I(x - 1)", data)
    context["knots"][:] = 3
    loaded = load_encoding(dump_encoding(encoding), {"selected": ["a", "b"]})
    assert_allclose(build_new_matrix(loaded, data.assign(v=data.x - 1)), expected)
    with pytest.raises(DataError, match="context"):
        build_new_matrix(encoding, data)


def compute_powers(v, degree=2):
    return np.column_stack([v**k for k in range(1, degree + 1)])


def map_labels(v, table):
    return v.map(table)


def subtract_mean(v):
    return v - v.mean()


def clip_at_quantile(v):
    return v.clip(upper=v.quantile(0.9))


def test_a_row_wise_user_function_supports_partitions_saving_and_new_rows(data):
    context = {"compute_powers": compute_powers, "map_labels": map_labels, "table": {"a": 1, "b": 5, "c": 2}}
    formula = "compute_powers(x, degree = 3) + map_labels(g, table)"
    expected = np.column_stack([data.x**0, data.x, data.x**2, data.x**3, [1, 5, 2] * 2])
    assert_allclose(
        build_model_matrix(formula, PartitionedSource([data[:0], data[:2], data[2:]]), context=context),
        expected,
    )
    encoding = pickle.loads(pickle.dumps(encode_data(formula, data, context=context).encoding))
    saved = dump_encoding(encoding)
    assert_allclose(build_new_matrix(load_encoding(saved, context), data[-1:]), expected[-1:])
    with pytest.raises(GLMError, match=r"'compute_powers'.*context"):
        load_encoding(saved)


@pytest.mark.parametrize("function", [subtract_mean, clip_at_quantile, np.cumsum, pd.Series.rank])
def test_a_function_that_is_not_row_wise_is_rejected_on_new_and_partitioned_data(data, function):
    context = {"f": function}
    assert_allclose(build_model_matrix("f(x)", data, context=context)["f(x)"], function(data.x))
    with pytest.raises(GLMError, match="depends on the other rows"):
        build_new_matrix(encode_data("f(x)", data, context=context).encoding, data)
    with pytest.raises(GLMError, match="depends on the other rows"):
        encode_data("f(x)", PartitionedSource([data[k : k + 1] for k in range(6)]), context=context)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I(ordered(g) > 'b')", [1, 0, 0, 1]),
        ("I(ordered(k) <= 2)", [0, 1, 1, 0]),
        ("codes(factor(g))", [2, 0, 1, 2]),
    ],
)
def test_a_function_gets_sorted_levels_for_any_row_order(formula, expected):
    rows = pd.DataFrame({"g": list("cabc"), "k": [10, 1, 2, 10]})
    context = {"codes": operator.attrgetter("cat.codes")}
    for source in (rows, PartitionedSource([rows[:1], rows[1:]])):
        assert build_model_matrix(formula, source, context=context).iloc[:, 1].tolist() == expected
    assert_allclose(
        build_new_matrix(encode_data(formula, rows, context=context).encoding, rows[:1]), [[1, expected[0]]]
    )


def test_a_user_function_cannot_modify_the_data(data):
    def double_in_place(v):
        v.iloc[:] = 2 * v
        return v

    assert build_model_matrix("f(x) + x", data, context={"f": double_in_place}).iloc[-1].tolist() == [
        1,
        12,
        6,
    ]


def test_array_arguments_are_rejected_for_partitioned_data(data):
    with pytest.raises(GLMError, match="read in parts"):
        encode_data("y ~ x", PartitionedSource([data]), weights=data.w)


def test_partitions_may_differ_in_levels_level_order_and_type():
    tables = [
        {"g": [None]},
        {"g": pd.Categorical(["c", "b"], ["c", "b"])},
        {"g": pd.Categorical(["a", "b", "c"])},
    ]
    assert build_model_matrix("g - 1", PartitionedSource(tables)).idxmax(axis=1).tolist() == [
        "gc",
        "gb",
        "ga",
        "gb",
        "gc",
    ]


def test_an_additional_column_is_evaluated_on_the_fitted_rows(data):
    rows = encode_rows("y ~ dose", data)
    assert list(evaluate_column("g", rows)) == list("acac")
    assert evaluate_column(data.w[::-1], rows).tolist() == [1, 1, 3, 2]


def test_too_many_columns_or_levels_are_rejected():
    ids = pd.DataFrame({"a": np.arange(30_000), "b": np.arange(30_000), "x": 1.0})
    assert len(encode_data("factor(a):x + x", ids).encoding.column_names) == 30_001
    for formula, term in [
        ("factor(a):factor(b)", r"factor\(a\):factor\(b\)"),
        ("factor(a) + factor(b)", r"factor\(b\)"),
    ]:
        with pytest.raises(DataError, match=f"term {term} has"):
            encode_data(formula, ids)
    for formula in ("C(a %% 96, poly)", "C(a %% 5000, sum, 1)"):
        with pytest.raises(DataError, match="at most"):
            encode_data(formula, ids)


def test_sum_contrasts_are_not_subject_to_the_dense_level_limit():
    rows = encode_data("C(a, sum)", {"a": np.arange(2600)}).encoding.terms[1][0].contrasts
    assert len(rows) == 2600 and rows[7][7] == sum(rows[7]) == 1 and set(rows[-1]) == {-1}


def test_two_thousand_terms_are_encoded():
    data = {f"x{k}": np.arange(3.0) for k in range(2000)}
    assert len(encode_data(" + ".join(data), data).encoding.column_names) == 2001


def iter_entries(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from iter_entries(tree[key])


def test_a_corrupt_encoding_loads_or_raises_glm_error(data):
    saved = dump_encoding(
        encode_data("y ~ ns(x, 2) + C(g, sum) + cut(w, 2) + poly(x, 2) + offset(log(w))", data).encoding
    )
    rng, rejected_count = random.Random(0), 0
    for _ in range(500):
        corrupt = copy.deepcopy(saved)
        tree, key = rng.choice(list(iter_entries(corrupt)))
        tree[key] = rng.choice([None, -1, 1e9, 10**9, "eval", [], {}, [[1]]])
        try:
            load_encoding(corrupt)
        except GLMError:
            rejected_count += 1
    assert rejected_count > 350


def build_random_call(rng, depth):
    atoms = [
        "x",
        "x",
        "g",
        "w",
        "dose",
        "day",
        "2",
        "3",
        "0",
        "-1",
        "0.5",
        "Inf",
        "NA",
        "TRUE",
        "'a'",
        "NULL",
        "c(1, 4)",
        "c()",
    ]
    if not depth or rng.random() < 0.3:
        return rng.choice(atoms)
    name = rng.choice(list(FUNCTIONS))
    if not name[0].isalpha():
        symbol = {"(": "+", "!": "& !"}.get(name, name)
        return f"({build_random_call(rng, depth - 1)} {symbol} {build_random_call(rng, depth - 1)})"
    arguments = [build_random_call(rng, depth - 1) for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))]
    if FUNCTIONS[name].settings and rng.random() < 0.4:
        arguments.append(f"{rng.choice(FUNCTIONS[name].settings)} = {rng.choice(atoms)}")
    return f"{name}({', '.join(arguments)})"


def test_a_random_call_round_trips_or_raises_glm_error(data):
    data["day"] = pd.date_range("2024-01-01", periods=6)
    rng, model_count = random.Random(1), 0
    for _ in range(3300):
        formula = f"I({build_random_call(rng, 3)})"
        try:
            result = encode_data(formula, data)
        except GLMError:
            continue
        model_count += 1
        expected = build_rows_matrix(result.encoding, collect_partitions(result)[0])
        loaded = load_encoding(dump_encoding(result.encoding))
        assert np.isfinite(expected).all(axis=None), formula
        assert_allclose(
            build_new_matrix(loaded, data.loc[expected.index[-1:]]),
            expected[-1:],
            atol=1e-12,
            err_msg=formula,
        )
    assert model_count > 400
