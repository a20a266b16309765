"""Every public function and method documents its parameters and result, and has an example that runs."""

import doctest
import inspect
import warnings
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import glmform
from glmform.report.means import MarginalMeans
from glmform.report.ratios import Ratios

EXPORTS = [getattr(glmform, name) for name in glmform.__all__]
RESULT_CLASSES = [glmform.Fit, glmform.Summary, glmform.Table, glmform.BoxCox, Ratios, MarginalMeans]
METHODS = [
    member
    for cls in [*RESULT_CLASSES, glmform.Family, glmform.Link, glmform.Interval]
    for name, member in inspect.getmembers(cls, inspect.isfunction)
    if not name.startswith("_")
]
FUNCTIONS = list(dict.fromkeys([*filter(inspect.isfunction, EXPORTS), *METHODS]))


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__qualname__)
def test_public_function_documents_parameters_result_and_example(function):
    docstring, signature = inspect.getdoc(function), inspect.signature(function)
    parameters = [name for name in signature.parameters if name != "self"]
    assert [name for name in parameters if f"{name}:" not in docstring] == []
    assert "Returns:" in docstring or signature.return_annotation is None
    assert ">>>" in docstring


@pytest.fixture(autouse=True)
def isolate_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def collect_examples():
    root, finder = Path(glmform.__file__).parent, doctest.DocTestFinder()
    paths = sorted(path for path in root.rglob("*.py") if ">>>" in path.read_text(encoding="utf-8"))
    names = [".".join(path.relative_to(root.parent).with_suffix("").parts) for path in paths]
    modules = [import_module(name.removesuffix(".__init__")) for name in names]
    return [test for module in modules for test in finder.find(module, globs={}) if test.examples]


@pytest.mark.parametrize("example", collect_examples(), ids=lambda example: example.name)
def test_docstring_example_prints_what_it_shows(example):
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    with warnings.catch_warnings(action="error"):
        assert runner.run(example).failed == 0
