"""What is computed a second time is compared with what is left of the first."""

import shutil

import pytest

import coverlab
from coverlab import InputError
from coverlab.engine.audit import Audit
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
    with pytest.raises(InputError, match=r"records of 'own' in scenario 1 are not .* add --redo own$"):
        coverlab.run(study, out, 1)
    assert_same(coverlab.run(study, out, 1, redo="own"), run(study, 1))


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


def test_a_long_run_is_not_simulated_again_for_its_few_records(tmp_path, computed, capsys):
    for replicates, simulated in ((100 * 1024, 8), (100 * 1024 + 500, 8 + 500)):
        study = MEANS | {"replicates": replicates, "keep": 8}
        lose(coverlab.run(study, tmp_path).path, PART)
        computed.clear()
        coverlab.run(study, tmp_path)
        assert computed == {"fisher": simulated}
        assert ("too few are kept to compare" in capsys.readouterr().err) == (simulated == 8)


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
