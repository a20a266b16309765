"""A table with formatted cells: the input of every text format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from glmform.tables.numbers import LEGEND

# Control characters, line separators, overrides of the writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    r"""Replace characters that would control a terminal or break a row with escapes: `\n`, `\x1b`."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def escape_lines(texts: Iterable[str]) -> list[str]:
    """Split `texts` at newlines, and escape the other control characters."""
    return [escape_control_characters(line) for text in texts for line in text.split("\n")]


@dataclass(frozen=True)
class Column:
    """A header and its cells, printable but not yet escaped. Numbers may have leading spaces."""

    name: str
    cells: Sequence[str]
    kind: Literal["label", "text", "number", "stars"] = "number"


@dataclass(frozen=True)
class Layout:
    """The parts of a table, from top to bottom. `footer` keeps its lines; `notes` are paragraphs."""

    title: str
    heading: Sequence[str]
    columns: Sequence[Column]
    footer: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def legend(self) -> list[str]:
        """The line that explains the stars, if there are any."""
        return [LEGEND] if any(column.kind == "stars" for column in self.columns) else []

    def get_heading_lines(self) -> list[str]:
        """Return the heading without blank lines or indentation."""
        return _strip_lines(self.heading)

    def get_footer_paragraphs(self) -> list[list[str]]:
        """Return the legend, the footer and each note as paragraphs, without blank lines or indentation."""
        parts = [self.legend, self.footer, *([note] for note in self.notes)]
        return [lines for lines in map(_strip_lines, parts) if lines]


def _strip_lines(lines: Iterable[str]) -> list[str]:
    return [line.strip() for line in lines if line.strip()]
