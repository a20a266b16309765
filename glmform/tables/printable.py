"""The output formats that tables and summaries share."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import TextIO, overload

import pandas as pd

from glmform.tables import console, csv, html, latex, markdown
from glmform.tables.layout import Layout


class Printable(ABC):
    """A result that prints as in R, renders in a notebook, and exports with the same digits."""

    _show_index = True

    @abstractmethod
    def _build_layout(self) -> Layout:
        """Return the formatted cells and the text around them."""

    def _build_layouts(self) -> list[Layout]:
        """Return a layout for each section. A result with several tables overrides this."""
        return [self._build_layout()]

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the values at full precision, as a new DataFrame."""

    def to_html(self) -> str:
        """Format as HTML that inherits its colours and typeface from the page.

        Returns:
            A `div` element for each table, with the title, heading and notes.

        Examples:
            >>> import pandas as pd
            >>> from glmform import Table
            >>> "a &lt; b" in Table(pd.DataFrame({"a < b": [1.5]})).to_html()
            True
        """
        return "\n".join(map(html.to_html, self._build_layouts()))

    def to_markdown(self) -> str:
        """Format as Markdown.

        Returns:
            A pipe table, with the title, heading and notes as paragraphs.

        Examples:
            >>> import pandas as pd
            >>> from glmform import Table
            >>> print(Table(pd.DataFrame({"rate": [1.5]}), show_index=False).to_markdown())
            | rate |
            | ---: |
            |  1.5 |
        """
        return "\n\n".join(map(markdown.to_markdown, self._build_layouts()))

    def to_latex(self) -> str:
        """Format as LaTeX that needs no package.

        Labels in scripts other than Latin and Greek need XeLaTeX or LuaLaTeX, and a font that has them.

        Returns:
            A `tabular` environment, with the title, heading and notes as paragraphs.

        Examples:
            >>> import pandas as pd
            >>> from glmform import Table
            >>> "{tabular}{lr}" in Table(pd.DataFrame({"rate": [1.5]})).to_latex()
            True
        """
        return "\n\n".join(map(latex.to_latex, self._build_layouts()))

    @overload
    def to_csv(self, path: None = None) -> str: ...
    @overload
    def to_csv(self, path: str | os.PathLike[str] | TextIO) -> None: ...
    def to_csv(self, path: str | os.PathLike[str] | TextIO | None = None) -> str | None:
        """Export the values of `to_frame()` as CSV, at full precision and without the title or notes.

        Text that a spreadsheet would evaluate as a formula gets a leading apostrophe. Numbers never do.

        Args:
            path: a file to write in UTF-8, or an open text file.

        Returns:
            The CSV text if `path` is None, and otherwise None.

        Examples:
            >>> import pandas as pd
            >>> from glmform import Table
            >>> print(Table(pd.DataFrame({"estimate": [-1.5]}, index=["=1+1"])).to_csv(), end="")
            ,"estimate"
            "'=1+1",-1.5
        """
        text = csv.to_csv(self.to_frame(), include_index=self._show_index)
        if path is None:
            return text
        if isinstance(path, str | os.PathLike):
            Path(path).expanduser().write_text(text, encoding="utf-8", newline="")
        else:
            path.write(text)
        return None

    def __repr__(self) -> str:
        return "\n\n".join(map(console.to_text, self._build_layouts()))

    def _repr_html_(self) -> str:
        return self.to_html()


# A wrong keyword's TypeError quotes `__qualname__`, which would name this internal class.
for _method in (Printable.to_csv, Printable.to_html, Printable.to_latex, Printable.to_markdown):
    _method.__qualname__ = _method.__name__
