"""Two designs on the same rows, and the test statistics of a plain GLM that need both."""

import math
from dataclasses import dataclass, replace

import numpy as np

from glmform.data.sources import MemorySource, Source
from glmform.design import Term, plan_layout
from glmform.families import Family
from glmform.formula import Encoding, Rows
from glmform.models.blocks import RowRange, build_blocks, split_row_ranges
from glmform.models.model import Model
from glmform.models.predictor import Predictor
from glmform.optimize import Block, compute_score_statistic, solve_problem


@dataclass(slots=True)
class ModelPair:
    """The encodings of a smaller and a larger model, with the rows of each."""

    model: Model
    """The source of the response totals, the link and the settings."""
    rows: Source[tuple[Rows, Rows]]
    smaller: Encoding
    larger: Encoding
    shared_variables: dict[int, int]
    """For each variable of the smaller model that the larger one has too, its index there."""

    @staticmethod
    def from_encodings(model: Model, rows: Source[Rows], smaller: Encoding, larger: Encoding) -> ModelPair:
        """Pair two encodings of the variables of one model."""
        shared_variables = {index: index for index in range(len(smaller.variables))}
        return ModelPair(model, rows.map(lambda part: (part, part)), smaller, larger, shared_variables)

    @property
    def row_count(self) -> int:
        return self.model.response_summary.totals.rows

    def build_blocks(self) -> Source[tuple[Block, Block]]:
        """Return both models' blocks of the same rows, with positive weights only."""
        smaller, larger = (
            plan_layout(encoding.terms, self.row_count) for encoding in (self.smaller, self.larger)
        )

        def split_partition(rows: tuple[Rows, Rows]) -> list[tuple[RowRange, RowRange]]:
            ranges = split_row_ranges(MemorySource([rows[1]]), larger)
            return ranges.collect_results(lambda row_range: (row_range._replace(rows=rows[0]), row_range))

        return self.rows.flat_map(split_partition).map(
            lambda ranges: (
                ranges[0].build_block(smaller).drop_zero_weight_rows(),
                ranges[1].build_block(larger).drop_zero_weight_rows(),
            )
        )


@np.errstate(all="ignore")
def compute_rao_statistic(pair: ModelPair, family: Family, smaller: Predictor) -> float:
    """Return Rao's U' I^-1 U at a dispersion of 1: the larger model's derivatives at the smaller fit."""

    def set_offset(blocks: tuple[Block, Block]) -> Block:
        eta = smaller.compute_fitted_eta(blocks[0])
        block = replace(blocks[1], offset=eta)
        # In the limit, separated rows have neither score nor information.
        return block if np.isfinite(eta).all() else block.take(np.flatnonzero(np.isfinite(eta)))

    layout = plan_layout(pair.larger.terms, pair.row_count)
    problem = replace(
        pair.model.build_irls_problem(family), blocks=pair.build_blocks().map(set_offset), layout=layout
    )
    return compute_score_statistic(problem)


def compute_penalized_likelihood_ratio(pair: ModelPair, family: Family, smaller: Predictor) -> float:
    """Return twice the log ratio of Firth's likelihoods, both with the larger model's penalty.

    See Heinze and Schemper (2002). The larger model is reparametrized as the smaller one's columns followed
    by the others, which the hypothesis fixes at zero. That changes its penalty by a constant only.
    """
    smaller_terms = tuple(_reindex_term(term, pair) for term in pair.smaller.terms)
    terms = smaller_terms + tuple(term for term in pair.larger.terms if term not in smaller_terms)
    layout = plan_layout(terms, pair.row_count)
    rows = pair.rows.map(lambda rows: replace(rows[0], values=[*rows[1].values, *rows[0].values]))
    blocks = build_blocks(rows, layout).map(Block.drop_zero_weight_rows)
    problem = replace(pair.model.build_irls_problem(family), blocks=blocks, layout=layout)
    start = np.append(smaller.coef, np.zeros(layout.width - len(smaller.coef)))
    full = solve_problem(problem, start)
    fixed = {index: 0.0 for index in range(len(smaller.coef), layout.width) if not full.aliased[index]}
    restricted = solve_problem(problem, start, fixed)
    return restricted.objective - full.objective if full.converged and restricted.converged else math.nan


def _reindex_term(term: Term, pair: ModelPair) -> Term:
    """Return a term of the smaller model, with its unshared variables indexed after the larger model's."""
    offset = len(pair.larger.variables)
    return tuple(
        replace(v, variable=pair.shared_variables.get(v.variable, offset + v.variable)) for v in term
    )
