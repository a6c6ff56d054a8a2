"""What a report says was found, on results whose answer is known."""

import html
import re
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.reporting import findings
from coverlab.reporting.narrowing import Narrowed
from helpers import ROOT, rows
from papers import made

RATIOS = {"right": 1, "slips": lambda a, b, idle: 1 - a / 10 - b / 50}
GRID = {"a": [0, 2, 4], "b": [0, 5], "idle": [1, 2]}


@pytest.fixture(scope="module")
def slipping():
    return made(GRID, RATIOS, replicates=2000)


def text_of(results, folder):
    with mock.patch("coverlab.reporting.report.pictures"):
        page = results.report(folder).read_text(encoding="utf-8")
    return html.unescape(re.sub(r"<style>.*</style>|<[^>]+>", " ", page, flags=re.DOTALL))


def test_best_worst_and_the_factors(slipping):
    (finding,) = findings.findings(Narrowed(slipping))
    right, slips = finding.methods
    assert "nearest the nominal rate for right, and farthest from it for slips" in finding.lead
    assert slips.best.place.startswith("a = 0, b = 0") and slips.worst.place.startswith("a = 4, b = 5")
    assert slips.worst.entry.value == rows(slipping, "coverage")["value"].min()
    assert [mover.split(" by ")[0] for mover in slips.movers] == ["a: down", "b: down"] and not right.movers
    by_a = rows(slipping, "coverage", method="slips").groupby("a")["value"].mean()
    assert float(slips.movers[0].split()[-1]) == pytest.approx(by_a[0] - by_a[4], abs=0.005)


def test_a_missing_combination_confounds_nothing(slipping):
    """Here idle = 2 goes with the larger values of a, so its margin differs though it does nothing."""
    summary = slipping.summary.query("(idle == 1 and a < 4) or (idle == 2 and a > 0)")
    (finding,) = findings.findings(Narrowed(coverlab.Results(summary, slipping.scenarios, slipping.manifest)))
    assert [mover[0] for mover in finding.methods[1].movers] == ["a", "b"]


def test_methods_that_differ_only_by_chance_are_not_ranked():
    (finding,) = findings.findings(Narrowed(made(GRID, {"one": 1, "other": 1.001})))
    assert "equally well" in finding.lead


def test_size_and_power_are_apart(run):
    study = {"n": 30, "replicates": 2000, "grid": {"b": [0, 0.5, 1]}, "null_when": {"b": 0}, "model": "y ~ x"}
    data = {"x": "normal(0, 1)", "y": "normal(b * x, exp(0.5 * x))"}
    size, power, adjusted = findings.findings(Narrowed(run(study, data=data, targets=["x"], methods=["fisher", "hc3"])))
    assert size.title.startswith("Size") and "nearest the nominal rate for hc3" in size.lead
    assert "too large for fisher" in power.lead and power.methods[0].best.place == "b = 1"
    assert adjusted.title.startswith("Adjusted power")


def test_the_page_opens_with_them(slipping, tmp_path):
    text = text_of(slipping, tmp_path)
    assert text.index("farthest from it for slips") < text.index("a: down by") < text.index("Aims")


@pytest.mark.parametrize(("df", "is_heavy"), [(2, True), (30, False)])
def test_it_says_when_a_measure_has_not_settled(df, is_heavy, tmp_path):
    estimates = pd.DataFrame({"estimate": np.random.default_rng(1).standard_t(df, 5000), "method": "ratio"})
    text = text_of(coverlab.from_records(estimates, truth=0), tmp_path)
    assert bool(re.search(r"have not settled.*ratio: [^.]*empirical SE", text)) == is_heavy


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "tests/results/format-1").iterdir()))
def test_released_results_have_findings(name, tmp_path):
    text = text_of(coverlab.load(ROOT / "tests/results/format-1" / name), tmp_path)
    assert "no results to describe" not in text and ("Some replicates failed" in text) == ("No failures" not in text)


def test_a_method_that_always_fails_is_reported(tmp_path):
    frame = pd.DataFrame({"estimate": [1.0, 2, None, None], "method": ["works", "works", "never", "never"]})
    assert "never: all failed." in text_of(coverlab.from_records(frame, truth=0), tmp_path)
