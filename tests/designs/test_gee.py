"""Generalised estimating equations against R and against their definition."""

import numpy as np
import pandas as pd
import pytest
from designs_reference import REFERENCE, assert_matches_r, assert_same_estimates
from pytest import approx
from scipy.special import expit, ndtr

from glmform import ConvergenceWarning, DataError, GLMError, GLMWarning, WorkingCorrelation, anova, glm

STRUCTURES = ["independence", "exchangeable", "ar1", "unstructured"]


def fit_gee(formula, data, structure, family="gaussian", **options):
    return glm(formula, data, family, correlation=WorkingCorrelation(structure, "id", "visit", **options))


@pytest.mark.parametrize("case", REFERENCE["gee"], ids=lambda case: f"{case['link']}-{case['structure']}")
def test_estimates_correlation_and_qic_match_geeglm(data, case):
    correlation, weights = (
        WorkingCorrelation(case["structure"], "id", "visit"),
        case["weighted"] and "exposure",
    )
    fit = glm(
        case["formula"],
        data,
        case["family"],
        link=case["link"],
        weights=weights or None,
        correlation=correlation,
    )
    assert_matches_r(fit, case)
    assert fit.working_correlation.iloc[0, 1] == approx(sum(case["alpha"]), rel=1e-5)
    if not weights:
        assert [fit.dispersion, (fit.qic - fit.deviance) / 2] == approx(
            [case["dispersion"], case["penalty"]], rel=1e-4
        )


@pytest.mark.parametrize("correction", [None, "mancl_derouen"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_estimates_solve_the_equations_with_the_textbook_sandwich(data, structure, correction):
    fit = fit_gee("level ~ x + g", data, structure, correction=correction)
    design, residuals, clusters = fit.model_matrix(), fit.residuals("response"), []
    for _, rows in data.groupby("id"):
        visits, x = rows.visit.astype(str), design.loc[rows.index].to_numpy()
        weighted = x.T @ np.linalg.inv(fit.working_correlation.loc[visits, visits])
        clusters.append((x, weighted, residuals[rows.index].to_numpy()))
    bread = np.linalg.inv(sum(weighted @ x for x, weighted, _ in clusters))
    assert bread @ sum(weighted @ r for _, weighted, r in clusters) == approx(np.zeros(4), abs=1e-6)
    leverage_factor = correction is not None
    effects = np.array(
        [
            bread @ w @ np.linalg.solve(np.eye(len(r)) - leverage_factor * x @ bread @ w, r)
            for x, w, r in clusters
        ]
    )
    assert fit.vcov.to_numpy() == approx(effects.T @ effects, rel=1e-4)
    assert fit.summary().coefficients.columns[2] == ("t value" if correction else "z value")


def test_unstructured_correlations_are_mean_products_over_the_available_pairs(data):
    fit = fit_gee("level ~ x", data, "unstructured")
    wide = data.assign(r=fit.residuals("pearson")).pivot(index="id", columns="visit", values="r")
    assert fit.working_correlation.loc["2", "5"] == approx(
        (wide[2] * wide[5]).mean() / fit.dispersion, rel=1e-5
    )


def test_autocorrelation_of_long_series_is_the_least_squares_fit():
    rng = np.random.default_rng(2)
    series = pd.DataFrame({"id": np.arange(600) // 150, "visit": np.arange(600) % 150})
    series["y"] = np.convolve(rng.normal(size=620), 0.6 ** np.arange(21), "valid")
    series = series.sample(500, random_state=1)
    fit = fit_gee("y ~ 1", series, "ar1")
    series = series.assign(r=fit.residuals("pearson"), rank=series.visit.rank(method="dense"))
    pairs = series.merge(series, on="id").query("rank_x > rank_y")
    products, lags = pairs.r_x * pairs.r_y / fit.dispersion, pairs.rank_x - pairs.rank_y
    alpha = fit.working_correlation.iloc[0, 1]
    losses = [np.square(products - (alpha + change) ** lags).sum() for change in (-1e-4, 0, 1e-4)]
    assert losses[1] < min(losses[0], losses[2])


def test_exchangeable_clusters_of_100000_rows_are_fitted():
    rng = np.random.default_rng(3)
    cluster, x = np.arange(300_000) % 3, rng.normal(size=300_000)
    rows = {"y": x + cluster + rng.normal(size=300_000), "x": x, "id": cluster}
    fit = glm("y ~ x", rows, correlation=WorkingCorrelation("exchangeable", "id"))
    assert fit.coef["x"] == approx(glm("y ~ x + factor(id)", rows).coef["x"], rel=1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_clusters_may_span_parquet_row_groups(data, structure, tmp_path):
    data.to_parquet(tmp_path / "rows.parquet", row_group_size=40)
    fits = [
        fit_gee("case ~ x + g", rows, structure, "binomial") for rows in (tmp_path / "rows.parquet", data)
    ]
    assert_same_estimates(*fits)


@pytest.mark.parametrize(
    ("response", "family"),
    [("count", "negative_binomial"), ("cost", "inverse_gaussian(log)"), ("count", "tweedie")],
)
def test_independence_gives_the_clustered_sandwich_for_other_families(data, response, family):
    fit, plain = (
        fit_gee(f"{response} ~ x", data, "independence", family),
        glm(f"{response} ~ x", data, family),
    )
    assert fit.se.tolist() == approx((plain.robust(cluster="id").se * np.sqrt(71 / 72)).tolist(), rel=1e-5)


def test_tests_are_walds_and_likelihood_methods_are_rejected(data):
    fit = fit_gee("case ~ x + g", data, "exchangeable", "binomial")
    expected = fit.wald_test("gb = gc = 0")["Pr(>Chi)"].iloc[1]
    tables = fit.drop1(), anova(fit, type=2), anova(fit.update(". ~ . - g"), fit)
    assert [table.to_frame().iloc[-1, -1] for table in tables] == approx([expected] * 3)
    for call in (
        lambda: fit.drop1(test="LRT"),
        lambda: fit.confint(method="profile"),
        fit.simulate,
        fit.robust,
    ):
        with pytest.raises(GLMError):
            call()


def test_coefficients_of_the_clusters_themselves_have_no_standard_error(data):
    with pytest.warns(GLMWarning, match="no standard error"):
        assert fit_gee("level ~ factor(id)", data, "independence").se.isna().all()


@pytest.mark.parametrize("structure", ["ar1", "unstructured"])
def test_repeated_time_error_names_the_cluster_and_the_time(data, structure):
    data.loc[data.id == 7, "visit"] = 3
    with pytest.raises(DataError, match=r"visit = 3 is repeated within the cluster id = 7"):
        fit_gee("level ~ x", data, structure)


@pytest.mark.parametrize("structure", STRUCTURES[1:])
def test_indefinite_correlation_is_an_error(structure):
    rows = {"y": [9, 9, -9, -9, 0.1, -0.1, 0, 0], "id": [1, 1, 2, 2, 3, 4, 5, 6], "visit": [1, 2] * 4}
    with pytest.raises(DataError, match="not positive definite"):
        fit_gee("y ~ 1", rows, structure)


def test_diverging_iterations_are_not_taken_for_convergence():
    """geeglm diverges on these rows too."""
    rng, rows = np.random.default_rng(589), pd.DataFrame({"id": np.arange(75) // 5})
    rows["x"] = rng.normal(size=15)[rows.id] + 0.5 * rng.normal(size=75)
    latent = (rng.normal(size=15)[rows.id] + rng.normal(size=75)) / np.sqrt(2)
    rows = rows.assign(y=ndtr(latent) < expit(0.5 * rows.x)).sample(frac=0.9, random_state=rng)
    with pytest.warns(ConvergenceWarning, match="no solution"):
        assert not glm(
            "y ~ x", rows, "binomial", correlation=WorkingCorrelation("exchangeable", "id")
        ).converged


def test_invalid_options_name_the_argument(data):
    with pytest.raises(GLMError, match="needs time="):
        WorkingCorrelation("ar1", "id")
    with pytest.raises(GLMError, match="WorkingCorrelation"):
        glm("level ~ x", data, correlation="exchangeable")
    with pytest.raises(DataError, match="only alphabetical"):
        fit_gee("level ~ x", data.assign(visit="week " + data.visit.astype(str)), "ar1")
