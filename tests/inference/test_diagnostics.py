"""Diagnostics, sandwiches, held-out scores and simulation, against identities that they must satisfy."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from glmform import BoundaryWarning, DataError, GLMError, SeparationWarning, Tweedie, glm
from glmform.data.frames import as_frame
from glmform.data.sources import MemorySource
from glmform.inference.robust import cluster_meat, whitening


def simulate_data(n=120, seed=0):
    rng = np.random.default_rng(seed)
    x, m = rng.normal(size=n), rng.integers(2, 9, n)
    return pd.DataFrame(
        {
            "x": x,
            "z": rng.normal(size=n) + x / 2,
            "g": rng.choice(list("abc"), n),
            "firm": rng.integers(20, size=n),
            "w": rng.integers(4, size=n),
            "m": m,
            "k": rng.poisson(m * np.exp(x / 3)),
            "t": rng.gamma(4, np.exp(x / 3)),
            "s": rng.binomial(m, special.expit(x)),
        }
    )


@pytest.fixture
def d():
    return simulate_data()


MODELS = [
    ("k ~ x + g + offset(log(m))", "poisson"),
    ("t ~ x + z", "Gamma(log)"),
    ("cbind(s, m - s) ~ x + g", "binomial"),
    ("s > 2 ~ x + z", "binomial"),
    ("k ~ 0 + x + z", "quasipoisson"),
]


def compute_results(fit, data):
    sandwiches = [fit.robust(type, by).se for type in ("HC1", "HC3") for by in (None, "firm")]
    tables = [fit.goodness_of_fit().to_frame(), fit.evaluate(data).to_frame(), fit.vif()]
    return np.concatenate([np.ravel(values) for values in (*sandwiches, *tables)])


def refit_in_partitions(fit, data, cuts):
    """The fit again, on its rows held as several frames with levels of their own."""
    frames = MemorySource([as_frame(data.iloc[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True)])
    call = replace(fit._call)
    call.data = call.data._replace(frames=frames)
    return type(fit)._from_call(call)


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_frequencies_are_repeated_rows(d, formula, family):
    rows = d.loc[d.index.repeat(d.w)]
    counted, repeated = glm(formula, d, family, frequencies="w"), glm(formula, rows, family)
    assert_allclose(compute_results(counted, d), compute_results(repeated, rows), rtol=1e-6)
    assert_allclose(counted.influence().loc[rows.index], repeated.influence(), rtol=1e-6)
    assert_allclose(counted.dfbetas().loc[rows.index], repeated.dfbetas(), rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize(("formula", "family"), MODELS)
def test_rows_of_zero_weight_count_for_nothing(d, formula, family):
    d = d.assign(w=d.w.clip(upper=1))
    full, part = glm(formula, d, family, weights="w"), glm(formula, d[d.w > 0], family)
    assert_allclose(compute_results(full, d), compute_results(part, d[d.w > 0]), rtol=1e-6)
    assert_allclose(full.influence()[d.w > 0], part.influence(), rtol=1e-6)
    assert (full.influence()[d.w == 0] == [0, 0, 0, 0, 0, 1]).all(axis=None)


def test_partitioned_rows_give_the_same_results(d):
    d = d.sort_values("firm").assign(firm=lambda d: "f" + d.firm.astype(str))
    d.loc[d.index[30:40], "x"] = np.nan
    fit = glm("k ~ x + g", d, "poisson")
    split = refit_in_partitions(fit, d, [30, 40, 77])
    assert_allclose(compute_results(split, d), compute_results(fit, d), rtol=1e-7)
    assert_allclose(split.residuals("quantile", seed=3), fit.residuals("quantile", seed=3), atol=1e-7)
    assert split.simulate(2, seed=3).equals(fit.simulate(2, seed=3))


def test_batch_sizes_do_not_change_results(d, monkeypatch):
    fit = glm("k ~ x + g", d, "poisson")
    expected = compute_results(fit, d)
    monkeypatch.setattr(whitening, "MAX_CHUNK_ENTRIES", 100)
    monkeypatch.setattr(cluster_meat, "MAX_BATCH_ENTRIES", 30)
    assert_allclose(compute_results(fit, d), expected, rtol=1e-10)


def test_a_large_factor_agrees_with_dense_algebra():
    d = simulate_data(1500).assign(site=np.arange(1500) % 125)
    fit = glm("t ~ x + g + factor(site)", d)
    x, e = fit.model_matrix().to_numpy(), fit.residuals().to_numpy()
    bread = np.linalg.inv(x.T @ x)
    hat = np.sum(x @ bread * x, axis=1)
    assert_allclose(fit.influence()["hat"], hat)
    assert_allclose(fit.robust().se, np.linalg.norm(x @ bread * (e / (1 - hat))[:, None], axis=0))
    for by in ("firm", "site"):
        sums = pd.DataFrame(x @ bread * e[:, None]).groupby(d[by]).sum()
        expected = np.linalg.norm(sums, axis=0) * np.sqrt(len(sums) / (len(sums) - 1))
        assert_allclose(fit.robust(cluster=by).se, expected, rtol=1e-6)
    changes = fit.dfbetas().iloc[0] * np.sqrt(bread.diagonal())
    smaller = fit.update(data=d[1:])
    assert_allclose(changes * smaller.dispersion**0.5, fit.coef - smaller.coef, atol=1e-9)
    v, blocks = bread[1:, 1:], np.repeat([0, 1, 2], [1, 2, 124])
    logdet = [[np.linalg.slogdet(v[np.ix_(s, s)])[1] for s in (blocks == k, blocks != k)] for k in range(3)]
    assert_allclose(fit.vif()["GVIF"], np.exp(np.sum(logdet, axis=1) - np.linalg.slogdet(v)[1]))


def test_collinear_columns_keep_precision(d):
    plain, shifted = (glm(f"k ~ I(x + {c}) + I((x + {c})^2)", d, "poisson") for c in (0, 2000))
    for by in (None, "firm"):
        assert shifted.robust(cluster=by).se.iloc[2] == pytest.approx(plain.robust(cluster=by).se.iloc[2])
    assert_allclose(shifted.influence()["hat"], plain.influence()["hat"], rtol=1e-6)


def test_cluster_argument_forms_agree(d):
    d.loc[3, "x"] = np.nan
    fit = glm("k ~ x", d.assign(long=d.firm + 2**60), "poisson")
    expected = fit.robust(cluster="firm").se
    dates = pd.to_datetime(d.firm, unit="D")
    forms = ["long", "~ firm", ["firm"], d.firm[::-1], d.firm.to_numpy(), list(d.firm.astype(str)), dates]
    for given in (*forms, d[["firm"]], d.firm.astype(pd.CategoricalDtype(range(50))), [d.firm, "firm"]):
        assert_allclose(fit.robust(cluster=given).se, expected)
    assert_allclose(fit.robust(cluster=d.firm.where(d.index != 3)).se, expected)


@pytest.mark.parametrize(
    ("cluster", "message"),
    [
        ("frim", "firm"),
        ("incomplete", "missing in row 5"),
        ("one", "at least two"),
        (["g", "m", "w", "firm"], "two or three"),
        ([], "two or three"),
        (3, "not 3"),
        (np.arange(7), "7 values"),
    ],
)
def test_invalid_clusters_are_rejected(d, cluster, message):
    fit = glm("k ~ x", d.assign(incomplete=d.g.where(d.index != 5), one=1), "poisson")
    with pytest.raises(GLMError, match=message):
        fit.robust(cluster=cluster)


def test_full_leverage_is_named(d):
    fit = glm("t ~ x + alone", d.assign(alone=d.index == 17))
    assert fit.influence().loc[17].fillna(-1).tolist() == [1, -1, -1, -1, -1, -1]
    with pytest.raises(GLMError, match=r"row 17.*HC1"):
        fit.robust()
    with pytest.raises(GLMError, match=f"cluster {d.firm[17]}:.*HC1"):
        fit.robust("HC2", "firm")
    assert fit.robust("HC1").se.notna().all()


def test_a_robust_fit_is_new_and_stays_robust(d):
    fit = glm("k ~ x", d, "poisson")
    before, robust = str(fit.summary()), fit.robust(cluster="firm")
    assert str(fit.summary()) == before
    assert "20 clusters by firm" in " ".join(str(robust.summary()).split())
    assert robust.predict({"x": 0}, "link", se=True)["se"].item() == pytest.approx(robust.se.iloc[0])
    assert_allclose(robust.update(". ~ . + z").se, fit.update(". ~ . + z").robust(cluster="firm").se)
    assert_allclose(robust.robust("HC1").se, fit.robust("HC1").se)


def test_separated_fits_give_limiting_results(d):
    d.loc[d.g == "c", "k"] = 0
    with pytest.warns(SeparationWarning):
        fit = glm("k ~ x + g", d, "poisson")
    rest = glm("k ~ x + g", d[d.g != "c"], "poisson")
    assert_allclose(fit.robust().se, [*rest.robust().se, np.nan], rtol=1e-6)
    assert_allclose(fit.influence()["hat"][d.g != "c"], rest.influence()["hat"], rtol=1e-6)
    assert fit.evaluate(d)["deviance"].item() == pytest.approx(fit.deviance)
    assert fit.goodness_of_fit()["p"]["Link"] == pytest.approx(rest.goodness_of_fit()["p"]["Link"])
    assert np.isfinite(fit.residuals("quantile", seed=0)).all()
    assert (fit.simulate(3, seed=0)[d.g == "c"] == 0).all(axis=None)


def test_boundary_fit_has_influence_but_no_sandwich(d):
    with pytest.warns(BoundaryWarning):
        fit = glm("x > 0 ~ x", d, "binomial", link="log")
    with pytest.raises(GLMError, match=r"edge|boundary"):
        fit.robust()
    assert fit.influence()["hat"].idxmax() == d.x.idxmax()
    assert fit.evaluate(d)["deviance"].item() == pytest.approx(fit.deviance)
    with pytest.raises(DataError, match="no valid mean for row 0"):
        fit.evaluate({"x": [9.0]})


@pytest.mark.parametrize("formula", ["k ~ 1", "k ~ 0 + offset(log(m))"])
def test_models_without_terms_have_finite_diagnostics(d, formula):
    fit = glm(formula, d, "poisson")
    assert fit.influence()["hat"].sum() == pytest.approx(fit.rank)
    assert not np.isinf(compute_results(fit, d)).any()
    assert fit.evaluate(d)["null_deviance"].item() == pytest.approx(fit.deviance)


@pytest.mark.parametrize(
    ("formula", "family"), [*MODELS, ("k ~ x", Tweedie(1.5)), ("k ~ x", "negative_binomial")]
)
def test_evaluate_on_the_fitted_rows_gives_the_fit(d, formula, family):
    fit = glm(formula, d, family, weights="w")
    expected = [fit.nobs, fit.deviance, fit.null_deviance, fit.loglik]
    assert_allclose(fit.evaluate(d).to_frame().iloc[0, :4], expected, rtol=1e-6)


def test_evaluate_estimates_nothing_from_the_new_rows(d):
    fit, new = glm("t ~ x", d), simulate_data(30, seed=1)
    errors = new.t - fit.predict(new)
    loglik = stats.norm.logpdf(errors, scale=np.sqrt(fit.deviance / fit.nobs)).sum()
    expected = [30, (errors**2).sum(), ((new.t - d.t.mean()) ** 2).sum(), loglik]
    assert_allclose(fit.evaluate(new).to_frame().iloc[0, :4], expected)
    assert "missing values: 1" in str(fit.evaluate(new.assign(t=new.t.where(new.index != 2))))


def test_evaluate_requires_array_arguments_again(d):
    fit = glm("k ~ x", d, "poisson", weights=d.w, offset=np.log(d.m))
    with pytest.raises(GLMError, match="weights="):
        fit.evaluate(d)
    assert fit.evaluate(d, offset="log(m)", weights="w")["deviance"].item() == pytest.approx(fit.deviance)
    for bad in (d.drop(columns="k"), d.assign(k=-1), d[:0]):
        with pytest.raises(DataError):
            fit.evaluate(bad, offset=0, weights=1)


def test_pseudo_r_squared_matches_its_definitions(d):
    fit, null = glm("s > 2 ~ x", d, "binomial"), glm("s > 2 ~ 1", d, "binomial")
    table = fit.goodness_of_fit().to_frame()
    cox_snell = 1 - np.exp(2 * (null.loglik - fit.loglik) / 120)
    expected = [1 - fit.loglik / null.loglik] * 2 + [cox_snell, cox_snell / (1 - np.exp(null.loglik / 60))]
    assert_allclose(table["R-squared"].dropna(), expected)
    assert table["p"].dropna().index.tolist() == ["Link"]
    with pytest.raises(GLMError, match="0/1"):
        fit.dispersion_test()


def test_large_counts_get_the_chi_square_test(d):
    fit = glm("I(k + 20) ~ x", d, "poisson")
    pearson = (fit.residuals("pearson") ** 2).sum()
    expected = [pearson / 118, pearson, 118, stats.chi2.sf(pearson, 118)]
    assert_allclose(fit.dispersion_test().to_frame().loc["Pearson"], expected)
    assert fit.goodness_of_fit()["p"]["Deviance"] == pytest.approx(stats.chi2.sf(fit.deviance, 118))


def test_quantile_residuals_keep_both_tails():
    fit = glm("y ~ 0 + offset(eta)", {"y": [0, 1, 0, 1], "eta": [60, -60, 900, -900]}, "binomial")
    fraction = np.random.default_rng(1).random(4)
    far = special.ndtri(np.exp(-60) * np.array([fraction[0], 1 - fraction[1]])) * [1, -1]
    assert_allclose(fit.residuals("quantile", seed=1), [*far, -(1800**0.5), 1800**0.5])


def test_simulations_have_the_form_of_the_response(d):
    d = d.assign(outcome=np.where(d.s > 2, "yes", "no"))
    pairs = glm("cbind(s, m - s) ~ x", d, "binomial").simulate(2, seed=0)
    assert pairs["sim_2"].sum(axis=1).tolist() == d.m.tolist()
    assert set(glm("outcome ~ x", d, "binomial").simulate(seed=0)["sim_1"]) == {"no", "yes"}
    successes = glm("s / m ~ x", d, "binomial", weights="m").simulate(2, seed=0)["sim_2"] * d.m
    assert_allclose(successes, pairs["sim_2", "successes"])
    counts = glm("k ~ x", d, "poisson", frequencies="w").simulate(seed=0)["sim_1"]
    assert counts.dtype.kind == "i"
    assert counts.index.equals(d.index.repeat(d.w))


def test_simulations_have_the_fitted_moments(d):
    fit = glm("t ~ x", d, "Gamma(log)", weights="m")
    scaled = fit.simulate(400, seed=0).div(fit.fitted, axis=0).sub(1).mul(np.sqrt(d.m), axis=0).to_numpy()
    assert [scaled.mean(), scaled.var() / fit.dispersion] == pytest.approx([0, 1], abs=0.03)


def test_random_draws_reject_invalid_arguments(d):
    fit, quasi = glm("k ~ x", d, "poisson"), glm("k ~ x", d, "quasipoisson")
    for arguments in ((0,), (1.5,), (10**9,), (1, "seed"), (1, -1)):
        with pytest.raises(GLMError):
            fit.simulate(*arguments)
    for call in (
        quasi.simulate,
        lambda: quasi.residuals("quantile"),
        lambda: quasi.predict(interval="prediction"),
    ):
        with pytest.raises(GLMError, match="quasipoisson"):
            call()


def test_parquet_files_give_the_same_results(d, tmp_path):
    pytest.importorskip("pyarrow")
    d = d.sort_values("firm", ignore_index=True).assign(firm=lambda d: "f" + d.firm.astype(str))
    for k in range(3):
        d[40 * k : 40 * (k + 1)].to_parquet(tmp_path / f"{k}.parquet")
    stored, in_memory = (glm("k ~ x + g", data, "poisson", weights="w") for data in (tmp_path, d))
    assert_allclose(compute_results(stored, tmp_path), compute_results(in_memory, d), rtol=1e-7)
    assert_allclose(stored.residuals("quantile", seed=3), in_memory.residuals("quantile", seed=3), atol=1e-7)
    with pytest.raises(GLMError, match="name"):
        stored.robust(cluster=d.firm)


def test_a_pickled_fit_stays_robust(d):
    robust = glm("k ~ x + z", d, "poisson").robust(cluster="firm")
    assert_allclose(pickle.loads(pickle.dumps(robust)).update(". ~ x").se, robust.update(". ~ x").se)


def test_simulating_in_batches_fills_every_column_from_one_stream(monkeypatch):
    data = {"y": [1, 3, 4, 8, 5], "x": [1.0, 2, 3, 4, 5], "w": [1, 1, 0, 1, 1]}
    fit = glm("y ~ x", data, "poisson", weights="w")
    at_once = fit.simulate(7, seed=1)
    monkeypatch.setattr("glmform.inference.diagnostics.randomised._BATCH_DRAW_COUNT", 10)
    assert fit.simulate(7, seed=1).equals(at_once)
    assert at_once.notna().sum().tolist() == [4] * 7
