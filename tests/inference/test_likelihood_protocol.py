"""A model class gets tests, selection, intervals and sandwiches only by implementing the protocols.

The class here is a normal model whose log variance is a second linear predictor, fitted on a dense matrix.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

from glmform import GLMError, anova, glm, step
from glmform.inference.testing.distributions import compute_chi_bar_square_p
from glmform.models import GLM, Covariance, Estimate, ParameterTable, RestrictedFit, build_model, dispatch
from glmform.optimize import Solution


def compute_scores(y, matrix, coefficient_matrix):
    """Return the row scores for the mean and the log variance, and the row log-likelihoods."""
    mean, log_variance = (matrix @ coefficient_matrix).T
    standardized = (y - mean) ** 2 * np.exp(-log_variance)
    scores = np.array([(y - mean) * np.exp(-log_variance), (standardized - 1) / 2])
    return scores, -(standardized + log_variance + np.log(2 * np.pi)) / 2


def get_predictor_masks(encoding):
    is_variance = np.char.startswith(encoding.column_names, "dispersion_")
    return np.array([~is_variance, is_variance])


@dataclass(eq=False)
class LocationScaleEstimate(Estimate):
    description = "a location-scale model"
    capabilities = frozenset(["covariance", "likelihood", "scores"])

    @cached_property
    def parameters(self):
        values, masks = self.solution.coef, get_predictor_masks(self.encoding)
        term_indices = {label: np.array(columns) for label, columns in self.encoding.term_columns.items()}
        column_indices = np.where(masks, np.arange(len(values)), -1)
        names = self.encoding.column_names
        return ParameterTable(names, values, values, term_indices, column_indices, (masks * values).T)

    def count_parameters(self):
        return self.rank

    def compute_row_scores(self, block, matrix):
        dense = matrix.multiply_coefficients(np.eye(len(self.solution.coef))).T
        return compute_scores(block.y, dense, self.parameters.coefficient_matrix)[0]


class LocationScaleModel(GLM):
    def run_fisher_scoring(self, fixed):
        identity, masks = np.eye(self.layout.width), get_predictor_masks(self.encoding)
        matrix = self.map_rows(
            lambda block: block.matrix.materialize_block().multiply_coefficients(identity).T
        )
        y, values = self.map_rows(lambda block: block.y), np.zeros(len(identity))
        values[list(fixed)] = list(fixed.values())
        free = np.delete(np.arange(len(values)), list(fixed))
        for _ in range(60):
            scores, log_likelihoods = compute_scores(y, matrix, (masks * values).T)
            mean_design, variance_design = matrix * masks[0], matrix * masks[1]
            information = mean_design.T * np.exp(-variance_design @ values) @ mean_design
            information += variance_design.T @ variance_design / 2
            gradient = scores[0] @ mean_design + scores[1] @ variance_design
            values[free] += np.linalg.solve(information[np.ix_(free, free)], gradient[free])
        return RestrictedFit(values, log_likelihoods.sum(), len(free), True), information

    def fit(self, start=None):
        (values, log_likelihood, rank, _), information = self.run_fisher_scoring({})
        covariance = Covariance(np.linalg.cholesky(np.linalg.inv(information)), np.zeros(rank))
        solution = Solution(
            values, np.zeros(rank, bool), rank, -2 * log_likelihood, np.nan, 0, covariance, True, []
        )
        return LocationScaleEstimate(
            self.encoding, self.family, self.link, solution, len(DATA), (-np.inf, np.inf), 1.0, covariance,
            df_override=np.inf,
        )  # fmt: skip

    def collect_warnings(self, estimate):
        return []

    def compute_log_likelihood(self, estimate):
        return -estimate.deviance / 2

    def refit_restricted(self, estimate, fixed, start=None):
        return self.run_fisher_scoring(fixed)[0]


def simulate_data():
    rng = np.random.default_rng(0)
    x, z, v = rng.normal(size=(3, 200))
    g = rng.choice(list("abc"), 200)
    y = 0.5 * x + 0.6 * (g == "b") + rng.normal(size=200) * np.exp(0.3 * z)
    return pd.DataFrame({"y": y, "x": x, "z": z, "v": v, "g": g, "site": np.arange(200) % 20})


DATA = simulate_data()


@pytest.fixture(autouse=True)
def register_model_class(monkeypatch):
    def build_any_model(encoded, *arguments):
        model = build_model(encoded, *arguments)
        return LocationScaleModel.from_model(model) if encoded.encoding.structure.predictors else model

    monkeypatch.setattr(dispatch, "find_features", lambda *_: set())
    monkeypatch.setattr(dispatch, "build_model", build_any_model)


def fit_model(formula, dispersion_formula="~ z", data=DATA, **options):
    return glm(formula, data, dispersion_formula=dispersion_formula, **options)


def compute_ratio(smaller, larger):
    return 2 * (larger.loglik - smaller.loglik)


def test_drop1_and_add1_match_separate_fits():
    fit = fit_model("y ~ x + g")
    smaller = [fit_model("y ~ g"), fit_model("y ~ x"), fit_model("y ~ x + g", "~ 1")]
    table = fit.drop1().to_frame()
    assert list(table) == ["Df", "AIC", "LRT", "Pr(>Chi)"]
    assert table["Df"][1:].to_dict() == {"x": 1, "g": 2, "dispersion_z": 1}
    assert_allclose(table["AIC"], [model.aic for model in (fit, *smaller)])
    assert_allclose(table["LRT"][1:], [compute_ratio(model, fit) for model in smaller])
    assert_allclose(fit.drop1(["dispersion_z", "g"])["LRT"][1:], table["LRT"][["g", "dispersion_z"]])
    additions = fit_model("y ~ x").add1(["g", "z"])
    assert_allclose(additions["AIC"][1:], [fit.aic, fit_model("y ~ x + z").aic])


def test_anova_types_respect_marginality_within_each_formula():
    fit, additive = fit_model("y ~ z * g"), fit_model("y ~ z + g")
    sequential, type_2 = anova(fit)["LR Chisq"], anova(fit, type=2)["LR Chisq"]
    assert sequential.sum() == approx(compute_ratio(fit_model("y ~ 1", "~ 1"), fit))
    assert type_2["z"] == approx(compute_ratio(fit_model("y ~ g"), additive))
    assert type_2["dispersion_z"] == approx(compute_ratio(fit_model("y ~ z * g", "~ 1"), fit))
    centered = fit_model("y ~ z * g", contrasts={"g": "sum"})
    assert anova(fit, type=3)["LR Chisq"]["z"] == approx(centered.drop1("z")["LRT"]["z"])


@pytest.mark.parametrize("in_memory", [True, False])
def test_anova_compares_likelihoods_across_classes(in_memory, tmp_path):
    DATA.to_parquet(tmp_path / "rows.parquet")
    data = DATA if in_memory else tmp_path
    fits = [
        glm("y ~ x", data),
        fit_model("y ~ x", data=data),
        fit_model("y ~ poly(x, 2)", "~ poly(z, 2)", data),
    ]
    table = anova(*fits).to_frame()
    assert list(table) == ["npar", "AIC", "logLik", "Chisq", "Df", "Pr(>Chi)"]
    assert_allclose(table[["npar", "AIC"]].T, [[3, 4, 6], [fit.aic for fit in fits]])
    ratios = 2 * np.diff([fit.loglik for fit in fits])
    assert_allclose(table["Pr(>Chi)"][1:], stats.chi2.sf(ratios, [1, 2]))
    assert anova(fits[1], fits[0])["Df"][2] == -1


def test_a_column_of_another_predictor_does_not_make_models_nested():
    with pytest.raises(GLMError, match="not nested"):
        anova(fit_model("y ~ z", "~ 1"), fit_model("y ~ x", "~ z"))


def test_step_minimizes_aic():
    selected = step(fit_model("y ~ v"), "~ v + x + g")
    assert selected.formula == "y ~ x + g"
    assert selected.steps["AIC"].iloc[-1] == approx(fit_model("y ~ x + g").aic)


def test_profile_limits_invert_the_likelihood_ratio_test():
    fit = fit_model("y ~ x + g")
    for limit in fit.confint(parm="x").iloc[0]:
        restricted = fit_model("y ~ g", data=DATA.assign(y=DATA.y - limit * DATA.x))
        assert compute_ratio(restricted, fit) == approx(stats.chi2.ppf(0.95, 1))


def test_wald_tests_agree_with_each_other():
    fit = fit_model("y ~ x + g")
    expected = (fit.coef / fit.se)["dispersion_z"] ** 2
    tables = [
        fit.wald_test("dispersion_z"),
        fit.drop1(test="Wald"),
        anova(fit_model("y ~ x + g", "~ 1"), fit, test="Wald"),
    ]
    assert_allclose([table["Chisq"].iloc[-1] for table in tables], expected)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_sandwich_sums_the_scores_of_all_predictors(cluster):
    fit = fit_model("y ~ x")
    mean_design, variance_design = (np.column_stack([np.ones(200), DATA[name]]) for name in "xz")
    coefficient_matrix = np.kron(np.eye(2), np.ones((2, 1))) * fit.coef.to_numpy()[:, None]
    scores, _ = compute_scores(
        DATA.y.to_numpy(), np.hstack([mean_design, variance_design]), coefficient_matrix
    )
    gradients = pd.DataFrame(
        np.hstack([mean_design * scores[0, :, None], variance_design * scores[1, :, None]])
    )
    sums = (
        gradients if cluster is None else gradients.groupby(DATA.site).sum() * (20 / 19) ** 0.5
    ).to_numpy()
    bread = fit.vcov.to_numpy()
    assert_allclose(fit.robust(cluster=cluster).vcov, bread @ sums.T @ sums @ bread)


@pytest.mark.parametrize(
    ("run_method", "message"),
    [
        (lambda fit: fit.drop1(test="Rao"), "not defined for a location-scale model"),
        (lambda fit: anova(fit, test="F"), "not defined for a location-scale model"),
        (lambda fit: fit.robust("HC3"), "leverages of a plain GLM"),
        (lambda fit: fit.add1("(1 | g)"), "compare two fits"),
    ],
)
def test_methods_of_the_plain_glm_are_rejected(run_method, message):
    with pytest.raises(GLMError, match=message):
        run_method(fit_model("y ~ x"))


@pytest.mark.parametrize(
    ("df", "boundary_count", "weights"),
    [(2, 0, {2: 1}), (1, 1, {1: 0.5}), (3, 1, {2: 0.5, 3: 0.5}), (2, 2, {1: 0.5, 2: 0.25})],
)
def test_boundary_p_value_is_a_binomial_mixture_of_chi_squares(df, boundary_count, weights):
    expected = sum(weight * stats.chi2.sf(3.0, component) for component, weight in weights.items())
    assert compute_chi_bar_square_p(3.0, df, boundary_count) == approx(expected)


@pytest.mark.parametrize("run_method", [lambda fit: fit.add1("g"), lambda fit: step(fit, k=10)])
def test_selection_is_rejected_if_another_formula_follows_the_main_terms(run_method):
    with pytest.raises(GLMError, match="Write out its terms"):
        run_method(fit_model("y ~ x + v", "~ ."))
