"""A fitted model with absorbed effects, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.design import Matrix, build_model_matrix
from glmform.errors import DataError, GLMError, GLMWarning, emit_warning, format_truncated_list
from glmform.formula import Rows
from glmform.formula.bound_expressions import collect_column_names
from glmform.models.absorbed.sample import RemovedCounts
from glmform.models.blocks import RowRange
from glmform.models.estimate import Estimate
from glmform.models.groups import GroupIndex
from glmform.models.nesting import NotNestedError, validate_family_nesting
from glmform.models.protocols import Capability, ContrastMatrix

# A row is estimable if its product with the null vector is below this fraction of the terms' size.
ESTIMABILITY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class AbsorbedLevels:
    """The levels of one factor, with NaN in `effects` for those whose rows were all removed."""

    index: GroupIndex
    effects: Array
    null_effects: Array
    """This factor's part of a random vector in the null space of the regressors and all the indicators."""

    def __post_init__(self) -> None:
        if not self.effects.shape == self.null_effects.shape == (self.index.level_count,):
            raise ValueError(f"the effects of {self.index.grouping.label} do not match its levels")


@dataclass(eq=False, kw_only=True)
class AbsorbedEstimate(Estimate):
    """The coefficients and the effects. `rank` counts both, and `covariance` covers the coefficients."""

    level_counts: tuple[int, ...]
    """For each factor, the number of levels that have an estimate."""
    levels: tuple[AbsorbedLevels, ...] | None
    """None in a model that was saved without its groups."""
    null_coefficients: Array
    """The regressors' part of the null vector in `AbsorbedLevels`."""
    removed: RemovedCounts
    mean_effect: float
    """The mean over the observations of the sum of their effects, the intercept of marginal means."""
    allows_unseen_levels: bool = False

    description: ClassVar[str] = "a model with absorbed fixed effects"
    capabilities: ClassVar[frozenset[Capability]] = frozenset(
        ["covariance", "distribution", "likelihood", "scores"]
    )
    alternatives: ClassVar[dict[Capability, str]] = {
        "plain_glm": "It needs the leverages or the covariance of the effects, which are not computed. "
        "Write the absorbed factors as factor() terms."
    }
    has_absorbed_effects: ClassVar[bool] = True

    def __post_init__(self) -> None:
        groupings = self.encoding.structure.absorbed
        has_levels = self.levels is None or tuple(x.index.grouping for x in self.levels) == groupings
        has_columns = self.null_coefficients.shape == (len(self.encoding.column_names),)
        if not (has_levels and has_columns and len(self.level_counts) == len(groupings)):
            raise ValueError("the absorbed effects do not match the formula")

    @property
    def null_space_sketches(self) -> list[Array]:
        return [self.null_coefficients[:, None]] if self.null_coefficients.any() else []

    def is_estimable(self, matrix: Matrix) -> Array:
        """Return True for every row: estimability depends on the levels, so `add_group_effects` checks it."""
        return np.ones(matrix.dense.shape[1], dtype=bool)

    def validate_nesting(self, smaller: Estimate) -> None:
        """Check the class and the family. `validate_absorbed_span` checks the factors, with the columns."""
        if smaller.firth or not (smaller.has_capability("plain_glm") or smaller.has_absorbed_effects):
            raise NotNestedError(f"{smaller.description} is no special case of {self.description}.")
        validate_family_nesting(smaller, self)

    @property
    def group_columns(self) -> tuple[str, ...]:
        variables = sorted(self.encoding.structure.group_variables)
        return collect_column_names([self.encoding.parts[index] for index in variables]) or ("",)

    def compute_within_r_squared(self) -> float:
        """Return the fraction of a linear model's variation about the effects that the regressors explain."""
        # By the Frisch-Waugh-Lovell theorem the explained sum of squares is b' V^-1 b, with V = R R'.
        root, coef = self.inverse_information.root[self.has_estimate], self.solution.coef[self.has_estimate]
        scales = np.linalg.norm(root, axis=1)
        explained = np.square(np.linalg.lstsq(root / scales[:, None], coef / scales)[0]).sum()
        return float(explained / (explained + self.deviance)) if explained else 0.0

    def get_levels(self) -> tuple[AbsorbedLevels, ...]:
        """Return each factor's levels, or raise a `GLMError` if they were not saved."""
        if self.levels is None:
            raise GLMError(
                "The model was saved with groups=False, so it has no absorbed effects or level labels. "
                "Save it again with groups=True."
            )
        return self.levels

    def omit_groups(self) -> Self:
        """Return the estimate without the levels' labels and effects."""
        encoding = self.encoding
        parts = tuple(
            part._replace(role="removed") if part.role == "group" else part for part in encoding.parts
        )
        labels_only = tuple(replace(grouping, variables=()) for grouping in encoding.structure.absorbed)
        structure = replace(encoding.structure, absorbed=labels_only)
        return replace(self, encoding=replace(encoding, parts=parts, structure=structure), levels=None)

    def build_effect_series(self) -> dict[str, pd.Series]:
        """Return the effects of the levels that have an estimate, by factor."""
        return {
            x.index.grouping.label: pd.Series(
                x.effects, x.index.build_labels(self.encoding), name="effect"
            ).dropna()
            for x in self.get_levels()
        }

    def allow_unseen_levels(self) -> Self:
        return replace(self, allows_unseen_levels=True)

    def add_group_effects(self, rows: Rows, frame: Frame | None = None) -> Rows:
        """Add the effects to the offset. A new row gets NaN if its predictor is not estimable."""
        levels, values, is_missing = self.get_levels(), rows.values, np.zeros(rows.size, dtype=bool)
        if frame is not None:
            variables = sorted(self.encoding.structure.group_variables)
            values, is_missing = self.encoding.encode_variables(frame, variables, rows)
        codes = [x.index.compute_codes(values) for x in levels]
        offset = sum_effects([x.effects for x in levels], codes)
        rows = replace(rows, values=values, offset=offset if rows.offset is None else offset + rows.offset)
        if frame is not None and rows.offset is not None:
            rows.offset[is_missing | self._find_inestimable_rows(rows, codes, is_missing)] = np.nan
        return rows

    def compute_conditional_variances(
        self, jacobian: ContrastMatrix, group_slopes: Array, rows: RowRange
    ) -> Array:
        raise GLMError(
            "The standard error of a prediction needs the covariance of the absorbed effects, which is not "
            "computed. Omit se and interval, or write the absorbed factors as factor() terms."
        )

    def _find_inestimable_rows(self, rows: Rows, codes: Sequence[Array], is_missing: Array) -> Array:
        """Raise for unseen levels unless they are allowed, and warn of other rows without an estimate."""
        levels, is_known = self.get_levels(), ~is_missing
        for factor, level_codes in zip(levels, codes, strict=True):
            if (is_unseen := (level_codes < 0) & ~is_missing).any() and not self.allows_unseen_levels:
                raise DataError(
                    f"The absorbed factor {factor.index.grouping.label} has a level that the fit did not "
                    f"see in {_format_rows(rows, is_unseen)}, so there is no estimate of its effect. "
                    "Drop those rows, or pass unseen='nan' to predict."
                )
            is_known &= ~is_unseen
        products, sizes = sum_effects([x.null_effects for x in levels], codes), np.ones(rows.size)
        if self.null_coefficients.any():
            matrix = build_model_matrix(self.encoding.terms, rows.values, rows.size)
            products += matrix @ self.null_coefficients
            sizes += abs(matrix) @ abs(self.null_coefficients)
        is_inestimable = is_known & ~(abs(products) <= ESTIMABILITY_TOLERANCE * sizes)
        if is_inestimable.any():
            emit_warning(
                GLMWarning(
                    f"The prediction is NaN in {_format_rows(rows, is_inestimable)}: a level was removed "
                    "from the fit, the fitted rows do not connect the levels, or the row depends on a "
                    "coefficient without a finite estimate."
                )
            )
        return is_inestimable


def sum_effects(effects: Sequence[Array], codes: Sequence[Array]) -> Array:
    """Return the sum over the factors of each row's effect, which is NaN for the code -1."""
    first, *others = (np.append(values, np.nan).take(x) for values, x in zip(effects, codes, strict=True))
    for term in others:
        first += term
    return first


def _format_rows(rows: Rows, mask: Array) -> str:
    indices = np.flatnonzero(mask)
    return f"row{'s' * (len(indices) > 1)} {format_truncated_list(rows.index[indices[:5]], len(indices))}"
