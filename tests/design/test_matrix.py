"""The coded storage gives the same three products as the dense matrix."""

import numpy as np
import pytest
from pytest import approx

from glmform import DataError
from glmform.design import (
    Factor,
    Numeric,
    StoredMatrix,
    assemble_gram,
    assemble_transposed_product,
    build_model_matrix,
    plan_layout,
    store_matrix,
)

ROWS = 700
X, SPLINE, WIDE = Numeric(0), Numeric(1, 3), Numeric(2, 6)
A, B, BIG = Factor(3, 3, omitted=0), Factor(4, 40, omitted=39), Factor(5, 150, omitted=0)
SUMMED = Factor(3, 3, contrasts=((1.0, 0.0), (0.0, 1.0), (-1.0, -1.0)))
MODELS = {
    "numbers": ((), (X,), (SPLINE,), (X, SPLINE)),
    "factors only": ((), (A,), (B,)),
    "no dense column": ((Factor(3, 3),), (B,)),
    "slopes": ((), (X,), (A,), (A, X), (SPLINE, A), (B, X)),
    "many numbers": ((), (WIDE,), (A,), (B,), (WIDE, A)),
    "contrasts": ((), (SUMMED,), (B,), (SUMMED, B), (SUMMED, SPLINE)),
    "absorbed": ((), (X,), (BIG,), (A,), (B,), (BIG, X)),
    "absorbed interaction": ((), (WIDE,), (A,), (BIG,), (A, BIG)),
    "number between factors": ((), (A, SPLINE, B)),
}


@pytest.fixture
def values():
    rng = np.random.default_rng(1)
    small_integers = rng.integers(-100, 100, ROWS).astype(np.int8)
    numbers = [(small_integers,), tuple(rng.normal(size=(3, ROWS))), tuple(rng.normal(size=(6, ROWS)))]
    return numbers + [rng.integers(0, levels, ROWS).astype(np.int16) for levels in (3, 40, 150)]


@pytest.fixture(params=[1, 2 * 10**5, 10**7], ids="planned for {} rows".format)
def planned_rows(request):
    return request.param


@pytest.mark.parametrize("terms", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("signed", [False, True])
def test_products_match_the_dense_matrix(terms, values, planned_rows, signed):
    layout, rng = plan_layout(terms, planned_rows), np.random.default_rng(2)
    directions = rng.normal(size=(layout.width, 2))
    plain = build_model_matrix(terms, values, ROWS)
    dense = np.hstack([plain, plain @ directions])
    matrix = store_matrix(layout, values, ROWS).materialize_block().append_columns(directions)
    coef, vector = rng.normal(size=dense.shape[1]), rng.normal(size=ROWS)
    weights = vector if signed else abs(vector)
    gram, expected = assemble_gram(layout, matrix.compute_gram(weights, signed)), dense.T * weights @ dense
    assert matrix.multiply_coefficients(coef) == approx(dense @ coef)
    assert assemble_transposed_product(layout, matrix.multiply_transposed(vector)) == approx(vector @ dense)
    np.testing.assert_allclose(
        gram.multiply_vectors(np.eye(len(coef))), expected, atol=1e-12 * abs(expected).max()
    )
    assert matrix.multiply_absolute(coef) == approx(abs(dense) @ abs(coef))
    np.testing.assert_allclose(matrix.select_sparse_rows(np.arange(5, 9)).toarray(), plain[5:9])


@pytest.mark.parametrize("terms", MODELS.values(), ids=MODELS)
def test_blocks_can_be_subset_and_stacked(terms, values, planned_rows):
    layout = plan_layout(terms, planned_rows)
    stored, coef = store_matrix(layout, values, ROWS), np.arange(layout.width, dtype=float)
    chunks = [stored.take(rows) for rows in (np.arange(3), np.arange(0), np.arange(10, 20))]
    expected = build_model_matrix(terms, values, ROWS)[np.r_[0:3, 10:20]] @ coef
    assert StoredMatrix.stack(chunks).materialize_block().multiply_coefficients(coef) == approx(expected)
    assert (
        assemble_gram(layout, chunks[1].materialize_block().compute_gram(np.empty(0))).get_diagonal().max()
        == 0
    )


def test_the_first_variable_of_a_term_varies_fastest():
    values = [np.array([0, 1, 1]), (np.array([2.0, 3, 4]), np.array([5.0, 6, 7]))]
    matrix = build_model_matrix([(Factor(0, 2), Numeric(1, 2))], values, 3)
    assert matrix.tolist() == [[2, 0, 5, 0], [0, 3, 0, 6], [0, 4, 0, 7]]


def test_a_cross_product_past_the_limit_is_refused():
    with pytest.raises(DataError, match="limit"):
        plan_layout(((), (Factor(0, 100_000, omitted=0),), (Factor(1, 5_000, omitted=0),)), 10**6)
