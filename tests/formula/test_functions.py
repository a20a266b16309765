"""Each function's columns and names against R: in memory, partitioned, on one new row and after saving."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from encoded import (
    PartitionedSource,
    build_model_matrix,
    build_new_matrix,
    dump_encoding,
    encode_data,
    load_encoding,
)
from numpy.testing import assert_allclose

from glmform.formula.evaluation import quantiles

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "functions.json").read_text("utf-8"))
for_each_case = pytest.mark.parametrize("case", REFERENCE["cases"], ids=lambda case: case["side"][:50])


@pytest.fixture(scope="module")
def data():
    table = pd.DataFrame(REFERENCE["data"])
    return table.assign(
        f=pd.Categorical(table.g, ["c", "none", "b", "Ab"]), r=pd.Categorical(table.g, ["c", "b", "Ab"], True)
    )


def assert_matches_r(actual, case):
    assert list(actual.columns) == case["names"]
    assert list(actual.index) == case["rows"]
    assert_allclose(actual, case["matrix"], rtol=1e-9, atol=1e-10)


@for_each_case
def test_in_memory_model_matrix_matches_r(case, data):
    assert_matches_r(build_model_matrix(case["side"], data, contrasts=case.get("contrasts")), case)


@for_each_case
def test_partitioned_model_matrix_matches_r(case, data):
    partitions = PartitionedSource([data[:0], data[:2], data[2:3], data[3:9], data[9:9], data[9:]])
    assert_matches_r(build_model_matrix(case["side"], partitions, contrasts=case.get("contrasts")), case)


@for_each_case
def test_a_loaded_encoding_encodes_single_rows_as_fitted(case, data):
    fitted = encode_data(case["side"], data, contrasts=case.get("contrasts")).encoding
    loaded = load_encoding(dump_encoding(fitted))
    assert (loaded.formula, loaded.column_names) == (fitted.formula, fitted.column_names)
    for row, expected in zip(case["rows"][::3], case["matrix"][::3], strict=True):
        assert_allclose(build_new_matrix(loaded, data.loc[row].to_dict()), [expected], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize(
    "case", [case for case in REFERENCE["cases"] if "new" in case], ids=lambda case: case["side"]
)
def test_bases_extrapolate_as_in_r(case, data):
    assert_allclose(
        build_new_matrix(encode_data(case["side"], data).encoding, REFERENCE["new"]),
        case["new"],
        rtol=1e-9,
        atol=1e-9,
    )


def test_text_sorts_as_in_an_english_locale():
    assert (
        list(encode_data("g", {"g": sorted(REFERENCE["sorted"])}).encoding.variables[0].levels)
        == REFERENCE["sorted"]
    )


@pytest.mark.parametrize(
    ("python", "r"),
    [
        ("np.log(x) + numpy.exp(z) + I(x**2) + np.power(x, 3)", "log(x) + exp(z) + I(x^2) + I(x^3)"),
        ("C(k) + C(g, Treatment('b')) + C(h, Sum)", "factor(k) + relevel(g, 'b') + C(h, contr.sum)"),
        ("C(k, Treatment(reference=5)) + C(g, Treatment(1))", "relevel(k, '5') + relevel(g, 2)"),
        ("C(g, contrast=Sum) + C(h, Sum, ['v', 'u'])", "C(g, sum) + C(factor(h, c('v', 'u')), sum)"),
        ("np.clip(x, 2, 4) + np.arcsinh(z)", "pmin(pmax(x, 2), 4) + asinh(z)"),
        ("standardize(x, ddof=1)", "scale(x)"),
        ("if_else(z > 0, x, 0)", "ifelse(z > 0, x, 0)"),
        ("bs(x, df=4, lower_bound=0, upper_bound=20)", "bs(x, 4, Boundary.knots = c(0, 20))"),
        ("C(g, levels=['c', 'b', 'Ab'])", "factor(g, c('c', 'b', 'Ab'))"),
        ("Q('x') + center(z) + np.where(z > 0, x, 0)", "x + scale(z, scale = FALSE) + ifelse(z > 0, x, 0)"),
        ("standardize(x) + I(gap - np.mean(gap))", "I((x - mean(x)) / np.std(x)) + center(gap)"),
        (
            "bs(x, df=5, include_intercept=True) + poly(z, 2, raw=True)",
            "bs(x, 5, intercept = T) + z + I(z^2)",
        ),
    ],
)
def test_python_spellings_equal_their_r_forms(python, r, data):
    assert_allclose(build_model_matrix(python, data), build_model_matrix(r, data), atol=1e-12)


@pytest.mark.parametrize("kind", ["normal", "ties", "close", "wide"])
def test_partitioned_quantiles_are_exact_with_few_bins(kind, monkeypatch):
    monkeypatch.setattr(quantiles, "MAX_BIN_COUNT", 16)
    rng = np.random.default_rng(3)
    z = rng.normal(size=3001)
    x = {
        "normal": z,
        "ties": z.round(),
        "close": 1 + z * 1e-14,
        "wide": z * 10.0 ** rng.integers(-200, 200, 3001),
    }[kind]
    partitions = PartitionedSource([{"x": partition} for partition in np.array_split(np.sort(x), 7)])
    actual = build_model_matrix("I(0 * x + quantile(x, 0.1)) + I(0 * x + median(x)) - 1", partitions).iloc[0]
    assert actual.tolist() == np.sort(x)[[300, 1500]].tolist()


def test_functions_share_their_passes(data):
    partitions = PartitionedSource([data[:7], data[7:]])
    encode_data("z ~ ns(x, 3) + scale(z) + relevel(g, 'b') + cut(x, 2) + factor(k)", partitions)
    assert len(partitions.passes) == 2


def test_results_do_not_depend_on_threads_or_chunks():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=70_000), "g": np.sort(rng.choice(list("abc"), 70_000))})
    table.loc[::9, "x"] = np.nan
    side = "ns(x, 3) + poly(x, 3) + g"
    actual = build_model_matrix(side, table, threads=2)
    assert actual.equals(build_model_matrix(side, table))
    assert_allclose(actual.iloc[:, 4:7].T @ actual.iloc[:, 4:7], np.eye(3), atol=1e-10)
    assert_allclose(build_new_matrix(encode_data(side, table).encoding, table.tail(3)), actual.tail(3))


def test_polynomial_contrasts_stay_orthonormal_at_the_highest_degree():
    basis = build_model_matrix("ordered(k)", {"k": np.arange(95)}).to_numpy()[:, 1:]
    assert_allclose(basis.T @ basis, np.eye(94), rtol=0, atol=5e-15)


def test_orthogonal_polynomials_are_accurate_far_from_zero():
    x = np.arange(21.0)
    assert_allclose(
        build_model_matrix("poly(x, 4)", {"x": x + 1e12}),
        build_model_matrix("poly(x, 4)", {"x": x}),
        rtol=0,
        atol=1e-13,
    )
