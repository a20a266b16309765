"""The likelihood of a generalized linear model (McCullagh and Nelder 1989, section 2.5)."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from glmform.arrays import Array
from glmform.errors import GLMError
from glmform.families import Family, RowTerms
from glmform.links import CLogLog, Identity, Inverse, Link, Log, Logit, LogLog, Power, Probit, Sqrt
from glmform.links.negative_binomial import NegativeBinomialLink

# The other links with a concave log-likelihood (Wedderburn 1976), by the family's canonical link,
# which identifies its variance function.
_CONCAVE_LINKS: dict[type[Link], tuple[type[Link], ...]] = {
    Logit: (Probit, CLogLog, LogLog, Log, Identity),
    Log: (Identity, Sqrt),
    Inverse: (Log,),
    NegativeBinomialLink: (Log,),
}


@dataclass(frozen=True)
class FamilyLikelihood:
    """A family with a link, at a dispersion of 1.

    The score is (y - mu) mu' / V(mu), and the expected information is the working weight mu'^2 / V(mu).
    """

    family: Family
    link: Link

    predictor_count: ClassVar[int] = 1

    def compute_row_terms(self, y: Array, eta: Array, observed: bool) -> RowTerms:
        return self.family.row_terms(y, eta, self.link, observed)

    @cached_property
    def is_canonical(self) -> bool:
        """Whether the observed information equals the expected information."""
        return self.family.is_canonical(self.link)

    @cached_property
    def has_constant_information(self) -> bool:
        """Whether X'WX is independent of the coefficients, as in a linear model."""
        return self.is_canonical and type(self.link) is Identity

    @cached_property
    def is_concave(self) -> bool:
        """Whether the log-likelihood is known to be concave in eta, and so has no second maximum."""
        if self.is_canonical:
            return True
        try:
            canonical_link = self.family.canonical_link
        except GLMError:
            return False
        if type(canonical_link) is Power:  # V(mu) = mu^(1 - k).
            return type(self.link) is Log and -1 <= canonical_link.k <= 0
        return type(self.link) in _CONCAVE_LINKS.get(type(canonical_link), ())
