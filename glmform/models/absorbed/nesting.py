"""Whether a model with absorbed effects can give every linear predictor of a smaller model."""

from dataclasses import replace

import numpy as np

from glmform.design import Numeric, build_model_matrix
from glmform.formula import Rows
from glmform.linalg.indicator_gram import IndicatorGram, select_first_stage
from glmform.models.absorbed.estimate import AbsorbedEstimate, sum_effects
from glmform.models.absorbed.panel import gather_panel
from glmform.models.absorbed.regressors import WithinRegressors
from glmform.models.estimate import Estimate
from glmform.models.glm import GLM
from glmform.models.nesting import NotNestedError
from glmform.models.pairs import ModelPair


def validate_absorbed_span(pair: ModelPair, smaller: Estimate, larger: Estimate) -> None:
    """Raise a `NotNestedError` unless the larger model's regressors and effects explain the smaller one's.

    The columns to explain are its regressors, random effects of its factors, and the offsets' difference.
    """
    assert isinstance(larger, AbsorbedEstimate)
    indices = [x.index for x in smaller.get_levels()] if isinstance(smaller, AbsorbedEstimate) else []
    rng = np.random.default_rng(0)
    effects = [rng.standard_normal(index.level_count) for index in indices]

    def append_columns(rows: tuple[Rows, Rows]) -> Rows:
        own, other = rows
        first, second = (np.zeros(own.size) if x.offset is None else x.offset for x in rows)
        differences = np.where(np.isclose(first, second, rtol=1e-13, atol=0), 0.0, first - second)
        columns = [*build_model_matrix(pair.smaller.terms, own.values, own.size).T, differences]
        if indices:
            columns.append(sum_effects(effects, [index.compute_codes(own.values) for index in indices]))
        return replace(other, values=[*other.values, tuple(columns)])

    count = len(pair.smaller.column_names) + 1 + bool(indices)
    terms = (*pair.larger.terms, (Numeric(len(pair.larger.variables), count),))
    model = GLM.from_model(pair.model).with_encoding(
        replace(pair.larger, terms=terms), pair.rows.map(append_columns)
    )
    panel = gather_panel(model, [x.index for x in larger.get_levels()])
    regressors = WithinRegressors(panel.regressors, panel.indicators.width)
    regressors.demean(
        IndicatorGram(panel.indicators, np.ones(len(panel.y)), select_first_stage(panel.indicators))
    )
    if regressors.is_active[-count:].any():
        raise NotNestedError("the larger model does not span the other's columns, effects and offset.")
