"""The linearised variance of the weighted scores' total (Binder 1983; Lumley 2010, Complex Surveys).

With u the score total of a sampling unit, and n_h units in stratum h at the sampling fraction f_h, it is

    sum_h (1 - f_h) n_h / (n_h - 1) [sum_u u u' - (sum_u u)(sum_u u)' / n_h].

A unit without rows in the domain has u = 0, and still counts in n_h.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.design import Values, build_indicator_matrix, take_values
from glmform.errors import DataError
from glmform.models.blocks import RowRange, split_row_ranges
from glmform.models.estimate import Estimate
from glmform.models.groups import KeyIndex, find_distinct
from glmform.models.model import Model
from glmform.models.survey.options import SingleUnitRule
from glmform.models.survey.sample import SamplingIndex, Strata, format_strata, get_design_values
from glmform.optimize import Block, add_arrays


class ScoreVariance(NamedTuple):
    """The variance in whitened coordinates, and the counts of what has positive weight in the domain."""

    meat: Array
    unit_count: int
    stratum_count: int


@dataclass
class Linearization:
    """The design-based variance of one estimate's scores. `weight_scale` converts sampling weights."""

    estimate: Estimate
    basis: Array
    index: SamplingIndex
    strata: Strata
    """Those of `index`, in its order."""
    rule: SingleUnitRule
    weight_scale: float

    @cached_property
    def is_single(self) -> Array:
        return (self.strata.unit_counts == 1) & (self.strata.sampling_fractions < 1)

    @cached_property
    def stratum_factors(self) -> Array:
        _, counts, fractions = self.strata
        factors = (1 - fractions) * counts / (counts - 1).clip(1)
        return factors if self.rule == "adjust" else factors * ~self.is_single

    def compute_variance(self, model: Model) -> ScoreVariance:
        layout, ranges = model.layout, split_row_ranges(model.rows, model.layout)
        if self.index.units is None:
            sums = ranges.map_reduce(lambda rows: self._sum_rows(rows, rows.build_block(layout)), add_arrays)
        else:
            sums = self._sum_clusters(
                ranges.collect_results(
                    lambda rows: self._sum_cluster_scores(rows, rows.build_block(layout)), ordered=False
                )
            )
        squares, stratum_totals, domain_counts = sums
        is_present, is_single = domain_counts > 0, self.is_single & (domain_counts > 0)
        if is_single.any() and (self.rule == "raise" or is_single.sum() == is_present.sum() == 1):
            raise DataError(
                f"There is only one sampling unit in {format_strata(self.strata.labels[is_single])}, so its "
                "variance cannot be estimated. Merge it with a similar stratum, or give SurveyDesign "
                "single_unit='adjust', 'average' or 'certainty'."
            )
        # The scores sum to zero, so a single unit that is not centred is compared with the overall mean.
        centring = self.stratum_factors / self.strata.unit_counts * ~self.is_single
        meat = squares - stratum_totals.T * centring @ stratum_totals
        if self.rule == "average":
            meat *= is_present.sum() / max(is_present.sum() - is_single.sum(), 1)
        return ScoreVariance(meat, round(domain_counts.sum()), int(is_present.sum()))

    @np.errstate(all="ignore")
    def _compute_scores(self, row_range: RowRange, block: Block) -> tuple[Array, Array, list[Values]]:
        """Return one copy's weighted score for each row, the numbers of copies, and the rows' variables."""
        values = [take_values(v, slice(row_range.start, row_range.stop)) for v in row_range.rows.values]
        weights = self.weight_scale * get_design_values(self.estimate.encoding, "weights", values)
        matrix, parameters = block.matrix.materialize_block(), self.estimate.parameters
        row_scores = np.where(weights > 0, weights * self.estimate.compute_row_scores(block, matrix), 0.0)
        scores = sum(
            matrix.multiply_coefficients(parameters.gather_columns(self.basis, predictor)) * predictor_scores
            for predictor, predictor_scores in enumerate(row_scores)
        )
        return (
            np.ascontiguousarray(np.transpose(scores)),
            np.rint(np.nan_to_num(np.asarray(block.frequencies) / weights)),
            values,
        )

    def _sum_rows(self, row_range: RowRange, block: Block) -> list[Array]:
        scores, copy_counts, values = self._compute_scores(row_range, block)
        return self._sum_units(scores, self.index.compute_stratum_codes(values, block.size), copy_counts)

    def _sum_cluster_scores(self, row_range: RowRange, block: Block) -> tuple[Array, Array, Array]:
        """Return the clusters in a block, with their score totals and row counts."""
        assert self.index.units is not None
        scores, copy_counts, values = self._compute_scores(row_range, block)
        codes = self.index.units.compute_codes(values)
        clusters = find_distinct(codes)
        indicators = build_indicator_matrix(
            KeyIndex(clusters).find_indices(codes), len(clusters), copy_counts
        )
        return clusters, indicators @ scores, indicators @ np.ones(block.size)

    def _sum_clusters(self, block_totals: list[tuple[Array, Array, Array]]) -> list[Array]:
        strata = self.index.get_unit_strata()
        totals, row_counts = np.zeros((len(strata), self.basis.shape[1])), np.zeros(len(strata))
        for clusters, scores, counts in block_totals:
            totals[clusters] += scores
            row_counts[clusters] += counts
        return self._sum_units(totals, strata, 1.0 * (row_counts > 0))

    def _sum_units(self, scores: Array, strata: Array, copy_counts: Array) -> list[Array]:
        """Return the scaled sum of u u', and each stratum's total of u and number of units."""
        scaled = scores * np.sqrt(self.stratum_factors[strata] * copy_counts)[:, None]
        indicators = build_indicator_matrix(strata, self.index.stratum_count, copy_counts)
        return [scaled.T @ scaled, indicators @ scores, indicators @ np.ones(len(strata))]
