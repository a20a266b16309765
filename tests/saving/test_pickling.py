"""A pickle keeps every feature, and only the columns that the model reads."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal
from saved_models import FIXTURE_DIRECTORY, MODELS, build_data, fit_model

from glmform import FormulaError, anova, glm, load, step


def pickle_round_trip(fit):
    return pickle.loads(pickle.dumps(fit))


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@pytest.mark.parametrize("name", MODELS)
def test_the_rows_are_encoded_again_as_they_were(name):
    fit = fit_model(name)
    restored = pickle_round_trip(fit)
    assert str(restored.summary()) == str(fit.summary())
    if name != "matched":  # A conditional logit has no residuals.
        assert_series_equal(restored.residuals(), fit.residuals())
    assert str(restored.update().summary()) == str(fit.summary())
    if not name.endswith("lasso"):  # A penalised fit has no standard errors.
        assert_series_equal(restored.update().se, fit.se)


def test_a_fresh_process_has_every_feature():
    fit = glm("y ~ ns(x, 2) + g + offset(log(pop))", build_data(), "negative_binomial")
    code = (
        "[str(t) for t in (fit.summary(), fit.drop1(), fit.emmeans('g'), fit.robust().se, fit.influence())]"
    )
    program = f"import pickle, sys; fit = pickle.load(sys.stdin.buffer); print(ascii({code}))"
    process = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(fit), capture_output=True, check=True
    )
    assert process.stdout.decode().strip() == ascii(eval(code))


@pytest.mark.parametrize("convert", [lambda d: d, dict, pl.from_pandas, pa.Table.from_pandas])
def test_unused_columns_and_context_are_left_out(convert):
    rows = build_data().reset_index(drop=True)
    context = {"np": np, "unused": lambda v: v, "note": "Secret", "knots": [2.0], "half": np.sqrt}
    fit = glm("y ~ ns(x, knots = knots) + half(u) + g", convert(rows), "poisson", context=context)
    fit.emmeans("g")
    assert b"Secret" not in pickle.dumps(fit)
    assert_series_equal(pickle_round_trip(fit).fitted, fit.fitted)
    with pytest.raises(FormulaError, match="'z'"):
        pickle_round_trip(fit).update(". ~ . + z")
    assert "z" in fit.update(". ~ . + z").coef


def test_array_arguments_and_unusual_column_names_survive_pickling():
    rows = build_data().rename(columns={"pop": "pop (k"})
    fit = glm(
        "t ~ x + extra", rows, weights="pop (k", offset=rows.z[::-1], subset=rows.u.to_numpy() > 0.2,
        context={"extra": rows.v}, contrasts={"g": "sum"},
    )  # fmt: skip
    assert_frame_equal(anova(pickle_round_trip(fit)).to_frame(), anova(fit).to_frame())


def test_deeply_nested_expression_can_be_pickled():
    fit = glm(f"t ~ I({' + '.join(['x'] * 100)})", build_data())
    assert_series_equal(pickle_round_trip(fit).fitted, fit.fitted)


def test_a_selected_model_keeps_its_path():
    best = step(glm("y ~ x + z + g", build_data(), "poisson"))
    assert str(pickle_round_trip(best)._steps) == str(best._steps)


def test_data_beyond_memory_is_pickled_as_a_reference(tmp_path):
    build_data().reset_index(drop=True).to_parquet(tmp_path / "rows.parquet")
    fit = glm("y ~ x + g", tmp_path / "rows.parquet", "negative_binomial")
    assert b"Secret" not in pickle.dumps(fit)
    assert_frame_equal(pickle_round_trip(fit).drop1().to_frame(), fit.drop1().to_frame())


def test_loaded_model_can_be_pickled():
    loaded = load(FIXTURE_DIRECTORY / "version_1" / "trials.json")
    assert str(pickle_round_trip(loaded).dose()) == str(loaded.dose()) and repr(
        pickle_round_trip(loaded)
    ) == repr(loaded)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_keeps_all_columns_and_lambdas(duplicate):
    fit = glm("t ~ f(x)", build_data(), context={"f": lambda x: x * x})
    other = duplicate(fit)
    assert other is not fit
    assert_series_equal(other.update(". ~ . + z").coef, fit.update(". ~ . + z").coef)
