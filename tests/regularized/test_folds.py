"""The assignment of rows to cross-validation folds."""

import numpy as np
import pandas as pd
import pytest

from glmform import GLMError, glm
from glmform.formula import Grouping
from glmform.models.folds import build_folds

SITE = Grouping("site", (1,))


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=203), "site": np.arange(203) // 7, "y": 0})
    frame.loc[[20, 150], "y"] = 1
    return frame


def assign_folds(data, *arguments, weights=None):
    model = glm("y ~ x + site", data, weights=weights)._model
    return np.concatenate(model.rows.collect_results(build_folds(model, *arguments).compute_folds))


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_balanced_and_split_a_rare_event(data, seed):
    folds = assign_folds(data, 5, seed)
    assert np.ptp(np.bincount(folds)) == 1
    assert folds[20] != folds[150]


def test_seed_determines_the_folds(data):
    assert (assign_folds(data, 5, 1) == assign_folds(data, 5, 1)).all()
    assert pd.crosstab(assign_folds(data, 5, 1), assign_folds(data, 5, 2)).gt(0).sum().min() > 1


def test_partitions_do_not_change_the_folds(data, tmp_path):
    for index, start in enumerate(range(0, 203, 60)):
        data[start : start + 60].to_parquet(tmp_path / f"{index}.parquet")
    assert (assign_folds(str(tmp_path), 4) == assign_folds(data, 4)).all()


@pytest.mark.parametrize("seed", range(10))
def test_clusters_stay_whole_and_split_a_rare_event(data, seed):
    folds = assign_folds(data, 3, seed, SITE)
    assert (pd.Series(folds).groupby(data.site).nunique() == 1).all()
    assert folds[20] != folds[150]


def test_each_value_of_a_column_is_one_fold(data):
    assert (assign_folds(data, SITE) == data.site).all()


def test_rows_of_zero_weight_are_in_no_fold(data):
    weights = (data.site > 0).astype(float)
    assert (assign_folds(data, SITE, weights=weights) == data.site - 1).all()
    assert ((assign_folds(data, 5, weights=weights) < 0) == (weights == 0)).all()


@pytest.mark.parametrize("arguments", [(204,), (30, 0, SITE), (1,), (2.5,)])
def test_invalid_fold_count_names_the_argument(data, arguments):
    with pytest.raises(GLMError, match="folds"):
        assign_folds(data, *arguments)
