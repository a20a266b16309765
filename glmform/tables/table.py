"""The one table type that every test, effect and comparison returns."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Literal

import pandas as pd

from glmform.errors import GLMError, format_suggestion, format_truncated_list, validate_choice
from glmform.tables.layout import Layout, escape_control_characters, escape_lines
from glmform.tables.printable import Printable
from glmform.tables.styles import STYLES, build_label_columns


class Table(Printable):
    """An immutable table that prints as R's do and renders in a notebook.

    `to_frame()`, `to_csv()` and `table["column"]` give the numbers in full; `to_markdown()`,
    `to_latex()` and `to_html()` give them as printed.

    Args:
        frame: the values, which are copied.
        title: the first line, followed by a blank one.
        heading: lines above the table, kept as they are; "" is a blank line.
        notes: sentences below the table, wrapped to the console.
        style: "plain" for a data frame, "anova" for an analysis of deviance, or "coefficients" for
            estimates, standard errors, statistics and p-values. The last two show significance stars.
        p_column: the column or columns of p-values. "anova" and "coefficients" also know them by "Pr(".
        show_index: whether rows are labelled.
        missing: the text for a missing value; by default blank under "anova", and otherwise "NA".

    Examples:
        >>> import pandas as pd
        >>> from glmform import Table
        >>> print(Table(pd.DataFrame({"rate": [1.5, 20.25]}, index=["a", "b"])))
           rate
        a  1.50
        b 20.25
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        *,
        title: str = "",
        heading: Sequence[str] = (),
        notes: Sequence[str] = (),
        style: Literal["plain", "anova", "coefficients"] = "plain",
        p_column: str | Sequence[str] | None = None,
        show_index: bool = True,
        missing: str | None = None,
    ) -> None:
        validate_choice("style", style, list(STYLES))
        if not isinstance(frame, pd.DataFrame):
            raise GLMError(f"Table takes a pandas DataFrame, not {type(frame).__name__}.")
        self._frame = frame.copy()
        self._title = str(title)
        self._heading = tuple(map(str, _to_tuple(heading)))
        self._notes = tuple(map(str, _to_tuple(notes)))
        self._style = style
        self._p_columns = _to_tuple(p_column)
        self._show_index = show_index
        self._missing = ("" if style == "anova" else "NA") if missing is None else str(missing)
        for column in self._p_columns:
            self._validate_column(column)
            if not _is_numeric(self._frame[column]):
                raise GLMError(f"p_column names {column!r}, which does not hold numbers.")

    @property
    def title(self) -> str:
        """The table's first line."""
        return self._title

    @property
    def heading(self) -> tuple[str, ...]:
        """The lines between the title and the table."""
        return self._heading

    @property
    def notes(self) -> tuple[str, ...]:
        """The sentences below the table."""
        return self._notes

    def to_frame(self) -> pd.DataFrame:
        """Return the values at full precision.

        Returns:
            A new DataFrame, which can be modified without changing the table.

        Examples:
            >>> import pandas as pd
            >>> from glmform import Table
            >>> Table(pd.DataFrame({"rate": [1.23456789]})).to_frame()["rate"].tolist()
            [1.23456789]
        """
        return self._frame.copy()

    def __getitem__(self, column: Hashable) -> pd.Series:
        """Return a copy of one column."""
        self._validate_column(column)
        return self._frame[column].copy()

    def __iter__(self) -> Iterator[Hashable]:
        """Iterate over the column names, as a DataFrame does."""
        return iter(self._frame.columns)

    def __len__(self) -> int:
        """Return the number of rows."""
        return len(self._frame)

    def _validate_column(self, column: object) -> None:
        if not isinstance(column, Hashable) or column not in self._frame.columns:
            names = [str(name) for name in self]
            listed = format_truncated_list(map(repr, names), most=12)
            raise GLMError(
                f"The table has no column {column!r}.{format_suggestion(column, names)} Its columns are "
                f"{listed}; to select rows or several columns, use to_frame()."
            )

    def _build_layout(self) -> Layout:
        columns = STYLES[self._style](self._frame, self._p_columns, escape_control_characters(self._missing))
        if self._show_index:
            columns = build_label_columns(self._frame.index, named=self._style == "plain") + columns
        heading, notes = escape_lines(self._heading), escape_lines(self._notes)
        return Layout(escape_control_characters(self._title), heading, columns, notes=notes)


def _to_tuple(value: Sequence[str] | None) -> tuple[str, ...]:
    if value is None:
        return ()
    # A string is a sequence of strings too, and would print one letter to a line.
    return (value,) if isinstance(value, str) or not isinstance(value, Iterable) else tuple(value)


def _is_numeric(column: pd.Series) -> bool:
    try:
        column.to_numpy(dtype=float, na_value=math.nan)
    except TypeError, ValueError:
        return False
    return True
