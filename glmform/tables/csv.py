"""CSV at full precision, in which text cannot become a spreadsheet formula."""

import csv
import io
import re
from numbers import Real

import numpy as np
import pandas as pd

# A spreadsheet may also start a cell after a semicolon, a tab or a line break, depending on its locale.
# See OWASP, "CSV Injection". The last four characters are the full-width forms of the first four.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def to_csv(frame: pd.DataFrame, *, include_index: bool) -> str:
    """Return a header line and a line for each row. A missing value is an empty field."""
    levels = [frame.index.get_level_values(k) for k in range(frame.index.nlevels) if include_index]
    header = [*(level.name for level in levels), *frame.columns]
    columns = [*(level.tolist() for level in levels), *(column.tolist() for _, column in frame.items())]
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    writer.writerows(map(_convert_cell, row) for row in [header, *zip(*columns, strict=True)])
    return output.getvalue()


def _convert_cell(value: object) -> object:
    if pd.isna(value) is True:
        return None
    if isinstance(value, Real | np.bool_):
        return value
    text = " ".join(map(str, value)).strip() if isinstance(value, tuple) else str(value)
    text = text.encode(errors="backslashreplace").decode()
    return text if _PLAIN_NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)
