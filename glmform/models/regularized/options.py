"""The `penalty` argument of `glm`."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal

from glmform.errors import GLMError, format_suggestion, format_truncated_list, validate_choice
lazy from glmform.models.folds import validate_fold_options

type PenaltyName = Literal["lasso", "ridge", "elastic_net"]
type SelectionRule = Literal["min", "1se"]

L1_RATIOS = {"lasso": 1.0, "ridge": 0.0, "elastic_net": 0.5}
MAX_STRENGTH_COUNT = 1_000


@dataclass(frozen=True)
class ElasticNet:
    """The lasso, ridge, elastic net or group lasso, for the `penalty` argument of `glm`.

    The fit minimises `D / (2 W) + strength * sum(l1_ratio * |s b| + (1 - l1_ratio) / 2 * (s b)^2)`, where
    D is the deviance, W the sum of the weights, and s a column's standard deviation.

    Args:
        strength: a number; a list to choose from by cross-validation; or None for an automatic path.
        l1_ratio: 1 for the lasso, 0 for ridge, and in between for the elastic net.
        standardize: whether s is the weighted standard deviation, or 1. Coefficients are in the data's units.
        unpenalized: the labels of the terms that are not penalised. The intercept never is.
        grouped: whether to keep or drop whole terms. The sum of a term's m values `|s b|` is replaced by
            their Euclidean norm times sqrt(m).
        folds: the number of folds, or a column whose every value is one fold.
        cluster: with a number of folds, a column whose groups of rows are each kept within one fold.
        rule: "min" chooses the strength with the least held-out deviance, and "1se" the largest strength
            within one standard error of that.
        seed: of the random folds.
        strength_count: the length of an automatic path.

    Examples:
        >>> from glmform import ElasticNet, glm
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "z": [1, 0, 0, 1, 0, 1], "y": [1, 3, 4, 8, 9, 11]}
        >>> glm("y ~ x + z", data, penalty=ElasticNet(0.5)).coef.round(2).tolist()
        [1.59, 1.76, 0.0]
    """

    strength: float | Sequence[float] | None = None
    l1_ratio: float = 1.0
    _: KW_ONLY
    standardize: bool = True
    unpenalized: Sequence[str] = ()
    grouped: bool = False
    folds: int | str = 10
    cluster: str | None = None
    rule: SelectionRule = "min"
    seed: int = 0
    strength_count: int = 100

    def __post_init__(self) -> None:
        object.__setattr__(self, "strength", _convert_strength(self.strength))
        object.__setattr__(self, "unpenalized", _convert_labels(self.unpenalized))
        if not (isinstance(self.l1_ratio, Real) and 0 <= float(self.l1_ratio) <= 1):
            raise GLMError(f"l1_ratio must be a number from 0 to 1, not {self.l1_ratio!r:.80}.")
        validate_choice("standardize", self.standardize, (True, False))
        validate_choice("grouped", self.grouped, (True, False))
        validate_choice("rule", self.rule, ("min", "1se"))
        validate_fold_options(2 if isinstance(self.folds, str) else self.folds, self.seed)
        if not (isinstance(count := self.strength_count, Integral) and 2 <= int(count) <= MAX_STRENGTH_COUNT):
            raise GLMError(
                f"strength_count must be an integer from 2 to {MAX_STRENGTH_COUNT:,}, not {count!r}."
            )
        if not isinstance(self.cluster, str | None):
            raise GLMError(f"cluster must be a column's name, not {type(self.cluster).__name__}.")
        if self.cluster is not None and isinstance(self.folds, str):
            raise GLMError(
                "cluster needs folds to be a number, but folds names a column. Remove one of them."
            )

    def get_row_columns(self) -> dict[str, str]:
        """Return the columns or expressions that are read with the model's rows, by argument."""
        columns = {"folds": self.folds, "cluster": self.cluster}
        return {name: column for name, column in columns.items() if isinstance(column, str)}

    def __str__(self) -> str:
        changed = {f.name: value for f in fields(self) if (value := getattr(self, f.name)) != f.default}
        for name, value in changed.items():
            if isinstance(value, tuple):
                changed[name] = f"[{format_truncated_list(map(str, value))}]"
        return f"ElasticNet({', '.join(f'{name} = {value}' for name, value in changed.items())})"


def resolve_penalty(penalty: object) -> ElasticNet | None:
    """Convert the `penalty` argument of `glm`."""
    if isinstance(penalty, ElasticNet | None):
        return penalty
    if isinstance(penalty, str) and penalty in L1_RATIOS:
        return ElasticNet(l1_ratio=L1_RATIOS[penalty])
    hint = format_suggestion(penalty, list(L1_RATIOS)) if isinstance(penalty, str) else ""
    raise GLMError(
        f"penalty must be 'lasso', 'ridge', 'elastic_net' or a glmform.ElasticNet, not {penalty!r:.80}.{hint}"
    )


def _convert_strength(strength: Any) -> float | tuple[float, ...] | None:
    """Return a list of strengths as a tuple of distinct values in descending order."""
    if strength is None:
        return None
    is_list = isinstance(strength, Iterable) and getattr(strength, "ndim", 1) > 0
    values = list(strength) if is_list else [strength]
    if not 1 <= len(values) <= MAX_STRENGTH_COUNT:
        raise GLMError(f"strength must have from 1 to {MAX_STRENGTH_COUNT:,} values, not {len(values):,}.")
    if not all(isinstance(value, Real) and 0 <= float(value) < math.inf for value in values):
        raise GLMError(
            f"strength must be a finite number of at least 0, a list of them, or None, not {strength!r:.80}."
        )
    return tuple(sorted(set(map(float, values)), reverse=True)) if is_list else float(values[0])


def _convert_labels(labels: object) -> tuple[str, ...]:
    values = tuple(labels) if isinstance(labels, Iterable) and not isinstance(labels, str) else (labels,)
    if not all(isinstance(label, str) for label in values):
        raise GLMError(f"unpenalized must be a term's label or a list of them, not {labels!r:.80}.")
    return tuple(map(str, values))
