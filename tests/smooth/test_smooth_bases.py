"""The bases of smooths: their arguments, their knots, and their storage."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from smooth_reference import DATA, NEW

from glmform import GLMError, glm
from glmform.formula.functions import splines
from glmform.formula.smooths import distinct

TERMS = ["s(x)", "s(x, bs = 'cr')", "s(x, bs = 'ps')", "s(x, bs = 'cc')", "s(x, u)", "te(x, z)", "ti(x, z)"]


def simulate_counts(row_count):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"x": rng.random(row_count), "z": rng.normal(size=row_count), "g": rng.choice(list("abc"), row_count)}
    )
    return data.assign(y=rng.poisson(np.exp(np.sin(5 * data.x) + data.z**2 / 10)))


@pytest.mark.parametrize("term", TERMS)
def test_knots_and_constraints_come_from_the_fitted_rows(term):
    data = DATA.assign(y=DATA.y.where(DATA.x > 0.1))
    actual, expected = (
        glm(f"y ~ {term}", data, subset="x < 0.8"),
        glm(f"y ~ {term}", data.query("0.1 < x < 0.8")),
    )
    assert actual.predict(NEW).tolist() == approx(expected.predict(NEW).tolist())
    if not term.startswith("ti"):
        assert actual.model_matrix().iloc[:, 1:].sum().tolist() == approx([0] * (actual.rank - 1), abs=1e-8)


@pytest.mark.parametrize("term", [*TERMS, "s(x, by = u)", "s(x, u, z, k = 20)"])
def test_marginal_effect_is_the_derivative_of_the_prediction(term):
    fit, step = glm(f"y ~ {term}", DATA), 1e-6
    difference = fit.predict(DATA.assign(x=DATA.x + step)) - fit.predict(DATA.assign(x=DATA.x - step))
    assert fit.marginal_effects("x").to_frame()["estimate"].item() == approx(
        difference.mean() / (2 * step), abs=1e-5
    )


def test_frequencies_equal_repeated_rows():
    formula = "y ~ s(x) + te(z, u)"
    actual, expected = glm(formula, DATA, frequencies="w"), glm(formula, DATA.loc[DATA.index.repeat(DATA.w)])
    assert actual.predict(NEW, se=True).to_numpy() == approx(
        expected.predict(NEW, se=True).to_numpy(), abs=1e-5
    )
    assert actual.coef["(Intercept)"] == approx(expected.coef["(Intercept)"])


@pytest.mark.parametrize("term", ["s(x)", "s(x, z, k = 10)"])
def test_thin_plate_basis_on_many_values_does_not_depend_on_row_order(term):
    data = simulate_counts(2300)
    first, second = (
        glm(f"y ~ {term}", frame, "poisson") for frame in (data, data.sample(frac=1, random_state=1))
    )
    assert first.predict(data.head(20)).tolist() == approx(second.predict(data.head(20)).tolist(), rel=1e-6)


def test_distinct_values_beyond_the_limit_do_not_depend_on_partitions(monkeypatch):
    monkeypatch.setattr(distinct, "MAX_DISTINCT_VALUES", 100)
    x = np.random.default_rng(0).normal(size=5000).round(3)
    first, second = (distinct.DistinctPoints.from_columns([part]) for part in np.split(x[::-1], [1200]))
    expected = distinct.DistinctPoints.from_columns([x]).points
    assert first.merge(second).points.tolist() == expected.tolist()
    assert 25 < expected.size <= 100
    assert expected[0, [0, -1]].tolist() == [x.min(), x.max()]


def test_partitioned_data_gives_the_fit_in_memory(tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=70)
    formula = "count ~ grade + s(x, by = grade) + te(z, u) + s(site, bs = 're')"
    actual, expected = (glm(formula, data, "poisson") for data in (tmp_path / "rows.parquet", DATA))
    assert actual.predict(NEW).tolist() == approx(expected.predict(NEW).tolist(), rel=1e-4)


def test_large_fit_from_a_sample_equals_the_fit_from_a_cold_start():
    data, formula = simulate_counts(20_000), "y ~ s(x) + s(z, bs = 'cr') + g"
    warm = glm(formula, data, "poisson")
    cold = glm(formula, data, "poisson", start=np.zeros(warm.rank))
    assert warm._model._start_lambdas and not cold._model._start_lambdas
    assert warm.predict(data.head(20), se=True).to_numpy() == approx(
        cold.predict(data.head(20), se=True).to_numpy(), rel=1e-5
    )
    assert [warm.nobs, warm.aic] == approx([cold.nobs, cold.aic])


@pytest.mark.parametrize("term", ["s(x, bs = 'cr', k = 30)", "ns(x, 30)", "bs(x, 30)"])
def test_large_fit_retains_no_dense_basis(term, monkeypatch):
    monkeypatch.setattr(splines, "MAX_STORED_ENTRIES", 100_000)
    data = simulate_counts(40_000)[["x", "y"]]
    glm(f"y ~ {term}", data.head(500))
    tracemalloc.start()
    fit = glm(f"y ~ {term}", data)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert retained_bytes < 8 * fit.nobs * fit.rank / 4


def test_partitions_that_do_and_do_not_store_a_spline_combine(tmp_path, monkeypatch):
    monkeypatch.setattr(splines, "MAX_STORED_ENTRIES", 100_000)
    data = simulate_counts(100_000)
    data[:90_000].to_parquet(tmp_path / "a.parquet")
    data[90_000:].to_parquet(tmp_path / "b.parquet")
    actual, expected = (glm("y ~ ns(x, 5) + g", rows, "poisson") for rows in (tmp_path, data))
    assert actual.coef.tolist() == approx(expected.coef.tolist(), abs=1e-7)


def test_cyclic_smooth_repeats_with_the_period_of_its_knots():
    fit = glm("y ~ s(hour, bs = 'cc', knots = c(0, 24))", DATA)
    assert fit.predict({"hour": [-21, 27, 24]}).tolist() == approx(fit.predict({"hour": [3, 3, 0]}).tolist())


def test_smooth_of_dates_equals_that_of_days():
    data = DATA.assign(
        days=DATA.x * 1000, day=pd.Timestamp("2020-01-01") + pd.to_timedelta(DATA.x * 1000, "D")
    )
    assert glm("y ~ s(day)", data).fitted.tolist() == approx(
        glm("y ~ s(days)", data).fitted.tolist(), abs=1e-6
    )


def test_default_dimension_is_reduced_to_the_distinct_values():
    assert glm("y ~ s(w)", DATA).rank == 4


def test_function_in_context_replaces_the_smooth():
    assert glm("y ~ s(x)", DATA, context={"s": np.sin}).coef.tolist() == approx(
        glm("y ~ sin(x)", DATA).coef.tolist()
    )


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("s(w, k = 10)", r"s\(w, k = 10\).*largest valid k is 4"),
        ("s(x, k = 2)", "an integer from 3"),
        ("te(x, z, k = 40)", "at most 1,000 columns"),
        ("s(I(x > 0.5))", "only 2 distinct values"),
        ("s(g)", "must be numbers or dates"),
        ("s(x, x)", "linear function of the others"),
        ("s(x):g", "by itself"),
        ("log(s(x))", "by itself"),
        ("x + (s(x) | site)", "by itself"),
        ("s(x) + s(x, k = 5)", "repeats an earlier smooth"),
        ("s(x, m = 1)", "no argument 'm'"),
        ("s(x, bs = 'ad')", "bs must be one of"),
        ("s(x, z, bs = 'cr')", "takes one covariate"),
        ("s(site, bs = 're', k = 5)", "takes no k"),
        ("s(x, z, bs = 're')", "needs a factor"),
        ("s(x, bs = 'cr', knots = c(0.2, 0.8))", "beyond the knots"),
        ("s(x, bs = 'cc', knots = c(1, 0))", "increasing"),
        ("s(x, by = poly(z, 2))", "one column"),
    ],
)
def test_invalid_smooth_names_the_cause(terms, message):
    with pytest.raises(GLMError, match=message):
        glm(f"y ~ {terms}", DATA)
