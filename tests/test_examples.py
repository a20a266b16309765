"""Every example runs as a user would run it, and without a warning."""

import runpy
from pathlib import Path

import matplotlib
import pytest
from matplotlib import pyplot

EXAMPLES = Path(__file__).parents[1] / "examples"
# The figures are R's, or the published ones, for the two real data sets.
PRINTS = {"smoking_rates": ["1.426", "1.6354"], "dose_response": ["6.7571", "2.229", "3.264"]}
PRINTS["insurance"] = ["(Base rate)", "SQL equals predict: True"]
PRINTS["seasonal_trend"] = ["Adjusted rate ratio: 1.023"]
FIGURES = {"seasonal_trend": 2, "smoking_rates": 1, "dose_response": 1, "insurance": 3}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_example_runs(path, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    matplotlib.use("Agg")
    runpy.run_path(str(path), run_name="__main__")
    pyplot.close("all")
    printed = capsys.readouterr().out
    assert printed
    assert [text for text in PRINTS.get(path.stem, []) if text not in printed] == []
    assert len(list(tmp_path.glob("*.png"))) == FIGURES.get(path.stem, 0)
