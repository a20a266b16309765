"""A fit's summary, laid out as R's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.report.abbreviation import format_hidden_notes, remove_hidden_rows
from glmform.tables import Table, console, html
from glmform.tables.console import format_named_vector, format_note_lines, pad_cells
from glmform.tables.layout import Layout, escape_control_characters, escape_lines
from glmform.tables.numbers import format_counts, format_number, format_numbers
from glmform.tables.printable import Printable
from glmform.tables.styles import DIGITS, build_coefficient_columns, build_label_columns

UNDETERMINED = "undetermined"
CALL_WIDTH = 60
# A segment of a call up to a comma or an operator, outside quotes, after which the line may break.
_CALL_SEGMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|`[^`]*`|.)+?(?:, | [-+*] |$)""")


@dataclass(frozen=True)
class SummarySections:
    """What a model class adds to a summary. Each table gives its caption as its `heading`.

    Attributes:
        heading: lines above the call.
        coefficient_blocks: a caption and the row indices of each block; by default one block of all rows.
        footer: lines in place of the plain GLM's dispersion, deviances and AIC.
    """

    heading: Sequence[str] = ()
    tables_before: Sequence[Table] = ()
    coefficient_blocks: Sequence[tuple[str, Array]] = ()
    tables_after: Sequence[Table] = ()
    footer: Sequence[str] | None = None
    notes: Sequence[str] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Summary(Printable):
    """A fit's coefficients, deviances and notes. It prints as R's `summary` does.

    On screen, a term with more than 100 coefficients shows its first 10. The exports have every row.

    Attributes:
        call: the call that made the fit.
        coefficients: estimate, standard error, statistic and p-value under R's column names, with a row
            for each column of the model matrix. An aliased column's row is NaN.
        aliased: the columns that earlier ones determine.
        separated: the coefficients with no finite estimate: infinite, or NaN if the sign is undetermined too.
        family_name: the family as R prints it.
        deviance: as on the fit, like `null_deviance`, `df_residual`, `df_null`, `dispersion`, `aic` and
            `iterations`.
        missing: the number of rows left out for missing values.
        notes: what else a reader needs to know, warnings included.
    """

    call: str
    coefficients: pd.DataFrame
    aliased: tuple[str, ...]
    separated: tuple[str, ...]
    family_name: str
    dispersion: float
    null_deviance: float
    df_null: float
    deviance: float
    df_residual: float
    missing: int
    aic: float
    iterations: int
    notes: tuple[str, ...]
    _sections: SummarySections = field(default=SummarySections(), kw_only=True)
    _hidden_rows: Mapping[str, Array] = field(default_factory=dict, kw_only=True)

    def to_frame(self) -> pd.DataFrame:
        """Return the coefficient table at full precision.

        Returns:
            A new DataFrame with a row for each coefficient.

        Examples:
            >>> from glmform import glm
            >>> glm("y ~ x", {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}).summary().to_frame().shape
            (2, 4)
        """
        return self.coefficients.copy()

    def brief(self) -> str:
        """Return the estimates, measures of fit and notes, as R prints a fit.

        Returns:
            The text that `print(fit)` shows.

        Examples:
            >>> from glmform import glm
            >>> "Residual Deviance" in glm("y ~ 1", {"y": [1, 3, 2]}).summary().brief()
            True
        """
        summary = self._abbreviate()
        lines = [
            "",
            "Call:  " + "\n".join(self._format_call()),
            "",
            *summary._format_estimates(),
            "",
            *(self._format_brief_footer() if self._sections.footer is None else self._format_footer()),
            *format_note_lines(escape_lines(summary.notes)),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return "\n\n".join(map(console.to_text, self._abbreviate()._build_layouts()))

    def _repr_html_(self) -> str:
        return "\n".join(map(html.to_html, self._abbreviate()._build_layouts()))

    def _get_blocks(self) -> Sequence[tuple[str, Array]]:
        return self._sections.coefficient_blocks or [("Coefficients", np.arange(len(self.coefficients)))]

    def _abbreviate(self) -> Summary:
        """Return the summary without the hidden rows of its very long terms."""
        if not self._hidden_rows:
            return self
        blocks = self._get_blocks()
        listed = np.concatenate([rows for _, rows in blocks])
        hidden = {label: rows for label, rows in self._hidden_rows.items() if np.isin(rows, listed).any()}
        blocks = [(caption, remove_hidden_rows(rows, hidden.values())) for caption, rows in blocks]
        notes = (*format_hidden_notes(hidden, "tidy() or summary().to_markdown()"), *self.notes)
        return replace(self, notes=notes, _sections=replace(self._sections, coefficient_blocks=blocks))

    def _build_layout(self) -> Layout:
        return self._build_layouts()[0]

    def _build_layouts(self) -> list[Layout]:
        sections = self._sections
        layouts = [
            *(table._build_layout() for table in sections.tables_before),
            *(self._build_coefficient_layout(caption, rows) for caption, rows in self._get_blocks()),
            *(table._build_layout() for table in sections.tables_after),
        ]
        heading = ["", *escape_lines(sections.heading), "Call:", *self._format_call(), ""]
        layouts[0] = replace(layouts[0], heading=[*heading, *layouts[0].heading])
        layouts[-1] = replace(layouts[-1], footer=self._format_footer(), notes=escape_lines(self.notes))
        return layouts

    def _format_call(self) -> list[str]:
        """Break the call at the first comma or operator beyond `CALL_WIDTH`."""
        lines = [""]
        for segment in _CALL_SEGMENT.findall(escape_control_characters(self.call)):
            if len(lines[-1]) > CALL_WIDTH:
                lines.append("    ")
            lines[-1] += segment
        return lines

    def _build_coefficient_layout(self, caption: str, rows: Array) -> Layout:
        if not len(rows):
            return Layout("", ["No Coefficients"], [])
        is_aliased, is_separated = (
            self._build_mask(self.aliased)[rows],
            self._build_mask(self.separated)[rows],
        )
        values = self.coefficients.to_numpy(dtype=float)[rows]
        values[is_separated, 1:] = np.nan
        frame = pd.DataFrame(values, columns=self.coefficients.columns)
        estimates, *tests = build_coefficient_columns(frame, None, "NaN")
        columns = [replace(estimates, cells=self._mark_estimates(estimates.cells, rows))]
        for column in tests:
            if column.kind == "number":
                cells = _replace_cells(_replace_cells(column.cells, is_aliased, "NA"), is_separated, "")
                column = replace(column, cells=cells)
            columns.append(column)
        remark = f" ({is_aliased.sum()} not defined because of singularities)" if is_aliased.any() else ""
        labels = build_label_columns(self.coefficients.index[rows], named=False)
        return Layout("", escape_lines([f"{caption}:{remark}"]), labels + columns)

    def _format_estimates(self) -> list[str]:
        rows = np.concatenate([rows for _, rows in self._get_blocks()])
        if not len(rows):
            return ["No coefficients", ""]
        cells = format_numbers(self._get_estimates()[rows].tolist(), DIGITS, "NaN")
        names = [escape_control_characters(str(name)) for name in self.coefficients.index[rows]]
        return ["Coefficients:", *format_named_vector(names, self._mark_estimates(cells, rows))]

    def _get_estimates(self) -> Array:
        return self.coefficients.to_numpy(dtype=float)[:, 0]

    def _build_mask(self, names: tuple[str, ...]) -> Array:
        """Return a mask of the rows without an estimate that have these names. Two rows can share a name."""
        return self.coefficients.index.isin(names) & ~np.isfinite(self._get_estimates())

    def _mark_estimates(self, cells: Sequence[str], rows: Array) -> list[str]:
        is_aliased = self._build_mask(self.aliased)[rows]
        is_undetermined = (self._build_mask(self.separated) & np.isnan(self._get_estimates()))[rows]
        return _replace_cells(_replace_cells(cells, is_aliased, "NA"), is_undetermined, UNDETERMINED)

    def _format_brief_footer(self) -> list[str]:
        df_null, df_residual = format_counts([self.df_null, self.df_residual])
        return [
            f"Degrees of Freedom: {df_null} Total (i.e. Null);  {df_residual} Residual",
            *self._format_missing_count(),
            f"Null Deviance:\t    {_format_significant(self.null_deviance)} ",
            f"Residual Deviance: {_format_significant(self.deviance)} "
            f"\tAIC: {_format_significant(self.aic, 'NA')}",
        ]

    def _format_footer(self) -> list[str]:
        if self._sections.footer is not None:
            return [*escape_lines(self._sections.footer), *self._format_missing_count()]
        family, dispersion = (
            escape_control_characters(self.family_name),
            format_number(self.dispersion, missing="NaN"),
        )
        null, residual = pad_cells(format_numbers([self.null_deviance, self.deviance], DIGITS + 1, "NaN"))
        df_null, df_residual = pad_cells(format_counts([self.df_null, self.df_residual]))
        return [
            f"(Dispersion parameter for {family} family taken to be {dispersion})",
            "",
            f"    Null deviance: {null}  on {df_null}  degrees of freedom",
            f"Residual deviance: {residual}  on {df_residual}  degrees of freedom",
            *self._format_missing_count(),
            f"AIC: {format_number(self.aic, DIGITS + 1)}",
            "",
            f"Number of iterations: {self.iterations}",
        ]

    def _format_missing_count(self) -> list[str]:
        rows = "1 observation" if self.missing == 1 else f"{self.missing} observations"
        return [f"  ({rows} deleted due to missingness)"] if self.missing else []


def _replace_cells(cells: Sequence[str], mask: Array, text: str) -> list[str]:
    return [text if is_replaced else cell for cell, is_replaced in zip(cells, mask.tolist(), strict=True)]


def _format_significant(value: float, missing: str = "NaN") -> str:
    """Exactly `DIGITS` significant digits, even of a whole number: 123456 becomes 123500."""
    return format_number(float(f"{value:.{DIGITS}g}"), missing=missing)
