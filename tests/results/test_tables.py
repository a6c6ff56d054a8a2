"""Narrowing, digits, labels and the notes under a table."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import coverlab
from coverlab import InputError
from coverlab.reporting import notes
from coverlab_kernels.statistics import status
from helpers import LINE, cli, rows, value
from papers import DESIGN, made


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return made(DESIGN, out=tmp_path_factory.mktemp("wide") / "results")


def body(table):
    return table.split("\n\n")[1].splitlines()[2:]


def changed(results, measure, **columns):
    summary = results.summary.copy()
    for name, values in columns.items():
        summary.loc[summary["measure"] == measure, name] = values
    return coverlab.Results(summary, results.scenarios, results.manifest)


@pytest.mark.parametrize(
    "where",
    [
        {"clusters": [8, 12], "icc": 0.1, "method": "wide"},
        ["clusters=8,12", "icc = 0.10", "method=wide"],
        ["clusters=8", "clusters=12.0", "icc=1e-1", "method=wide"],
    ],
)
def test_where_keeps_just_those_rows(wide, where):
    found = pd.read_csv(io.StringIO(wide.table("coverage", format="csv", where=where)))
    wanted = rows(wide, "coverage", icc=0.1, method="wide").query("clusters < 20")
    np.testing.assert_allclose(found["coverage"], wanted["value"])
    assert "8 scenarios" in (title := wide.table(where=where).splitlines()[0]) and "icc 0.1" in title


@pytest.fixture(scope="module")
def named():
    results = made({"scenario_name": ["light", "heavy"], "n": [15, 40]})
    error = {"light": "normal(0, 1)", "heavy": "student_t(3)"}
    summary, scenarios = (
        frame.assign(error=frame["scenario_name"].map(error)) for frame in (results.summary, results.scenarios)
    )
    return coverlab.Results(summary, scenarios, results.manifest | {"labels": {"scenario_name": "Errors"}})


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ({"columns": "n,method"}, 2),
        ({"rows": "scenario_name,n"}, 4),
        ({"columns": "scenario_name"}, 6),
        ({"where": "scenario_name=heavy"}, 6),
    ],
)
def test_a_scenarios_name_stands_for_what_it_sets(named, options, lines):
    table = named.table("coverage", **options)
    assert "student_t" not in table and "Also varying" not in table and len(body(table)) == lines


def test_a_determined_factor_is_shown_if_asked_for_and_else_named(named):
    assert "student_t" in named.table("coverage", rows="scenario_name,error")
    assert "heavy" not in named.table("coverage", columns="error")
    assert "student_t" not in named.plot(scenario_name="heavy").caption
    results = made({"a": [1, 2], "b": [1, 2]})
    diagonal = coverlab.Results(results.summary.query("a == b"), results.scenarios, results.manifest)
    table = diagonal.table("coverage", columns="a")
    assert len(body(table)) == 3 and "Also varying, with the factors shown: b." in table


@pytest.mark.parametrize("kind", ["text", "markdown", "latex", "html"])
def test_a_mark_touches_its_number(wide, kind):
    options = {"where": {"scenario": 0, "method": "narrow"}, "digits": {"coverage": 2, "bias": 5}, "errors": False}
    table = re.sub(
        r"<[^>]+>|\\rlap|\\textsuperscript|[{}\\]", "", wide.table("coverage,bias", "measure", None, kind, **options)
    )
    assert f"{value(wide, 'coverage', scenario=0, method='narrow'):.2f}*" in table


def test_where_takes_a_value_with_a_comma():
    results = made({"error": ["normal(0, 1)", "t(3)", "gamma(2, 1)"]})
    assert len(body(results.table(where="error=normal(0, 1)"))) == 3
    assert len(body(results.table(where="error=normal(0, 1), t(3)"))) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "cluster=8"}, "Did you mean 'clusters'"),
        ({"where": {"clusters": 9}}, "unknown value of clusters '9'.*8, 12, 20, 40"),
        ({"where": "clusters"}, "as in n=100"),
        ({"where": {"scenario": 0, "clusters": 40}}, "no results"),
        ({"digits": -1}, "whole number from 0"),
        ({"digits": {"coverge": 2}}, "Did you mean 'coverage'"),
        ({"labels": {"narow": "N"}}, "Did you mean 'narrow'"),
        ({"labels": ["narrow"]}, "NAME=TEXT"),
    ],
)
def test_a_bad_option_is_named(wide, options, message):
    with pytest.raises(InputError, match=message):
        wide.table(**options)


@pytest.mark.parametrize("kind", ["text", "markdown", "latex", "html", "csv"])
def test_digits_and_hidden_errors(wide, kind):
    table = wide.table(
        "coverage,bias", format=kind, where={"scenario": 3}, digits={"coverage": 2, "bias": 5}, errors=False
    )
    for measure, places in (("coverage", 2), ("bias", 5)):
        assert re.search(rf"{value(wide, measure, scenario=3, method='narrow'):.{places}f}(?!\d)", table)
    assert not re.search(r"\(\d\.\d+\)|_mcse|in brackets", table)


def test_a_measure_has_the_same_decimals_in_every_row(wide):
    """These errors alone would call for two to four."""
    results = changed(wide, "bias", mcse=np.resize([0.004, 0.04, 0.0011, 0.006], 96))
    numbers = re.findall(
        r"\d\.(\d+)",
        "".join(line.split(maxsplit=0)[0][-16:] for line in body(results.table("bias", columns="measure"))),
    )
    assert len(numbers) == 2 * 96 and {len(decimals) for decimals in numbers} == {3}


def test_points_line_up_where_measures_share_a_column(wide):
    lines = body(wide.table("coverage,bias,truth,width", rows="measure", where={"scenario": 0, "method": "right"}))
    assert len({re.search(r"\d(?=\.| *$)", line).start() for line in lines}) == 1


def test_computed_values_are_no_finer_than_the_simulation(run):
    results = changed(run(LINE), "asymptotic_coverage", value=0.949984, mcse=0.000013)
    results = changed(results, "truth", value=-1.7e-10, mcse=6.7e-11)
    assert [line.split()[1:] for line in body(results.table("truth,asymptotic_coverage"))] == [["0", "0.95"]] * 2


@pytest.mark.parametrize("unit", [1e-14, 1, 1e14])
def test_only_rounding_prints_as_zero(unit):
    spread, exact = np.array([1, 2, 3, 5]), np.array([0.1 + 0.2, 0.3, 0.3, 0.1 + 0.2])
    varies, is_exact = (
        body(coverlab.from_records({"estimate": unit * x, "se": [unit] * 4}, truth=unit * truth).table("bias,coverage"))
        for x, truth in ((spread, 2), (exact, 0.3))
    )
    assert float(varies[0].split()[1]) == pytest.approx(0.75 * unit, rel=0.1, abs=0) and "0.75" in varies[0]
    assert is_exact[0].split()[1:] == ["0", "1"]


def test_the_stars_are_those_that_the_note_describes(wide):
    """The range is that of a binomial test's normal approximation."""
    table = wide.table("coverage", columns="measure", digits=4)
    low, high = map(float, re.search(r"\* Outside (\S+) to (\S+),", table).groups())
    assert [low, high] == pytest.approx(stats.norm(0.95, np.sqrt(0.95 * 0.05 / 400)).interval(0.95), abs=1e-4)
    cells = re.findall(r"(\d\.\d{4})(?: \(\S+\))? *(\*?)$", table, re.M)
    assert len(cells) == 96 and all(bool(star) == (not low <= float(share) <= high) for share, star in cells)


def test_a_size_is_starred_and_a_power_is_not():
    size, power = (made({"a": [1]}, hypothesis=null).table("rejection") for null in (1, 1.1))
    assert [line.endswith("*") for line in body(size)] == [True, False, True] and "rejection is the size" in size
    assert "*" not in power and "rejection is the power" in power


def test_a_study_of_size_alone_says_so(run):
    study = LINE | {"methods": [{"name": "F", "test": "F", "hypothesis": 0.5}], "replicates": 2000}
    assert "*" not in run(study).table()
    assert body(run(study, null_when="always").table())[0].endswith("*")
    with pytest.raises(InputError, match="Did you mean 'always'"):
        run(study, null_when="allways")


def test_a_test_beside_intervals_is_in_a_long_table(run):
    wild = {"name": "wild", "bootstrap": "wild", "impose_null": True, "resamples": 39}
    lines = run(LINE, grid={"a": list(range(9))}, methods=["fisher", "hc3", wild], replicates=50).table().splitlines()
    assert lines[2].split() == ["measure", "a", "fisher", "hc3", "wild"]
    assert next(line for line in lines if line.startswith("rejection")).count(".") >= 3


def test_compare_to_does_not_change_the_question(run):
    assert run(LINE, compare_to="fisher").plot().get_supxlabel() == "coverage"


def test_every_failure_has_words():
    assert set(notes.REASONS) == set(status.NAMES) - {"ok", "boundary"}
    frame = pd.DataFrame({"estimate": [1, 2, 3, None], "se": [1, 1, None, None]})
    table = coverlab.from_records(frame, truth=1).table(format="latex")
    assert "1 with an undefined estimate or standard error" in table and "estimable" not in table


def test_labels_are_printed_and_change_no_results(tmp_path):
    labels = {"hc3": "HC 3", "a": "Dose", "low": "Low", "x": "Slope", "coverage": "Covered"}
    study = LINE | {"grid": {"a": ["low", "high"]}}
    plain = coverlab.run(study, tmp_path)
    results = coverlab.run(study | {"labels": labels}, tmp_path)
    assert results.summary.equals(plain.summary) and results.manifest["runs"] == plain.manifest["runs"]
    for kind in ("text", "markdown", "latex", "html"):
        table = results.table(format=kind, where="method=hc3")
        assert all(text in table for text in labels.values()) and "hc3" not in table
    assert "a=b" in results.table(labels=["hc3=a=b"]) and "Dose" not in coverlab.run(study, tmp_path).table()


def test_a_label_for_nothing_is_refused_with_its_line(tmp_path):
    text = "n: 30\ndata: {y: 'normal(0, 1)'}\ntargets: [mean(y)]\nmethods: [fisher]\nlabels:\n  fishr: t\n"
    (path := tmp_path / "study.yaml").write_text(text)
    with pytest.raises(InputError, match=r"6.*unknown name to label 'fishr'. Did you mean 'fisher'"):
        coverlab.check(path)


def test_wide_characters_keep_the_columns_straight(wide):
    lines = body(wide.table("bias", where={"scenario": 0}, labels={"narrow": "最大似然"}))
    assert lines[0].index("(") + 4 == lines[1].index("(")


def test_the_command_has_the_options(wide):
    options = ["--where", "clusters=8", "--digits", "2", "--no-errors", "--label", "wide=Wide"]
    expected = wide.table(where={"clusters": 8}, digits=2, errors=False, labels={"wide": "Wide"})
    assert cli("show", wide.path, *options).stdout == expected


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ({"where": "Errors=Normal"}, "scenario_name"),
        ({"where": "scenario_name=Normal"}, "light"),
        ({"columns": "errors"}, "scenario_name"),
    ],
)
def test_a_label_in_place_of_a_name_leads_to_the_name(named, option, name):
    for show in (named.table, named.plot):
        with pytest.raises(InputError, match=f"It is the label of '{name}'"):
            show(labels={"light": "Normal"}, **option)
