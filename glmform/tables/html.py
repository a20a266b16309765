"""HTML that takes its colours and typeface from the page, and so suits light and dark themes."""

import html
import re
from collections.abc import Sequence

from glmform.tables.layout import Column, Layout

# The repeated class raises the selectors' specificity above that of a notebook's own table style.
_STYLE = """<style>
div.glmform {overflow-x: auto}
div.glmform.glmform p {margin: 0.5em 0; max-width: 48em; text-align: left}
div.glmform.glmform p.below {font-size: 0.9em}
div.glmform.glmform table {border-collapse: collapse; margin: 0.5em 0; color: inherit; table-layout: auto;
  width: auto; border: solid; border-width: 1.5px 0; font-variant-numeric: tabular-nums}
div.glmform.glmform thead {border-bottom: 1px solid}
div.glmform.glmform :is(th, td) {padding: 0.2em 0.6em; text-align: right; white-space: nowrap; border: none}
div.glmform.glmform tbody th {font-weight: normal}
div.glmform.glmform .glmform-left {text-align: left}
</style>"""


def to_html(layout: Layout) -> str:
    """Return one `div` with the title, heading, table and notes."""
    parts = ['<div class="glmform tex2jax_ignore mathjax_ignore">', _STYLE]
    if layout.title:
        parts.append(f"<p><strong>{_escape_text(layout.title)}</strong></p>")
    if heading := layout.get_heading_lines():
        parts.append(f"<p>{_format_lines(heading)}</p>")
    if layout.columns:
        parts += _format_table(layout)
    parts += [f'<p class="below">{_format_lines(lines)}</p>' for lines in layout.get_footer_paragraphs()]
    return "\n".join([*parts, "</div>"])


def _format_table(layout: Layout) -> list[str]:
    header = "".join(
        f'<th scope="col"{_get_alignment_class(c)}>{_escape_text(c.name)}</th>' for c in layout.columns
    )
    rows = [f"<tr>{''.join(row)}</tr>" for row in zip(*map(_format_cells, layout.columns), strict=True)]
    return ["<table>", f"<thead><tr>{header}</tr></thead>", "<tbody>", *rows, "</tbody>", "</table>"]


def _format_cells(column: Column) -> list[str]:
    start, end = ('<th scope="row"', "</th>") if column.kind == "label" else ("<td", "</td>")
    start += _get_alignment_class(column) + ">"
    return [start + _escape_text(cell.strip()) + end for cell in column.cells]


def _get_alignment_class(column: Column) -> str:
    return "" if column.kind == "number" else ' class="glmform-left"'


def _format_lines(lines: Sequence[str]) -> str:
    return "<br>".join(map(_escape_text, lines))


_MATH_DELIMITER = re.compile(r"[$\\]")


def _escape_text(text: str) -> str:
    # Typesetters that disregard the "ignore" classes still pair delimiters only within one element.
    return _MATH_DELIMITER.sub(lambda match: f"<span>{match[0]}</span>", html.escape(text))
