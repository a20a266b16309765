"""A fingerprint of the event whose probability a likelihood is. AICs are comparable only if it is equal."""

import operator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.design import plan_layout
from glmform.families import Family, NegativeBinomial, Poisson
from glmform.formula import Rows
from glmform.models import Model
from glmform.models.blocks import RowRange

CHECKSUM_TOLERANCE = 1e-11


class ResponseFingerprint(NamedTuple):
    """Checksums of a model's rows and responses, which do not depend on the order of the rows."""

    row_checksums: Array
    response_checksums: Array
    measure: str

    def describe_difference(self, other: ResponseFingerprint) -> str | None:
        """Return the reason why the two likelihoods are not comparable, or None if they are."""
        if not np.allclose(self.row_checksums, other.row_checksums, CHECKSUM_TOLERANCE, 0):
            return "they were fitted to different rows"
        if self.measure != other.measure:
            return f"one likelihood is {self.measure} and the other {other.measure}"
        if not np.allclose(self.response_checksums, other.response_checksums, CHECKSUM_TOLERANCE, 0):
            return "their responses differ, or are on different scales"
        return None


def compute_response_fingerprint(model: Model, family: Family) -> ResponseFingerprint:
    """Return the fingerprint of the rows of positive weight, from one pass."""
    if model.encoding.structure.predictors and isinstance(family, Poisson):
        family = NegativeBinomial()  # In both, a prior weight multiplies the log density of a count.
    checksums = model.rows.map_reduce(partial(_compute_checksums, family), operator.add)
    has_point_mass = model.response_summary.totals.minimum == family.response_domain.lower
    density = "a density with a probability at zero" if has_point_mass else "a density"
    measure = "a probability of counts" if family.discrete else density
    return ResponseFingerprint(checksums[0], checksums[1:], measure)


def _compute_checksums(family: Family, rows: Rows) -> Array:
    block = RowRange(rows, 0, rows.size).build_block(plan_layout((), rows.size))
    multiplicities = np.ones(rows.size) if block.frequencies is None else block.frequencies.astype(float)
    sizes = block.weights if block.trials is None else block.trials
    if block.trials is not None and rows.weights is not None:
        multiplicities *= rows.weights
    if block.total_weight is not None:
        multiplicities *= block.total_weight > 0
    # A rate with its exposure as the weight has the likelihood of the underlying count.
    y = np.rint(family.counts(block.y, 1.0 if sizes is None else sizes)) if family.discrete else block.y
    row_hashes = pd.util.hash_pandas_object(rows.index, index=False).to_numpy() / 2.0**64
    weights = np.array([multiplicities, multiplicities * row_hashes])
    return np.array([weights.sum(axis=1), weights @ y.clip(0), weights @ (-y).clip(0)])
