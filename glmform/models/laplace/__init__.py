"""One Laplace ML or REML criterion for random effects and smoothing penalties, on arrays."""

from glmform.models.laplace.fitting import fit_laplace
from glmform.models.laplace.groups import GroupColumns, GroupedBlock, GroupingFactor
from glmform.models.laplace.likelihood import FamilyLaplaceLikelihood, LaplaceLikelihood, RowDerivatives
from glmform.models.laplace.problem import LaplaceProblem
from glmform.models.laplace.result import LaplaceFit
from glmform.models.laplace.smoothing import SmoothPenalty

__all__ = [
    "FamilyLaplaceLikelihood",
    "GroupColumns",
    "GroupedBlock",
    "GroupingFactor",
    "LaplaceFit",
    "LaplaceLikelihood",
    "LaplaceProblem",
    "RowDerivatives",
    "SmoothPenalty",
    "fit_laplace",
]
