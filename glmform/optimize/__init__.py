"""Optimization on arrays: one Newton loop, `newton.py`, and its uses.

- A plain GLM enters at `solve.py` and runs `irls.py`, whose pass over the rows is `derivatives.py`.
- `penalized.py` is proximal Newton's method, with `active_set.py` as the subproblem solver for the lasso.
- `hyperparameters.py` minimizes an outer criterion, such as a profile likelihood.
"""

from glmform.linalg import Covariance, NullSpace, find_nonorthogonal_rows
from glmform.optimize.block import Block, ResponseTotals, add_arrays, apply_weights, compute_response_totals
from glmform.optimize.constraints import find_rows_on_bounds
from glmform.optimize.evaluator import compute_score_statistic
from glmform.optimize.problem import Problem
from glmform.optimize.rank import find_rank
from glmform.optimize.solution import Iteration, Separation, Solution
from glmform.optimize.solve import solve_problem
from glmform.optimize.start import InvalidStartError, select_start

__all__ = [
    "Block",
    "Covariance",
    "InvalidStartError",
    "Iteration",
    "NullSpace",
    "Problem",
    "ResponseTotals",
    "Separation",
    "Solution",
    "add_arrays",
    "apply_weights",
    "compute_response_totals",
    "compute_score_statistic",
    "find_nonorthogonal_rows",
    "find_rank",
    "find_rows_on_bounds",
    "select_start",
    "solve_problem",
]
