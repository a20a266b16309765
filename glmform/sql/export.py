"""`Fit.to_sql`: the expression that equals `predict`."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError, format_suggestion, format_truncated_list, validate_choice
from glmform.formula.evaluation.levels import find_levels
from glmform.inference.effects.source_rows import get_source_column_names
from glmform.inference.group_effects import list_group_effects
from glmform.inference.prediction.means import DOMAIN_TOLERANCE
from glmform.linalg import ZERO_TOLERANCE
from glmform.models import Estimate
from glmform.models.absorbed.estimate import ESTIMABILITY_TOLERANCE, AbsorbedEstimate
from glmform.models.multi_predictor import MultiPredictorEstimate
from glmform.sql.dialects import DIALECTS, Dialect
from glmform.sql.means import build_mean
from glmform.sql.nodes import Sql, add_all, build_case
from glmform.sql.predictors import PredictorTranslator, name_errors

MIN_SEPARATION_CHANGE = 1 - 1e-6


def export_sql(
    estimate: Estimate, dialect_name: str, type: str, outcome: object, random_effects: bool
) -> str:
    """Return the text of `Fit.to_sql`."""
    validate_choice(
        "dialect", dialect_name.lower() if isinstance(dialect_name, str) else dialect_name, list(DIALECTS)
    )
    validate_choice("type", type, ("response", "link"))
    validate_choice("random_effects", random_effects, (True, False))
    if not random_effects and not estimate.group_columns:
        raise GLMError("random_effects=False has no effect, because the model has no random effects.")
    dialect, distribution = DIALECTS[dialect_name.lower()](), estimate.distribution
    _validate_column_names(dialect, estimate)
    index = _find_outcome(distribution.predictor_labels if type == "link" else distribution.outcomes, outcome)
    with name_errors("the model"):
        eta = _build_predictors(dialect, estimate, random_effects)
        if type == "link":
            return dialect.format_expression(eta[index])
        # A model that has no mean, such as a conditional logit, raises its own explanation.
        distribution.compute_means(np.empty((len(eta), 0)))
        eta[0] = _restrict_to_domain(dialect, eta[0], *estimate.eta_range)
        return dialect.format_expression(build_mean(dialect, distribution, eta, index))


def _validate_column_names(dialect: Dialect, estimate: Estimate) -> None:
    names = {*get_source_column_names(estimate.encoding), *estimate.group_columns}
    counts = Counter(name.lower() for name in names)
    if not dialect.is_case_sensitive and (clashes := sorted(n for n in names if counts[n.lower()] > 1)):
        raise GLMError(
            f"{dialect.name} ignores letter case in column names, so it cannot distinguish "
            f"{format_truncated_list(map(repr, clashes))}. Rename one, and refit."
        )


def _find_outcome(labels: tuple[str, ...] | None, outcome: object) -> int:
    if labels is None:
        if outcome is not None:
            raise GLMError("outcome has no effect here, because predict() gives one value for each row.")
        return 0
    index = -1 if outcome is None else find_levels([outcome], labels)[0]
    if index < 0:
        raise GLMError(
            f"One SQL expression gives one category. outcome must be one of "
            f"{format_truncated_list(map(repr, labels), most=12)}, not {outcome!r}."
            + format_suggestion(outcome, labels)
        )
    return index


def _build_predictors(dialect: Dialect, estimate: Estimate, random_effects: bool) -> list[Sql]:
    translator, parameters = PredictorTranslator(dialect, estimate.encoding), estimate.parameters
    predictors = []
    for k, coefficients in enumerate(parameters.coefficient_matrix.T):
        terms = translator.build_terms(
            coefficients, (parameters.column_indices[k] >= 0) | (coefficients != 0)
        )
        if k == 0:
            terms += translator.build_offsets()
            for effects in list_group_effects(estimate) if random_effects else ():
                terms += translator.build_group_effects(effects)
        if isinstance(estimate, AbsorbedEstimate):
            terms += _build_absorbed_limits(translator, estimate) if random_effects else []
        else:
            terms += _build_limits(dialect, translator, estimate, k)
        predictors.append(add_all(terms).cast("DOUBLE"))
    if estimate.encoding.structure.predictors:  # As in predict(), a row needs every formula's variables.
        predictors[0] = add_all([predictors[0], *(0 * eta for eta in predictors[1:])])
    return predictors


def _build_limits(dialect: Dialect, translator: PredictorTranslator, estimate: Estimate, k: int) -> list[Sql]:
    """Return addends that are 0 in an estimable row, infinite in a separated one, and otherwise NULL."""
    limits, separation = [], estimate.separation

    def is_orthogonal(sketch: Array) -> Sql:
        direction = estimate.parameters.gather_columns(sketch[:, 0], k)
        tolerance = ZERO_TOLERANCE * translator.build_projection(direction, absolute=True)
        return abs(translator.build_projection(direction)) <= tolerance

    for sketch in estimate.null_space_sketches:
        branches: list[tuple[Sql, Sql | float]] = [(is_orthogonal(sketch), 0)]
        if separation is not None and sketch is separation.probes:
            if isinstance(estimate, MultiPredictorEstimate):
                continue  # Its parameters lie so far along the separating direction that they give the limit.
            change = translator.build_projection(estimate.parameters.gather_columns(separation.direction, k))
            branches += [
                (sign * change > MIN_SEPARATION_CHANGE, dialect.build_infinity(sign)) for sign in (1, -1)
            ]
        limits.append(build_case(branches))
    return limits


def _build_absorbed_limits(translator: PredictorTranslator, estimate: AbsorbedEstimate) -> list[Sql]:
    """Return an addend that is NULL where the fitted rows do not connect a row's levels and regressors."""
    direction, null_effects = estimate.null_coefficients, [x.null_effects for x in estimate.get_levels()]
    spread = sum(np.nanmax(values) - np.nanmin(values) for values in null_effects)
    if spread < ESTIMABILITY_TOLERANCE and not direction.any():
        return []
    products = [translator.build_projection(direction)]
    for effects, values in zip(list_group_effects(estimate), null_effects, strict=True):
        products += translator.build_group_effects(replace(effects, values=values[None]))
    tolerance = ESTIMABILITY_TOLERANCE * (1 + translator.build_projection(direction, absolute=True))
    return [build_case([(abs(add_all(products)) <= tolerance, 0)])]


def _restrict_to_domain(dialect: Dialect, eta: Sql, lower: float, upper: float) -> Sql:
    """Return NULL where the predictor gives no valid mean, unless it misses a bound by rounding error."""
    if math.isinf(lower) and math.isinf(upper):
        return eta
    inside = dialect.mask_outside(eta, lower - DOMAIN_TOLERANCE, upper + DOMAIN_TOLERANCE)
    return dialect.clip_values(inside, lower, upper)
