"""The `design` argument of `glm`."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, get_args

from glmform.errors import GLMError, validate_choice

type SingleUnitRule = Literal["raise", "certainty", "adjust", "average"]


@dataclass(frozen=True)
class SurveyDesign:
    """How a survey's rows were sampled. Each argument is a column's name or an expression.

    Give `glm` the whole sample, and select a subpopulation with `subset`, so that every sampling unit counts
    in the variance.

    Args:
        weights: the sampling weights, the inverses of the inclusion probabilities.
        cluster: the primary sampling units, numbered within strata. By default each row is one.
        strata: the strata of the first stage. Here and in `cluster`, "a:b" gives the combinations.
        fpc: each stratum's number of units in the population, or its sampling fraction.
        single_unit: what a stratum with one sampling unit contributes to the variance. "raise" is an error,
            "certainty" nothing, "adjust" its squared distance from the overall mean, and "average" the mean
            contribution of the other strata.

    Examples:
        >>> from glmform import SurveyDesign, glm
        >>> data = {"y": [3, 5, 4, 9, 7, 8], "w": [10, 10, 20, 20, 30, 30], "psu": [1, 1, 2, 2, 3, 3]}
        >>> glm("y ~ 1", data, design=SurveyDesign("w", cluster="psu")).df_residual
        2
    """

    weights: str
    cluster: str | None = None
    strata: str | None = None
    fpc: str | None = None
    _: KW_ONLY
    single_unit: SingleUnitRule = "raise"

    def __post_init__(self) -> None:
        validate_choice("single_unit", self.single_unit, get_args(SingleUnitRule.__value__))
        for name, value in ({"weights": self.weights} | self.get_row_columns()).items():
            if not isinstance(value, str):
                raise GLMError(f"The design's {name} must be a column's name, not {type(value).__name__}.")

    def get_row_columns(self) -> dict[str, str]:
        """Return the columns or expressions that are read with the model's rows, by argument."""
        columns = {"weights": self.weights, "cluster": self.cluster, "strata": self.strata, "fpc": self.fpc}
        return {name: column for name, column in columns.items() if column is not None}

    def __str__(self) -> str:
        return f"survey({', '.join(f'{k} = {v}' for k, v in self.get_row_columns().items())})"
