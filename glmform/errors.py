"""Exception and warning classes, shared argument checks, and fragments of their messages."""

import contextlib
import difflib
import functools
import os
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
lazy import psutil

REDACTED_SUFFIX_MARKER = "\nSee "
"""Starts a warning's last line, which names rows or their values and is omitted from a saved model."""

MIN_SIMILARITY = 0.8
MIN_CHECKED_BYTES = 64 * 2**20
_CGROUP_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
# The package itself, and the modules whose decorators wrap its functions.
_INTERNAL_PATHS = (
    *(os.path.dirname(path) + os.sep for path in (__file__, np.__file__)),
    *(module.__file__ or "" for module in (contextlib, functools)),
)


class GLMError(ValueError):
    """A model cannot be fitted, or a requested result cannot be computed."""


class FormulaError(GLMError):
    """A formula cannot be parsed, or refers to an unknown name."""


class DataError(GLMError):
    """The data is not valid for the model."""


class GLMWarning(UserWarning):
    """A result may be unreliable or incomplete."""


class ConvergenceWarning(GLMWarning):
    """The iterations stopped before they reached the maximum."""


class SeparationWarning(GLMWarning):
    """Some coefficients have no finite estimate."""


class BoundaryWarning(GLMWarning):
    """The maximum lies on the boundary of the parameter space."""


def emit_warning(warning: GLMWarning) -> None:
    """Issue `warning`, attributed to the innermost calling frame outside glmform."""
    warnings.warn(warning, stacklevel=2, skip_file_prefixes=_INTERNAL_PATHS)


def validate_choice(argument: str, value: object, choices: Sequence[object]) -> None:
    """Raise `GLMError` unless `value`, given for `argument`, is one of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        hint = format_suggestion(value, [choice for choice in choices if isinstance(choice, str)])
        raise GLMError(f"{argument} must be one of {', '.join(map(repr, choices))}, not {value!r}.{hint}")


def validate_result_size(name: str, row_count: int, column_count: int, hint: str = "") -> None:
    """Raise `GLMError` if memory cannot hold a float64 matrix of this shape and one working copy.

    `name` is the result as the user requested it, such as "vcov". `hint` is a sentence with an alternative.
    """
    byte_count = 8 * int(row_count) * int(column_count)
    if byte_count > MIN_CHECKED_BYTES and not _can_allocate(2 * byte_count):
        raise GLMError(
            f"{name} would have {row_count:,} rows and {column_count:,} columns ({byte_count / 1e9:,.1f} GB, "
            f"and as much again to compute), which exceeds the available memory. {hint}".rstrip()
        )


def _can_allocate(byte_count: int) -> bool:
    available = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # psutil does not report a container's limit.
        available = min(available, int(_CGROUP_MEMORY_LIMIT.read_text()))
    try:
        # The allocation touches no page. It fails under a limit on the address space.
        return byte_count <= available and np.empty(byte_count, np.uint8) is not None
    except MemoryError:
        return False


def format_suggestion(name: object, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" if `name` is a likely misspelling of a `known` name, and otherwise ""."""
    originals = {" ".join(option.casefold().split()): option for option in known}
    typed = " ".join(str(name)[:200].casefold().split())
    for candidate in difflib.get_close_matches(typed, originals, n=5):
        if _is_misspelling(typed, candidate):
            return f" Did you mean {originals[candidate]!r}?"
    return ""


def _is_misspelling(typed: str, candidate: str) -> bool:
    """Accept a high similarity ratio and, since short names cannot reach it, a word, a prefix or a typo."""
    if len(candidate) >= 3 and candidate in re.split(r"[\W_]", typed):
        return True
    if re.sub(r"(\D)\1", r"\1", typed) == candidate:  # A doubled letter
        return True
    if difflib.SequenceMatcher(None, candidate, typed).ratio() >= MIN_SIMILARITY:
        return True
    if len(typed) < 3 or len(typed) != len(candidate):
        return len(typed) >= 3 and candidate.startswith(typed)
    mismatch_count = sum(a != b for a, b in zip(typed, candidate, strict=True))
    return mismatch_count == 1 or (mismatch_count == 2 and sorted(typed) == sorted(candidate))


def format_truncated_list(items: Iterable[object], total: int | None = None, most: int = 5) -> str:
    """Join the first `most` items, as in "a, b, c and 7 more". `total` also counts items not passed."""
    given = list(items)
    shown = ", ".join(map(str, given[:most]))
    hidden_count = (len(given) if total is None else total) - min(len(given), most)
    return f"{shown} and {hidden_count:,} more" if hidden_count > 0 else shown
