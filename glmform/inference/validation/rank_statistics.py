"""Discrimination and calibration, for each group of a `Ranking`."""

import numpy as np
from scipy import special

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.inference.validation.ranking import Ranking

MAX_BIN_COUNT = 1000
_MAX_ITERATIONS = 50


@np.errstate(all="ignore")
def compute_gini(ranking: Ranking) -> Array:
    """Return twice the area between the diagonal and the Lorenz curve of the response against exposure."""
    moments = ranking.sum_groups(ranking.observed * ranking.compute_midranks(ranking.exposure))
    return 2 * moments / ranking.sum_groups(ranking.observed) - 1


def count_failures(ranking: Ranking) -> Array:
    """Return each entry's trials less its successes, without rounding error where all succeeded."""
    failures = ranking.exposure - ranking.observed
    return np.where(failures > 1e-12 * ranking.exposure, failures, 0.0)


@np.errstate(all="ignore")
def compute_auc(ranking: Ranking) -> tuple[Array, Array]:
    """Return the area under the ROC curve and its standard error (DeLong, DeLong and Clarke-Pearson 1988)."""
    successes, failures = ranking.observed, count_failures(ranking)
    # A success's placement is the fraction of failures below it, and a failure's of successes above it.
    classes = [
        (successes, ranking.compute_midranks(failures)),
        (failures, 1 - ranking.compute_midranks(successes)),
    ]
    auc = ranking.sum_groups(successes * classes[0][1]) / ranking.sum_groups(successes)
    variance = np.zeros(len(auc))
    for counts, placements in classes:
        total = ranking.sum_groups(counts)
        squares = ranking.sum_groups(counts * (placements - auc[ranking.groups.codes]) ** 2)
        variance += np.where(total > 1, squares / (total * (total - 1)), np.nan)
    is_defined = ranking.sum_groups(failures) > 0
    return np.where(is_defined, auc, np.nan), np.sqrt(variance)


@np.errstate(all="ignore")
def compute_calibration_slope(ranking: Ranking) -> Array:
    """Return the slope of the logistic regression of the response on the predicted log odds (Cox 1958).

    Newton's method runs in all groups at once. The slope is NaN unless the two classes' predictions overlap.
    """
    codes, sum_groups = ranking.groups.codes, ranking.sum_groups
    x = special.logit(ranking.expected / ranking.exposure)
    is_finite = np.isfinite(x)
    successes, failures = ranking.observed * is_finite, count_failures(ranking) * is_finite
    trials, x = successes + failures, np.where(is_finite, x, 0)
    x -= (sum_groups(trials * x) / sum_groups(trials))[codes]
    is_active = _has_success_below_failure(ranking, successes, failures)
    is_active &= _has_success_below_failure(ranking, failures, successes)
    intercept = np.log(sum_groups(successes) / sum_groups(failures))
    slope = np.where(is_active, 0.0, np.nan)
    for _ in range(_MAX_ITERATIONS):
        if not is_active.any():
            break
        p = 1 / (1 + np.exp(-(intercept[codes] + slope[codes] * x)))
        residuals, weights = successes - trials * p, trials * p * (1 - p)
        u0, u1, i00, i01, i11 = map(
            sum_groups, (residuals, residuals * x, weights, weights * x, weights * x * x)
        )
        slope_step = (i00 * u1 - i01 * u0) / (i00 * i11 - i01**2)
        intercept_step = (u0 - i01 * slope_step) / i00
        # Limiting the root mean square change in the log odds keeps a step from overshooting.
        length = np.sqrt((intercept_step * u0 + slope_step * u1) / i00)
        damping = 1 / np.maximum(np.nan_to_num(length), 1)
        intercept, slope = intercept + damping * intercept_step, slope + damping * slope_step
        is_active &= length > 1e-6
    return np.where(is_active, np.nan, slope)


def _has_success_below_failure(ranking: Ranking, successes: Array, failures: Array) -> Array:
    """Return whether, in each group, some success has a strictly lower prediction than some failure."""
    has_success, codes = successes > 0, ranking.groups.codes
    totals = ranking.sum_groups(has_success.astype(float))
    preceding = np.cumsum(has_success) - has_success - (np.cumsum(totals) - totals)[codes]
    return ranking.sum_groups(preceding * (failures > 0)) > 0


def compute_roc_curve(ranking: Ranking, group: int) -> tuple[Array, Array]:
    """Return the false and true positive rates as the threshold decreases."""
    mask = ranking.groups.codes == group
    rates = [np.append(0, np.cumsum(v[mask][::-1])) for v in (count_failures(ranking), ranking.observed)]
    return rates[0] / rates[0][-1], rates[1] / rates[1][-1]


def sum_bins(ranking: Ranking, bin_count: int, group: int = 0) -> Array:
    """Return `ranking.sums` in bins of about equal exposure. Ties share a bin, so there may be fewer bins."""
    mask = ranking.groups.codes == group
    bins = (
        (ranking.compute_midranks(ranking.exposure)[mask] * bin_count).astype(np.intp).clip(0, bin_count - 1)
    )
    sums = np.array([np.bincount(bins, values[mask]) for values in ranking.sums])
    return sums[:, sums[0] > 0]


def validate_bin_count(bins: object) -> None:
    """Raise a `GLMError` unless `bins` is an integer from 2 to `MAX_BIN_COUNT`."""
    if not (isinstance(bins, int | np.integer) and 2 <= bins <= MAX_BIN_COUNT):
        raise GLMError(f"bins must be an integer from 2 to {MAX_BIN_COUNT:,}, not {bins!r:.80}.")
