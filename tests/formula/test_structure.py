"""Further predictors and grouping factors share the main formula's variables and rows."""

import numpy as np
import pandas as pd
import pytest

from glmform import FormulaError
from glmform.data.frames import as_frame
from glmform.data.sources import MemorySource
from glmform.formula import encode_formula
from glmform.formula.structure import parse_model
from glmform.models.groups import GroupIndex

DATA = pd.DataFrame(
    {
        "y": [1, 0, 2, 5, 3, 1],
        "x": [0.5, 1, 2, 3, 4, 5],
        "z": [1, 2, np.nan, 4, 3, 2],
        "g": list("bbaacc"),
        "id": [2**60, 2**60 + 1, 7, 7, 2**60, 2**60],
        "year": [2001, 2002] * 3,
    }
)


def encode_model(text, partition_size=6, **predictors):
    frames = MemorySource([as_frame(DATA[i : i + partition_size]) for i in range(0, 6, partition_size)])
    return encode_formula(parse_model(text, tuple(DATA), predictors, {}), frames)


def test_further_predictors_append_prefixed_columns_and_share_rows():
    encoded = encode_model("y ~ x", zero="~ . + z + offset(log(x))", dispersion="0 + g")
    assert encoded.encoding.column_names == (
        *("(Intercept)", "x", "zero_(Intercept)", "zero_x", "zero_z", "zero_offset(log(x))"),
        *("dispersion_ga", "dispersion_gb", "dispersion_gc"),
    )
    assert encoded.encoding.term_columns["dispersion_g"] == range(6, 9)
    assert (encoded.used, encoded.missing) == (5, 1)


def test_error_in_a_further_predictor_quotes_its_own_text():
    with pytest.raises(FormulaError, match=r"~ x \+ unknown"):
        encode_model("y ~ x", zero="~ x + unknown")


@pytest.mark.parametrize("partition_size", [2, 6])
@pytest.mark.parametrize("columns", [["g"], ["id"], ["year"], ["g", "year"], ["id", "g", "year"]])
def test_group_codes_equal_those_of_a_sorted_groupby(columns, partition_size):
    encoded = encode_model(f"y ~ x | {'^'.join(columns)}", partition_size)
    index = GroupIndex.from_rows(encoded.encoding.structure.absorbed[0], encoded.rows)
    codes = np.concatenate(encoded.rows.collect_results(lambda rows: index.compute_codes(rows.values)))
    assert codes.tolist() == DATA.groupby(columns).ngroup().tolist()
    expected_labels = [":".join(map(str, row)) for row in DATA[columns].itertuples(index=False)]
    assert index.build_labels(encoded.encoding)[codes].astype(str).tolist() == expected_labels


def test_new_rows_distinguish_unseen_groups_from_missing_ones():
    encoding, rows, *_ = encode_model("y ~ x + (1 | g:year)")
    index = GroupIndex.from_rows(encoding.structure.random_effects[0].grouping, rows)
    frame = as_frame(
        {"x": [1] * 5, "g": ["b", "new", "c", None, "a"], "year": [2002, 2001, 1990, 2001, 2001]}
    )
    new_rows = encoding.encode_new_rows(frame)
    values, is_missing = encoding.encode_variables(frame, index.grouping.variables, new_rows)
    assert index.compute_codes(values).tolist() == [3, -1, -1, -1, 0]
    assert is_missing.tolist() == [False, False, False, True, False]
