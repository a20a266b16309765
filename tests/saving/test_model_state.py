"""A model class's own dataclass fields round-trip, in version 2 of the format."""

import io
import json
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pytest
from encoded import dump_encoding, load_encoding
from saved_models import build_data, fit_model

from glmform import Family, GLMError, NegativeBinomial, load
from glmform.arrays import Array
from glmform.data.frames import as_frame
from glmform.data.sources import MemorySource
from glmform.formula import Encoding, encode_formula
from glmform.formula.structure import parse_model
from glmform.models import Covariance, Estimate
from glmform.serialization.state import MODEL_CLASSES


class Penalty(NamedTuple):
    strength: float
    rule: Literal["min", "1se"]


@dataclass(frozen=True)
class GroupEffects:
    levels: tuple[Any, ...]
    modes: Array
    codes: Array | None = None


@dataclass(eq=False, kw_only=True)
class ExampleEstimate(Estimate):
    groups: dict[str, GroupEffects]
    penalty: Penalty | None
    arrays: list[Array]
    second_family: Family
    second_encoding: Encoding

    capabilities: ClassVar = frozenset(["covariance", "distribution"])


def save_with_estimate(fit, estimate):
    fit, file = fit.__copy__(), io.StringIO()
    fit._estimate = estimate
    fit.save(file)
    return file.getvalue()


@pytest.fixture
def fit():
    fit = fit_model("gamma")
    fit.save(io.StringIO())  # Caches the statistics that need the rows.
    return fit


@pytest.fixture
def estimate(fit):
    base = {field.name: getattr(fit._estimate, field.name) for field in fields(Estimate)}
    return ExampleEstimate(
        **base | {"covariance": Covariance(np.eye(4), np.ones(4))},
        groups={
            "z": GroupEffects(("a", 2**60 + 1, (1.5, True)), np.array([[np.nan, -np.inf], [0.1, 2]])),
            "a": GroupEffects((), np.empty((0, 3)), np.array([2**60 + 1, -1])),
        },
        penalty=Penalty(np.float64(np.inf), "1se"),
        arrays=[np.array([True, False]), np.array(["a", "bc"]), np.float32([0.1])],
        second_family=NegativeBinomial(2.0),
        second_encoding=fit_model("bases")._estimate.encoding,
    )


@pytest.fixture
def text(fit, estimate, monkeypatch):
    monkeypatch.setitem(MODEL_CLASSES, "example", ExampleEstimate)
    return save_with_estimate(fit, estimate)


def test_state_of_a_registered_class_round_trips(estimate, text):
    loaded = load(io.StringIO(text))._estimate
    assert json.loads(text)["version"] == 2 and type(loaded) is ExampleEstimate
    assert list(loaded.groups) == ["z", "a"] and loaded.groups["z"].codes is None
    assert loaded.groups["z"].levels == estimate.groups["z"].levels
    assert (loaded.penalty.strength, loaded.penalty.rule) == estimate.penalty
    assert loaded.second_family == estimate.second_family
    assert loaded.second_encoding.column_names == estimate.second_encoding.column_names

    def get_arrays(one):
        return [
            *one.arrays,
            one.groups["z"].modes,
            one.groups["a"].modes,
            one.groups["a"].codes,
            one.covariance.root,
        ]

    for actual, expected in zip(get_arrays(loaded), get_arrays(estimate), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ('"1se"', '"2se"', "is damaged"),
        ('"dtype":"bool"', '"dtype":"object"', "is damaged"),
        ('"shape":[2,2]', '"shape":[3,2]', "is damaged"),
        ('"groups"', '"other"', "is damaged"),
        ('"example"', '"future"', "Upgrade glmform"),
    ],
)
def test_invalid_state_raises(text, old, new, expected_message):
    with pytest.raises(GLMError, match=expected_message):
        load(io.StringIO(text.replace(old, new).replace('"checksum"', '"ignored"')))


def test_unregistered_class_is_not_saved_as_a_plain_glm(fit, estimate):
    with pytest.raises(GLMError, match="pickle"):
        save_with_estimate(fit, estimate)


def test_optional_fields_of_a_plain_glm_round_trip_in_version_1(fit):
    changes = {"df_override": 7.0, "ml_dispersion": 0.25, "notes": ("A note.",), "cluster_count": 8}
    text = save_with_estimate(fit, replace(fit._estimate, **changes))
    loaded = load(io.StringIO(text))._estimate
    assert json.loads(text)["version"] == 1
    assert {name: getattr(loaded, name) for name in changes} == changes


def test_encoding_keeps_group_levels_and_omits_strata_and_cluster_labels():
    frame = as_frame(build_data())
    model = parse_model(
        "y ~ x + (z | g) + strata(patient)", frame.names, {"zero": "~ h"}, {"cluster": "ward"}
    )
    encoding = encode_formula(model, MemorySource([frame])).encoding
    record = dump_encoding(encoding)
    loaded = load_encoding(record)
    assert "Secret" not in repr(record)
    assert (loaded.structure, loaded.column_names) == (encoding.structure, encoding.column_names)
    assert [variable.levels for variable in loaded.variables if variable.label == "g"] == [("a", "b", "c")]
