"""The table of odds, rate, risk, hazard or mean ratios."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from glmform.arrays import Array
from glmform.errors import GLMError, format_truncated_list
from glmform.inference.effects.arguments import Names
from glmform.inference.effects.ratio_tests import (
    compute_likelihood_term_tests,
    compute_wald_term_test,
)
from glmform.inference.effects.ratios import TermContrasts, build_term_contrasts, get_ratio_kind
from glmform.inference.effects.source_rows import get_term_variables, group_variables_by_column
from glmform.inference.testing.profile import compute_parameter_tests
from glmform.models import Estimate
from glmform.models.estimate import validate_level
from glmform.models.fitting import has_offset
from glmform.models.response import get_response_label
from glmform.report.coefficients import IntervalMethod, Likelihood, uses_profile
from glmform.report.estimates import QUANTITIES, build_frame
from glmform.report.notes import format_interval_note, format_warning_notes, get_missing_text
from glmform.report.ratio_layout import build_ratio_layout, wrap_labels
from glmform.tables import Table, console, html
from glmform.tables.layout import Layout
lazy from glmform.report.plots.forest import draw_forest

NUMERIC_COLUMNS = (*QUANTITIES, "p", "term_df", "term_p")
MAX_DISPLAYED_LEVEL_COUNT = 30
FURTHER_RATIOS = {
    "zero": "odds ratios: of a structural zero under zero_inflation, and of a positive response under hurdle",
    "dispersion": "ratios of the dispersion, of theta or of the precision",
}


class Ratios(Table):
    """A table of ratios, as `Fit.ratios` returns it. `plot()` draws it.

    On screen, a term with more than 30 levels is abbreviated unless `terms=` named it. `to_frame()` and the
    exports have every row.

    Examples:
        >>> from glmform import glm
        >>> table = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson").ratios()
        >>> table.kind, table["estimate"].round(2).tolist()
        ('rate', [1.0, 3.0])
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        title: str,
        notes: Sequence[str],
        kind: str,
        level: float,
        markers: Sequence[str],
        max_level_count: float,
    ) -> None:
        self._kind, self._level = kind, level
        self._markers, self._max_level_count = markers, max_level_count
        super().__init__(frame, title=title, notes=notes, show_index=False, missing="")

    @property
    def kind(self) -> str:
        """What these are ratios of: "odds", "rate", "risk", "hazard" or "mean"."""
        return self._kind

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw a forest plot.

        Args:
            ax: the matplotlib axes to draw on; by default those of a new figure.

        Returns:
            The figure.

        Examples:
            >>> from glmform import glm
            >>> fit = glm("y ~ g", {"y": [1, 3, 5, 7], "g": ["a", "a", "b", "b"]}, "poisson")
            >>> figure = fit.ratios().plot()
        """
        frame = self.to_frame()
        if "outcome" in frame:
            frame["term"] = frame["outcome"] + ": " + frame["term"]
        frame = frame.assign(**{name: np.nan for name in NUMERIC_COLUMNS if name not in frame})
        return draw_forest(frame, self._kind, self._level, ax)

    def _build_layout(self, max_level_count: float = math.inf) -> Layout:
        return build_ratio_layout(self, self._markers, max_level_count)

    def __repr__(self) -> str:
        return console.to_text(wrap_labels(self._build_layout(self._max_level_count)))

    def _repr_html_(self) -> str:
        return html.to_html(self._build_layout(self._max_level_count))


def build_ratios(
    estimate: Estimate,
    likelihood: Likelihood,
    level: float,
    method: IntervalMethod | None,
    names: Names | None,
) -> Ratios:
    """Return the table of `Fit.ratios`."""
    validate_level(level)
    is_profile, kind = uses_profile(estimate, likelihood, method), get_ratio_kind(estimate)
    terms = build_term_contrasts(estimate, names)
    if method == "profile" and (recoded := [t.label for t in terms if t.find_parameter_indices() is None]):
        raise GLMError(
            "Profile intervals are for single coefficients, and the ratios of "
            f"{format_truncated_list(recoded)} combine several. Fit with an intercept and treatment "
            "contrasts, or use method='wald'."
        )
    profile = _compute_profile_columns(estimate, likelihood, terms, level) if is_profile else None
    blocks = [_compute_term_rows(estimate, term, level, profile) for term in terms]
    if is_profile:
        tests = compute_likelihood_term_tests(likelihood.get_model(), estimate, terms).tolist()
    else:
        tests = [
            compute_wald_term_test(estimate, term) for term in terms if estimate.has_capability("covariance")
        ]
    for block, test in zip(blocks, tests, strict=False):
        block[0, -2:] = test
    rows = [(term, name) for term in terms for name in ([""] if term.is_basis else term.levels)]
    labels = [("term", [term.label for term, _ in rows]), ("level", [name for _, name in rows])]
    if any(term.outcome for term in terms):
        labels.append(("outcome", [term.outcome for term, _ in rows]))
    frame = build_frame(estimate, labels, dict(zip(NUMERIC_COLUMNS, np.vstack(blocks).T, strict=True)))
    if any(term.given for term in terms):
        frame["given"] = [term.given for term, _ in rows]
    is_inestimable = frame["estimate"].isna().to_numpy() & ~np.array([term.is_basis for term, _ in rows])
    notes = [*_format_reading_notes(estimate, terms), _format_method_note(estimate, level, is_profile)]
    notes += format_warning_notes(estimate, frame["estimate"].to_numpy()[is_inestimable])
    title = f"{kind.capitalize()} ratios for {get_response_label(estimate.encoding)}"
    max_level_count = MAX_DISPLAYED_LEVEL_COUNT if names is None else math.inf
    markers = np.where(is_inestimable, get_missing_text(estimate), "").tolist()
    return Ratios(frame, title, notes, kind, level, markers, max_level_count)


def _compute_profile_columns(
    estimate: Estimate, likelihood: Likelihood, terms: Sequence[TermContrasts], level: float
) -> Array:
    """Return each parameter's profile limits and, on the boundary, its likelihood-ratio p-value."""
    parameter_indices = [term.find_parameter_indices() for term in terms if not term.is_basis]
    indices = [index for own in parameter_indices if own is not None for index in own.tolist()]
    columns = np.full((len(estimate.parameters.names), 3), np.nan)
    columns[indices, :2] = likelihood.compute_profile_limits(level, indices)
    if estimate.on_boundary:
        columns[indices, 2] = compute_parameter_tests(likelihood.get_model(), estimate, indices)[1]
    return columns


@np.errstate(all="ignore")
def _compute_term_rows(estimate: Estimate, term: TermContrasts, level: float, profile: Array | None) -> Array:
    """Return a row of `NUMERIC_COLUMNS` for each of a term's ratios, without the term's test."""
    rows = np.full((1 if term.is_basis else len(term.levels), len(NUMERIC_COLUMNS)), np.nan)
    if term.is_basis:
        return rows
    estimates, indices, compared = (
        term.log_ratios.evaluate(estimate),
        term.find_parameter_indices(),
        term.compared,
    )
    log_ratios, (lower, upper), p = estimates.value, estimates.compute_interval(level), estimates.p
    if indices is not None:
        limits = estimate.parameters.estimates[indices]  # A separated coefficient's ratio is 0 or infinite.
        log_ratios[compared] = np.where(np.isinf(limits), limits, log_ratios[compared])
        if profile is not None:
            lower[compared], upper[compared], likelihood_p = np.where(
                np.isnan(log_ratios[compared]), np.nan, profile[indices].T
            )
            p[compared] = likelihood_p if estimate.on_boundary else p[compared]
    rows[:, 0] = np.exp(log_ratios)
    rows[compared, 1:5] = np.column_stack([rows[:, 0] * estimates.se, np.exp(lower), np.exp(upper), p])[
        compared
    ]
    return rows


def _format_reading_notes(estimate: Estimate, terms: Sequence[TermContrasts]) -> list[str]:
    encoding = estimate.encoding
    notes = ["Levels are compared with the reference, whose ratio is 1. A number's ratio is per unit."]
    if any(len(term) > 1 for term in get_term_variables(encoding)):
        notes.append("An interaction's ratio multiplies those of its margins.")
    if conditions := dict.fromkeys(f"{term.label} at {term.given}" for term in terms if term.given):
        notes.append(
            f"These ratios and tests hold only as stated: {'; '.join(conditions)}. "
            "For other values, use emmeans(...).pairs()."
        )
    if bases := dict.fromkeys(term.label for term in terms if term.is_basis):
        notes.append(
            f"There is no single ratio for {format_truncated_list(bases)}: see plot_effects() or emmeans()."
        )
    if repeated := [
        name for name, indices in group_variables_by_column(encoding).items() if len(indices) > 1
    ]:
        notes.append(
            f"Several variables are computed from {format_truncated_list(repeated)}, and one cannot change "
            "without the others: read their ratios together, or use marginal_effects()."
        )
    notes += [
        f"The {formula.name}_ terms have {FURTHER_RATIOS[formula.name]}."
        for formula in encoding.structure.predictors
        if formula.terms
    ]
    if (outcomes := estimate.distribution.outcomes) is not None:
        is_ordinal = estimate.distribution.predictor_labels is None
        notes.append(
            "A ratio above 1 favours the higher categories, at every threshold."
            if is_ordinal
            else f"Each ratio is of the odds of its category against {outcomes[0]!r}."
        )
    is_poisson_risk = get_ratio_kind(estimate) == "risk" and estimate.family.mean_noun == "rate"
    if is_poisson_risk and not estimate.robust and estimate.has_capability("scores"):
        notes.append("The response is 0 or 1, so the Poisson variance is too large: use robust().ratios().")
    return notes + ["The offset is held fixed."] * has_offset(encoding)


def _format_method_note(estimate: Estimate, level: float, is_profile: bool) -> str:
    note = format_interval_note(estimate, level, "profile" if is_profile else "Wald")
    if not is_profile:
        return note + " term_p is the joint Wald test of a term's ratios." * estimate.has_capability(
            "covariance"
        )
    test = (
        "F"
        if estimate.has_capability("plain_glm") and not estimate.family.fixed_dispersion
        else "likelihood-ratio"
    )
    if estimate.on_boundary:
        return f"{note} p and term_p are {test} tests."
    return f"{note} p is Wald's; term_p is a term's {test} test."
