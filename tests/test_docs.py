"""Every example in the README, the docs and the docstrings runs, and the pages agree with the code."""

import doctest
import importlib
import inspect
import pkgutil
import re
import runpy
from decimal import Decimal
from pathlib import Path

import pytest

import skdce

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# A block of code, and the block of text that shows its output if one follows at once.
EXAMPLE = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
FIGURE = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?")
MODULES = [module.name for module in pkgutil.walk_packages(skdce.__path__, "skdce.")]


def assert_alike(printed, shown):
    """The same words, and figures within a fifth or one in their last place: models vary by release."""
    printed, shown = (re.sub(r"robust_to\[\d+]", "robust_to", text) for text in (printed, shown))
    assert FIGURE.sub("0", printed).split() == FIGURE.sub("0", shown).split()
    for ours, theirs in zip(FIGURE.findall(printed), FIGURE.findall(shown)):
        found, stated = (Decimal(figure.replace(",", "")) for figure in (ours, theirs))
        assert abs(found - stated) <= max(abs(stated) / 5, Decimal(1).scaleb(stated.as_tuple().exponent)), (
            shown
        )


def test_a_figure_that_is_wrong_fails():
    assert_alike("from 1,010 to 0.503 in 7 rows", "from 1,000 to 0.5 in 8 rows")
    for wrong in ("from 1,300 to 0.5", "from 1,000 to -0.5", "from 1,000 to 5e-05", "up 1,000 to 0.5"):
        with pytest.raises(AssertionError):
            assert_alike(wrong, "from 1,000 to 0.5")


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text("utf-8")], ids=lambda page: page.name
)
def test_a_pages_examples_run_and_print_what_it_shows(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for code, shown in EXAMPLE.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        printed = capsys.readouterr().out
        if shown:
            assert_alike(printed, shown)


def test_docstring_examples():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 10
    assert not any(result.failed for result in results)


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert all(f"docs/{page.name}" in PAGES[0].read_text("utf-8") for page in PAGES[1:])


def test_the_api_page_names_everything_public():
    names = [*skdce.__all__, *inspect.signature(skdce.DistributionalCounterfactual).parameters]
    for module in ("metrics", "targets", "scorers", "explanation"):
        names += importlib.import_module(f"skdce.{module}").__all__
    page = (ROOT / "docs/api.md").read_text("utf-8")
    assert [name for name in names if not re.search(rf"`[^`\n]*\b{name}\b", page)] == []


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
def test_the_demo_prints_before_after_and_the_certificate(capsys):
    runpy.run_module("skdce", run_name="__main__")
    printed = capsys.readouterr().out
    assert (
        re.search(r"share at high risk +0\.2\d+ +0\.100", printed) and "target reached, certified" in printed
    )
