"""Name suggestions and the memory check."""

import pytest

from glmform import GLMError
from glmform.errors import format_suggestion, validate_result_size

KNOWN = ["sqrt", "binomial", "poisson", "log", "age", "response", "Body Mass"]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("binomal", "binomial"),
        ("lgo", "log"),
        ("np.log", "log"),
        ("agr", "age"),
        ("resp", "response"),
        ("bodymass", "Body Mass"),
    ],
)
def test_a_misspelled_name_gets_a_suggestion(typed, expected):
    assert format_suggestion(typed, KNOWN) == f" Did you mean {expected!r}?"


@pytest.mark.parametrize("typed", ["strata", "multinomial", "position", "a", ""])
def test_a_different_name_gets_no_suggestion(typed):
    assert format_suggestion(typed, KNOWN) == ""


def test_result_size_is_checked_against_available_memory():
    validate_result_size("vcov", 3000, 3000)
    with pytest.raises(GLMError, match=r"vcov would have 10,000,000 rows.*Use se\.$"):
        validate_result_size("vcov", 10**7, 10**7, "Use se.")
