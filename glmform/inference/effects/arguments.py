"""Reading the arguments that name variables and give their values."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from glmform.data.frames.frame import is_scalar
from glmform.errors import GLMError

type Names = str | Sequence[str]


def split_operands(text: str, operator_pattern: str) -> list[str]:
    """Split `text` at operators that are not within backticks, a call or `splines::ns`."""
    pattern = rf"(?<!:){operator_pattern}(?!:)(?![^(]*\))(?=[^`]*(?:`[^`]*`[^`]*)*$)"
    return [operand.strip() for operand in re.split(pattern, text)]


def flatten_values(given: object, name: str, argument: str) -> list[Hashable]:
    """Return the one or more values that `argument` gives for the variable `name`."""
    given = given[()] if isinstance(given, np.ndarray) and not given.ndim else given
    values = list(given) if isinstance(given, Iterable) and not is_scalar(given) else [given]
    if isinstance(given, Mapping) or not all(isinstance(value, Hashable) for value in values):
        raise GLMError(f"{argument} takes a value or a flat list of values for {name}, not {given!r:.100}.")
    if not values:
        raise GLMError(f"{argument} gives no value for {name}.")
    return values


def validate_not_mapping(names: object, argument: str) -> None:
    """Raise a `GLMError` for a dict where only names are read, since its values would be ignored."""
    if isinstance(names, Mapping):
        raise GLMError(
            f"{argument} takes names, not a dict. Give the variables' values in at=, as in "
            f"{argument}='age', at={{'age': [40, 60]}}."
        )
