"""`cross_validate` equals refitting on each training set."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from partitioned import FORMULA, KINDS, assert_same, build_sorted_data, open_source, split_rows, write_parts
from validation_data import CLUSTERED, DATA, MODEL_CLASSES, REFERENCE, fit_model_class

from glmform import GLMError, SeparationWarning, cross_validate, glm


def test_fold_deviances_match_r_with_knots_learnt_again():
    table = cross_validate(glm("k ~ ns(x, 3) + g + offset(log(t))", DATA, "poisson"), "fold")
    assert table["fold"].tolist() == [1, 2, 3, 4]
    assert_allclose(table["deviance"], REFERENCE["fold_deviances"], rtol=1e-6)


def test_each_row_is_the_evaluation_of_a_refit():
    data = DATA.assign(x=DATA.x.where(DATA.index % 17 > 0))
    fit = glm("k ~ scale(x) + g", data, "negative_binomial", subset="t > 0.7", weights="t")
    frame = cross_validate(fit, "h").to_frame().set_index("fold")
    used = data[data.t > 0.7]
    for level in "uv":
        expected = fit.update(data=used[used.h != level]).evaluate(used[used.h == level]).to_frame()
        assert_allclose(frame.loc[[level], expected.columns], expected, rtol=1e-5)


def test_array_arguments_follow_their_rows():
    by_name = glm("k ~ x", DATA, "poisson", offset="log(t)", weights="fold")
    arrays = {"offset": np.log(DATA.t), "weights": DATA.fold.tolist(), "context": {"z": DATA.x.to_numpy()}}
    assert_same(cross_validate(glm("k ~ z", DATA, "poisson", **arrays), 3), cross_validate(by_name, 3))


def test_random_folds_are_seeded_and_stratified():
    fit = glm("b ~ .", DATA[["b", "x", "g"]], "binomial")
    table = cross_validate(fit, 5, 1)
    assert table["nobs"].tolist() == [80] * 5
    assert np.ptp(table["observed"]) <= 1
    assert_same(table, cross_validate(fit, 5, 1))
    assert not np.allclose(table["auc"], cross_validate(fit, 5, 2)["auc"])


def test_groups_stay_within_one_fold():
    data = CLUSTERED.assign(y=2.0**CLUSTERED.site / 20)
    totals = cross_validate(glm("y ~ x", data), 3, groups="site")["observed"].round().astype(int)
    assert np.bitwise_or.reduce(totals) == totals.sum() == 2**20 - 1
    assert (cross_validate(fit_model_class("gee"), 3)["nobs"] % 20 == 0).all()


@pytest.mark.parametrize("formula", ["k ~ x + g", "k ~ x | g"])
def test_an_unseen_level_is_reported(formula):
    data = DATA.assign(g=DATA.g.mask(DATA.index.isin([1, 5]), "rare"), k=DATA.k + 1)
    table = cross_validate(glm(formula, data, "poisson"), "fold")
    assert (table["omitted"].tolist(), table["nobs"].tolist()) == ([0, 2, 0, 0], [100, 98, 100, 100])
    assert "Fold 2 omits 2 rows: its training set lacks g = rare." in table.notes


def test_a_fold_without_any_prediction_has_nan_scores():
    data = DATA.assign(g=DATA.g.mask(DATA.fold == 3, "new"))
    frame = cross_validate(glm("k ~ g", data, "poisson"), "fold").to_frame()
    assert (frame.omitted.tolist(), frame.deviance.isna().tolist()) == ([0, 0, 100, 0], [0, 0, 1, 0])


def test_warnings_of_training_fits_name_their_folds():
    data = DATA.assign(k=DATA.k * ((DATA.g != "a") | (DATA.fold == 2)))
    with pytest.warns(SeparationWarning, match="fold 2"), pytest.warns(match="deviance is infinite"):
        table = cross_validate(glm("k ~ g", data, "poisson"), "fold")
    assert np.isinf(table["deviance"]).tolist() == [False, True, False, False]


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_every_model_class_holds_out_each_row_once(name):
    table = cross_validate(fit_model_class(name), 2)
    assert table["nobs"].sum() == 400
    assert np.isfinite(table["deviance"] + table["null_deviance"]).all()


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_sources_give_the_same_folds(kind, tmp_path):
    data = build_sorted_data(400)
    source = open_source(kind, write_parts(split_rows(data), tmp_path))
    fits = [glm(FORMULA, rows, "poisson") for rows in (source, data)]
    assert_same(*(cross_validate(fit, 2, groups="site" if kind == "dask" else None) for fit in fits), 1e-5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"folds": 1}, "folds must"),
        ({"folds": 401}, "exceeds"),
        ({"folds": "year"}, "year"),
        ({"folds": "g"}, "No held-out row"),
        ({"folds": "fold", "groups": "h"}, "needs a number of folds"),
        ({"groups": "partial"}, "missing in 1 "),
        ({"seed": -1}, "seed must"),
    ],
)
def test_bad_argument_is_named_in_the_error(arguments, message):
    fit = glm("k ~ g", DATA.assign(partial=DATA.fold.where(DATA.index > 0)), "poisson")
    with pytest.raises(GLMError, match=message):
        cross_validate(fit, **arguments)
