"""Row and column labels for results."""

from functools import lru_cache

import pandas as pd


def build_index(names: tuple[str, ...]) -> pd.Index:
    """Return an index of `names`. It is a view, so that naming it changes no other result."""
    return _get_cached_index(names).view()


@lru_cache(maxsize=32)
def _get_cached_index(names: tuple[str, ...]) -> pd.Index:
    """Building an index takes as long as an iteration of a small fit."""
    return pd.Index(names, dtype=str)
