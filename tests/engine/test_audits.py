"""What is computed a second time is compared with what is left of the first."""

import shutil

import numpy as np
import pytest

import coverlab
from coverlab import InputError
from coverlab.engine.audit import Audit
from coverlab.engine.publisher import Publisher
from coverlab.engine.simulator import Simulator
from coverlab_kernels.statistics.intervals import ESTIMATE
from folders import MEANS, assert_same, contents

OPENS = (
    "def own(data):\n    with open(__file__ + '.se') as file:\n        return data['y'].mean(), float(file.read())\n"
)


@pytest.fixture
def drift(monkeypatch):
    """Add so much to the estimates of every nth replicate, as a change in a library might."""
    play, change = Simulator.run, {"shift": 0.0, "every": 1}

    def drifting(self, start, stop):
        records, messages = play(self, start, stop)
        records[ESTIMATE, :, (-start - 1) % change["every"] :: change["every"]] += change["shift"]
        return records, messages

    monkeypatch.setattr(Simulator, "run", drifting)
    return lambda shift, every=1: change.update(shift=shift, every=every)


def lose(out, *patterns):
    for pattern in patterns:
        min(out.glob(pattern)).unlink()


def results_in(out):
    return {name: content for name, content in contents(out).items() if not name.startswith("state")}


PART, LEDGER = "replicates/s000001*", "state/ledger.sqlite"


@pytest.mark.parametrize(
    ("keys", "lost"),
    [
        ({}, [PART]),
        ({"keep": 8}, [PART]),
        ({"replicates": 70_000}, [PART]),
        ({"replicates": 70_000, "keep": 8}, [PART]),
        ({"methods": ["fisher", "hc3"], "compare_to": "hc3"}, [PART]),
        ({"keep": "none"}, [LEDGER]),
        ({"keep": 8}, [LEDGER]),
        ({}, [PART, LEDGER]),
    ],
    ids=str,
)
def test_other_numbers_are_refused_until_the_cause_is_put_right(run, tmp_path, drift, capsys, keys, lost):
    study = MEANS | keys
    clean, out = run(study), coverlab.run(study, tmp_path / "out").path
    lose(out, *lost)
    before = results_in(out)
    drift(0.1, every=50)
    for _ in range(2):
        with pytest.raises(InputError, match=r"'fisher'.* in scenario [01] .*not those.*--redo fisher"):
            coverlab.run(study, out)
        assert results_in(out) == before
    drift(0)
    assert_same(coverlab.run(study, out), clean)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("keep", ["all", 8])
def test_the_method_to_blame_is_named_and_may_be_redone(run, tmp_path, keep):
    (tmp_path / "own.py").write_text(OPENS)
    (tmp_path / "own.py.se").write_text("1")
    study = MEANS | {"methods": ["fisher", {"python": f"{tmp_path}/own.py:own"}], "compare_to": "own", "keep": keep}
    out = coverlab.run(study, tmp_path / "out", 1).path
    lose(out, PART)
    (tmp_path / "own.py.se").write_text("2")
    with pytest.raises(InputError, match=r"records of 'own' are not .* add --redo own$"):
        coverlab.run(study, out, 1)
    assert_same(coverlab.run(study, out, 1, redo="own"), run(study, 1))


@pytest.mark.parametrize(
    "edit",
    [{"replicates": 128}, {"grid": {"m": [0, 1, 2, 3]}}, {"level": [0.9, 0.95]}, {"keep": "all"}],
    ids=str,
)
def test_nothing_is_added_after_a_change_in_what_the_code_reads(run, tmp_path, edit):
    (tmp_path / "own.py").write_text(OPENS)
    (tmp_path / "own.py.se").write_text("1")
    study = MEANS | {"methods": ["fisher", {"python": f"{tmp_path}/own.py:own"}], "keep": "none"}
    before = contents(out := coverlab.run(study, tmp_path / "out", 1).path)
    (tmp_path / "own.py.se").write_text("1.001")
    with pytest.raises(InputError, match=r"first records of 'own' are not .* add --redo own$"):
        coverlab.run(study | edit, out, 1)
    assert contents(out) == before
    assert_same(coverlab.run(study | edit, out, 1, redo="own"), run(study | edit, 1))
    assert coverlab.run(study | edit, out, 1, replicates=200).finished


@pytest.mark.parametrize(
    ("edit", "redo"), [({"replicates": 128}, ()), ({"methods": ["fisher", "hc0", "hc3"]}, ()), ({}, "hc0")], ids=str
)
def test_a_change_in_what_a_generator_reads_is_noticed(tmp_path, edit, redo):
    code = "def draw(n, rng):\n    return {'y': rng.normal(numpy.loadtxt(__file__ + '.mean'), size=n)}\n"
    (tmp_path / "own.py").write_text("import numpy\n" + code)
    (tmp_path / "own.py.mean").write_text("0")
    study = MEANS | {"data": {"python": f"{tmp_path}/own.py:draw", "columns": ["y"]}, "truth": 0}
    study |= {"methods": ["fisher", "hc0"]}
    coverlab.run(study, tmp_path / "out", 1)
    (tmp_path / "own.py.mean").write_text("1")
    with pytest.raises(InputError, match=r"first records of 'fisher'.* are not .*--overwrite"):
        coverlab.run(study | edit, tmp_path / "out", 1, redo=redo)


def test_the_kept_records_are_compared_where_the_manifest_and_its_copy_are_lost(run, tmp_path):
    (tmp_path / "own.py").write_text(OPENS)
    (tmp_path / "own.py.se").write_text("1")
    study = MEANS | {"methods": ["fisher", {"python": f"{tmp_path}/own.py:own"}]}
    lose(out := coverlab.run(study, tmp_path / "out", 1).path, LEDGER, "manifest.json")
    coverlab.run(study, out, 1)
    (tmp_path / "own.py.se").write_text("2")
    with pytest.raises(InputError, match="first records of 'own' are not"):
        coverlab.run(study, out, 1, replicates=90)
    (tmp_path / "own.py.se").write_text("1")
    assert_same(coverlab.run(study, out, 1, replicates=90), run(study, 1, replicates=90))


@pytest.mark.parametrize("orders", [{"redo": "own"}, {"overwrite": True}], ids=str)
def test_stopped_orders_start_again_after_a_change_in_what_the_code_reads(run, tmp_path, monkeypatch, orders):
    def interrupted(publisher, accounts):
        publisher.snapshot(accounts)
        raise KeyboardInterrupt

    (tmp_path / "own.py").write_text(OPENS)
    (tmp_path / "own.py.se").write_text("1")
    study = MEANS | {"methods": ["fisher", {"python": f"{tmp_path}/own.py:own"}]}
    out = coverlab.run(study, tmp_path / "out", 1).path
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Publisher, "finish", interrupted)
        coverlab.run(study, out, 1, **orders)
    (tmp_path / "own.py.se").write_text("2")
    assert_same(coverlab.run(study, out, 1, replicates=90, **orders), run(study, 1, replicates=90))


@pytest.mark.parametrize(
    "edit", [{"replicates": 90}, {"methods": ["hc3", {"name": "renamed", "se": "fisher"}]}], ids=str
)
def test_lost_sums_are_checked_before_an_edit_is_followed(run, tmp_path, drift, edit):
    study, out = MEANS | {"keep": 8}, tmp_path / "out"
    clean = run(study | edit)
    lose(coverlab.run(study, out).path, LEDGER)
    drift(0.1, every=50)
    with pytest.raises(InputError, match="not those that the summary was made from"):
        coverlab.run(study | edit, out)
    drift(0)
    assert_same(coverlab.run(study | edit, out), clean)


def test_older_sums_are_not_believed_beside_an_edit(run, tmp_path, drift):
    study, out = MEANS | {"keep": 8}, tmp_path / "out"
    older = (coverlab.run(study, out).path / LEDGER).read_bytes()
    drift(0.1, every=50)
    coverlab.run(study, out, overwrite=True)
    (out / LEDGER).write_bytes(older)
    edited = study | {"methods": ["fisher", "hc3"]}
    assert_same(coverlab.run(edited, out), run(edited))


def test_lost_sums_that_cannot_be_checked_must_be_redone(run, tmp_path):
    study = MEANS | {"keep": 8, "methods": ["fisher", {"name": "own", "python": lambda data: data["y"][0]}]}
    lose(out := coverlab.run(study, tmp_path / "out", 1).path, LEDGER)
    edited = study | {"grid": {"m": [0, 1, 2, 3]}}
    with pytest.raises(InputError, match=r"cannot be checked.* add --redo fisher --redo own$"):
        coverlab.run(edited, out, 1)
    assert_same(coverlab.run(edited, out, 1, redo=["fisher", "own"]), run(edited, 1))


def test_sums_that_the_records_give_back_need_no_check(run, tmp_path):
    lose(coverlab.run(MEANS, tmp_path / "out").path, LEDGER)
    assert_same(coverlab.run(MEANS, tmp_path / "out", replicates=90), run(MEANS, replicates=90))


def test_the_few_records_of_a_long_run_of_the_users_code_are_checked_whole(tmp_path, monkeypatch):
    """The change is in one kept replicate, and in none of the first or the last."""
    study = MEANS | {"grid": {"m": [0]}, "replicates": 66_000, "keep": 1000}
    study |= {"methods": [{"name": "own", "python": lambda data: (data["y"][0], 1.0)}]}
    lose(coverlab.run(study, tmp_path, 1).path, "replicates/*")
    play = Simulator.run

    def changed(self, start, stop):
        records, messages = play(self, start, stop)
        records[ESTIMATE, :, np.arange(start, stop) == 200] += 1
        return records, messages

    monkeypatch.setattr(Simulator, "run", changed)
    with pytest.raises(InputError, match="not those that the summary was made from"):
        coverlab.run(study, tmp_path, 1)


def test_records_for_a_larger_keep_are_compared_before_anything_is_added(run, tmp_path, drift):
    out = coverlab.run(MEANS | {"keep": "none"}, tmp_path / "out").path
    larger = MEANS | {"grid": {"m": [0, 1, 2, 3]}}
    drift(0.1)
    with pytest.raises(InputError, match="scenario 0 and 2 more"):
        coverlab.run(larger, out)
    assert coverlab.load(out).replicates().empty
    drift(0)
    assert_same(coverlab.run(larger, out), run(larger))


def test_a_run_that_stops_before_comparing_does_so_next_time(run, tmp_path, drift, monkeypatch):
    def interrupted(job):
        raise KeyboardInterrupt

    clean, out = run(MEANS), coverlab.run(MEANS, tmp_path / "out").path
    shutil.rmtree(out / "replicates")
    drift(0.1)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Audit, "findings", interrupted)
        coverlab.run(MEANS, out)
    drift(0)
    with pytest.raises(InputError, match="not those"):
        coverlab.run(MEANS, out)
    assert_same(coverlab.run(MEANS, out), clean)


@pytest.mark.parametrize(("keep", "lost"), [("all", PART), ("none", LEDGER)])
def test_a_difference_in_the_last_digits_is_told(tmp_path, drift, capsys, keep, lost):
    coverlab.run(MEANS | {"keep": keep}, tmp_path)
    lose(tmp_path, lost)
    drift(1e-14)
    assert coverlab.run(MEANS | {"keep": keep}, tmp_path).finished
    assert "differ in their last digits" in capsys.readouterr().err


def test_a_long_runs_few_records_are_checked_by_its_last_span_if_that_can_tell(tmp_path, computed, capsys):
    for replicates, simulated in ((100 * 1024, 8 + 100 * 1024), (100 * 1024 + 500, 8 + 500)):
        study = MEANS | {"replicates": replicates, "keep": 8}
        lose(coverlab.run(study, tmp_path).path, PART)
        computed.clear()
        coverlab.run(study, tmp_path)
        assert computed == {"fisher": simulated}
        assert not capsys.readouterr().err


@pytest.mark.parametrize("keep", ["all", 8])
@pytest.mark.parametrize("restored", ["replicates", "state"])
def test_a_backup_from_before_an_overwrite_is_not_believed(run, tmp_path, drift, keep, restored):
    study, out = MEANS | {"methods": ["fisher", "hc3"], "compare_to": "hc3", "keep": keep}, tmp_path / "out"
    backup = shutil.copytree(coverlab.run(study, out).path, tmp_path / "backup")
    drift(0.1)
    coverlab.run(study, out, overwrite=True)
    shutil.copytree(backup / restored, out / restored, dirs_exist_ok=True)
    assert_same(coverlab.run(study, out), run(study))


def test_a_part_that_the_manifest_does_not_list_is_audited(run, tmp_path, drift):
    study, out = MEANS | {"methods": ["fisher", "hc3"]}, tmp_path / "out"
    coverlab.run(MEANS, out)
    backup = shutil.copytree(coverlab.run(study, out).path, tmp_path / "backup")
    drift(0.1)
    coverlab.run(study, out, overwrite=True)
    shutil.rmtree(out / "replicates")
    shutil.copytree(backup / "replicates", out / "replicates")
    with pytest.raises(InputError, match="not those that the summary was made from"):
        coverlab.run(study, out)
    assert_same(coverlab.run(study, out), run(study))


def test_an_older_manifest_costs_none_of_the_later_work(run, tmp_path, computed):
    coverlab.run(MEANS, tmp_path / "out")
    older = (tmp_path / "out/manifest.json").read_bytes()
    longer = run(MEANS, replicates=90)
    coverlab.run(MEANS, tmp_path / "out", replicates=90)
    (tmp_path / "out/manifest.json").write_bytes(older)
    computed.clear()
    assert_same(coverlab.run(MEANS, tmp_path / "out"), longer)
    assert not computed


def test_another_folders_summary_is_no_standard(run, tmp_path):
    out = coverlab.run(MEANS | {"keep": "none"}, tmp_path / "out").path
    shutil.copy(run(MEANS, seed=8).path / "summary.parquet", out)
    lose(out, LEDGER)
    assert coverlab.run(MEANS | {"keep": "none"}, out).summary.equals(run(MEANS).summary)


def test_older_sums_are_not_built_on_unchecked(run, tmp_path, drift):
    study, out = MEANS | {"grid": {"m": [0]}, "replicates": 68_000}, tmp_path / "out"
    older = (coverlab.run(study, out, replicates=66_000).path / LEDGER).read_bytes()
    drift(0.1)
    coverlab.run(study, out, overwrite=True)
    (out / LEDGER).write_bytes(older)
    with pytest.raises(InputError, match="older backup"):
        coverlab.run(study, out)
    assert_same(coverlab.run(study, out), run(study))
