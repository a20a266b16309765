"""Convert between a fitted model and its `ModelRecord`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families import Family
from glmform.inference.effects.grid import ReferenceGrid
from glmform.links import Link
from glmform.models import Estimate
from glmform.optimize import Covariance, Iteration, Separation, Solution
from glmform.serialization import schema
from glmform.serialization.encoding import deserialize_encoding, serialize_encoding
from glmform.serialization.files import validate_file_size
from glmform.serialization.grid import deserialize_grid, serialize_grid
from glmform.serialization.state import (
    MODEL_CLASSES,
    deserialize_component,
    deserialize_fields,
    get_saved_class_name,
    serialize_component,
    serialize_fields,
)
from glmform.serialization.values import report_corruption, require_valid, to_array, to_indices

# An estimate that rejects an oversized model before it is formatted. Half of a triangular root is "0.0".
_MIN_BYTES_PER_NUMBER = 10

# The fields that the schema names. Every other field goes to `state` or `solution_state`.
_ESTIMATE_FIELDS = (
    *("encoding", "family", "link", "solution", "nobs", "eta_range", "dispersion", "covariance"),
    *("firth", "robust", "shape_se"),
)
_SOLUTION_FIELDS = (
    *("coef", "aliased", "rank", "deviance", "pearson", "penalty", "covariance", "converged", "history"),
    *("null_space_sketch", "separation", "on_boundary"),
)


class SavedModel(NamedTuple):
    """An estimate, with the quantities that its summary and predictions otherwise compute from the rows."""

    estimate: Estimate
    call: str
    missing: int
    warnings: tuple[str, ...]
    null_deviance: float
    loglik: float
    column_means: Array
    grid: ReferenceGrid | None


def serialize_model(saved: SavedModel) -> schema.ModelRecord:
    """Return the record of a model."""
    estimate, solution = saved.estimate, saved.estimate.solution
    model_class = get_saved_class_name(estimate)
    validate_file_size(_MIN_BYTES_PER_NUMBER * estimate.covariance.root.size)
    is_derived = estimate.robust or model_class == "glm" or _is_scaled_inverse_information(estimate)
    solution_fields: tuple[str, ...] = _SOLUTION_FIELDS
    if solution.rank != np.count_nonzero(~solution.aliased):  # As when parameters are fixed or penalised.
        solution_fields = tuple(name for name in solution_fields if name != "rank")
    return schema.ModelRecord(
        call=saved.call,
        encoding=serialize_encoding(estimate.encoding),
        family=serialize_component(estimate.family),
        link=serialize_component(estimate.link),
        method="firth" if estimate.firth else "ml",
        columns=_serialize_columns(estimate, saved.column_means),
        covariance=_serialize_covariance(solution.covariance),
        robust=_serialize_covariance(estimate.covariance, estimate.robust) if estimate.robust else None,
        separation=_serialize_separation(solution.separation) if solution.separation else None,
        statistics=_serialize_statistics(saved),
        iterations=schema.IterationsRecord(solution.converged, np.array(solution.history, float).tolist()),
        boundary=schema.BoundaryRecord(solution.on_boundary, np.array(estimate.eta_range, float).tolist()),
        predictors=serialize_grid(saved.grid) if saved.grid else None,
        warnings=saved.warnings,
        state=serialize_fields(estimate, _ESTIMATE_FIELDS),
        solution_state=serialize_fields(solution, solution_fields),
        model_class=model_class,
        parameter_covariance=None if is_derived else _serialize_covariance(estimate.covariance),
    )


def deserialize_model(record: schema.ModelRecord, context: Mapping[str, Any]) -> SavedModel:
    """Rebuild and validate a model. The user's functions, family and link come from `context`."""
    if record.model_class not in MODEL_CLASSES:
        raise GLMError(
            f"The saved model has the class {record.model_class!r:.100}, which this release does not know. "
            "Upgrade glmform."
        )
    with report_corruption():
        estimate, statistics = _deserialize_estimate(record, context), record.statistics
        saved = SavedModel(
            estimate=estimate,
            call=record.call,
            missing=statistics.missing,
            warnings=record.warnings,
            null_deviance=statistics.null_deviance,
            loglik=statistics.loglik,
            column_means=to_array(record.columns.means, "means", len(estimate.encoding.column_names)),
            grid=deserialize_grid(record.predictors, estimate.encoding) if record.predictors else None,
        )
    if (record.family.custom or record.link.custom) and estimate.distribution.outcomes is None:
        _validate_custom_parameters(estimate)
    return saved


def _is_scaled_inverse_information(estimate: Estimate) -> bool:
    actual, expected = estimate.covariance, estimate.solution.covariance.scale_by(estimate.dispersion)
    return np.array_equal(actual.root, expected.root) and np.array_equal(actual.diagonal, expected.diagonal)


def _serialize_columns(estimate: Estimate, column_means: Array) -> schema.ColumnsRecord:
    solution = estimate.solution
    return schema.ColumnsRecord(
        names=estimate.parameter_names,
        coefficients=solution.coef.tolist(),
        means=column_means.tolist(),
        aliased=np.flatnonzero(solution.aliased).tolist(),
        alias_probes=None if solution.null_space_sketch is None else solution.null_space_sketch.tolist(),
    )


def _serialize_statistics(saved: SavedModel) -> schema.StatisticsRecord:
    estimate, solution = saved.estimate, saved.estimate.solution
    return schema.StatisticsRecord(
        nobs=int(estimate.nobs),
        missing=int(saved.missing),
        deviance=float(solution.deviance),
        null_deviance=float(saved.null_deviance),
        pearson=float(solution.pearson),
        penalty=float(solution.penalty),
        loglik=float(saved.loglik),
        dispersion=float(estimate.dispersion),
        shape_se=float(estimate.shape_se),
    )


def _serialize_covariance(covariance: Covariance, name: str | None = None) -> schema.CovarianceRecord:
    root, diagonal = covariance.root.tolist(), covariance.diagonal.tolist()
    return schema.CovarianceRecord(root, diagonal, covariance.subtracted, name)


def _deserialize_covariance(record: schema.CovarianceRecord, width: int | None) -> Covariance:
    root = to_array(record.root, "root", width, None)
    require_valid(record.subtracted <= root.shape[1], "subtracted exceeds the number of columns of root")
    return Covariance(root, to_array(record.diagonal, "diagonal", len(root)), record.subtracted)


def _serialize_separation(separation: Separation) -> schema.SeparationRecord:
    return schema.SeparationRecord(
        columns=separation.columns.tolist(),
        limits=separation.limits.tolist(),
        probes=separation.probes.tolist(),
        direction=separation.direction.tolist(),
        rows=separation.rows,
    )


def _deserialize_separation(record: schema.SeparationRecord, width: int) -> Separation:
    return Separation(
        to_indices(record.columns, "separation.columns", width),
        to_array(record.limits, "limits", len(record.columns)),
        to_array(record.probes, "probes", width, None),
        to_array(record.direction, "direction", width),
        record.rows,
    )


def _deserialize_estimate(record: schema.ModelRecord, context: Mapping[str, Any]) -> Estimate:
    cls, statistics = MODEL_CLASSES[record.model_class], record.statistics
    covariance_width = len(record.columns.names) if "covariance" in cls.capabilities else None
    encoding = deserialize_encoding(record.encoding, context)
    solution = _deserialize_solution(record, covariance_width, context)
    require_valid(encoding.response, "the response is missing")
    require_valid(not statistics.dispersion < 0, "dispersion is negative")
    require_valid(statistics.nobs >= max(solution.rank if cls is Estimate else 0, 1), "nobs is too small")
    require_valid(record.robust is None or record.robust.name, "the robust covariance has no name")
    if explicit_covariance := record.robust or record.parameter_covariance:
        covariance = _deserialize_covariance(explicit_covariance, covariance_width)
    else:
        covariance = solution.covariance.scale_by(statistics.dispersion)
    estimate = cls(
        encoding=encoding,
        family=deserialize_component(record.family, Family, context),
        link=deserialize_component(record.link, Link, context),
        solution=solution,
        nobs=statistics.nobs,
        eta_range=record.boundary.link_range,
        dispersion=statistics.dispersion,
        covariance=covariance,
        firth=record.method == "firth",
        robust=record.robust.name if record.robust else None,
        shape_se=statistics.shape_se,
        **deserialize_fields(cls, record.state, context),
    )
    has_shape = not estimate.family.estimates_shape or bool(estimate.encoding.structure.predictors)
    require_valid(has_shape, "the family lacks its auxiliary parameter")
    require_valid(estimate.parameter_names == record.columns.names, "names do not match the formula")
    return estimate


def _deserialize_solution(
    record: schema.ModelRecord, covariance_width: int | None, context: Mapping[str, Any]
) -> Solution:
    columns, statistics, width = record.columns, record.statistics, len(record.columns.names)
    coef = to_array(columns.coefficients, "coefficients", width)
    require_valid(np.isfinite(coef).all(), "coefficients are not finite")
    covariance = _deserialize_covariance(record.covariance, covariance_width)
    require_valid(not (covariance.subtracted or (covariance.diagonal < 0).any()), "covariance is indefinite")
    sketch = columns.alias_probes
    other_fields = deserialize_fields(Solution, record.solution_state, context)
    other_fields.setdefault("rank", width - len(columns.aliased))
    return Solution(
        coef=coef,
        aliased=np.isin(np.arange(width), to_indices(columns.aliased, "aliased", width)),
        deviance=statistics.deviance,
        pearson=statistics.pearson,
        penalty=statistics.penalty,
        covariance=covariance,
        converged=record.iterations.converged,
        history=[Iteration(*row) for row in record.iterations.history],
        null_space_sketch=None if sketch is None else to_array(sketch, "alias_probes", width, None),
        separation=_deserialize_separation(record.separation, width) if record.separation else None,
        on_boundary=record.boundary.reached,
        **other_fields,
    )


def _validate_custom_parameters(estimate: Estimate) -> None:
    """Evaluate a user's family and link once, because their saved attributes are set without validation."""
    try:
        with np.errstate(all="ignore"):
            estimate.family.variance(estimate.link.inverse(np.ones(1)))
    except (ArithmeticError, AttributeError, TypeError) as error:
        raise GLMError(
            "The saved model is damaged, or context has another class than the fit had: its family or link "
            f"does not work with the saved parameters ({error})."
        ) from error
