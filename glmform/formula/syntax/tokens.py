"""The lexer for R's formula syntax, and errors that show a position in the text."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from glmform.errors import FormulaError
from glmform.formula.syntax.nodes import Logical, Name, Node, Number, Text

MAX_LENGTH = 1_000_000
"""The maximum number of characters in a formula."""
MAX_TOKENS = 80_000
"""The maximum number of tokens in a formula."""

CONSTANTS: dict[str, Node] = {
    **dict.fromkeys(["TRUE", "True"], Logical(True)),
    **dict.fromkeys(["FALSE", "False"], Logical(False)),
    **dict.fromkeys(["NA", "NA_real_", "NA_integer_", "NA_character_"], Logical(None)),
    "Inf": Number(math.inf),
}
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", "\\": "\\"}

# Unicode characters that replace operators in text pasted from a PDF or a word processor.
_UNICODE_OPERATORS = {
    **dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-"),
    **dict.fromkeys("\u223c\u02dc\uff5e", "~"),
    **dict.fromkeys("\u2217\u00d7", "*"),
    "\u02c6": "^",
    "\u2264": "<=",
    "\u2265": ">=",
    "\u2260": "!=",
}
_SYNONYMS = {"**": "^", "&&": "&", "||": "|", **_UNICODE_OPERATORS}
_INVISIBLE = r"\s\u200b\ufeff"
_LETTER = rf"(?:[A-Za-z0-9._]|[^\x00-\x7f{_INVISIBLE}\u2018\u2019\u201c\u201d{''.join(_UNICODE_OPERATORS)}])"
_NAME = re.compile(rf"{_LETTER}++")
_TOKEN = re.compile(
    rf"""(?:[{_INVISIBLE}]|\\\r?\n|\#[^\n\r]*)*+
    (?: (?P<number> (?:0[xX][0-9a-fA-F]+ | (?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?) L?)
      | (?P<name> {_LETTER}++ (?:::{_LETTER}++)?)
      | (?P<backticks> `(?:[^`\\]|\\.)*+`)
      | (?P<text> "(?:[^"\\]|\\.)*+" | '(?:[^'\\]|\\.)*+'
          | [\u201c\u201d](?:[^\u201c\u201d"\\]|\\.)*+[\u201c\u201d"]
          | [\u2018\u2019](?:[^\u2018\u2019'\\]|\\.)*+[\u2018\u2019'])
      | (?P<unclosed> ["'`\u2018\u2019\u201c\u201d])
      | (?P<symbol> %[^%\s]{{0,10}}% | \*\* | && | \|\| | [<>=!]= | // | :: | .)
      | (?P<end> \Z))""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|[uU]\{[0-9a-fA-F]{1,8}\})|(.))",
    re.DOTALL,
)
_EXCERPT_RADIUS = 45


class Token(NamedTuple):
    """A token. `kind` is number, name, backticks, text or end, or else the normalized symbol."""

    kind: str
    lexeme: str
    position: int


def build_formula_error(text: str, position: int, message: str) -> FormulaError:
    """Return an error with an excerpt of `text` and a caret under `position`, if that is in range."""
    if not 0 <= position <= len(text):
        return FormulaError(message)
    before = text[max(position - _EXCERPT_RADIUS - 1, 0) : position].rpartition("\n")[2]
    after = text[position : position + _EXCERPT_RADIUS + 1].partition("\n")[0]
    before = "..." + before[1:] if len(before) > _EXCERPT_RADIUS else before
    after = after[:-1] + "..." if len(after) > _EXCERPT_RADIUS else after
    line = "".join(character if character.isprintable() else " " for character in before + after)
    return FormulaError(f"{message}\n    {line.rstrip()}\n    {' ' * len(before)}^")


def tokenize_formula(text: str) -> list[Token]:
    """Return the tokens of `text`, without whitespace and comments, followed by one of kind "end"."""
    if len(text) > MAX_LENGTH:
        raise _build_length_error(text, MAX_LENGTH, f"{MAX_LENGTH:,} characters")
    tokens: list[Token] = []
    for match in _TOKEN.finditer(text):
        kind = str(match.lastgroup)
        lexeme = match[kind]
        if kind == "end":
            break
        if kind == "unclosed":
            raise build_formula_error(text, match.start(kind), "This quote is never closed.")
        if len(tokens) == MAX_TOKENS:
            raise _build_length_error(text, match.start(kind), f"{MAX_TOKENS:,} names, numbers and symbols")
        symbol = _SYNONYMS.get(lexeme, lexeme) if kind == "symbol" else kind
        tokens.append(Token(symbol, lexeme, match.start(kind)))
    end = tokens[-1].position + len(tokens[-1].lexeme) if tokens else 0
    return [*tokens, Token("end", "", end)]


def is_plain_name(name: str) -> bool:
    """Whether a name is made of letters, digits, dots and underscores, and does not start as a number."""
    plain = name.replace(".", "_").isidentifier() and _NAME.fullmatch(name)
    return bool(plain) and not re.match(r"\.[0-9]", name)


def parse_value(token: Token, text: str) -> Node:
    """Return the node for a name or a literal."""
    if token.kind == "number":
        return _parse_number(token)
    if token.kind == "text":
        return Text(unquote_token(token, text), token.position)
    if token.kind == "backticks":
        return Name(unquote_token(token, text), token.position)
    if token.lexeme in CONSTANTS:
        return replace(CONSTANTS[token.lexeme], position=token.position)
    return Name("NULL" if token.lexeme == "None" else parse_name(token, text), token.position)


def parse_name(token: Token, text: str) -> str:
    """Validate and return an unquoted name, which may have a package prefix such as `splines::`."""
    if not all(map(is_plain_name, token.lexeme.split("::"))):
        message = "This is not a valid name. Put a column's name in backticks if it has unusual characters."
        raise build_formula_error(text, token.position, message)
    return token.lexeme


def unquote_token(token: Token, text: str) -> str:
    """Return the text between quotes or backticks, with R's escape sequences decoded."""

    def decode_escape(match: re.Match[str]) -> str:
        octal, hexadecimal, letter = match.groups()
        if letter is None:
            code = int(octal, 8) if octal else int(hexadecimal[1:].strip("{}"), 16)
            if code < 0xD800 or 0xDFFF < code <= 0x10FFFF:
                return chr(code)
        elif letter in ESCAPES or letter in "\"'` \n":
            return ESCAPES.get(letter, letter)
        message = "This is not a valid escape. Write \\\\ for a backslash."
        raise build_formula_error(text, token.position + 1 + match.start(), message)

    return _ESCAPE.sub(decode_escape, token.lexeme[1:-1])


def _parse_number(token: Token) -> Number:
    digits = token.lexeme.removesuffix("L")
    if digits[:2].lower() == "0x":
        value = float.fromhex(digits) if len(digits) < 256 else math.inf
    else:
        value = float(digits)
    if digits.isdigit() and 2**53 <= value < 2**128 and int(digits[-39:]) != value:
        value = int(digits[-39:])  # an identifier, which float64 would round
    return Number(value, digits != token.lexeme and value.is_integer() and value < 2**31, token.position)


def _build_length_error(text: str, position: int, limit: str) -> FormulaError:
    message = f"The formula is longer than the limit of {limit}. Write . for all the other columns."
    return build_formula_error(text, position, message)
