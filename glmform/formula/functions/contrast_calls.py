"""`C()`: a factor with its contrasts, as R and statsmodels write it."""

from dataclasses import replace
from typing import NamedTuple

from glmform.errors import DataError, format_truncated_list
from glmform.formula.evaluation.contrasts import Contrast, as_contrast, complete_contrast
from glmform.formula.evaluation.expressions import Expression, FunctionCall
from glmform.formula.evaluation.levels import LevelSet
from glmform.formula.evaluation.passes import FitCoroutine, request_aggregate
from glmform.formula.functions.arguments import Arguments
from glmform.formula.functions.factors import bind_factor

SETTINGS = ("contr", "how.many", "base", "levels", "contrast")


class ContrastSpec(NamedTuple):
    """The second argument of `C()`. `size` and `base` are those of `contr.treatment(3, base = 2)`."""

    contrast: Contrast
    size: int | None = None
    base: int | None = None


def bind_contrast_call(call: Arguments) -> FitCoroutine[Expression]:
    """`C`"""
    if len(call.settings.get("how.many", ())) > 1:  # statsmodels has the levels as its third argument
        call.settings["levels"] = call.settings.pop("how.many")
    factor = yield from bind_factor(call, drop_unused=False)
    spec = (
        call.settings.get("contr")
        or call.settings.get("contrast")
        or ContrastSpec(factor.contrast or Contrast())
    )
    factor.contrast = spec.contrast
    if spec.size or spec.contrast.matrix or call.settings.keys() & {"how.many", "base"}:
        levels = yield from _request_levels(factor, spec.size or len(spec.contrast.matrix))
        factor.contrast = _truncate_contrast(call, _apply_base(call, spec, levels), levels)
    return factor


def _request_levels(factor: FunctionCall, size: int) -> FitCoroutine[tuple[str, ...]]:
    """Return the used levels if there are `size` of them, and otherwise the declared levels."""
    level_set = yield from request_aggregate(LevelSet.from_column, LevelSet.merge, factor)
    declared, used = level_set.get_names(keep_unused=True), level_set.get_names()
    return used if size == len(used) else declared


def _apply_base(call: Arguments, spec: ContrastSpec, levels: tuple[str, ...]) -> Contrast:
    contrast, level_count = spec.contrast, len(levels)
    if spec.size not in (None, level_count):
        raise DataError(
            f"The contrasts are for {spec.size} levels, but there are {level_count}: "
            f"{format_truncated_list(levels)}."
        )
    if spec.base:
        call.settings["base"] = (spec.base,)
    if "base" in call.settings:
        if contrast.scheme != "treatment":
            raise call.build_argument_error("base", "given only with treatment contrasts")
        contrast = Contrast("treatment", levels[call.get_integer("base", 1, 1, level_count) - 1])
    if spec.size and contrast.is_indicators:  # R knows only the number of levels here, and numbers them
        return replace(contrast, suffixes=tuple(map(str, range(1, level_count + 1))))
    return contrast


def _truncate_contrast(call: Arguments, contrast: Contrast, levels: tuple[str, ...]) -> Contrast:
    """Keep the first `how.many` columns. As in R, the default is one fewer than the number of levels."""
    contrast = complete_contrast(contrast)
    if "how.many" not in call.settings:
        return contrast
    column_count = call.get_integer("how.many", 1, 1, contrast.count_columns(len(levels)))
    rows, suffixes = contrast.build_matrix("the factor", levels)
    truncated = as_contrast(rows[:, :column_count], "the factor")
    return replace(truncated, row_names=levels, suffixes=suffixes[:column_count])
