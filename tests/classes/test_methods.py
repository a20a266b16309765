"""Each method on each model class satisfies an identity or raises a `GLMError`, as the manual says."""

import io
import pickle
import sqlite3
from contextlib import closing
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from class_examples import DATA, MODELS, get_fit
from pytest import approx

import glmform
from glmform import GLMError, anova, compare, load, step

CHECKS = {}


def register_check(label):
    return lambda check: CHECKS.setdefault(label, check)


def get_name(fit, column="x"):
    """Return the name of the column's first coefficient, which in a multinomial model has a prefix."""
    return column if column in fit.coef else f"1:{column}"


def get_response(fit):
    return DATA[fit.formula.split()[0]]


def get_p_value(table, row=-1):
    return table.to_frame().filter(like="Pr(").iloc[row, 0]


def compute_average(fit, frame=DATA):
    """Return the mean prediction: weighted for a survey, and integrated over any random intercept."""
    if "(1 |" not in fit.formula:
        weights = DATA.w if "survey" in fit.summary().call else None
        return np.atleast_1d(np.average(fit.predict(frame), axis=0, weights=weights))
    variance = fit.random_covariances["site"].iloc[0, 0] * (fit.link.name == "log")
    return np.atleast_1d(fit.predict(frame, random_effects=False).mean() * np.exp(variance / 2))


@register_check("`summary`, `tidy`, `compare`")
def check_reports(fit):
    name = get_name(fit)
    assert name in str(fit.summary()) and name in repr(fit)
    assert fit.tidy().set_index("term").estimate[name] == fit.coef[name]
    assert compare(fit, fit).to_frame().loc[name, "estimate"].tolist() == [fit.coef[name]] * 2


@register_check("`se`, `vcov`, `wald_test`, `estimate_contrast`")
def check_wald_inference(fit):
    name = get_name(fit)
    assert fit.vcov.loc[name, name] == approx(fit.se[name] ** 2)
    assert get_p_value(fit.wald_test(f"`{name}` = 0")) == approx(
        fit.tidy().set_index("term").p[name], rel=1e-3
    )
    assert fit.estimate_contrast(f"2 * `{name}`")["se"].iloc[0] == approx(2 * fit.se[name])


@register_check("`ratios`")
def check_ratios(fit):
    assert np.isclose(fit.ratios()["estimate"], np.exp(fit.coef[get_name(fit)])).any()


@register_check("Profile `confint`")
def check_profile_intervals(fit):
    name = get_name(fit)
    profile, wald = (fit.confint(method=method, parm=name).iloc[0] for method in ("profile", "wald"))
    assert profile.tolist() == approx(wald.tolist(), abs=0.25 * fit.se[name])


@register_check("`anova`, `drop1`, `add1`")
def check_term_tests(fit):
    smaller = fit.update(". ~ . - g")
    p_values = [
        get_p_value(table) for table in (fit.drop1("g"), anova(smaller, fit), smaller.add1("~ . + g"))
    ]
    p_values.append(anova(fit, type=2).to_frame().filter(like="Pr(").loc["g"].iloc[0])
    assert np.log(p_values) == approx(np.log(p_values[0]), rel=0.1)


@register_check("`step`")
def check_selection(fit):
    assert step(fit.update(". ~ . + w"), k=10).coef.filter(regex="(^|:)w$").empty


@register_check("`robust`")
def check_sandwich(fit):
    robust, name = fit.robust(cluster="site"), get_name(fit)
    assert robust.coef.equals(fit.coef)
    assert 0.5 < robust.se[name] / fit.se[name] < 2


@register_check("`predict`, `fitted`")
def check_predictions(fit):
    assert np.ravel(fit.predict(DATA[5:9])) == approx(np.ravel(fit.fitted[5:9]))


@register_check("`predict(se=True)`")
def check_prediction_errors(fit):
    rows = fit.predict(DATA[:5], se=True)
    assert np.all((rows["lower"] < rows["fit"]) & (rows["fit"] < rows["upper"]) & (rows["se"] > 0))


@register_check("Prediction intervals")
def check_prediction_intervals(fit):
    rows = fit.predict(DATA, interval="prediction", level=0.9)
    assert 0.8 < get_response(fit).between(rows["lower"], rows["upper"]).mean() < 0.99


@register_check("`predict_total`")
def check_totals(fit):
    assert fit.predict_total(DATA)["estimate"].tolist() == approx(np.ravel(fit.predict(DATA).sum()))


@register_check("`residuals`")
def check_residuals(fit):
    response, fitted = get_response(fit), fit.fitted
    observed = response if fitted.ndim == 1 else np.eye(3)[response]
    assert np.ravel(fit.residuals("response")) == approx(np.ravel(observed - fitted))


@register_check("`simulate`, quantile residuals")
def check_distribution(fit):
    assert fit.simulate(20, seed=1).astype(float).mean(axis=None) == approx(
        get_response(fit).mean(), rel=0.1, abs=0.1
    )
    expected = fit.fitted if fit.fitted.ndim == 1 else fit.fitted @ np.arange(3)
    assert fit.residuals("quantile", seed=1).corr(get_response(fit) - expected) > 0.8


@register_check("`emmeans`")
def check_marginal_means(fit):
    means = fit.emmeans("g", type="link")["estimate"].to_numpy()
    expected = fit.coef[get_name(fit, "gb")] - fit.coef.get("ga", 0)
    assert np.isclose(means[:, None] - means, expected).any()


@register_check("`average_predictions`, `marginal_effects`")
def check_averages(fit):
    assert fit.average_predictions()["estimate"].tolist() == approx(compute_average(fit), rel=1e-5)
    above, below = (compute_average(fit, DATA.assign(x=DATA.x + change)) for change in (1e-4, -1e-4))
    assert fit.marginal_effects("x")["estimate"].tolist() == approx((above - below) / 2e-4, rel=1e-4)


@register_check("`evaluate`, `cross_validate`")
def check_validation(fit):
    in_sample, held_out = fit.evaluate(DATA), glmform.cross_validate(fit, folds=3)
    assert in_sample["nobs"].iloc[0] == held_out["nobs"].sum() == len(DATA)
    assert held_out["deviance"].sum() == approx(in_sample["deviance"].iloc[0], rel=0.4)


@register_check("`compute_lift`")
def check_lift(fit):
    assert fit.compute_lift(DATA, bins=4)["observed"].is_monotonic_increasing


@register_check("`plot`")
def check_diagnostic_plots(fit):
    assert all(axes.has_data() for axes in fit.plot().axes)


@register_check("`plot_effects`")
def check_effect_plots(fit):
    assert fit.plot_effects("x").axes[0].lines


@register_check("`plot_coefficients`")
def check_coefficient_plots(fit):
    assert fit.plot_coefficients().axes[0].has_data()


@register_check("`influence`, `goodness_of_fit`")
def check_plain_diagnostics(fit):
    assert fit.influence()["hat"].sum() == approx(fit.rank)
    assert fit.goodness_of_fit()["statistic"]["Deviance"] == approx(fit.deviance)


@register_check("`build_rating_table`")
def check_rating_table(fit):
    assert np.isclose(fit.build_rating_table()["relativity"], np.exp(fit.coef["x"])).any()


@register_check("`to_sql`")
def check_sql(fit):
    predictions = fit.predict(DATA)
    options, expected = ({}, predictions) if predictions.ndim == 1 else ({"outcome": "1"}, predictions["1"])
    with closing(sqlite3.connect(":memory:")) as connection:
        DATA.to_sql("rows", connection)
        actual = [
            value for (value,) in connection.execute(f"SELECT {fit.to_sql('sqlite', **options)} FROM rows")
        ]
    assert actual == approx(expected.tolist())


@register_check("`update`, `save`, pickle")
def check_persistence(fit):
    fit.save(file := io.StringIO())
    for copy in (fit.update(), load(io.StringIO(file.getvalue())), pickle.loads(pickle.dumps(fit))):
        assert str(copy.summary()) == str(fit.summary())
        assert np.ravel(copy.predict(DATA, type="link")) == approx(np.ravel(fit.predict(DATA, type="link")))


def read_support_table():
    """Return the manual's cells, by method label and model class."""
    page = (Path(glmform.__file__).parent.parent / "docs" / "model-classes.md").read_text(encoding="utf-8")
    lines = page.partition("\n| Method |")[2].partition("\n\n")[0].splitlines()
    classes, _, *rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in lines)
    return {label: dict(zip(classes, cells, strict=True)) for label, *cells in rows}


SUPPORT = read_support_table()


def test_table_lists_every_check_and_class():
    assert {label: list(cells) for label, cells in SUPPORT.items()} == {
        label: list(MODELS) for label in CHECKS
    }


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("label", CHECKS, ids=lambda label: CHECKS[label].__name__)
def test_method_satisfies_its_identity_or_gives_the_reason(label, name):
    plt.switch_backend("agg")
    if SUPPORT[label][name] == "yes":
        CHECKS[label](get_fit(name))
    else:
        with pytest.raises(GLMError, match=r"\. \w"):  # The reason, followed by the alternative.
            CHECKS[label](get_fit(name))
    plt.close("all")
