import pandas as pd
import pytest
from designs_reference import REFERENCE


@pytest.fixture
def data():
    """The reference data in a random order, which separates each cluster's rows."""
    return pd.DataFrame(REFERENCE["data"]).sample(frac=1, random_state=0)
