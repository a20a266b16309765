"""What is timed: each call, and its equivalent in R. The names are those of study.py and theirs.R."""

import io
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from matplotlib import pyplot

from glmform import Tweedie, anova, boxcox, compare, glm, load, step


class Call(NamedTuple):
    """A call of glmform's, and R code that gives the same answer, if there is any."""

    ours: Callable[..., Any]
    r: str | None = None
    large: bool = False  # whether R is run on millions of rows too
    stored: bool = False  # whether R's glm() does this work while it fits, so that R only looks it up


def render(figure: Any) -> None:
    """Draw a figure into a PNG image, as theirs.R does."""
    figure.savefig(io.BytesIO(), format="png")
    pyplot.close(figure)


R_FIT = "glm(model('y'), binomial('cloglog'), data)"
R_PREDICT = "predict(fit, data, type = 'response')"
R_ROBUST = "sandwich::vcovHC(fit, '{}')"
R_MEANS = "emmeans::emmeans(fit, 'g2', type = 'response')"

FITS = {
    "glm": Call(lambda main, data: main(data), R_FIT, large=True),
    "glm and summary": Call(
        lambda main, data: str(main(data).summary()), f"capture.output(summary({R_FIT}))"
    ),
    "glm, text": Call(lambda main, text: main(text), R_FIT, large=True),
    "glm, Polars": Call(lambda main, polars: main(polars), R_FIT, large=True),
    "glm, Arrow": Call(lambda main, arrow: main(arrow), R_FIT, large=True),
    "glm, dict": Call(lambda main, columns: main(columns), R_FIT, large=True),
    "glm, Parquet": Call(lambda main, parquet: main(parquet)),
    "glm, lazy Polars": Call(lambda main, query: main(query)),
    "glm, Dask": Call(lambda main, dask: main(dask)),
    "glm, many levels": Call(
        lambda data: glm("count ~ x2 + shop", data, "poisson"), "glm(count ~ x2 + shop, poisson, data)"
    ),
    "glm, weights and gaps": Call(
        lambda rhs, data: glm(f"size{rhs} + patchy", data, "gamma", link="log", weights="u"),
        "glm(update(model('size'), ~ . + patchy), Gamma('log'), data, weights = u)",
    ),
    "glm, negative binomial": Call(
        lambda rhs, data: glm("count" + rhs, data, "negative_binomial"), "MASS::glm.nb(model('count'), data)"
    ),
    "glm, Tweedie": Call(
        lambda rhs, data: glm("claims" + rhs, data, Tweedie(1.5)),
        "glm(model('claims'), statmod::tweedie(1.5, 0), data)",
    ),
    "glm, Tweedie's power": Call(
        lambda rhs, data: glm("claims" + rhs, data, "tweedie"), "mgcv::gam(model('claims'), mgcv::tw(), data)"
    ),
    "glm, Firth": Call(lambda rhs, data: glm("y" + rhs, data, "binomial", method="firth")),
    "update": Call(lambda fit: fit.update(". ~ . + z"), "update(fit, . ~ . + z)"),
    "boxcox": Call(
        lambda rhs, data: boxcox("size" + rhs, data).interval,
        "MASS::boxcox(model('size'), data = data, plotit = FALSE)",
    ),
}

TESTS = {
    "anova": Call(lambda fit: anova(fit), "anova(fit)"),
    "anova, F": Call(lambda sizes: anova(sizes), "anova(sizes, test = 'F')"),
    "anova, Rao": Call(lambda fit: anova(fit, test="Rao"), "anova(fit, test = 'Rao')"),
    "anova, type 2": Call(lambda fit: anova(fit, type=2), "car::Anova(fit, type = 2)"),
    "anova, type 3": Call(lambda fit: anova(fit, type=3), "car::Anova(fit, type = 3)"),
    "anova, Wald": Call(
        lambda fit: anova(fit, type=2, test="Wald"), "car::Anova(fit, test.statistic = 'Wald')"
    ),
    "anova, two fits": Call(lambda smaller, fit: anova(smaller, fit), "anova(smaller, fit)"),
    "drop1": Call(lambda fit: fit.drop1(), "drop1(fit, test = 'LRT')"),
    "drop1, negative binomial": Call(
        lambda overdispersed: overdispersed.drop1(), "drop1(overdispersed, test = 'LRT')"
    ),
    "drop1, Parquet": Call(lambda on_disk: on_disk.drop1()),
    "add1": Call(lambda fit: fit.add1("~ . + z + x3:g2"), "add1(fit, ~ . + z + x3:g2, test = 'LRT')"),
    "step": Call(lambda fit: step(fit), "step(fit, direction = 'both', trace = 0)"),
    "confint": Call(lambda fit: fit.confint(), "confint(fit)"),
    "confint, Wald": Call(lambda fit: fit.confint(method="wald"), "confint.default(fit)"),
    "wald_test": Call(lambda fit: fit.wald_test("x2 = x3"), "car::linearHypothesis(fit, 'x2 = x3')"),
}

PREDICTIONS = {
    "predict, one row": Call(
        lambda fit, row: fit.predict(row), "predict(fit, row, type = 'response')", large=True
    ),
    "predict, one row, interval": Call(
        lambda fit, row: fit.predict(row, interval="confidence"), "predict(fit, row, se.fit = TRUE)"
    ),
    "predict": Call(lambda fit, data: fit.predict(data), R_PREDICT, large=True),
    "predict, text": Call(lambda fit, text: fit.predict(text), R_PREDICT, large=True),
    "predict, Polars": Call(lambda fit, polars: fit.predict(polars), R_PREDICT, large=True),
    "predict, Arrow": Call(lambda fit, arrow: fit.predict(arrow), R_PREDICT, large=True),
    "predict, dict": Call(lambda fit, columns: fit.predict(columns), R_PREDICT, large=True),
    "predict, Parquet": Call(lambda fit, parquet: fit.predict(parquet).read_all()),
    "predict, lazy Polars": Call(lambda fit, query: fit.predict(query).collect()),
    "predict, Dask": Call(lambda fit, dask: fit.predict(dask).compute()),
    "predict, interval": Call(
        lambda fit, data: fit.predict(data, interval="confidence"), "predict(fit, data, se.fit = TRUE)"
    ),
    "predict, new counts": Call(lambda counts, data: counts.predict(data, interval="prediction")),
    "predict, new sizes": Call(lambda sizes, data: sizes.predict(data, interval="prediction")),
    "predict, terms": Call(
        lambda fit, data: fit.predict(data, type="terms"), "predict(fit, data, type = 'terms')"
    ),
    "fitted": Call(lambda fit: fit.fitted, "fitted(fit)", large=True, stored=True),
    "linear_predictor": Call(lambda fit: fit.linear_predictor, "predict(fit)", large=True, stored=True),
    "model_matrix": Call(lambda fit: fit.model_matrix(), "model.matrix(fit)", large=True),
    "evaluate": Call(
        lambda fit, data: fit.evaluate(data), f"sum(fit$family$dev.resids(data$y, {R_PREDICT}, 1))"
    ),
    "simulate": Call(lambda fit: fit.simulate(5, seed=1), "simulate(fit, 5, seed = 1)", large=True),
}

DIAGNOSTICS = {
    "residuals": Call(lambda fit: fit.residuals(), "residuals(fit)", large=True),
    "residuals, Pearson": Call(lambda fit: fit.residuals("pearson"), "residuals(fit, 'pearson')", large=True),
    "residuals, quantile": Call(
        lambda counts: counts.residuals("quantile", seed=1), "statmod::qresiduals(counts)"
    ),
    "influence": Call(lambda fit: fit.influence(), "influence.measures(fit)"),
    "dfbetas": Call(lambda fit: fit.dfbetas(), "dfbetas(fit)"),
    "vif": Call(lambda fit: fit.vif(), "car::vif(fit)"),
    "goodness_of_fit": Call(lambda fit: fit.goodness_of_fit()),
    "dispersion_test": Call(lambda counts: counts.dispersion_test()),
    "robust, HC0": Call(lambda fit: fit.robust("HC0").se, R_ROBUST.format("HC0")),
    "robust, HC3": Call(lambda fit: fit.robust().se, R_ROBUST.format("HC3")),
    "robust, clusters": Call(lambda fit: fit.robust(cluster="site").se, "sandwich::vcovCL(fit, data$site)"),
    "robust, two-way": Call(
        lambda fit: fit.robust(cluster=["site", "g4"]).se, "sandwich::vcovCL(fit, data[c('site', 'g4')])"
    ),
}

REPORTS = {
    "summary": Call(lambda fit: fit.summary(), "summary(fit)", large=True, stored=True),
    "summary, printed": Call(
        lambda fit: str(fit.summary()), "capture.output(summary(fit))", large=True, stored=True
    ),
    "repr": Call(lambda fit: repr(fit), "capture.output(fit)", large=True, stored=True),
    "aic": Call(lambda fit: fit.aic, "AIC(fit)", large=True, stored=True),
    "null_deviance": Call(lambda fit: fit.null_deviance, "fit$null.deviance", large=True, stored=True),
    "coef, se, history": Call(lambda fit: (fit.coef, fit.se, fit.history)),
    "vcov": Call(lambda fit: fit.vcov, "vcov(fit)", large=True),
    "tidy": Call(lambda fit: fit.tidy(), "broom::tidy(fit)"),
    "ratios": Call(lambda fit: fit.ratios()),
    "emmeans": Call(lambda fit: fit.emmeans("g2"), f"summary({R_MEANS})"),
    "emmeans, pairs": Call(lambda fit: fit.emmeans("g2").pairs(), f"summary(pairs({R_MEANS}), infer = TRUE)"),
    "marginal_effects": Call(lambda fit: fit.marginal_effects(), "marginaleffects::avg_slopes(fit)"),
    "dose": Call(lambda doses: doses.dose(0.3), "MASS::dose.p(doses, p = 0.3)", large=True),
    "dose, by group": Call(lambda fit: fit.dose(0.5, "x2")),
    "compare": Call(lambda smaller, fit: compare(smaller, fit)),
    "save": Call(lambda fit, path: fit.save(path), "saveRDS(fit, path, compress = FALSE)"),
    "load": Call(lambda saved: load(saved), "readRDS(saved)"),
    "pickle": Call(
        lambda fit: pickle.loads(pickle.dumps(fit)), "unserialize(serialize(fit, NULL, xdr = FALSE))"
    ),
}

EXPORTS = {
    "table, printed": Call(lambda table: str(table), "capture.output(table)"),
    "table, Markdown": Call(lambda table: table.to_markdown()),
    "table, LaTeX": Call(lambda table: table.to_latex()),
    "table, HTML": Call(lambda table: table.to_html()),
    "table, frame": Call(lambda table: table.to_frame(), "as.data.frame(table)"),
    "summary, exported": Call(lambda fit: [(s := fit.summary()).to_markdown(), s.to_latex(), s.to_html()]),
    "plot": Call(lambda fit: render(fit.plot()), "render(plot(fit), c(2, 2))"),
    "plot_effects": Call(lambda fit: render(fit.plot_effects(["x1", "g2"]))),
    "ratios, plot": Call(lambda fit: render(fit.ratios().plot())),
    "boxcox, plot": Call(
        lambda rhs, data: render(boxcox("size" + rhs, data).plot()),
        "render(MASS::boxcox(model('size'), data = data), c(1, 1))",
    ),
}

CALLS = FITS | TESTS | PREDICTIONS | DIAGNOSTICS | REPORTS | EXPORTS
