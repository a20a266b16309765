"""`to_sql` against `predict` on real databases. Set GLMFORM_POSTGRES to a connection string to add one."""

import io
import os
import sqlite3
import warnings
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special

from glmform import GLMError, GLMWarning, Link, Power, SurveyDesign, WorkingCorrelation, glm, load
from glmform.formula.evaluation.expressions import KERNELS
from glmform.sql.export import DIALECTS
from glmform.sql.kernels import TRANSLATIONS

POSTGRES = os.environ.get("GLMFORM_POSTGRES")
DATABASES = ["sqlite", "duckdb", *["postgresql"] * bool(POSTGRES)]


def run_query(dialect, expression, frame):
    query = f"SELECT {expression} FROM records ORDER BY row_id"
    frame = frame.assign(row_id=np.arange(len(frame)))
    if dialect == "sqlite":
        with closing(sqlite3.connect(":memory:")) as connection:
            connection.setlimit(sqlite3.SQLITE_LIMIT_EXPR_DEPTH, 200)
            frame.to_sql("records", connection, index=False)
            rows = connection.execute(query).fetchall()
    elif dialect == "duckdb":
        with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as connection:
            connection.register("records", frame)
            rows = connection.execute(query).fetchall()
    else:
        rows = run_postgres_query(query, frame)
    assert all(value is None or type(value) is float for (value,) in rows)
    return np.array([value for (value,) in rows], dtype=float)


def run_postgres_query(query, frame):
    psycopg = pytest.importorskip("psycopg")
    types = {"float32": "real", "f": "float8", "i": "bigint", "b": "boolean", "M": "timestamp"}
    definitions = [
        '"{}" {}'.format(
            name.replace('"', '""'),
            types.get(str(column.dtype), types.get(column.dtype.kind, "text"))
            + "tz" * isinstance(column.dtype, pd.DatetimeTZDtype),
        )
        for name, column in frame.items()
    ]
    with psycopg.connect(POSTGRES) as connection:
        connection.execute(f"CREATE TEMPORARY TABLE records ({', '.join(definitions)})")
        with connection.cursor().copy("COPY records FROM STDIN") as copy:
            for row in frame.astype(object).where(frame.notna(), None).to_numpy().tolist():
                copy.write_row(row)
        return connection.execute(query).fetchall()


def assert_sql_equals_predict(fit, frame, databases=DATABASES, outcome=None, **options):
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        expected = fit.predict(frame, unseen="nan", **options)
    expected = (expected if outcome is None else expected[outcome]).to_numpy()
    assert np.isfinite(expected).any()
    for dialect in databases:
        actual = run_query(dialect, fit.to_sql(dialect, outcome=outcome, **options), frame)
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-14, err_msg=dialect)
    return expected


@pytest.fixture(scope="module")
def new_rows(policies):
    """Fitted rows, then rows beyond the fitted range, with unseen levels, and with missing values."""
    frame = policies[:200].copy()
    frame.loc[100:119, "x"] *= 3
    frame.loc[100:104, "age"] = [5, 17, 25, 71, 90]
    frame.loc[120:122, "g"], frame.loc[123:125, "rare"], frame.loc[126:128, "site"] = "new", "new", 99
    frame.loc[129, "k"] = 9
    for row, name in enumerate(["x", "z", "g", "h", "rare", "grade", "band", "day", "years", "single"], 130):
        frame.loc[row, name] = None
    return frame


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "0 + g + x:h + offset(log(years))",
        "x * g * h + flag * band + grade",
        "C(g, sum) * C(h, helmert) * x + relevel(factor(rare), 'q')",
        "poly(x, 3) * h + poly(age, 12) + poly(z, years, degree = 2) + poly(k, 2, raw = TRUE)",
        "ns(x, 4) * g + bs(age, 5) + rcs(z, 4)",
        "ns(x, 2):bs(z, 3):h + rcs(age, c(20, 30, 45, 60)) + ns(years, 1) + bs(k, degree = 1, knots = 0)",
        "ns(age, 25)",
        "cut(age, c(17, 25, 40, 70)) * h + cut(z, c(0.1, 1, 2, 3), right = FALSE, include.lowest = TRUE)",
        "cut(x, c(-Inf, 0, 1, Inf)) + cut(age, 20) + cut(z, 3, labels = FALSE)",
        "cut(z, c(0.1, 1, 2.5), include.lowest = TRUE) + addNA(cut(age, c(20, 30, 50), right = FALSE))",
        "lump(rare, 30) * x + lump(site, 50)",
        "factor(k) + factor(z) + factor(id)",
        "factor(k, levels = c(2, 1, 0), labels = c('a', 'b', 'a')) + addNA(code)",
        "ifelse(is.na(gap), 0, gap) + is.na(gap) + is.na(code) + ifelse(z > 1, g, 'none')",
        "if_else(gap > 0, z, 1, missing = 2) + ifelse(x > 1, NA, age) + ifelse(flag, z > 1, k > 0)",
        "I(age / 7) + I(age / k^2 > 9 | k == 0) + I(k %/% 2) + I(k %% -3) + I(age^7 / 1e12) + I(--x)",
        "I(z^-1) + weekdays(as.Date(age, origin = '2020-01-01'))",
        "I(z %/% 0.1) + I(z %% 0.3) + I(age %% z) + I(x - (z - age)) + I(x / (z * age))",
        "I(g == 'a') + I(h != code) + I(grade >= 'mid') + I(rare %in% c('p', 'q')) + I(k %in% c(1, -2))",
        "I(gap > 0 & flag) + I(!(gap > 0) | z > 1) + I(code %in% c('u', NA)) + I(1 < z) + I(k == site)",
        f"I(id == {2**60 + 1}) + I(band == 100000) + I(flag * x) + as.logical(k)",
        "I(single <= 0.2) + I(single == 0.7):x + cut(single, c(0, 0.1, 0.3, 1)):z + factor(single):age",
        "log(z) + sqrt(age) + exp(x / 3) + abs(x) + sign(k) + sin(z) + cos(x) + atan(x) + tanh(x) + I(z^x)",
        "log1p(z) + expm1(x / 4) + plogis(x) + qlogis(years) + pnorm(x) + asin(years) + log(age, 3)",
        "floor(log2(age)) + log10(z) + round(z) + round(x, 1) + ceiling(x) + trunc(x) + as.integer(z)",
        "pmin(x, 1) + pmax(x, gap, z) + np.clip(age, 30, 50)",
        "pmax(gap, z, na.rm = TRUE) + pmin(gap, 0, na.rm = TRUE) + scale(x) + scale(cbind(age, years))",
        "I(cbind(x, z) * age) + I(years - mean(years))",
        "interaction(g, flag) + paste(h, k, sep = '|')",
        "paste0(code, rare) + as.character(k)",
        "as.numeric(grade) + as.numeric(digits) + as.numeric(as.character(band))",
        "day + month(day, label = TRUE) + weekdays(day) + factor(year(day)) + I(day >= '1970-03-01 06:00')",
        "ns(day, 3) + month(day + 15) + I(as.Date(day) - as.Date('1970-01-01') > 30)",
        "factor(as.Date(pmin(day, '1969-06-05')))",
        "cut(day, as.Date(c('1969-01-01', '1970-01-01', '1973-01-01')))",
        "i(k, ref = 0) + i(g, x)",
    ],
)  # fmt: skip
def test_formula_functions_equal_predict(policies, new_rows, terms):
    assert_sql_equals_predict(glm(f"cost ~ {terms}", policies), new_rows)


def test_every_kernel_of_a_fitted_model_has_a_translation():
    untranslated = {name for name, kernel in KERNELS.items() if kernel.function not in TRANSLATIONS}
    assert untranslated == {"smooth_covariates"}


@pytest.mark.parametrize(
    ("response", "family", "link"),
    [
        *(("b", "binomial", link) for link in ("logit", "probit", "cloglog", "loglog", "cauchit")),
        *(("cost", "gamma", link) for link in ("identity", "log", "inverse", "1/mu^2", "sqrt", Power(0.3))),
    ],
)
def test_links_equal_predict_in_the_tails_and_outside_the_domain(policies, new_rows, response, family, link):
    fit = glm(f"{response} ~ x + g + ns(z, 2)", policies, family, link=link)
    frame = new_rows.assign(x=new_rows.x * np.repeat([1, 12], 100))
    assert_sql_equals_predict(fit, frame)
    assert_sql_equals_predict(fit, frame, type="link")


@pytest.mark.parametrize("dialect", DATABASES)
@pytest.mark.parametrize("link", ["probit", "cloglog", "logit"])
def test_small_probabilities_keep_their_digits_and_extreme_rows_do_not_abort(policies, dialect, link):
    fit = glm("b ~ 0 + offset(x)", policies, "binomial", link=link)
    x = np.append(np.linspace(-36, 8, 89), [-1e6, 1e6])
    actual = run_query(dialect, fit.to_sql(dialect), pd.DataFrame({"x": x}))
    expected = special.ndtr(x[:-2]) if link == "probit" else fit.link.inverse(x[:-2])
    assert actual[:-2] == approx(expected, rel=1e-11, abs=0)
    assert actual[-2:] == approx([0, 1], abs=1e-290)


@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning")
@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("y ~ x", "poisson", {"offset": "log(years)"}),
        ("y ~ x + (x | site) + (1 | g:h)", "poisson", {}),
        ("cost ~ x + (0 + h | site) + (1 | z)", "gaussian", {}),
        ("y ~ x + g | site + rare^h", "poisson", {}),
        (
            "y ~ s(k, k = 5) + s(z, bs = 'cr', by = h) + h + s(age, bs = 'cc') + s(g, bs = 're')",
            "poisson",
            {},
        ),
        ("cost ~ te(x, z, k = 4) + s(age, bs = 'ps', by = years) + ti(age, years, k = 3)", "gaussian", {}),
        ("cost ~ s(z, k, k = 8)", "gaussian", {}),
        ("n ~ x + (1 | site)", "poisson", {"zero_inflation": "~ h + offset(years)"}),
        ("n ~ x", "poisson", {"hurdle": "~ g"}),
        ("n ~ x + g", "negative_binomial", {"hurdle": "~ z"}),
        ("n ~ x", "negative_binomial", {"hurdle": "~ z", "dispersion_formula": "~ h"}),
        ("y ~ x + g + z + h", "poisson", {"penalty": "lasso"}),
        ("y ~ x + g", "poisson", {"correlation": WorkingCorrelation("exchangeable", cluster="site")}),
        ("b ~ x + g", "quasibinomial", {"design": SurveyDesign(weights="years", cluster="site")}),
        ("share ~ x", "beta", {"dispersion_formula": "~ g"}),
    ],
)
def test_model_classes_equal_predict(policies, new_rows, formula, family, options):
    assert_sql_equals_predict(glm(formula, policies, family, **options), new_rows)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
def test_a_categorical_model_gives_the_probability_of_one_outcome(policies, new_rows, family):
    fit = glm("rating ~ x + g", policies, family)
    for outcome in "0123":
        assert_sql_equals_predict(fit, new_rows, outcome=outcome)
    with pytest.raises(GLMError, match="outcome must be one of '0'"):
        fit.to_sql("sqlite")


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@pytest.mark.parametrize(
    ("formula", "family", "options", "outcome"),
    [
        ("rating ~ x + g", "ordinal", {"link": "probit"}, "1"),
        ("rating ~ x + (1 | site)", "ordinal", {"link": "cloglog"}, "2"),
        ("rating ~ x + g", "multinomial", {"penalty": "lasso"}, "2"),
        ("I(rating * (g != 'a')) ~ x + g", "ordinal", {}, "0"),
        ("I(rating * (g != 'a')) ~ x + g", "multinomial", {}, "1"),
        ("I(n * (g != 'a')) ~ x + g", "poisson", {"zero_inflation": "~ h"}, None),
        ("I(n * (g != 'a')) ~ x", "poisson", {"hurdle": "~ g"}, None),
        ("I(cost * b) ~ x", "gamma", {"hurdle": "~ g", "link": "log"}, None),
    ],
)
def test_several_predictors_with_other_links_or_separation(
    policies, new_rows, formula, family, options, outcome
):
    assert_sql_equals_predict(glm(formula, policies, family, **options), new_rows, outcome=outcome)


def test_a_conditional_logit_gives_its_linear_predictor(policies, new_rows):
    assert_sql_equals_predict(glm("b ~ x + g + strata(age)", policies, "binomial"), new_rows, type="link")


def test_a_new_group_has_no_effect_and_an_unseen_level_is_null(policies, new_rows):
    fit = glm("y ~ g + (1 | site)", policies, "poisson")
    conditional = assert_sql_equals_predict(fit, new_rows)
    population = assert_sql_equals_predict(fit, new_rows.drop(columns="site"), random_effects=False)
    assert conditional[126] == population[126] and np.isnan(conditional[120])


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
def test_aliased_and_separated_rows_equal_predict(policies):
    without_cell = policies[(policies.g != "a") | (policies.h != "v")].assign(age=lambda d: 2 * d.k)
    assert np.isnan(assert_sql_equals_predict(glm("y ~ g * h + x", without_cell, "poisson"), policies)).any()
    mixed_rows = pd.concat([policies, without_cell])
    assert np.isnan(assert_sql_equals_predict(glm("y ~ k + age", without_cell, "poisson"), mixed_rows)).any()
    separated = policies.assign(y=policies.y * (policies.g != "a"))
    assert (assert_sql_equals_predict(glm("y ~ g + x", separated, "poisson"), policies) == 0).any()
    disconnected = policies[(policies.site < 6) == (policies.h == "u")]
    assert np.isnan(assert_sql_equals_predict(glm("cost ~ x | site + h", disconnected), policies)).any()


def test_time_zones_give_local_calendar_fields(policies):
    frame = policies.assign(day=(policies.day + pd.Timedelta(days=20_000, hours=5)).dt.tz_localize("UTC"))
    fixed, named = (frame.assign(day=frame.day.dt.tz_convert(zone)) for zone in ("+05:30", "Europe/Berlin"))
    formula = "cost ~ weekdays(day) + I(day > '2025-01-01 06:00')"
    assert_sql_equals_predict(glm(formula, fixed), fixed, ["sqlite", *DATABASES[2:]])
    assert_sql_equals_predict(glm(formula, named), named, DATABASES[1:])
    with pytest.raises(GLMError, match=r"weekdays\(day\).*Europe/Berlin"):
        glm(formula, named).to_sql("sqlite")


def test_column_names_stay_identifiers(policies):
    names = {"x": 'my "x"; --', "z": "a.b", "g": "select", "age": "it`s ?"}
    frame = policies[["cost", *names]].rename(columns=names)
    assert_sql_equals_predict(glm("cost ~ .", frame), frame)


def test_sqlite_rejects_a_missing_column_and_reads_a_blank_as_missing(policies):
    expression = glm("cost ~ x", policies).to_sql("sqlite")
    with pytest.raises(sqlite3.OperationalError, match="no such column"):
        run_query("sqlite", expression, policies[["z"]])
    assert np.isnan(run_query("sqlite", expression, pd.DataFrame({"x": ["", "1.5"]}))).tolist() == [
        True,
        False,
    ]


@pytest.mark.parametrize("dialect", DATABASES)
def test_a_value_outside_a_function_domain_is_null(policies, dialect):
    fit = glm("cost ~ log(z) + sqrt(years) + I(1 / age) + I(cost^0.3)", policies)
    frame = pd.DataFrame(1.0 - 2 * np.eye(5, 4), columns=["z", "years", "age", "cost"]).replace(
        {"age": {-1: 0}}
    )
    assert np.isnan(run_query(dialect, fit.to_sql(dialect), frame)).tolist() == [True] * 4 + [False]


def test_a_thousand_terms_and_thousands_of_levels_run():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 1051)), dtype=np.float32).add_prefix("x")
    assert_sql_equals_predict(glm("x0 ~ .", frame), frame[:5])
    frame = pd.DataFrame({"g": [f"level {k % 3000}" for k in range(6000)], "y": rng.normal(size=6000)})
    assert_sql_equals_predict(glm("y ~ g", frame), frame[2990:3010])


def test_a_saved_model_gives_the_same_sql(policies):
    fit, file = glm("y ~ ns(x, 3) * g + (1 | site) + offset(log(years))", policies, "poisson"), io.StringIO()
    fit.save(file)
    file.seek(0)
    loaded = load(file)
    assert [loaded.to_sql(dialect) for dialect in DIALECTS] == [fit.to_sql(dialect) for dialect in DIALECTS]


class CubeRoot(Link):
    name = "cube root"

    def __call__(self, mu):
        return np.cbrt(mu)

    def inverse(self, eta):
        return eta**3


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("cost ~ x + double(z)", {"context": {"double": lambda z: 2 * z}}, r"double\(z\).*Python function"),
        ("cost ~ extra", {"context": {"extra": np.arange(600.0)}}, "extra came from context"),
        ("cost ~ qnorm(years)", {}, r"qnorm\(years\)"),
        ("cost ~ I(h < 'v')", {}, "order of text"),
        ("cost ~ x", {"offset": np.ones(600)}, "offset='log"),
        ("cost ~ x", {"link": CubeRoot()}, "cube root.*type='link'"),
        ("cost ~ x + X", {}, "letter case"),
        ("b ~ x + strata(cell)", {"family": "binomial"}, "type='link'"),
    ],
)
def test_what_sql_cannot_express_is_named(policies, formula, options, message):
    fit = glm(formula, policies.assign(X=policies.z, cell=np.arange(600) // 4), **options)
    with pytest.raises(GLMError, match=message):
        fit.to_sql("duckdb")


@pytest.mark.parametrize(
    "arguments", [{"dialect": "oracle"}, {"type": "terms"}, {"outcome": "a"}, {"random_effects": False}]
)
def test_invalid_arguments_are_named(policies, arguments):
    with pytest.raises(GLMError, match=next(iter(arguments))):
        glm("cost ~ x", policies).to_sql(**{"dialect": "sqlite"} | arguments)
