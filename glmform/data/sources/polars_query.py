"""A Polars LazyFrame, executed by Polars' streaming engine."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

import polars as pl

from glmform.data.frames import Frame, as_frame
from glmform.data.sources.checksums import FLOAT32_TOLERANCE, FLOAT64_TOLERANCE
from glmform.data.sources.stream import Batch, StreamedTable, choose_batch_size
from glmform.data.sources.table import RowFunction
from glmform.errors import DataError

_LOCATION = "the LazyFrame"
# The tags of the nodes in a serialized plan that contain rows. Polars has no public API to inspect a plan.
_EMBEDDED_DATA_TAGS = (b"DataFrameScan", b"PythonScan", b"Buffers", b"Series")


class PolarsQuery(StreamedTable[pl.DataFrame]):
    """A query, which is executed again in each pass that has no cache."""

    def __init__(self, query: pl.LazyFrame) -> None:
        self.query = query
        with _translate_errors():
            schema = query.collect_schema()
        tolerances = {
            name: FLOAT64_TOLERANCE if dtype == pl.Float64 else FLOAT32_TOLERANCE
            for name, dtype in schema.items()
            if dtype.is_float()
        }
        super().__init__(schema.names(), tolerances)

    def iter_batches(self, columns: tuple[str, ...], threads: int) -> Generator[Batch[pl.DataFrame]]:
        query, first_row = self._select_columns(columns), 0
        with _translate_errors():
            for table in query.collect_batches(chunk_size=choose_batch_size(columns), engine="streaming"):
                yield Batch(table, first_row, _LOCATION)
                first_row += len(table)
            if not first_row:
                yield Batch(query.clear().collect(), 0, _LOCATION)

    def convert_batch(self, batch: Batch[pl.DataFrame]) -> Frame:
        return as_frame(batch.table, batch.first_row).select_columns(batch.table.columns)

    def build_lazy_result(
        self, function: RowFunction, columns: tuple[str, ...], labels: list[str]
    ) -> pl.LazyFrame:
        schema = dict.fromkeys(labels, pl.Float64)
        return self._select_columns(columns).map_batches(
            lambda table: pl.DataFrame(dict(zip(labels, function(as_frame(table)).T, strict=True)), schema),
            schema=schema,
            streamable=True,
            predicate_pushdown=False,
            projection_pushdown=False,
            slice_pushdown=True,
        )

    def measure_embedded_bytes(self, columns: tuple[str, ...]) -> int | None:
        try:
            plan = self.query.serialize()
        except pl.exceptions.PolarsError:  # The query cannot be pickled, but its rows can.
            return 0
        return len(plan) if any(tag in plan for tag in _EMBEDDED_DATA_TAGS) else None

    def collect_frame(self, columns: tuple[str, ...]) -> Frame:
        return as_frame(self._select_columns(self.resolve_columns(columns)).collect())

    def _select_columns(self, columns: tuple[str, ...]) -> pl.LazyFrame:
        # Select by index, because Polars treats a name such as "^a.*$" or "*" as a pattern.
        return self.query.select(pl.nth([self.names.index(name) for name in columns]))


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"Polars could not run the query: {str(error).rstrip('.')}. To find a faulty Parquet file, "
            "pass the files' path or pattern as data instead of the query."
        ) from error
