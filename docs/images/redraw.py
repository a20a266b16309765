"""Redraw the images of the README and the docs: python docs/images/redraw.py."""

import contextlib
import io
import runpy
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot
from PIL import Image

IMAGE_DIRECTORY = Path(__file__).resolve().parent


def run_example(name):
    """Run an example without output or files, and return its variables."""
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        contextlib.redirect_stdout(None),
    ):
        return runpy.run_path(str(IMAGE_DIRECTORY.parents[1] / "examples" / f"{name}.py"))


def save_image(figure, name):
    """Save a figure with a 256-colour palette, which keeps the file small."""
    figure.savefig(buffer := io.BytesIO(), dpi=110)
    Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(
        IMAGE_DIRECTORY / name, optimize=True
    )


matplotlib.use("Agg")
assay, insurance = run_example("dose_response"), run_example("insurance")
save_image(assay["parallel"].plot_effects("dose", by="sex"), "dose_response.png")
save_image(insurance["frequency"].plot_effects(at={"years": 1}, exposure=True), "effects.png")
manual_page, variables = (IMAGE_DIRECTORY.parent / "regularization.md").read_text(encoding="utf-8"), {}
with contextlib.redirect_stdout(None):
    exec(manual_page.split("```python")[1].split("```")[0], variables)
save_image(variables["figure"], "path.png")
save_image(insurance["severity"].plot(), "diagnostics.png")
save_image(insurance["severity"].ratios().plot(), "forest.png")
figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 3.8), layout="constrained")
insurance["frequency"].plot_lift(insurance["test"], ax=left)
save_image(insurance["frequency"].plot_rootogram(insurance["test"], ax=right), "validation.png")
