"""A loaded model gives the fit's own results, and the files of earlier releases still open."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx
from saved_models import (
    CONTEXT,
    FIXTURE_DIRECTORY,
    MODELS,
    Shifted,
    build_data,
    build_frame,
    compute_results,
    fit_model,
    scaled_power,
)

from glmform import GLMError, anova, glm, load
from glmform.formula.evaluation import arithmetic, comparisons
from glmform.formula.evaluation.expressions import KERNELS
from glmform.links import LINKS
from glmform.models.fit_warnings import redact_row_labels

EXPECTED = {path.stem: json.loads(path.read_text()) for path in FIXTURE_DIRECTORY.glob("version_*.json")}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def save_and_load(fit, path):
    fit.save(path)
    return load(path, CONTEXT)


def get_table_or_error(query, fit):
    """Return the table as CSV, or the error message."""
    try:
        return query(fit).to_frame().to_csv()
    except GLMError as error:
        return str(error)


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@pytest.mark.parametrize("name", MODELS)
def test_loaded_model_reproduces_the_fit(name, path):
    fit, rows = fit_model(name), build_data()[:20]
    loaded = save_and_load(fit, path)
    assert "Secret" not in path.read_text() and path.stat().st_size < 25_000
    assert (loaded.family, loaded.link, loaded.converged) == (fit.family, fit.link, fit.converged)
    assert loaded._warnings == tuple(map(redact_row_labels, fit._warnings))
    assert str(loaded.summary()).split() == re.sub(r"See rows? [^.]*\.", "", str(fit.summary())).split()
    if name.endswith("lasso"):  # It has no covariance, which the remaining results need.
        assert compute_results(loaded, rows) == compute_results(fit, rows)
        assert_frame_equal(loaded.path, fit.path)
        return
    for query in (
        lambda f: (
            f.predict(rows).to_frame()
            if f.absorbed_effects
            else f.predict(rows, "link" if name == "matched" else "response", interval="confidence")
        ),
        lambda f: f.predict(rows, "link" if f.family.name == "multinomial" else "terms", se=True),
        lambda f: f.vcov,
        lambda f: f.history,
    ):
        assert_frame_equal(query(loaded), query(fit), rtol=1e-13, atol=1e-15)
    if name != "boundary":  # There, intervals and tests need the likelihood, and so the rows.
        for query in (lambda f: f.confint(method="wald"), lambda f: f.tidy()):
            assert_frame_equal(query(loaded), query(fit), rtol=1e-13, atol=1e-15)
    assert np.array_equal([*loaded.coef, loaded.bic], [*fit.coef, fit.bic], equal_nan=True)
    ratios = [get_table_or_error(lambda f: f.ratios(method="wald"), one) for one in (loaded, fit)]
    assert ratios[0] == ratios[1]
    text = path.read_text()
    loaded.save(path)
    assert path.read_text() == text


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("trials", lambda f: f.dose([0.5, 0.9])),
        ("logit", lambda f: f.dose(0.5)),
        ("clustered", lambda f: f.emmeans("g", at={"x": 2}).pairs()),
        ("clustered", lambda f: f.wald_test("gb = gc")),
        ("offsets", lambda f: f.emmeans("g")),
        ("contrasts", lambda f: f.emmeans(["c", "k"], by="on")),
        ("nested", lambda f: f.emmeans("on")),
        ("factors", lambda f: f.emmeans("x")),
    ],
)
def test_effects_need_no_rows(name, query, path):
    fit = fit_model(name)
    if name == "factors":
        fit = fit.update(". ~ . - interaction(h, on)")
    assert_frame_equal(query(save_and_load(fit, path)).to_frame(), query(fit).to_frame())


def test_levels_of_any_type_round_trip(path):
    rows = build_data().assign(
        band=lambda d: pd.cut(d.x, 3), month=lambda d: d.day.dt.to_period("Y").dt.start_time
    )
    fit = glm("t ~ band + factor(month) + factor(k / 2)", rows.assign(k=rows.k.astype("int8")))
    loaded = save_and_load(fit, path)
    assert loaded.predict(rows).tolist() == fit.predict(rows).tolist()
    fit = fit.update(". ~ band + factor(month)")
    means = save_and_load(fit, path).emmeans(["band", "month"])
    assert means["estimate"].tolist() == approx(fit.emmeans(["band", "month"])["estimate"].tolist())


def test_prediction_intervals_round_trip(path):
    fit, rows = fit_model("gamma"), build_data()[:5]
    assert_frame_equal(*(f.predict(rows, interval="prediction") for f in (fit, save_and_load(fit, path))))


@pytest.mark.parametrize(
    "query",
    [
        lambda f: f.fitted, lambda f: f.predict(), lambda f: f.residuals(), lambda f: f.update(". ~ 1"),
        lambda f: f.drop1(), lambda f: f.confint(method="profile"), lambda f: f.influence(),
        lambda f: f.robust(),
        lambda f: f.marginal_effects(), lambda f: f.simulate(1), lambda f: f.model_matrix(), anova,
    ],
)  # fmt: skip
def test_method_that_needs_rows_raises(query, path):
    with pytest.raises(GLMError, match="saved model holds none"):
        query(save_and_load(fit_model("negative_binomial"), path))


def test_names_that_only_a_function_reads_are_not_saved(path):
    fit = glm("t ~ x + size(patient)", build_data(), context={"size": lambda names: names.str.len()})
    fit.save(path)
    assert "Secret" not in path.read_text()


@pytest.mark.parametrize(
    ("name", "context", "missing_name"),
    [
        ("own_function", None, "bent"),
        ("own_function", {"bent": scaled_power}, "table"),
        ("own_link", {}, "Shifted"),
        ("own_family", {"Secant": 3}, "Secant"),
    ],
)
def test_missing_context_entry_is_named(name, context, missing_name):
    with pytest.raises(GLMError, match=f"context={{'{missing_name}'"):
        load(FIXTURE_DIRECTORY / "version_1" / f"{name}.json", context)


def test_an_own_link_may_be_given_as_an_object():
    assert (
        load(FIXTURE_DIRECTORY / "version_1" / "own_link.json", {"Shifted": Shifted(0.25)}).link.shift == 0.25
    )


def test_a_large_factor_stays_small(path):
    rng = np.random.default_rng(1)
    rows = {"g": np.arange(20_000) % 2000, "x": rng.normal(size=20_000), "y": rng.poisson(9, 20_000)}
    fit = glm("y ~ x + factor(g)", rows, "poisson")
    assert save_and_load(fit, path).se.tolist() == approx(fit.se.tolist(), rel=1e-14)
    assert path.stat().st_size < 400_000


@pytest.mark.parametrize(
    "file", sorted(FIXTURE_DIRECTORY.glob("version_*/*.json")), ids=lambda file: file.stem
)
def test_released_files_give_their_original_results(file):
    loaded, reference = load(file, CONTEXT), EXPECTED[file.parent.name]
    actual, expected = (
        compute_results(loaded, build_frame(reference["rows"])),
        reference["answers"][file.stem],
    )
    if file.stem == "boundary":  # Wald's method is invalid there: each row's se, lower and upper are NaN.
        expected = [None if index < 20 and index % 4 else value for index, value in enumerate(expected)]
        expected[-4 - len(loaded.coef) : -4] = [None] * len(loaded.coef)  # as is `se`
    assert np.array(actual, float) == approx(np.array(expected, float), rel=1e-9, nan_ok=True)
    assert loaded.formula.split()[0] in str(loaded.summary())


def test_fixtures_cover_every_kernel_operation_and_link():
    text = "".join(path.read_text() for path in FIXTURE_DIRECTORY.glob("version_*/*.json"))
    # smooth_covariates is replaced by the fitted basis before a model exists, so no file holds it.
    names = [f'"function":"{name}"' for name in KERNELS if name != "smooth_covariates"]
    names += [
        f'"operation":"{name}"' for name in (*arithmetic.UNARY, *arithmetic.BINARY, *comparisons.COMPARISONS)
    ]
    names += [f'"class":"{type(link).__name__}"' for link in LINKS.values()]
    assert [name for name in names if name not in text] == []
