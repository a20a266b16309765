"""Figures render for degenerate fits and unusual names, use the given axes, and reject bad arguments."""

import sys
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from simulated import mixed_data

from glmform import GLMError, GLMWarning, boxcox, glm, load

DATA = mixed_data(90, levels=(3, 5, 30)).assign(
    day=pd.date_range("2020-01-01", periods=90),
    flag=np.arange(90) % 2 == 0,
    town=lambda data: data.a.astype(str) + data.b.astype(str),
    yes_no=lambda data: np.where(data.binary, "yes", "no"),
    one=1.0,
)
EDGE_CASES = {
    "aliased": ("count ~ x + I(2 * x) + one", "poisson", {}),
    "separated": ("I(x > 0) ~ x", "binomial", {}),
    "firth": ("I(x > 0) ~ x", "binomial", {"method": "firth"}),
    "saturated": ("positive ~ factor(x)", "gaussian", {}),
    "perfect": ("one ~ x", "gaussian", {}),
    "boundary": ("I(z > 0.6) ~ z", "binomial", {"link": "log"}),
    "nested": ("positive ~ a + town", "gamma", {}),
    "dates": ("yes_no ~ day + flag", "binomial", {}),
    "fractions": ("positive ~ 0 + log(z) + c", "poisson", {"offset": np.log(DATA.exposure)}),
    "tweedie": ("I(binary * positive) ~ k", "tweedie", {"context": {"k": DATA.x.to_numpy()}}),
}


@pytest.mark.parametrize("case", EDGE_CASES)
def test_degenerate_fits_render_without_a_warning(case):
    formula, family, options = EDGE_CASES[case]
    with warnings.catch_warnings(action="ignore", category=GLMWarning):
        fit = glm(formula, DATA, family, **options)
    for figure in (fit.plot(), fit.plot_effects()):
        figure.draw_without_rendering()
        assert all(ax.has_data() or ax.texts for ax in figure.axes)


@pytest.mark.parametrize("formula", ["count ~ 1", "count ~ 0 + offset(log(exposure))"])
def test_a_model_without_terms_has_diagnostics_but_no_effects(formula):
    fit = glm(formula, DATA, "poisson")
    assert all(ax.has_data() for ax in fit.plot().axes)
    with pytest.raises(GLMError, match="needs a variable"):
        fit.plot_effects()


def test_names_are_not_parsed_and_rc_params_are_unchanged():
    name = "_$x^^{$"  # Invalid as mathtext, and hidden by a legend's default rules.
    data = DATA.assign(
        **{name: DATA.x, f"{name}g": [f"{name}{code}" for code in DATA.w], f"{name}y": DATA["count"]}
    )
    fit = glm(f"`{name}y` ~ `{name}` + `{name}g`", data.rename(index=lambda row: f"{name}{row}"), "poisson")
    before = dict(matplotlib.rcParams)
    figures = [fit.plot(), fit.ratios().plot(), fit.plot_effects(), fit.plot_effects(by=f"{name}g")]
    for figure in figures:
        figure.draw_without_rendering()
    assert figures[2].axes[0].get_xlabel() == name
    assert figures[3].legends[0].get_texts()[0].get_text() == f"{name}g = {name}1"
    assert dict(matplotlib.rcParams) == before


def test_given_axes_are_drawn_on():
    fit = glm("count ~ x + a", DATA, "poisson")
    figure, axes = pyplot.subplots(2, 4)
    assert fit.plot(axes[0]) is figure
    assert fit.plot_effects(axes=list(axes[1, :2])) is figure
    assert fit.ratios().plot(axes[1, 2]) is figure
    assert boxcox("positive ~ x", DATA).plot(axes[1, 3]) is figure
    assert all(ax.has_data() for ax in axes.flat)
    assert (len(pyplot.get_fignums()), figure.legends, figure.get_supxlabel()) == (1, [], "")


def test_many_levels_are_ranked_and_few_are_labeled():
    fit = glm("count ~ c", mixed_data(6000, levels=(2, 2, 300)), "poisson")
    ax = fit.plot_effects().axes[0]
    assert len(ax.get_xticklabels()) < 12
    assert (np.diff(ax.lines[0].get_ydata()) >= 0).all()
    assert len(fit.ratios().plot().axes[0].get_yticklabels()) < 15


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.plot(pyplot.subplots(1, 2)[1]), "4 panels, but got 2"),
        (lambda fit: fit.plot(pyplot.figure()), "not on a Figure"),
        (lambda fit: fit.plot(seed="a"), "seed must"),
        (lambda fit: fit.plot_effects("xx"), "Did you mean 'x'"),
        (lambda fit: fit.plot_effects(by="x"), "Choose its values with at="),
        (lambda fit: fit.plot_effects(by=["a", "x"]), "one variable"),
        (lambda fit: fit.plot_effects(level=95), "between 0 and 1"),
    ],
)
def test_bad_argument_is_named_in_the_error(call, message):
    with pytest.raises(GLMError, match=message):
        call(glm("count ~ x + a", DATA, "poisson"))


def test_a_loaded_model_rejects_diagnostics(tmp_path):
    glm("count ~ x", DATA, "poisson").save(tmp_path / "fit.json")
    with pytest.raises(GLMError, match="needs the rows"):
        load(tmp_path / "fit.json").plot()


def test_without_matplotlib_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        glm("count ~ x", DATA, "poisson").plot()
