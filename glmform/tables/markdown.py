"""Markdown with a pipe table, as GitHub, Jupyter and Pandoc read it."""

import re
from collections.abc import Sequence

from glmform.tables.console import measure_display_width, pad_cells
from glmform.tables.layout import Column, Layout

# Entities rather than backslashes for HTML's characters: every dialect honours them.
_ESCAPES = str.maketrans(
    {"&": "&amp;", "<": "&lt;", ">": "&gt;"} | {char: "\\" + char for char in "\\`*_[]{}|$~^#@"}
)
_BARE_LINK = re.compile(r":(?=//)|(?<=www)\.", re.IGNORECASE)
# At the start of a line these would open a list, a rule, a caption or an underlined heading.
_BLOCK_MARKER = re.compile(r"^(\d+(?=[.)](?:\s|$))|(?=[-+=:]))")


def to_markdown(layout: Layout) -> str:
    """Return the title in bold, the heading, the table and the notes, as paragraphs."""
    title = _escape_text(layout.title.strip())
    blocks = [
        f"**{title}**" if title else "",
        _format_paragraph(layout.get_heading_lines()),
        _format_table(layout.columns),
    ]
    blocks += map(_format_paragraph, layout.get_footer_paragraphs())
    return "\n\n".join(filter(None, blocks))


def _format_table(columns: Sequence[Column]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in zip(*map(_format_cells, columns), strict=True))


def _format_cells(column: Column) -> list[str]:
    left = column.kind != "number"
    header, *cells = pad_cells(
        [_escape_text(text.strip()) for text in (column.name, *column.cells)], 4, left=left
    )
    rule = "-" * (measure_display_width(header) - 1)
    return [header, f":{rule}" if left else f"{rule}:", *cells]


def _format_paragraph(lines: Sequence[str]) -> str:
    return "  \n".join(_BLOCK_MARKER.sub(r"\1\\", _escape_text(line)) for line in lines)


def _escape_text(text: str) -> str:
    return _BARE_LINK.sub(lambda match: "\\" + match[0], text.translate(_ESCAPES))
