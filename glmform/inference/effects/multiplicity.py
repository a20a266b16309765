"""P-values and critical values, adjusted for a family of comparisons."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np
lazy from scipy.stats import false_discovery_control

from glmform.arrays import Array
from glmform.inference.effects.maximum_distributions import (
    MaximumDistribution,
    build_dunnett_distribution,
    build_tukey_distribution,
)
from glmform.models import compute_critical_values, compute_p_values

type Adjustment = Literal["tukey", "dunnett", "holm", "bonferroni", "bh", "none"]


@np.errstate(all="ignore")
def adjust_family(
    method: Adjustment,
    statistics: Array,
    df: Array,
    level: float,
    has_reference: bool,
    compute_covariance: Callable[[], Array],
) -> tuple[Array, Array]:
    """Return the p-values of one family's t `statistics`, and the critical values of its intervals.

    Stepwise tests have no intervals of their own, so Holm's and Benjamini-Hochberg's get Bonferroni's.
    """
    count, p = len(statistics), compute_p_values(statistics, df)
    if method == "none" or count == 1:
        return p, compute_critical_values(level, df)
    if method == "tukey":
        # Without a reference, the family is that of the fewest means that have so many pairs.
        mean_count = count + 1 if has_reference else math.ceil((1 + math.sqrt(1 + 8 * count)) / 2)
        return _adjust_by_maximum(build_tukey_distribution(mean_count), statistics, df, level)
    if method == "dunnett":
        covariance = compute_covariance()
        scales = np.sqrt(covariance.diagonal())
        correlation = np.nan_to_num(covariance / np.outer(scales, scales))
        return _adjust_by_maximum(build_dunnett_distribution(correlation), statistics, df, level)
    if method == "holm":
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(count, 0, -1))
    else:
        p = false_discovery_control(p) if method == "bh" else count * p
    return np.minimum(p, 1), compute_critical_values(1 - (1 - level) / count, df)


def _adjust_by_maximum(
    distribution: MaximumDistribution, statistics: Array, df: Array, level: float
) -> tuple[Array, Array]:
    p, critical_values = np.empty((2, len(statistics)))
    for value in np.unique(df).tolist():
        mask = df == value
        p[mask] = distribution.compute_tail(np.minimum(abs(statistics[mask]), 1e150), value)
        critical_values[mask] = distribution.compute_critical_value(1 - level, value)
    return p, critical_values
