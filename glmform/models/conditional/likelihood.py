"""The exact conditional likelihood of matched sets, given each set's number of cases.

A set with m cases contributes exp(sum of the cases' eta) over the sum of the same for all subsets of m rows
(Breslow and Day 1980, Statistical Methods in Cancer Research, volume 1, chapter 7). The score is the cases'
total of x less its conditional mean, and the information is its conditional covariance.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit

from glmform.arrays import Array

# Terms below exp(-NEGLIGIBLE_EXPONENT) do not change a probability near the mode in double precision.
NEGLIGIBLE_EXPONENT = 45.0
MAX_SHIFT_ITERATIONS = 200


class MatchedSets(NamedTuple):
    """Sets of one size. Each array's last two axes are the rows of a set, and the sets.

    A row stands for `counts` subjects, of whom `cases` are cases. `design` has a first axis of columns.
    """

    design: Array
    offset: Array
    counts: Array
    cases: Array

    def select_sets(self, mask: Array) -> MatchedSets:
        return self if mask.all() else MatchedSets(*(values.compress(mask, axis=-1) for values in self))


def standardize_sets(sets: MatchedSets) -> list[MatchedSets]:
    """Return the informative sets with one case, and those with several, with the same likelihood.

    Each set is centred on one of its rows, so that a column that is constant within it is exactly zero.
    Where cases outnumber controls, the two are exchanged and the signs reversed.
    """
    case_counts, sizes = sets.cases.sum(axis=0), sets.counts.sum(axis=0)
    signs = np.where(2 * case_counts > sizes, -1.0, 1.0)
    reference = (sets.counts > 0).argmax(axis=0), np.arange(len(sizes))
    design = (sets.design - sets.design[:, None, *reference]) * (signs * (sets.counts > 0))
    cases = np.where(signs < 0, sets.counts - sets.cases, sets.cases)
    sets, case_counts = MatchedSets(design, sets.offset * signs, sets.counts, cases), cases.sum(axis=0)
    return [sets.select_sets(mask) for mask in (case_counts == 1, case_counts > 1) if mask.any()]


@np.errstate(all="ignore")
def compute_derivatives(coef: Array, sets: MatchedSets) -> list[Array]:
    """Return the deviance, score and information of one item of `standardize_sets`."""
    eta = np.tensordot(coef, sets.design, 1) + sets.offset
    has_one_case = sets.cases[:, 0].sum() == 1
    return (
        _compute_one_case_derivatives(sets, eta) if has_one_case else _compute_general_derivatives(sets, eta)
    )


def _compute_one_case_derivatives(sets: MatchedSets, eta: Array) -> list[Array]:
    """With one case, the conditional probabilities are the softmax of eta."""
    eta = eta - eta.max(axis=0, where=sets.counts > 0, initial=-np.inf)
    odds = sets.counts * np.exp(eta.clip(max=0))
    totals = odds.sum(axis=0)
    probabilities = odds / totals
    deviations = sets.design - np.einsum("jrs,rs->js", sets.design, probabilities)[:, None]
    score = np.tensordot(deviations, sets.cases, 2)
    deviations *= np.sqrt(probabilities)
    columns = deviations.reshape(len(deviations), eta.size)
    return [2 * (np.log(totals).sum() - np.vdot(sets.cases, eta)), score, columns @ columns.T]


def _compute_general_derivatives(sets: MatchedSets, eta: Array) -> list[Array]:
    """Condition independent Bernoulli variables on their sum S, by inverting its characteristic function.

    The conditional distribution does not depend on a shift of eta. The shift that makes m the mode of S keeps
    P(S = m) far from underflow. The discrete Fourier inversion is exact (Hong 2013, On computing the
    distribution function for the Poisson binomial distribution).
    """
    design, _, counts, cases = sets
    case_counts = cases.sum(axis=0)
    eta = eta + _find_saddlepoint_shift(eta, counts, case_counts)
    p, complement = expit(eta), expit(-eta)
    angles, weights = _select_frequencies(
        (counts * p * complement).sum(axis=0), counts.sum(axis=0) - case_counts
    )
    rotations = np.exp(1j * angles)
    terms = np.array([((complement + p * z) ** counts).prod(axis=0) for z in rotations])
    terms *= weights[:, None] * np.exp(-1j * np.outer(angles, case_counts))
    probability = terms.real.sum(axis=0)
    # The first two conditional moments of D, the total of x over a random subset less that over the cases.
    mean, row_weights, second_moment = np.zeros(design.shape[::2]), np.zeros_like(eta), 0.0
    for z, term in zip(rotations, terms / probability, strict=True):
        tilted = p * z / (complement + p * z)
        excess = counts * tilted - cases
        difference = np.einsum("jrs,rs->js", design, excess.real) + 1j * np.einsum(
            "jrs,rs->js", design, excess.imag
        )
        mean += (term * difference).real
        second_moment += ((term * difference) @ difference.T).real
        row_weights += counts * (term * tilted * (1 - tilted)).real
    columns = design.reshape(len(design), eta.size)
    information = second_moment + (columns * row_weights.ravel()) @ columns.T - mean @ mean.T
    joint = np.vdot(cases, log_expit(eta)) + np.vdot(counts - cases, log_expit(-eta))
    return [np.asarray(2 * (np.log(probability).sum() - joint)), np.asarray(-mean.sum(axis=1)), information]


def _find_saddlepoint_shift(eta: Array, counts: Array, case_counts: Array) -> Array:
    """Return a shift of each set's eta at which E(S) is within 1/4 of m, by safeguarded Newton steps."""
    log_odds = np.log(case_counts / (counts.sum(axis=0) - case_counts))
    lower, upper = log_odds - eta.max(axis=0), log_odds - eta.min(axis=0)
    shift = log_odds - eta.mean(axis=0)
    for _ in range(MAX_SHIFT_ITERATIONS):
        p = expit(eta + shift)
        excess = (counts * p).sum(axis=0) - case_counts
        if not (is_far := abs(excess) > 0.25).any():
            break
        lower, upper = np.where(excess < 0, shift, lower), np.where(excess > 0, shift, upper)
        newton = shift - excess / (counts * p * (1 - p)).sum(axis=0)
        shift = np.where(
            is_far, np.where((lower < newton) & (newton < upper), newton, (lower + upper) / 2), shift
        )
    return shift


def _select_frequencies(variances: Array, control_counts: Array) -> tuple[Array, Array]:
    """Return the angles in [0, pi) of the Fourier sum, and their weights, given each set's Var(S).

    N angles give P(S = m) plus P(S = m +- N) and so on, which vanish beyond the number of controls, and are
    negligible beyond Bernstein's bound. The modulus of a term is at most exp(-Var(S) (1 - cos(angle))).
    """
    tail_bound = math.sqrt(2 * NEGLIGIBLE_EXPONENT * np.nan_to_num(variances).max()) + NEGLIGIBLE_EXPONENT
    count = int(min(control_counts.max() + 1, tail_bound)) | 1
    angles = 2 * np.pi * np.arange(count // 2 + 1) / count
    angles = angles[np.nan_to_num(variances).min() * (1 - np.cos(angles)) < NEGLIGIBLE_EXPONENT]
    return angles, np.where(angles > 0, 2, 1) / count
