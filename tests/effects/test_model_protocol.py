"""Effects of models other than the plain GLM, through minimal implementations of `FittedModel`."""

from copy import copy
from dataclasses import dataclass, fields, replace

import numpy as np
import pytest
from effects_data import DATA
from pytest import approx
from scipy import special, stats

from glmform import glm
from glmform.models import Covariance, Estimate, ParameterTable
from glmform.models.distribution import CategoricalDistribution

BASE = glm("b ~ h * x + g", DATA, "binomial")
WIDTH = len(BASE.coef)
COEFFICIENTS = np.random.default_rng(0).normal(0, 0.2, 2 * WIDTH)


def convert_fit(fit, cls, **changes):
    converted, state = (
        copy(fit),
        {field.name: getattr(fit._estimate, field.name) for field in fields(Estimate)},
    )
    converted._estimate = cls(**(state | changes))
    return converted


class Softmax(CategoricalDistribution):
    outcomes = ("low", "mid", "high")

    def compute_means(self, eta):
        return special.softmax(np.vstack([np.zeros(eta.shape[1]), eta]), axis=0)

    def compute_mean_gradients(self, eta):
        p = self.compute_means(eta)
        return p[:, None] * (np.eye(3)[:, 1:, None] - p[None, 1:])


@dataclass(eq=False)
class TwoPredictors(Estimate):
    capabilities = frozenset(["covariance"])
    distribution = Softmax()

    @property
    def parameters(self):
        names = tuple(f"{level}:{name}" for level in ("mid", "high") for name in self.encoding.column_names)
        values, indices = self.solution.coef, np.arange(2 * WIDTH).reshape(2, -1)
        return ParameterTable(names, values, values, {}, indices, values[indices].T)

    def compute_predictors(self, block, matrix, *, is_fitted=False):
        return matrix.multiply_coefficients(self.parameters.coefficient_matrix)


def build_categorical_fit(values=COEFFICIENTS):
    solution = replace(BASE._estimate.solution, coef=values, aliased=np.zeros(len(values), bool))
    covariance = Covariance(np.eye(len(values)), np.zeros(len(values)))
    return convert_fit(BASE, TwoPredictors, solution=solution, covariance=covariance)


def compute_probabilities(data):
    matrix = np.column_stack(
        [
            np.ones(len(data)),
            data.h == "v",
            data.x,
            *(data.g == level for level in "bcd"),
            (data.h == "v") * data.x,
        ]
    )
    return Softmax().compute_means(COEFFICIENTS.reshape(2, -1) @ matrix.T)


def test_a_categorical_response_has_a_row_for_each_outcome():
    fit = build_categorical_fit()
    expected = np.transpose([compute_probabilities(DATA.assign(h=h)).mean(axis=1) for h in "uv"])
    table = fit.average_predictions("h")
    assert table["outcome"].tolist() == ["low", "low", "mid", "mid", "high", "high"]
    assert table["estimate"].tolist() == approx(expected.ravel())
    assert table.pairs(reference="u")["estimate"].tolist() == approx(expected[:, 1] - expected[:, 0])
    above, below = (
        compute_probabilities(DATA.assign(x=DATA.x + step)).mean(axis=1) for step in (1e-5, -1e-5)
    )
    assert fit.marginal_effects("x")["estimate"].tolist() == approx((above - below) / 2e-5)


def test_marginal_probabilities_are_averaged_over_the_grid_and_stay_in_range():
    grid = DATA[:4].assign(g=list("abcd"), x=DATA.x.mean())
    expected = np.transpose([compute_probabilities(grid.assign(h=h)).mean(axis=1) for h in "uv"])
    table = build_categorical_fit().emmeans("h").to_frame()
    assert table.estimate.tolist() == approx(expected.ravel())
    assert table.lower.min() > 0 and table.upper.max() <= 1


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.average_predictions("h", by="k"),
        lambda fit: fit.marginal_effects(["x", "h"], by="b"),
        lambda fit: fit.emmeans("h").pairs(scale="ratio"),
        lambda fit: fit.predict_total(DATA),
    ],
)
def test_standard_errors_with_two_predictors_match_a_numerical_jacobian(call):
    def compute_estimates(step):
        return call(build_categorical_fit(COEFFICIENTS + step))["estimate"].to_numpy()

    jacobian = [
        (compute_estimates(step) - compute_estimates(-step)) / 2e-6 for step in 1e-6 * np.eye(2 * WIDTH)
    ]
    assert call(build_categorical_fit())["se"].tolist() == approx(np.linalg.norm(jacobian, axis=0), rel=1e-6)


def test_ratios_are_given_for_each_outcome():
    table = build_categorical_fit().ratios(terms="x").to_frame()
    assert table.outcome.tolist() == ["mid", "high"]
    assert table.estimate.tolist() == approx(np.exp(COEFFICIENTS[[2, WIDTH + 2]]))


@dataclass(eq=False)
class WithoutCovariance(Estimate):
    capabilities = frozenset()


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.tidy(),
        lambda fit: fit.ratios(),
        lambda fit: fit.emmeans("g"),
        lambda fit: fit.average_predictions("g").pairs(reference="a", scale="ratio"),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.estimate_contrast("gb - gc"),
        lambda fit: fit.predict_total(DATA),
        lambda fit: fit.dose(0.5, "x"),
    ],
)
def test_a_model_without_a_covariance_gives_estimates_alone(call):
    actual = call(convert_fit(BASE, WithoutCovariance, covariance=None))
    assert actual["estimate"].tolist() == approx(call(BASE)["estimate"].tolist())
    assert not {"se", "lower", "upper", "p"} & set(actual) and "estimate" in str(actual)


@dataclass(eq=False)
class VaryingDegreesOfFreedom(Estimate):
    capabilities = frozenset(["covariance"])

    def compute_degrees_of_freedom(self, contrast_matrix):
        return 3.0 + np.arange(contrast_matrix.shape[0])


def test_each_contrast_uses_its_own_degrees_of_freedom():
    means = convert_fit(glm("cost ~ g", DATA), VaryingDegreesOfFreedom).emmeans("g")
    assert ((means["upper"] - means["estimate"]) / means["se"]).tolist() == approx(
        stats.t.isf(0.025, [3, 4, 5, 6])
    )
    pairs = means.pairs()
    assert pairs["p"].tolist() == approx(
        stats.studentized_range.sf(2**0.5 * abs(pairs["statistic"]), 4, 3 + np.arange(6))
    )


@dataclass(eq=False)
class AbsorbedEffects(Estimate):
    capabilities = frozenset(["covariance"])
    has_absorbed_effects = True
    group_columns = ("k",)

    def add_group_effects(self, rows, frame=None):
        return replace(rows, offset=0.1 * rows.frame.get_column("k"))


@pytest.mark.parametrize(("family", "has_errors"), [("gaussian", True), ("poisson", False)])
def test_absorbed_effects_count_in_averages_and_their_covariance_is_not_taken_as_zero(family, has_errors):
    fit = convert_fit(glm("y ~ h + x", DATA, family), AbsorbedEffects)
    means = fit.average_predictions()
    eta = glm("y ~ h + x", DATA, family).linear_predictor + 0.1 * DATA.k
    assert (
        means["estimate"][0] == approx(fit.link.inverse(eta.to_numpy()).mean()) and means["se"].isna().all()
    )
    assert fit.marginal_effects()["se"].notna().tolist() == [has_errors] * 2
    assert fit.emmeans("h").pairs()["se"].notna().all()
