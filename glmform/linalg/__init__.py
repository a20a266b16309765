"""Linear algebra for Newton steps and covariances: factorizations, null spaces and projections."""

from glmform.linalg.basis import Basis
from glmform.linalg.cholesky import Cholesky
from glmform.linalg.covariance import Covariance
from glmform.linalg.null_space import ZERO_TOLERANCE, NullSpace, find_nonorthogonal_rows

__all__ = ["ZERO_TOLERANCE", "Basis", "Cholesky", "Covariance", "NullSpace", "find_nonorthogonal_rows"]
