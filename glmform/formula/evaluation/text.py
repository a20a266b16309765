"""Diagnostics for data that was misread from a file: numbers stored as text, and inconsistent labels."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from glmform.errors import DataError, GLMWarning, format_suggestion, format_truncated_list

MAX_CODE_COUNT = 20
"""Text that is all integers is a factor up to this many distinct values."""

MAX_MIXED_CODE_COUNT = 12
"""The limit where some values are not numbers, as in "1", "2", "3+"."""

_SIGN = r"[-+\u2212\u2013(]?\s*"
_UNIT = r"(?:[$€£¥%]|[A-Z]{3}(?=\s)|(?<=\s)[A-Z]{3})?"
_DIGITS = r"(?:\d{1,3}(?:[,.'\u2019\s]\d{2,3})*[,.'\u2019\s]\d{3}|\d*)(?:[.,]\d+|(?<=\d)\.?)(?:[eE][-+]?\d+)?"
_FORMATTED_NUMBER = re.compile(rf"'?{_SIGN}{_UNIT}\s*{_SIGN}{_DIGITS}\s*{_UNIT}\)?")
_PLAIN_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|[-+]?Inf", re.ASCII)
_INTEGER = re.compile(r"[-+]?\d+(?:\.0+)?")
_MISSING_MARKER = re.compile(r"[\W_]*|n\.?/?[ad]\.?|nan|null|#.*", re.IGNORECASE)
_MEASUREMENT = re.compile(r"[-+]?\d+[.,]\d+ ?[^\d\s]{1,6}")
_INVISIBLE_CHARACTERS = {0xA0: " ", 0xAD: "", 0x200B: "", 0xFEFF: ""}
_MAX_NUMBER_LENGTH = 40
_LEVEL_SAMPLE_SIZE = 2_000


def parse_number(text: str) -> float | None:
    """Parse a decimal number, or return None. An integer that float64 would round is an `int`."""
    stripped = text.strip()
    if len(stripped) > 400 or not _PLAIN_NUMBER.fullmatch(stripped):
        return None
    number = float(stripped)
    return int(stripped) if 2**53 <= abs(number) < 2**128 and stripped.lstrip("+-").isdigit() else number


def _is_formatted_number(text: str) -> bool:
    return len(text) <= _MAX_NUMBER_LENGTH and _FORMATTED_NUMBER.fullmatch(text) is not None


def looks_like_numbers(levels: Sequence[str], row_count: int) -> bool:
    """Return whether text with the distinct values `levels` holds measurements rather than codes."""
    texts = [level.strip() for level in levels[:: 1 + len(levels) // _LEVEL_SAMPLE_SIZE]]
    if sum(map(bool, map(_MEASUREMENT.fullmatch, texts))) > max(MAX_CODE_COUNT, len(texts) / 2):
        return True  # as in "12.5 kg"
    numbers = [text for text in texts if _is_formatted_number(text)]
    if not numbers:
        return False
    others = set(texts).difference(numbers)
    non_numeric = [text for text in others if not _MISSING_MARKER.fullmatch(text)]
    if len(non_numeric) >= len(numbers):
        return False
    if len(non_numeric) < len(others) or not all(map(_INTEGER.fullmatch, numbers)):
        return len(numbers) > 1
    if not non_numeric and any(len(text) > 1 and text[0] == "0" and text[1] != "." for text in numbers):
        return False  # leading zeros mark codes, such as postcodes
    is_nearly_unique = len(numbers) > 5 and 2 * len(numbers) > row_count
    return is_nearly_unique or len(numbers) > (MAX_MIXED_CODE_COUNT if non_numeric else MAX_CODE_COUNT)


def build_numeric_text_error(name: str, levels: Sequence[str], may_be_factor: bool = False) -> DataError:
    """Build the error for numbers stored as text, which lists the values that cannot be parsed."""
    unparsed = [level for level in levels if parse_number(level) is None]
    invalid = [level for level in unparsed if not _is_formatted_number(level.strip())]
    formatted = [level for level in unparsed if _is_formatted_number(level.strip())]
    hints = []
    if invalid:
        hints.append(
            f"It holds {format_truncated_list(map(repr, invalid[:5]), len(invalid))}: "
            f"correct such values, or read them as missing, as with na_values={invalid[:3]!r} "
            "in pandas.read_csv."
        )
    if formatted:
        hints.append(
            f"It holds {format_truncated_list(map(repr, formatted[:5]), len(formatted))}: "
            "read decimal commas and thousands separators with decimal=',' or thousands=',' "
            "in pandas.read_csv, and strip signs such as %."
        )
    if not unparsed:
        hints.append(
            f"It holds {format_truncated_list(map(repr, levels[:5]), len(levels))}: use as.numeric({name})."
        )
    if may_be_factor:
        hints.append(f"If each value is meant as a level, write factor({name}).")
    return DataError(f"{name} looks like numbers, but is stored as text. {' '.join(hints)}")


def build_non_numeric_error(name: str, levels: Sequence[str], is_text: bool) -> DataError:
    """Build the error for text or a factor in arithmetic."""
    numeric_count = sum(
        _is_formatted_number(level.strip()) or bool(_MEASUREMENT.fullmatch(level)) for level in levels
    )
    if is_text and 2 * numeric_count >= len(levels) > 0:
        return build_numeric_text_error(name, levels)
    hint = "" if is_text else f" If its levels are numbers, as.numeric(as.character({name})) gives them."
    return DataError(
        f"Numbers are needed, but {name} is {'text' if is_text else 'a factor'}, "
        f"with the values {format_truncated_list(map(repr, levels[:5]), len(levels))}.{hint}"
    )


def normalize_label(text: str) -> str:
    """Return `text` casefolded and NFKC-normalized, without surrounding spaces or a final full stop."""
    visible = text if text.isascii() else unicodedata.normalize("NFKC", text).translate(_INVISIBLE_CHARACTERS)
    return visible.strip().removesuffix(".").casefold()


def collect_similar_label_warnings(name: str, levels: Sequence[str]) -> list[GLMWarning]:
    """Return warnings for levels that are blank, or equal after `normalize_label`."""
    keys = list(map(normalize_label, levels))
    if len(set(keys)) == len(keys) and "" not in keys:
        return []
    groups = defaultdict(list)
    for key, level in zip(keys, levels, strict=True):
        groups[key].append(repr(level))
    blank = groups.pop("", None)
    similar = [" / ".join(group) for group in groups.values() if len(group) > 1]
    messages = []
    if similar:
        messages.append(
            f"{name} has levels that differ only in letter case, spacing or a full stop: "
            f"{format_truncated_list(similar)}. "
            "They are fitted as different levels. If they are the same, clean the column first."
        )
    if blank:
        messages.append(
            f"{name} has a blank level, {format_truncated_list(blank)}, which is fitted like any other. "
            "If it marks missing values, replace it with None."
        )
    return list(map(GLMWarning, messages))


def format_missing_column_hint(name: str, columns: Sequence[str]) -> str:
    """Return a sentence on why the column `name` is not found: a similar name, or a misread file."""
    for separator in ";\t|,":
        if len(columns) == 1 and separator in columns[0]:
            return (
                f" The data has only one column, {columns[0][:80]!r}, so the file seems to have been read "
                f"with the wrong separator: try pandas.read_csv(..., sep={separator!r})."
            )
    normalized = {re.sub(r"[\W_]", "", column.casefold()): column for column in columns}
    if match := normalized.get(re.sub(r"[\W_]", "", name.casefold())):
        backtick_hint = "" if re.fullmatch(r"[\w.]+", match) else f" In a formula, write it as `{match}`."
        return f" Did you mean {match!r}?{backtick_hint}"
    examples = format_truncated_list((repr(column[:60]) for column in columns[:8]), len(columns), 8)
    column_list = f" The columns are {examples}."
    if len(columns) == 1 or 2 * sum(column.startswith("Unnamed: ") for column in columns) >= len(columns) > 0:
        return (
            f"{column_list} If the file has a title above its header, or another separator, "
            "use skiprows= or sep=."
        )
    return format_suggestion(name, columns) or (column_list if columns else " The data has no columns.")
