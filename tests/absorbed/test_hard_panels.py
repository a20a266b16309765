"""Weak connections, collinearity, separation and the rank of the effects."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import sparse
from scipy.sparse.linalg import spsolve

from glmform import ConvergenceWarning, DataError, GLMError, GLMWarning, SeparationWarning, glm
from glmform.linalg import indicator_gram, indicator_rank


def simulate_chain(firm_count):
    """Each worker connects a firm with the next one, and x trends along the chain."""
    rng, worker = np.random.default_rng(0), np.repeat(np.arange(firm_count - 1), 4)
    firm = worker + np.arange(len(worker)) % 2
    x = rng.normal(size=len(firm)) + firm / 10 - worker / 20
    eta = 0.3 * (x - firm / 20) + 3 + np.sin(firm / 50)
    columns = {"v": x + firm / 7 + rng.normal(size=len(x)), "y": rng.poisson(np.exp(eta)) + 1}
    return pd.DataFrame({"worker": worker, "firm": firm, "x": x, "w": rng.lognormal(0, 2, len(x)), **columns})


def solve_directly(data, working_response, weights):
    rows = np.arange(len(data))
    worker, firm = (sparse.csc_array((np.ones(len(data)), (rows, data[name]))) for name in ("worker", "firm"))
    design = sparse.hstack([data[["x"]].to_numpy(), worker, firm[:, 1:]], format="csc")
    weighted = design.T @ sparse.diags_array(np.asarray(weights))
    gram = sparse.csc_array(weighted @ design)
    variance = spsolve(gram, np.eye(1, design.shape[1])[0])[0]
    return spsolve(gram, weighted @ np.asarray(working_response))[0], variance


def simulate_grid(seed=0):
    rng, (a, b, _) = np.random.default_rng(seed), np.indices((12, 8, 2)).reshape(3, -1)
    x = rng.normal(size=len(a))
    return pd.DataFrame({"a": a, "b": b, "x": x, "y": rng.poisson(np.exp(0.3 * x)), "v": rng.normal(x)})


def test_a_long_chain_gives_the_direct_solution():
    data = simulate_chain(5000)
    fit = glm("v ~ x | worker + firm", data, weights="w")
    coef, variance = solve_directly(data, data.v, data.w)
    assert [fit.coef["x"], fit.se["x"] ** 2 / fit.dispersion] == approx([coef, variance], rel=1e-7)


def test_a_poisson_fit_on_a_long_chain_is_a_fixed_point_of_direct_irls():
    data = simulate_chain(3000)
    fit = glm("y ~ x | worker + firm", data, "poisson")
    coef, variance = solve_directly(data, fit.linear_predictor + data.y / fit.fitted - 1, fit.fitted)
    assert [fit.coef["x"], fit.se["x"] ** 2] == approx([coef, variance], rel=1e-7)


def test_a_sum_of_effects_is_aliased_on_a_long_chain():
    data = simulate_chain(5000).assign(u=lambda d: np.sqrt(d.firm) + np.cos(d.worker))
    assert glm("v ~ u + x | worker + firm", data).coef.isna().tolist() == [True, False]


def test_unsolved_equations_give_a_convergence_warning(monkeypatch):
    monkeypatch.setattr(indicator_gram, "MAX_FACTORIZATION_OPERATIONS", 0)
    monkeypatch.setattr(indicator_gram, "MAX_ITERATIONS", dict.fromkeys(indicator_gram.Stage, 20))
    with pytest.warns(ConvergenceWarning):
        assert not glm("v ~ x | worker + firm", simulate_chain(2000)).converged


def test_singletons_are_removed_along_a_chain():
    tail = pd.DataFrame({"a": 100 + np.arange(60) // 2, "b": 7 + np.arange(1, 61) // 2, "x": 1.0, "v": 2.0})
    data = simulate_grid()
    fit = glm("v ~ x | a + b", pd.concat([data, tail], ignore_index=True))
    assert list(fit.fitted.index) == list(data.index)
    assert "60 alone in a level" in " ".join(fit.summary().notes)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_a_regressor_that_effects_and_an_earlier_one_explain_is_aliased(family):
    data = simulate_grid().assign(u=lambda d: 2 * d.x + np.sqrt(d.a) - d.b).iloc[5:]
    fit, expected = glm("y ~ x + u + v | a + b", data, family), glm("y ~ x + v | a + b", data, family)
    assert fit.coef.drop("u").tolist() == approx(expected.coef.tolist()) and np.isnan(fit.coef["u"])
    assert fit.predict(data).tolist() == approx(expected.fitted.tolist())
    with pytest.warns(GLMWarning, match="NaN"):
        assert fit.predict(data.assign(u=data.u + 1)).isna().all()


def test_nearly_collinear_regressors_keep_their_accuracy():
    data = simulate_grid().assign(t=lambda d: 1e4 + d.x).iloc[5:]
    fit, expected = glm("v ~ t + I(t^2) | a + b", data), glm("v ~ x + I(x^2) | a + b", data)
    assert [fit.coef.iloc[1], fit.se.iloc[1]] == approx(
        [expected.coef.iloc[1], expected.se.iloc[1]], rel=1e-6
    )


def test_rows_separated_by_two_factors_are_removed_without_a_warning():
    data = simulate_grid().query("(a < 6) == (b < 4) or (a == 0 and b == 7)").assign(y=lambda d: d.y + 1)
    data.loc[(data.a == 0) & (data.b == 7), "y"] = 0
    fit = glm("y ~ x | a + b", data, "poisson")
    assert (fit.nobs, fit.df_residual, fit.separated) == (96, 96 - 18 - 1, [])
    assert "2 otherwise separated" in " ".join(fit.summary().notes)
    with pytest.warns(GLMWarning, match="connect"):
        assert fit.predict(data).isna().tolist() == (data.y == 0).tolist()


def test_separating_regressors_have_their_limits():
    data = simulate_grid()
    first, second = ((data.y == 0) & (data.index % 9 == k) for k in (0, 1))
    data = data.assign(p=1.0 * first, q=data.a - 2.0 * second, r=first * data.x)
    with pytest.warns(SeparationWarning, match="p, q"):
        fit = glm("y ~ x + p + q + r | a + b", data, "poisson")
    expected = glm("y ~ x | a + b", data[~(first | second)], "poisson")
    assert fit.coef.tolist() == approx([expected.coef["x"], -np.inf, np.inf, np.nan], nan_ok=True)
    assert fit.separated == ["p", "q", "r"]
    assert fit.robust(cluster="a").se["x"] == approx(expected.robust(cluster="a").se["x"])


def test_complete_separation_is_an_error_that_counts_the_rows():
    with pytest.raises(DataError, match="192 others are separated"):
        glm("x > 0 ~ x | a", simulate_grid(), "binomial")


@pytest.mark.parametrize("max_dense_size", [1000, 20])
def test_a_gravity_model_has_the_rank_of_its_indicators(monkeypatch, max_dense_size):
    monkeypatch.setattr(indicator_rank, "MAX_DENSE_SIZE", max_dense_size)
    origin, destination, year = np.indices((6, 6, 4)).reshape(3, -1)
    data = {"i": origin, "j": destination, "t": year, "v": np.random.default_rng(0).normal(size=144)}
    assert glm("v ~ 1 | i^t + j^t + i^j", data).df_residual == 5 * 5 * 3


def test_a_maximum_on_the_boundary_is_refused():
    data = simulate_grid().assign(y=lambda d: d.y * (d.a > 0))
    with pytest.raises(GLMError, match="boundary"):
        glm("y ~ x | a", data, "poisson", link="identity")


@pytest.mark.parametrize(("family", "link"), [("gamma", "inverse"), ("poisson", "sqrt"), ("gaussian", "log")])
def test_other_links_give_the_indicator_model(family, link):
    data = simulate_grid().assign(y=lambda d: d.y + 2)
    fit, expected = (glm(f"y ~ x {terms}", data, family, link=link) for terms in ("| a + b", "+ C(a) + C(b)"))
    assert [fit.coef["x"], fit.se["x"]] == approx([expected.coef["x"], expected.se["x"]], rel=1e-5)


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_scale_of_the_response_changes_no_slope(scale):
    data = simulate_grid().iloc[5:]
    fit, expected = (glm(f"I({s} * y) ~ x | a + b", data, "quasipoisson") for s in (scale, 1))
    assert [fit.coef["x"], fit.se["x"]] == approx([expected.coef["x"], expected.se["x"]], rel=1e-6)


def test_a_perfect_fit_converges():
    fit = glm("I(2 * x + a - b + 1e6) ~ x | a + b", simulate_grid().iloc[5:])
    assert fit.converged and fit.coef["x"] == approx(2)
