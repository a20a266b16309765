"""Draws of new random effects for the fitted rows."""

from functools import partial

import numpy as np

from glmform.arrays import Array
from glmform.formula import Rows
from glmform.models.mixed.estimate import MixedEstimate
from glmform.models.model import Model


class EffectSampler:
    """Holds Z for all rows of a model."""

    def __init__(self, model: Model, estimate: MixedEstimate) -> None:
        self.factors = estimate.factors
        partitions = model.rows.collect_results(partial(_collect_columns, estimate))
        self.codes, self.columns = (
            [np.concatenate(parts, axis=-1) for parts in zip(*arrays, strict=True)]
            for arrays in zip(*partitions, strict=True)
        )

    def draw_offsets(self, rng: np.random.Generator) -> Array:
        """Return Z b for effects b drawn from their fitted distribution."""
        offsets = np.zeros(len(self.codes[0]))
        for estimate, codes, columns in zip(self.factors, self.codes, self.columns, strict=True):
            effects = estimate.root @ rng.standard_normal((len(columns), estimate.factor.level_count))
            offsets += np.einsum("kn,kn->n", effects.take(codes, axis=1), columns)
        return offsets


def _collect_columns(estimate: MixedEstimate, rows: Rows) -> tuple[list[Array], list[Array]]:
    codes = [levels.index.compute_codes(rows.values) for levels in estimate.get_levels()]
    return codes, [design.build_matrix(rows.values, rows.size) for design in estimate.designs]
