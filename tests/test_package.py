"""What the package promises as a whole: help for every public name, and a light import."""

import inspect
import re
import subprocess
import sys
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import pytest

import glmform
from glmform import families, links
from glmform.report.means import MarginalMeans
from glmform.report.ratios import Ratios

PUBLIC = {name: getattr(module, name) for module in (families, links, glmform) for name in module.__all__}
PUBLIC |= {"MarginalMeans": MarginalMeans, "Ratios": Ratios}
DOCUMENTED = {name: value for name, value in PUBLIC.items() if callable(value)}
EXTRAS = {"dask", "distributed", "matplotlib", "polars", "pyarrow", "sklearn", "sqlglot"}
HIDE_EXTRAS = f"""
import sys
class Absent:
    def find_spec(name, *_):
        if name in {EXTRAS}:
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
"""
DEFERRED_MODULES = (
    "glmform.inference",
    "glmform.models.absorbed",
    "glmform.models.additive",
    "glmform.models.conditional",
    "glmform.models.gee.model",
    "glmform.models.laplace",
    "glmform.models.mixed",
    "glmform.models.multi_predictor.model",
    "glmform.models.regularized.model",
    "glmform.models.survey.model",
    "glmform.report.plots",
    "glmform.report.summaries",
    "glmform.serialization",
    "glmform.sql",
    "glmform.tables",
    "scipy.fft",
    "scipy.integrate",
    "scipy.interpolate",
    "scipy.optimize",
    "scipy.spatial",
    "scipy.stats",
)


def get_public_members(cls):
    """The names of the public methods and properties that glmform defines, inherited ones included."""
    kinds = (property, cached_property, classmethod, staticmethod)
    return {
        name
        for base in cls.__mro__
        if base.__module__.startswith("glmform")
        for name, member in vars(base).items()
        if not name.startswith("_") and (isinstance(member, kinds) or inspect.isfunction(member))
    }


def has_docstring(cls, name):
    """An override may rely on the docstring that it inherits."""
    return any(getattr(base, name).__doc__ for base in cls.__mro__ if name in vars(base))


def run_python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("name", DOCUMENTED)
def test_every_public_name_and_member_has_a_docstring(name):
    value = DOCUMENTED[name]
    assert value.__doc__
    assert not value.__doc__.startswith(f"{name}("), "This is a dataclass's generated docstring."
    if inspect.isclass(value):
        assert (
            sorted(member for member in get_public_members(value) if not has_docstring(value, member)) == []
        )


def test_the_reference_lists_every_public_name():
    page = (Path(__file__).parent.parent / "docs" / "reference.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^::: glmform\.(\w+)$", page, re.M)) == set(glmform.__all__)


def test_the_package_declares_its_types():
    assert files("glmform").joinpath("py.typed").is_file()


def test_importing_loads_no_extra_or_slow_module():
    """Only what glmform adds counts, since pandas loads pyarrow wherever that is installed."""
    added = run_python(
        "import sys, numpy, pandas, scipy.linalg, scipy.special, formulaic\n"
        "before = set(sys.modules)\n"
        "import glmform\n"
        "print(*set(sys.modules) - before)"
    ).split()
    assert "glmform" in added
    assert not {*EXTRAS, "scipy.stats", "scipy.optimize", "tqdm"} & set(added)


@pytest.mark.parametrize("statement", ["", "glmform.glm('y ~ x + g', data, 'poisson').se"])
def test_importing_and_a_plain_fit_load_no_other_model_class_or_report(statement):
    loaded = run_python(
        "import sys, glmform\n"
        "data = {'y': [1, 3, 4, 8, 2], 'x': [0, 1, 2, 3, 5], 'g': list('aabba')}\n"
        f"{statement}\n"
        "print(*sys.modules)"
    ).split()
    assert [name for name in loaded if name.startswith(DEFERRED_MODULES)] == []


def test_threads_can_load_different_model_classes_at_once():
    printed = run_python(
        "import pickle, numpy as np, glmform\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "rng = np.random.default_rng(0)\n"
        "data = {'x': rng.normal(size=200), 'g': np.arange(200) % 10}\n"
        "data['y'] = rng.poisson(np.exp(data['g'] / 5))\n"
        "def count_rows(formula):\n"
        "    fit = pickle.loads(pickle.dumps(glmform.glm(formula, data, 'poisson')))\n"
        "    str(fit.summary())\n"
        "    return fit.nobs\n"
        "formulas = ['y ~ x', 'y ~ x + (1 | g)', 'y ~ s(x)', 'y ~ x | g']\n"
        "print(*ThreadPoolExecutor(4).map(count_rows, formulas))"
    )
    assert printed.split() == ["200"] * 4


def test_a_fit_needs_no_extra():
    printed = run_python(
        f"{HIDE_EXTRAS}import pandas, glmform\n"
        "data = pandas.DataFrame({'y': [1, 3, 4, 8], 'g': list('aabb')})\n"
        "print(glmform.glm('y ~ g', data, 'poisson').predict({'g': 'b'}).item())"
    )
    assert float(printed) == pytest.approx(6)


def test_the_first_example_needs_no_extra(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "births.py"
    program = f"{HIDE_EXTRAS}import runpy; runpy.run_path({str(example)!r})"
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Coefficients:" in done.stdout
    assert "Analysis of Deviance Table" in done.stdout
