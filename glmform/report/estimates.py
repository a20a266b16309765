"""The layout that tables of estimates share: labels, then estimates with their errors and tests."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from glmform.arrays import Array
from glmform.inference.combinations import EstimateWithError
from glmform.models import FittedModel
from glmform.report.notes import get_missing_text
from glmform.tables import Table
from glmform.tables.layout import Layout

QUANTITIES = ("estimate", "se", "lower", "upper")
_NEEDS_COVARIANCE = frozenset(
    [
        "se",
        "lower",
        "upper",
        "statistic",
        "p",
        "term_df",
        "term_p",
        "dose_lower",
        "dose_upper",
        "prediction_se",
        "prediction_lower",
        "prediction_upper",
    ]
)


def build_estimate_columns(
    estimates: EstimateWithError, level: float, with_tests: bool = False
) -> dict[str, Array]:
    """Return the columns in `QUANTITIES`, and if `with_tests` the Wald test that each estimate is zero."""
    values = (estimates.value, estimates.se, *estimates.compute_interval(level))
    tests = {"statistic": estimates.statistic, "p": estimates.p} if with_tests else {}
    return dict(zip(QUANTITIES, values, strict=True)) | tests


def build_frame(
    model: FittedModel, labels: Sequence[tuple[str, Sequence[Hashable]]], numeric_columns: Mapping[str, Array]
) -> pd.DataFrame:
    """Return `labels`, then `numeric_columns`. A label with a used name, such as `p`, gets an underscore."""
    columns: dict[str, object] = {}
    for name, values in labels:
        while name in columns or name in numeric_columns:
            name += "_"
        columns[name] = values
    omitted = frozenset() if model.has_capability("covariance") else _NEEDS_COVARIANCE
    return pd.DataFrame(columns | {name: v for name, v in numeric_columns.items() if name not in omitted})


class EstimateTable(Table):
    """A table without row numbers, in which a quantity that is not estimable prints as such."""

    def __init__(self, model: FittedModel, frame: pd.DataFrame, title: str, notes: Sequence[str]) -> None:
        missing = get_missing_text(model)
        p_column = "p" if "p" in frame.columns[-1:] and model.has_capability("covariance") else None
        super().__init__(
            frame, title=title, notes=notes, p_column=p_column, show_index=False, missing=missing
        )

    def _build_layout(self) -> Layout:
        """Mark the labels as text, numeric ones too, so that a table that wraps repeats them all."""
        layout, label_count = super()._build_layout(), list(self).index("estimate")
        labels = [replace(column, kind="text") for column in layout.columns[:label_count]]
        return replace(layout, columns=[*labels, *layout.columns[label_count:]])
