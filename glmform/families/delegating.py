"""Families that delegate their variance function and deviance to another family."""

from abc import abstractmethod
from functools import cached_property

from glmform.arrays import Array
from glmform.families.base import Family, RowTerms
from glmform.links import Interval, Link


class DelegatingFamily(Family):
    """A family with the variance function and deviance of `_base_family`, and an estimated dispersion."""

    @property
    @abstractmethod
    def _base_family(self) -> Family:
        """The family that the methods delegate to."""

    @cached_property
    def canonical_link(self) -> Link:
        return self._base_family.canonical_link

    @cached_property
    def mean_domain(self) -> Interval:
        return self._base_family.mean_domain

    @cached_property
    def response_domain(self) -> Interval:
        return self._base_family.response_domain

    @property
    def has_constant_variance(self) -> bool:
        return self._base_family.has_constant_variance

    def variance(self, mu: Array) -> Array:
        return self._base_family.variance(mu)

    def unit_deviance(self, y: Array, mu: Array) -> Array:
        return self._base_family.unit_deviance(y, mu)

    def cumulant(self, theta: Array) -> Array:
        return self._base_family.cumulant(theta)

    def natural_parameter(self, mu: Array) -> Array:
        return self._base_family.natural_parameter(mu)

    def stabilize(self, y: Array) -> Array:
        return self._base_family.stabilize(y)

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        return self._base_family.row_terms(y, eta, link, observed)

    def variance_log_slope(self, eta: Array, link: Link) -> Array | float:
        return self._base_family.variance_log_slope(eta, link)

    def pearson_residual(self, y: Array, eta: Array, link: Link) -> Array:
        return self._base_family.pearson_residual(y, eta, link)
