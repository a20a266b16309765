"""The data and R's results that the tests of effects share."""

import json
from pathlib import Path

import pandas as pd

REFERENCE = json.loads((Path(__file__).parent / "reference" / "effects.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
