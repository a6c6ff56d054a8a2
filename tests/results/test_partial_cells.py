"""A cell that rests on a part of its replicates says so, in every table and figure."""

import io
import math
import re

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab.reporting.marks import PARTIAL, percent
from helpers import LINE, ROOT, rows, value
from papers import words

BINARY = {"x": "normal(0, 1)", "y": "bernoulli(expit(3 * x))"}


@pytest.fixture(scope="module")
def separated(tmp_path_factory):
    study = LINE | {"data": BINARY, "family": "logistic", "grid": {"n": [10, 20, 200]}, "curve": {"x": [0, 1]}}
    del study["n"]
    return coverlab.run(study, tmp_path_factory.mktemp("separated"))


def hollow(figure):
    lines = [line for axes in figure.axes for line in axes.lines if line.get_markerfacecolor() == "white"]
    return sum(len(line.get_xdata()) for line in lines)


@pytest.mark.parametrize("kind", ["text", "markdown", "html", "latex"])
def test_a_table_marks_just_those_cells(separated, kind):
    table = separated.table("coverage,asymptotic_coverage,truth", format=kind).replace(r"\ensuremath{\dagger}", PARTIAL)
    assert table.count(PARTIAL) == (rows(separated, "coverage")["used"] < 200).sum() + 1 == 13
    share = 1 - value(separated, "failed", n=10, method="fisher", target="x")
    assert f"{PARTIAL}{int(100 * share + 0.5)}" in table and "Rests on part of the replicates" in table


def test_a_csv_counts_the_replicates_used(separated, run):
    table = pd.read_csv(io.StringIO(separated.table("simultaneous_coverage", format="csv")))
    used = rows(separated, "simultaneous_coverage")["used"].to_numpy()
    assert (table["simultaneous_coverage_used"] == used).all() and used[0] < 200
    np.testing.assert_allclose(table["simultaneous_coverage_share_used"], used / 200)
    assert PARTIAL not in run(LINE).table("all")


@pytest.mark.parametrize("kind", ["measure", "lollipop", "nested_loop"])
def test_a_figure_draws_them_hollow(separated, kind):
    figure = separated.plot(kind, target="x")
    assert hollow(figure) == 4 and "hollow" in words(figure)
    assert hollow(separated.plot("lollipop", target="x", n=200)) == 0


@pytest.mark.parametrize("kind", ["zip", "distribution", "curve"])
def test_a_figure_of_records_says_what_is_missing(separated, kind):
    assert PARTIAL in words(separated.plot(kind, n=10)) and PARTIAL not in words(separated.plot(kind, n=200))


def test_a_selection_study_is_marked(run):
    study = {"study": "selection", "n": 8, "replicates": 200, "candidates": ["y ~ 1", "y ~ x"], "true_model": "y ~ x"}
    assert "separated_candidates" in run(study, data=BINARY, family="logistic").table()
    results = run(study, data={"x": "normal(0, 1)", "y": "log(normal(1.5, 1))"})
    assert PARTIAL in results.table("correct") and PARTIAL in results.table("selected")
    assert hollow(results.plot("selection")) == 4


@pytest.mark.parametrize("name", ["failures", "another-program"])
def test_a_folder_of_format_1_is_marked(name):
    results = coverlab.load(ROOT / "tests/results/format-1" / name)
    assert f"{PARTIAL}50%" in results.table("coverage") and hollow(results.plot())


def test_an_infinite_width_is_shown(separated):
    summary = separated.summary.copy()
    summary.loc[(summary["measure"] == "width") & (summary["n"] == 10), ["value", "mcse"]] = np.inf, np.nan
    results = coverlab.Results(summary, separated.scenarios, separated.manifest)
    assert f"inf{PARTIAL}" in results.table("width")
    for kind in ("measure", "lollipop", "nested_loop"):
        assert "infinite" in words(results.plot(kind, measure="width", target="x"))


@pytest.mark.parametrize(
    ("failures", "beside", "note"),
    [((3, 0), [], "(at least 99.7%)"), ((3, 200), ["80%"], "(the share shown, or else at least 99.7%)")],
)
def test_a_few_failures_are_counted_in_the_note(failures, beside, note):
    estimates = np.random.default_rng(1).normal(size=(2, 1000))
    estimates[np.arange(1000) < np.array(failures)[:, None]] = np.nan
    records = {"estimate": estimates.ravel(), "method": np.repeat(["a", "b"], 1000)}
    table = coverlab.from_records(records, truth=0).table("bias")
    assert re.findall(rf"{PARTIAL}(\S+)", table) == beside and note in table


def test_a_share_never_reads_as_all_or_none():
    shares = (0, 0.0003, 0.001, 0.01, 0.875, 0.99, 0.997, 0.999, 0.99997)
    assert " ".join(map(percent, shares)) == "0% 0.03% 0.1% 1% 88% 99% 99.7% 99.9% 99.997%"


@pytest.mark.parametrize(
    ("share", "least", "most"),
    [(0.948, "94%", "95%"), (0.29, "29%", "29%"), (0.99765, "99.7%", "99.8%"), (1 - 0.997, "0.3%", "0.3%")],
)
def test_a_bound_on_a_share_is_rounded_outwards(share, least, most):
    assert (percent(share, math.floor), percent(share, math.ceil)) == (least, most)
