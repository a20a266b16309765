"""The formula functions `s`, `te` and `ti`: their arguments, and their values once they are fitted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import accumulate, pairwise

import numpy as np

from glmform.arrays import Array
from glmform.design.bases import BasisColumns, FunctionBasis
from glmform.errors import DataError, FormulaError
from glmform.formula.evaluation.expressions import Expression, FunctionCall, register_kernel
from glmform.formula.evaluation.values import (
    BasisMatrix,
    Value,
    build_matrix,
    get_missing_mask,
    is_text_or_factor,
    to_float64,
)
from glmform.formula.functions.arguments import Arguments
from glmform.formula.smooths.margins import KINDS, Margin, MarginRequest
from glmform.formula.smooths.thin_plate import build_exponents

MAX_COVARIATE_COUNT = 4
MAX_BASIS_DIMENSION = 1000
TENSOR_DIMENSION = 5
# The default number of penalized thin-plate functions, by the number of covariates.
THIN_PLATE_RANKS = (8, 27, 100, 100)


def bind_smooth(call: Arguments) -> Expression:
    """Validate the arguments. `fit_smooths` later replaces the call by one of `evaluate_smooth`."""
    function, count = call.function.removeprefix("mgcv::"), len(call.inputs)
    if count > MAX_COVARIATE_COUNT:
        raise FormulaError(f"{function}() takes at most {MAX_COVARIATE_COUNT} covariates, not {count}.")
    if function == "s" and call.settings.get("bs") == ("re",):
        if unused := call.settings.keys() - {"bs"}:
            raise FormulaError(f'A smooth with bs = "re" takes no {min(unused)}.')
        return FunctionCall(evaluate_random_intercept, tuple(call.inputs))
    groups = [tuple(range(count))] if function == "s" else [(index,) for index in range(count)]
    kinds = _recycle_setting(call, "bs", len(groups), "tp" if function == "s" else "cr")
    if not set(kinds) <= set(KINDS):
        choices = (*KINDS, "re") if function == "s" else KINDS
        raise call.build_argument_error("bs", "one of " + ", ".join(f'"{kind}"' for kind in choices))
    if len(groups[0]) > 1 and kinds != ["tp"]:
        raise FormulaError(f'bs = "{kinds[0]}" takes one covariate. For several, use te() or bs = "tp".')
    arguments = zip(
        kinds, groups, _recycle_setting(call, "k", len(groups), -1), _split_knots(call, kinds), strict=True
    )
    requests = tuple(_build_request(call, function != "s", *entry) for entry in arguments)
    if (
        math.prod(request.dimension or request.default_dimension for request in requests)
        > MAX_BASIS_DIMENSION
    ):
        raise call.build_argument_error(
            "k", f"such that the basis has at most {MAX_BASIS_DIMENSION:,} columns"
        )
    settings = {"requests": requests, "is_interaction": function == "ti"}
    return FunctionCall(collect_covariates, tuple(call.inputs), settings)


def _recycle_setting(call: Arguments, name: str, count: int, default: object) -> list:
    values = list(call.settings.get(name, (default,)))
    if len(values) not in (1, count):
        raise call.build_argument_error(name, "one value" + ", or one for each covariate" * (count > 1))
    return values * (count // len(values))


def _split_knots(call: Arguments, kinds: list[str]) -> list[tuple[float, ...]]:
    """Return each margin's knots. In a tensor product, each cyclic margin takes two."""
    knots = call.get_numbers("knots")
    if not knots:
        return [()] * len(kinds)
    if len(call.inputs) == 1:
        by_margin = [knots]
    elif len(knots) == 2 * kinds.count("cc"):
        by_margin = [knots[a:b] for a, b in pairwise(accumulate((2 * (k == "cc") for k in kinds), initial=0))]
    else:
        raise call.build_argument_error("knots", 'the two ends of the period of each margin with bs = "cc"')
    is_increasing = all(a < b for values in by_margin for a, b in pairwise(values))
    if not (is_increasing and 2 <= len(knots) <= MAX_BASIS_DIMENSION and np.isfinite(knots).all()):
        raise call.build_argument_error(
            "knots", f"from 2 to {MAX_BASIS_DIMENSION:,} increasing finite numbers"
        )
    return by_margin


def _build_request(
    call: Arguments,
    is_tensor: bool,
    kind: str,
    covariates: tuple[int, ...],
    k: object,
    knots: tuple[float, ...],
) -> MarginRequest:
    default = len(build_exponents(len(covariates))) + THIN_PLATE_RANKS[len(covariates) - 1]
    request = MarginRequest(kind, covariates, None, TENSOR_DIMENSION if is_tensor else default, knots)
    if k not in (-1, None):
        if not isinstance(k, int | float) or not request.min_dimension <= k <= MAX_BASIS_DIMENSION or k % 1:
            raise call.build_argument_error(
                "k", f"an integer from {request.min_dimension} to {MAX_BASIS_DIMENSION:,}"
            )
        request = request._replace(dimension=int(k))
    if len(knots) > 2 and kind == "ps":
        raise call.build_argument_error("knots", 'the two ends of the range under bs = "ps"')
    if (
        len(knots) > 2
        and kind != "tp"
        and len(knots) != max(request.dimension or len(knots), request.min_dimension)
    ):
        raise call.build_argument_error(
            "knots", f"the two ends of the range, or k >= {request.min_dimension} knots"
        )
    return request


@register_kernel(saved_name="smooth_covariates")
def collect_covariates(*values: Value, requests: tuple[MarginRequest, ...], is_interaction: bool) -> Value:
    """Return the covariates of a smooth whose basis is not yet fitted."""
    if any(is_text_or_factor(value) and not get_missing_mask(value).all() for value in values):
        raise DataError(
            "The covariates of a smooth must be numbers or dates. For a factor g, write s(x, by = g) or "
            "(1 | g); for numbers stored as text, use as.numeric()."
        )
    return build_matrix(np.broadcast_arrays(*map(to_float64, values)))


@register_kernel(saved_name="smooth_random")
def evaluate_random_intercept(*values: Value) -> Value:
    """Return a column of ones, which the term multiplies by the arguments' own columns."""
    return np.broadcast_to(1.0, max(map(len, values)))


@register_kernel(saved_name="smooth")
def evaluate_smooth(*values: Value, margins: tuple[Margin, ...], means: tuple[float, ...]) -> Value:
    """Return the columns of `build_smooth_basis` at `values`."""
    covariates = np.broadcast_arrays(*map(to_float64, values))
    return BasisMatrix(BasisColumns.from_covariates(build_smooth_basis(margins, means), covariates))


@lru_cache(maxsize=32)
def build_smooth_basis(margins: tuple[Margin, ...], means: tuple[float, ...]) -> FunctionBasis:
    """Return the basis of one margin, or the tensor product of several less its `means`."""
    bases = tuple(Margin(*margin).build_basis() for margin in margins)
    return bases[0] if len(bases) == 1 else TensorBasis(bases, np.array(means))


@dataclass(frozen=True, eq=False)
class TensorBasis:
    """All products of one function from each margin, the last margin varying fastest (Wood 2006).

    If there are `means`, they are subtracted, and the last product, which is constant, is dropped.
    """

    margins: tuple[FunctionBasis, ...]
    means: Array

    @property
    def width(self) -> int:
        return len(self.means) or math.prod(margin.width for margin in self.margins)

    def prepare_rows(self, covariates: Sequence[Array]) -> tuple[Array, ...]:
        pairs = zip(self.margins, covariates, strict=True)
        return tuple(array for margin, x in pairs for array in margin.prepare_rows([x]))

    def fill_columns(self, prepared: Sequence[Array], out: Array) -> None:
        factors, step = [], len(prepared) // len(self.margins)
        for index, margin in enumerate(self.margins):
            factors.append(np.empty((margin.width, out.shape[1])))
            margin.fill_columns(prepared[step * index : step * (index + 1)], factors[-1])
        products = reduce(_multiply_rows, factors)[: self.width]
        np.subtract(products, self.means[:, None] if len(self.means) else 0.0, out=out)

    def compute_derivatives(self, covariates: Sequence[Array], index: int) -> Array:
        pairs = zip(self.margins, covariates, strict=True)
        factors = [BasisColumns.from_covariates(margin, [x]).compute_columns() for margin, x in pairs]
        factors[index] = self.margins[index].compute_derivatives([covariates[index]], 0)
        return reduce(_multiply_rows, factors)[: self.width]


def _multiply_rows(slower: Array, faster: Array) -> Array:
    return (slower[:, None] * faster).reshape(len(slower) * len(faster), slower.shape[1])
