"""A row of frequency k stands for k identical rows, so a row of frequency 0 is excluded entirely."""

from collections.abc import Iterable

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.errors import GLMError
from glmform.formula.evaluation.expressions import Expression, Scope
from glmform.formula.evaluation.values import to_float64


def get_row_frequencies(frequencies: Expression, scope: Scope) -> Array:
    """Return each row's frequency. An invalid one counts as 1 here, and is reported when rows are encoded."""
    try:
        values = np.broadcast_to(to_float64(frequencies.evaluate(scope)), len(scope.frame))
    except GLMError:
        return np.ones(len(scope.frame))
    return np.where((values == 0) | ((values >= 1) & (values < np.inf)), np.rint(values), 1.0)


def select_rows(scope: Scope, names: Iterable[str], mask: Array) -> Frame:
    """Return the columns `names` on the rows in `mask`, which keep their labels."""
    columns = {name: scope.get_column(name)[mask] for name in names}
    index = scope.frame.index[mask]
    return Frame(columns, list(columns), len(index), index)
