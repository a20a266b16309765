"""Every penalised fit meets the Karush-Kuhn-Tucker conditions, which are computed here from the data."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

from glmform import ElasticNet, NegativeBinomial, Quasi, Tweedie, glm

RESPONSES = {
    "real": lambda rng, mu: mu + rng.normal(size=len(mu)) * 0.3,
    "binary": lambda rng, mu: 1 * (rng.random(len(mu)) < mu / (2 + mu)),
    "count": lambda rng, mu: rng.poisson(3 * mu * rng.gamma(4, 1 / 4, len(mu))),
    "positive": lambda rng, mu: mu * rng.gamma(8, 1 / 8, len(mu)),
    "amount": lambda rng, mu: rng.poisson(mu) * rng.gamma(4, 1 / 4, len(mu)),
}
FAMILIES = [
    *(("real", "gaussian", link) for link in ("identity", "log")),
    *(("binary", "binomial", link) for link in ("logit", "probit", "cloglog", "loglog", "cauchit")),
    ("binary", "quasibinomial", None),
    ("count", "poisson", None),
    ("count", "quasipoisson", None),
    ("count", "negative_binomial", None),
    ("count", NegativeBinomial(2.0), None),
    *(("positive", "gamma", link) for link in ("inverse", "log", "identity")),
    *(("positive", "inverse_gaussian", link) for link in ("1/mu^2", "log")),
    ("positive", Quasi(variance="mu"), "sqrt"),
    ("amount", Tweedie(1.4), None),
]


def simulate_problem(seed, response):
    """Return correlated columns on varied scales, with duplicates, a constant, weights and an offset."""
    rng = np.random.default_rng(seed)
    row_count, column_count = ((120, 4), (60, 12), (30, 45))[seed % 3]
    x = rng.normal(size=(row_count, column_count)) + rng.choice([0, 2]) * rng.normal(size=(row_count, 1))
    data = pd.DataFrame(x * 10 ** rng.uniform(-1, 1, column_count) + 3).add_prefix("x")
    data = data.assign(twin=data.x1, constant=0.1, g=rng.choice(list("abcd"), row_count))
    formula = f"y ~ {' + '.join(data.columns)} + g:x2"
    data["y"] = RESPONSES[response](rng, np.exp(0.4 * np.tanh(x[:, 0] - x[:, 1]) + 0.4 * (data.g == "b")))
    data = data.assign(w=rng.integers(0, 4, row_count), f=rng.integers(1, 4, row_count))
    data["o"] = rng.uniform(0, 0.1, row_count)
    options = {
        "l1_ratio": rng.choice([1, 1, 0.5, 0]),
        "standardize": bool(rng.random() < 0.7),
        "grouped": bool(rng.random() < 0.3),
        "unpenalized": ["x0"] * int(rng.integers(2)),
    }
    return formula, data, ElasticNet(10 ** rng.uniform(-2.5, -0.5), **options)


def compute_violation(fit, matrix, weights, gradients, coefficients):
    """Return the largest standardised violation, from the K by p gradients of D / (2 W) and coefficients."""
    penalty, violations = fit.penalty, []
    means = np.average(matrix, axis=0, weights=weights)
    deviations = np.sqrt(np.average((matrix - means) ** 2, axis=0, weights=weights))
    for label, columns in fit._estimate.encoding.term_columns.items():
        assert not coefficients[:, columns][:, deviations[columns] < 1e-12].any()
        columns = [column for column in columns if deviations[column] > 1e-12]
        scales = deviations[columns] if penalty.standardize else 1
        strength = 0 if label in penalty.unpenalized else penalty.strength
        coef = (coefficients[:, columns] * scales).ravel()
        gradient = (gradients[:, columns] / scales).ravel() + strength * (1 - penalty.l1_ratio) * coef
        for group in [np.arange(len(coef))] if penalty.grouped else np.arange(len(coef))[:, None]:
            threshold, norm = strength * penalty.l1_ratio * np.sqrt(len(group)), np.linalg.norm(coef[group])
            residual = gradient[group] + (threshold * coef[group] / norm if norm else 0)
            violations.append(np.linalg.norm(residual) - (0 if norm else threshold))
    return max(violations)


def compute_glm_violation(fit, y, weights):
    matrix, eta = fit.model_matrix().to_numpy(), fit.linear_predictor.to_numpy()
    mu = fit.link.inverse(eta)
    with np.errstate(invalid="ignore"):
        scores = np.nan_to_num(weights * (y - mu) * fit.link.slope(eta) / fit.family.variance(mu))
    gradients = -(scores @ matrix)[None] / weights.sum()
    return max(
        abs(gradients[0, 0]), compute_violation(fit, matrix, weights, gradients, fit.coef.to_numpy()[None])
    )


@pytest.mark.filterwarnings("ignore::glmform.BoundaryWarning")
@pytest.mark.parametrize(("index", "case"), list(enumerate(FAMILIES)), ids=str)
def test_solution_is_optimal_for_every_family(index, case):
    response, family, link = case
    for seed in range(6 * index, 6 * index + 6):
        formula, data, penalty = simulate_problem(seed, response)
        fit = glm(formula, data, family, link=link, weights="w", frequencies="f", offset="o", penalty=penalty)
        assert fit.converged
        assert compute_glm_violation(fit, data.y.to_numpy(), (data.w * data.f).to_numpy()) < 1e-6, seed


@pytest.mark.parametrize("seed", [1127, 1279])
def test_solution_is_optimal_where_fisher_scoring_is_slow(seed):
    formula, data, penalty = simulate_problem(seed, "binary")
    fit = glm(formula, data, "binomial(cauchit)", weights="w", frequencies="f", offset="o", penalty=penalty)
    assert compute_glm_violation(fit, data.y.to_numpy(), (data.w * data.f).to_numpy()) < 1e-6


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("family", "link"), [("multinomial", None), ("ordinal", "logit"), ("ordinal", "cloglog")]
)
@np.errstate(divide="ignore", over="ignore")
def test_solution_is_optimal_for_categorical_responses(family, link, seed):
    formula, data, penalty = simulate_problem(seed, "real")
    data["y"] = pd.qcut(data.y, 3, labels=False)
    fit = glm(formula, data, family, link=link, frequencies="f", penalty=penalty)
    matrix, coefficients = fit.model_matrix().to_numpy(), fit._estimate.parameters.coefficient_matrix.T
    likelihood, eta = fit._estimate.likelihood, coefficients @ matrix.T
    gradients = (
        -(likelihood.compute_log_density(data.y.to_numpy(), eta).score * data.f.to_numpy())
        @ matrix
        / data.f.sum()
    )
    count = 1 if family == "ordinal" else 2
    assert abs(gradients[:, 0]).max() < 1e-6
    assert compute_violation(fit, matrix, data.f, gradients[:count], coefficients[:count]) < 1e-6


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0}, {"l1_ratio": 0.02}, {"grouped": True}], ids=str)
def test_solution_is_optimal_with_many_more_columns_than_rows(options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(60, 700))).add_prefix("x").assign(g=rng.choice(list("abc"), 60))
    data["y"] = 1 * (data.x0 + data.x1 > 0)  # Separated.
    fit = glm("y ~ .", data, "binomial", penalty=ElasticNet(0.002, **options))
    assert compute_glm_violation(fit, data.y.to_numpy(), np.ones(60)) < 1e-6


@pytest.mark.parametrize("options", [{}, {"l1_ratio": 0}, {"grouped": True}], ids=str)
def test_solution_is_optimal_with_factors_of_many_levels(options):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.integers(300, size=2000), "b": rng.integers(40, size=2000)})
    data = data.assign(x=rng.normal(size=2000), y=rng.poisson(1 + data.a % 3))
    fit = glm("y ~ factor(a) + factor(b) * x", data, "poisson", penalty=ElasticNet(0.003, **options))
    assert compute_glm_violation(fit, data.y.to_numpy(), np.ones(2000)) < 1e-6


@pytest.mark.parametrize(
    "family", ["poisson(identity)", "poisson(sqrt)", "binomial(log)", "binomial(identity)"]
)
def test_solution_on_the_bound_of_the_mean_is_optimal(family):
    """The gradient must be a non-negative combination of the normals of the active constraints."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(size=200), "z": rng.normal(size=200)})
    data["y"] = rng.poisson(np.maximum(6 * data.x - 2, 0)).clip(0, 1 if "binomial" in family else None)
    fit = glm("y ~ x + z", data, family, penalty=ElasticNet(0.01, 0))
    matrix, eta, mu = fit.model_matrix().to_numpy(), fit.linear_predictor.to_numpy(), fit.fitted.to_numpy()
    scores = (data.y.to_numpy() - mu) * fit.link.slope(eta) / fit.family.variance(mu)
    gradient = 0.01 * matrix.var(axis=0) * fit.coef.to_numpy() - scores @ matrix / 200
    normals = np.vstack([matrix[mu < 1e-6], -matrix[(mu > 1 - 1e-6) & ("binomial" in family)]])
    assert len(normals)
    assert optimize.nnls(normals.T, gradient)[1] < 1e-6
