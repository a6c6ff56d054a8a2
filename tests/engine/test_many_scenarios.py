"""Short scenarios share plans, tapes, sums, files and processes. None of that may show in their results."""

import os
import shutil
import signal

import pandas as pd
import pytest

import coverlab
from coverlab import studies
from coverlab.engine import account, planning, portions, schedule
from coverlab.experiment.designs import designs
from coverlab.store.ledger import Ledger
from coverlab.studies.plan import Plan
from folders import BOOTSTRAP, MEANS, assert_same, contents, write
from waiting import started, wait_for

GRID = MEANS | {"replicates": 40, "grid": {"again": [1, 2, 3], "m": [0, 1]}, "methods": ["fisher", BOOTSTRAP]}
REGRESSION = {"replicates": 40, "n": 6, "data": {"x": "normal(0, 1)", "y": "normal(m * x, 1)"}, "grid": GRID["grid"]}
KINDS = {
    "paired": GRID | {"compare_to": "fisher", "level": [0.9, 0.95], "keep": 25},
    "own truths": GRID | {"truth": {"mean(y)": "m + again / 10"}},
    "bands": REGRESSION | {"model": "y ~ x", "curve": {"x": [0, 1]}, "methods": ["fisher", "hc0"]},
    "failures": REGRESSION
    | {"data": {"x": "bernoulli(0.3)", "y": "normal(m * x, 1)"}, "model": "y ~ x", "methods": ["fisher", "hc3"]},
    "null twins": REGRESSION | {"model": "y ~ x", "targets": ["x"], "methods": ["fisher"], "null_when": {"m": 0}},
    "selection": REGRESSION | {"study": "selection", "candidates": ["y ~ 1", "y ~ x"], "criteria": ["aic", "bic"]},
}


@pytest.fixture
def one_by_one(tmp_path, monkeypatch):
    """Runs a study with nothing shared between its scenarios."""

    def run(study):
        with monkeypatch.context() as patch:
            patch.setattr(portions, "_MANY", 10**9)
            patch.setattr(schedule, "_TASK_OF_HEADS", 0)
            patch.setattr(account, "_CELLS_AT_ONCE", 1)
            patch.setattr(Plan, "can_be_repeated", False)
            results = coverlab.run(study, tmp_path / "one by one", 1, overwrite=True)
        assert not bundles_of(results)
        return results

    return run


@pytest.fixture(autouse=True)
def a_few_are_many(monkeypatch):
    monkeypatch.setattr(portions, "_MANY", 2)


def bundles_of(results):
    return sorted(results.path.glob("replicates/s*-s*"))


@pytest.mark.parametrize("kind", KINDS)
def test_portions_have_the_same_bits_in_the_same_order(kind, tmp_path, one_by_one):
    together, apart = coverlab.run(KINDS[kind], tmp_path / "out", 1), one_by_one(KINDS[kind])
    assert bundles_of(together)
    assert_same(together, apart)
    assert contents(together.path)["summary.parquet"] == contents(apart.path)["summary.parquet"]
    assert together.manifest["request"] == apart.manifest["request"]
    for scenario in (None, 3):
        pd.testing.assert_frame_equal(*(r.replicates(scenario) for r in (together, apart)), check_categorical=False)
    assert len(pd.read_parquet(together.path / "replicates")) == len(apart.replicates())


@pytest.mark.long
def test_processes_plan_and_fill_with_the_same_bits(tmp_path, monkeypatch, one_by_one):
    study = KINDS["bands"] | {"n": "n", "grid": {"n": [6, 40], "m": {"from": 0, "to": 7}, "again": [1, 2]}}
    apart, planned_here = one_by_one(study), []
    for module in (planning, portions):
        monkeypatch.setattr(module, "START_SECONDS", 0)
    monkeypatch.setattr(portions, "_PORTION", 2e7)
    planned = studies.planned
    monkeypatch.setattr(studies, "planned", lambda whole, some: planned_here.extend(some) or planned(whole, some))
    together = coverlab.run(study, tmp_path / "out", 2)
    assert together.manifest["runs"][0]["on"] == "processes" and 0 < len(planned_here) < 32
    assert_same(together, apart)
    assert together.manifest["request"] == apart.manifest["request"]
    with pytest.raises(coverlab.InputError, match=r"in the scenario n = 6, m = 7, again = 1"):
        coverlab.run(study | {"data": {"x": "normal(0, 1)", "y": "normal(x, 6.5 - m)"}}, tmp_path / "wrong", 2)


@pytest.mark.parametrize(
    ("changes", "orders"),
    [
        ({"replicates": 70}, {}),
        ({"grid": {"again": [1, 2, 3, 4], "m": [0, 2, 1]}}, {}),
        ({"compare_to": "fisher"}, {}),
        ({"methods": ["fisher", BOOTSTRAP | {"name": "renamed"}]}, {}),
        ({"methods": ["fisher"]}, {"drop": "boot"}),
        ({}, {"redo": "boot"}),
    ],
    ids=str,
)
def test_bundles_follow_an_edit(changes, orders, tmp_path, one_by_one):
    coverlab.run(GRID, tmp_path / "out", 1)
    assert_same(coverlab.run(GRID | changes, tmp_path / "out", 1, **orders), one_by_one(GRID | changes))


def test_sums_come_back_from_the_bundles(tmp_path, one_by_one, computed):
    expected = one_by_one(KINDS["selection"])
    out = coverlab.run(KINDS["selection"], tmp_path / "out", 1).path
    shutil.rmtree(out / "state")
    (out / "manifest.json").unlink()
    computed.clear()
    assert_same(coverlab.run(KINDS["selection"], out, 1), expected)
    assert not computed


@pytest.mark.parametrize("harm", ["lost", "damaged", "doubled"])
def test_a_bundle_is_healed(harm, tmp_path, one_by_one):
    expected, results = one_by_one(GRID), coverlab.run(GRID, tmp_path / "out", 1)
    bundle = max(bundles_of(results), key=lambda path: path.stat().st_size)
    if harm == "lost":
        bundle.unlink()
    elif harm == "damaged":
        bundle.write_bytes(bundle.read_bytes().replace(b"fisher", b"fishes", 1))
    else:
        shutil.copytree(expected.path / "replicates", bundle.parent, dirs_exist_ok=True)
    assert_same(coverlab.run(GRID, results.path, 1), expected)


def test_finished_portions_are_not_computed_again(tmp_path, monkeypatch, one_by_one, computed):
    expected, take_over = one_by_one(GRID), Ledger.take_over

    def interrupted(ledger, handover):
        if len(ledger.progress) >= 3:
            raise KeyboardInterrupt
        take_over(ledger, handover)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(portions, "_PORTION", 1)
        patch.setattr(Ledger, "take_over", interrupted)
        coverlab.run(GRID, tmp_path / "out", 1)
    stopped = coverlab.load(tmp_path / "out")
    assert not stopped.finished and stopped.summary["scenario"].nunique() == 3
    computed.clear()
    assert_same(coverlab.run(GRID, stopped.path, 1), expected)
    assert computed == {"fisher": 3 * 40, "boot": 3 * 40}


@pytest.mark.long
@pytest.mark.parametrize("stop", ["SIGINT", "SIGKILL"])
def test_a_run_in_processes_is_stopped_and_carries_on(stop, tmp_path):
    study = MEANS | {"grid": {"m": [0, 1], "again": {"from": 1, "to": 3000}}}
    out = tmp_path / "stopped"
    child = started("run", write(tmp_path / "s.yaml", study), "--out", out, "--threads", 2)
    wait_for(lambda: len(list(out.glob("replicates/s*"))) >= 4)
    os.kill(child.pid, getattr(signal, stop))
    child.join()
    stopped = coverlab.load(out)
    finished = {path: path.read_bytes() for path in bundles_of(stopped)}
    assert not stopped.finished and 300 < stopped.replicates()["scenario"].nunique() < 6000
    carried_on = coverlab.run(study, out, 1)
    assert all(path.read_bytes() == content for path, content in finished.items())
    assert_same(carried_on, coverlab.run(study, tmp_path / "clean", 1))
    assert not list(out.glob("replicates/.*"))


@pytest.mark.parametrize(
    ("changes", "count"),
    [
        ({}, 2),
        ({"n": "5*again"}, 6),
        ({"methods": [BOOTSTRAP | {"resamples": "again"}]}, 6),
        ({"grid": {"m": ["0", "again"], "again": [1, 2]}}, 4),
        ({"grid": {"m": [0], "n": ["5+again"], "again": [1, 2]}}, 2),
        ({"grid": {"m": [0], "b2": [1, 2]}, "data": {"y": "mvnormal(b1..b3)"}}, 2),
    ],
    ids=str,
)
def test_an_entry_that_may_be_used_keeps_designs_apart(changes, count):
    assert len(set(designs(studies.read(GRID | changes)))) == count
