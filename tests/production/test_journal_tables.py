import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import GLMError, SurveyDesign, WorkingCorrelation, compare, glm, load


def get_cells(table, label):
    """Return the printed cells of the row with this label."""
    rows = (line.strip("|").split(" | ") for line in table.to_markdown().splitlines() if line.startswith("|"))
    cells = ([cell.strip().replace("\\", "") for cell in row] for row in rows)
    return next(row[1:] for row in cells if row[0] == label)


def test_coefficients_with_one_name_are_aligned_by_their_terms(policies):
    frame = policies.assign(q=pd.Categorical(policies.site % 3), q1=policies.x)
    small, large = glm("y ~ q1", frame, "poisson"), glm("y ~ q + q1", frame, "poisson")
    estimates = compare(small, large).to_frame().xs("estimate", level="statistic")
    assert estimates.loc["q1"].tolist() == [small.coef.iloc[1], large.coef.iloc[3]]
    assert estimates.loc["q1 [q]"].tolist() == approx([np.nan, large.coef.iloc[1]], nan_ok=True)


def test_a_ratio_and_its_interval_share_a_cell(policies):
    crude, adjusted = glm("b ~ h", policies, "binomial"), glm("b ~ h + x", policies, "binomial")
    table = compare(crude, adjusted, exponentiate=True, level=0.9, digits=3, stars=True)
    ratio, lower, upper = np.exp(adjusted.coef["x"] + np.array([0, -1, 1]) * 1.6448536 * adjusted.se["x"])
    assert get_cells(table, "x") == ["", f"{ratio:.3f} ({lower:.3f}, {upper:.3f})***"]
    assert table["Model 2"]["x"][["estimate", "lower", "upper"]].tolist() == approx([ratio, lower, upper])
    assert "Odds ratios, with 90%" in table.notes[0] and "*** p < 0.001" in table.notes[0]


def test_a_narrow_interval_gets_more_decimals(policies):
    table = compare(glm("y ~ I(1000 * x)", policies, "poisson"), exponentiate=True)
    assert len(set(get_cells(table, "I(1000 * x)")[0].translate(dict.fromkeys(b"(),")).split())) == 3


def test_keep_orders_the_rows_and_labels_rename_them(policies):
    fit = glm("y ~ x + grade + h", policies, "poisson")
    labels = {"hv": "Sex <v>", "Observations": "N", "x": "not shown"}
    table = compare(fit, keep=["hv", "grade"], labels=labels, digits=2)
    assert table.to_frame().index.unique("term")[:4].tolist() == ["Sex <v>", *fit.coef.index[2:4], "N"]
    assert f"{fit.coef['hv']:.2f}\n" in str(table) and "Sex &lt;v&gt;" in table.to_html()


def test_stars_follow_the_thresholds(policies):
    fit = glm("y ~ age", policies, "poisson")
    p = fit.tidy()["p"][1]
    assert get_cells(compare(fit, stars=[p / 2, (1 + p) / 2, p * 1.0001]), "age")[0].count("*") == 2
    assert "*" not in str(compare(fit))


@pytest.mark.parametrize(
    "arguments",
    [
        {"keep": "agee"}, {"keep": {"age": "Age"}}, {"labels": {"agee": "Age"}}, {"labels": ["Age"]},
        {"digits": -1}, {"digits": 1.5}, {"stars": "yes"}, {"stars": [5]}, {"level": 0.9},
        {"exponentiate": "yes"},
    ],
)  # fmt: skip
def test_invalid_options_are_named(policies, arguments):
    with pytest.raises(GLMError, match=next(iter(arguments))):
        compare(glm("y ~ age", policies, "poisson"), **arguments)


def test_an_identity_link_has_no_ratios(policies):
    with pytest.raises(GLMError, match="identity link"):
        compare(glm("y ~ age", policies), exponentiate=True)


def test_rows_describe_group_effects_smooths_and_standard_errors(policies):
    mixed = glm("y ~ x + (1 | site)", policies, "poisson")
    absorbed = glm("y ~ x | site", policies, "poisson").robust(cluster="site")
    smooth = glm("y ~ x + s(z)", policies, "poisson")
    table = compare(mixed, absorbed, smooth)
    frame = table.to_frame().xs("fit", level="statistic")
    assert get_cells(table, "Absorbed: site") == ["No", "Yes", "No"]
    assert get_cells(table, "Groups: site") == ["12", "", ""]
    assert frame.loc["SD: (Intercept) | site"].iloc[0] ** 2 == approx(
        mixed.random_covariances["site"].iloc[0, 0]
    )
    assert frame.loc["EDF: s(z)"].iloc[2] == approx(smooth.smooth_terms["edf"].iloc[0])
    assert "s(z).1" not in str(table) and "s(z).1" in str(compare(smooth, keep="s(z)"))
    kinds = get_cells(table, "Standard errors")
    assert kinds[0] == "model-based" and "12 clusters" in kinds[1]


@pytest.mark.parametrize("exponentiate", [False, True])
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x", "poisson", {"correlation": WorkingCorrelation("exchangeable", cluster="site")}),
        ("y ~ x", "quasipoisson", {"design": SurveyDesign(weights="years", cluster="site")}),
        ("y ~ x + z", "poisson", {"penalty": "lasso"}),
        ("b ~ x + strata(age)", "binomial", {}),
        ("rating ~ x", "ordinal", {}),
        ("rating ~ x", "multinomial", {}),
        ("n ~ x", "poisson", {"zero_inflation": "~ h"}),
    ],
)
def test_every_model_class_shows_its_coefficients(policies, formula, family, options, exponentiate):
    fit = glm(formula, policies, family, **options)
    table = compare(fit, glm("y ~ x", policies, "poisson"), exponentiate=exponentiate, stars=True)
    estimates = table["Model 1"].xs("estimate", level="statistic").dropna()
    assert estimates.to_dict() == approx((np.exp(fit.coef) if exponentiate else fit.coef).to_dict())
    assert "Delta AIC" not in str(table)


@pytest.mark.parametrize(
    ("formula", "options", "is_ranked"),
    [
        ("cost ~ h + x + (x || site)", {}, True),
        ("cost ~ x + (1 | site)", {}, False),
        ("cost ~ I(2 * x) + h + (1 | site)", {}, False),
        ("cost ~ x + h + (1 | site)", {"contrasts": {"h": "sum"}}, False),
        ("cost ~ x + h + (1 | site)", {"method": "ml"}, False),
        ("cost ~ x + h", {}, False),
    ],
)
def test_reml_fits_are_ranked_only_under_the_same_fixed_effects(policies, formula, options, is_ranked):
    table = compare(glm("cost ~ x + h + (1 | site)", policies), glm(formula, policies, **options))
    assert ("Delta AIC" in str(table), "method='ml'" in " ".join(table.notes)) == (is_ranked, not is_ranked)


def test_a_conditional_likelihood_is_not_ranked_with_an_unconditional_one(policies):
    table = compare(glm("b ~ x + strata(age)", policies, "binomial"), glm("b ~ x", policies, "binomial"))
    assert "Delta AIC" not in str(table) and "strata" in table.notes[1]


def test_a_factor_of_thousands_of_levels_is_abbreviated_on_screen():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": [f"L{k % 2000:04}" for k in range(6000)], "x": rng.normal(size=6000)})
    fit = glm("y ~ g + x", frame.assign(y=rng.normal(size=6000)))
    summary, table = fit.summary(), compare(fit, fit)
    for text in (str(fit), str(summary), summary._repr_html_(), str(table), table._repr_html_()):
        assert "gL0010" in text and "gL0011" not in text and "1,989 more coefficients of g" in text
    assert "\nx " in str(summary) and len(str(summary).splitlines()) < 40
    for text in (summary.to_markdown(), summary.to_csv(), table.to_latex(), str(compare(fit, keep="g"))):
        assert "gL1999" in text


def test_long_kinds_of_standard_error_keep_the_models_side_by_side(policies):
    fit = glm("y ~ x | site", policies, "poisson")
    fits = fit.robust(cluster="site"), fit.robust(cluster=["site", "age"]), fit.robust(time="age", lags=2)
    assert ["Model", "1", "Model", "2", "Model", "3"] in map(str.split, str(compare(*fits)).splitlines())


@pytest.mark.parametrize("terms", ["1", "x", "I(1e9 * x) + z + I(2 * z) + h"])
def test_linear_absorbed_model_shows_both_r_squared(policies, terms, tmp_path):
    def compute_deviance(right_side):
        return glm(f"cost ~ {right_side}", policies, weights="years").deviance

    fit = glm(f"cost ~ {terms} | site", policies, weights="years").robust(cluster="site")
    fit.save(tmp_path / "fit.json")
    table = compare(fit, load(tmp_path / "fit.json"), glm("y ~ x | site", policies, "poisson"))
    deviance = compute_deviance(f"{terms} + factor(site)")
    for label, baseline in {"R-squared": "1", "Within R-squared": "factor(site)"}.items():
        expected = 1 - deviance / compute_deviance(baseline)
        assert table.to_frame().loc[label, "fit"].tolist() == approx([expected] * 2 + [np.nan], nan_ok=True)
