"""Runs the manual's examples, a page at a time and in order. Blocks marked `text` are only shown.

One marked `output` is what the block before it prints, but for the numbers, which follow the random streams.
"""

import re
import shlex

import pytest

import coverlab
from helpers import ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW_PAGES = ("own-code", "survival", "long-runs")
WITH_EXAMPLES = [
    pytest.param(page, id=page.stem, marks=[pytest.mark.long] if page.stem in SLOW_PAGES else [])
    for page in PAGES
    if "```" in page.read_text()
]


def without_numbers(text):
    return re.sub(r"[-\d.*()]", "", text).split()


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_examples(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, ""
    for number, (language, code) in enumerate(re.findall(r"```(\w+)\n(.*?)```", page.read_text(), re.DOTALL)):
        named = re.match(r"# (\S+\.(?:yaml|py))\n", code)
        (path := tmp_path / (named[1] if named else f"example{number}")).write_text(code)
        if language == "yaml":
            assert coverlab.run(path, f"out{number}", replicates=50).failures.empty
        elif language == "python" and not named:
            capsys.readouterr()
            exec(code, names)
            printed = capsys.readouterr().out
        elif language == "output":
            assert without_numbers(code) == without_numbers(printed)
        for line in code.splitlines() if language == "bash" else ():
            words, _, target = line.partition(" > ")
            done = cli(*shlex.split(words)[1:])
            assert done.returncode == 0, (line, done.stderr)
            (tmp_path / (target or "printed")).write_text(printed := done.stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        assert not anchor or anchor in [
            h.lower().replace(" ", "-") for h in re.findall(r"^#+ (.*)", target.read_text(), re.M)
        ]
