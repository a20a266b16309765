"""Predictions and residuals for models with several predictors, group effects or no covariance."""

import copy
from dataclasses import fields, replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from glmform import GLMError, glm
from glmform.links import Logit
from glmform.models import Covariance, Estimate, ParameterTable
from glmform.models.distribution import CategoricalDistribution, ResponseDistribution


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=90), "g": np.tile(list("abc"), 30), "u": rng.normal(size=90)})
    return frame.assign(
        y=np.where(rng.random(90) < Logit().inverse(frame.x), "yes", "no"), k=rng.poisson(30, 90)
    )


def convert_fit(fit, estimate_class, **changes):
    converted = copy.copy(fit)
    converted._estimate = estimate_class(
        **{f.name: getattr(fit._estimate, f.name) for f in fields(Estimate)} | changes
    )
    return converted


class TwoCategories(CategoricalDistribution):
    outcomes = ("no", "yes")

    def compute_means(self, eta):
        return Logit().inverse(np.array([-eta[0], eta[0]]))

    def compute_mean_gradients(self, eta):
        return Logit().slope(eta[0]) * np.array([-1, 1])[:, None, None]


class CategoricalEstimate(Estimate):
    capabilities = frozenset(["covariance", "distribution"])
    distribution = TwoCategories()


class SumDistribution(ResponseDistribution):
    """A normal response whose mean is the sum of two predictors."""

    def __init__(self, variance):
        self.variance = variance

    def compute_means(self, eta):
        return eta.sum(axis=0)[None]

    def compute_mean_gradients(self, eta):
        return np.ones((1, *eta.shape))

    def compute_variances(self, eta, sizes):
        return self.variance

    def compute_quantiles(self, p, eta, sizes):
        return stats.norm.ppf(p, eta.sum(axis=0), self.variance**0.5)


class TwoPredictorEstimate(Estimate):
    capabilities = frozenset(["covariance", "distribution"])

    @property
    def distribution(self):
        return SumDistribution(self.dispersion)

    @property
    def parameters(self):
        values = self.solution.coef
        return ParameterTable(("a", "b"), values, values, {}, np.array([[0, -1], [-1, 1]]), np.diag(values))

    def compute_predictors(self, block, matrix, *, is_fitted=False):
        return matrix.multiply_coefficients(self.parameters.coefficient_matrix)


class GroupedEstimate(Estimate):
    capabilities = frozenset(["covariance", "distribution"])
    group_columns = ("u",)

    def add_group_effects(self, rows, frame=None):
        return replace(rows, offset=rows.frame.get_column("u"))


class PointEstimate(Estimate):
    capabilities = frozenset()


def test_categorical_response_has_a_column_for_each_level(data):
    binomial = glm("y ~ x + g", data, "binomial")
    fit, expected = convert_fit(binomial, CategoricalEstimate), binomial.predict(se=True)
    assert_allclose(fit.predict(data)[["no", "yes"]].T, [1 - expected["fit"], expected["fit"]])
    assert_allclose(fit.predict(se=True).xs("yes", axis=1, level=1), expected)
    assert_allclose(fit.residuals("response")["yes"], binomial.residuals("response"))
    assert_allclose((fit.residuals("pearson") ** 2).sum(axis=1), binomial.residuals("pearson") ** 2)
    assert_allclose(fit.residuals(), binomial.residuals().abs())
    assert_allclose(fit.residuals("quantile", seed=1), binomial.residuals("quantile", seed=1))
    assert_allclose(fit.evaluate(data).to_frame().iloc[0, :5], binomial.evaluate(data).to_frame().iloc[0, :5])
    assert_allclose((fit.simulate(1000, seed=0) == "yes").mean(axis=1), expected["fit"], atol=0.07)
    with pytest.raises(GLMError, match="numeric response"):
        fit.predict(interval="prediction")


def test_two_predictors_give_the_interval_of_their_sum(data):
    linear = glm("k ~ I(x + 3)", data)
    fit = convert_fit(linear, TwoPredictorEstimate)
    assert_allclose(fit.predict(interval="prediction"), linear.predict(interval="prediction"))
    assert_allclose(fit.predict(se=True), linear.predict(se=True), rtol=0.01)  # Its limits use the log scale.


def test_group_effects_enter_as_an_offset(data):
    plain = glm("k ~ x", data, "poisson")
    fit, expected = convert_fit(plain, GroupedEstimate), plain.fitted * np.exp(data.u)
    for newdata in (None, data):
        assert_allclose(fit.predict(newdata), expected)
        assert_allclose(fit.predict(newdata, se=True, random_effects=False), plain.predict(se=True))
    assert_allclose(fit.residuals("response"), data.k - expected)
    assert_allclose(fit.simulate(400, seed=0).mean(axis=1), expected, rtol=0.15)
    assert fit.evaluate(data)["deviance"].item() == pytest.approx((fit.residuals() ** 2).sum())
    with pytest.raises(GLMError, match="random_effects=False"):
        fit.predict(se=True)


def test_model_without_covariance_gives_point_results_only(data):
    plain = glm("k ~ x", data, "poisson")
    fit = convert_fit(plain, PointEstimate, covariance=Covariance(np.empty((2, 0)), np.zeros(2)))
    assert_allclose(fit.predict(data), plain.fitted)
    assert fit.evaluate(data)["deviance"].item() == pytest.approx(plain.deviance)
    methods = fit.influence, fit.dfbetas, fit.vif, fit.goodness_of_fit, fit.dispersion_test, fit.simulate
    for method in (*methods, lambda: fit.predict(se=True)):
        with pytest.raises(GLMError, match="not defined"):
            method()
