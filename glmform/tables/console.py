"""Plain text, spaced and wrapped as on R's console."""

import textwrap
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from glmform.tables.layout import Column, Layout

WIDTH = 80


def to_text(layout: Layout) -> str:
    """Format `layout` as text, without a final newline."""
    lines = [layout.title, ""] if layout.title else []
    lines += [*layout.heading, *_format_grid(layout.columns)]
    if layout.legend:
        lines += ["---", *layout.legend]
    if layout.footer:
        lines += ["", *layout.footer]
    return "\n".join(lines + format_note_lines(layout.notes))


def format_note_lines(notes: Sequence[str]) -> list[str]:
    """Return a blank line and the word-wrapped `notes`, or no lines if there are none."""
    wrapper = textwrap.TextWrapper(WIDTH, break_long_words=False, break_on_hyphens=False)
    lines = [line for note in notes for line in (wrapper.wrap(note) if len(note) > WIDTH else [note])]
    return ["", *lines] if lines else []


def format_named_vector(names: Sequence[str], cells: Sequence[str]) -> list[str]:
    """Return alternating lines of `names` and `cells` in equal-width columns, wrapped at `WIDTH`."""
    width = max(map(measure_display_width, [*names, *cells]))
    cells_per_line = max(1, WIDTH // (width + 2))
    return [
        "  ".join(pad_cells(texts[start : start + cells_per_line], width)) + "  "
        for start in range(0, len(names), cells_per_line)
        for texts in (names, cells)
    ]


def measure_display_width(text: str) -> int:
    """Count terminal cells: two for a wide character, and none for a combining mark."""
    if text.isascii():
        return len(text)
    spacing_characters = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing_characters)


def pad_cells(texts: Sequence[str], width: int = 0, *, left: bool = False) -> list[str]:
    """Pad `texts` to a common width of at least `width`, right-aligned unless `left`."""
    widths = [measure_display_width(text) for text in texts]
    width = max(width, max(widths, default=0))
    if left:
        return [text + " " * (width - used_width) for text, used_width in zip(texts, widths, strict=True)]
    return [" " * (width - used_width) + text for text, used_width in zip(texts, widths, strict=True)]


def _format_grid(columns: Sequence[Column]) -> list[str]:
    """Split the columns into panels that fit `WIDTH`, and repeat the row labels in each."""
    if not columns:
        return []
    labels = [_pad_column(column) for column in columns if column.kind == "label"]
    body = [_pad_column(column) for column in columns if column.kind != "label"]
    margin = _join_columns(labels) or [""] * len(body[0])
    if not labels:
        # Without row labels, repeat the leading text columns, which identify the rows.
        text_column_count = len(list(takewhile(lambda column: column.kind == "text", columns[:-1])))
        if (
            measure_display_width((repeated := _join_columns([margin, *body[:text_column_count]]))[0])
            <= WIDTH // 2
        ):
            margin, body = repeated, body[text_column_count:]
    panels = _split_panels(body, WIDTH - measure_display_width(margin[0]))
    return [line for panel in panels for line in _join_columns([margin, *panel])]


def _pad_column(column: Column) -> list[str]:
    return pad_cells([column.name, *column.cells], left=column.kind in ("label", "stars"))


def _join_columns(columns: Iterable[list[str]]) -> list[str]:
    return [" ".join(row) for row in zip(*columns, strict=True)]


def _split_panels(columns: list[list[str]], available_width: int) -> Iterator[list[list[str]]]:
    panel: list[list[str]] = []
    used_width = 0
    for column in columns:
        width = 1 + measure_display_width(column[0])
        if panel and used_width + width >= available_width:
            yield panel
            panel, used_width = [], 0
        panel.append(column)
        used_width += width
    yield panel
