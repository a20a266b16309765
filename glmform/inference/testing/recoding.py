"""Refit a model with sum-to-zero contrasts, under which type III tests do not depend on reference levels."""

import math
from dataclasses import replace

import numpy as np

from glmform.errors import GLMError
from glmform.formula import Encoding, Variable
from glmform.formula.evaluation.contrasts import Contrast
from glmform.inference.testing.context import FitContext
from glmform.models.fitting import fit_with_family


def refit_with_sum_contrasts(fit: FitContext) -> FitContext:
    """Return an equivalent fit in which each factor's coding sums to zero wherever that affects a test."""
    estimate, variables = fit.estimate, _center_variables(fit.estimate.encoding)
    if variables == estimate.encoding.variables:
        return fit
    encoding = replace(estimate.encoding, variables=variables)
    model = replace(fit.get_model(), encoding=encoding).with_terms(encoding.formula.terms)
    refit = fit_with_family(model, estimate.family) if estimate.has_capability("plain_glm") else model.fit()
    # The REML criterion changes with the parametrization of the fixed effects.
    is_same_deviance = estimate.is_reml or math.isclose(
        estimate.deviance, refit.deviance, rel_tol=1e-6, abs_tol=1e-9
    )
    if estimate.converged and refit.converged and not (is_same_deviance and estimate.rank == refit.rank):
        raise GLMError(
            "This model changes with the contrasts, because an interaction lacks some of its margins, so it "
            "has no type III tests. Add the lower-order terms, or use type=2."
        )
    return fit.build_refit_context(model, refit)


def _center_variables(encoding: Encoding) -> tuple[Variable, ...]:
    """A factor's coding affects the test of another term only in an interaction, or without an intercept."""
    main = encoding.formula
    affected = {
        index
        for formula in (main, *(predictor.build_formula(main) for predictor in encoding.structure.predictors))
        for term in formula.terms
        if len(term) > 1 or not formula.intercept
        for index in term
    }
    return tuple(
        _center_contrasts(variable) if index in affected else variable
        for index, variable in enumerate(encoding.variables)
    )


def _center_contrasts(variable: Variable) -> Variable:
    if variable.levels is None or variable.contrast.scheme in ("sum", "helmert", "poly"):
        return variable
    if variable.contrast.count_columns(len(variable.levels)) >= len(variable.levels) - 1:
        return variable._replace(contrast=Contrast("sum"))
    # Fewer contrasts than that define a smaller model than the factor does, so they are only centred.
    matrix = np.array(variable.contrast.encode_factor(0, variable.label, variable.levels)[0].contrasts)
    return variable._replace(contrast=Contrast("matrix", matrix=tuple(map(tuple, matrix - matrix.mean(0)))))
