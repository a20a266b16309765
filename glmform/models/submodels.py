"""Relate the design columns of two encodings by index, since two columns can share a name."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from glmform.arrays import Array
from glmform.design.terms import get_term_width
from glmform.formula import Encoding


def drop_term_columns(encoding: Encoding, labels: Collection[str]) -> Encoding:
    """Return a plain GLM's encoding without some terms. The others keep their coding, so it is a submodel."""
    formula, first = encoding.formula, int(encoding.formula.intercept)
    kept = [index for index, label in enumerate(formula.labels) if label not in labels]
    names, term_columns = list(encoding.column_names[:first]), {}
    for label in (formula.labels[index] for index in kept):
        columns = encoding.term_columns[label]
        term_columns[label] = range(len(names), len(names) + len(columns))
        names += encoding.column_names[columns.start : columns.stop]
    return replace(
        encoding,
        formula=replace(formula, terms=tuple(formula.terms[k] for k in kept), labels=tuple(term_columns)),
        terms=encoding.terms[:first] + tuple(encoding.terms[first + index] for index in kept),
        column_names=tuple(names),
        term_columns=term_columns,
    )


def match_columns(encoding: Encoding, reference: Encoding) -> Array:
    """Return, for each column of `encoding`, its index in `reference`, or -1.

    Two columns match if they have the same name within the same term, so that level "1" of the factor `x`
    is not taken for the variable `x1`.
    """
    reference_ranges = dict(_iterate_term_ranges(reference))
    indices = np.full(len(encoding.column_names), -1, dtype=np.intp)
    for key, columns in _iterate_term_ranges(encoding):
        candidates = reference_ranges.get(key, range(0))
        names = encoding.column_names[columns.start : columns.stop]
        reference_names = reference.column_names[candidates.start : candidates.stop]
        if names == reference_names:
            indices[columns.start : columns.stop] = np.arange(candidates.start, candidates.stop)
        elif len(index_by_name := dict(zip(reference_names, candidates, strict=True))) == len(candidates):
            indices[columns.start : columns.stop] = [index_by_name.get(name, -1) for name in names]
    return indices


def _iterate_term_ranges(encoding: Encoding) -> Iterator[tuple[tuple[str, bool], range]]:
    """Yield each term's key and columns. The key is a label, and whether that names a term of a formula."""
    labels = {columns.start: label for label, columns in encoding.term_columns.items() if columns}
    start = 0
    for term in encoding.terms:
        if width := get_term_width(term):
            yield (
                (labels.get(start, encoding.column_names[start]), start in labels),
                range(start, start + width),
            )
        start += width
