"""Sandwich covariances against dense algebra: absorbed factors, cluster definitions and degenerate cases."""

import pickle
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmform import GLMError, GLMWarning, anova, glm, load

CLUSTERS = [None, "site", "region", "year", "shift", "batch", ["site", "year"], ["year", "batch"]]


def build_panel(sites, years):
    rng, rows = np.random.default_rng(0), sites * years
    site, year = np.divmod(np.arange(rows), years)
    x, z, noise = rng.normal(size=(3, rows))
    columns = {"site": site, "year": year, "region": site // 5, "shift": 4 * site + year % 4}
    return pd.DataFrame(
        columns | {"batch": rng.integers(rows // 4, size=rows), "x": x, "z": z, "y": x + noise}
    )


@pytest.fixture(scope="module")
def data():
    return build_panel(125, 12)


@pytest.fixture(scope="module")
def fit(data):
    return glm("y ~ x + z + factor(site)", data)


def compute_textbook_sandwich(fit, data, cluster):
    x = fit.model_matrix().to_numpy()
    scores = pd.DataFrame(x @ np.linalg.inv(x.T @ x) * fit.residuals().to_numpy()[:, None])

    def compute_one_way(*names):
        sums = scores.groupby([data[name] for name in names]).sum().to_numpy()
        return sums.T @ sums * len(sums) / (len(sums) - 1)

    if cluster is None:
        return (scores.T @ scores).to_numpy()
    names = [cluster] if isinstance(cluster, str) else cluster
    subsets = [subset for size in (1, 2, 3) for subset in combinations(names, size)]
    return sum((-1) ** (len(subset) + 1) * compute_one_way(*subset) for subset in subsets)


def apply_sandwich_silently(fit, cluster):
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        return fit.robust("HC0", cluster)


@pytest.mark.parametrize("cluster", CLUSTERS, ids=str)
def test_vcov_predictions_and_wald_tests_use_the_sandwich(fit, data, cluster, tmp_path):
    robust, expected, x = (
        apply_sandwich_silently(fit, cluster),
        compute_textbook_sandwich(fit, data, cluster),
        fit.model_matrix(),
    )
    robust.save(tmp_path / "model.json")
    for model in (robust, load(tmp_path / "model.json")):
        assert_allclose(model.vcov, expected, atol=1e-12)
    variances = np.sum(x.to_numpy() @ expected * x.to_numpy(), axis=1)
    assert_allclose(
        robust.predict(se=True)["se"] ** 2, np.where(variances < 0, np.nan, variances), atol=1e-12
    )
    assert_allclose(
        robust.predict(type="terms", se=True)["se"]["x"], abs(data.x - data.x.mean()) * robust.se.x
    )
    coef = fit.coef.to_numpy()[1:3]
    assert_allclose(
        robust.wald_test("x = z = 0")["F"][2], coef @ np.linalg.solve(expected[1:3, 1:3], coef) / 2
    )


@pytest.mark.parametrize("cluster", CLUSTERS, ids=str)
def test_the_factor_is_tested_only_if_its_covariance_is_positive(fit, data, cluster):
    robust, block, coef = (
        apply_sandwich_silently(fit, cluster),
        compute_textbook_sandwich(fit, data, cluster)[3:, 3:],
        fit.coef.iloc[3:],
    )
    if np.linalg.eigvalsh(block)[0] > 1e-10:
        expected = coef @ np.linalg.solve(block, coef) / len(coef)
        assert anova(robust, type=2)["F"].iloc[2] == pytest.approx(expected)
    else:
        with pytest.warns(GLMWarning, match="left blank"):
            assert np.isnan(anova(robust, type=2)["F"].iloc[2])


def test_a_negative_variance_is_named(fit, data):
    negative = compute_textbook_sandwich(fit, data, ["site", "year"]).diagonal() < 0
    with pytest.warns(GLMWarning, match="negative variance") as caught:
        robust = fit.robust(cluster=["site", "year"])
    assert fit.coef.index[negative][0] in str(caught[0].message)
    assert robust.se.isna().tolist() == negative.tolist()
    assert "negative" in str(robust.summary())
    assert "negative" not in str(robust.robust().summary())


def test_sandwich_with_twenty_thousand_levels_matches_the_within_estimator():
    data = build_panel(20_000, 4)
    fit = glm("y ~ x + factor(site)", data)
    within = data.x - data.groupby("site").x.transform("mean")
    scores = within * fit.residuals() / (within @ within)
    assert fit.robust("HC0").se.x == pytest.approx(np.linalg.norm(scores))
    by_year = np.linalg.norm(scores.groupby(data.year).sum()) * (4 / 3) ** 0.5
    assert fit.robust(cluster="year").se.x == pytest.approx(by_year)
    with pytest.raises(GLMError, match="span several levels"):
        fit.robust(cluster="batch")


@pytest.fixture
def counts():
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"x": rng.normal(size=600), "g": np.tile(list("abc"), 200)})
    frame = frame.assign(**{name: rng.integers(12, size=600) for name in ("firm", "state", "year")})
    return frame.assign(y=1 + rng.poisson(np.exp(1 + 0.3 * frame.x)))


@pytest.mark.parametrize("family", ["gaussian", "poisson", "Gamma(log)"])
@pytest.mark.parametrize("cluster", ["g", ["g", "g^firm"]], ids=str)
@pytest.mark.parametrize("weight", [1, 1000])
def test_a_sandwich_without_information_gives_no_standard_errors(counts, family, cluster, weight, tmp_path):
    with pytest.warns(GLMWarning, match="no information on .Intercept., gb, gc"):
        robust = glm("y ~ g", counts, family, weights=weight).robust(cluster=cluster)
    robust.save(tmp_path / "model.json")
    for fit in (robust, load(tmp_path / "model.json")):
        assert fit.se.isna().all()
        assert fit.vcov.isna().all(axis=None)
        assert fit.predict({"g": ["a"]}, se=True)["se"].isna().all()


def test_an_absorbed_factor_clustered_on_itself_has_no_standard_errors(data):
    with pytest.warns(GLMWarning, match="no information"):
        assert glm("y ~ factor(site)", data).robust(cluster="site").se.isna().all()


def test_only_the_coefficients_without_information_lose_their_standard_errors(counts):
    counts["site"] = np.where(counts.g == "c", -1, counts.firm)
    fit = glm("y ~ 0 + g", counts)
    with pytest.warns(GLMWarning, match="no information on gc,"):
        robust = fit.robust(cluster="site")
    variances = compute_textbook_sandwich(fit, counts, "site").diagonal()
    assert_allclose(robust.se**2, [*variances[:2], np.nan])
    assert robust.wald_test("ga")["F"][2] == pytest.approx(fit.coef.ga**2 / variances[0])


def test_a_prediction_for_a_single_cluster_has_no_standard_error(counts):
    counts["site"] = np.where(counts.g == "c", -1, counts.firm)
    robust = glm("y ~ g", counts, "poisson").robust(cluster="site")
    assert robust.predict({"g": list("abc")}, se=True)["se"].isna().tolist() == [False, False, True]


def test_a_group_with_a_small_variance_keeps_its_standard_error(counts):
    counts["y"] = counts.x * np.where(counts.g == "c", 1e-6, 1)
    expected = counts.y[counts.g == "c"].std(ddof=0) / 200**0.5
    assert glm("y ~ 0 + g", counts).robust("HC0").se.gc == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.filterwarnings("ignore:The counts behind")
@pytest.mark.parametrize("type", ["HC0", "HC3"])
def test_sandwich_does_not_depend_on_the_scale_of_the_weights(counts, type):
    fits = [glm("y ~ x", counts, "poisson", weights=weight) for weight in (1, 1e-12)]
    assert_allclose(*(fit.robust(type, "firm").se for fit in fits), rtol=1e-5)


def test_firth_sandwich_gives_no_standard_error_for_a_separated_coefficient(counts):
    counts["y"] *= counts.g != "c"
    with pytest.warns(GLMWarning, match="no information on gc,.*separated"):
        robust = glm("y ~ x + g", counts, "poisson", method="firth").robust()
    assert robust.se.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(("cluster", "df"), [("firm", 11), (["firm", "year %% 5"], 4)], ids=str)
def test_clustered_t_and_f_use_the_cluster_count_minus_one(counts, cluster, df):
    robust = glm("y ~ x", counts).robust(cluster=cluster)
    p = 2 * stats.t.sf(abs(robust.coef.x / robust.se.x), df)
    tables = [robust.summary(), robust.wald_test("x"), robust.drop1(), anova(robust)]
    assert_allclose([table.to_frame().iloc[-1, -1] for table in tables], p)
    assert robust.confint().iloc[1, 1] == pytest.approx(robust.coef.x + stats.t.ppf(0.975, df) * robust.se.x)
    assert ("only 5 clusters" in robust.summary().notes[-1]) == (df == 4)
    assert robust.robust().summary().notes == glm("y ~ x", counts).robust().summary().notes
    poisson = robust.update(family="poisson")
    f_row = poisson.wald_test("x", test="F").to_frame().iloc[1]
    assert f_row["Pr(>F)"] == pytest.approx(stats.f.sf(f_row["F"], 1, df), rel=1e-9, abs=0)
    assert "z value" in poisson.summary().coefficients


@pytest.mark.parametrize("cluster", [["firm", "state", "year"], "~ firm + state + year"], ids=str)
def test_three_way_clusters_follow_inclusion_exclusion(counts, cluster):
    fit = glm("y ~ x", counts)
    assert_allclose(
        apply_sandwich_silently(fit, cluster).vcov,
        compute_textbook_sandwich(fit, counts, ["firm", "state", "year"]),
    )


@pytest.mark.parametrize(
    ("expression", "compute_labels"),
    [
        ("firm %/% 2", lambda data: data.firm // 2),
        ("firm^year", lambda data: 12 * data.firm + data.year),
        ("~ g:firm:year", lambda data: data.g + (12 * data.firm + data.year).astype(str)),
        ("I(firm + year)", lambda data: data.firm + data.year),
        ("halve_values(firm)", lambda data: data.firm // 2),
        ("x > mean(x)", lambda data: data.x > data.x.mean()),
    ],
)
def test_cluster_expressions_match_their_values(counts, expression, compute_labels, tmp_path):
    counts[:300].to_parquet(tmp_path / "0.parquet")
    counts[300:].to_parquet(tmp_path / "1.parquet")
    expected = glm("y ~ x", counts).robust(cluster=compute_labels(counts)).se
    for source in (counts, tmp_path):
        robust = glm("y ~ x", source, context={"halve_values": halve_values}).robust(cluster=expression)
        assert_allclose(robust.se, expected)
        assert_allclose(pickle.loads(pickle.dumps(robust)).update().se, expected)


def halve_values(values):
    return values // 2


@pytest.mark.parametrize("dtype", ["int64", "category"])
def test_large_integer_cluster_identifiers_stay_distinct(counts, dtype):
    fit = glm("y ~ x", counts.assign(id=(counts.firm + 2**60).astype(dtype)))
    assert_allclose(fit.robust(cluster="id").se, fit.robust(cluster="firm").se)


def test_update_does_not_reuse_a_cluster_array_on_other_data(counts):
    robust = glm("y ~ x", counts).robust(cluster=counts.firm.to_numpy())
    with pytest.raises(GLMError, match="cluster was given as an array"):
        robust.update(data=counts.sort_values("x"))
    assert_allclose(
        robust.update(subset="x > 0").se, glm("y ~ x", counts.query("x > 0")).robust(cluster="firm").se
    )
