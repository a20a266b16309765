"""P-values from the null distributions of test statistics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from glmform.arrays import Array

MIN_LIKELIHOOD_RATIO = 1e-8
"""Below this, the larger model has reached the boundary and the statistic is rounding error."""


class HypothesisTests(NamedTuple):
    """A statistic and a p-value for each of several hypotheses. Both are NaN where `df` is zero."""

    df: Array
    statistic: Array
    p: Array
    denominator_df: Array | None = None
    """Of F statistics; None if the statistics are chi-square."""


def concatenate_tests(tests: Sequence[HypothesisTests]) -> HypothesisTests:
    """Join tests that are either all chi-square or all F."""
    df, statistic, p, denominator_df = zip(*tests, strict=True)
    denominators = None if denominator_df[0] is None else np.concatenate(denominator_df)
    return HypothesisTests(np.concatenate(df), np.concatenate(statistic), np.concatenate(p), denominators)


@np.errstate(all="ignore")
def compute_chi_square_tests(statistic: Array, df: Array) -> HypothesisTests:
    """Refer each statistic to the chi-square distribution."""
    statistic = np.where(df > 0, statistic, np.nan)
    return HypothesisTests(df, statistic, special.chdtrc(df, statistic))


@np.errstate(all="ignore")
def compute_f_tests(statistic: Array, df: Array, denominator_df: Array | float) -> HypothesisTests:
    """Refer each statistic, divided by its `df`, to the F distribution. `denominator_df` may be infinite."""
    f = np.where(df > 0, statistic / df, np.nan)
    p = np.where(np.isinf(denominator_df), special.chdtrc(df, f * df), special.fdtrc(df, denominator_df, f))
    return HypothesisTests(df, f, p, np.broadcast_to(denominator_df, np.shape(df)))


def compute_chi_bar_square_p(statistic: float, df: float, boundary_count: int) -> float:
    """Return the p-value of a likelihood ratio if `boundary_count` of the `df` parameters are on a boundary.

    The null distribution is the mixture of chi-squares on df - k degrees of freedom with the binomial weights
    of k, and zero degrees of freedom are a point mass at zero (Self and Liang 1987, cases 5 to 9).
    """
    if boundary_count and statistic < MIN_LIKELIHOOD_RATIO:
        return 1.0
    counts = np.arange(boundary_count + 1)
    tails = compute_chi_square_tests(np.array(statistic), df - counts).p
    tails[(counts > 0) & (counts >= df)] = 0
    return float(tails @ special.binom(boundary_count, counts) / 2**boundary_count)
