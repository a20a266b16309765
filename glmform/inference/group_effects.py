"""Random and absorbed effects in one form, as a value for each level of a grouping."""

from dataclasses import dataclass

import numpy as np

from glmform.arrays import Array
from glmform.design import Term
from glmform.models import Estimate
from glmform.models.absorbed.estimate import AbsorbedEstimate
from glmform.models.groups import GroupIndex
from glmform.models.mixed import MixedEstimate


@dataclass(frozen=True)
class GroupEffects:
    """The k effects of each of a grouping's L levels, which multiply the columns of `terms`.

    Attributes:
        values: k by L.
        new_level_value: the effect of a level that the fit did not see; NaN if it has none.
        variances: for random effects, the k by L conditional variances.
        prior_variances: for random effects, the variance of each of the k effects.
    """

    label: str
    index: GroupIndex
    terms: tuple[Term, ...]
    names: tuple[str, ...]
    values: Array
    new_level_value: float
    variances: Array | None = None
    prior_variances: Array | None = None

    def list_level_keys(self) -> list[Array]:
        """Return each grouping variable's value in each level; for a factor, its level code."""
        index, codes, keys = self.index, np.arange(self.index.level_count), []
        for own, pairs in zip(index.variable_keys[:0:-1], index.combination_keys[::-1], strict=True):
            codes, own_codes = np.divmod(pairs.keys[codes], len(own.keys))
            keys.append(own.keys[own_codes])
        return [index.variable_keys[0].keys[codes], *reversed(keys)]


def list_group_effects(estimate: Estimate) -> list[GroupEffects]:
    """Return the effects that `estimate.add_group_effects` adds to the offset."""
    if isinstance(estimate, AbsorbedEstimate):
        return [
            GroupEffects(x.index.grouping.label, x.index, ((),), ("(Intercept)",), x.effects[None], np.nan)
            for x in estimate.get_levels()
        ]
    if not isinstance(estimate, MixedEstimate):
        return []
    triples = zip(estimate.designs, estimate.factors, estimate.get_levels(), strict=True)
    return [
        GroupEffects(
            design.grouping.label, levels.index, design.terms, design.names, levels.modes, 0.0,
            np.einsum("kkl->kl", levels.covariances), np.diag(factor.covariance),
        )
        for design, factor, levels in triples
    ]  # fmt: skip
