"""Frequencies give the encoding of the repeated rows: their means, knots, bases and levels."""

import numpy as np
import pandas as pd
import pytest
from encoded import PartitionedSource, build_model_matrix, encode_data
from numpy.testing import assert_allclose

from glmform import DataError, GLMError, anova, glm


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(5)
    table = pd.DataFrame({"x": rng.gamma(3, size=40), "z": rng.normal(size=40).round(1)})
    table = table.assign(g=list("abcd") * 10, n=rng.integers(0, 6, 40), y=rng.poisson(4, 40))
    table.loc[table.g == "a", ["n", "x"]] = 0, -50.0  # Rows of frequency 0 may hold any value.
    return table.assign(dose=table.z.where(table.index % 5 > 0))


def repeat_rows(table):
    return table.loc[table.index.repeat(table.n)]


@pytest.mark.parametrize("is_partitioned", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "g * z + log(x)",
        "I(x - mean(x)) + I(x / sd(x)) + I(x / var(x)) + I(x - min(x)) + I(x - median(x))",
        "I(x - quantile(z, 0.37)) + cut(x, 3) + cut(z, quantile(z), include.lowest = TRUE)",
        "scale(x) + scale(cbind(x, dose)) + standardize(z)",
        "poly(x, 3) + poly(x, z, degree = 2) + poly(dose, 2)",
        "ns(x, 4) + bs(dose, 5) + ns(z, 3, Boundary.knots = c(-1, 1))",
        "factor(g, labels = c('p', 'q', 'r')) + as.numeric(factor(g)) + relevel(g, 2) + C(g, contr.sum(3))",
    ],
)
def test_the_matrix_is_that_of_the_repeated_rows(data, formula, is_partitioned):
    source = PartitionedSource([data[:1], data[1:1], data[1:17], data[17:]]) if is_partitioned else data
    actual = build_model_matrix(formula, source, frequencies="n", subset="z < quantile(z, 0.9)")
    expected = build_model_matrix(formula, repeat_rows(data), subset="z < quantile(z, 0.9)")
    expected = expected[~expected.index.duplicated()]
    assert list(actual.columns) == list(expected.columns) and actual.index.equals(expected.index)
    assert_allclose(actual, expected, atol=1e-10)


@pytest.mark.parametrize("convert", [lambda n: "n", lambda n: n[::-1], lambda n: n.to_numpy(float)])
def test_the_fit_is_that_of_the_repeated_rows(data, convert):
    formula = "y ~ g + ns(dose, 2)"
    weighted, plain = (
        glm(formula, data, "poisson", frequencies=convert(data.n)),
        glm(formula, repeat_rows(data), "poisson"),
    )
    pd.testing.assert_series_equal(weighted.coef, plain.coef)
    pd.testing.assert_frame_equal(anova(weighted).to_frame(), anova(plain).to_frame())
    deleted = f"({data.n[data.dose.isna()].sum()} observations deleted"
    assert deleted in str(weighted.summary()) and deleted in str(plain.summary())


def test_a_table_of_counts_may_have_one_row_for_each_code():
    table = {"code": list("12345678"), "n": [9] * 8}
    assert len(encode_data("code", table, frequencies="n").encoding.column_names) == 8


def test_a_function_that_is_not_row_wise_is_rejected(data):
    with pytest.raises(GLMError, match="rows with frequencies"):
        encode_data("f(x)", data, frequencies="n", context={"f": lambda x: x - x.mean()})


@pytest.mark.parametrize(
    ("frequencies", "message"),
    [("0 * n", "frequency of zero"), ("-n", "negative"), ("n / 7", "whole"), ("g", "Numbers are needed")],
)
def test_invalid_frequencies_are_reported_after_transforms_are_fitted(data, frequencies, message):
    with pytest.raises(DataError, match=message):
        glm("y ~ z" if frequencies == "0 * n" else "y ~ ns(z, 2)", data, frequencies=frequencies)
