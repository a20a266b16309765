"""`evaluate` and `compute_lift` against pROC and against their definitions."""

from io import BytesIO

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from partitioned import KINDS, assert_same, build_sorted_data, open_source, split_rows, write_parts
from simulated import mixed_data
from validation_data import CLUSTERED, DATA, MODEL_CLASSES, REFERENCE, TEST, TRAIN, fit_model_class

from glmform import DataError, GLMError, SurveyDesign, Tweedie, glm, load
from glmform.inference.validation import scores

RATE_FORMULA = "k ~ g + h + offset(log(t))"


def assert_scores(row, expected):
    assert_allclose(row[list(expected)].astype(float), list(expected.values()), rtol=1e-6)


def reload_fit(fit):
    fit.save(file := BytesIO())
    return load(BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    ("case", "formula", "level"), [("continuous", "b ~ x + g", 0.95), ("tied", "b ~ g + h", 0.9)]
)
def test_binary_scores_match_r(case, formula, level):
    table = glm(formula, TRAIN, "binomial").evaluate(TEST, level=level)
    assert_scores(table.to_frame().iloc[0], REFERENCE[case])


def test_by_a_column_outside_the_model_matches_r():
    frame = glm("b ~ x + g", TRAIN, "binomial").evaluate(TEST, "h").to_frame().set_index("h")
    assert list(frame.index) == ["u", "v"]
    for level, expected in REFERENCE["by_h"].items():
        assert_scores(frame.loc[level], expected)


def test_each_group_equals_its_own_evaluation():
    fit = glm("k ~ x + offset(log(t))", TRAIN, "poisson")
    frame = fit.evaluate(TEST, ["g", "x > 0"]).to_frame()
    assert len(frame) == 6
    for _, row in frame.iterrows():
        rows = TEST[(TEST.g == row["g"]) & ((TEST.x > 0) == row["x > 0"])]
        assert_scores(row, fit.evaluate(rows).to_frame().iloc[0].to_dict())


def test_trials_and_frequencies_count_as_repeated_rows():
    columns = ["observed", "expected", "gini", "auc", "auc_lower", "brier", "calibration_slope"]
    expected = glm("b ~ g + h", DATA, "binomial").evaluate().to_frame()[columns]
    trials = DATA.groupby(["g", "h"]).b.agg(s="sum", n="size").reset_index()
    counts = DATA.groupby(["g", "h", "b"]).size().reset_index(name="n")
    for fit in (
        glm("cbind(s, n - s) ~ g + h", trials, "binomial"),
        glm("s / n ~ g + h", trials, "quasibinomial", weights="n"),
        glm("b ~ g + h", counts, "binomial", frequencies="n"),
    ):
        assert_allclose(fit.evaluate().to_frame()[columns], expected, rtol=1e-6)


def test_gini_orders_by_rate_and_weights_by_exposure():
    fit = glm(RATE_FORMULA, TRAIN, "poisson")
    totals = TEST.groupby(fit.predict(TEST.assign(t=1)).round(9))[["t", "k"]].sum()
    lorenz = np.vstack([[0, 0], totals.cumsum() / totals.sum()])
    row = fit.evaluate(TEST).to_frame().iloc[0]
    assert_scores(row, {"gini": 1 - 2 * np.trapezoid(lorenz[:, 1], lorenz[:, 0]), "exposure": TEST.t.sum()})
    as_rates = glm("k / t ~ g + h", TRAIN, "poisson", weights="t").evaluate(TEST).to_frame().iloc[0]
    assert_scores(as_rates, row[["gini", "observed", "expected", "deviance_explained"]].to_dict())


def test_undefined_scores_are_nan():
    fit = glm("b ~ x", TRAIN, "binomial")
    one_class = fit.evaluate(TEST, "b").to_frame()
    assert one_class[["auc", "auc_lower", "calibration_slope"]].isna().all(axis=None)
    separated = fit.evaluate(TEST.assign(b=TEST.x > 0)).to_frame().iloc[0]
    assert (separated.auc, np.isnan(separated.calibration_slope)) == (pytest.approx(1), True)
    constant = glm("b ~ 1", TRAIN, "binomial").evaluate(TEST).to_frame().iloc[0]
    assert (constant.auc, np.isnan(constant.calibration_slope)) == (pytest.approx(0.5), True)
    assert np.isnan(glm("x ~ g", TRAIN).evaluate(TEST)["gini"].item())


def test_lift_bins_have_equal_exposure_and_keep_ties_together():
    fit = glm("k ~ x + offset(log(t))", TRAIN, "poisson")
    lift = fit.compute_lift(TEST, 5).to_frame()
    ordered = TEST.assign(mean=fit.predict(TEST)).sort_values("x")
    bins = ((ordered.t.cumsum() - ordered.t / 2) / ordered.t.sum() * 5).astype(int)
    assert_allclose(
        lift[["exposure", "observed", "expected"]], ordered.groupby(bins)[["t", "k", "mean"]].sum()
    )
    assert_allclose(lift.lift, lift.observed / lift.exposure / (TEST.k.sum() / TEST.t.sum()))
    tied = glm("k ~ g + offset(log(t))", TRAIN, "poisson").compute_lift(TEST)
    assert_allclose(np.sort(tied["exposure"]), np.sort(TEST.groupby("g").t.sum()))


def test_unseen_levels_raise_unless_they_are_omitted():
    fit, new = glm("k ~ x + g", TRAIN, "poisson"), TEST.assign(g=TEST.g.where(TEST.x < 1, "new"))
    with pytest.raises(DataError, match="new"):
        fit.evaluate(new)
    table = fit.evaluate(new, weights=new.t.to_numpy(), unseen="omit")
    assert_same(table, fit.evaluate(TEST[TEST.x < 1], weights="t"))
    assert f"no valid mean: {(TEST.x >= 1).sum()}." in " ".join(table.notes)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", Tweedie(1.5), "gaussian"])
def test_a_loaded_model_evaluates_as_the_fit_does(family):
    fit = glm(RATE_FORMULA, TRAIN, family)
    table = reload_fit(fit).evaluate(TEST, "fold")
    assert table.to_frame().notna().all(axis=None)
    assert_same(table, fit.evaluate(TEST, "fold"))


@pytest.mark.parametrize("name", MODEL_CLASSES)
def test_every_model_class_scores_its_own_predictions(name):
    fit = fit_model_class(name)
    table = fit.evaluate(CLUSTERED)
    assert_same(fit.evaluate(), table)
    assert_same(reload_fit(fit).evaluate(CLUSTERED), table)
    assert table["deviance"].item() < table["null_deviance"].item()
    if name not in ("gee", "mixed"):
        assert_scores(
            table.to_frame().iloc[0], {"deviance": fit.deviance, "null_deviance": fit.null_deviance}
        )
    if name in ("ordinal", "multinomial"):
        errors = pd.get_dummies(CLUSTERED.k.clip(upper=2)).to_numpy() - fit.predict().to_numpy()
        assert table["brier"].item() == pytest.approx((errors**2).sum(axis=1).mean())
    elif name != "survey":
        assert table["expected"].item() == pytest.approx(fit.predict().sum())


def test_null_model_of_several_predictors_keeps_their_offsets():
    null = glm("k ~ offset(log(t))", CLUSTERED, "poisson", zero_inflation="~ offset(log(t))")
    assert fit_model_class("zero_inflated").evaluate()["null_deviance"].item() == pytest.approx(
        null.evaluate()["deviance"].item()
    )


def test_a_survey_fit_weights_new_rows_by_the_design():
    fit = glm("b ~ x", TRAIN, "binomial", design=SurveyDesign("t"))
    row = fit.evaluate(TEST).to_frame().iloc[0]
    assert_scores(row, {"nobs": 200, "brier": np.average((TEST.b - fit.predict(TEST)) ** 2, weights=TEST.t)})
    assert np.isnan(row.auc_lower)


@pytest.mark.parametrize("kind", KINDS)
def test_lazy_sources_give_the_same_tables(kind, tmp_path):
    data = build_sorted_data()
    source = open_source(kind, write_parts(split_rows(data), tmp_path))
    fit, lazy = (glm("b ~ x + z + g", rows, "binomial", weights="w") for rows in (data, source))
    assert_same(fit.evaluate(source, "site"), fit.evaluate(data, "site"))
    assert_same(lazy.evaluate(by="site"), fit.evaluate(data, "site"), 1e-5)
    assert_same(fit.compute_lift(source), fit.compute_lift(data))


def test_a_bounded_ranking_changes_the_scores_negligibly(monkeypatch):
    data = mixed_data(150_000)
    fit = glm("binary ~ x + z", data, "binomial")
    exact = fit.evaluate(data, "a")
    monkeypatch.setattr(scores, "MAX_ENTRY_COUNT_IN_MEMORY", 20_000)
    bounded = fit.evaluate(data, "a")
    assert "ranked as ties" in " ".join(bounded.notes)
    assert_same(bounded, exact, 1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.evaluate(TEST, "hh"), "hh"),
        (lambda fit: fit.evaluate(TEST.assign(h=None), "h"), "'h' is missing"),
        (lambda fit: fit.evaluate(TEST, level=95), "between 0 and 1"),
        (lambda fit: fit.evaluate(TEST, unseen="nan"), "unseen must"),
        (lambda fit: fit.evaluate(weights="t"), "newdata"),
        (lambda fit: fit.compute_lift(TEST, 1), "bins must"),
        (lambda fit: reload_fit(fit).evaluate(), "needs the rows"),
        (lambda fit: fit.update("b ~ x + strata(fold)").evaluate(TEST), "needs fitted means"),
        (lambda _: fit_model_class("ordinal").compute_lift(), "numeric response"),
    ],
)
def test_bad_argument_is_named_in_the_error(call, message):
    with pytest.raises(GLMError, match=message):
        call(glm("b ~ x", TRAIN, "binomial"))
