"""The family: a variance function and a deviance and, for a true family, a distribution."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families.shape import AuxiliaryParameter
from glmform.links import Interval, Link, get_link
from glmform.links.component import Component, reset_specialized_methods
from glmform.links.elementwise import elementwise
from glmform.links.numerical import estimate_first_derivative, select_step_size

Tails = tuple[Array, Array, Array]
_SPECIALIZED_METHODS = ("row_terms", "pearson_residual", "variance_log_slope")


class RowTerms(NamedTuple):
    """The contribution of each row of unit prior weight to the deviance and its derivatives in eta."""

    deviance: Array
    score: Array
    information: Array
    """Minus the derivative of the score where the observed information was asked for, else `expected`."""
    expected: Array


class Family(Component, ABC):
    """An exponential dispersion family, with density exp((y * theta - b(theta)) / phi + c(y, phi)).

    To write your own, define `variance` and `unit_deviance` on numpy arrays, and set `canonical_link`
    or `default_link`. Define `log_density` for a likelihood, `cdf` for quantile residuals, `quantile`
    for prediction intervals and `sample` for simulation.

    Examples:
        >>> from glmform.families import Family
        >>> class Constant(Family):
        ...     default_link = "identity"
        ...     def variance(self, mu):
        ...         return 1 + 0 * mu
        ...     def unit_deviance(self, y, mu):
        ...         return (y - mu) ** 2
        >>> Constant().has_likelihood
        False
    """

    fixed_dispersion: bool = False
    """Whether phi is 1 rather than estimated."""
    has_trials: bool = False
    """Whether the response is a proportion, and so may be two-level or cbind(successes, failures)."""
    discrete: bool = False
    """Whether the likelihood needs `counts(y, weights)` to be integers."""
    supports_firth: bool = False
    """Whether method="firth" is allowed."""
    shape_estimated: bool = False
    """Whether this family's extra parameter came from the data, so that AIC counts it."""
    maximises_dispersion: bool = False
    """Whether the likelihood is taken at its maximum over phi, rather than at phi = D / n."""
    mean_noun: str = "mean"
    """The word for the mean in "rate ratio" or "risk ratio"."""
    weights_affect_distribution: bool = True
    """Whether a prior weight w gives a row the dispersion phi / w, rather than scaling its log-likelihood."""
    theta: float
    """The negative binomial's theta. Other families have no such attribute."""
    power: float
    """The exponent of V(mu) = mu^power, in the Tweedie, Poisson, gamma and inverse Gaussian families."""

    def __init_subclass__(cls) -> None:
        for attribute in ("canonical_link", "default_link"):
            if isinstance(vars(cls).get(attribute), str | type):
                setattr(cls, attribute, get_link(vars(cls)[attribute]))
        if {"variance", "unit_deviance"} & vars(cls).keys() and not cls.__module__.startswith("glmform."):
            reset_specialized_methods(cls, Family, _SPECIALIZED_METHODS)

    @cached_property
    def name(self) -> str:
        """The name that a summary prints."""
        return type(self).__name__

    @cached_property
    def canonical_link(self) -> Link:
        """The link under which eta is the natural parameter, up to a constant factor."""
        raise self._build_missing_method_error("canonical_link", "a fit without link=")

    @cached_property
    def default_link(self) -> Link:
        """The link of a fit that names none."""
        return get_link(self.canonical_link)

    @cached_property
    def mean_domain(self) -> Interval:
        """The means that the family allows: by default, those on the side of 0 and 1 where V is positive."""
        with np.errstate(all="ignore"):
            positive = np.broadcast_to(
                self.variance(np.array([-1e6, -1.0, -1e-6, 0.0, 1 + 1e-6, 1e6])) > 0, 6
            )
        return Interval(-np.inf if positive[:4].all() else 0.0, np.inf if positive[4:].any() else 1.0)

    @cached_property
    def response_domain(self) -> Interval:
        """The responses that the family allows: by default, the means and any end with a finite deviance."""
        ends = np.array([self.mean_domain.lower, self.mean_domain.upper])
        with np.errstate(all="ignore"):
            middle = np.clip(0.5, *(ends + np.array([0.25, -0.25]) * min(1, ends[1] - ends[0])))
            closed = np.isfinite(ends) & np.isfinite(self.unit_deviance(ends, np.full(2, middle)))
        return Interval(float(ends[0]), float(ends[1]), bool(closed[0]), bool(closed[1]))

    @property
    def has_constant_variance(self) -> bool:
        """Whether V(mu) is constant, so that the deviance is a sum of squares."""
        return False

    @property
    def limiting_family(self) -> Family | None:
        """The family that this one tends to as its auxiliary parameter tends to infinity, if there is one."""
        return None

    @cached_property
    def has_likelihood(self) -> bool:
        """Whether there is a distribution behind the variance function."""
        return type(self).log_density is not Family.log_density

    # The mean and the variance: all that a fit needs.

    @abstractmethod
    def variance(self, mu: Array) -> Array:
        """Compute the variance function V(mu) = b''(theta). A row's variance is phi * V(mu) / w.

        Args:
            mu: means.

        Returns:
            V(mu).

        Examples:
            >>> from glmform.families import Gamma
            >>> print(Gamma().variance(3.0))
            9.0
        """

    @abstractmethod
    def unit_deviance(self, y: Array, mu: Array) -> Array:
        """Compute the unit deviance, twice the integral of (y - t) / V(t) from mu to y.

        Args:
            y: responses.
            mu: means.

        Returns:
            d(y, mu).

        Examples:
            >>> from glmform.families import Gaussian
            >>> print(Gaussian().unit_deviance(1.0, 4.0))
            9.0
        """

    def is_canonical(self, link: Link) -> bool:
        """Test whether a link is this family's canonical link.

        Args:
            link: the link function.

        Returns:
            True if so, in which case the observed and expected information agree.

        Examples:
            >>> from glmform.families import Poisson
            >>> from glmform.links import Log
            >>> Poisson().is_canonical(Log())
            True
        """
        try:
            return link == self.canonical_link
        except GLMError:
            return False

    def row_terms(self, y: Array, eta: Array, link: Link, observed: bool) -> RowTerms:
        """Compute each row's deviance, score and information. The caller suppresses numpy's warnings.

        Args:
            y: responses.
            eta: linear predictors.
            link: the link function.
            observed: whether `information` is the observed rather than the expected one.

        Returns:
            The terms for a prior weight of 1, with derivatives in eta.

        Examples:
            >>> import numpy as np
            >>> from glmform.families import Poisson
            >>> from glmform.links import Log
            >>> Poisson().row_terms(np.array([3.0]), np.zeros(1), Log(), False).score
            array([2.])
        """
        mu, slope = link.mean_and_slope(eta)
        theta_slope = slope / self.variance(mu)
        score = (y - mu) * theta_slope
        information = expected = slope * theta_slope
        if observed and not self.is_canonical(link):
            information = expected - score * (link.curvature(eta) - self.variance_log_slope(eta, link))
        return RowTerms(self.unit_deviance(y, mu), score, information, expected)

    def variance_log_slope(self, eta: Array, link: Link) -> Array | float:
        """Compute the derivative of log V(mu) in eta.

        Args:
            eta: linear predictors.
            link: the link function.

        Returns:
            A value for each row, or one number if it is constant.

        Examples:
            >>> import numpy as np
            >>> from glmform.families import Gamma
            >>> from glmform.links import Log
            >>> Gamma().variance_log_slope(np.zeros(1), Log())
            2.0
        """
        mu, slope = link.mean_and_slope(eta)
        step = select_step_size(mu, (self.mean_domain.lower, self.mean_domain.upper))
        return slope * estimate_first_derivative(self.variance, mu, step) / self.variance(mu)

    @np.errstate(all="ignore")
    def information_log_slope(self, eta: Array, link: Link) -> Array:
        """Compute the derivative of log(mu'^2 / V) in eta, for Firth's adjustment.

        Args:
            eta: linear predictors.
            link: the link function.

        Returns:
            A value for each row.

        Examples:
            >>> import numpy as np
            >>> from glmform.families import Poisson
            >>> from glmform.links import Log
            >>> Poisson().information_log_slope(np.zeros(1), Log())
            array([1.])
        """
        return np.zeros_like(eta) + (2 * link.curvature(eta) - self.variance_log_slope(eta, link))

    @np.errstate(all="ignore")
    def pearson_residual(self, y: Array, eta: Array, link: Link) -> Array:
        """Compute Pearson residuals for a prior weight of 1.

        Args:
            y: responses.
            eta: linear predictors.
            link: the link function.

        Returns:
            (y - mu) / sqrt(V(mu)).

        Examples:
            >>> import numpy as np
            >>> from glmform.families import Poisson
            >>> from glmform.links import Log
            >>> Poisson().pearson_residual(np.array([3.0]), np.zeros(1), Log())
            array([2.])
        """
        mu = link.inverse(eta)
        return np.where(y == mu, 0.0, (y - mu) / np.sqrt(self.variance(mu)))

    # The exponential family.

    def cumulant(self, theta: Array) -> Array:
        """Compute the cumulant function, whose derivative is the mean.

        Args:
            theta: natural parameters.

        Returns:
            b(theta).

        Examples:
            >>> from glmform.families import Poisson
            >>> print(Poisson().cumulant(0.0))
            1.0
        """
        raise self._build_missing_method_error("cumulant(theta)", "this call")

    def natural_parameter(self, mu: Array) -> Array:
        """Compute the natural parameter of a mean.

        Args:
            mu: means.

        Returns:
            The theta at which b'(theta) = mu.

        Examples:
            >>> from glmform.families import Gamma
            >>> print(Gamma().natural_parameter(4.0))
            -0.25
        """
        raise self._build_missing_method_error("natural_parameter(mu)", "this call")

    def stabilize(self, y: Array) -> Array:
        """Apply the variance-stabilising transformation, whose derivative is V ** -0.5.

        Args:
            y: responses.

        Returns:
            The transformed responses.

        Examples:
            >>> from glmform.families import Poisson
            >>> print(Poisson().stabilize(9.0))
            6.0
        """
        raise self._build_missing_method_error("stabilize(y)", "this call")

    # The distribution. `dispersion` is the row's own: phi / w.

    def counts(self, y: Array, weights: Array | float) -> Array:
        """Convert rates or proportions to counts.

        Args:
            y: responses.
            weights: prior weights.

        Returns:
            The values that must be integers for a discrete family's likelihood.

        Examples:
            >>> from glmform.families import Binomial
            >>> Binomial().counts(0.25, 8)
            2.0
        """
        return y * weights

    def log_density(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        """Compute the log density, or for a discrete family the log probability.

        Args:
            y: responses.
            mu: means.
            dispersion: phi / w, for the prior weight w.

        Returns:
            log f(y).

        Examples:
            >>> from glmform.families import Poisson
            >>> print(Poisson().log_density(0, 2.0))
            -2.0
        """
        raise self._build_missing_method_error("log_density(y, mu, dispersion)", "a likelihood")

    def cdf(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        """Compute the distribution function.

        Args:
            y: responses.
            mu: means.
            dispersion: phi / w, for the prior weight w.

        Returns:
            P(Y <= y).

        Examples:
            >>> from glmform.families import Gaussian
            >>> print(Gaussian().cdf(1.0, 1.0))
            0.5
        """
        if type(self).tail_probabilities is Family.tail_probabilities:
            raise self._build_missing_method_error("cdf(y, mu, dispersion)", "a quantile residual")
        below, at, _ = self.tail_probabilities(y, mu, dispersion)
        return np.minimum(below + at, 1.0)

    @elementwise
    def tail_probabilities(self, y: Array, mu: Array, dispersion: Array | float = 1.0) -> Tails:
        """Compute both tails and the point mass, each to full relative precision.

        Args:
            y: responses.
            mu: means.
            dispersion: phi / w, for the prior weight w.

        Returns:
            P(Y < y), P(Y = y) and P(Y > y).

        Examples:
            >>> from glmform.families import Binomial
            >>> print(*(round(p, 3) for p in Binomial().tail_probabilities(0, 0.25)))
            0.0 0.75 0.25
        """
        up_to = self.cdf(y, mu, dispersion)
        at = np.exp(self.log_density(y, mu, dispersion)) if self.discrete else np.zeros_like(up_to)
        return np.maximum(up_to - at, 0.0), at, 1 - up_to

    def quantile(self, p: Array, mu: Array, dispersion: Array | float = 1.0) -> Array:
        """Compute the quantile function.

        Args:
            p: probabilities.
            mu: means.
            dispersion: phi / w, for the prior weight w.

        Returns:
            The smallest y with P(Y <= y) >= p.

        Examples:
            >>> from glmform.families import Poisson
            >>> Poisson().quantile([0.025, 0.975], 10.0)
            array([ 4., 17.])
        """
        raise self._build_missing_method_error("quantile(p, mu, dispersion)", "a prediction interval")

    def sample(self, rng: np.random.Generator, mu: Array, dispersion: Array | float = 1.0) -> Array:
        """Draw random responses.

        Args:
            rng: the random generator.
            mu: means.
            dispersion: phi / w, for the prior weight w.

        Returns:
            One response for each mean.

        Examples:
            >>> import numpy as np
            >>> from glmform.families import Poisson
            >>> Poisson().sample(np.random.default_rng(0), np.ones(3)).shape
            (3,)
        """
        if type(self).quantile is Family.quantile:
            raise self._build_missing_method_error("sample(rng, mu, dispersion)", "simulation")
        return self.quantile(rng.random(np.broadcast(mu, dispersion).shape), mu, dispersion)

    # An extra parameter, such as the negative binomial's theta.

    @property
    def estimates_shape(self) -> bool:
        """Whether an extra parameter is still to be estimated."""
        return False

    def shape_search(self, mean: float) -> AuxiliaryParameter:
        """Describe how to estimate the extra parameter.

        Args:
            mean: the mean of the response, which sets the scale.

        Returns:
            The parameter's transform, bounds and derivatives.

        Examples:
            >>> from glmform.families import Tweedie
            >>> Tweedie().shape_search(1.0).value(0.0)
            1.5
        """
        raise GLMError(f"The {self.name} family has no extra parameter to estimate.")

    def describe_shape(self, se: float) -> str | None:
        """Describe the extra parameter for the summary.

        Args:
            se: its standard error, or NaN.

        Returns:
            A sentence, or None if there is nothing to report.

        Examples:
            >>> from glmform.families import Tweedie
            >>> Tweedie(1.5).describe_shape(float("nan"))
            'The variance power is fixed at 1.5.'
        """
        return None

    def shape_caution(self) -> str | None:
        """Check whether the extra parameter was estimated at a bound of its range.

        Returns:
            The text of a warning if so, and otherwise None.

        Examples:
            >>> from glmform.families import NegativeBinomial
            >>> NegativeBinomial().with_shape(2.0).shape_caution() is None
            True
        """
        return None

    def with_shape(self, value: float) -> Family:
        """Set the extra parameter to an estimate.

        Args:
            value: the estimate.

        Returns:
            A copy of this family with that value, which AIC counts as a parameter.

        Examples:
            >>> from glmform.families import NegativeBinomial
            >>> NegativeBinomial().with_shape(2.0).theta
            2.0
        """
        raise GLMError(f"The {self.name} family has no extra parameter to set.")

    def _build_missing_method_error(self, member: str, purpose: str) -> GLMError:
        return GLMError(
            f"The {self.name} family has no {member}, which {purpose} needs. "
            "Use a family with a full distribution or, in a family of your own, define it."
        )
