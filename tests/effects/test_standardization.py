"""Average predictions, their comparisons, stated changes, contrasts and totals."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from effects_data import DATA
from pytest import approx

from glmform import DataError, GLMError, GLMWarning, SeparationWarning, glm, load

EXPECTED = json.loads((Path(__file__).parents[1] / "reference" / "standardization.json").read_text())
STANDARD = pd.DataFrame({"z": [-1, 0, 1], "x": [2, 4, 8], "h": ["u", "v", "v"], "size": [50, 30, 20]})
LOGIT = glm("b ~ g * z + h + log(x)", DATA, "binomial")
RATE = glm("y ~ g + h * x + offset(log(pop))", DATA, "poisson")
CALLS = {
    "overall": lambda: LOGIT.average_predictions(),
    "by_level": lambda: LOGIT.average_predictions("g"),
    "weighted": lambda: RATE.average_predictions("g", weights="trials"),
    "observed_groups": lambda: RATE.average_predictions(by="h"),
    "within_groups": lambda: LOGIT.average_predictions("h", by="cell"),
    "at_values": lambda: RATE.average_predictions(at={"x": [2, 6], "pop": 100}),
    "standard_population": lambda: LOGIT.average_predictions("g", weights="size", newdata=STANDARD),
    "robust": lambda: RATE.robust("HC3").average_predictions("g"),
    "differences": lambda: LOGIT.average_predictions("g").pairs("none", reference="a"),
    "ratios": lambda: LOGIT.average_predictions("g").pairs("none", reference="a", scale="ratio"),
    "odds_ratios": lambda: LOGIT.average_predictions("g").pairs("none", reference="a", scale="odds_ratio"),
    "slopes_by": lambda: LOGIT.marginal_effects("z", by="g"),
    "slopes_at": lambda: RATE.marginal_effects("x", at={"h": ["u", "v"]}),
    "slopes_weighted": lambda: LOGIT.marginal_effects("x", weights=DATA.trials),
    "between_values": lambda: LOGIT.marginal_effects({"x": [2, 7]}),
    "increase": lambda: RATE.marginal_effects({"x": 1.5}),
    "between_levels": lambda: LOGIT.marginal_effects({"g": ["d", "b"]}),
    "reversed": lambda: RATE.emmeans("g").pairs("none", reverse=True),
    "benjamini_hochberg": lambda: RATE.emmeans("g").pairs("bh"),
    "response_differences": lambda: LOGIT.emmeans("g").pairs("holm", reference="b", scale="difference"),
    "risk_ratios": lambda: LOGIT.emmeans("g").pairs("none", reference="a", scale="ratio"),
    "linear_contrast": lambda: RATE.estimate_contrast("gb - 2 * gc + hv:x"),
    "nonlinear_contrast": lambda: RATE.estimate_contrast("exp((Intercept) + x) / (1 + gd^2)"),
}


@pytest.mark.parametrize("name", CALLS)
def test_results_match_r(name):
    table = CALLS[name]()
    for column, expected in EXPECTED[name].items():
        np.testing.assert_allclose(table[column], expected, rtol=1e-5, atol=1e-9, err_msg=column)


def test_dunnett_is_the_default_with_a_reference_and_matches_the_multivariate_t():
    table = glm("cost ~ g + x + h", DATA).emmeans("g").pairs(reference="c")
    assert table["contrast"].tolist() == ["a - c", "b - c", "d - c"]
    for column, expected in EXPECTED["dunnett"].items():
        # R integrates by simulation, to an absolute error of 0.001.
        np.testing.assert_allclose(table[column], expected, atol=3e-3, err_msg=column)


def test_a_reference_for_several_variables_is_a_list_or_a_dict():
    means = RATE.average_predictions(["g", "h"])
    table = means.pairs("none", reference=["b", "v"], reverse=True)
    assert table["estimate"].tolist() == approx((means["estimate"][5] - means["estimate"].drop(5)).tolist())
    assert str(means.pairs("none", reference={"h": "v", "g": "b"}, reverse=True)) == str(table)


def test_by_the_treatment_itself_gives_the_effect_on_the_treated():
    treated = DATA[DATA.h == "v"]
    expected = (LOGIT.predict(treated) - LOGIT.predict(treated.assign(h="u"))).mean()
    table = LOGIT.average_predictions("h", by="h").pairs(reference="u").to_frame()
    assert table.set_index("h_observed").estimate["v"] == approx(expected)


def test_subgroups_of_a_model_with_a_large_factor_equal_separate_averages():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"f": rng.integers(0, 200, 40_000), "x": rng.normal(size=40_000)})
    data = data.assign(k=rng.integers(0, 3, 40_000), y=rng.poisson(2, 40_000))
    fit = glm("y ~ factor(f) * x", data, "poisson")
    actual = fit.marginal_effects("x", by="k").to_frame()
    expected = pd.concat(fit.marginal_effects("x", newdata=rows).to_frame() for _, rows in data.groupby("k"))
    np.testing.assert_allclose(actual[["estimate", "se"]], expected[["estimate", "se"]], rtol=1e-9)


@pytest.mark.parametrize("source_kind", ["parquet", "dask"])
def test_partitioned_data_gives_the_results_in_memory(source_kind, tmp_path):
    data = DATA.sort_values("town", ascending=False, ignore_index=True)
    for index in range(3):
        data[30 * index : 30 * index + 30].to_parquet(tmp_path / f"{index}.parquet")
    source = tmp_path if source_kind == "parquet" else dd.from_pandas(data, npartitions=3)

    def compute_tables(rows):
        fit = glm("y ~ g + h * x + offset(log(pop))", rows, "poisson")
        return [
            fit.average_predictions("h", by=["town", "z > mean(z)"], weights="w"),
            fit.average_predictions("g", newdata=rows, weights="w / trials"),
            fit.marginal_effects(by="k", weights="trials"),
            fit.predict_total(rows, by="town"),
        ]

    for actual, expected in zip(compute_tables(source), compute_tables(data), strict=True):
        pd.testing.assert_frame_equal(actual.to_frame(), expected.to_frame(), rtol=1e-7)


def test_a_loaded_model_standardizes_over_new_data(tmp_path):
    LOGIT.save(tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert str(loaded.average_predictions("g", newdata=STANDARD)) == str(
        LOGIT.average_predictions("g", newdata=STANDARD)
    )
    assert str(loaded.predict_total(DATA)) == str(LOGIT.predict_total(DATA))
    with pytest.raises(GLMError):
        loaded.average_predictions("g")


def test_the_note_says_how_the_rows_were_weighted():
    fit = glm("cost ~ x", DATA, weights="trials", frequencies="w")
    assert "weighted by their frequencies. Prior weights" in fit.marginal_effects().notes[0]
    assert "their frequencies times trials." in fit.marginal_effects(weights="trials").notes[0]
    assert "with equal weights" in LOGIT.marginal_effects().notes[0]


def test_limits_of_a_rare_risk_stay_above_zero():
    fit = glm("y ~ g", {"y": [1] + [0] * 19 + [0, 1] * 10, "g": ["a"] * 20 + ["b"] * 20}, "binomial")
    assert fit.average_predictions("g")["lower"][0] == 0


def test_a_mean_outside_the_range_is_nan_with_a_warning():
    fit = glm("y ~ x", {"x": np.arange(8.0), "y": [1, 1.5, 1.1, 2.2, 1.6, 4, 2.5, 9]}, "gamma")
    for method in (fit.emmeans, fit.average_predictions):
        with pytest.warns(GLMWarning, match="outside"):
            table = method("x", at={"x": [7, 20]}).to_frame()
        assert table.estimate.isna().tolist() == [False, True] and table.lower[0] >= 0
    with pytest.warns(GLMWarning, match="outside"):
        assert fit.marginal_effects({"x": 5})["estimate"].isna().all()


def test_a_separated_level_has_a_limiting_average_without_an_error():
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g + x", DATA.assign(y=DATA.y * (DATA.g != "d")), "poisson")
    means = fit.average_predictions("g")
    assert means["estimate"][3] == 0 and means["se"].isna().tolist() == [False, False, False, True]
    assert means.pairs(reference="a", scale="ratio")["p"].isna().tolist() == [False, False, True]


def test_a_reserve_has_the_estimation_and_process_errors_of_the_chain_ladder():
    cells = pd.DataFrame([(i, j) for i in range(5) for j in range(5)], columns=["origin", "lag"])
    cells["y"] = np.random.default_rng(2).gamma(20, 5 * 0.6**cells.lag)
    past, future = cells[cells.origin + cells.lag < 5], cells[cells.origin + cells.lag >= 5]
    fit = glm("y ~ factor(origin) + factor(lag)", past, "quasipoisson")
    means = fit.predict(future).to_numpy()
    gradient = means @ glm(fit.formula, cells).model_matrix().loc[future.index].to_numpy()
    variance = gradient @ fit.vcov.to_numpy() @ gradient
    row = fit.predict_total(future).to_frame().iloc[0]
    assert [row.estimate, row.se**2, row.process_se**2] == approx(
        [means.sum(), variance, fit.dispersion * means.sum()]
    )
    assert row.prediction_se**2 == approx(variance + fit.dispersion * means.sum())


def test_weights_turn_a_total_of_probabilities_into_successes():
    fit = glm("cbind(s, trials - s) ~ g + x", DATA, "binomial")
    table, p = fit.predict_total(DATA, "g", weights="trials"), fit.fitted
    assert table["estimate"].tolist() == approx(DATA.groupby("g").s.sum().tolist())
    assert (table["process_se"] ** 2).tolist() == approx(
        (DATA.trials * p * (1 - p)).groupby(DATA.g).sum().tolist()
    )


def test_a_total_takes_the_offset_of_a_fit_that_had_an_array():
    fit = glm("y ~ g", DATA, "poisson", offset=np.log(DATA["pop"]))
    assert fit.predict_total(DATA, offset="log(pop)")["estimate"][0] == approx(DATA.y.sum())


def test_contrasts_read_names_that_contain_operators():
    fit = glm("y ~ I(x - 1) + cut(z, c(-9, 0, 9)) + `a b`", DATA.assign(**{"a b": DATA.b}), "poisson")
    table = fit.estimate_contrast({"sum": " + ".join(fit.coef.index), "equation": "I(x-1) = 2"})
    assert table["contrast"].tolist() == ["sum", "equation"]
    assert table["estimate"].tolist() == approx([fit.coef.sum(), fit.coef.iloc[1] - 2])


def test_a_contrast_never_runs_code(tmp_path):
    with pytest.raises(GLMError):
        RATE.estimate_contrast(f"gb + open('{tmp_path / 'created'}', 'w')")
    assert not (tmp_path / "created").exists()


def test_a_name_that_two_coefficients_share_is_ambiguous_in_a_contrast():
    fit = glm("y ~ g + gb", DATA.assign(gb=DATA.x), "poisson")
    with pytest.raises(GLMError, match="'gb' names 2"):
        fit.estimate_contrast("gb - gc")
    assert fit.ratios()["estimate"].iloc[[1, 4]].tolist() == approx(np.exp(fit.coef["gb"]).tolist())


def test_a_function_of_the_whole_column_is_not_evaluated_at_other_values():
    fit = glm("y ~ f(x)", DATA, "poisson", context={"f": lambda x: x - x.mean()})
    for call in (fit.marginal_effects, lambda: fit.emmeans([]), lambda: fit.marginal_effects({"x": 1})):
        with pytest.raises(GLMError, match="other rows"):
            call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: RATE.average_predictions("x"), "give its values"),
        (lambda: RATE.average_predictions({"x": [1, 2]}), "not a dict"),
        (lambda: RATE.emmeans({"x": [1, 2]}), "not a dict"),
        (lambda: RATE.emmeans("g", by={"h": "u"}), "not a dict"),
        (lambda: RATE.average_predictions(by={"h": "u"}), "not a dict"),
        (lambda: RATE.average_predictions(by="region"), "region"),
        (lambda: RATE.average_predictions(by=[1]), "by takes"),
        (lambda: RATE.average_predictions(weights="z"), "negative"),
        (lambda: RATE.average_predictions(weights=0), "positive weight"),
        (lambda: RATE.average_predictions().pairs(), "two or more"),
        (lambda: RATE.average_predictions("g").pairs(reference="q"), "not among"),
        (lambda: RATE.average_predictions("g").pairs(reference=["a", "b"]), "one value"),
        (lambda: RATE.average_predictions("g").pairs("dunnett"), "reference="),
        (lambda: RATE.average_predictions("g").pairs(scale="odds_ratio"), "probabilities"),
        (lambda: RATE.emmeans("g", type="link").pairs(scale="ratio"), "type='response'"),
        (lambda: glm("I(z - 9) ~ g", DATA).emmeans("g").pairs(scale="ratio"), "positive"),
        (lambda: RATE.marginal_effects({"x": [1, 2, 3]}), "two values"),
        (lambda: RATE.marginal_effects({"x": "sd"}), "two values"),
        (lambda: RATE.marginal_effects({"g": 1}), "numeric column"),
        (lambda: RATE.marginal_effects("g", at={"g": "a"}), "cannot also fix"),
        (lambda: RATE.estimate_contrast("gb - gq"), "no coefficient 'gq'"),
        (lambda: RATE.estimate_contrast("gb +"), "parsed"),
        (lambda: RATE.estimate_contrast("max(gb, gc)"), "max"),
        (lambda: RATE.estimate_contrast("2"), "no coefficient"),
        (lambda: RATE.estimate_contrast("log(gb - gb)"), "undefined"),
        (lambda: RATE.predict_total(None), "newdata"),
    ],
)
def test_invalid_arguments_raise_an_error_that_names_the_cause(call, message):
    with pytest.raises(GLMError, match=message):
        call()


@pytest.mark.parametrize("column", ["x", "town"])
def test_a_row_with_a_missing_value_is_not_dropped_from_a_total(column):
    with pytest.raises(DataError, match="row 3"):
        RATE.predict_total(DATA.assign(**{column: DATA[column].where(DATA.index != 3)}), by="town")
