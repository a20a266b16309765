"""The numbers of one effect panel: curves with their intervals, and the data at the same reference values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column
from glmform.inference.combinations import LinearFunctions
from glmform.inference.effects.column_summary import ColumnSummary
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.means import compute_response_columns, transform_to_response_scale
from glmform.models import Estimate, compute_critical_values
from glmform.report.plots.partial_residuals import Observations, WorkingResiduals, get_working_link
from glmform.report.plots.positions import is_discrete

type Scale = Literal["response", "link", "ratio", "difference"]
"""The mean, the linear predictor, or the predictor's change from a reference value: exponentiated, or not."""

_POINT_COUNT = 150
_BAR_COUNT = 25
_MIN_INTEGER_SPAN = 3


class Markers(NamedTuple):
    """Observed means with their weights."""

    x: Array
    y: Array
    total_weight: Array

    def select_rows(self, mask: Array) -> Markers:
        return Markers(*(column[mask] for column in self))


_NO_MARKERS = Markers(np.empty(0), np.empty(0), np.empty(0))


class Curve(NamedTuple):
    """The estimates for one value of `by` and one category. `crude` is adjusted for the offset alone."""

    estimate: Array
    lower: Array
    upper: Array
    adjusted: Markers = _NO_MARKERS
    crude: Markers = _NO_MARKERS


def get_outcome_labels(estimate: Estimate, scale: Scale) -> tuple[str, ...] | None:
    """Return the labels of the categories or predictors that each have a curve; None for a single curve."""
    distribution = estimate.distribution
    return distribution.outcomes if scale == "response" else distribution.predictor_labels


@dataclass(frozen=True)
class Effect:
    """One panel's variable. Along its axis, x is the number itself or the index of a level."""

    estimate: Estimate
    grid: ReferenceGrid
    variable: ColumnSummary
    by: str | None
    scale: Scale
    has_log_axis: bool
    reference: Column | None
    """The variable's one value against which a ratio or difference is taken."""

    @property
    def x(self) -> Array:
        """The positions at which the curves are computed."""
        if is_discrete(self.variable):
            return np.arange(len(self.variable.reference))
        return self.span_range(_POINT_COUNT)

    @property
    def bar_edges(self) -> Array:
        """The edges of the exposure bars."""
        if is_discrete(self.variable):
            return np.arange(len(self.variable.reference) + 1) - 0.5
        minimum, span = self.variable.minimum, self.variable.maximum - self.variable.minimum
        if self.has_log_axis or minimum % 1 or span % 1 or span < _MIN_INTEGER_SPAN:
            return self.span_range(_BAR_COUNT + 1)
        # Integers such as ages need bars of an integer width, or the bars alternate in height.
        width = -(-(span + 1) // _BAR_COUNT)
        return minimum - 0.5 + width * np.arange(span // width + 2)

    def span_range(self, count: int) -> Array:
        """Return `count` positions that are evenly spaced along the axis."""
        ends = self.variable.minimum, self.variable.maximum
        return np.geomspace(*ends, count) if self.has_log_axis else np.linspace(*ends, count)

    def compute_curves(self, level: float, observations: Observations | None) -> list[Curve]:
        """Return a curve for each value of `by` and, within it, for each category or predictor."""
        # Working residuals exist on the scale of the mean, and of a predictor that determines the mean.
        has_link = self.estimate.distribution.link is not None
        has_markers = self.scale == "response" or (self.scale == "link" and has_link)
        curves = []
        for by_index in range(1 if self.by is None else len(self.grid.get_values(self.by))):
            for outcome, values in enumerate(self.compute_estimates(self.x, by_index, level)):
                curve = Curve(*values)
                if observations is not None and has_markers:
                    curve = self._add_markers(curve, observations, by_index, outcome)
                curves.append(curve)
        return curves

    @np.errstate(all="ignore")
    def compute_estimates(
        self, x: Array, by_index: int, level: float, others: Mapping[str, Column] | None = None
    ) -> Array:
        """Return an array of shape (outcome count, 3, len(x)): the estimates, lower and upper limits.

        `others` gives further variables a value for each of `x`.
        """
        estimate, columns, size = (
            self.estimate,
            {**self._build_columns(x, by_index), **(others or {})},
            len(x),
        )
        if self.scale == "response" and estimate.distribution.link is None:
            means = compute_response_columns(estimate, self.grid, columns, size, level)
            return np.reshape([means.estimate, means.lower, means.upper], (3, -1, size)).swapaxes(0, 1)
        rows = self.grid.build_rows(columns, size)
        if self.reference is not None:
            at_reference = columns | {self.variable.name: self.reference[np.zeros(size, np.intp)]}
            baseline = self.grid.build_rows(at_reference, size)
            rows = LinearFunctions(rows.matrix - baseline.matrix, rows.offset - baseline.offset)
        results = []
        for predictor in range(len(get_outcome_labels(estimate, self.scale) or [None])):
            eta = rows.linearize(estimate, predictor).evaluate(estimate)
            # A row that equals the reference has no variance, and so no degrees of freedom.
            critical_values = np.where(eta.se == 0, 0, compute_critical_values(level, eta.df))
            if self.scale == "response":
                mean, _, lower, upper = transform_to_response_scale(estimate, eta, critical_values)
                results.append([mean, lower, upper])
            else:
                results.append([eta.value, *eta.compute_limits(critical_values)])
        return np.exp(results) if self.scale == "ratio" else np.array(results)

    def _build_columns(self, x: Array, by_index: int) -> dict[str, Column]:
        variable = self.variable
        if is_discrete(variable):
            columns = {variable.name: variable.reference[x.astype(np.intp)]}
        else:
            columns = {variable.name: variable.type.cast_column(x, variable.name)}
        if self.by is not None:
            columns[self.by] = self.grid.get_values(self.by)[np.full(len(x), by_index)]
        return columns

    def _add_markers(self, curve: Curve, observations: Observations, by_index: int, outcome: int) -> Curve:
        """Add adjusted means, and crude means for levels and wherever the curve is not estimable."""
        bins, rows, intercept, _ = observations
        adjusted, crude = self._compute_markers(rows or bins, intercept, by_index, outcome)
        is_estimable = np.isfinite(adjusted.y)
        if not is_discrete(self.variable):
            return Curve(*curve[:3], adjusted.select_rows(is_estimable), crude.select_rows(~is_estimable))
        # By the score equations a level's adjusted mean equals its estimate, so only single rows are drawn.
        adjusted = _NO_MARKERS if rows is None else adjusted.select_rows(is_estimable)
        return Curve(*curve[:3], adjusted, self._compute_markers(bins, intercept, by_index, outcome)[1])

    @np.errstate(all="ignore")
    def _compute_markers(
        self, residuals: WorkingResiduals, intercept: float, by_index: int, outcome: int
    ) -> tuple[Markers, Markers]:
        x, _, weights, adjusted, crude = (
            values[..., residuals.by_indices == by_index] for values in residuals
        )
        if not len(x):
            return _NO_MARKERS, _NO_MARKERS
        x, link = np.rint(x) if is_discrete(self.variable) else x, get_working_link(self.estimate)
        rows = self.grid.build_rows(self._build_columns(x, by_index), len(x))
        if self.estimate.distribution.link is None:
            eta = link(self.compute_estimates(x, by_index, 0.95)[outcome, 0])
        else:
            eta = rows.linearize(self.estimate).mask_inestimable(self.estimate).values
        crude_means = self._shift_means(intercept + rows.offset, crude[outcome])
        if self.scale == "link":
            return Markers(x, eta + adjusted[outcome], weights), Markers(x, link(crude_means), weights)
        return Markers(x, self._shift_means(eta, adjusted[outcome]), weights), Markers(
            x, crude_means, weights
        )

    def _shift_means(self, eta: Array, residuals: Array) -> Array:
        mean, slope = get_working_link(self.estimate).mean_and_slope(eta)
        domain = self.estimate.family.mean_domain
        bounds = (0, 1) if self.estimate.distribution.is_proportion else (domain.lower, domain.upper)
        return np.clip(mean + slope * residuals, *bounds)
