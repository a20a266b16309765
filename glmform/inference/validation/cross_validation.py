"""K-fold cross-validation, in which knots, levels, penalties and all else are learnt on each training set."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.data.sources.opening import Data
from glmform.errors import DataError, GLMError, GLMWarning
from glmform.formula import Encoding, Grouping, Rows
from glmform.formula.bound_expressions import collect_column_names
from glmform.inference.validation.rows import NoUsableRowsError, RowOptions, open_sample, select_argument_rows
from glmform.inference.validation.scores import Scores, compute_scores, fit_baseline
from glmform.models import GLM, Estimate, Settings
from glmform.models.call import Call
from glmform.models.dispatch import build_call_model
from glmform.models.folds import Folds, GroupFolds, build_folds, validate_fold_options
from glmform.models.glm import build_unvalidated_model
from glmform.models.survey import SurveyDesign

_FOLD_ARGUMENT = "cross-validation column"


class FoldResult(NamedTuple):
    """One held-out fold. `scores` is None if the training fit can predict none of its rows."""

    label: Hashable
    scores: Scores | None
    omitted_count: int
    unseen_levels: dict[str, list[str]]
    warnings: list[GLMWarning]


class _Split(NamedTuple):
    """The training or the held-out rows of one fold."""

    folds: Folds
    fold: int
    is_held_out: bool

    def find_frame_indices(self, rows: Rows) -> Array:
        folds = self.folds.compute_folds(rows)
        indices = np.flatnonzero((folds >= 0) & ((folds == self.fold) == self.is_held_out))
        return indices if rows.kept is None else np.flatnonzero(rows.kept)[indices]

    def select_frame(self, rows: Rows) -> Frame:
        return rows.frame.select_rows(self.find_frame_indices(rows))


def iter_fold_results(
    call: Call, estimate: Estimate, folds: int | str, seed: int, groups: str | None
) -> Iterator[FoldResult]:
    """Refit `call` without each fold, and score that fold."""
    estimate.distribution.require_means("cross_validate()")
    model, assignment = _assign_folds(call, estimate, folds, seed, groups)
    labels: list[Hashable] = list(range(1, assignment.fold_count + 1))
    if isinstance(folds, str) and isinstance(assignment, GroupFolds):
        labels = assignment.groups.build_labels(model.encoding)[assignment.group_folds >= 0].tolist()
    # Only the estimates are scored, so a training set need not keep two sampling units in each stratum.
    design = call.design and SurveyDesign(call.design.weights)
    call = replace(call, subset=None, start=None, design=design)
    for fold, label in enumerate(labels):
        training, held_out = (_select_rows(call, model, _Split(assignment, fold, b)) for b in (False, True))
        try:
            yield _score_fold(label, training, held_out, estimate.encoding)
        except GLMError as error:
            raise GLMError(f"Cross-validation failed in fold {label}: {error}") from error


def _assign_folds(
    call: Call, estimate: Estimate, folds: int | str, seed: int, groups: str | None
) -> tuple[GLM, Folds]:
    """Return the fit's rows and their folds. By default a GEE's or a survey's clusters stay whole."""
    validate_fold_options(2 if isinstance(folds, str) else folds, seed)
    if not isinstance(groups, str | None):
        raise GLMError(f"groups must be a column's name, not {type(groups).__name__}.")
    if isinstance(folds, str) and groups is not None:
        raise GLMError("groups needs a number of folds, but folds is a column whose values are the folds.")
    column = folds if isinstance(folds, str) else groups
    encoded = call.encode(arguments={} if column is None else {_FOLD_ARGUMENT: column})
    if column is not None and (count := encoded.missing - call.encode().missing):
        raise DataError(f"{column} is missing in {count:,} of the fitted rows, which then belong to no fold.")
    model = build_unvalidated_model(encoded, estimate.family, estimate.link, Settings())
    strata, cluster, given = map(
        encoded.encoding.structure.get_argument, ("strata", "cluster", _FOLD_ARGUMENT)
    )
    if given is not None:
        cluster = Grouping(str(column), given.variables)
    elif strata and cluster:
        cluster = Grouping(cluster.label, strata.variables + cluster.variables)
    if isinstance(folds, str):
        return model, build_folds(model, cast(Grouping, cluster))
    return model, build_folds(model, folds, seed, cluster)


def _select_rows(call: Call, model: GLM, split: _Split) -> Call:
    """Return `call` on the rows of `split`, with the arrays among its arguments restricted to them."""
    data = Data(call.data.names, model.rows.map(split.select_frame))
    if not model.rows.in_memory:
        return replace(call, data=data)
    ((frame, indices),) = model.rows.collect_results(
        lambda rows: (rows.frame, split.find_frame_indices(rows))
    )
    select = partial(select_argument_rows, frame=frame, indices=indices)
    arguments: dict[str, Any] = {
        name: select(getattr(call, name), name) for name in ("offset", "weights", "frequencies")
    }
    names = _get_context_columns(model.encoding)
    context = {name: select(v, name) if name in names else v for name, v in (call.context or {}).items()}
    return replace(call, data=data, context=context, **arguments)


def _get_context_columns(encoding: Encoding) -> list[str]:
    return [name for name in collect_column_names(encoding.parts) if name not in encoding.column_types]


def _score_fold(label: Hashable, training: Call, held_out: Call, full_encoding: Encoding) -> FoldResult:
    encoded = training.encode()
    model = build_call_model(training, encoded)
    estimate = model.fit(None)
    warnings, unseen_levels = model.collect_warnings(estimate), _find_unseen_levels(full_encoding, estimate)
    columns = {k: v for k, v in (held_out.context or {}).items() if k in _get_context_columns(full_encoding)}
    data = Data(held_out.data.names, held_out.data.frames.map(lambda frame: frame.with_columns(columns)))
    arrays = {
        name: value
        for name in ("offset", "weights", "frequencies")
        if not isinstance(value := getattr(held_out, name), str)
    }
    try:
        sample = open_sample(
            estimate, training, lambda: model, data, cast(RowOptions, arrays | {"unseen": "omit"})
        )
        scores = compute_scores(sample, fit_baseline(model, estimate), 0.95)
    except NoUsableRowsError:
        row_count = sum(data.frames.collect_results(len, ordered=False))
        return FoldResult(label, None, row_count, unseen_levels, warnings)
    omitted_count = scores.omitted_count + sample.missing_count
    return FoldResult(label, scores, omitted_count, unseen_levels if omitted_count else {}, warnings)


def _find_unseen_levels(full_encoding: Encoding, estimate: Estimate) -> dict[str, list[str]]:
    """Return the levels of the terms' and the absorbed factors that a training set lacks."""
    training_levels = {variable.label: set(variable.levels or ()) for variable in estimate.encoding.variables}
    indices = [member.variable for term in full_encoding.terms for member in term]
    indices += [index for grouping in full_encoding.structure.absorbed for index in grouping.variables]
    variables = [full_encoding.variables[index] for index in indices]
    unseen = {v.label: [x for x in v.levels or () if x not in training_levels[v.label]] for v in variables}
    return {label: levels for label, levels in unseen.items() if levels}
