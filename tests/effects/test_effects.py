import numpy as np
import pandas as pd
import pytest
from effects_data import DATA
from pytest import approx

from glmform import GLMError, SeparationWarning, glm

FORMULA = "y ~ g * ns(x, 2) + factor(k) + cut(z, c(-9, 0, 9)) + b + offset(log(pop))"


def compute_tables(fit):
    return [fit.emmeans("g", "k").to_frame(), fit.marginal_effects().to_frame(), fit.ratios().to_frame()]


def assert_same_tables(first, second):
    for one, other in zip(compute_tables(first), compute_tables(second), strict=True):
        pd.testing.assert_frame_equal(one, other, rtol=1e-6)


def test_frequencies_equal_repeated_rows():
    formula = FORMULA.replace("ns(x, 2)", "log(x)")
    repeated = DATA.loc[DATA.index.repeat(DATA.w)]
    assert_same_tables(
        glm(formula, DATA, "quasipoisson", frequencies="w"), glm(formula, repeated, "quasipoisson")
    )


def test_omitted_rows_do_not_affect_effects():
    formula, incomplete = FORMULA.replace("ns(x, 2)", "x"), DATA.assign(y=DATA.y.where(DATA.index % 5 > 0))
    kept = incomplete.dropna().query("pop > 8")
    assert_same_tables(glm(formula, incomplete, "poisson", subset="pop > 8"), glm(formula, kept, "poisson"))


def test_parquet_partitions_equal_data_in_memory(tmp_path):
    for name, rows in DATA.groupby("g"):
        rows.to_parquet(tmp_path / f"{name}.parquet")
    assert_same_tables(glm(FORMULA, tmp_path, "poisson"), glm(FORMULA, DATA, "poisson"))


def test_many_blocks_equal_one_block():
    formula, repeated = FORMULA.replace("ns(x, 2)", "x"), DATA.loc[DATA.index.repeat(800)]
    assert_same_tables(glm(formula, repeated, "poisson"), glm(formula, DATA, "poisson", frequencies=800))


def test_a_column_from_context_is_a_variable_too():
    given = glm("y ~ g + log(u)", DATA, "poisson", context={"u": DATA.x})
    plain = glm("y ~ g + log(x)", DATA, "poisson")
    assert given.marginal_effects()["estimate"].tolist() == approx(
        plain.marginal_effects()["estimate"].tolist()
    )


def test_many_factors_are_averaged_without_their_full_grid():
    rng = np.random.default_rng(0)
    data = {f"f{k}": rng.choice(list("abcde"), 600) for k in range(30)} | {"y": rng.normal(size=600)}
    fit = glm("y ~ .", data)
    assert fit.emmeans("f0")["estimate"][0] == approx(fit.coef.iloc[0] + fit.coef.iloc[5:].sum() / 5)


def test_bins_of_a_number_are_levels():
    fit = glm("y ~ cut(x, c(0, 3, 6, 10))", DATA, "poisson")
    means = DATA.y.groupby(pd.cut(DATA.x, [0, 3, 6, 10])).mean().to_numpy()
    assert fit.emmeans("x")["estimate"].tolist() == approx(means)
    assert fit.emmeans("x", at={"x": 4})["estimate"][0] == approx(means[1])
    assert fit.marginal_effects()["estimate"].tolist() == approx(means[1:] - means[0])
    assert fit.marginal_effects()["contrast"][0] == "(3,6] - (0,3]"


def test_the_offset_argument_follows_at_and_is_stated():
    fit = glm("y ~ g", DATA, "poisson", offset="log(pop)")
    rates = 1000 * DATA.groupby("g").y.sum() / DATA.groupby("g")["pop"].sum()
    assert fit.emmeans("g", at={"pop": 1000})["estimate"].tolist() == approx(rates.tolist())
    assert "offset argument at its mean" in " ".join(
        fit.update(offset=np.log(DATA["pop"])).emmeans("g").notes
    )


def test_undefined_points_and_unseen_cells_are_marked():
    means = glm("y ~ log(x)", DATA, "poisson").emmeans("x", at={"x": [-1, 2]})
    assert means["estimate"].isna().tolist() == [True, False] and "nonEst" in str(means)
    cells = glm("y ~ interaction(g, cell)", DATA, "poisson").emmeans("g:cell")
    assert cells["estimate"].isna().tolist() == [False] * 7 + [True]


@pytest.mark.parametrize(
    "terms", ["ns(x, 3) * g", "poly(x, 3) + z:scale(x)", "bs(x, 4):log(x)", "I(1 / x) + offset(sqrt(x))"]
)
def test_slopes_agree_with_differences_of_predictions(terms):
    fit = glm(f"y ~ {terms}", DATA, "poisson")
    higher, lower = (fit.predict(DATA.assign(x=DATA.x + step)) for step in (1e-5, -1e-5))
    assert fit.marginal_effects("x")["estimate"][0] == approx((higher - lower).mean() / 2e-5, rel=1e-6)


def test_a_slope_follows_a_logarithm_over_many_orders():
    data = DATA.assign(x=10 ** (DATA.x - 5))
    fit = glm("cost ~ log(x)", data)
    assert fit.marginal_effects()["estimate"][0] == approx((fit.coef.iloc[1] / data.x).mean(), rel=1e-5)


@pytest.mark.parametrize("step", ["I(pop > 30)", "ifelse(pop > 30, 1, 0)", "floor(pop / 10)"])
def test_a_jump_adds_nothing_to_the_slope(step):
    fit = glm(f"cost ~ pop + {step}", DATA.assign(pop=DATA["pop"].replace(31, 30)))
    assert fit.marginal_effects()["estimate"][0] == approx(fit.coef["pop"])


def test_effects_that_need_an_empty_cell_or_an_aliased_column_are_marked():
    effects = glm("y ~ g * cell + x + z + z2", DATA.assign(z2=2 * DATA.z), "poisson").marginal_effects()
    assert effects["estimate"].isna().tolist() == [False, False, True, True, False, True, True]


def test_effects_under_separation_are_limits():
    with pytest.warns(SeparationWarning):
        fit = glm("y ~ g + x", DATA.assign(y=DATA.y * (DATA.g != "d")), "poisson")
    others = glm("y ~ g + x", DATA.query("g != 'd'"), "poisson").marginal_effects("x").to_frame()
    effects = fit.marginal_effects().to_frame()
    assert effects.se.isna().tolist() == [False, False, True, False]
    fraction = (DATA.g != "d").mean()
    assert [effects.estimate[3], effects.se[3]] == approx(
        [others.estimate[0] * fraction, others.se[0] * fraction]
    )
    assert fit.emmeans("g")["estimate"].isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("dose", ["log(x)", "log10(x + 1)", "I(1 / x)", "sqrt(x)", "scale(x)", "I(x^3)"])
def test_a_transformed_dose_predicts_its_probability(dose):
    fit = glm(f"cbind(s, trials - s) ~ h * {dose} + z", DATA, "binomial(probit)")
    table = fit.dose([0.45, 0.6], "x", at={"z": [0, 0.2]}).to_frame()
    assert fit.predict(table.assign(x=table.dose)).tolist() == approx([0.45, 0.6] * 4)
    assert ((table.dose_lower < table.dose) & (table.dose < table.dose_upper)).all()


def test_a_variable_named_like_a_column_of_the_table_is_kept():
    table = glm("y ~ se", DATA.rename(columns={"g": "se"}), "poisson").emmeans("se")
    assert list(table) == ["se_", "estimate", "se", "lower", "upper"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.emmeans("gg"), "not a variable"),
        (lambda fit: fit.emmeans(3), "not a variable"),
        (lambda fit: fit.emmeans("g", at={"g": "q"}), "not a level of g"),
        (lambda fit: fit.emmeans("g", at={"x": []}), "no value"),
        (lambda fit: fit.emmeans("g", at={"x": np.nan}), "finite"),
        (lambda fit: fit.emmeans("g", at={"x": "high"}), "high"),
        (lambda fit: fit.emmeans("g", at={"I(x^2)": 4}), "column x"),
        (lambda fit: fit.emmeans("g", at=[1]), "dict"),
        (lambda fit: fit.emmeans("g", level=95), "level"),
        (lambda fit: fit.emmeans("x").pairs(), "two or more"),
        (lambda fit: fit.emmeans("g").pairs("scheffe"), "adjust"),
        (lambda fit: fit.emmeans("x", at={"x": range(2000)}).pairs(), "limit"),
        (lambda fit: fit.marginal_effects("y"), "not a variable"),
        (lambda fit: fit.dose(50, "z"), "between 0 and 1"),
        (lambda fit: fit.dose(0.5), "variable="),
        (lambda fit: fit.dose(0.5, "x"), "straight line"),
        (lambda fit: fit.dose(0.5, "z", at={"z": 1}), "is the dose"),
    ],
)
def test_invalid_arguments_raise_an_error_that_names_the_cause(call, message):
    with pytest.raises(GLMError, match=message):
        call(glm("b ~ g + x + I(x^2) + z", DATA, "binomial"))


def test_several_thresholds_define_bins():
    means = DATA.y.groupby(pd.cut(DATA.x, [0, 3, 6, 10])).mean().to_numpy()
    effects = glm("y ~ I(x > 3) + I(x > 6)", DATA, "poisson").marginal_effects()
    assert effects["estimate"].tolist() == approx(means[1:] - means[0])


def test_a_level_of_zero_weight_leaves_other_effects_estimable():
    weighted = glm("y ~ g + x", DATA, "poisson", weights="1 * (g != 'd')").marginal_effects()["estimate"]
    without = glm("y ~ g + x", DATA, "poisson", subset="g != 'd'").marginal_effects()["estimate"]
    assert weighted.isna().tolist() == [False, False, True, False]
    assert weighted.dropna().tolist() == approx(without.tolist())


def test_complete_separation_leaves_no_effects():
    with pytest.warns(SeparationWarning):
        fit = glm("I(x > 5) ~ x + h", DATA, "binomial")
    assert fit.marginal_effects()["estimate"].isna().all()


def test_nested_factors_have_only_the_cells_that_exist():
    fit = glm("cost ~ g + town", DATA)
    towns = DATA.groupby(["g", "town"]).cost.mean()
    assert fit.emmeans([])["estimate"][0] == approx(towns.groupby("g").mean().mean())
    assert fit.emmeans("town", "g")["estimate"].tolist() == approx(towns.tolist())
    assert fit.emmeans("g", at={"town": "a1"})["estimate"].dropna().tolist() == approx([towns["a", "a1"]])
    with pytest.raises(GLMError, match="nested"):
        fit.emmeans("g", at={"town": "a1", "g": "b"})


@pytest.mark.parametrize(
    ("text", "terms", "by"),
    [
        ("~ g | h", "g", "h"),
        ("g + h", ["g", "h"], None),
        ("~ g * factor(k) | h", ["g", "k"], "h"),
        ("~ 1", [], None),
        ("~ `a|b + c` | g:h", ["a|b + c"], ["g", "h"]),
    ],
)
def test_means_take_the_specification_as_r_writes_it(text, terms, by):
    fit = glm("y ~ g * h + factor(k) + `a|b + c`", DATA.assign(**{"a|b + c": DATA.b}), "poisson")
    assert str(fit.emmeans(text)) == str(fit.emmeans(terms, by))


@pytest.mark.parametrize("left", ["log(cost, 3)", "log2(cost)", "-2 * np.log(cost)"])
def test_every_logarithm_gives_geometric_means_and_their_ratios(left):
    actual, expected = (glm(f"{side} ~ g", DATA).emmeans("g") for side in (left, "log(cost)"))
    assert actual["estimate"].tolist() == approx(np.exp(np.log(DATA.cost).groupby(DATA.g).mean()).tolist())
    for column in ("estimate", "se", "lower", "upper"):
        assert actual[column].tolist() == approx(expected[column].tolist())
        assert actual.pairs()[column].tolist() == approx(expected.pairs()[column].tolist())


def test_nested_pairs_are_within_groups_of_unequal_size():
    fit = glm("cost ~ g + town", DATA)
    sizes = DATA.groupby("g").town.nunique()
    assert (
        fit.emmeans("town", "g").pairs()["g"].tolist()
        == sizes.index.repeat(sizes * (sizes - 1) // 2).tolist()
    )


def test_at_accepts_any_scalar_and_rejects_nested_values():
    fit = glm("y ~ g + x", DATA, "poisson")
    assert str(fit.emmeans("g", at={"x": np.array(2.0)})) == str(fit.emmeans("g", at={"x": 2}))
    for at in ({"g": [["a"]]}, {"x": {"a": 1}}, {"x": np.ones((2, 2))}):
        with pytest.raises(GLMError, match="flat list"):
            fit.emmeans("g", at=at)


def test_a_slope_is_exact_for_zeros_beside_very_large_values():
    x = np.r_[0, np.logspace(-3, 12, len(DATA) - 1)]
    fit = glm("y ~ log1p(x)", DATA.assign(x=x), "poisson")
    expected = np.mean(fit.fitted * fit.coef.iloc[1] / (1 + x))
    assert fit.marginal_effects()["estimate"][0] == approx(expected, rel=1e-12)


def test_large_integer_labels_stay_exact():
    data = DATA.assign(id=2**60 + DATA.k, other=2**60 + DATA.b)
    fit = glm("y ~ factor(id)", data, "poisson")
    assert fit.emmeans("id")["id"].tolist() == [2**60 + 1, 2**60 + 2, 2**60 + 5]
    assert fit.emmeans("id", at={"id": 2**60 + 2})["estimate"][0] == approx(DATA.y[DATA.k == 2].mean())
    assert fit.emmeans("id").pairs(reference=2**60 + 2)["contrast"][0] == f"id{2**60 + 1} / id{2**60 + 2}"
    assert fit.average_predictions(by="other")["other"].tolist() == [2**60, 2**60 + 1]


def test_zoned_times_are_read_and_labelled_in_their_own_zone():
    days = pd.date_range("2024-01-01", periods=len(DATA), tz="Asia/Tokyo")
    fit = glm("y ~ day", DATA.assign(day=days), "poisson")
    means = fit.emmeans("day", at={"day": ["2024-01-03", "2024-02-01"]})
    assert means["day"].tolist() == [days[2], days[31]] and "2024-01-03" in str(means)
    assert means["estimate"].tolist() == approx(fit.fitted[[2, 31]].tolist())
    assert fit.marginal_effects()["estimate"][0] == approx(fit.coef["day"] * DATA.y.mean())
