"""A saved file names no value of the data that the model does not need, and still predicts the same."""

import json

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from saved_models import build_data

from glmform import GLMError, GLMWarning, glm, load

CONTEXT = {
    "size": lambda names: names.str.len(),
    "codes": lambda factor: factor.cat.codes,
    "same": lambda factor: factor,
    "cases": [f"Secret {k}" for k in range(0, 150, 3)],
    "wards": ["Secret ward", "b", "a", "c"],
    "scores": pd.DataFrame({"up": [9.0, 1, 2, 4]}, ["Secret ward", "a", "b", "c"]),
}


def build_rows(dtype):
    """The last ten rows have a level of their own in `g`, and no response."""
    frame = build_data().assign(id=lambda d: d.patient.replace("Secret 1", "P1"))
    frame.loc[frame.index[-10:], ["g", "t"]] = "Secret ward", np.nan
    return frame.astype({"id": dtype, "g": dtype})


def check_round_trip(fit, new, path):
    fit.save(path)
    text, loaded = path.read_text(), load(path, CONTEXT)
    for batch in (new, new[5:6].astype({"id": str, "g": str, "c": str})):
        assert_frame_equal(*(model.predict(batch, interval="prediction") for model in (loaded, fit)))
    loaded.save(path)
    assert path.read_text() == text
    return text


@pytest.mark.parametrize("dtype", ["str", "category"])
@pytest.mark.parametrize(
    ("terms", "arguments"),
    [
        ("I(id == 'P1')", {}),
        ("I(id == 'P1') - id", {}),
        ("is.na(id):x + ifelse(id != 'P1', z, 0)", {}),
        ("size(id) + I(size(id) > 9)", {}),
        ("I(relevel(factor(id), 'P1') == 'P1')", {}),
        ("I(id %in% cases)", {}),
        ("I(id %in% c('P1', cases))", {}),
        ("x", {"weights": "ifelse(id == 'P1', 2, 1)"}),
        ("x", {"weights": "1 + id %in% cases", "subset": "!(id %in% c('P1'))"}),
        ("x", {"offset": "0.5 * (id == 'P1')", "frequencies": "1 + (id == 'P1')"}),
        ("relevel(g, 'b')", {}),
        ("interaction(g, h)", {}),
        ("interaction(relevel(g, 'b'), k / 2)", {}),
        ("interaction(addNA(g), h, sep = '')", {}),
        ("factor(g) + as.character(g):x", {}),
        ("factor(g, exclude = NULL)", {}),
        ("factor(g, levels = wards)", {}),
        ("ordered(g, levels = rev(levels(g)))", {}),
        ("C(g, contr.sum, 1)", {}),
        ("g", {"contrasts": {"g": CONTEXT["scores"]}}),
    ],
)
def test_identifiers_and_levels_left_out_are_not_saved(terms, arguments, dtype, tmp_path):
    frame = build_rows(dtype)
    fit = glm(f"t ~ {terms}", frame, context=CONTEXT, **arguments)
    assert "Secret" not in check_round_trip(fit, frame[:20], tmp_path / "model.json")


@pytest.mark.parametrize(
    "terms", ["codes(c)", "codes(factor(g))", "I(ordered(c) > 'low')", "I(o >= 'mid')", "I(same(o) > 'mid')"]
)
def test_an_order_that_the_result_depends_on_is_saved(terms, tmp_path):
    frame = build_data().assign(id="", o=lambda d: d.c.cat.as_ordered())
    fit = glm(f"t ~ {terms}", frame, context=CONTEXT)
    check_round_trip(fit, frame[:20].astype({"o": str}), tmp_path / "model.json")


def test_list_from_context_is_required_on_loading(tmp_path):
    glm("t ~ I(patient %in% cases)", build_data(), context=CONTEXT).save(tmp_path / "model.json")
    with pytest.raises(GLMError, match=r"context=\{'cases'"):
        load(tmp_path / "model.json")


def test_a_warning_loses_the_values_that_it_names(tmp_path):
    context = {"cases": [name.upper() for name in CONTEXT["cases"]] + ["Secret 1"]}
    with pytest.warns(GLMWarning, match="'Secret 0' in patient is not 'SECRET 0'"):
        fit = glm("t ~ x", build_data(), subset="!(patient %in% cases)", context=context)
    fit.save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert "letter case" in text and "secret" not in text.lower()


def collect_values(saved):
    if isinstance(saved, dict | list):
        return set().union(*map(collect_values, saved.values() if isinstance(saved, dict) else saved))
    return {saved}


def test_only_the_minimum_and_maximum_of_a_column_are_saved(tmp_path):
    frame, path = build_data(), tmp_path / "model.json"
    arrays = {"weights": frame.v.to_numpy(), "subset": frame.t > 0.5}
    fit = glm("t ~ cut(x, 4) + I(abs(z) > 1) + u", frame, **arrays).robust(cluster=frame.ward.to_numpy())
    fit.save(path)
    used = frame[frame.t > 0.5][["x", "z", "u", "v", "t"]]
    assert collect_values(json.loads(path.read_text())) & set(used.stack()) == {used.u.min(), used.u.max()}
    assert "Secret" not in path.read_text()
    assert_frame_equal(*(model.emmeans(["x", "z"]).to_frame() for model in (load(path), fit)))


@pytest.mark.filterwarnings("ignore::glmform.GLMWarning")
@pytest.mark.parametrize(
    ("subset", "expected"),
    [
        ("patient != 'Secret 7'", "patient != ..."),
        ("!(patient %in% c('Secret 7', 'SECRET 8')) & x>1", "!(patient %in% c(..., ...)) & x > 1"),
        ("id != 987654 & id < 987754 & k != 2 & z >= -1.5", "id != ... & id < ... & k != ... & z >= -1.5"),
        ("x>1 # without Secret 7", "x > 1"),
        (
            "factor(patient, levels = c('Secret 1', 'Secret 2', 'Secret 3')) != 'x'",
            "factor(patient, levels = c(..., ..., ...)) != ...",
        ),
        ("x>1.25", "x>1.25"),
        ("in study (1)", "in study (1)"),
    ],
)
def test_identifiers_in_subset_are_not_saved(subset, expected, tmp_path):
    frame = build_data().assign(id=987650 + np.arange(150), **{"in study (1)": True})
    fit, path = glm("t ~ x", frame, subset=subset), tmp_path / "model.json"
    fit.save(path)
    text = path.read_text()
    assert "secret" not in text.lower() and "987654" not in text and "987754" not in text
    assert json.loads(text)["model"]["call"].endswith(f"subset = {expected})")
    assert fit.summary().call.endswith(f"subset = {subset})")
