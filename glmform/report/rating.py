"""The table of `Fit.build_rating_table`."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from glmform.errors import format_truncated_list
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.rating.exposure import open_exposure_rows
from glmform.inference.rating.relativities import Relativities, validate_multiplicative
from glmform.inference.rating.table import RatingOptions, Tariff, compute_tariff
from glmform.models import Estimate, Model
from glmform.models.call import Call
from glmform.models.fitting import has_offset
from glmform.models.response import get_response_label
from glmform.report.abbreviation import find_hidden_rows, format_hidden_notes, remove_hidden_rows
from glmform.report.notes import format_interval_note, format_warning_notes, get_missing_text
from glmform.tables import Table, console, html
from glmform.tables.layout import Column, Layout, escape_control_characters, escape_lines
from glmform.tables.numbers import format_number
from glmform.tables.styles import DIGITS

RELATIVITY_DECIMALS = 3


class RatingTable(Table):
    """A base rate and relativities. On screen, a term with more than 100 levels shows its first 10."""

    def __init__(self, frame: pd.DataFrame, title: str, notes: Sequence[str], missing: str) -> None:
        super().__init__(frame, title=title, notes=notes, show_index=False, missing=missing)

    def _build_layout(self, abbreviate: bool = False) -> Layout:
        term_rows = {
            str(term): np.asarray(rows) for term, rows in self._frame.groupby("term").indices.items()
        }
        hidden = find_hidden_rows(term_rows) if abbreviate else {}
        frame = self._frame.iloc[remove_hidden_rows(np.arange(len(self._frame)), hidden.values())]
        terms = frame["term"].mask(frame["term"] == frame["term"].shift(), "")
        columns = [
            Column(str(labels.name), list(map(escape_control_characters, labels)), "label")
            for labels in (terms, frame["level"])
        ]
        columns += [
            Column(name, self._format_cells(name, frame[name].tolist())) for name in frame.columns[2:]
        ]
        notes = [*self._notes, *format_hidden_notes(hidden, "to_frame() or to_csv()", "levels")]
        return Layout(escape_control_characters(self._title), [], columns, notes=escape_lines(notes))

    def _format_cells(self, name: str, values: list[float]) -> list[str]:
        """Relativities share their decimals. The base rate, in the first row, has the response's units."""
        if name == "exposure":
            decimals = 0 if all(value % 1 == 0 for value in values) else 1
            return [f"{value:,.{decimals}f}" for value in values]
        missing = self._missing if name == "relativity" else ""
        return [
            f"{value:.{RELATIVITY_DECIMALS}f}"
            if row and 0.01 <= value < 1e4
            else format_number(value, DIGITS, missing)
            for row, value in enumerate(values)
        ]

    def __repr__(self) -> str:
        return console.to_text(self._build_layout(abbreviate=True))

    def _repr_html_(self) -> str:
        return html.to_html(self._build_layout(abbreviate=True))


def build_rating_table(
    estimate: Estimate,
    call: Call,
    get_model: Callable[[], Model],
    get_grid: Callable[[], ReferenceGrid],
    exposure: object,
    options: RatingOptions,
) -> Table:
    """Return the table. The two functions read the rows, so they run once the model has been checked."""
    validate_multiplicative(estimate)
    rows = open_exposure_rows(get_model(), estimate, call, exposure)
    tariff = compute_tariff(estimate, get_grid().variables, rows, options)
    frame = pd.concat(map(_build_term_frame, tariff.terms), ignore_index=True)
    if not estimate.has_capability("covariance"):
        frame = frame.drop(columns=["lower", "upper"])
    notes = _format_notes(estimate, tariff, exposure)
    notes += [
        format_interval_note(estimate, options.level),
        *format_warning_notes(estimate, frame["relativity"].to_numpy()),
    ]
    title = f"Rating table for {get_response_label(estimate.encoding)}"
    return RatingTable(frame, title, notes, get_missing_text(estimate))


@np.errstate(all="ignore")
def _build_term_frame(term: Relativities) -> pd.DataFrame:
    relativities, lower, upper = np.exp([term.log_values, *term.log_limits])
    columns = {
        "term": term.term,
        "level": term.levels,
        "relativity": relativities,
        "lower": lower,
        "upper": upper,
    }
    frame = pd.DataFrame(columns | {"exposure": term.exposures})
    return frame if term.credibilities is None else frame.assign(credibility=term.credibilities)


def _format_notes(estimate: Estimate, tariff: Tariff, exposure: object) -> list[str]:
    unit = ", at an offset of 0," * has_offset(estimate.encoding)
    notes = [f"A row's mean{unit} is the base rate times its relativity in each term, interactions included."]
    if tariff.base_levels:
        settings = (f"{name} = {level}" for name, level in tariff.base_levels)
        notes.append(f"The base levels are {format_truncated_list(settings, most=20)}.")
    if tariff.numeric_names:
        notes.append(
            f"Between the listed values of {format_truncated_list(tariff.numeric_names, most=12)} the "
            "relativity follows the formula, and a row's exposure counts towards the nearest."
        )
    if exposure is None:
        notes.append(f"A row's exposure is {'exp(offset)' if unit else 1}, times any weights.")
    if estimate.encoding.structure.random_effects:
        notes.append(
            "Random effects are shrunk towards 1, a new group's relativity, and their intervals are "
            "conditional on the fixed effects. A random slope's relativity is per unit of its variable."
        )
    return (
        notes + ["Absorbed effects, and so the base rate, have no intervals."] * estimate.has_absorbed_effects
    )
