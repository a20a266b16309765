"""Which coefficients of a very long term are hidden on screen."""

from collections.abc import Iterable, Mapping

import numpy as np

from glmform.arrays import Array

MAX_DISPLAYED_COEFFICIENT_COUNT = 100
ABBREVIATED_COEFFICIENT_COUNT = 10


def find_hidden_rows(term_rows: Mapping[str, Array]) -> dict[str, Array]:
    """Return, for each term with too many coefficients to print, the rows after its first few."""
    return {
        label: rows[ABBREVIATED_COEFFICIENT_COUNT:]
        for label, rows in term_rows.items()
        if len(rows) > MAX_DISPLAYED_COEFFICIENT_COUNT
    }


def remove_hidden_rows(rows: Array, hidden: Iterable[Array]) -> Array:
    """Return `rows` without those in any array of `hidden`."""
    return rows[~np.isin(rows, np.concatenate([rows[:0], *hidden]))]


def format_hidden_notes(hidden: Mapping[str, Array], remedy: str, noun: str = "coefficients") -> list[str]:
    """Return a note for each abbreviated term. `remedy` names the calls that give every row."""
    return [
        f"{len(rows):,} more {noun} of {label} are not shown. For all of them, use {remedy}."
        for label, rows in hidden.items()
    ]
