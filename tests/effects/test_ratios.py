import numpy as np
import pandas as pd
import pytest
from effects_data import DATA
from pytest import approx

from glmform import BoundaryWarning, GLMError, SeparationWarning, anova, glm, load
from glmform.tables.console import measure_display_width

NUMERIC_COLUMNS = ["estimate", "se", "lower", "upper", "p", "term_df", "term_p"]


def test_ratios_are_the_exponentiated_coefficients_with_reference_rows():
    fit = glm("y ~ g * h + x", DATA, "quasipoisson")
    table, tidy = fit.ratios(0.9).to_frame(), fit.tidy(True, 0.9)[1:]
    is_reference = table.se.isna()
    assert table[is_reference][["term", "level", "estimate"]].values.tolist() == [
        ["g", "a", 1],
        ["h", "u", 1],
    ]
    columns = ["estimate", "lower", "upper", "p"]
    np.testing.assert_allclose(table[~is_reference][columns], tidy[columns])
    assert table.groupby("term", sort=False).given.first().tolist() == ["h = u", "g = a", "", ""]
    assert table.term_p[0] == approx(fit.wald_test(["gb = 0", "gc = 0", "gd = 0"]).to_frame().iloc[-1, -1])


def test_tidy_agrees_with_the_summary():
    fit = glm("cost ~ g + x + I(2 * x)", DATA, "gamma", link="log")
    np.testing.assert_allclose(fit.tidy().iloc[:, 1:5], fit.summary().coefficients)
    for method in ("wald", "profile"):
        np.testing.assert_allclose(fit.tidy(method=method)[["lower", "upper"]], fit.confint(method=method))


@pytest.mark.parametrize("scheme", ["sum", "helmert", "poly"])
@pytest.mark.parametrize("terms", ["g + x", "g * h * x", "0 + g * h", "h / g", "g + g:x"])
def test_ratios_do_not_depend_on_the_contrasts(terms, scheme):
    plain = glm(f"y ~ {terms}", DATA, "poisson")
    other = plain.update(contrasts={name: scheme for name in "gh" if name in terms})
    pd.testing.assert_frame_equal(other.ratios().to_frame(), plain.ratios().to_frame(), rtol=1e-6)


def test_without_an_intercept_levels_are_still_compared():
    with_one, without = (glm(f"y ~ {k} + g + h", DATA, "poisson").ratios().to_frame() for k in (1, 0))
    pd.testing.assert_frame_equal(without, with_one, rtol=1e-6)


@pytest.mark.parametrize("intercept", [0, 1])
def test_a_factor_of_many_levels_is_tested_as_a_small_one_is(intercept):
    rng = np.random.default_rng(1)
    data = {"g": rng.integers(0, 150, 3000), "x": rng.normal(size=3000), "y": rng.poisson(4, 3000)}
    table = glm(f"y ~ {intercept} + factor(g) + x", data, "poisson").ratios()
    expected = anova(glm("y ~ factor(g) + x", data, "poisson"), type=2, test="Wald")["Pr(>Chi)"]
    assert table["term_p"].dropna().tolist() == approx(expected.tolist())


def test_a_chosen_reference_level_is_kept():
    table = glm("y ~ C(g, Treatment('c'))", DATA, "poisson").ratios()
    means = DATA.groupby("g").y.mean()
    assert table["estimate"].tolist() == approx((means / means["c"]).tolist())


def test_a_spline_has_a_test_but_no_ratio():
    table = glm("y ~ ns(x, 3)", DATA, "poisson").ratios()
    assert table["estimate"].isna().tolist() == [True] and table["term_df"][0] == 3
    assert "nonEst" not in str(table)


def test_profile_ratios_use_the_likelihood():
    fit = glm("y ~ g + x", DATA, "poisson")
    table = fit.ratios(method="profile").to_frame()
    np.testing.assert_allclose(table[["lower", "upper"]][1:], np.exp(fit.confint()[1:]))
    assert table.term_p.dropna().tolist() == approx(fit.drop1()["Pr(>Chi)"][1:].tolist())
    with pytest.raises(GLMError, match="treatment contrasts"):
        fit.update(contrasts={"g": "sum"}).ratios(method="profile")
    with pytest.raises(GLMError, match="robust"):
        fit.robust().ratios(method="profile")


@pytest.mark.parametrize(
    ("formula", "family", "kind"),
    [
        ("b ~ x", "binomial", "odds"),
        ("b ~ x", "binomial(log)", "risk"),
        ("b ~ x", "binomial(cloglog)", "hazard"),
        ("y ~ x", "poisson", "rate"),
        ("cost ~ x", "Gamma(log)", "mean"),
    ],
)
def test_the_kind_of_ratio_is_named(formula, family, kind):
    assert glm(formula, DATA, family).ratios().title.startswith(f"{kind.capitalize()} ratios")


def test_other_links_and_empty_models_raise_an_error():
    with pytest.raises(GLMError, match="probit link"):
        glm("b ~ x", DATA, "binomial(probit)").ratios()
    with pytest.raises(GLMError, match="no terms"):
        glm("b ~ 1", DATA, "binomial").ratios()


def test_a_loaded_robust_fit_with_an_empty_cell_has_the_same_ratios(tmp_path):
    fit = glm("y ~ g * cell", DATA, "poisson").robust()
    fit.save(tmp_path / "fit.json")
    assert str(load(tmp_path / "fit.json").ratios()) == str(fit.ratios())
    assert ["d:v", "nonEst"] in [line.split() for line in str(fit.ratios()).splitlines()]


def test_a_separated_level_has_its_limit_and_no_wald_test():
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g + x", DATA.assign(y=DATA.y * (DATA.g != "d")), "poisson")
    table = fit.ratios().to_frame()
    assert (
        table.estimate[3] == 0
        and table.loc[3, NUMERIC_COLUMNS[1:]].isna().all()
        and np.isnan(table.term_p[0])
    )
    assert 0 < fit.ratios(method="profile")["upper"][3] < 0.1


def test_where_a_ratio_holds_is_printed_as_a_note():
    table = glm("y ~ g * h", DATA, "poisson").ratios()
    assert "given" not in str(table) and any("g at h = u; h at g = a" in note for note in table.notes)


def fit_on_boundary():
    data = {"y": [0, 1, 0, 0, 1, 0, 1, 1, 1, 1], "x": range(10), "g": list("ababababab")}
    with pytest.warns(BoundaryWarning):
        return glm("y ~ x + g", data, "binomial", link="log")


def test_on_the_boundary_ratios_and_coefficients_use_the_likelihood():
    fit = fit_on_boundary()
    limits, p = fit.confint()[1:], fit.drop1(test="LRT")["Pr(>Chi)"][1:]
    for table in (fit.ratios().to_frame().drop(index=1), fit.tidy(exponentiate=True)[1:]):
        np.testing.assert_allclose(table[["lower", "upper"]], np.exp(limits))
        np.testing.assert_allclose(table.p, p, rtol=1e-5)
        assert table.se.isna().all()


def test_on_the_boundary_wald_errors_are_nan_with_the_reason():
    fit = fit_on_boundary()
    for table in (
        fit.ratios(method="wald"),
        fit.emmeans("g"),
        fit.marginal_effects("x"),
        fit.estimate_contrast("x"),
    ):
        assert table["estimate"].notna().all() and table.to_frame()[["se", "lower", "upper"]].isna().all(
            axis=None
        )
        assert "edge of the mean's range" in table.notes[-1]
    with pytest.warns(BoundaryWarning):
        assert fit.tidy(method="wald").p.isna().all()


@pytest.mark.parametrize(
    ("formula", "kind"), [("b ~ g", "risk"), ("b ~ g + offset(log(pop))", "rate"), ("I(b / 2) ~ g", "rate")]
)
def test_a_poisson_fit_to_binary_data_without_an_offset_has_risk_ratios(formula, kind, tmp_path):
    fit = glm(formula, DATA, "quasipoisson").robust()
    fit.save(tmp_path / "fit.json")
    assert fit.ratios().kind == load(tmp_path / "fit.json").ratios().kind == kind
    assert fit.emmeans("g").pairs().title == f"Pairwise {kind} ratios"


def test_terms_selects_by_label_or_by_column():
    fit = glm("y ~ g * h + log(x)", DATA, "poisson")
    full = fit.ratios().to_frame()
    expected = pd.concat([full[full.term == "log(x)"], full[full.term == "g"]], ignore_index=True)
    pd.testing.assert_frame_equal(fit.ratios(terms=["x", "g"]).to_frame(), expected)
    with pytest.raises(GLMError, match="not a term"):
        fit.ratios(terms="z")


@pytest.mark.parametrize("label", ["long label " * 9, "区域" * 30])
def test_ratios_print_in_80_columns_with_each_label_beside_its_numbers(label):
    fit = glm(
        "y ~ g + cut(x, c(0, 3, 6, 10), include.lowest = TRUE)", DATA.assign(g=DATA.g + label), "poisson"
    )
    lines = str(fit.ratios()).splitlines()
    assert max(map(measure_display_width, lines)) <= 80
    (header,) = [line for line in lines if "estimate" in line]
    assert header.split() == ["term", "estimate", "lower", "upper", "p", "term_df", "term_p"]
    assert any(line.startswith("  b") and f"{fit.ratios()['estimate'][1]:.2f}"[:3] in line for line in lines)


def test_a_factor_of_many_levels_is_abbreviated_on_screen_unless_it_is_named():
    fit = glm("y ~ factor(g)", {"g": np.arange(900) % 300, "y": 1 + np.arange(900) % 7}, "poisson")
    table = fit.ratios()
    assert len(str(table).splitlines()) < 25 and "(290 more)" in str(table)
    assert len(table) == 300 and len(table.to_markdown().splitlines()) > 300
    assert len(str(fit.ratios(terms="g")).splitlines()) > 300
