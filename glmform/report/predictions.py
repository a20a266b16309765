"""Predictions, residuals and simulated responses as labelled pandas objects."""

from typing import Any

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import as_frame
from glmform.data.sources.opening import open_lazy_table
from glmform.inference.diagnostics.randomised import Simulation
from glmform.inference.prediction.means import Predictor
from glmform.inference.prediction.new_rows import NewRowPredictor
from glmform.inference.prediction.terms import TermPredictor
from glmform.models import Estimate
from glmform.models.call import Call
from glmform.report.labels import build_index
from glmform.threads import get_available_threads

QUANTITIES = ("fit", "se", "lower", "upper")


def build_new_predictions(bound: NewRowPredictor, newdata: object, call: Call | None) -> Any:
    """Return the labelled predictions for `newdata`, or a lazy table of them if it is lazy."""
    if (table := open_lazy_table(newdata)) is not None:
        return bound.predict_lazily(table, _get_flat_labels(bound.predictor))
    frame, (threads, progress) = as_frame(newdata), (call.threads, call.progress) if call else (None, None)
    values = bound.predict_frame(frame, threads or get_available_threads(), progress)
    return label_predictions(bound.predictor, values, frame.index)


def label_predictions(predictor: Predictor, values: Array, index: pd.Index) -> pd.Series | pd.DataFrame:
    """Return a Series for one value a row, and otherwise a DataFrame."""
    if predictor.labels is None:
        if predictor.interval is None:
            return pd.Series(values[:, 0], index)
        return pd.DataFrame(values, index, build_index(QUANTITIES), copy=False)
    labels = list(predictor.labels)
    frame = pd.DataFrame(
        values, index, pd.MultiIndex.from_product([QUANTITIES, labels]) if predictor.interval else labels
    )
    if isinstance(predictor, TermPredictor):
        frame.attrs["constant"] = predictor.constant
    return frame


def _get_flat_labels(predictor: Predictor) -> list[str]:
    """Return the columns of a lazy prediction, whose names have only one level."""
    if predictor.labels is None:
        return list(QUANTITIES) if predictor.interval else ["fit"]
    if predictor.interval is None:
        return list(predictor.labels)
    return [f"{quantity} {label}" for quantity in QUANTITIES for label in predictor.labels]


def label_residuals(estimate: Estimate, values: Array, index: pd.Index) -> pd.Series | pd.DataFrame:
    """Return a Series, or a DataFrame where there is a residual for each category."""
    if values.ndim == 1:
        return pd.Series(values, index, copy=False)
    return pd.DataFrame(values, index, list(estimate.distribution.outcomes or ()), copy=False)


def label_simulation(estimate: Estimate, simulation: Simulation, row_labels: pd.Index) -> pd.DataFrame:
    """Return simulated responses in the form that the response has in the data."""
    row_indices, draws, sizes = simulation
    index, names = row_labels[row_indices], [f"sim_{k + 1}" for k in range(draws.shape[1])]
    response, distribution = estimate.encoding.response, estimate.distribution
    if response is not None and len(response.suffixes) == 2:
        trials = np.rint(sizes)[:, None]
        successes = np.rint(np.nan_to_num(draws) * trials)
        pairs = np.stack([successes, trials - successes], axis=2).reshape(len(index), -1)
        columns = pd.MultiIndex.from_product([names, ["successes", "failures"]])
        return pd.DataFrame(pairs.astype(np.int64), index, columns, copy=False)
    are_integers = distribution.is_discrete and (
        not distribution.depends_on_sizes or np.isin(sizes, (0, 1)).all()
    )
    if are_integers and (levels := distribution.outcomes or estimate.encoding.response_levels):
        dtype, codes = pd.CategoricalDtype(list(levels)), np.nan_to_num(draws.T, nan=-1).astype(np.intp)
        factors = (pd.Categorical.from_codes(column, dtype=dtype) for column in codes)
        return pd.DataFrame(dict(zip(names, factors, strict=True)), index)
    return pd.DataFrame(
        draws.astype(np.int64) if are_integers and sizes.all() else draws, index, names, copy=False
    )
