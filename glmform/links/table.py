"""The table of built-in links, and the parsing of a link's name or saved form."""

import re
from collections.abc import Mapping
from inspect import signature
from typing import Any

from glmform.errors import GLMError, format_suggestion
from glmform.links.base import Link
from glmform.links.component import Component, deserialize_component
from glmform.links.negative_binomial import NegativeBinomialLink
from glmform.links.power import Identity, Inverse, InverseSquare, Log, Power, Sqrt
from glmform.links.probability import Cauchit, CLogLog, Logit, LogLog, Probit

_NAMED = (Identity, Log, Logit, Probit, CLogLog, LogLog, Cauchit, Inverse, InverseSquare, Sqrt)
LINKS: dict[str, Link] = {link.name: link for link in (cls() for cls in _NAMED)}

_POWER = re.compile(r"power\((?:k=|lambda=)?([^()]*)\)|mu\^\(?([^()]*)\)?")


def get_link(link: object) -> Link:
    """The link for a name such as "logit" or "Power(0.25)", a `Link` object, or a `Link` class."""
    if isinstance(link, Link):
        return link
    if isinstance(link, str):
        return LINKS.get(link) or _parse_text(link)
    if isinstance(link, type) and issubclass(link, Link):
        return instantiate_class(link)
    raise GLMError(f"link must be a name such as 'log' or a Link object, not {link!r:.100}.")


def instantiate_class[Kind: Component](cls: type[Kind]) -> Kind:
    """Return an instance of a class that was passed instead of an object."""
    try:
        signature(cls).bind()
        return cls()
    except TypeError as error:
        raise GLMError(
            f"{cls.__name__}() cannot be instantiated ({error}). Pass an object, not the class."
        ) from error


def parse_number(text: str) -> float:
    """A number or a fraction such as "1/3"."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / (float(denominator) if slash else 1)
    except ValueError, ZeroDivisionError:
        raise GLMError(f"Expected a number such as 1.5 or 1/3, not {text!r:.100}.") from None


def _parse_text(text: str) -> Link:
    name = "".join(text.lower().split()).replace("**", "^")
    if name in LINKS:
        return LINKS[name]
    if power := _POWER.fullmatch(name):
        return Power(parse_number(power[1] or power[2] or ""))
    raise GLMError(
        f"Unknown link {text!r:.100}.{format_suggestion(text, LINKS)} "
        f"The links are {', '.join(LINKS)} and Power(k)."
    )


def deserialize_link(saved: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> Link:
    """The link that `to_dict` described. A user's own class is looked up by its name in `context`."""
    return deserialize_component(saved, Link, (*_NAMED, Power, NegativeBinomialLink), context)  # type: ignore[type-abstract]
