"""Warnings about fractional counts, separation, boundary maxima and non-convergence."""

from glmform.arrays import Array
from glmform.errors import (
    REDACTED_SUFFIX_MARKER,
    BoundaryWarning,
    ConvergenceWarning,
    GLMWarning,
    SeparationWarning,
    emit_warning,
    format_truncated_list,
)
from glmform.models.estimate import Estimate
from glmform.models.model import Model
from glmform.models.response import find_fractional_rows, get_response_label
from glmform.optimize import Block, Separation, find_rows_on_bounds


def collect_fit_warnings(model: Model, estimate: Estimate) -> list[GLMWarning]:
    """Return the warnings that apply to `estimate`."""
    solution, warnings = estimate.solution, []
    if model.response_summary.has_fractions:
        warnings.append(_build_fraction_warning(model))
    if solution.separation is not None:
        warnings.append(_build_glm_separation_warning(model, estimate, solution.separation))
    if solution.on_boundary:
        warnings.append(_build_boundary_warning(model, estimate))
    if message := estimate.family.shape_caution():
        warnings.append(BoundaryWarning(message))
    if not solution.converged:
        warnings.append(build_convergence_warning(model, estimate))
    return warnings


def warn_on_boundary(estimate: Estimate, name: str) -> None:
    """Explain why the result `name`, which only Wald's method gives, is NaN for a boundary fit."""
    if estimate.on_boundary:
        message = f"{name} is NaN: Wald's method does not hold on the boundary of the mean's range."
        emit_warning(BoundaryWarning(f"{message} Use confint() or drop1()."))


def redact_row_labels(message: str) -> str:
    """Remove the line that names rows from a warning's text."""
    return message.partition(REDACTED_SUFFIX_MARKER)[0]


def _build_fraction_warning(model: Model) -> GLMWarning:
    family = model.family
    rows = model.format_row_labels(lambda block: find_fractional_rows(block, family))
    subject, hint = (
        (
            "successes or trials",
            "Give sampling weights as design=SurveyDesign(...) and the numbers of trials as weights=",
        )
        if family.has_trials
        else ("counts", "For rates, give the exposures as weights=")
    )
    return GLMWarning(
        f"The {subject} behind {get_response_label(model.encoding)} are not all whole numbers, so the "
        f"log-likelihood and AIC are NaN. {hint}, or use a quasi family.{REDACTED_SUFFIX_MARKER}{rows}."
    )


def build_separation_warning(
    names: str, reason: str, consequence: str, hint: str = "Merge"
) -> SeparationWarning:
    """Return the warning that the parameters in `names` diverge. `hint` opens the last sentence."""
    return SeparationWarning(
        f"Separation: there is no finite estimate of {names}, because {reason}. {consequence}. "
        f"{hint} or drop the levels or terms involved."
    )


def _build_glm_separation_warning(
    model: Model, estimate: Estimate, separation: Separation
) -> SeparationWarning:
    has_firth = estimate.family.supports_firth and estimate.has_capability("plain_glm")
    hint = "Use method='firth' for finite estimates, or merge" if has_firth else "Merge"
    is_perfect = model.build_irls_problem(estimate.family).domain.is_deviance_coercive()
    manner = "perfectly" if is_perfect else "best by a mean at the end of its range"
    return build_separation_warning(
        format_truncated_list(estimate.separated_names, None, 20),
        f"{separation.rows:,} row{'s' * (separation.rows != 1)} can be fitted {manner}",
        "The other estimates, the fitted values and the deviance are the limiting ones",
        hint,
    )


def _build_boundary_warning(model: Model, estimate: Estimate) -> BoundaryWarning:
    domain, predictor = model.build_irls_problem(estimate.family).domain, estimate.predictor

    def find_active_rows(block: Block) -> Array:
        return find_rows_on_bounds(domain, block.y, predictor.compute_fitted_eta(block))

    return BoundaryWarning(
        f"The maximum lies on the edge of the mean's range, {estimate.family.mean_domain}. "
        "Wald standard errors, tests and intervals do not hold there. Use profile intervals, "
        "or a link that keeps the mean in "
        f"range.{REDACTED_SUFFIX_MARKER}{model.format_row_labels(find_active_rows)}."
    )


def build_convergence_warning(model: Model, estimate: Estimate) -> ConvergenceWarning:
    count = len(estimate.solution.history)
    hint = "Raise max_iter, or simplify" if count >= model.settings.max_iter else "Simplify"
    return ConvergenceWarning(
        f"The fit did not converge in {count} iteration{'s' * (count != 1)}, so the estimates are not "
        f"a maximum of the likelihood, which may have none. {hint} the model; "
        "fit.history shows the iterations."
    )
