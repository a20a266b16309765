"""Identities, hard cases and errors of models with random effects."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from glmform import BoundaryWarning, DataError, GLMError, GLMWarning, SeparationWarning, anova, glm, load


@pytest.fixture(scope="module")
def data():
    rng, row_count = np.random.default_rng(3), 400
    g, h, x = np.arange(row_count) % 20, rng.integers(6, size=row_count), rng.normal(size=row_count)
    eta = 0.5 * x + rng.normal(0, 0.8, 20)[g] + rng.normal(0, 0.5, 20)[g] * x + rng.normal(0, 0.6, 6)[h]
    return pd.DataFrame(
        {
            "x": x,
            "g": [f"clinic{level:02}" for level in g],
            "h": h,
            "f": rng.choice(list("abc"), row_count),
            "w": rng.integers(3, size=row_count),
            "y": eta + rng.normal(size=row_count),
            "count": rng.poisson(np.exp(eta)),
            "event": rng.binomial(1, special.expit(eta)),
        }
    )


def save_and_load(fit, **options):
    file = io.StringIO()
    fit.save(file, **options)
    return file.getvalue(), load(io.StringIO(file.getvalue()))


RESPONSES = pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("count", "poisson")])


class TestInvariance:
    @RESPONSES
    @pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e8)])
    def test_units_of_a_slope_change_no_fitted_value(self, data, response, family, scale, shift):
        frames = data, data.assign(x=scale * data.x + shift)
        expected, actual = (glm(f"{response} ~ x + (x | g)", frame, family, method="ml") for frame in frames)
        assert actual.loglik == pytest.approx(expected.loglik, abs=1e-5)
        assert_allclose(actual.fitted, expected.fitted, rtol=1e-5, atol=1e-5)
        assert actual.se["x"] * scale == pytest.approx(expected.se["x"], rel=1e-4)

    @RESPONSES
    def test_frequencies_repeat_rows(self, data, response, family):
        formula = f"{response} ~ x + (x | g) + (1 | h)"
        actual = glm(formula, data, family, frequencies="w")
        expected = glm(formula, data.loc[data.index.repeat(data.w)], family)
        assert_allclose(
            [*actual.coef, *actual.se, actual.loglik],
            [*expected.coef, *expected.se, expected.loglik],
            rtol=1e-5,
        )

    @RESPONSES
    def test_an_aliased_column_changes_nothing_else(self, data, response, family):
        actual, expected = (
            glm(f"{response} ~ {terms} + (1 | g)", data, family) for terms in ("x + I(2 * x)", "x")
        )
        assert actual.coef.isna().tolist() == [False, False, True]
        assert_allclose([*actual.se[:2], actual.aic], [*expected.se, expected.aic], rtol=1e-6)
        assert "NA" in str(actual.summary())

    @RESPONSES
    def test_a_model_needs_no_fixed_effect(self, data, response, family):
        full = glm(f"{response} ~ 1 + (1 | g)", data, family, method="ml")
        fit = glm(
            f"{response} ~ 0 + (1 | g)", data.assign(o=full.coef.iloc[0]), family, offset="o", method="ml"
        )
        assert fit.loglik == pytest.approx(full.loglik, abs=1e-6)
        assert "Random effects" in str(fit.summary())

    def test_a_tiny_residual_variance_gives_the_anova_estimates(self, data):
        frame = data.assign(y=1e2 * np.sin(data.index % 20) + 1e-2 * data.x)
        fit, groups = glm("y ~ 1 + (1 | g)", frame), frame.groupby("g").y
        assert fit.converged
        assert fit.dispersion == pytest.approx(groups.var().mean(), rel=1e-4)
        assert fit.random_covariances["g"].iloc[0, 0] == pytest.approx(groups.mean().var(), rel=1e-4)

    def test_partitions_give_the_fit_in_memory(self, data, tmp_path):
        pytest.importorskip("pyarrow")
        for index, (_, rows) in enumerate(data.groupby("h")):
            rows.to_parquet(tmp_path / f"{index}.parquet")
        actual, expected = (
            glm("count ~ x + (x | g) + (1 | h)", source, "poisson") for source in (tmp_path, data)
        )
        assert_allclose([*actual.coef, *actual.se], [*expected.coef, *expected.se], rtol=1e-6)
        pd.testing.assert_frame_equal(actual.random_effects["g"], expected.random_effects["g"], atol=1e-6)

    def test_quadrature_equals_the_integral(self, data):
        fit = glm("event ~ x + (1 | g)", data, "binomial", quadrature_points=25)
        eta, deviation = (
            fit.predict(type="link", random_effects=False),
            fit.random_covariances["g"].iloc[0, 0] ** 0.5,
        )
        nodes = np.linspace(-8, 8, 801)
        terms = pd.DataFrame(
            special.log_expit(
                (2 * data[["event"]].to_numpy() - 1) * np.add.outer(eta.to_numpy(), deviation * nodes)
            )
        )
        integrals = integrate.trapezoid(np.exp(terms.groupby(data.g).sum()) * stats.norm.pdf(nodes), nodes)
        assert fit.loglik == pytest.approx(np.log(integrals).sum(), abs=1e-7)


class TestBoundaries:
    @RESPONSES
    def test_identical_groups_give_the_plain_fit(self, data, response, family):
        frame = pd.concat([data.head(30).assign(g=level) for level in range(5)])
        with pytest.warns(BoundaryWarning, match="singular"):
            fit = glm(f"{response} ~ x + (x | g)", frame, family, method="ml")
        plain = glm(f"{response} ~ x", frame, family)
        assert not fit.random_covariances["g"].to_numpy().any()
        assert_allclose([*fit.coef, fit.loglik], [*plain.coef, plain.loglik], rtol=1e-6)
        assert (fit.confint_random().loc["g", "lower"] == 0).all()

    def test_proportional_effects_have_a_correlation_of_one(self, data):
        frame = pd.concat(
            [data.head(30).assign(g=k, y=data.y[:30] + k * (1 + data.x[:30])) for k in range(6)]
        )
        with pytest.warns(BoundaryWarning):
            covariance = glm("y ~ x + (x | g)", frame).random_covariances["g"].to_numpy()
        assert covariance[0, 1] / np.sqrt(covariance.diagonal().prod()) == pytest.approx(1, abs=1e-12)

    def test_counts_without_overdispersion_give_the_poisson_fit(self, data):
        frame = data.assign(count=np.round(3 * np.exp(data.h / 3)))
        with pytest.warns(BoundaryWarning, match="overdispersion"):
            fit = glm("count ~ x + (1 | h)", frame, "negative_binomial")
        plain = glm("count ~ x + (1 | h)", frame, "poisson")
        assert_allclose([*fit.se, fit.loglik], [*plain.se, plain.loglik], rtol=1e-4)

    def test_separation_gives_the_fit_of_the_other_rows(self, data):
        with pytest.warns(SeparationWarning, match="fc") as caught:
            fit = glm("event ~ x + f + (1 | g)", data.assign(event=data.event * (data.f != "c")), "binomial")
        expected = glm("event ~ x + f + (1 | g)", data[data.f != "c"], "binomial")
        assert "firth" not in str(caught[0].message)
        assert fit.coef["fc"] == -np.inf
        assert_allclose(
            [*fit.coef[:3], *fit.se[:3], fit.loglik],
            [*expected.coef, *expected.se, expected.loglik],
            rtol=1e-4,
        )

    def test_complete_separation_is_named(self, data):
        with pytest.warns(SeparationWarning):
            fit = glm("I(x > 0) ~ x + (1 | g)", data, "binomial")
        assert (fit.coef["x"], fit.loglik) == (np.inf, 0)
        assert "Random effects" in str(fit.summary())

    def test_groups_that_separate_the_response_are_reported(self, data):
        with pytest.warns(GLMWarning, match="nearly separate"):
            glm("I(h == 0) ~ 1 + (1 | h)", data, "binomial")

    def test_modes_never_give_a_mean_outside_its_range(self, data):
        frame = data.assign(count=data["count"] * (data.h > 0))
        with pytest.raises(GLMError, match="bound of the mean"):
            glm("count ~ 1 + (1 | h)", frame, "poisson(link='identity')")

    def test_a_factor_that_is_also_fixed_is_reported(self, data):
        with pytest.warns(GLMWarning, match="flat in the variances of g"):
            glm("y ~ g + (1 | g)", data)

    def test_too_few_iterations_are_reported(self, data):
        with pytest.warns(GLMWarning, match="did not converge"):
            assert not glm("event ~ x + (1 | g)", data, "binomial", max_iter=1).converged


@pytest.mark.parametrize(
    ("formula", "options", "expected_message"),
    [
        ("y ~ x + (1 | one)", {}, r"\(1 \| one\)"),
        ("y ~ x + (1 | row)", {}, r"\(1 \| row\)"),
        ("y ~ x + (one | g)", {}, "not identifiable"),
        ("y ~ x + (1 | g) + (x | g)", {}, "two terms"),
        ("y ~ x + (factor(row %% 40) | h)", {}, "limit is 30"),
        ("I(2 * x) ~ x + (1 | g)", {}, "exactly"),
        ("I(2 * x + h) ~ x + (1 | h)", {}, "exactly"),
        ("count ~ x + (1 | g)", {"family": "quasipoisson"}, "need a likelihood"),
        ("count ~ x + (x | g)", {"family": "poisson", "quadrature_points": 5}, "one scalar"),
    ],
)
def test_unidentifiable_or_unsupported_models_raise(data, formula, options, expected_message):
    with pytest.raises(GLMError, match=expected_message):
        glm(formula, data.assign(one=1, row=data.index), **options)


def test_a_large_dense_remainder_is_refused():
    rng, rows = np.random.default_rng(0), np.arange(64_000)
    frame = {"y": rng.normal(size=len(rows)), "a": rows % 20_000, "b": rng.permutation(rows) % 16_000}
    with pytest.raises(DataError, match="16,001 columns, and the limit is 15,000"):
        glm("y ~ 1 + (1 | a) + (1 | b)", frame)


class TestInference:
    def test_a_random_slope_is_tested_by_a_mixture(self, data):
        smaller, larger = (glm(f"count ~ x + ({effects} | g)", data, "poisson") for effects in ("1", "x"))
        expected = stats.chi2.sf(2 * (larger.loglik - smaller.loglik), [1, 2]).mean()
        assert anova(smaller, larger).to_frame()["Pr(>Chi)"].iloc[1] == pytest.approx(
            expected, rel=1e-6, abs=0
        )

    def test_different_random_effects_are_not_nested(self, data):
        with pytest.raises(GLMError, match="only the smaller"):
            anova(glm("y ~ x + (1 | h)", data), glm("y ~ x + (x | g)", data))

    def test_averages_integrate_over_intercepts_and_slopes(self, data):
        fit = glm("count ~ x + (x | g) + (1 | h)", data, "poisson")
        by_clinic, by_h = (matrix.to_numpy() for matrix in fit.random_covariances.values())

        def compute_average(x):
            variances = by_clinic[0, 0] + 2 * by_clinic[0, 1] * x + by_clinic[1, 1] * x**2 + by_h[0, 0]
            return np.exp(fit.coef.iloc[0] + fit.coef["x"] * x + variances / 2).mean()

        slope = (compute_average(data.x + 1e-5) - compute_average(data.x - 1e-5)) / 2e-5
        assert fit.average_predictions().to_frame()["estimate"].item() == pytest.approx(
            compute_average(data.x)
        )
        assert fit.marginal_effects("x")["estimate"].item() == pytest.approx(slope)

    def test_error_of_an_average_includes_that_of_the_variance(self, data):
        fit = glm("count ~ 1 + (1 | g)", data, "poisson")
        average, limits = (
            fit.average_predictions().to_frame().iloc[0],
            fit.confint_random(method="wald").iloc[0],
        )
        variance_part = limits.estimate**2 * np.log(limits.upper / limits.estimate) / stats.norm.ppf(0.975)
        assert average.se / average.estimate == pytest.approx(np.hypot(fit.se.item(), variance_part), rel=0.1)

    def test_simulation_draws_new_effects_unless_conditional(self, data):
        fit = glm("y ~ 1 + (1 | g)", data)
        variances = [fit.simulate(1000, 0, conditional=flag).var(axis=1).mean() for flag in (True, False)]
        assert_allclose(
            variances, fit.dispersion + np.array([0, fit.random_covariances["g"].iloc[0, 0]]), rtol=0.03
        )

    def test_a_new_level_adds_its_variance_and_a_missing_one_gives_nan(self, data):
        fit = glm("y ~ 1 + (1 | g)", data)
        actual = fit.predict({"g": ["new", None]}, se=True)
        expected = [fit.coef.item(), (fit.se.item() ** 2 + fit.random_covariances["g"].iloc[0, 0]) ** 0.5]
        assert_allclose(actual[["fit", "se"]], [expected, [np.nan, np.nan]])

    def test_caterpillar_plot_sorts_the_levels(self, data):
        pyplot = pytest.importorskip("matplotlib.pyplot")
        fit = glm("y ~ x + (x | g) + (1 | h)", data)
        figure = fit.plot_random_effects("g")
        expected = fit.random_effects["g"]["x"].sort_values().index.tolist()
        assert [label.get_text() for label in figure.axes[1].get_yticklabels()] == expected
        pyplot.close(figure)


class TestSaving:
    @pytest.mark.parametrize("grouping", ["g", "h:g", "factor(g)"])
    def test_groups_can_be_left_out(self, data, grouping):
        with warnings.catch_warnings(action="ignore", category=BoundaryWarning):
            fit = glm(f"count ~ x + (x | {grouping})", data.astype({"g": "category"}), "poisson")
        (full_text, full), (text, loaded) = save_and_load(fit), save_and_load(fit, groups=False)
        assert "clinic" in full_text
        assert "clinic" not in text
        assert str(loaded.summary()) == str(fit.summary())
        assert_allclose(full.predict(data, se=True), fit.predict(data, se=True))
        assert_allclose(
            loaded.predict(data[["x"]], random_effects=False), fit.predict(data, random_effects=False)
        )
        with pytest.raises(GLMError, match="groups=False"):
            loaded.predict(data)
