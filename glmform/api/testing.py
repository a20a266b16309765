"""The analysis of deviance, and stepwise selection."""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from glmform.data.sources import with_execution_context
from glmform.errors import GLMError, validate_choice
from glmform.fit import Fit
from glmform.inference.selection.scope import Scope
from glmform.inference.selection.stepwise import Direction, select_terms
from glmform.inference.testing.methods import MethodOption
from glmform.report.anova import build_model_table, build_term_table
from glmform.report.selection import build_path_table
from glmform.tables import Table

_ANOVA_TYPES: dict[int | str, Literal[1, 2, 3]] = {1: 1, 2: 2, 3: 3, "I": 1, "II": 2, "III": 3}


@with_execution_context
def anova(
    *fits: Fit, test: MethodOption | None = None, type: Literal[1, 2, 3, "I", "II", "III"] | None = None
) -> Table:
    """Test the terms of one fit, or compare nested fits.

    Args:
        *fits: one fit, or several in any order, each of which is tested against its predecessor. They must
            be nested, and share their rows, response, weights, family, link and method. A Poisson fit
            may be tested against a negative binomial one.
        test: "LRT" (also "Chisq"), "F", "Rao" or "Wald". The default is F for a plain GLM whose dispersion
            is estimated, Wald for a robust fit and for the terms of one with smooths, and otherwise LRT.
            The terms of a linear mixed model have F tests on Satterthwaite's degrees of freedom.
        type: for one fit, 1 tests each term given those before it; 2 given all that do not contain it;
            3 given all the others, with factors coded to sum to zero whatever the fit's contrasts.
            The default is 1, or 2 for a model with smooths.

    Returns:
        A table with a row for each term, or for each fit.

    Examples:
        >>> from glmform import anova, glm
        >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6]}
        >>> table = anova(glm("y ~ 1", data, "poisson"), glm("y ~ x", data, "poisson"))
        >>> table["Resid. Df"].tolist()
        [5, 4]
    """
    if not fits:
        raise GLMError("anova() needs a fit, as in anova(fit) or anova(small, large).")
    for fit in fits:
        _validate_fit("anova", fit)
    if type is None:
        type = 2 if len(fits) == 1 and fits[0]._estimate.encoding.smooths else 1
    validate_choice("type", type, list(_ANOVA_TYPES))
    if len(fits) == 1:
        return build_term_table(fits[0]._context, test, _ANOVA_TYPES[type])
    if _ANOVA_TYPES[type] != 1:
        raise GLMError(f"type={type!r} tests the terms of one fit. Omit it to compare {len(fits)} fits.")
    return build_model_table([fit._context for fit in fits], test)


@with_execution_context
def step(
    fit: Fit,
    scope: Scope | Mapping[str, Scope] | None = None,
    direction: Direction = "both",
    k: float = 2,
) -> Fit:
    """Add or drop one term at a time while that lowers AIC.

    An interaction is added after its margins, and is dropped before them. Every model has the fit's rows.

    Args:
        fit: the initial model.
        scope: the largest model, such as "~ .^2" or "~ x + z + g", or a dict of the "lower" and "upper"
            ones. By default these are the intercept and the fit's own formula.
        direction: "both", "backward" or "forward".
        k: the penalty for each parameter: 2 for AIC, `log(fit.nobs)` for BIC.

    Returns:
        The selected fit, whose `steps` attribute is the path to it.

    Examples:
        >>> from glmform import glm, step
        >>> data = {"y": [1, 3, 2, 6, 4, 9], "x": [1, 2, 3, 4, 5, 6], "z": [0, 1, 0, 1, 1, 0]}
        >>> step(glm("y ~ x + z", data, "poisson")).formula
        'y ~ x'
    """
    _validate_fit("step", fit)
    formula, path = select_terms(fit._context, scope, direction, k)
    if len(path) == 1:
        selected = copy.copy(fit)
    else:
        # An update adjusts the other arguments, but would remove a `- x` that selects rows.
        call = fit._call.build_updated_call(fit._estimate.encoding.formula, formula, {})
        selected = fit._from_call(replace(call, formula=formula))
    selected._steps = build_path_table(path, fit.formula, formula)
    return selected


def _validate_fit(function_name: str, value: object) -> None:
    if not isinstance(value, Fit):
        raise GLMError(
            f"{function_name}() takes fits from glm(), not {type(value).__name__}. "
            "Give each fit as a separate argument, and options by name."
        )
