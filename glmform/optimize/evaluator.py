"""Evaluation of an IRLS iterate: one pass, the quadratic penalties, and a Cholesky factorization.

A rank-deficient factorization triggers Hessian modification, rank detection or Gram-Schmidt
orthogonalization of the affected columns, and the pass is repeated.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from glmform.arrays import Array
from glmform.design import Gram
from glmform.linalg import Basis, Cholesky, NullSpace
from glmform.optimize.constraints import Constraints
from glmform.optimize.derivatives import DerivativeSums, EvaluationRequest, HessianKind
from glmform.optimize.problem import Problem
from glmform.optimize.rank import ROUNDING_TOLERANCE, add_penalties, find_rank
from glmform.threads import limit_blas_threads

# Enough for a Hessian modification, rank detection, and four rounds of orthogonalization.
MAX_REEVALUATIONS = 6


@dataclass
class Iterate:
    """Coefficients in a basis, with the quadratic model of the objective around them."""

    basis: Basis
    coef: Array
    hessian_kind: HessianKind
    sums: DerivativeSums
    factorization: Cholesky
    score: Array
    penalty: float = 0.0
    is_hessian_current: bool = True
    """False if `factorization` is reused from other coefficients."""
    step_factorization: Cholesky | None = None
    """The Hessian for steps, where a penalty makes it differ from the information in `factorization`."""

    @property
    def objective(self) -> float:
        return self.sums.deviance + self.penalty

    @cached_property
    def squared_norm(self) -> float:
        """The sum of w (x_j b_j)^2 over rows and columns, which scales the rounding error of eta."""
        return abs(float((self.factorization.gram.get_diagonal() * self.coef).dot(self.coef)))

    @property
    def model_coef(self) -> Array:
        return self.basis.to_model(self.coef)


class ObjectiveEvaluator:
    """Evaluates the iterates of one problem, and accumulates its aliased columns and constraints."""

    default_hessian_kind: ClassVar[HessianKind] = HessianKind.OBSERVED

    def __init__(self, problem: Problem, free: Array) -> None:
        self.problem, self.free = problem, free
        self.null_space: NullSpace | None = None
        self.constraints: Constraints | None = None
        self.has_seen_negative_weights = False

    @property
    def constraint_count(self) -> int:
        return 0 if self.constraints is None else len(self.constraints.slacks)

    def get_aliased_mask(self) -> Array:
        """Return which columns are known to be aliased."""
        aliased = np.zeros(len(self.free), dtype=bool)
        if self.null_space is not None:
            aliased[self.null_space.aliased] = True
        return aliased

    def get_free_mask(self) -> Array:
        """Return which columns are neither fixed nor known to be aliased."""
        return self.free & ~self.get_aliased_mask()

    def evaluate_objective(
        self, request: EvaluationRequest, max_objective: float = math.inf
    ) -> Iterate | None:
        """Return the requested iterate, or None if it is invalid or its objective exceeds `max_objective`."""
        iterate = self.evaluate_quadratic_model(request, max_objective)
        return iterate if iterate is not None and iterate.objective <= max_objective else None

    def evaluate_coefficients(self, coef: Array, max_objective: float = math.inf) -> Iterate | None:
        """Return the iterate at coefficients of the model's own columns."""
        basis = Basis.from_mask(self.get_free_mask())
        request = EvaluationRequest(self.problem.domain, basis, coef, self.default_hessian_kind)
        return self.evaluate_objective(request, max_objective)

    def evaluate_trial_step(
        self,
        origin: Iterate,
        change: Array | float,
        hessian_kind: HessianKind,
        max_objective: float = math.inf,
        reuse_factorization: bool = False,
    ) -> Iterate | None:
        """Return the iterate at `origin` plus `change`, which is in the basis of `origin`."""
        request = EvaluationRequest(self.problem.domain, origin.basis, origin.coef + change, hessian_kind)
        if reuse_factorization or self.problem.likelihood.has_constant_information:
            return self.evaluate_with_factorization(origin.factorization, request, max_objective)
        return self.evaluate_objective(request, max_objective)

    def evaluate_with_factorization(
        self, factorization: Cholesky, request: EvaluationRequest, max_objective: float = math.inf
    ) -> Iterate | None:
        """Return the requested iterate from a pass that omits X'WX and reuses `factorization`."""
        request.with_information = False
        sums = self.compute_sums(request)
        if not sums.is_valid:
            return None
        score, penalty = self._compute_penalized_score(request, sums)
        is_current = self.problem.likelihood.has_constant_information
        iterate = Iterate(
            request.basis, request.coef, request.hessian_kind, sums, factorization, score, penalty, is_current
        )
        return iterate if iterate.objective <= max_objective else None

    def evaluate_quadratic_model(
        self, request: EvaluationRequest, max_deviance: float = math.inf
    ) -> Iterate | None:
        """Make passes until the factorization has full rank or cannot be improved. Updates `request`."""
        for remaining in reversed(range(MAX_REEVALUATIONS + 1)):
            sums = self.compute_sums(request)
            if not sums.is_valid or sums.deviance > max_deviance:
                return None
            iterate = self._factorize_information(request, sums)
            if iterate is None or iterate.factorization.is_full_rank or not remaining:
                break
            if sums.has_negative_weights:
                request.hessian_kind = HessianKind.MODIFIED
            elif not self.resolve_rank_deficiency(request, iterate):
                break
        return iterate

    def compute_sums(self, request: EvaluationRequest) -> DerivativeSums:
        """Make one pass, and add the constraints that it finds violated."""
        sums = request.compute_sums(self.problem)
        self.has_seen_negative_weights |= sums.has_negative_weights
        if (violated := sums.violated) is not None:
            self.constraints = self.constraints.append_rows(violated) if self.constraints else violated
        return sums

    def recompute_hessian(self, iterate: Iterate) -> Iterate:
        """After a failed step, replace a reused Hessian by a current one, or else by a modified one."""
        kind = HessianKind.MODIFIED if iterate.is_hessian_current else self.default_hessian_kind
        recomputed = self.evaluate_trial_step(iterate, 0.0, kind)
        return recomputed or replace(iterate, hessian_kind=kind, is_hessian_current=True)

    def is_step_conclusive(self, iterate: Iterate) -> bool:
        """Return whether a small step proves convergence. Columns without modified weight have no score."""
        return iterate.factorization.is_full_rank or iterate.hessian_kind is HessianKind.MODIFIED

    def resolve_rank_deficiency(self, request: EvaluationRequest, iterate: Iterate) -> bool:
        """Update the basis or Hessian kind of `request`. Return True if it should be evaluated again."""
        problem, factorization, coef = self.problem, iterate.factorization, iterate.model_coef
        if self.null_space is None:
            self.null_space, request.basis = find_rank(
                problem.blocks, problem.layout, self.free, penalties=problem.penalties
            )
            coef = self.null_space.zero_aliased_coefficients(coef)
        else:
            columns = factorization.get_deficient_columns()
            columns = columns[factorization.gram.get_diagonal()[columns] > 0]
            if not len(columns):
                # The weights of whole columns have underflowed, possibly on badly fitted rows.
                was_observed = request.hessian_kind is HessianKind.OBSERVED
                if was_observed:
                    request.hessian_kind = HessianKind.MODIFIED
                return was_observed
            residuals = factorization.compute_residual_directions(columns)
            request.basis = iterate.basis.replace_columns(columns, residuals)
        request.coef = request.basis.from_model(coef)
        return True

    def _factorize_information(self, request: EvaluationRequest, sums: DerivativeSums) -> Iterate | None:
        problem, basis = self.problem, request.basis
        information = add_penalties(sums.assemble_information(problem.layout), problem.penalties, basis)
        score, penalty = self._compute_penalized_score(request, sums)
        if not math.isfinite(sum(information.dense_block.diagonal().tolist()) + sum(score.tolist())):
            return None
        if len(basis.source_columns):
            _zero_vanished_columns(basis, information)
        factorization = Cholesky(information, basis.active)
        return Iterate(basis, request.coef, request.hessian_kind, sums, factorization, score, penalty)

    def _compute_penalized_score(
        self, request: EvaluationRequest, sums: DerivativeSums
    ) -> tuple[Array, float]:
        """Return X'u - S b and the penalty b'Sb."""
        score, value = sums.assemble_score(self.problem.layout), 0.0
        for penalty in self.problem.penalties:
            coef = request.basis.to_model(request.coef)
            score = score + request.basis.extend_rows(penalty.compute_score(coef))
            value += penalty.compute_value(coef)
        return score, value


@np.errstate(all="ignore")
def compute_score_statistic(problem: Problem) -> float:
    """Return Rao's U' I^-1 U at coefficients of zero and a dispersion of 1, or NaN if they are invalid."""
    free = np.ones(problem.layout.width, dtype=bool)
    request = EvaluationRequest(
        problem.domain, Basis.from_mask(free), np.zeros(len(free)), HessianKind.EXPECTED
    )
    with limit_blas_threads():
        iterate = ObjectiveEvaluator(problem, free).evaluate_objective(request)
    return (
        math.nan if iterate is None else float(np.square(iterate.factorization.whiten(iterate.score)).sum())
    )


def _zero_vanished_columns(basis: Basis, information: Gram) -> None:
    """Mark as empty the derived columns whose weighted norm is only rounding error."""
    width, norms = len(basis.directions), np.sqrt(abs(information.get_diagonal()))
    has_vanished = norms[width:] < ROUNDING_TOLERANCE * (norms[:width] @ abs(basis.directions))
    indices = np.flatnonzero(np.isin(information.dense_indices, width + np.flatnonzero(has_vanished)))
    information.dense_block[indices, indices] = 0
