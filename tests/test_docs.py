"""The README and the manual are true: their code runs, and prints what they show."""

import re
import subprocess
import sys
import types
import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
README = ROOT / "README.md"
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]

# A text block straight after a Python block is that block's output.
BLOCK = re.compile(r"^```python\n(?P<code>.*?)^```\n(?:\s*^```text\n(?P<output>.*?)^```$)?", re.M | re.S)


def text_of(page):
    return page.read_text(encoding="utf-8")


def visible_lines(text):
    return [line.rstrip() for line in text.splitlines() if line.strip()]


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    """A new module to run a page in, so that what the page defines can be pickled."""
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield vars(module)
    plt.close("all")


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in text_of(page)], ids=lambda page: page.name
)
def test_code_runs_without_warnings_and_prints_what_is_shown(page, namespace, capsys):
    text = text_of(page)
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python"), "A block is indented or not closed."
    for block in blocks:
        # The padding makes a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, block.start("code"))
        with warnings.catch_warnings(action="error"):
            exec(compile(padding + block["code"], page, "exec"), namespace)
        printed = capsys.readouterr().out
        if block["output"]:
            assert visible_lines(printed) == visible_lines(block["output"])


def test_the_readme_shows_the_output_of_its_example():
    printed = subprocess.check_output([sys.executable, ROOT / "examples" / "births.py"], text=True)
    assert visible_lines(printed) == visible_lines(BLOCK.search(text_of(README))["output"])


def test_the_readme_links_to_every_page_and_to_nothing_absent():
    """MkDocs checks the manual's links, but does not see the README."""
    targets = {ROOT / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", text_of(README))}
    assert [target for target in targets if not target.exists()] == []
    assert [page.name for page in MANUAL if page not in targets] == []


def test_nothing_says_to_install_glmform_by_name():
    """It is not on PyPI, where the name could be anyone's."""
    by_name = re.compile(r"(install|uv add) (-\S+ )*['\"]?glmform\b")
    files = [*PAGES, *(ROOT / "glmform").rglob("*.py"), *(ROOT / "examples").glob("*.py")]
    assert [file.name for file in files if by_name.search(text_of(file))] == []
