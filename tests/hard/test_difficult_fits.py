"""Starting values, boundaries, conditioning, rank and the iteration limit."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize
from simulated import mixed_data, scoring_step

from glmform import Binomial, BoundaryWarning, ConvergenceWarning, GLMError, Tweedie, glm


@pytest.fixture(scope="module")
def data():
    return mixed_data(300)


@pytest.mark.parametrize("start", [[40, 30], [-1e4, 0], [1e300, 1e300], [np.nan, 1], {"x": 5}])
def test_a_bad_start_still_reaches_the_maximum(data, start):
    for formula, family in [("binary ~ x", "binomial"), ("count ~ x", "poisson"), ("positive ~ z", "gamma")]:
        given = {formula[-1]: 5} if isinstance(start, dict) else start
        assert glm(formula, data, family, start=given).coef.tolist() == approx(
            glm(formula, data, family).coef.tolist()
        )


def test_a_good_start_is_used(data):
    fit = glm("count ~ x + a", data, "poisson")
    assert fit.update(start=fit.coef).iterations == 1


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_scale_of_the_weights_does_not_move_the_estimates(data, scale):
    plain = glm("binary ~ x + a", data, "quasibinomial", weights="w")
    scaled = glm("binary ~ x + a", data, "quasibinomial", weights=data.w * scale)
    assert [*scaled.coef, *scaled.se] == approx([*plain.coef, *plain.se], rel=1e-9)


def test_a_gaussian_log_model_accepts_zeros_and_negative_values(data):
    y = (data.positive - 0.4).where(data.z < 0.9, 0)
    fit = glm("y ~ x", data.assign(y=y), link="log")
    assert abs(scoring_step(fit, y)[0]).max() < 1e-8


def test_a_gaussian_inverse_model_accepts_a_negative_response(data):
    up, down = glm("positive ~ z", data, link="inverse"), glm("-positive ~ z", data, link="inverse")
    assert down.coef.tolist() == approx((-up.coef).tolist())


def test_no_valid_mean_is_a_clear_error():
    with pytest.raises(GLMError, match="valid"):
        glm("y ~ 0 + x", {"x": [-1, 1, 2], "y": [1.0, 2, 3]}, "gamma", link="identity")


def test_log_link_reaches_a_risk_of_one():
    x, y = np.arange(10.0), np.array([0, 1, 0, 0, 1, 1, 0, 1, 1, 1])
    with pytest.warns(BoundaryWarning, match="row 9"):
        fit = glm("y ~ x", {"x": x, "y": y}, "binomial", link="log")
    distance = 9 - x
    slope = optimize.brentq(
        lambda b: distance[y == 0] @ (1 / np.expm1(b * distance[y == 0])) - distance @ y, 1e-3, 1
    )
    assert fit.coef.tolist() == approx([-9 * slope, slope], rel=1e-9)
    assert fit.fitted.iloc[-1] == 1
    assert "Wald" in str(fit.summary())


@pytest.mark.parametrize("family", ["poisson", Tweedie(1.5)])
@pytest.mark.parametrize("link", ["identity", "sqrt"])
@pytest.mark.parametrize("repeats", [1, 10_000])
def test_fitted_count_of_zero_is_a_boundary_maximum(family, link, repeats):
    data = {"g": list("aabbcc") * repeats, "y": [1, 3, 0, 0, 4, 6] * repeats}
    with pytest.warns(BoundaryWarning, match="rows 2, 3"):
        fit = glm("y ~ g", data, family, link=link)
    assert fit.fitted[:6].tolist() == approx([2, 2, 0, 0, 5, 5], rel=1e-9, abs=0)
    assert fit.converged


def test_row_of_zeros_in_the_design_stays_on_the_boundary():
    with pytest.warns(BoundaryWarning, match="row 0"):
        fit = glm("y ~ 0 + dose", {"dose": [0, 1, 2, 3], "y": [0, 2, 3, 7]}, "poisson", link="identity")
    assert fit.coef.tolist() == approx([2])


@pytest.mark.parametrize("rows", [300, 50_000])
@pytest.mark.parametrize("term", ["I(x * 1e15)", "I(x * 1e-15)", "I(1.7e9 + 100 * x)"])
def test_units_do_not_matter(rows, term):
    data = mixed_data(rows)
    plain, fit = glm("count ~ x + b", data, "poisson"), glm(f"count ~ {term} + b", data, "poisson")
    assert (fit.coef / fit.se)[1:].tolist() == approx((plain.coef / plain.se)[1:].tolist(), rel=1e-6)
    assert fit.predict(data.head(), se=True).to_numpy() == approx(
        plain.predict(data.head(), se=True).to_numpy()
    )


def solve_exact_least_squares(columns, y):
    """The normal equations in rational arithmetic."""
    rows = [[sum(a * b for a, b in zip(u, v, strict=True)) for v in [*columns, y]] for u in columns]
    for k in range(len(rows)):
        rows[k] = [entry / rows[k][k] for entry in rows[k]]
        for i in set(range(len(rows))) - {k}:
            rows[i] = [a - rows[i][k] * b for a, b in zip(rows[i], rows[k], strict=True)]
    return [float(row[-1]) for row in rows]


@pytest.mark.parametrize(("degree", "first", "digits"), [(3, 1980, 8), (4, 1980, 5), (9, 10, 7)])
def test_raw_polynomial_coefficients_are_accurate(degree, first, digits):
    x, y = range(first, first + 40), np.random.default_rng(3).integers(0, 100, 40).tolist()
    fit = glm(f"y ~ poly(x, {degree}, raw = TRUE)", {"x": x, "y": y})
    exact = solve_exact_least_squares([[Fraction(value**k) for value in x] for k in range(degree + 1)], y)
    assert fit.coef.tolist() == approx(exact, rel=10.0**-digits, abs=0)


def test_columns_beyond_the_row_count_are_aliased():
    data = pd.DataFrame(np.random.default_rng(4).normal(size=(5, 9)), columns=list("yabcdefgh"))
    fit = glm("y ~ .", data)
    assert fit.coef.isna().tolist() == [False] * 5 + [True] * 4
    assert [fit.df_residual, fit.deviance] == approx([0, 0], abs=1e-20)
    assert np.isnan(fit.dispersion)
    assert "NaN" in str(fit.summary())


@pytest.mark.parametrize(
    ("family", "link"), [("gaussian", "identity"), ("gamma", "log"), ("gaussian", "log")]
)
def test_a_perfect_fit_converges(family, link):
    x = np.linspace(0, 1, 20)
    fit = glm(
        "y ~ x", {"x": x, "y": 1 + 2 * x if link == "identity" else np.exp(1 + 2 * x)}, family, link=link
    )
    assert fit.coef.tolist() == approx([1, 2], rel=1e-12)


def test_reaching_max_iter_is_reported(data):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = glm("count ~ x + b", data, "poisson", max_iter=2)
    assert not fit.converged
    assert "did not converge in 2 iterations" in " ".join(str(fit.summary()).split())
    assert fit.history.deviance.tolist() == sorted(fit.history.deviance, reverse=True)
    assert len(fit.history) == 2


@pytest.mark.parametrize("size", [1e-160, 1e-200])
def test_a_column_too_small_to_square_is_refused(data, size):
    with pytest.raises(GLMError, match="Rescale"):
        glm("count ~ tiny + z", data.assign(tiny=data.x * size), "poisson")


def test_outlier_outside_the_warm_start_sample_does_not_stall_a_large_fit():
    x = np.random.default_rng(5).normal(size=40_000)
    y = x > 0
    x[100], y[100] = 1.0, False
    passes = []

    class CountingBinomial(Binomial):
        def row_terms(self, *arguments):
            passes.append(len(arguments[0]))
            return super().row_terms(*arguments)

    fit = glm("y ~ x", {"x": x, "y": y}, CountingBinomial(), link="cloglog")
    hazard = np.exp(fit.coef["(Intercept)"] + fit.coef["x"] * x)
    score = np.where(y, hazard * np.exp(-hazard) / -np.expm1(-hazard), -hazard)
    assert [score.sum(), score @ x] == approx([0, 0], abs=1e-6)
    assert sum(passes) < 25 * len(x)


def test_the_highest_of_several_maxima_is_found():
    x, y = np.array([-4, -3, -3, 2, 4, 5]), np.array([36, 3, 14, 2, 3, 23])
    # Given the slope, least squares has a closed form for the scale.
    curves = np.exp(np.linspace(-3, 1, 80_001)[:, None] * x)
    profile = y @ y - (curves @ y) ** 2 / (curves**2).sum(axis=1)
    assert np.count_nonzero(np.diff(np.sign(np.diff(profile))) > 0) == 2
    assert glm("y ~ x", {"x": x, "y": y}, link="log").deviance == approx(profile.min(), rel=1e-7)


def test_a_gaussian_inverse_model_may_have_means_of_both_signs():
    x = np.array([-3, -2, -1, 1, 2, 3.0])
    assert glm("y ~ x", {"x": x, "y": 1 / (0.2 + x)}, link="inverse").coef.tolist() == approx([0.2, 1])


@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning")
def test_boundary_fit_with_an_interaction_equals_separate_fits_by_level():
    rng = np.random.default_rng(0)
    g, x = np.minimum(rng.zipf(2.2, 600), 30), rng.normal(size=600)
    y = rng.poisson(np.exp(2 * np.tanh(x / 2) + 0.7 * rng.normal(size=31)[g]))
    rows = pd.DataFrame({"y": y, "x": x, "g": g})
    separate_deviance = sum(
        glm("y ~ x", part, "poisson", link="sqrt").deviance for _, part in rows.groupby("g")
    )
    assert glm("y ~ x * factor(g)", rows, "poisson", link="sqrt").deviance == approx(
        separate_deviance, rel=1e-8
    )
