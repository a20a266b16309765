"""The schema of a saved model, as docs/saving.md describes it. msgspec validates a file against it.

The field names are the file's keys, and every later release must read them: never rename or remove one.
That includes the fields of `ModelStructure`, and the field order of `Slot` and `ColumnType`. A new field
needs a default, so that older files still load.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from glmform.formula.evaluation.user_functions import Slot
from glmform.formula.structure import ModelStructure
from glmform.formula.variables import ColumnType

type Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
type Scalar = str | bool | int | float
type Vector = list[float]
type Matrix = list[list[float]]
type Fields = dict[str, Any]
"""The fields of a dataclass, as `state.serialize_fields` writes them."""


class ArrayRecord(Struct):
    """An array of a model class's state, with its `data` in row-major order."""

    dtype: Annotated[str, Meta(pattern=r"^(bool|str|u?int(8|16|32|64)|float(32|64))$")]
    shape: tuple[Count, ...]
    data: list[Scalar]


class FormulaRecord(Struct):
    text: str
    response: str | None
    variables: list[str]
    terms: tuple[Annotated[tuple[Count, ...], Meta(min_length=1)], ...]
    labels: tuple[str, ...]
    intercept: bool
    offsets: list[str]


class ExpressionRecord(Struct, omit_defaults=True):
    """A node of an expression. One of `column`, `constant`, `date`, `user` and `function` gives its kind."""

    column: str | None = None
    constant: tuple[Scalar | None, ...] | None = None
    date: tuple[float | None, ...] | None = None
    time_zone: str | None = None
    user: str | None = None
    function: str | None = None
    inputs: list[ExpressionRecord] | None = None
    slots: list[Slot] | None = None
    row_by_row: bool | None = None
    settings: dict[str, Any] | None = None
    source: str | None = None


class PartRecord(Struct):
    role: str
    label: str
    expression: ExpressionRecord


class ContrastRecord(Struct, array_like=True):
    scheme: str
    reference: Scalar | None
    matrix: tuple[tuple[float, ...], ...]
    row_names: tuple[str, ...]
    suffixes: tuple[str, ...]


class VariableRecord(Struct, omit_defaults=True):
    """A numeric variable has `suffixes`, and a factor has `levels` and a `contrast`."""

    suffixes: tuple[str, ...] = ()
    levels: tuple[str, ...] = ()
    contrast: ContrastRecord | None = None


class EncodingRecord(Struct, omit_defaults=True):
    formula: FormulaRecord
    parts: list[PartRecord]
    variables: list[VariableRecord]
    response: VariableRecord | None
    columns: dict[str, ColumnType]
    structure: ModelStructure | None = None


class ComponentRecord(Struct):
    """A family or a link."""

    class_name: str = field(name="class")
    custom: bool
    parameters: dict[str, Scalar | None] | None


class ColumnsRecord(Struct):
    names: tuple[str, ...]
    coefficients: Vector
    means: Vector
    aliased: list[Count]
    alias_probes: Matrix | None


class CovarianceRecord(Struct, omit_defaults=True):
    root: Matrix
    diagonal: Vector
    subtracted: Count = 0
    name: str | None = None


class SeparationRecord(Struct):
    columns: list[Count]
    limits: Vector
    probes: Matrix
    direction: Vector
    rows: Count


class StatisticsRecord(Struct):
    nobs: Count
    missing: Count
    deviance: float
    null_deviance: float
    pearson: float
    penalty: float
    loglik: float
    dispersion: float
    shape_se: float


class IterationsRecord(Struct):
    converged: bool
    history: list[tuple[float, float, float]]


class BoundaryRecord(Struct):
    reached: bool
    link_range: tuple[float, float]


class ColumnSummaryRecord(Struct):
    kind: str
    in_terms: bool
    levels: tuple[Scalar, ...] | None
    counts: tuple[float, ...]
    values: Vector | None
    mean: float
    range: tuple[float, float]


class NestingRecord(Struct):
    names: tuple[str, ...]
    cells: Annotated[list[list[Count]], Meta(min_length=1)]


class GridRecord(Struct):
    columns: dict[str, ColumnSummaryRecord]
    mean_offset: float
    nests: list[NestingRecord]


class ModelRecord(Struct, omit_defaults=True):
    call: str
    encoding: EncodingRecord
    family: ComponentRecord
    link: ComponentRecord
    method: Literal["ml", "firth"]
    columns: ColumnsRecord
    covariance: CovarianceRecord
    robust: CovarianceRecord | None
    separation: SeparationRecord | None
    statistics: StatisticsRecord
    iterations: IterationsRecord
    boundary: BoundaryRecord
    predictors: GridRecord | None
    warnings: tuple[str, ...]
    state: Fields = {}
    solution_state: Fields = {}
    # Version 2:
    model_class: str = "glm"
    parameter_covariance: CovarianceRecord | None = None
