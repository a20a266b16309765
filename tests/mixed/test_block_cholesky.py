import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from glmform.linalg import elimination_plan
from glmform.linalg.block_cholesky import BlockCholesky
from glmform.linalg.block_matrix import BlockMatrix, BlockPattern
from glmform.linalg.elimination_plan import EliminationPlan

ROW_COUNT = 400
RNG = np.random.default_rng(0)
PUPIL = np.arange(ROW_COUNT) // 2
CROSSED, SMALL = RNG.permutation(ROW_COUNT) % 45, RNG.permutation(ROW_COUNT) % 4
DESIGNS = {
    "single": ([PUPIL], [3], 1),
    "crossed": ([CROSSED, PUPIL, SMALL], [2, 2, 1], 1),
    "nested": ([PUPIL // 9, PUPIL, PUPIL // 3], [1, 2, 2], 3),
    "nested_and_crossed": ([PUPIL, CROSSED, PUPIL // 3, SMALL], [1, 1, 2, 2], 2),
    "no_factors": ([], [], 0),
}


def extract_blocks(pattern, dense):
    starts, size = [part.start for part in pattern.slices], pattern.size
    blocks = {pair: dense[pattern.compute_indices(pair, starts)] for pair in pattern.pairs}
    return BlockMatrix(pattern, blocks, dense[:size, size:], dense[size:, size:])


def build_matrix(codes, widths, dense_count):
    rng = np.random.default_rng(1)
    cells = {
        (a, b): tuple(np.unique([codes[a], codes[b]], axis=1))
        for a, b in itertools.combinations(range(len(codes)), 2)
    }
    pattern = BlockPattern(tuple(int(code.max()) + 1 for code in codes), tuple(widths), cells)
    columns = [
        np.eye(code.max() + 1)[code] * rng.normal(size=(ROW_COUNT, 1))
        for code, width in zip(codes, widths, strict=True)
        for _ in range(width)
    ]
    design = np.hstack([*columns, rng.normal(size=(ROW_COUNT, dense_count))])
    return pattern, design.T @ design + np.eye(design.shape[1])


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("dense_count", [0, 3])
@pytest.mark.parametrize("name", DESIGNS)
def test_factorization_agrees_with_dense_linear_algebra(name, dense_count, is_chunked, monkeypatch):
    if is_chunked:
        monkeypatch.setattr(elimination_plan, "MAX_CHUNK_PRODUCTS", 50)
        monkeypatch.setattr(elimination_plan, "MAX_STORED_PRODUCTS", 0)
    codes, widths, stage_count = DESIGNS[name]
    pattern, dense = build_matrix(codes, widths, dense_count)
    plan, matrix = EliminationPlan(pattern, dense_count), extract_blocks(pattern, dense)
    factorization = BlockCholesky(plan, matrix)
    vectors = np.random.default_rng(2).normal(size=(len(dense), 2))

    assert len(plan.stages) == stage_count
    assert factorization.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    assert_allclose(matrix.multiply(vectors), dense @ vectors, atol=1e-10)
    assert_allclose(dense @ factorization.solve(vectors), vectors, atol=1e-10)
    actual, expected = factorization.compute_selected_inverse(), extract_blocks(pattern, np.linalg.inv(dense))
    for pair in pattern.pairs:
        assert_allclose(actual.blocks[pair], expected.blocks[pair], atol=1e-12)
    assert_allclose(actual.border, expected.border, atol=1e-12)
    assert_allclose(actual.corner, expected.corner, atol=1e-12)


@pytest.mark.parametrize("index", [0, -1])
def test_indefinite_matrix_raises(index):
    pattern, dense = build_matrix([PUPIL], [1], 2)
    dense[index, index] = -1
    with pytest.raises(np.linalg.LinAlgError):
        BlockCholesky(EliminationPlan(pattern, 2), extract_blocks(pattern, dense))
