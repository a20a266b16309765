"""Nesting checks in anova, and its tests on aliased, separated, penalised and robust fits."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, special
from testing_reference import DATA, assert_tables_equal, fit_reference_model

import glmform
from glmform import GLMError, NegativeBinomial, Tweedie, anova, glm


def fit_poisson(formula, data=DATA, **options):
    return glm(formula, data, "poisson", **options)


@pytest.mark.parametrize(
    ("small", "large", "df"),
    [
        ("y ~ x", "y ~ poly(x, 3)", 2),
        ("y ~ I(g == 'b')", "y ~ 0 + g", 1),
        ("y ~ I(x + z)", "y ~ z + x", 1),
        ("y ~ x + offset(log(pop))", "y ~ x + log(pop)", 1),
        ("y ~ offset(2 * x)", "y ~ x + offset(x)", 1),
        ("y ~ poly(pop, 2)", "y ~ I(pop + 2000) + I((pop + 2000)^2) + x", 1),
        ("y ~ I(x * 1e-15)", "y ~ I(x * 1e15) + z", 1),
        ("y ~ x + I(2 * x)", "y ~ x + z", 1),
        ("y ~ 0", "y ~ 1", 1),
        ("y ~ g * h", "y ~ g:h", 0),
    ],
)
def test_nesting_is_by_column_space(small, large, df):
    small, large = fit_poisson(small), fit_poisson(large)
    for sign in (1, -1):
        row = anova(*[small, large][::sign], test="Rao").to_frame().iloc[1]
        assert row["Df"] == sign * df
        assert row["Deviance"] == approx(sign * (small.deviance - large.deviance), abs=1e-8)
        assert np.isnan(row["Pr(>Chi)"]) == (df == 0)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: fit_poisson("y ~ z + g"), "not nested"),
        (lambda: fit_poisson("y ~ z"), "not nested"),
        (lambda: fit_poisson("y ~ 0 + x + z + v"), "not nested"),
        (lambda: fit_poisson("y ~ x + z", DATA.assign(x=DATA.v)), "not nested"),
        (lambda: fit_poisson("y ~ I(x + 1e-4 * v) + z"), "not nested"),
        (lambda: fit_poisson("y ~ x + z + offset(v)"), "offsets differ"),
        (lambda: fit_poisson("k ~ x + z"), "response"),
        (lambda: fit_poisson("y ~ x + z", weights="w"), "weights"),
        (lambda: fit_poisson("y ~ x + z", frequencies="w"), "frequencies"),
        (lambda: fit_poisson("y ~ x + z", DATA[1:]), "60 and 59 rows"),
        (lambda: fit_poisson("y ~ x + z", link="sqrt"), "links differ"),
        (lambda: fit_poisson("y ~ x + z", method="firth"), "firth"),
        (lambda: glm("y ~ x + z", DATA, "quasipoisson"), "families differ"),
        (lambda: glm("y ~ x + z", DATA, NegativeBinomial(2)), "families differ"),
        (lambda: glm("y ~ 1", DATA, "negative_binomial"), "more general family"),
        (lambda: "LRT", "takes fits"),
    ],
)
def test_models_that_cannot_be_compared_are_rejected(other, message):
    with pytest.raises(GLMError, match=message):
        anova(fit_poisson("y ~ x"), other())


def test_a_column_far_from_zero_is_not_taken_for_the_intercept():
    with pytest.raises(GLMError, match="not nested"):
        anova(fit_poisson("y ~ I(1e9 + x)"), fit_poisson("y ~ z + v"))


def test_nesting_is_detected_for_factors_with_many_levels():
    rng = np.random.default_rng(1)
    code = np.arange(30_000) % 3000
    data = pd.DataFrame({"id": code, "pair": code // 2, "x": rng.normal(size=len(code))})
    data = data.assign(y=rng.poisson(5, len(code)), almost=np.where(np.arange(len(code)) == 7, 0, code // 2))
    small, large = fit_poisson("y ~ x + factor(pair)", data), fit_poisson("y ~ factor(id) + x", data)
    row = anova(small, large, test="Rao").to_frame().iloc[1]
    assert (row["Df"], row["Rao"]) == (1500, approx(row["Deviance"], rel=0.02))
    with pytest.raises(GLMError, match="not nested"):
        anova(fit_poisson("y ~ x + factor(almost)", data), large)


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("formula", ["u ~ x + g * h", "u ~ x + z + I(x + z) + g", "u ~ x + factor(id) + v"])
def test_wald_is_the_f_test_in_a_linear_model(kind, formula):
    data = pd.concat([DATA] * 7, ignore_index=True).assign(id=np.arange(420) % 131)
    fit = glm(formula, data, weights="w")
    wald, f = (anova(fit, type=kind, test=test).to_frame() for test in ("Wald", "F"))
    assert_tables_equal(wald[["Df", "Pr(>F)"]], f.loc[wald.index, ["Df", "Pr(>F)"]])


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial"])
def test_frequencies_are_repeated_rows_and_zero_weights_are_no_rows(family):
    data = DATA.assign(f=DATA.w - 1, keep=(DATA.index % 7 > 0) * 1.0)
    counted = glm("k ~ x + g * h", data, family, frequencies="f", weights="keep")
    repeated = glm("k ~ x + g * h", data.loc[data.index.repeat(data.f * data.keep)], family)
    for run_method in (
        lambda fit: anova(fit, test="Rao"),
        lambda fit: anova(fit, type=3),
        lambda fit: anova(fit.update(". ~ I(2 * x)"), fit),
        lambda fit: fit.drop1(),
        lambda fit: fit.add1("~ . + z"),
        lambda fit: fit.confint(),
    ):
        assert_tables_equal(run_method(counted), run_method(repeated), rtol=1e-5)


def test_separated_fits_have_limiting_tests():
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    with pytest.warns(glmform.SeparationWarning):
        fit = fit_poisson("y ~ g + x", data)
    for test in ("LRT", "Rao"):
        others = anova(fit_poisson("y ~ g + x", data[data.g != "c"]), test=test).to_frame()
        assert anova(fit, test=test)["Pr(>Chi)"]["x"] == approx(others.loc["x", "Pr(>Chi)"], rel=1e-6, abs=0)
    assert anova(fit, type=2, test="Wald")["Chisq"].isna().tolist() == [True, False]


def test_a_null_model_without_valid_means_has_no_test():
    table = anova(glm("t ~ 0 + g + z", DATA, "gamma")).to_frame()
    assert table["Pr(>F)"].isna().tolist() == [True, True, False]
    assert table["Resid. Df"].tolist() == [60, 57, 56]


def test_intercept_only_model_has_no_term_rows():
    fit = fit_poisson("y ~ 1")
    assert [len(table) for table in (anova(fit), anova(fit, type=2), anova(fit, type=3), fit.drop1())] == [
        1,
        0,
        0,
        1,
    ]
    assert "NULL" in str(anova(fit))


def minimize_penalized_deviance(matrix, basis, offset=0.0):
    """Minimize the deviance of DATA.b over the columns `basis`, with Firth's penalty for `matrix`."""

    def compute_objective(coef):
        eta = basis @ coef + offset
        information = matrix.T * (special.expit(eta) * special.expit(-eta)) @ matrix
        return 2 * np.sum(np.logaddexp(0, eta) - DATA.b * eta) - np.linalg.slogdet(information)[1]

    return optimize.minimize(compute_objective, np.zeros(basis.shape[1]), tol=1e-9).fun


@pytest.mark.parametrize(
    ("formula", "offset"), [("b ~ z + x", 0), ("b ~ I(x + z)", 0), ("b ~ z + offset(x)", 1)]
)
def test_firth_tests_use_the_larger_penalty(formula, offset):
    small, large = (glm(f, DATA, "binomial", method="firth") for f in (formula, "b ~ x + z + g"))
    matrix = large.model_matrix().to_numpy()
    restricted = minimize_penalized_deviance(
        matrix, small.model_matrix().to_numpy(), offset * DATA.x.to_numpy()
    )
    assert anova(small, large)["LRT"][2] == approx(
        restricted - minimize_penalized_deviance(matrix, matrix), abs=1e-6
    )


def test_firth_tables_agree_with_each_other():
    small, large = (glm(f, DATA, "binomial", method="firth") for f in ("b ~ x", "b ~ x + g"))
    ratios = [
        anova(large)["LRT"],
        anova(large, type=2)["LR Chisq"],
        large.drop1()["LRT"],
        small.add1("g")["LRT"],
    ]
    assert [ratio["g"] for ratio in ratios] == approx([anova(small, large)["LRT"][2]] * 4)
    with pytest.raises(GLMError, match="not defined"):
        anova(large, test="Rao")


def test_robust_tables_agree_with_each_other_and_name_their_covariance():
    large = fit_reference_model("poisson").robust("HC1", cluster="town")
    small = large.update(". ~ . - g:h")
    tables = [anova(large), anova(small, large), large.drop1(), small.add1("~ . + g:h")]
    assert [t["Chisq"].iloc[-1] for t in tables] == approx(
        [large.wald_test("gb:hq = gc:hq = 0")["Chisq"][2]] * 4
    )
    assert all("Wald's" in str(table) and "robust" in str(table) for table in tables)
    for run_method in (
        lambda: anova(large, test="LRT"),
        lambda: anova(small, large, test="Rao"),
        lambda: glmform.step(large),
    ):
        with pytest.raises(GLMError, match="robust"):
            run_method()


def test_estimated_powers_are_compared_by_likelihood():
    data = DATA.assign(amount=DATA.t * DATA.k * DATA.b)
    small, large = glm("amount ~ x", data, "tweedie"), glm("amount ~ x + g", data, "tweedie")
    fixed = glm("amount ~ x", data, Tweedie(1.5))
    table = anova(fixed, small, large).to_frame()[1:]
    assert table["Df"].tolist() == [1, 2]
    assert table["LR stat."].tolist() == approx(2 * np.diff([fixed.loglik, small.loglik, large.loglik]))
    with pytest.raises(GLMError, match="same theta or power"):
        anova(small, large, test="F")


def test_no_overdispersion_is_no_evidence_against_poisson():
    with pytest.warns(glmform.BoundaryWarning):
        general = glm("w ~ x", DATA, "negative_binomial", weights="pop")
    row = anova(fit_poisson("w ~ x", weights="pop"), general).to_frame().loc[2]
    assert row[["LR stat.", "Pr(>Chi)"]].tolist() == approx([0, 1], abs=1e-9)


def test_unconverged_fits_emit_a_warning():
    with pytest.warns(glmform.ConvergenceWarning):
        fit = fit_poisson("y ~ x + g", max_iter=1)
    with pytest.warns(glmform.ConvergenceWarning, match="not exact"):
        anova(fit)
    with pytest.raises(GLMError, match="did not converge"):
        fit.confint()


def test_type_3_is_rejected_where_the_model_depends_on_the_contrasts():
    with pytest.raises(GLMError, match="changes with the contrasts"):
        anova(fit_poisson("y ~ x:z + x:g"), type=3)


def test_parquet_fits_give_the_tables_of_in_memory_fits(tmp_path):
    for part in range(3):
        DATA[part * 20 : part * 20 + 20].to_parquet(tmp_path / f"{part}.parquet")
    for run_method in (
        lambda rows: anova(
            fit_poisson("y ~ I(g == 'b') + offset(x)", rows), fit_poisson("y ~ x + g", rows), test="Rao"
        ),
        lambda rows: anova(fit_poisson("y ~ x"), fit_poisson("y ~ x + g", rows)),
        lambda rows: anova(fit_poisson("y ~ x", rows), fit_poisson("y ~ x + g")),
        lambda rows: anova(fit_poisson("y ~ x + g * h", rows), type=3, test="Rao"),
        lambda rows: glmform.step(fit_poisson("y ~ z", rows), "~ z + x + g").steps,
        lambda rows: fit_poisson("y ~ x", rows).confint(),
    ):
        assert_tables_equal(run_method(tmp_path), run_method(DATA))
    with pytest.raises(GLMError, match="different data"):
        anova(fit_poisson("y ~ x", DATA.assign(x=DATA.v)), fit_poisson("y ~ x + g", tmp_path))


def test_type_3_without_an_intercept_does_not_depend_on_the_contrasts():
    data = DATA.assign(half=np.where(DATA.z > 0, "up", "down"))
    tables = [
        anova(fit_poisson("y ~ 0 + g + half", data, contrasts={"half": scheme}), type=3)["LR Chisq"].tolist()
        for scheme in ("treatment", "SAS", "sum")
    ]
    centred = fit_poisson("y ~ 0 + I(ifelse(half == 'up', 1, -1))", data)
    assert tables[0] == approx(tables[1]) == tables[2]
    assert tables[0][0] == approx(centred.deviance - fit_poisson("y ~ g + half", data).deviance)


@pytest.mark.parametrize("power", [0, 1, 3])
def test_a_power_outside_the_range_searched_is_not_nested(power):
    rng = np.random.default_rng(0)
    data = {"y": Tweedie(1.5).sample(rng, np.full(200, 9.0), 0.3)}
    with pytest.raises(GLMError, match=f"families differ.*power={power}"):
        anova(glm("y ~ 1", data, Tweedie(power), link="log"), glm("y ~ 1", data, "tweedie"))


@pytest.mark.filterwarnings("ignore::glmform.SeparationWarning")
def test_separated_rows_do_not_dilute_f_tests():
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    fits = [glm("y ~ g + x", rows, "quasipoisson") for rows in (data, data[data.g != "c"])]
    for compute_p in (
        lambda fit: anova(fit)["Pr(>F)"]["x"],
        lambda fit: anova(fit, type=2)["Pr(>F)"]["x"],
        lambda fit: fit.drop1()["Pr(>F)"]["x"],
        lambda fit: fit.add1("z")["Pr(>F)"]["z"],
    ):
        actual, expected = map(compute_p, fits)
        assert actual == approx(expected, rel=1e-5, abs=0)
