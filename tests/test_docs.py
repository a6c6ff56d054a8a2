"""The manual's examples run and print what it shows, and its links and its reference are whole."""

import inspect
import re

import pytest

import coverlab
from coverlab.api.cli import app
from examples import PAGES, NeedsR, Output, outputs
from helpers import ROOT

SLOW_PAGES = ("own-code",)
WITH_EXAMPLES = [
    pytest.param(page, id=page.stem, marks=[pytest.mark.long] if page.stem in SLOW_PAGES else [])
    for page in PAGES
    if "```" in page.read_text()
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    try:
        for output in outputs(page.read_text()):
            assert output.is_current, f"Run `make examples`. The page has\n{output.shown}\nand not\n{output.printed}"
    except NeedsR as reason:
        pytest.skip(f"it passed up to its R example: {reason}")


def test_output_is_stale_if_more_than_a_last_digit_has_changed():
    shown = "hc3  25  0.949 (0.002)\nTime: about 2 s\n"
    assert Output(shown, "hc3  25  0.950 (0.002)\nTime: about 1 min\n", (0, 0)).is_current
    for old, new in (("0.949", "0.951"), ("25", "26"), ("hc3", "hc2"), (")", ")*"), ("0.949", "-0.949")):
        assert not Output(shown, shown.replace(old, new), (0, 0)).is_current


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"\(docs/([\w.-]+)\)", PAGES[0].read_text()))


def test_the_reference_has_every_function_with_its_arguments_and_every_command():
    page = (ROOT / "docs/reference.md").read_text()
    listed = dict(re.findall(r"^\| `([\w.]+)\((.*?)\)`", page, re.M))
    functions = {name: getattr(coverlab, name) for name in coverlab.__all__ if name.islower()}
    for variable, kind in (("results", coverlab.Results), ("fit", coverlab.Fitted)):
        methods = inspect.getmembers(kind, inspect.isfunction)
        functions |= {f"{variable}.{name}": method for name, method in methods if not name.startswith("_")}
    for name, function in functions.items():
        wanted = [argument for argument in inspect.signature(function).parameters if argument != "self"]
        assert re.findall(r"(?:^|, )\**(\w+)", listed[name]) == wanted, name
    assert all(f"`{name}`" in page for name in coverlab.__all__ if name not in functions)
    assert all(f"| `coverlab {command.callback.__name__}" in page for command in app.registered_commands)
