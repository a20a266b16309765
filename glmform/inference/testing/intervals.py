"""Confidence intervals for selected parameters, by the method that suits the fit."""

from collections.abc import Iterable
from numbers import Integral
from typing import Literal

from glmform.arrays import Array
from glmform.errors import GLMError, format_suggestion, format_truncated_list, validate_choice
from glmform.inference.testing.context import FitContext
from glmform.inference.testing.methods import (
    prefers_wald_method,
    validate_likelihood_method,
    validate_wald_method,
)
from glmform.inference.testing.profile import compute_profile_intervals
from glmform.inference.testing.wald import compute_wald_intervals
from glmform.models import ParameterTable

type IntervalMethod = Literal["profile", "wald"]
type ParameterSelection = str | int | Iterable[str | int]


def compute_intervals(
    fit: FitContext, level: float, method: IntervalMethod | None, indices: list[int]
) -> Array:
    """Return the lower and upper limits of the parameters in `indices`."""
    estimate = fit.estimate
    validate_choice("method", method, ("profile", "wald", None))
    estimate.require_capability("covariance", "confint()")
    if method == "wald" or (method is None and prefers_wald_method(estimate)):
        validate_wald_method(estimate, "method='wald'", "Use method='profile'.")
        return compute_wald_intervals(estimate, level)[indices]
    validate_likelihood_method(estimate, "method='profile'", "Use method='wald'")
    return compute_profile_intervals(fit.get_model(), estimate, level, indices)


def select_parameters(parameters: ParameterTable, parm: ParameterSelection | None) -> list[int]:
    """Return the indices that `parm` selects by coefficient name, term label or position."""
    count = len(parameters.names)
    if parm is None:
        return list(range(count))
    indices_by_name: dict[str, list[int]] = {}
    for index, name in enumerate(parameters.names):
        indices_by_name.setdefault(name, []).append(index)
    indices: list[int] = []
    for key in parm if isinstance(parm, Iterable) and not isinstance(parm, str) else [parm]:
        if isinstance(key, str) and (key in indices_by_name or key in parameters.term_indices):
            indices += _resolve_name(key, indices_by_name.get(key, []), parameters)
        elif isinstance(key, Integral) and not isinstance(key, bool) and -count <= int(key) < count:
            indices.append(int(key) % count)
        else:
            raise GLMError(
                f"parm has {key!r}, which is no coefficient or term."
                f"{format_suggestion(key, parameters.names[:1000])} "
                f"The coefficients are {format_truncated_list(parameters.names, None, 12)}."
            )
    return indices


def _resolve_name(name: str, coefficient_indices: list[int], parameters: ParameterTable) -> list[int]:
    term_indices: list[int] = (
        parameters.term_indices[name].tolist() if name in parameters.term_indices else []
    )
    if len(coefficient_indices) > 1 or (term_indices and not set(coefficient_indices) <= set(term_indices)):
        positions = format_truncated_list(sorted({*coefficient_indices, *term_indices}))
        raise GLMError(
            f"parm has {name!r}, which is ambiguous: it names different coefficients or terms, at the "
            f"positions {positions}. Select by position, or rename a variable."
        )
    return coefficient_indices or term_indices
