"""The simulated data of reference/responses.R, and R's results."""

import json
from pathlib import Path

import pandas as pd

REFERENCE = json.loads((Path(__file__).parent / "reference" / "responses.json").read_text())
DATA = pd.DataFrame(REFERENCE["data"])
