"""Fitting stateful transforms in few passes over the data.

A function that needs an aggregate of the data is a coroutine: it yields requests and is sent their results.
All the coroutines of a formula advance together, so that they share each pass.
"""

from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.data.frames import Column, Frame
from glmform.data.sources import Source
from glmform.formula.evaluation.expressions import Constant, Expression, Scope, get_referenced_columns
from glmform.formula.evaluation.frequencies import get_row_frequencies, select_rows


class AggregateRequest(NamedTuple):
    """A map-reduce over the values of `inputs`.

    With `use_frequencies`, `map_partition` also gets the rows' `frequencies`, which may be None.
    """

    map_partition: Callable[..., Any]
    merge: Callable[[Any, Any], Any]
    inputs: tuple[Expression, ...]
    use_frequencies: bool


type FitCoroutine[T] = Generator[list[AggregateRequest], list[Any], T]


def request_aggregate[T](
    map_partition: Callable[..., T],
    merge: Callable[[T, T], T],
    *inputs: Expression,
    use_frequencies: bool = False,
) -> FitCoroutine[T]:
    """Return an aggregate of `inputs` over all rows. Constant inputs need no pass."""
    constants = [operand.value for operand in inputs if isinstance(operand, Constant)]
    if len(constants) == len(inputs):
        with np.errstate(all="ignore"):
            return map_partition(*constants)
    results = yield [AggregateRequest(map_partition, merge, inputs, use_frequencies)]
    return results[0]


def gather_coroutines[T](coroutines: list[FitCoroutine[T]]) -> FitCoroutine[list[T]]:
    """Run `coroutines` concurrently, combining their requests, and return their return values."""
    return_values: list[Any] = [None] * len(coroutines)
    pending: dict[int, Any] = dict.fromkeys(range(len(coroutines)))
    while True:
        requests = {}
        for index, results in pending.items():
            try:
                requests[index] = coroutines[index].send(results)
            except StopIteration as stop:
                return_values[index] = stop.value
        if not requests:
            return return_values
        all_results = iter((yield [request for batch in requests.values() for request in batch]))
        pending = {index: [next(all_results) for _ in batch] for index, batch in requests.items()}


def fit_transforms[T](
    coroutine: FitCoroutine[T],
    frames: Source[Frame],
    extra: Mapping[str, Column],
    frequencies: Expression | None = None,
) -> T:
    """Run `coroutine` to completion, with one pass over `frames` for each batch of requests."""
    results: Any = None
    while True:
        try:
            requests = coroutine.send(results)
        except StopIteration as stop:
            return stop.value
        map_partition = partial(_map_partition, requests, extra, frequencies, frames.threads)
        results = frames.map_reduce(map_partition, partial(_merge_results, requests))


def _map_partition(
    requests: list[AggregateRequest],
    extra: Mapping[str, Column],
    frequency_expression: Expression | None,
    threads: int,
    frame: Frame,
) -> list[Any]:
    scope = Scope(frame, extra, threads)
    frequencies = None if frequency_expression is None else get_row_frequencies(frequency_expression, scope)
    if frequencies is not None and not frequencies.all():
        names = {name for request in requests for x in request.inputs for name in get_referenced_columns(x)}
        scope = Scope(select_rows(scope, names, frequencies > 0), {}, threads)
        frequencies = frequencies[frequencies > 0]
    with np.errstate(all="ignore"):
        return [_evaluate_request(request, scope, frequencies) for request in requests]


def _evaluate_request(request: AggregateRequest, scope: Scope, frequencies: Array | None) -> Any:
    values = [operand.evaluate(scope) for operand in request.inputs]
    if request.use_frequencies:
        return request.map_partition(*values, frequencies=frequencies)
    return request.map_partition(*values)


def _merge_results(requests: list[AggregateRequest], earlier: list[Any], later: list[Any]) -> list[Any]:
    with np.errstate(all="ignore"):
        return [request.merge(a, b) for request, a, b in zip(requests, earlier, later, strict=True)]
