"""LaTeX that needs no package."""

import re
from collections.abc import Iterable, Sequence

from glmform.tables.layout import Column, Layout

# The text width and the number of table rows on a page of the standard article class.
LINE_POINTS, PAGE_ROW_COUNT = 345, 36
_FONT_POINTS = {"small": 9.25, "footnotesize": 8.5}
_RULE = r"\hline"

_SPECIALS = {
    **{char: "\\" + char for char in "&%$#_{}"},
    # After a row break, a bare [ or * would be read as the break's own argument.
    **{char: "{" + char + "}" for char in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "'": r"\textquotesingle{}",
    '"': r"\texttt{\char34}",
}
# pdfLaTeX reads accented Latin letters, but fails on these, which are common in labels.
_SYMBOLS = dict(
    zip(
        "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ≤≥≠≈∞",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon "  # noqa: SIM905
        "phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega "
        "leq geq neq approx infty".split(),
        strict=True,
    )
)
_ESCAPES = str.maketrans(
    _SPECIALS
    | {symbol: rf"\ensuremath{{\{name}}}" for symbol, name in _SYMBOLS.items()}
    | {"\N{MINUS SIGN}": r"\ensuremath{-}"}
)
_LIGATURE = re.compile(r"(?<=-)(?=-)|(?<=,)(?=,)")
# A formula typed without spaces would be one word, longer than the line.
_UNSPACED_PLUS = re.compile(r"(?<=\S)\+(?=[A-Za-z])")
_NUMBER = re.compile(r"(<? ?-?[0-9.]+)(?:e([-+][0-9]+))?")


def to_latex(layout: Layout) -> str:
    """Return a `tabular` between paragraphs of text, for a document or in a `table` float."""
    blocks = [rf"\textbf{{{_escape_text(layout.title)}}}" if layout.title else ""]
    blocks += [_format_paragraph(layout.get_heading_lines()), *_format_tabulars(layout.columns)]
    blocks += [rf"{{\small {_format_paragraph(lines)}\par}}" for lines in layout.get_footer_paragraphs()]
    return "\n\n\\smallskip\n".join("\\noindent\n" + block for block in blocks if block)


def _format_tabulars(columns: Sequence[Column]) -> list[str]:
    """Return one `tabular` for each page, because LaTeX cannot break one across pages."""
    if not columns:
        return []
    alignment = "".join("r" if column.kind == "number" else "l" for column in columns)
    header = _format_row(_escape_text(column.name) for column in columns)
    cells = [
        map(_format_number if column.kind == "number" else _escape_text, column.cells) for column in columns
    ]
    rows = list(map(_format_row, zip(*cells, strict=True)))
    # Taller rows keep exponents clear of the rules; the group keeps these settings out of other tables.
    start = [
        rf"{{\renewcommand{{\arraystretch}}{{1.2}}{_select_font_size(columns)}%",
        rf"\begin{{tabular}}{{{alignment}}}",
    ]
    pages = (rows[first : first + PAGE_ROW_COUNT] for first in range(0, max(len(rows), 1), PAGE_ROW_COUNT))
    return ["\n".join([*start, _RULE, header, _RULE, *page, _RULE, r"\end{tabular}}"]) for page in pages]


def _select_font_size(columns: Sequence[Column]) -> str:
    """Return the commands for the largest font that fits the line, at half an em for each character."""
    character_count = sum(
        max(len(text.strip()) for text in (column.name, *column.cells)) for column in columns
    )
    if character_count * 5 + 12 * len(columns) <= LINE_POINTS:
        return ""
    fitting = (
        name
        for name, size in _FONT_POINTS.items()
        if character_count * size / 2 + 6 * len(columns) <= LINE_POINTS
    )
    return rf"\setlength{{\tabcolsep}}{{3pt}}\{next(fitting, 'scriptsize')}"


def _format_row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _format_paragraph(lines: Sequence[str]) -> str:
    return " \\\\\n".join(_UNSPACED_PLUS.sub(r"+\\allowbreak{}", _escape_text(line)) for line in lines)


def _format_number(cell: str) -> str:
    """Use math mode for a minus sign or a power of ten."""
    cell = cell.strip()
    match = _NUMBER.fullmatch(cell)
    if match and match[2]:
        return rf"${match[1]} \times 10^{{{int(match[2])}}}$"
    return f"${cell}$" if match and cell.startswith("-") else _escape_text(cell)


def _escape_text(text: str) -> str:
    return _LIGATURE.sub("{}", text.translate(_ESCAPES))
