"""Serialize the dataclass fields that the fixed schema does not name, guided by their type annotations.

A model class is saved by listing it in `MODEL_CLASSES`. The annotations in the source, never the file, decide
which classes are built. The field names are keys of the file, so they must not be renamed after a release.
"""

import typing
from collections.abc import Collection, Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import NoneType
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints

import msgspec
import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families import Family
from glmform.families.table import deserialize_family
from glmform.formula import Encoding
from glmform.links import Link
from glmform.links.table import deserialize_link
from glmform.models import Estimate
from glmform.models.absorbed import AbsorbedEstimate
from glmform.models.additive import AdditiveEstimate
from glmform.models.additive.multi_predictor import AdditiveMultiPredictorEstimate
from glmform.models.conditional import ConditionalEstimate
from glmform.models.gee import GEEEstimate
from glmform.models.mixed import MixedEstimate
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.models.multi_predictor.mixed import MixedMultiPredictorEstimate
from glmform.models.regularized import RegularizedCategoricalEstimate, RegularizedEstimate
from glmform.models.survey import SurveyEstimate, SurveyMultiPredictorEstimate
from glmform.serialization.encoding import (
    deserialize_encoding,
    serialize_encoding,
)
from glmform.serialization.schema import ArrayRecord, ComponentRecord, EncodingRecord, Fields
from glmform.serialization.values import MissingContextError, require_valid, to_plain_value

MODEL_CLASSES: dict[str, type[Estimate]] = {
    "glm": Estimate,
    "absorbed": AbsorbedEstimate,
    "conditional": ConditionalEstimate,
    "gee": GEEEstimate,
    "survey": SurveyEstimate,
    "survey_multi_predictor": SurveyMultiPredictorEstimate,
    "mixed": MixedEstimate,
    "additive": AdditiveEstimate,
    "multi_predictor": MultiPredictorEstimate,
    "mixed_multi_predictor": MixedMultiPredictorEstimate,
    "additive_multi_predictor": AdditiveMultiPredictorEstimate,
    "regularized": RegularizedEstimate,
    "regularized_categorical": RegularizedCategoricalEstimate,
}
"""Each class that can be saved, by the name that its files hold."""


def get_saved_class_name(estimate: Estimate) -> str:
    """Return the key of the estimate's exact class, so that a subclass is never saved as its base."""
    for name, cls in MODEL_CLASSES.items():
        if type(estimate) is cls:
            return name
    raise GLMError(f"save() is not available for {estimate.description}. Keep the fit with pickle.")


def serialize_fields(instance: Any, excluded: Collection[str] = ()) -> Fields:
    """Return a dataclass's constructor arguments, except the `excluded` ones and those at their default."""
    annotations, entries = get_type_hints(type(instance)), {}
    for field in fields(instance):
        if field.init and field.name not in excluded:
            entry = _serialize_value(getattr(instance, field.name), annotations[field.name])
            if field.default is MISSING or entry != _serialize_value(field.default, annotations[field.name]):
                entries[field.name] = entry
    return entries


def deserialize_fields(cls: type, entries: Fields, context: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constructor arguments of the dataclass `cls`. Unknown keys are ignored."""
    annotations = get_type_hints(cls)
    names = [field.name for field in fields(cls) if field.init and field.name in entries]
    return {name: _deserialize_value(entries[name], annotations[name], context) for name in names}


def serialize_component(component: Family | Link) -> ComponentRecord:
    """Return the record of a family or a link."""
    entries = component.to_dict()
    return ComponentRecord(entries["class"], entries["custom"], entries["parameters"])


def deserialize_component(record: ComponentRecord, base: type, context: Mapping[str, Any]) -> Any:
    """Rebuild a family or a link, as `base` says. A user's own class comes from `context`."""
    parameters = record.parameters or {}
    require_valid(
        all(abs(x) < 1e308 for x in parameters.values() if isinstance(x, int)), "a parameter overflows"
    )
    require_valid(isinstance(parameters.get("shape_estimated", False), bool), "shape_estimated is not a bool")
    deserialize = deserialize_family if issubclass(base, Family) else deserialize_link
    try:
        return deserialize(msgspec.to_builtins(record), context)
    except GLMError as error:
        if record.custom:
            raise MissingContextError(str(error)) from None
        raise


def _resolve_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...], bool]:
    """Return the class and type arguments of `annotation`, and whether it allows None."""
    if isinstance(annotation, TypeAliasType):
        return _resolve_annotation(annotation.__value__)
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(origin, TypeAliasType):
        return _resolve_annotation(origin)
    if origin is typing.Union and len(arguments) == 2 and NoneType in arguments:
        return *_resolve_annotation(arguments[arguments[0] is NoneType])[:2], True
    return origin, arguments, False


def _get_item_annotations(cls: Any, arguments: tuple[Any, ...], length: int) -> list[Any]:
    if hasattr(cls, "_fields"):
        return list(get_type_hints(cls).values())[:length]
    if cls is list or arguments[-1] is Ellipsis:
        return [arguments[0]] * length
    return list(arguments)


def _serialize_value(value: Any, annotation: Any) -> Any:
    cls, arguments, _ = _resolve_annotation(annotation)
    if value is None:
        return None
    match value:
        case np.ndarray():
            return _serialize_array(value)
        case Encoding():
            return serialize_encoding(value)
        case Family() | Link():
            return serialize_component(value)
        case dict():  # As pairs, because the file's keys are sorted strings.
            return [_serialize_value(item, tuple[arguments]) for item in value.items()]  # type: ignore[valid-type]
        case tuple() | list() if cls is not Any:
            annotations = _get_item_annotations(cls, arguments, len(value))
            return list(map(_serialize_value, value, annotations, strict=True))
    if is_dataclass(value) and type(value) is cls:
        return serialize_fields(value)
    if cls is float:
        return float(value)
    if cls is Any or isinstance(value, str | int | float | np.generic):
        return to_plain_value(value)
    raise TypeError(f"A value of type {type(value).__name__} cannot be saved as {annotation}.")


def _deserialize_value(entry: Any, annotation: Any, context: Mapping[str, Any]) -> Any:
    cls, arguments, is_optional = _resolve_annotation(annotation)
    if entry is None and is_optional:
        return None
    if cls is Any:
        return to_plain_value(entry)
    if cls is np.ndarray:
        return _deserialize_array(msgspec.convert(entry, ArrayRecord))
    if cls is Encoding:
        return deserialize_encoding(msgspec.convert(entry, EncodingRecord), context)
    if isinstance(cls, type) and issubclass(cls, Family | Link):
        return deserialize_component(msgspec.convert(entry, ComponentRecord), cls, context)
    if cls is dict:
        return dict(_deserialize_value(entry, list[tuple[arguments]], context))  # type: ignore[valid-type]
    if isinstance(cls, type) and issubclass(cls, tuple | list):
        annotations = _get_item_annotations(cls, arguments, len(msgspec.convert(entry, list)))
        items = [_deserialize_value(*pair, context) for pair in zip(entry, annotations, strict=True)]
        return cls(*items) if hasattr(cls, "_fields") else cls(items)
    if isinstance(cls, type) and is_dataclass(cls):
        return cls(**deserialize_fields(cls, msgspec.convert(entry, Fields), context))
    return msgspec.convert(entry, annotation)


def _serialize_array(array: Array) -> ArrayRecord:
    dtype = "str" if array.dtype.kind in "UT" else array.dtype.name
    return msgspec.convert(
        {"dtype": dtype, "shape": array.shape, "data": array.ravel().tolist()}, ArrayRecord
    )


def _deserialize_array(record: ArrayRecord) -> Array:
    return np.array(record.data, dtype=record.dtype).reshape(record.shape)
