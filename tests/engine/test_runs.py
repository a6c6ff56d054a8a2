import errno
import os
import random
import signal
import time
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest

import coverlab
from coverlab import InputError
from coverlab.engine import chunk, schedule, simulator
from coverlab.engine.tally import Tally
from coverlab.store import folder as files
from folders import BOOTSTRAP, MEANS, assert_same, write
from helpers import LINE, rows
from waiting import exit_code, started


def test_seeds(run):
    one, two, other = run(MEANS, 1), run(MEANS, 2), run(MEANS, seed=8)
    pd.testing.assert_frame_equal(one.replicates(), two.replicates(), check_exact=True)
    assert pd.concat([one.replicates(), other.replicates()])["se"].is_unique


def test_threads_keep_and_the_rest_of_the_grid_change_no_bit(run):
    study = LINE | {"replicates": 150_001, "grid": {"a": [1, 2]}, "compare_to": "fisher"}
    whole = run(study, 1)
    assert_same(whole, run(study, 2))
    for keep, count in (("none", 0), (70_000, 70_000 * 4)):
        other = run(study, keep=keep)
        pd.testing.assert_frame_equal(other.summary, whole.summary, check_exact=True)
        assert len(other.replicates()) == count
    alone = run(study, grid={"a": [2.0]}).summary.drop(columns="scenario")
    pd.testing.assert_frame_equal(
        alone, whole.summary.query("a == 2").drop(columns="scenario").reset_index(drop=True), check_exact=True
    )


@pytest.mark.parametrize("keep", ["all", "none", 1500])
def test_extending_gives_what_one_whole_run_does(run, tmp_path, keep):
    study = LINE | {"n": 12, "keep": keep, "compare_to": "fisher", "replicates": 1001, "grid": {"a": [2], "b": [1, 2]}}
    steps = [
        {"methods": [*LINE["methods"], BOOTSTRAP]},
        {"replicates": 3000, "grid": {"a": [1, 2], "b": [1, 2]}},
        {"replicates": 66_000},
        {"replicates": 70_001, "methods": ["hc0", *LINE["methods"], BOOTSTRAP]},
    ]
    coverlab.run(study, tmp_path / "grown")
    for step in steps:
        study |= step
        assert_same(coverlab.run(study, tmp_path / "grown"), run(study))


def test_extending_computes_only_what_is_new(tmp_path, computed):
    slow = LINE | {"methods": [BOOTSTRAP | {"resamples": 199}], "replicates": 1000, "keep": "none"}
    for study, expected in [
        (slow, {"boot": 1000}),
        (slow, {}),
        (slow | {"replicates": 10}, {}),
        (slow | {"replicates": 1500}, {"boot": 500}),
        (slow | {"replicates": 1500, "methods": [*slow["methods"], "hc0"]}, {"hc0": 1500}),
    ]:
        computed.clear()
        assert rows(coverlab.run(study, tmp_path, 1), "failed")["used"].min() >= 1000 and computed == expected
    coverlab.run(LINE | {"replicates": 100 * 1024}, tmp_path / "long", 1)
    computed.clear()
    coverlab.run(LINE | {"replicates": 101 * 1024}, tmp_path / "long", 1)
    assert computed == {"fisher": 1024, "hc3": 1024}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"m": [100, 101, 102]}}, "no longer has the scenario m = 0"),
        ({"seed": 8}, r"'seed' has changed \(from 7 to 8\)"),
        ({"data": {"y": "normal(m, 2)"}}, "'data' has changed"),
        ({"methods": [{"name": "fisher", "se": "hc0"}]}, "method 'fisher' has changed"),
        ({"keep": 3}, "'keep' has changed"),
    ],
)
def test_any_other_change_is_refused_and_loses_nothing(tmp_path, change, message):
    before = coverlab.run(MEANS, tmp_path)
    with pytest.raises(InputError, match=f"{message}.*--overwrite"):
        coverlab.run(MEANS | change, tmp_path)
    with pytest.raises(InputError):
        coverlab.run(MEANS | {"n": 0}, tmp_path, overwrite=True)
    assert coverlab.load(tmp_path).summary.equals(before.summary) and len(before.replicates()) == 192
    assert_same(
        coverlab.run(MEANS | change, tmp_path, overwrite=True), coverlab.run(MEANS | change, tmp_path / "fresh")
    )


def test_folders_that_cannot_be_used(tmp_path, monkeypatch):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(InputError, match="other files"):
        coverlab.run(MEANS, tmp_path, overwrite=True)
    with pytest.raises(InputError, match="keep: none"):
        coverlab.run(MEANS, tmp_path / "huge", replicates=1e12)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]
    with files.locked(tmp_path / "busy"), pytest.raises(InputError, match="another run"):
        coverlab.run(MEANS, tmp_path / "busy")


def test_long_chunks_give_the_same_bits(run, monkeypatch):
    study = MEANS | {"replicates": 300_000, "keep": 140_000, "grid": {"m": [0]}}
    usual = run(study)
    monkeypatch.setattr(simulator, "_CHUNKS", 2)
    in_long_chunks = run(study)
    starts = [files.place_of_part(name).start for name in files.part_names(in_long_chunks.path / "replicates")]
    assert starts == [0, 16_384, 32_768, 49_152, 65_536, 131_072]
    assert_same(in_long_chunks, usual)


def test_a_full_disk_stops_the_run_and_the_same_command_carries_on(run, tmp_path, monkeypatch):
    encode = chunk.encode

    def failing(part, *more):
        if part.scenario == 2:
            more[-1].write_bytes(b"PAR1 half a file")
            raise OSError(errno.ENOSPC, "No space left on device")
        return encode(part, *more)

    monkeypatch.setattr(chunk, "encode", failing)
    monkeypatch.setattr(schedule, "_TASK_OF_HEADS", 0)  # so that each scenario is a task
    with pytest.raises(OSError, match=r"No space left.*carries on"):
        coverlab.run(MEANS, tmp_path / "a")
    stopped = coverlab.load(tmp_path / "a")
    assert "UNFINISHED" in stopped.table() and len(stopped.replicates()) == 128
    monkeypatch.undo()
    assert_same(coverlab.run(MEANS, tmp_path / "a"), run(MEANS))


@pytest.mark.long
def test_twenty_kills_at_random_moments(run, tmp_path):
    study = LINE | {
        "replicates": 100_000,
        "keep": 80_000,
        "grid": {"a": [1, 2]},
        "methods": ["hc3", BOOTSTRAP | {"resamples": 299}],
    }
    clean, path, out, rng, stopped = (
        run(study),
        write(tmp_path / "s.yaml", study),
        tmp_path / "killed",
        random.Random(1),
        0,
    )
    coverlab.run(MEANS, out)
    for turn in range(20):
        stamp, flags = (out / "manifest.json").stat().st_mtime_ns, ["--overwrite"] if turn < 10 else []
        child = started("run", path, "--out", out, "--threads", 1, *flags)
        while child.is_alive() and (out / "manifest.json").stat().st_mtime_ns == stamp:
            time.sleep(0.002)
        child.join(rng.uniform(0, 0.5))
        if child.is_alive():
            with suppress(ProcessLookupError):
                os.kill(child.pid, signal.SIGKILL if turn % 5 else signal.SIGINT)
        child.join()
        assert child.exitcode in (0, 130, -signal.SIGKILL)
        found = coverlab.load(out)
        stopped += not found.finished
        assert not found.replicates().duplicated(["scenario", "replicate", "method"]).any()
    assert stopped >= 5
    assert_same(coverlab.run(path, out), clean)


@pytest.mark.long
def test_running_to_a_precision(run, tmp_path):
    study = LINE | {"grid": {"n": [5, 60]}, "replicates": {"mcse": 0.001, "measure": "coverage"}, "methods": ["hc0"]}
    study = {key: item for key, item in study.items() if key != "n"}
    results = run(study, 1)
    found = rows(results, "coverage")
    assert found["mcse"].between(0.00093, 0.001).all() and found["used"].is_unique
    assert results.replicates().groupby("scenario").size().tolist() == found["used"].tolist()
    assert_same(results, run(study, 2))
    coverlab.run(study | {"replicates": {"mcse": 0.004}}, tmp_path / "grown")
    assert_same(coverlab.run(study, tmp_path / "grown"), results)
    assert_same(coverlab.run(study | {"replicates": {"mcse": 0.01}}, tmp_path / "grown"), results)
    more = study | {"methods": ["hc0", "fisher"]}
    assert_same(coverlab.run(more, tmp_path / "grown"), run(more))
    assert (rows(run(study, replicates={"mcse": 1e-5, "max": 5000}), "coverage")["used"] == 5000).all()


@pytest.mark.long
def test_a_dask_cluster_that_loses_a_worker(run, tmp_path):
    from distributed import Client, LocalCluster

    (tmp_path / "own.py").write_text("def first(data, rng):\n    return data['y'][0] + rng.normal(), 1.0\n")
    study = LINE | {
        "replicates": 3000,
        "grid": {"a": [1, 2, 3]},
        "methods": ["hc3", BOOTSTRAP, {"python": f"{tmp_path}/own.py:first"}],
    }
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
        "silence_logs": 100,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        victim, submit, calls = next(iter(cluster.workers.values())).process.process, client.submit, iter(range(10**6))

        def submit_and_kill(*args, **keywords):
            if next(calls) == 40:
                victim.kill()
            return submit(*args, **keywords)

        client.submit = submit_and_kill
        spread = coverlab.run(study, tmp_path / "dask", client=client)
        assert not victim.is_alive()
        path = write(tmp_path / "s.yaml", MEANS)
        assert exit_code("run", path, "--out", tmp_path / "cli", "--scheduler", cluster.scheduler_address) == 0
    assert_same(spread, run(study, 1))
    np.testing.assert_array_equal(coverlab.load(tmp_path / "cli").summary["value"], run(MEANS).summary["value"])


@pytest.mark.parametrize("chunks", [1, 7, 30, 52])
def test_a_stopped_run_reaches_the_same_precision(run, tmp_path, monkeypatch, chunks):
    study = LINE | {"replicates": {"mcse": 0.0035}, "methods": [BOOTSTRAP | {"resamples": 999}]}
    absorb, calls = Tally.absorb, iter(range(10**6))

    def interrupted(self, *args):
        if next(calls) == chunks:
            self.snapshot()
            raise KeyboardInterrupt
        absorb(self, *args)

    monkeypatch.setattr(simulator, "_BATCH_NANOSECONDS", 5e6)
    monkeypatch.setattr(Tally, "absorb", interrupted)
    with pytest.raises(KeyboardInterrupt):
        coverlab.run(study, tmp_path / "stopped")
    monkeypatch.undo()
    assert_same(coverlab.run(study, tmp_path / "stopped"), run(study))
