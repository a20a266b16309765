"""Fits of every kind, with every formula function, for the tests of saving.

Run as a script, this adds the fixtures that are not yet in tests/saving/version_N. It never rewrites
one: a fixture represents the files that users already have.
"""

import io
import json
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from glmform import (
    ElasticNet,
    Family,
    GLMWarning,
    Link,
    NegativeBinomial,
    Power,
    Quasi,
    SurveyDesign,
    Tweedie,
    WorkingCorrelation,
    glm,
)

FIXTURE_DIRECTORY = Path(__file__).parent / "saving"


class Shifted(Link):
    def __init__(self, shift):
        self.shift = shift

    def __call__(self, mu):
        return np.log(mu + self.shift)

    def inverse(self, eta):
        return np.exp(eta) - self.shift


class Secant(Family):
    default_link = "identity"

    def variance(self, mu):
        return 1 + mu**2

    def unit_deviance(self, y, mu):
        return 2 * y * (np.arctan(y) - np.arctan(mu)) + np.log((1 + mu**2) / (1 + y**2))


def scaled_power(x, by, table=None):
    return x**by * (1 if table is None else table["scale"])


CONTEXT = {"bent": scaled_power, "table": {"scale": 2}, "Shifted": Shifted, "Secant": Secant}


def build_frame(columns):
    frame = pd.DataFrame(columns)
    return frame.assign(
        day=pd.to_datetime(frame.day), c=pd.Categorical(frame.c, ["low", "mid", "high", "none"])
    )


@cache
def simulate_columns():
    rng, n = np.random.default_rng(5), 150
    x, z, g = rng.uniform(0.5, 4, n), rng.normal(size=n), rng.choice(list("abc"), n)
    mu = np.exp(0.2 + 0.4 * x)
    values_by_name = {
        "x": x, "z": z, "g": g, "u": rng.uniform(size=n), "v": rng.uniform(size=n),
        "k": rng.integers(1, 4, n), "h": rng.choice(["é", "B <i>"], n),
        "c": rng.choice(["low", "mid", "high"], n), "on": rng.random(n) < 0.5,
        "day": (np.datetime64("2020-01-01") + rng.integers(0, 700, n).astype("m8[D]")).astype(str),
        "pop": rng.integers(1, 9, n),
        "y": rng.poisson(rng.gamma(3, mu / 3)), "t": rng.gamma(5, mu / 5), "s": rng.binomial(9, x / 5),
        "a": rng.gamma(rng.poisson(mu / 2), 2.0), "my var": rng.normal(size=n),
        "gap": np.where(rng.random(n) < 0.2, None, z), "ward": [f"Secret ward {k % 20}" for k in range(n)],
        "patient": [f"Secret {k}" for k in range(n)],
    }  # fmt: skip
    return {name: list(np.asarray(values).tolist()) for name, values in values_by_name.items()}


def build_data():
    return build_frame(simulate_columns()).set_axis([f"Secret row {k}" for k in range(150)])


def define_model(formula, family="gaussian", **arguments):
    return lambda: glm(formula, build_data(), family, context=CONTEXT, **arguments)


MODELS = {
    "linear_mixed": define_model("t ~ x + (x | g)"),
    "mixed_counts": define_model("y ~ x + (1 | pop)", "negative_binomial"),
    "arithmetic": define_model(
        "t ~ I(-x^2 / 3 + (+z) * 2 - 1) + I(pop %% 3) + I(pop %/% 3) + log(x) + log(u, 3) + log2(v)"
        " + log10(pop)"
        " + log1p(u) + exp(z) + expm1(v) + sqrt(u) + abs(z) + sign(z) + sin(x) + cos(x) + tan(u) + floor(x)"
        " + ceiling(z) + trunc(3 * u) + round(v, 1) + as.integer(5 * v) + np.square(u) + Q('my var')"
    ),
    "more_functions": define_model(
        "t ~ I(asin(u / 2) + acos(u / 3) + atan(x) + sinh(u) + cosh(u) + tanh(z) + asinh(z)"
        " + qlogis(plogis(z)) + qnorm(pnorm(u)) + lgamma(pop)) + addNA(gap > 0.5)"
        " + as.Date(pop, '1970-01-01')"
    ),
    "logic": define_model(
        "t ~ I(x > 2 & z <= 0 | !on) + I(u >= 0.5) + I(v < 0.2) + I(g == 'a') + I(k != 2) + is.na(gap)"
        " + I(pop %in% c(1, 2:4, seq(7, 9, by = 2))) + ifelse(on, x, -pi) + pmin(x, 2, Inf) + pmax(z, u)"
        " + pmin(gap, 0, na.rm = TRUE) + pmax(gap, 1, na.rm = TRUE) + I(day > '2021-01-01') + day"
        " + cbind(u, v)"
    ),
    "statistics": define_model(
        "t ~ I((x - mean(z)) / sd(z)) + I(z > median(z)) + I(u > quantile(u, 0.3)) + scale(v) + center(pop)"
        " + I((z - min(z)) / max(z)) + standardize(u) + I(k / np.std(k))"
    ),
    "bases": define_model(
        "t ~ poly(x, 3) + poly(u, v, degree = 2) + poly(pop, 2, raw = TRUE) + ns(z, 3) + bs(`my var`, 5)"
    ),
    "factors": define_model(
        "t ~ factor(k) + relevel(g, 'b') + ordered(c) + interaction(h, on) + cut(x, 3) + as.factor(pop > 4)"
        " + cut(z, c(-Inf, 0, Inf), labels = c('down', 'up'), right = FALSE)"
    ),
    "recoded": define_model(
        "t ~ factor(g, levels = c('c', 'b', 'a'), labels = c('C', 'B', 'A')) + as.numeric(c)"
        " + as.character(k) + as.ordered(pop) + C(h, Treatment('é'))"
    ),
    "contrasts": define_model(
        "t ~ g * x + c + factor(k) + h + C(pop %% 3, contr.helmert) + z %in% on",
        contrasts={"g": "sum", "c": [[1, 0], [0, 2], [-1, -1]], "factor(k)": "poly", "h": "SAS"},
    ),
    "dot": lambda: glm("y ~ . - patient", build_data()[["x", "y", "patient", "g", "gap"]], "poisson"),
    "offsets": define_model(
        "y ~ 0 + g + offset(log(pop))", "poisson", offset="u / 2", frequencies="k", subset="z < max(v)"
    ),
    "intercept": define_model("y ~ 1", "quasipoisson"),
    "empty": define_model("y ~ 0 + offset(x)", "poisson"),
    "trials": define_model("cbind(s, 9 - s) ~ log(x) + g", "binomial", link="probit"),
    "text_response": define_model("h ~ x", "binomial", link="cloglog"),
    "logit": define_model("I(s / 9) ~ x", "quasibinomial", weights="pop"),
    "loglog": define_model("on ~ x", "binomial", link="loglog"),
    "cauchit": define_model("on ~ x", "binomial", link="cauchit"),
    "gamma": define_model("t ~ x + g", "gamma", weights="pop"),
    "inverse_gaussian": define_model("t ~ g", "inverse_gaussian"),
    "quasi": define_model("t ~ x", Quasi("mu^2"), link=Power(0.25)),
    "negative_binomial": define_model("y ~ x + g", "negative_binomial"),
    "known_theta": define_model("y ~ g", NegativeBinomial(2), link=NegativeBinomial(2).canonical_link),
    "infinite_theta": define_model("s ~ x", "negative_binomial", link="sqrt"),
    "tweedie": define_model("a ~ x", "tweedie"),
    "known_power": define_model("a ~ x", Tweedie(1.4)),
    "firth": define_model("I(x > 2) ~ x + g", "binomial", method="firth"),
    "separated": define_model("I(y * (g != 'c')) ~ x + g", "poisson"),
    "aliased": define_model("t ~ x + I(2 * x) + g"),
    "nested": lambda: glm(
        "t ~ on + pop", build_data().assign(on=lambda d: d["pop"] > 3).astype({"pop": "category"})
    ),
    "boundary": define_model("I(x > 3 | u < x / 8) ~ x", "binomial", link="log"),
    "fractions": define_model("t ~ x", "poisson"),
    "labels_and_dates": define_model("t ~ rcs(x, 3) + as.logical(y) + paste(lump(g, 50), on) + month(day)"),
    "unconverged": define_model("y ~ x", "poisson", max_iter=1),
    "robust": lambda: define_model("y ~ x + g", "poisson")().robust(),
    "clustered": lambda: define_model("t ~ x + g")().robust(cluster="ward"),
    "absorbed": lambda: define_model("t ~ x + i(g, z, ref='a') | k + on^g")().robust(cluster="ward"),
    "ordinal": define_model("k ~ x + g", "ordinal", link="probit"),
    "multinomial": define_model("g ~ x", "multinomial"),
    "zero_inflated": define_model("I(y * on) ~ x", "negative_binomial", zero_inflation="~ z + offset(u)"),
    "hurdle": define_model("a ~ x", "gamma", link="log", hurdle="~ x", dispersion_formula="~ g"),
    "beta": define_model("u ~ x", "beta"),
    "smooths": define_model(
        "t ~ h + s(pop, k = 3, by = h) + ti(z, u, bs = c('ps', 'cc'), k = 4) + s(g, bs = 're')"
    ),
    "surface": define_model("t ~ s(x, z, k = 5)"),
    "lasso": define_model("y ~ x + g", "poisson", penalty=ElasticNet([0.1, 0.01], folds=3)),
    "ordinal_lasso": define_model("k ~ x + g", "ordinal", penalty=ElasticNet(0.01)),
    "ordinal_survey": define_model("k ~ x + g", "ordinal", design=SurveyDesign("pop", "ward")),
    "beta_mixed": define_model("u ~ x + (1 | g)", "beta"),
    "beta_smooth": define_model("u ~ s(x, k = 4, bs = 'cr')", "beta"),
    "matched": define_model("on ~ x + g + strata(ward)", "binomial"),
    "gee": define_model("y ~ x + g", "poisson", correlation=WorkingCorrelation("exchangeable", "ward")),
    "survey": define_model("t ~ x + g", design=SurveyDesign("pop", "ward", "k")),
    "own_function": define_model("t ~ bent(x, 2) + bent(u, by = 0.5, table = table)"),
    "own_link": define_model("t ~ x", "gamma", link=Shifted(0.25)),
    "own_family": define_model("z ~ x", Secant()),
}


@cache
def fit_model(name):
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        return MODELS[name]()


def compute_results(fit, rows):
    """Return the results that every later release must reproduce, with None for a non-finite value."""
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        type = "link" if "strata(" in fit.formula else "response"
        is_penalized = "penalty =" in fit.summary().call
        interval = None if fit.absorbed_effects or is_penalized else "confidence"
        predicted = fit.predict(rows, type, interval=interval).to_numpy().ravel()
        errors = [] if is_penalized else fit.se
    results = [*predicted, *fit.coef, *errors, fit.deviance, fit.null_deviance, fit.aic, fit.df_residual]
    return [float(f"{value:.12g}") if np.isfinite(value) else None for value in results]


def add_fixtures():
    rows = {name: values[:5] for name, values in simulate_columns().items()}
    existing_names = {path.stem for path in FIXTURE_DIRECTORY.glob("version_*/*.json")}
    for name in MODELS.keys() - existing_names:
        file = io.StringIO()
        fit_model(name).save(file)
        directory = FIXTURE_DIRECTORY / f"version_{json.loads(file.getvalue())['version']}"
        directory.mkdir(exist_ok=True)
        (directory / f"{name}.json").write_text(file.getvalue())
        path = directory.with_suffix(".json")
        expected = json.loads(path.read_text()) if path.exists() else {"rows": rows, "answers": {}}
        expected["answers"][name] = compute_results(fit_model(name), build_frame(expected["rows"]))
        path.write_text(json.dumps(expected, sort_keys=True) + "\n")


if __name__ == "__main__":
    add_fixtures()
