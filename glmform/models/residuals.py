"""Residuals of a block of fitted rows."""

import numpy as np

from glmform.arrays import Array
from glmform.families import Family
from glmform.links import Link
from glmform.optimize import Block

RESIDUALS = ("deviance", "pearson", "working", "response")


def compute_unit_deviances(y: Array, eta: Array, family: Family, link: Link) -> Array:
    """d(y, mu) at fitted linear predictors, which may be infinite or on the nonfinite of their range."""
    deviances = family.row_terms(y, eta, link, False).deviance
    nonfinite = np.flatnonzero(~np.isfinite(deviances + eta))
    if len(nonfinite):
        deviances[nonfinite] = family.unit_deviance(y[nonfinite], link.inverse(eta[nonfinite]))
    return deviances


def compute_residuals(kind: str, block: Block, eta: Array, family: Family, link: Link) -> Array:
    """Return one type of residual, at the block's fitted linear predictors."""
    y = block.y
    if kind == "response":
        return y - link.inverse(eta)
    if kind == "working":
        return (y - link.inverse(eta)) / link.slope(eta)
    if kind == "pearson":
        unit, limiting = family.pearson_residual(y, eta, link), np.flatnonzero(np.isinf(eta))
        unit[limiting[y[limiting] == link.inverse(eta[limiting])]] = 0
    else:
        response = y - link.inverse(eta)
        # Where a probability rounds to its response, the residual still lies on the response's side.
        side = np.where(response == 0, y - 0.5, response)
        unit = np.copysign(np.sqrt(compute_unit_deviances(y, eta, family, link).clip(0)), side) + 0.0
    return (
        unit
        if block.weights is None
        else np.where(block.weights > 0, np.sqrt(block.weights, dtype=float) * unit, 0.0)
    )
