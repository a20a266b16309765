"""The table of built-in families, and the parsing of a family's name, R call or saved form."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from glmform.errors import GLMError, format_suggestion
from glmform.families.base import Family
from glmform.families.beta import Beta, BetaBinomial
from glmform.families.binomial import Binomial
from glmform.families.categorical import Multinomial, Ordinal
from glmform.families.gamma import Gamma
from glmform.families.gaussian import Gaussian
from glmform.families.inverse_gaussian import InverseGaussian
from glmform.families.negative_binomial import NegativeBinomial
from glmform.families.poisson import Poisson
from glmform.families.quasi import Quasi, QuasiBinomial, QuasiPoisson
from glmform.families.tweedie import Tweedie
from glmform.links import Link, Power, get_link
from glmform.links.component import deserialize_component
from glmform.links.table import instantiate_class, parse_number

FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "quasipoisson": QuasiPoisson,
    "quasibinomial": QuasiBinomial,
    "quasi": Quasi,
    "negative_binomial": NegativeBinomial,
    "tweedie": Tweedie,
    "ordinal": Ordinal,
    "multinomial": Multinomial,
    "beta": Beta,
    "beta_binomial": BetaBinomial,
}
_FAMILIES_BY_NORMALIZED_NAME = {name.replace("_", ""): cls for name, cls in FAMILIES.items()}

_POSITIONAL_ARGUMENTS: dict[type[Family], tuple[str, ...]] = {
    Quasi: ("link", "variance"),
    NegativeBinomial: ("theta", "link"),
    Tweedie: ("power", "link"),
}
"""The arguments of R's calls, in R's order. The other families take a link only."""

_CALL = re.compile(r"(?:\w+::)?([\w.-]+)(?:\((.*)\))?")
_MAX_TEXT_LENGTH = 200


def resolve_family(family: object, link: object = None) -> tuple[Family, Link]:
    """The family and link that the `family` and `link` arguments of a fit ask for."""
    resolved, named_link = _parse_text(family) if isinstance(family, str) else (_convert_object(family), None)
    if link is None:
        return resolved, named_link or get_link(resolved.default_link)
    chosen = get_link(link)
    if named_link is not None and named_link != chosen:
        raise GLMError(
            f"Two links were given: {named_link.name!r} in family={family!r} and link={chosen.name!r}. "
            "Give only one."
        )
    return resolved, chosen


def deserialize_family(saved: Mapping[str, Any], context: Mapping[str, Any] | None = None) -> Family:
    """The family that `to_dict` described. A user's own class is looked up by its name in `context`."""
    return deserialize_component(saved, Family, FAMILIES.values(), context)  # type: ignore[type-abstract]


def _convert_object(family: object) -> Family:
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        return instantiate_class(family)
    raise GLMError(
        f"family must be a name such as 'poisson' or a glmform Family object, not {family!r:.100}."
    )


@lru_cache(maxsize=256)
def _parse_text(text: str) -> tuple[Family, Link | None]:
    call = _CALL.fullmatch(re.sub(r"""[\s'"]""", "", text.lower())) if len(text) <= _MAX_TEXT_LENGTH else None
    cls = _FAMILIES_BY_NORMALIZED_NAME.get(re.sub(r"[._-]", "", call[1])) if call else None
    if call is None or cls is None:
        hint = format_suggestion(text.partition("(")[0], FAMILIES)
        raise GLMError(f"Unknown family {text!r:.100}.{hint} The families are {', '.join(FAMILIES)}.")
    arguments = _parse_arguments(text, call[2] or "", _POSITIONAL_ARGUMENTS.get(cls, ("link",)))
    link = arguments.pop("link", None)
    return cls(**arguments), link


def _parse_arguments(text: str, inside: str, names: tuple[str, ...]) -> dict[str, Any]:
    """A call's arguments, matched as R does: those with names first, and then the rest in order."""
    parts = [re.fullmatch(r"(?:([\w.]+)=)?(.*)", part) for part in inside.split(",") if part]
    given = [(part[1], part[2]) for part in parts if part]
    arguments: dict[str, Any] = {}
    for key, value in sorted(given, key=lambda pair: pair[0] is None):
        free = [name for name in names if name not in arguments]
        name, parse = _ARGUMENT_PARSERS.get(key or "".join(free[:1]), ("", str))
        if name not in free:
            raise GLMError(
                f"family={text!r} has an extra or unknown argument, {key or value!r}."
                f"{format_suggestion(key, free) if key else ''} This family takes {' and '.join(names)}."
            )
        arguments[name] = parse(value)
    return arguments


def _parse_shape(text: str) -> float | None:
    return None if text in ("none", "null") else parse_number(text)


_ARGUMENT_PARSERS: dict[str, tuple[str, Callable[[str], object]]] = {
    "link": ("link", get_link),
    "link.power": ("link", lambda text: Power(parse_number(text))),
    "variance": ("variance", str),
    "theta": ("theta", _parse_shape),
    "power": ("power", _parse_shape),
    "var.power": ("power", _parse_shape),
}
"""For each argument's spelling, what it sets and how its text is read."""
