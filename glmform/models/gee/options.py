"""The `correlation` argument of `glm`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from glmform.errors import GLMError, validate_choice

type StructureName = Literal["independence", "exchangeable", "ar1", "unstructured"]


@dataclass(frozen=True)
class WorkingCorrelation:
    """The correlation within clusters that generalised estimating equations assume.

    The standard errors are valid whether or not the assumption holds.

    Args:
        structure: "independence", "exchangeable", "ar1" or "unstructured".
        cluster: the column, or an expression, that identifies each row's cluster; "a:b" for combinations.
        time: the column that orders the rows of a cluster; "ar1" and "unstructured" need it. Lags count its
            distinct values. It also labels `fit.working_correlation`.
        correction: "mancl_derouen" corrects the sandwich for few clusters, and makes the tests t tests.

    Examples:
        >>> from glmform import WorkingCorrelation, glm
        >>> data = {"y": [1, 2, 4, 3, 7, 5, 2, 3], "id": [1, 1, 2, 2, 3, 3, 4, 4]}
        >>> fit = glm("y ~ 1", data, correlation=WorkingCorrelation("exchangeable", cluster="id"))
        >>> round(float(fit.working_correlation.iloc[0, 1]), 2)
        0.73
    """

    structure: StructureName
    cluster: str
    time: str | None = None
    _: KW_ONLY
    correction: Literal["mancl_derouen"] | None = None

    def __post_init__(self) -> None:
        validate_choice("structure", self.structure, get_args(StructureName.__value__))
        validate_choice("correction", self.correction, (None, "mancl_derouen"))
        for name, value in ({"cluster": self.cluster} | self.get_row_columns()).items():
            if not isinstance(value, str):
                raise GLMError(f"{name} must be a column's name, not {type(value).__name__}.")
        if self.uses_time and self.time is None:
            raise GLMError(
                f"The {self.structure} structure needs time=, the column that orders each cluster's rows. "
                "The order of the rows in the data is not used."
            )

    @property
    def uses_time(self) -> bool:
        """Whether the correlation depends on `time`."""
        return self.structure in ("ar1", "unstructured")

    def get_row_columns(self) -> dict[str, str]:
        """Return the columns or expressions that are read with the model's rows, by argument."""
        return {"cluster": self.cluster} | ({} if self.time is None else {"time": self.time})

    def __str__(self) -> str:
        return f"{self.structure}({', '.join(f'{k} = {v}' for k, v in self.get_row_columns().items())})"
