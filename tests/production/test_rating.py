import io

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from glmform import GLMError, SurveyDesign, WorkingCorrelation, glm, load
from glmform.inference.rating.factors import build_round_values

OFFSET = " + offset(log(years))"


def get_rows(table, term):
    return table.to_frame().query("term == @term").set_index("level")


def look_up_rates(table, labels):
    """Multiply the base rate by each row's relativities. `labels` has a column for each rating factor."""
    frame = table.to_frame()
    rates = np.full(len(labels), frame["relativity"][0])
    for term, rows in frame[1:].groupby("term"):
        cells = labels[term.split(":")].astype(str).agg(":".join, axis=1)
        rates *= cells.map(rows.set_index("level")["relativity"]).to_numpy()
    return rates


def test_one_factor_gives_the_observed_rates_and_their_poisson_intervals(policies):
    table = glm("y ~ h" + OFFSET, policies, "poisson").build_rating_table(level=0.9)
    claims, years = policies.groupby("h")[["y", "years"]].sum().to_numpy().T
    rate, ratio = claims[0] / years[0], (claims[1] / years[1]) / (claims[0] / years[0])
    assert table["relativity"].tolist() == approx([rate, 1, ratio])
    factors = np.exp(1.6448536 * np.sqrt([1 / claims[0], np.nan, (1 / claims).sum()]))
    assert table["upper"].tolist() == approx([rate, 1, ratio] * factors, nan_ok=True, rel=1e-5)
    assert table["exposure"].tolist() == approx([years.sum(), *years])
    assert table["term"].tolist() == ["(Base rate)", "h", "h"]


@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning")
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ g * h * grade", "poisson", {"contrasts": {"g": "sum"}}),
        ("y ~ 0 + g:h + k:grade", "poisson", {}),
        ("y ~ ns(age, 3) * h + k + I(k^2) + log(age):k", "poisson", {}),
        ("y ~ poly(age, k, degree = 2) + as.numeric(grade) + ifelse(h == 'u', k, 0) + h", "poisson", {}),
        ("y ~ i(k, ref = 0) + i(g, age)", "poisson", {}),
        ("y ~ s(age, by = h) + h + s(g, bs = 're')", "poisson", {}),
        ("y ~ g + (1 | site)", "poisson", {}),
        ("y ~ k | site + h", "poisson", {}),
        ("y ~ g + h + k", "poisson", {"penalty": "lasso"}),
        ("y ~ g", "poisson", {"correlation": WorkingCorrelation("exchangeable", cluster="site")}),
        ("y ~ g", "quasipoisson", {"design": SurveyDesign(weights="z", cluster="site")}),
        ("n ~ g + k", "poisson", {"zero_inflation": "~ 1"}),
        ("n ~ g", "negative_binomial", {"dispersion_formula": "~ x"}),
    ],
)
def test_relativities_multiply_to_the_prediction(policies, formula, family, options):
    fit = glm(formula, policies, family, offset="log(years)", **options)
    expected = (fit.predict(policies) / policies.years).to_numpy()
    for base in (None, "exposure"):
        table = fit.build_rating_table(base=base)
        assert look_up_rates(table, policies) == approx(expected, rel=1e-9)
    totals = table.to_frame().groupby("term")["exposure"].sum()
    assert totals.to_numpy() == approx(
        policies.years @ policies.z if "design" in options else policies.years.sum()
    )
    assert ("lower" in table) == ("penalty" not in options) and "(Base rate)" in str(table)


def test_the_table_does_not_depend_on_the_contrasts(policies):
    formula = "y ~ g * cut(age, c(17, 30, 70))" + OFFSET
    expected, actual = (
        glm(formula, policies, "poisson", contrasts={"g": scheme}).build_rating_table().to_frame()
        for scheme in ("treatment", "helmert")
    )
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-6)


def test_a_base_level_gives_the_coefficients_of_a_refit(policies):
    table = glm("y ~ grade + k", policies, "poisson").build_rating_table(base={"grade": "high", "k": 2})
    refit = glm("y ~ I(grade == 'low') + I(grade == 'mid') + I(k - 2)", policies, "poisson")
    frame = table.to_frame().set_index(["term", "level"])
    actual = frame.loc[[("(Base rate)", ""), ("grade", "low"), ("grade", "mid"), ("k", "3")]]
    expected = refit.tidy(exponentiate=True)[["estimate", "lower", "upper"]]
    assert actual[["relativity", "lower", "upper"]].to_numpy() == approx(expected.to_numpy(), rel=1e-5)


def test_base_may_name_the_column_inside_a_factor(policies):
    fit = glm("y ~ factor(k) + h", policies, "poisson")
    actual, expected = (fit.build_rating_table(base={name: 2}).to_frame() for name in ("k", "factor(k)"))
    pd.testing.assert_frame_equal(actual, expected)


def test_a_continuous_column_is_listed_at_round_or_given_values(policies):
    fit = glm("cost ~ x + day", policies, "gamma", link="log", weights="age")
    table = fit.build_rating_table()
    assert {"-0.5", "0", "1.5"} <= set(get_rows(table, "x").index) and "1970-01-01" in get_rows(
        table, "day"
    ).index
    rows = get_rows(fit.build_rating_table(at={"x": [1, -1]}, base={"x": 0}), "x")
    assert rows["relativity"].tolist() == approx(np.exp(fit.coef["x"] * np.array([-1, 0, 1])))
    assert (
        rows["exposure"].tolist() == policies.age.groupby(np.digitize(policies.x, [-0.5, 0.5])).sum().tolist()
    )


@pytest.mark.parametrize(
    ("minimum", "maximum", "ends"),
    [(800, 2e6, [1000, 2000, 2e6]), (-9.3, -8.2, [-9.3, -9.2, -8.2]), (0, 0.003, [0, 0.0002, 0.003])],
)
def test_round_values_stay_within_the_range(minimum, maximum, ends):
    assert build_round_values(minimum, maximum, True)[[0, 1, -1]].tolist() == ends


def test_an_imputed_column_has_a_level_for_missing_values(policies):
    fit = glm("y ~ ifelse(is.na(gap), 1, gap)", policies, "poisson")
    rows = get_rows(fit.build_rating_table(), "gap")
    assert rows.loc["NA", ["relativity", "exposure"]].tolist() == [
        rows["relativity"]["1"],
        policies.gap.isna().sum(),
    ]


def test_exposure_counts_frequencies_trials_or_a_given_column(policies):
    fit = glm("cbind(b, age) ~ h", policies, "binomial", link="log", frequencies="site")
    assert fit.build_rating_table()["exposure"][0] == policies.site @ (policies.b + policies.age)
    assert fit.build_rating_table(exposure="2 * years")["exposure"][0] == approx(
        2 * policies.site @ policies.years
    )


def test_credibility_is_buhlmanns_factor_and_slopes_are_per_unit(policies):
    fit = glm("y ~ (1 | site)" + OFFSET, policies, "poisson")
    rows, variance = get_rows(fit.build_rating_table(), "site"), fit.random_covariances["site"].iloc[0, 0]
    claims = fit.fitted.groupby(policies.site).sum().to_numpy()
    assert rows["credibility"].to_numpy() == approx(claims / (claims + 1 / variance), rel=1e-5)
    assert rows["lower"].to_numpy() == approx(np.exp(fit.tidy_random_effects()["lower"]))
    fit = glm("y ~ x + (x | site)", policies, "poisson")
    slopes = get_rows(fit.build_rating_table(), "x | site")["relativity"]
    assert slopes.to_numpy() == approx(np.exp(fit.random_effects["site"]["x"]))


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
def test_a_level_without_claims_is_zero_and_an_empty_cell_is_not_estimable(policies):
    table = glm("y ~ h", policies.assign(y=policies.y * (policies.h == "u")), "poisson").build_rating_table()
    assert table["relativity"][2] == 0 and np.isnan(table["upper"][2])
    table = glm(
        "y ~ h * grade", policies.query("h == 'u' or grade != 'high'"), "poisson"
    ).build_rating_table()
    empty = table.to_frame().query("relativity.isna()")
    assert empty[["level", "exposure"]].to_numpy().tolist() == [["v:high", 0]] and "nonEst" in str(table)


def test_parquet_and_dask_give_the_table_of_a_frame(policies, tmp_path):
    dask_frame = pytest.importorskip("dask.dataframe")
    frame = policies[["y", "g", "age", "x", "site", "years", "z"]]
    for part in range(3):
        frame[200 * part : 200 * (part + 1)].to_parquet(tmp_path / f"{part}.parquet")
    sources = (frame, str(tmp_path), dask_frame.from_pandas(frame, npartitions=4))
    fits = [glm("y ~ g * x + ns(age, 3) + (1 | site)" + OFFSET, source, "poisson") for source in sources]
    for exposure in (None, "z"):
        expected, *others = (fit.build_rating_table(exposure=exposure).to_frame() for fit in fits)
        for actual in others:
            pd.testing.assert_frame_equal(actual, expected, rtol=1e-4)


def test_a_long_term_is_abbreviated_on_screen_only():
    table = glm(
        "y ~ factor(g)", {"g": np.arange(3000), "y": np.arange(1, 3001)}, "poisson"
    ).build_rating_table()
    assert len(str(table).splitlines()) < 30 and "2,990 more levels" in str(table)
    assert len(table) == 3001 and "2999" in table.to_markdown()


@pytest.mark.parametrize(
    "arguments",
    [
        {"base": "largest"}, {"base": {"hh": "u"}}, {"base": {"h": "w"}}, {"base": {"x": [1, 2]}},
        {"at": [1]}, {"at": {"h": "u"}}, {"at": {"x": []}}, {"exposure": "yeers"}, {"level": 95},
    ],
)  # fmt: skip
def test_invalid_arguments_are_named(policies, arguments):
    with pytest.raises(GLMError, match=next(iter(arguments))):
        glm("y ~ h + x", policies, "poisson").build_rating_table(**arguments)


@pytest.mark.parametrize(
    ("formula", "family", "options", "message"),
    [
        ("b ~ h", "binomial", {}, "log link"),
        ("rating ~ h", "ordinal", {}, "log link"),
        ("n ~ h", "poisson", {"hurdle": "~ 1"}, "not a product"),
        ("n ~ h", "poisson", {"zero_inflation": "~ x"}, "not a product"),
    ],
)
def test_a_mean_that_is_not_a_product_has_no_table(policies, formula, family, options, message):
    with pytest.raises(GLMError, match=message):
        glm(formula, policies, family, **options).build_rating_table()


def test_a_saved_model_has_no_exposures(policies):
    glm("y ~ h", policies, "poisson").save(file := io.StringIO())
    with pytest.raises(GLMError, match="saved model"):
        load(io.StringIO(file.getvalue())).build_rating_table()
