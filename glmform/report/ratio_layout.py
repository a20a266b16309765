"""How a table of ratios prints: one column of labels, with each term's levels indented below it."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from glmform.tables import Table
from glmform.tables.console import WIDTH, measure_display_width
from glmform.tables.layout import Column, Layout, escape_control_characters

ABBREVIATED_LEVEL_COUNT = 10
MIN_LABEL_WIDTH = 16
_INDENT = "  "
_TERM_COLUMNS = ("term_df", "term_p")
_NO_ROW = -1


def build_ratio_layout(table: Table, markers: Sequence[str], max_level_count: float) -> Layout:
    """Lay out the ratios. A term with more than `max_level_count` levels shows only its first few.

    A row's entry in `markers`, unless it is empty, replaces its ratio.
    """
    frame = table.to_frame()
    terms = (frame["outcome"] + ": " + frame["term"] if "outcome" in frame else frame["term"]).to_numpy()
    levels, notes = frame["level"].to_numpy(), list(table.notes)
    starts = np.flatnonzero(np.append(True, terms[1:] != terms[:-1])).tolist()
    lines: list[tuple[str, int, int]] = []  # A label, the row of its ratio, and the row of its term's test.
    for start, stop in zip(starts, [*starts[1:], len(terms)], strict=True):
        if stop == start + 1 and not levels[start]:
            lines.append((terms[start], start, start))
            continue
        end = start + ABBREVIATED_LEVEL_COUNT if stop - start > max_level_count else stop
        lines += [
            (terms[start], _NO_ROW, start),
            *((_INDENT + levels[i], i, _NO_ROW) for i in range(start, end)),
        ]
        if end < stop:
            lines.append((f"{_INDENT}({stop - end:,} more)", _NO_ROW, _NO_ROW))
            notes.append(f"For every level, use ratios(terms={frame['term'][start]!r}) or to_frame().")
    labels, ratio_rows, test_rows = map(list, zip(*lines, strict=True))
    names = [name for name in ("estimate", "lower", "upper", "p", *_TERM_COLUMNS) if name in frame]
    displayed = pd.DataFrame(
        {
            name: frame[name].reindex(test_rows if name in _TERM_COLUMNS else ratio_rows).to_numpy()
            for name in names
        }
    )
    p_columns = [name for name in ("p", "term_p") if name in frame]
    layout = Table(
        displayed, title=table.title, notes=notes, p_column=p_columns, show_index=False, missing=""
    )._build_layout()
    ratios, *others = layout.columns
    cells = [
        cell if row == _NO_ROW else markers[row] or cell
        for cell, row in zip(ratios.cells, ratio_rows, strict=True)
    ]
    label_column = Column("term", list(map(escape_control_characters, labels)), "label")
    return replace(layout, columns=[label_column, replace(ratios, cells=cells), *others])


def wrap_labels(layout: Layout) -> Layout:
    """Continue long labels on further lines, so that the numbers beside them fit the console."""
    labels, *numbers = layout.columns
    number_width = sum(
        1 + max(map(measure_display_width, [column.name, *column.cells])) for column in numbers
    )
    width = max(WIDTH - 1 - number_width, MIN_LABEL_WIDTH)
    wrapped = [_wrap_label(label, width) for label in labels.cells]
    columns = [replace(labels, cells=[line for lines in wrapped for line in lines])]
    for column in numbers:
        padded = ([cell] + [""] * (len(lines) - 1) for cell, lines in zip(column.cells, wrapped, strict=True))
        columns.append(replace(column, cells=[cell for cells in padded for cell in cells]))
    return replace(layout, columns=columns)


def _wrap_label(label: str, width: int) -> list[str]:
    if measure_display_width(label) <= width:
        return [label]
    # textwrap counts characters, and a wide character takes two cells.
    character_count = width if measure_display_width(label) <= len(label) else width // 2
    indent = _INDENT + " " if label.startswith(_INDENT) else " "
    return textwrap.wrap(label, character_count, subsequent_indent=indent) or [""]
