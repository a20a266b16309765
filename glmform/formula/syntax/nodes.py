"""The syntax tree of an expression. Equality and hashing ignore a node's position in the text."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Name:
    """A column or a value from `context`, without its backticks."""

    name: str
    position: int = field(default=-1, compare=False)


@dataclass(frozen=True)
class Number:
    """A number, `Inf` included. `integer` marks one written as `2L`, which R never prints as `1e+05`."""

    value: float
    integer: bool = field(default=False, compare=False)
    position: int = field(default=-1, compare=False)


@dataclass(frozen=True)
class Text:
    """A quoted string."""

    value: str
    position: int = field(default=-1, compare=False)


@dataclass(frozen=True)
class Logical:
    """`TRUE`, `FALSE`, or `NA` as None."""

    value: bool | None
    position: int = field(default=-1, compare=False)


@dataclass(frozen=True)
class Call:
    """A function call or an operation.

    `function` is as written (`log`, `np.log`, `splines::ns`), or an operator in R's notation (`^`, `%in%`,
    `-` with one or two arguments), or `(` for parentheses. `keywords` has an entry for each argument,
    empty where it is positional.
    """

    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[str, ...]
    position: int = field(default=-1, compare=False)

    def __deepcopy__(self, memo: object) -> Call:
        # Trees are immutable, and copying a long sum would overflow the stack.
        return self


type Node = Name | Number | Text | Logical | Call
