"""A model with absorbed effects on its rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from glmform.arrays import Array
from glmform.data.sources import Source, with_execution_context
from glmform.design import Numeric, build_model_matrix
from glmform.errors import DataError, GLMWarning, format_truncated_list
from glmform.families import Family
from glmform.formula import Encoding, Rows
from glmform.formula.structure import PLAIN_STRUCTURE
from glmform.models.absorbed.estimate import AbsorbedEstimate
from glmform.models.absorbed.optimizer import PanelOptimizer, Parameters
from glmform.models.absorbed.panel import Panel, gather_panel
from glmform.models.absorbed.results import AbsorbedFit, build_fit, mark_separated_columns
from glmform.models.absorbed.sample import RemovedCounts, RowFilter, select_sample
from glmform.models.estimate import Estimate
from glmform.models.fit_warnings import build_separation_warning
from glmform.models.glm import GLM
from glmform.models.groups import GroupIndex
from glmform.models.model import Model
from glmform.models.response import summarize_response
from glmform.models.shape import AlternatingOptimizer
from glmform.threads import limit_blas_threads


@dataclass(slots=True)
class AbsorbedModel(GLM):
    """The rows that remain without singletons and separated rows. Every refit keeps these rows."""

    indices: tuple[GroupIndex, ...]
    removed: RemovedCounts
    limits: Mapping[int, float]
    """The limit of each separated coefficient, by column."""
    cached_fit: AbsorbedFit | None = None
    """The fit that selected the rows, and later the result of `fit`."""

    @classmethod
    @with_execution_context
    @limit_blas_threads()
    def from_all_rows(cls, model: GLM) -> Self:
        """Select the rows. That takes a fit, because separation shows in its iterations."""
        encoding, family = model.encoding, model.build_initial_family()
        indices = tuple(
            GroupIndex.from_rows(grouping, model.rows) for grouping in encoding.structure.absorbed
        )
        _validate_discrete_levels(indices, encoding)
        sample = select_sample(gather_panel(model, indices), model.build_irls_problem(family))
        levels = sample.optimizer.panel.observed_levels
        if any(sample.removed) or not all(mask.all() for mask in levels):
            row_filter = RowFilter(indices, levels, encoding.terms, sample.separating_directions)
            model = model.with_encoding(encoding, model.rows.map(row_filter.select_rows))
            model.response_summary = summarize_response(model.positive_weight_blocks, model.family)
        fit = build_fit(model, sample.optimizer, indices, sample.removed)
        return cls.from_model(
            model, indices=indices, removed=sample.removed, limits=sample.limits, cached_fit=fit
        )

    def with_encoding(self, encoding: Encoding, rows: Source[Rows]) -> Self:
        model = GLM.with_encoding(self, encoding, rows)
        return model if encoding is self.encoding else replace(model, limits={}, cached_fit=None)

    def fit(self, start: Array | None = None) -> AbsorbedEstimate:
        if self.cached_fit is None or start is not None or self.family.estimates_shape:
            self.cached_fit = self._maximize_likelihood({}, start)
        return mark_separated_columns(self.cached_fit.estimate, self.limits)

    def fit_restricted(self, fixed: Mapping[int, float], start: Array | None) -> Estimate:
        return self._maximize_likelihood(fixed, start).estimate

    def compute_null_deviance(self, estimate: Estimate) -> float:
        return self._remove_effects().compute_null_deviance(estimate)

    def fit_null_model(self, estimate: Estimate) -> Estimate | None:
        return self._remove_effects().fit_null_model(estimate)

    def collect_warnings(self, estimate: Estimate) -> list[GLMWarning]:
        warnings = GLM.collect_warnings(
            self, replace(estimate, solution=replace(estimate.solution, separation=None))
        )
        if self.limits:
            names = [estimate.parameter_names[column] for column in sorted(self.limits)]
            warnings.append(
                build_separation_warning(
                    format_truncated_list(names),
                    f"with the absorbed effects {self.removed.separated:,} of the rows can be fitted "
                    "perfectly",
                    "The other estimates are those without these rows",
                )
            )
        return warnings

    def build_score_model(self, estimate: Estimate) -> Model:
        """Return the rows with demeaned regressors, whose scores are those of the profile likelihood."""
        if self.cached_fit is None or self.cached_fit.estimate.family != estimate.family:
            self.cached_fit = self._maximize_likelihood({}, None)
        encoding, column_count = self.encoding, len(self.encoding.column_names)
        demean = partial(_demean_rows, estimate, self.indices, self.cached_fit.projections)
        terms = ((Numeric(len(encoding.variables), column_count),),) * bool(column_count)
        return GLM.from_model(self).with_encoding(replace(encoding, terms=terms), self.rows.map(demean))

    def _remove_effects(self) -> GLM:
        formula = replace(self.encoding.formula, intercept=True)
        encoding = replace(self.encoding, formula=formula, structure=PLAIN_STRUCTURE).with_terms(())
        return GLM.from_model(self).with_encoding(encoding, self.rows)

    @with_execution_context
    @limit_blas_threads()
    def _maximize_likelihood(self, fixed: Mapping[int, float], start: Array | None) -> AbsorbedFit:
        """Fit with some coefficients `fixed`, whose columns become part of the offset and so are aliased."""
        panel, fits = _fix_coefficients(gather_panel(self, self.indices), fixed), [self.cached_fit]

        def fit_with_family(model: Model, family: Family, coef: Array | None) -> Estimate:
            optimizer = PanelOptimizer(
                panel, model.build_irls_problem(family), _build_start(panel, fits[0], coef, fixed)
            )
            optimizer.run_iterations(model.settings.max_iter)
            fits[0] = fit = build_fit(model, optimizer, self.indices, self.removed)
            fit.estimate.solution.coef[list(fixed)] = list(fixed.values())
            return fit.estimate

        if self.family.estimates_shape:
            estimate = AlternatingOptimizer(self, fit_with_family).maximize_jointly(None)
            if fits[0] is None or fits[0].estimate.family != estimate.family:
                fit_with_family(self, estimate.family, estimate.solution.coef)
        else:
            estimate = fit_with_family(self, self.family, start)
        assert isinstance(estimate, AbsorbedEstimate) and fits[0] is not None
        return AbsorbedFit(estimate, fits[0].projections)


def _validate_discrete_levels(indices: tuple[GroupIndex, ...], encoding: Encoding) -> None:
    for index in indices:
        for position, key_index in zip(index.grouping.variables, index.variable_keys, strict=True):
            label, keys = encoding.variables[position].label, key_index.keys
            is_date = label in encoding.column_types and encoding.column_types[label].kind == "date"
            if keys.dtype.kind == "f" and not is_date and (keys % 1).any():
                raise DataError(
                    f"{label} follows the bar, which lists factors to absorb, but has fractional values. "
                    f"Move it before the bar, or write factor({label}) if its values are labels. For pscl's "
                    f"model of excess zeros, use zero_inflation='~ {label}' or hurdle=."
                )


def _fix_coefficients(panel: Panel, fixed: Mapping[int, float]) -> Panel:
    if not fixed:
        return panel
    offset = np.array(list(fixed.values())) @ panel.regressors[list(fixed)]
    panel.regressors[list(fixed)] = 0
    return replace(panel, offset=offset if panel.offset is None else offset + panel.offset)


def _build_start(
    panel: Panel, previous: AbsorbedFit | None, coef: Array | None, fixed: Mapping[int, float]
) -> Parameters | None:
    """Move the previous effects with the coefficients, to first order."""
    if previous is None:
        return None
    previous_coef = previous.estimate.solution.coef
    coef = np.array(previous_coef if coef is None else coef)
    coef[list(fixed)] = list(fixed.values())
    effects = [
        levels.effects - projection @ (coef - previous_coef)
        for levels, projection in zip(previous.estimate.get_levels(), previous.projections, strict=True)
    ]
    return Parameters(coef, panel.compress_levels(effects))


def _demean_rows(
    estimate: Estimate, indices: tuple[GroupIndex, ...], projections: list[Array], rows: Rows
) -> Rows:
    """Append the demeaned regressors as a variable, and change the offset to keep the linear predictor."""
    assert isinstance(estimate, AbsorbedEstimate)
    columns = np.array(build_model_matrix(estimate.encoding.terms, rows.values, rows.size).T, order="C")
    offset = np.zeros(rows.size) if rows.offset is None else rows.offset.astype(float)
    for index, levels, projection in zip(indices, estimate.get_levels(), projections, strict=True):
        codes = index.compute_codes(rows.values).astype(np.intp)
        offset += (levels.effects + projection @ estimate.solution.coef).take(codes)
        for column, level_values in zip(columns, projection.T, strict=True):
            column -= level_values.take(codes)
    return replace(rows, values=[*rows.values, tuple(columns)], offset=offset)
