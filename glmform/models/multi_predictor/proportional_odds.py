"""Likelihood-ratio tests that an ordinal model's slopes are the same at every threshold.

The alternative is the partial proportional odds model (Peterson and Harrell 1990), in which the tested terms
have further slopes at each threshold after the first.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families import Ordinal
from glmform.models.estimate import Estimate
from glmform.models.multi_predictor.model import MultiPredictorModel
from glmform.models.multi_predictor.problem import MultiPredictorProblem
from glmform.models.multi_predictor.solve import MAX_PARAMETERS, solve_multi_predictor_problem
from glmform.models.multi_predictor.specification import ParameterMap


class ProportionalOddsTest(NamedTuple):
    """The test of one set of terms. `statistic` is NaN if the alternative's fit did not converge."""

    log_likelihood: float
    df: int
    statistic: float


@dataclass(frozen=True)
class _GivenStart:
    """The `StartGenerator` of one known start."""

    values: Array

    def generate_starts(self, problem: MultiPredictorProblem) -> list[Array]:
        return [self.values]

    def generate_random_starts(self, problem: MultiPredictorProblem, values: Array) -> list[Array]:
        return []


def validate_proportional_odds_test(estimate: Estimate) -> None:
    """Raise a `GLMError` unless `estimate` is an ordinal fit by maximum likelihood with slopes to compare."""
    if not isinstance(estimate.family, Ordinal):
        raise GLMError(f"proportional_odds_test() is for family='ordinal', not {estimate.family.name}.")
    if not (estimate.has_capability("scores") and estimate.has_capability("likelihood")) or estimate.robust:
        raise GLMError(
            "proportional_odds_test() is a likelihood-ratio test for independent rows and unpenalised terms. "
            "Use it on the fit without robust(), random effects, smooths, a penalty or a survey design."
        )
    if len(estimate.encoding.response_levels or ()) < 3 or not estimate.encoding.term_columns:
        raise GLMError("proportional_odds_test() needs a term, and a response with three or more categories.")


def compute_proportional_odds_test(
    model: MultiPredictorModel, estimate: Estimate, labels: list[str]
) -> ProportionalOddsTest:
    """Refit with threshold-specific slopes for the terms with these `labels`."""
    problem = model.build_problem()
    columns = np.concatenate([estimate.encoding.term_columns[label] for label in labels])
    columns = columns[~estimate.aliased[problem.parameter_map.column_indices[0, columns]]]
    extended = _add_threshold_slopes(problem.parameter_map, columns)
    if len(extended.names) > MAX_PARAMETERS:
        raise GLMError(
            f"The test needs {len(extended.names):,} parameters, and the limit is {MAX_PARAMETERS:,}."
        )
    start = np.zeros(len(extended.names))
    start[: len(estimate.aliased)] = estimate.parameters.values
    solution = solve_multi_predictor_problem(
        replace(problem, parameter_map=extended), _GivenStart(start), {}, start
    )
    deviance = solution.deviance if solution.converged else np.nan
    statistic = float(np.maximum(estimate.deviance - deviance, 0))
    return ProportionalOddsTest(-deviance / 2, solution.rank - estimate.rank, statistic)


def _add_threshold_slopes(parameter_map: ParameterMap, columns: Array) -> ParameterMap:
    indices, count = parameter_map.column_indices.copy(), len(parameter_map.names)
    added = count + np.arange((len(indices) - 2) * len(columns))
    indices[2:, columns] = added.reshape(len(indices) - 2, len(columns))
    return replace(parameter_map, names=parameter_map.names + ("",) * len(added), column_indices=indices)
