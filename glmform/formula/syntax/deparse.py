"""Format a syntax tree as R's deparse() does in the labels of terms and columns."""

import math
import re

from glmform.data.frames.columns import escape_surrogates
from glmform.formula.syntax.nodes import Call, Logical, Name, Node, Number, Text
from glmform.formula.syntax.operators import get_precedence, is_infix
from glmform.formula.syntax.tokens import CONSTANTS, ESCAPES, is_plain_name

_UNSPACED = ("^", ":", "/", "%%", "%/%")
_RESERVED = {"if", "else", "repeat", "while", "function", "for", "in", "next", "break", "None", *CONSTANTS}
_ESCAPED = {character: "\\" + letter for letter, character in ESCAPES.items()}


def deparse_node(node: Node, *, exact: bool = False) -> str:
    """Format `node` as R does. With `exact`, a number that needs more than R's 15 digits keeps them."""
    match node:
        case Name(name):
            return _format_name(name)
        case Number(value, integer):
            digits = str(int(value)) if integer or isinstance(value, int) else format_number(value)
            return repr(value) if exact and float(digits) != value else digits
        case Text(value):
            return _quote_text(value, '"')
        case Logical(value):
            return "NA" if value is None else str(value).upper()
    return _format_infix_chain(node, exact) if is_infix(node) else _format_call(node, exact)


def format_number(x: float) -> str:
    """Format `x` as R does: at most 15 digits, in fixed notation unless scientific is shorter."""
    if math.isnan(x):
        return "NaN"
    if math.isinf(x):
        return "Inf" if x > 0 else "-Inf"
    if x == 0:
        return "0"
    mantissa, exponent = f"{x:.14e}".split("e")
    mantissa = mantissa.rstrip("0")
    decimals = max(len(mantissa.partition(".")[2]) - int(exponent), 0)
    fixed, scientific = f"{x:.{decimals}f}", f"{mantissa.rstrip('.')}e{exponent}"
    return fixed if len(fixed) <= len(scientific) else scientific


def _format_infix_chain(node: Node, exact: bool) -> str:
    """Format infix operations. Left operands are iterated, so a long sum cannot overflow the stack."""
    fragments = []
    while isinstance(node, Call) and is_infix(node):
        symbol = node.function if node.function in _UNSPACED else f" {node.function} "
        node, right = node.arguments
        fragments.append(symbol + deparse_node(right, exact=exact))
    return deparse_node(node, exact=exact) + "".join(reversed(fragments))


def _format_call(call: Call, exact: bool) -> str:
    arguments = ", ".join(
        (f"{_format_name(keyword)} = " if keyword else "") + deparse_node(argument, exact=exact)
        for keyword, argument in zip(call.keywords, call.arguments, strict=True)
    )
    if get_precedence(call) is not None:
        return call.function + arguments
    return f"({arguments})" if call.function == "(" else f"{call.function}({arguments})"


def _format_name(name: str) -> str:
    plain = is_plain_name(name) and not name.startswith("_") and name not in _RESERVED
    return name if plain else _quote_text(name, "`")


def _quote_text(text: str, quote: str) -> str:
    def escape_character(match: re.Match[str]) -> str:
        character, code = match[0], ord(match[0])
        if character == quote:
            return "\\" + quote
        return _ESCAPED.get(character, f"\\{code:03o}" if code < 0x80 else f"\\u{code:04x}")

    text = escape_surrogates(text)
    return quote + re.sub(rf"[{quote}\\\x00-\x1f\x7f-\x9f\u2028\u2029]", escape_character, text) + quote
