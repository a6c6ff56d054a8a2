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
from helpers import LINE, ROOT, rows
from papers import made, words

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


def test_only_the_marks_that_appear_are_explained(slipping, tmp_path):
    """The partial cell is neither a method's best nor its worst."""
    summary = slipping.summary.copy()
    summary.loc[rows(slipping, "coverage", method="slips", a=2, b=0, idle=1).index, "used"] = 1900
    text = text_of(coverlab.Results(summary, slipping.scenarios, slipping.manifest), tmp_path)
    opening, rest = text.split("Aims")
    assert "* Outside" in opening and "\N{DAGGER}" not in opening and "\N{DAGGER} Rests" in rest


@pytest.fixture(scope="module")
def of_tests(tmp_path_factory):
    method = {"name": "z", "statistic": "mean(h) * sqrt(n)", "reference": "normal(0, 1)", "tails": "both"}
    study = {"n": 20, "replicates": 200, "grid": {"b": [0, 1]}, "null_when": {"b": 0}, "level": [0.9, 0.95]}
    return coverlab.run(study | {"data": {"h": "normal(b, 1)"}, "methods": [method]}, tmp_path_factory.mktemp("tests"))


def test_a_study_of_tests_is_described_as_one(of_tests, tmp_path):
    text = text_of(of_tests, tmp_path)
    for phrase in ("To measure the size and power of tests.", "It is true where b = 0", "Size, at the 5% level"):
        assert phrase in text
    assert re.search(r"significance level +10%, 5%", text)
    assert not re.search("Estimands|intervals behave|leverage|number of c|level 0.9", text)


def test_a_tests_level_is_one_of_significance(of_tests, slipping):
    figure = of_tests.plot(measure="rejection")
    assert "at the 5% level" in figure.caption and "not shown: 10%" in figure.caption
    assert "; 10% level" in of_tests.table(where="level=0.9") and "| 10% " in of_tests.table(format="markdown")
    assert r"raggedright Rejection at the 10\% level; 2 scen" in of_tests.table(
        "rejection", columns="method", format="latex", where="level=0.9"
    )
    assert ",0.9," in of_tests.table(format="csv")
    wanted = "\nCoverage at level 0.95, for a = 2, target estimate; 4 scenarios"
    assert wanted in slipping.table("coverage", columns="method", format="markdown", where="a=2")


def test_figures_say_what_their_shading_and_curves_are(of_tests, slipping):
    assert "95% range for an exact test" in words(of_tests.plot("p_values"))
    assert "a normal centred on the truth" in words(slipping.plot("distribution"))


def test_the_design_has_what_the_study_has(run, tmp_path):
    text = text_of(run(LINE), tmp_path / "line")
    assert "how estimates, standard errors and intervals behave against a known truth" in text and "Estimands" in text
    assert "h is a row's leverage" in text and not re.search("G is|k is|Null hypothesis", text)
    assert "To measure how estimates behave." in text_of(coverlab.from_records({"estimate": [1, 2]}), tmp_path / "bare")
