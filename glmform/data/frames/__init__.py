"""A snapshot of the user's table, from any library, with columns of a few internal types."""

from glmform.data.frames.columns import CategoricalColumn, Column
from glmform.data.frames.dates import DateColumn
from glmform.data.frames.frame import Frame, as_frame
from glmform.data.frames.integers import LargeIntegerColumn

__all__ = ["CategoricalColumn", "Column", "DateColumn", "Frame", "LargeIntegerColumn", "as_frame"]
