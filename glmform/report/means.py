"""Tables of marginal means and average predictions, and of their pairwise comparisons."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Literal, get_args

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.data.sources import wrap_public_methods
from glmform.errors import GLMError, validate_choice
from glmform.inference.effects.arguments import Names, split_operands
from glmform.inference.effects.comparisons import Comparisons, Scale, compare_means
from glmform.inference.effects.grid import ReferenceGrid
from glmform.inference.effects.means import Means, MeanType, compute_marginal_means
from glmform.inference.effects.multiplicity import Adjustment
from glmform.inference.effects.population import PopulationRequest
from glmform.inference.effects.ratios import get_mean_noun
from glmform.inference.effects.source_rows import get_term_column_names
from glmform.inference.effects.standardization import compute_average_predictions
from glmform.models import FittedModel
from glmform.models.estimate import validate_level
from glmform.models.response import get_response_label
from glmform.report.estimates import QUANTITIES, EstimateTable, build_frame
from glmform.report.notes import (
    format_grid_notes,
    format_interval_note,
    format_population_notes,
    format_value,
    format_warning_notes,
)
from glmform.report.plots.means import draw_means
from glmform.tables import Table

_ADJUSTMENT_NOTES: dict[Adjustment, str] = {
    "tukey": "P-values and intervals are adjusted by Tukey's method",
    "dunnett": "P-values and intervals are adjusted by Dunnett's method",
    "holm": "P-values are adjusted by Holm's method, and intervals by Bonferroni's",
    "bonferroni": "P-values and intervals are adjusted by Bonferroni's method",
    "bh": "P-values are adjusted by Benjamini and Hochberg's method, and intervals by Bonferroni's",
    "none": "P-values and intervals are not adjusted",
}


@wrap_public_methods
class MarginalMeans(EstimateTable):
    """A table of means, as `Fit.emmeans` and `Fit.average_predictions` return it. `pairs()` compares them.

    Examples:
        >>> from glmform import glm
        >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]})
        >>> fit.emmeans("g")["estimate"].round(2).tolist()
        [2.0, 6.0]
    """

    def __init__(
        self,
        means: Means,
        level: float,
        title: str,
        shared_notes: Sequence[str],
        own_notes: Sequence[str] = (),
    ) -> None:
        self._means, self._level, self._shared_notes = means, level, shared_notes
        model, columns = means.model, means.columns
        frame = build_frame(
            model, list(means.labels.items()), dict(zip(QUANTITIES, columns[:4], strict=True))
        )
        notes = [
            format_interval_note(model, level, df=columns.df),
            *format_warning_notes(model, columns.estimate),
        ]
        super().__init__(model, frame, title, [*shared_notes, *own_notes, *notes])

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw each mean and its interval on a line of its own, with the values beside them.

        Args:
            ax: the matplotlib axes to draw on; by default those of a new figure.

        Returns:
            The figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> figure = fit.average_predictions("g").plot()
        """
        return draw_means(self._means.labels, self._means.columns, self.title, self.notes, ax)

    def pairs(
        self,
        adjust: Adjustment | Literal["BH", "fdr"] | None = None,
        *,
        reference: Hashable | Sequence[Hashable] | Mapping[str, Hashable] | None = None,
        scale: Scale | None = None,
        reverse: bool = False,
    ) -> Table:
        """Compare the means in pairs, within each value of `by`.

        Args:
            adjust: "tukey", "dunnett", "holm", "bonferroni", "bh" (Benjamini-Hochberg, also "fdr") or
                "none". The default is "dunnett" with a `reference`, and otherwise "tukey".
            reference: the level that each other level is compared with; for several variables, a list or a
                dict of their levels. Without it, every mean is compared with each later one.
            scale: "difference", "ratio" or "odds_ratio". A ratio's interval and test are on the log scale.
                Average predictions give differences by default. Marginal means give ratios under a log
                link or for `log(y)`, odds ratios under a logit link, and otherwise differences on the
                link's scale.
            reverse: whether to swap the two sides of each comparison.

        Returns:
            A table of `contrast`, any `by` columns, `estimate`, `se`, `lower`, `upper`, `statistic` and `p`.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> table = fit.emmeans("g").pairs(reference="a", scale="ratio")
            >>> table["contrast"].tolist(), table["estimate"].round(2).tolist()
            (['b / a'], [3.0])
        """
        validate_choice("adjust", adjust, [*_ADJUSTMENT_NOTES, "BH", "fdr", None])
        validate_choice("scale", scale, [*get_args(Scale.__value__), None])
        validate_choice("reverse", reverse, (True, False))
        method: Adjustment = "tukey" if reference is None else "dunnett"
        if adjust is not None:
            method = "bh" if adjust in ("BH", "fdr") else adjust
        comparisons = compare_means(self._means, reference, scale, reverse, method, self._level)
        return _build_pairs_table(self._means, comparisons, method, self._level, self._shared_notes)


def build_marginal_means(
    model: FittedModel, grid: ReferenceGrid, terms: Names, by: Names | None, type: MeanType, level: float
) -> MarginalMeans:
    """Return the table of `Fit.emmeans`. `grid` has the values in `at`."""
    validate_choice("type", type, ("response", "link", "conditional"))
    validate_level(level)
    if type == "conditional" and all(part.name != "zero" for part in model.encoding.structure.predictors):
        raise GLMError(
            "type='conditional' needs a model with zero_inflation= or hurdle=. Use type='response'."
        )
    groups = grid.resolve_names(by, "by")
    if isinstance(terms, str) and terms not in grid.variables:
        terms, *conditions = split_operands(terms.strip().removeprefix("~"), r"\|")
        groups = list(dict.fromkeys(groups + grid.resolve_names(":".join(conditions) or None, "terms")))
    shown = [name for name in grid.resolve_names(terms, "terms") if name not in groups]
    means = compute_marginal_means(model, grid, shown, groups, type, level)
    scale = f"on the {model.link.name} link's scale" if type == "link" else "on the response scale"
    notes = format_grid_notes(grid, means.labels)
    if type == "conditional":
        notes.append("These are the main formula's means, without the model of the zeros.")
    if model.has_absorbed_effects:
        notes.append("The absorbed effects are held at their mean. Only contrasts have standard errors.")
    elif model.group_columns:
        notes.append("The random effects are held at 0.")
    own_notes = _format_interaction_notes(grid, means)
    if means.is_back_transformed:
        scale = "back-transformed"
        own_notes.append("The transformation is undone after averaging: a logarithm gives geometric means.")
    title = f"Estimated marginal means of {get_response_label(model.encoding)}, {scale}"
    return MarginalMeans(means, level, title, notes, own_notes)


def build_average_predictions(
    model: FittedModel, grid: ReferenceGrid, terms: Names | None, request: PopulationRequest, level: float
) -> MarginalMeans:
    """Return the table of `Fit.average_predictions`. `grid` has the values in `at`."""
    validate_level(level)
    names = grid.resolve_names(terms, "terms")
    for name in names:
        if (
            name not in grid.fixed_values
            and grid.variables[name].levels is None
            and len(grid.get_values(name)) < 2
        ):
            raise GLMError(
                f"terms names the number {name}, so give its values, as in at={{{name!r}: [a, b]}}."
            )
    means = compute_average_predictions(model, grid, names, request, level)
    title = f"Average predictions of {get_response_label(model.encoding)}"
    return MarginalMeans(means, level, title, format_population_notes(model, grid, request))


@np.errstate(all="ignore")
def _build_pairs_table(
    means: Means, comparisons: Comparisons, adjust: Adjustment, level: float, notes: Sequence[str]
) -> Table:
    model, estimates = means.model, comparisons.estimates
    value, se, (lower, upper) = (
        estimates.value,
        estimates.se,
        estimates.compute_limits(comparisons.critical_values),
    )
    if is_ratio := comparisons.scale in ("ratio", "odds_ratio"):
        value, se, lower, upper = np.exp(value), np.exp(value) * se, np.exp(lower), np.exp(upper)
    columns = dict(zip(QUANTITIES, (value, se, lower, upper), strict=True))
    by = [name for name in means.labels if name not in means.terms]
    labels = [("contrast", _format_contrasts(means, comparisons, "/" if is_ratio else "-"))]
    frame = build_frame(
        model,
        [*labels, *((name, [means.labels[name][i] for i in comparisons.first.tolist()]) for name in by)],
        columns | {"statistic": estimates.statistic, "p": comparisons.p},
    )
    method = format_interval_note(model, level, df=estimates.df)
    if model.has_capability("covariance"):
        family = f"for the pairs within each {' and '.join(by)}" if by else "for all the pairs"
        method += f" {_ADJUSTMENT_NOTES[adjust]}, {family}."
    title = _format_pairs_title(means, comparisons)
    return EstimateTable(model, frame, title, [*notes, method, *format_warning_notes(model, value)])


def _format_pairs_title(means: Means, comparisons: Comparisons) -> str:
    model, scale, label = means.model, comparisons.scale, get_response_label(means.model.encoding)
    if scale == "link":
        return f"Pairwise differences in {label}, on the {model.link.name} link's scale"
    if means.is_back_transformed:
        return f"Pairwise {scale.replace('_', ' ')}s, back-transformed from {label}"
    if scale == "difference":
        return f"Pairwise differences in {label}, on the response scale"
    return f"Pairwise {'odds' if scale == 'odds_ratio' else get_mean_noun(model)} ratios"


def _format_contrasts(means: Means, comparisons: Comparisons, operator: str) -> list[str]:
    columns = [[_format_cell(name, value) for value in means.labels[name]] for name in means.terms]
    names = [" ".join(cell) for cell in zip(*columns, strict=True)]
    names = [f"({name})" if operator in name and not name.startswith(("(", "[")) else name for name in names]
    pairs = zip(comparisons.first.tolist(), comparisons.second.tolist(), strict=True)
    return [f"{names[first]} {operator} {names[second]}" for first, second in pairs]


def _format_cell(name: str, value: Hashable) -> str:
    """As in R, a number carries its variable's name."""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    return f"{name}{format_value(value)}" if is_number else format_value(value)


def _format_interaction_notes(grid: ReferenceGrid, means: Means) -> list[str]:
    partners = set().union(
        *(names for names in get_term_column_names(grid.encoding) if names & set(means.terms))
    )
    hidden = partners - set(means.labels) - {name for nesting in grid.nestings for name in nesting.names}
    note = f"These means may mislead, since they interact with {', '.join(sorted(hidden))}: use by= or at=."
    return [note] if hidden else []
