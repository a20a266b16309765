"""Select the method of a test or an interval, and reject one that is invalid for the fit."""

from collections.abc import Iterable
from typing import Literal

from glmform.errors import ConvergenceWarning, GLMError, GLMWarning, emit_warning, validate_choice
from glmform.models import Estimate, FittedModel
from glmform.models.mixed import MixedEstimate

type Method = Literal["LRT", "F", "Rao", "Wald"]
type MethodOption = Literal["LRT", "Chisq", "F", "Rao", "Wald"]


def has_usable_likelihood(estimate: FittedModel) -> bool:
    """Return whether likelihood methods apply. A plain GLM may use a quasi-likelihood."""
    if estimate.robust or estimate.encoding.smooths or not estimate.has_capability("likelihood"):
        return False
    return estimate.has_capability("plain_glm") or estimate.family.has_likelihood


def prefers_wald_method(estimate: FittedModel) -> bool:
    """Return whether tests and intervals are Wald's by default.

    With absorbed effects, the maximum-likelihood dispersion is too small by the factor df / n however many
    rows there are (Neyman and Scott 1948), and a likelihood ratio is too large by its inverse.
    """
    has_biased_dispersion = estimate.has_absorbed_effects and not estimate.family.fixed_dispersion
    return has_biased_dispersion or not has_usable_likelihood(estimate)


def select_term_method(test: MethodOption | None, estimate: Estimate, caller: str) -> Method:
    """Return the method for the terms of one fit. A linear mixed model has lmerTest's F tests."""
    if test in (None, "F") and isinstance(estimate, MixedEstimate) and estimate.has_satterthwaite_df:
        return "Wald"
    return select_method(test, estimate, caller)


def select_method(test: MethodOption | None, estimate: Estimate, caller: str) -> Method:
    """Return the method that the `test` argument of `caller` selects for the fit."""
    estimate.require_capability("covariance", caller)
    is_plain = estimate.has_capability("plain_glm")
    if test is None:
        if prefers_wald_method(estimate):
            return "Wald"
        return "F" if is_plain and not estimate.family.fixed_dispersion else "LRT"
    validate_choice("test", test, ("LRT", "Chisq", "F", "Rao", "Wald"))
    if test == "Wald":
        validate_wald_method(estimate, "test='Wald'", "Use test='LRT'.")
        return test
    validate_likelihood_method(estimate, f"test={test!r}", "Use test='Wald'")
    if test in ("F", "Rao") and not is_plain:
        raise GLMError(f"test={test!r} is not defined for {estimate.description}. Use test='LRT' or 'Wald'.")
    if test in ("F", "Rao") and estimate.firth:
        raise GLMError(
            f"test={test!r} is not defined for method='firth'. Use test='LRT', which is penalised."
        )
    if test == "F" and estimate.family.fixed_dispersion:
        emit_warning(
            GLMWarning(
                f"An F test is for an estimated dispersion, but the {estimate.family.name} family fixes it. "
                "Use test='LRT', or a quasi family."
            )
        )
    return "LRT" if test == "Chisq" else test


def validate_likelihood_method(estimate: FittedModel, caller: str, alternative: str) -> None:
    """Raise a `GLMError` that names `caller` and the `alternative` unless likelihood methods apply."""
    estimate.require_capability("likelihood", caller)
    if estimate.robust:
        raise GLMError(
            f"{caller} assumes that the likelihood is correct, and a robust covariance ({estimate.robust}) "
            f"does not. {alternative}, or the fit without robust()."
        )
    if estimate.encoding.smooths:
        raise GLMError(
            f"{caller} is not defined for the terms of a model with smooths, whose degrees of freedom change "
            f"with each refit. {alternative}, or compare two fits with anova(smaller, larger)."
        )
    if not has_usable_likelihood(estimate):
        raise GLMError(f"{caller} needs a likelihood, and {estimate.family.name} has none. {alternative}.")


def validate_wald_method(estimate: FittedModel, caller: str, hint: str) -> None:
    """Raise a `GLMError` that names `caller` unless the estimate is asymptotically normal."""
    estimate.require_capability("covariance", caller)
    if estimate.on_boundary:
        raise GLMError(
            f"{caller} is invalid for this fit: its maximum lies on the boundary of the mean's range, where "
            f"the estimates are not normally distributed. {hint}"
        )


def warn_if_not_converged(convergence_flags: Iterable[bool]) -> None:
    """Emit one `ConvergenceWarning` if any of the fits behind a result did not converge."""
    if failure_count := sum(not flag for flag in convergence_flags):
        emit_warning(
            ConvergenceWarning(
                f"{failure_count} of the fits behind this result did not converge, so it is not exact. "
                "Raise max_iter, or simplify the model."
            )
        )
