"""The interfaces through which inference uses every model class."""

from collections.abc import Mapping
from typing import ClassVar, Literal, NamedTuple, Protocol

from scipy import sparse

from glmform.arrays import Array
from glmform.data.frames import Frame
from glmform.design import Matrix
from glmform.families import Family
from glmform.formula import Encoding, Rows
from glmform.links import Link
from glmform.models.distribution import ResponseDistribution
from glmform.models.parameters import ParameterTable
from glmform.optimize import Block, Covariance

type ContrastMatrix = Array | sparse.csr_array
"""A row for each linear function, and a column for each parameter."""

type Capability = Literal["covariance", "distribution", "likelihood", "scores", "plain_glm"]
"""What a method may need of a model, which a model class declares in `capabilities`:

- covariance: the parameters have standard errors.
- distribution: the response has a fitted distribution, for simulation and quantile residuals.
- likelihood: the model implements `SupportsLikelihood`.
- scores: the model implements `SupportsScores`.
- plain_glm: the estimates are those of an unpenalised GLM of independent rows, or Firth's.
"""


class FittedModel(Protocol):
    """A model's estimates without its rows: enough for summaries, Wald tests, predictions and saving."""

    encoding: Encoding
    family: Family
    link: Link
    nobs: int
    dispersion: float
    covariance: Covariance
    eta_range: tuple[float, float]
    robust: str | None
    cluster_count: int | None
    has_binary_response: bool
    has_absorbed_effects: ClassVar[bool]
    has_sampling_weights: ClassVar[bool]

    @property
    def parameters(self) -> ParameterTable: ...
    @property
    def distribution(self) -> ResponseDistribution: ...
    @property
    def aliased(self) -> Array: ...
    @property
    def has_estimate(self) -> Array: ...
    @property
    def df_residual(self) -> float: ...
    @property
    def df_test(self) -> float: ...
    @property
    def deviance(self) -> float: ...
    @property
    def converged(self) -> bool: ...
    @property
    def on_boundary(self) -> bool: ...
    @property
    def has_separation(self) -> bool: ...

    def has_capability(self, capability: Capability) -> bool: ...
    def require_capability(self, capability: Capability, caller: str) -> None: ...
    def count_parameters(self) -> float: ...
    def compute_standard_errors(self) -> Array: ...
    def compute_covariance(self, contrast_matrix: ContrastMatrix) -> Array: ...
    def compute_variances(self, contrast_matrix: ContrastMatrix) -> Array: ...
    def compute_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> Array | float: ...
    def compute_joint_degrees_of_freedom(self, contrast_matrix: ContrastMatrix) -> float: ...
    def find_estimable_rows(self, contrast_matrix: ContrastMatrix) -> Array: ...
    def compute_predictors(self, block: Block, matrix: Matrix, *, is_fitted: bool = False) -> Array: ...
    def build_population_model(self) -> FittedModel: ...
    def add_group_effects(self, rows: Rows, frame: Frame | None = None) -> Rows: ...
    @property
    def group_columns(self) -> tuple[str, ...]: ...


class RestrictedFit(NamedTuple):
    """The maximum of the likelihood with some parameters fixed. `rank` counts the free parameters."""

    values: Array
    log_likelihood: float
    rank: float
    converged: bool


class SupportsLikelihood[E: FittedModel](Protocol):
    """A model on its rows, for likelihood-ratio tests, profile intervals and AIC."""

    def compute_log_likelihood(self, estimate: E) -> float:
        """Return the maximised log-likelihood, which under REML is the restricted one."""

    def refit_maximum_likelihood(self, estimate: E) -> E:
        """Return an estimate whose likelihood is comparable across fixed effects: `estimate` unless REML."""

    def refit_restricted(
        self, estimate: E, fixed: Mapping[int, float], start: Array | None = None
    ) -> RestrictedFit:
        """Maximise the likelihood with the parameters in `fixed`, by index, held at the given values.

        All other parameters are estimated again. `start` has an entry for each of `estimate.parameters`,
        and is only a hint. If the fixed values are infeasible, the log-likelihood is -inf.
        """


class SupportsScores(Protocol):
    """An estimate that solves sum_i sum_k u_ik x_ik = 0, for sandwich, cluster and survey covariances."""

    @property
    def inverse_information(self) -> Covariance:
        """The bread of the sandwich, on the scale of the scores."""

    def compute_row_scores(self, block: Block, matrix: Matrix) -> Array:
        """Return the K by n scores u in the linear predictors, times prior weights but not frequencies."""
