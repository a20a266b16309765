"""Encode a formula, in memory or in partitions, and build its model matrix by a naive reference method."""

import json
import pickle
from functools import reduce

import msgspec
import numpy as np
import pandas as pd

from glmform.data.frames import as_frame
from glmform.data.sources import MemorySource, Source
from glmform.design.terms import Numeric
from glmform.formula import encode_formula, parse_formula
from glmform.serialization.encoding import deserialize_encoding, serialize_encoding
from glmform.serialization.schema import EncodingRecord
from glmform.serialization.values import decode_nonfinite, encode_nonfinite, report_corruption


class PartitionedSource(Source):
    """A source that caches nothing, records its passes, and pickles each function and result."""

    def __init__(self, tables, steps=(), passes=None):
        self.tables, self.steps, self.passes = tables, steps, [] if passes is None else passes

    def map(self, function):
        return PartitionedSource(self.tables, (*self.steps, function), self.passes)

    def flat_map(self, function):
        raise NotImplementedError

    def map_reduce(self, map_partition, merge):
        self.passes.append(map_partition)
        steps, merge = pickle.loads(pickle.dumps(((*self.steps, map_partition), merge)))
        results = [
            reduce(lambda partition, step: step(partition), steps, as_frame(table)) for table in self.tables
        ]
        return reduce(merge, pickle.loads(pickle.dumps(results)))


def encode_data(formula, data, threads=1, **options):
    frame = as_frame(data.tables[0] if isinstance(data, PartitionedSource) else data)
    source = data if isinstance(data, PartitionedSource) else MemorySource([frame], threads)
    return encode_formula(
        parse_formula(formula, frame.names, one_sided=True), source, names=frame.names, **options
    )


def collect_partitions(result):
    return (
        result.rows.partitions
        if result.rows.in_memory
        else result.rows.map_reduce(wrap_in_list, list.__add__)
    )


def wrap_in_list(partition):
    return [partition]


def build_rows_matrix(encoding, rows):
    columns = []
    for term in encoding.terms:
        product = [np.ones(rows.size)]
        for member in term:
            values = rows.values[member.variable]
            if not isinstance(member, Numeric):
                indicators = np.delete(
                    np.eye(member.levels), [] if member.omitted is None else member.omitted, 1
                )
                values = np.array(member.contrasts or indicators)[values].T
            product = [earlier * column for column in values for earlier in product]
        columns += product
    return pd.DataFrame(np.column_stack(columns), rows.index, list(encoding.column_names))


def build_model_matrix(formula, data, **options):
    result = encode_data(formula, data, **options)
    return pd.concat([build_rows_matrix(result.encoding, rows) for rows in collect_partitions(result)])


def build_new_matrix(encoding, data):
    return build_rows_matrix(encoding, encoding.encode_new_rows(as_frame(data)))


def dump_encoding(encoding):
    """Return the saved form of `encoding`, after a round trip through strict JSON."""
    entries = encode_nonfinite(msgspec.to_builtins(serialize_encoding(encoding)))
    return json.loads(json.dumps(entries, allow_nan=False))


def load_encoding(entries, context=None):
    entries = json.loads(json.dumps(entries), object_hook=decode_nonfinite)
    with report_corruption():
        return deserialize_encoding(msgspec.convert(entries, EncodingRecord), context or {})
