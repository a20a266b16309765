"""The rows of `compare`: coefficients aligned across models, and what describes each model's structure."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError, format_suggestion, format_truncated_list
from glmform.models import Estimate
from glmform.models.absorbed.estimate import AbsorbedEstimate
from glmform.models.additive import AdditiveEstimate
from glmform.models.mixed import MixedEstimate
from glmform.report.side_by_side import STATISTICS, CoefficientRow, Measure

MODEL_BASED = "model-based"


class _CoefficientKey(NamedTuple):
    """A name is not unique: level 1 of `q` and the column `q1` share one."""

    term: str
    name: str
    occurrence: int


def align_coefficients(estimates: Sequence[Estimate], tables: Sequence[Array]) -> list[CoefficientRow]:
    """Return a row for each distinct coefficient. Each of `tables` is parameters by `STATISTICS`."""
    keys_by_model = [list(_iter_keys(estimate)) for estimate in estimates]
    indices = {
        key: index for index, key in enumerate(dict.fromkeys(k for keys in keys_by_model for k in keys))
    }
    values = np.full((len(indices), len(estimates), len(STATISTICS)), np.nan)
    is_present = np.zeros(values.shape[:2], dtype=bool)
    for model, (keys, table) in enumerate(zip(keys_by_model, tables, strict=True)):
        rows = [indices[key] for key in keys]
        values[rows, model], is_present[rows, model] = table, True
    name_counts = Counter(key.name for key in indices)
    return [
        CoefficientRow(
            _format_key(key, name_counts[key.name] > 1), key.term, values[index], is_present[index]
        )
        for key, index in indices.items()
    ]


def _iter_keys(estimate: Estimate) -> Iterator[_CoefficientKey]:
    parameters, occurrences = estimate.parameters, Counter[tuple[str, str]]()
    terms = {index: label for label, indices in parameters.term_indices.items() for index in indices.tolist()}
    for index, name in enumerate(parameters.names):
        occurrences[pair := (terms.get(index, ""), name)] += 1
        yield _CoefficientKey(*pair, occurrences[pair])


def _format_key(key: _CoefficientKey, is_ambiguous: bool) -> str:
    term = f" [{key.term}]" if is_ambiguous and key.term not in ("", key.name) else ""
    return key.name + term + f" #{key.occurrence}" * (key.occurrence > 1)


def select_coefficients(
    rows: Sequence[CoefficientRow], keep: Sequence[object] | None, estimates: Sequence[Estimate]
) -> list[CoefficientRow]:
    """Return the coefficients and terms in `keep`, in its order. By default, all but those of smooths."""
    if keep is None:
        smooth_terms = {
            label
            for encoding in (estimate.encoding for estimate in estimates)
            for label, columns in encoding.term_columns.items()
            if any(smooth.columns[0] in columns for smooth in encoding.smooths)
        }
        return [row for row in rows if row.term not in smooth_terms]
    indices: dict[str, list[int]] = {}
    for index, row in enumerate(rows):
        indices.setdefault(row.term, []).append(index)
    by_compact_term = {"".join(term.split()): own for term, own in indices.items() if term}
    by_label = {row.label: [index] for index, row in enumerate(rows)}
    selected: list[int] = []
    for name in map(str, keep):
        if (matches := by_label.get(name) or by_compact_term.get("".join(name.split()))) is None:
            terms = list(dict.fromkeys(row.term or row.label for row in rows))
            raise GLMError(
                f"keep names {name!r}, which is neither a coefficient nor a term of these models."
                f"{format_suggestion(name, [*terms, *list(by_label)[:1000]])} "
                f"The terms are {format_truncated_list(terms, most=12)}."
            )
        selected += matches
    return [rows[index] for index in dict.fromkeys(selected)]


def validate_labels(labels: object, known: Sequence[str]) -> dict[str, str]:
    """Return the `labels` argument as a dict of strings, or raise unless each key is a `known` row."""
    if not isinstance(labels, Mapping):
        raise GLMError(
            f"labels must be a dict from row names to labels, as in {{'x': 'Age'}}, not {labels!r}."
        )
    if unknown := sorted(map(str, set(labels).difference(known))):
        raise GLMError(
            f"labels names {unknown[0]!r}, which is not a row of the table."
            f"{format_suggestion(unknown[0], known[:1000])} "
            f"The rows are {format_truncated_list(known, most=12)}."
        )
    return {name: str(label) for name, label in labels.items()}


def collect_structure_measures(estimates: Sequence[Estimate]) -> list[Measure]:
    """Return a row for each smooth, random effect and absorbed factor of any of the models."""
    by_model = [{measure.label: measure for measure in _iter_structure(estimate)} for estimate in estimates]
    styles = {label: measure.style for own in by_model for label, measure in own.items()}
    return [
        Measure(
            label,
            [
                own[label].values[0] if label in own else 0 if style == "indicator" else np.nan
                for own in by_model
            ],
            style,
        )
        for label, style in styles.items()
    ]


def _iter_structure(estimate: Estimate) -> Iterator[Measure]:
    if isinstance(estimate, AdditiveEstimate):
        for smooth, indices in zip(estimate.encoding.smooths, estimate.smooth_indices, strict=True):
            yield Measure(f"EDF: {smooth.label}", [estimate.edf[indices].sum()], "parameter")
    if isinstance(estimate, AbsorbedEstimate):
        for grouping, count in zip(estimate.encoding.structure.absorbed, estimate.level_counts, strict=True):
            yield Measure(f"Absorbed: {grouping.label}", [count], "indicator")
    if isinstance(estimate, MixedEstimate) and estimate.factors:
        for factor, design in zip(estimate.factors, estimate.designs, strict=True):
            for name, variance in zip(design.names, factor.covariance.diagonal(), strict=True):
                yield Measure(f"SD: {name} | {factor.factor.label}", [np.sqrt(variance)], "parameter")
            yield Measure(f"Groups: {factor.factor.label}", [factor.factor.level_count], "count")
        if estimate.family.name == "gaussian" and estimate.parameters.predictor_count == 1:
            yield Measure("SD: residual", [np.sqrt(estimate.dispersion)], "parameter")


def describe_standard_errors(estimate: Estimate) -> str:
    """Return the kind of standard error that a fit reports."""
    if not estimate.has_capability("covariance"):
        return "none"
    return "design-based" if estimate.has_sampling_weights else estimate.robust or MODEL_BASED
