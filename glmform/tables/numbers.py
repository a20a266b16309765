"""Number formatting that matches R: a column shares one notation and one count of decimals.

NaN becomes the caller's `missing` text.
"""

import math
import sys
from collections.abc import Callable, Sequence

MIN_P_VALUE = sys.float_info.epsilon
STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"), (0.1, "."))
LEGEND = "Signif. codes:  0 '***' 0.001 '**' 0.01 '*' 0.05 '.' 0.1 ' ' 1"


def format_numbers(values: Sequence[float], digits: int, missing: str = "NA") -> list[str]:
    """Format `values` to at least `digits` significant digits, without trailing zeros common to all."""
    spec = _select_format_spec([value for value in values if math.isfinite(value)], digits)
    # "z" drops the sign of a negative zero.
    return [
        format(value, f"z{spec}") if math.isfinite(value) else _format_non_finite(value, missing)
        for value in values
    ]


def format_number(value: float, digits: int = 7, missing: str = "NA") -> str:
    """Format one value to `digits` significant digits."""
    return format_numbers([value], digits, missing)[0].lstrip()


def format_counts(values: Sequence[float], missing: str = "NA") -> list[str]:
    """Format counts in full, so that 100000 degrees of freedom do not become 1e+05. Fractions are kept."""
    if any(math.isfinite(value) and value % 1 for value in values):
        return format_numbers(values, 7, missing)
    return [
        str(int(value)) if math.isfinite(value) else _format_non_finite(value, missing) for value in values
    ]


def format_p_values(values: Sequence[float], digits: int, missing: str = "NA") -> list[str]:
    """Format p-values in three groups with separate notations: from 1e-4, smaller, and below epsilon."""
    cells = [missing] * len(values)
    ordinary = format_selected_cells(cells, values, lambda p: p >= 1e-4, digits)
    small = format_selected_cells(cells, values, lambda p: MIN_P_VALUE <= p < 1e-4, digits)
    bound = _format_p_bound(digits, max(map(len, ordinary + small), default=0))
    return [bound if p < MIN_P_VALUE else cell for p, cell in zip(values, cells, strict=True)]


def format_estimates(values: Sequence[float], digits: int, missing: str = "NA") -> list[str]:
    """Format estimates and standard errors to the decimals at which the smallest has `digits` digits."""
    smallest = min((abs(value) for value in values if value and math.isfinite(value)), default=1.0)
    decimals = max(1, digits - 1 - math.floor(math.log10(smallest)))
    return format_numbers([round(value, decimals) for value in values], digits, missing)


def format_statistics(values: Sequence[float], digits: int, missing: str = "NA") -> list[str]:
    """Format test statistics to at most `digits - 1` decimals."""
    return format_numbers([round(value, digits - 1) for value in values], digits, missing)


def round_to_largest(values: Sequence[float], digits: int) -> list[float]:
    """Round where the largest value has about `digits` digits, so that 1e-15 beside 3 shows as zero."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0.0)
    decimals = max(0, math.floor(digits - math.log10(largest) + 0.5)) if largest else digits
    return [round(value, decimals) for value in values]


def format_stars(p: float) -> str:
    """Return the significance code of a p-value."""
    for level, code in STARS:
        if p <= level:
            return code
    return ""


def format_selected_cells(
    cells: list[str], values: Sequence[float], is_selected: Callable[[float], bool], digits: int
) -> list[str]:
    """Format the selected `values` as one group, store them in `cells`, and return them."""
    indices = [index for index, value in enumerate(values) if is_selected(value)]
    group = format_numbers([values[index] for index in indices], digits)
    for index, cell in zip(indices, group, strict=True):
        cells[index] = cell
    return group


def _select_format_spec(finite: Sequence[float], digits: int) -> str:
    """Return the format specification of a column: fixed, unless scientific notation is narrower."""
    if not finite:
        return ""
    spec = f".{digits - 1}e"
    shapes = {_parse_scientific(format(abs(value), spec)) for value in finite}
    significant = max(count for count, _ in shapes)
    decimals = max(0, max(count - 1 - exponent for count, exponent in shapes))
    minimum, maximum = min(finite), max(finite)
    fixed = (
        max(_measure_integer_width(minimum, digits), _measure_integer_width(maximum, digits))
        + decimals
        + (decimals > 0)
    )
    exponent_width = 5 if any(abs(exponent) >= 100 for _, exponent in shapes) else 4
    scientific = (minimum < 0) + significant + (significant > 1) + exponent_width
    return f"{fixed}.{decimals}f" if fixed <= scientific else f"{scientific}.{significant - 1}e"


def _measure_integer_width(value: float, digits: int) -> int:
    """Count the characters before the decimal point after rounding: at four digits, 9.99996 has two."""
    digit_count = len(str(int(abs(value))))
    return (value < 0) + len(str(int(round(abs(value), max(0, digits - digit_count)))))


def _parse_scientific(scientific: str) -> tuple[int, int]:
    """Return the count of significant digits and the exponent: "1.200e+03" gives (2, 3)."""
    mantissa, _, exponent = scientific.partition("e")
    return max(1, len(mantissa.rstrip("0")) - 1), int(exponent)


def _format_p_bound(digits: int, width: int) -> str:
    """Return "< 2.2e-16", shortened to match the `width` of the other cells (0 if there are none)."""
    shown = max(1, digits - 2)
    if 0 < width < shown + 6:
        shown = max(1, width - 7)
    return ("<" if shown == 1 and width <= 6 else "< ") + format_number(MIN_P_VALUE, shown)


def _format_non_finite(value: float, missing: str) -> str:
    if math.isnan(value):
        return missing
    return "Inf" if value > 0 else "-Inf"
