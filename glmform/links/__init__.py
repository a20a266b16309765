"""Link functions: g(mu) = eta."""

from glmform.links.base import Link, LogCurve
from glmform.links.interval import Interval
from glmform.links.power import Identity, Inverse, InverseSquare, Log, Power, Sqrt
from glmform.links.probability import Cauchit, CLogLog, Logit, LogLog, Probit
from glmform.links.table import LINKS, deserialize_link, get_link

__all__ = [
    "LINKS",
    "CLogLog",
    "Cauchit",
    "Identity",
    "Interval",
    "Inverse",
    "InverseSquare",
    "Link",
    "Log",
    "LogCurve",
    "LogLog",
    "Logit",
    "Power",
    "Probit",
    "Sqrt",
    "deserialize_link",
    "get_link",
]
