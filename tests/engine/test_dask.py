import os
import threading

import dask.config
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, protocol

import coverlab
from coverlab import InputError
from coverlab.engine import chunk, dask_cluster, schedule
from coverlab.engine.tally import Tally
from coverlab.store.shelf import Shelf
from coverlab_kernels.statistics.tally import HEAD
from folders import assert_same
from helpers import LINE
from waiting import HEAVY, interrupted_in_a_tile

OPTIONS = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 100}
STUDY = LINE | {"grid": {"a": list(range(12))}}


@pytest.fixture
def cluster(monkeypatch):
    """Its workers are threads of this process, and each scenario is a task."""
    monkeypatch.setattr(schedule, "_DASK_TASK", 0)
    monkeypatch.setattr(schedule, "_TASK_OF_HEADS", 0)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),  # closing waits so long for a lost scheduler
        LocalCluster(n_workers=2, processes=False, protocol="tcp", **OPTIONS) as cluster,
    ):
        yield cluster


def at_task(monkeypatch, number, action):
    """Call `action` before the run waits for that task."""
    outcomes, calls = dask_cluster.Dask.outcomes, iter(range(10**6))

    def counted(self, task):
        if next(calls) == number:
            action()
        return outcomes(self, task)

    monkeypatch.setattr(dask_cluster.Dask, "outcomes", counted)


def test_what_a_client_may_be(cluster, run, tmp_path):
    assert coverlab.run(LINE, tmp_path / "a", client=cluster).summary.equals(run(LINE).summary)
    with pytest.raises(InputError, match="not int"):
        coverlab.run(LINE, tmp_path / "b", client=8786)
    with Client(cluster) as client:
        pass
    with pytest.raises(InputError, match="closed"):
        coverlab.run(LINE, tmp_path / "b", client=client)


@pytest.mark.parametrize("disk", ["shared", "their own", "another user's", "read-only"])
def test_records_cross_the_network_only_without_a_shared_disk(disk, cluster, run, tmp_path, monkeypatch):
    expected, sent, encode = run(STUDY), [], chunk.encode

    def noted(*args):
        if args[-1] and disk == "read-only":
            args[-1].write_bytes(b"PAR1")
            raise PermissionError
        sent.append(args[-1] is None)
        return encode(*args)

    monkeypatch.setattr(chunk, "encode", noted)
    if disk == "their own":
        monkeypatch.setattr(Shelf, "marker", str(tmp_path / "elsewhere"))
    elif disk == "another user's":
        monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1, raising=False)
    results = coverlab.run(STUDY, tmp_path / "a", client=cluster)
    assert sent == [disk != "shared"] * 12
    assert_same(results, expected)
    assert sorted(os.listdir(results.path / "replicates")) == sorted(os.listdir(expected.path / "replicates"))


def test_a_task_that_is_run_twice_leaves_one_part(cluster, run, tmp_path, monkeypatch):
    expected, written, drafts = run(STUDY), chunk._written, []

    def twice(*args):
        drafts.extend(both := [written(*args), written(*args)])
        return both[0]

    monkeypatch.setattr(chunk, "_written", twice)
    results = coverlab.run(STUDY, tmp_path / "a", client=cluster)
    assert len(set(drafts)) == 24 and len(os.listdir(results.path / "replicates")) == 12
    assert_same(results, expected)


@pytest.mark.parametrize("replicates", [HEAD + 9000, {"mcse": 0.004}], ids=["beyond it", "precise within it"])
def test_only_the_records_of_a_head_come_back(replicates, cluster, run, tmp_path, monkeypatch):
    study = LINE | {"replicates": replicates, "keep": 100, "grid": {"a": [1, 2, 3]}}
    expected, absorb, returned = run(study), Tally.absorb, []

    def noted(job, start, stop, outcome):
        if outcome.records is not None:
            returned.append(stop)
        absorb(job, start, stop, outcome)

    monkeypatch.setattr(Tally, "absorb", noted)
    assert_same(coverlab.run(study, tmp_path / "a", client=cluster), expected)
    assert max(returned) == min(HEAD, expected.manifest["replicates"]["most"])


def test_a_large_table_is_sent_once_and_outlives_the_workers(cluster, run, tmp_path, monkeypatch):
    table = pd.DataFrame({"x": np.random.default_rng(0).normal(size=50_000)})
    table.to_parquet(tmp_path / "x.parquet")
    study = STUDY | {"covariates": {"file": str(tmp_path / "x.parquet"), "sample": "resample"}}
    study["data"] = {"y": "normal(x, 1)"}
    send, sizes = Client._send_to_scheduler, []

    def measured(client, message):
        sizes.append(sum(memoryview(frame).nbytes for frame in protocol.dumps(message)))
        send(client, message)

    def replace_workers():
        for worker in list(cluster.workers.values()):
            cluster.sync(cluster.scheduler.remove_worker, worker.address, stimulus_id="lost")
        cluster.scale(4)

    monkeypatch.setattr(Client, "_send_to_scheduler", measured)
    at_task(monkeypatch, 2, replace_workers)
    assert coverlab.run(study, tmp_path / "a", client=cluster).summary.equals(run(study).summary)
    assert len(sizes) > 12 and table["x"].nbytes < sum(sizes) < 2 * table["x"].nbytes


@pytest.mark.long
@pytest.mark.parametrize("loss", ["scheduler", "answers", "workers"])
def test_a_lost_cluster_keeps_the_finished_work(cluster, run, tmp_path, monkeypatch, loss):
    def lose():
        if loss == "scheduler":
            cluster.sync(cluster.scheduler.close)
        elif loss == "answers":
            monkeypatch.setattr(Client, "nthreads", lambda client: silence.wait())
            cluster.scheduler.stream_handlers["update-graph"] = lambda **message: None
        else:
            for worker in list(cluster.workers.values()):
                cluster.sync(worker.close)

    silence = threading.Event()
    monkeypatch.setattr(dask_cluster, "_PATIENCE_SECONDS", 1)
    monkeypatch.setattr(dask_cluster, "_ASK_SECONDS", 0.1)
    at_task(monkeypatch, 2, lose)
    with pytest.raises(OSError, match=r"the run stopped: the Dask .* lost.*carries on"):
        coverlab.run(STUDY, tmp_path / "a", client=cluster.scheduler_address)
    silence.set()
    assert len(coverlab.load(tmp_path / "a").replicates()) >= 2 * 2 * 200
    assert coverlab.run(STUDY, tmp_path / "a").summary.equals(run(STUDY).summary)


@pytest.mark.long
def test_a_method_that_kills_its_worker(tmp_path):
    study = LINE | {"replicates": 8, "methods": [{"python": lambda data, rng: os._exit(1)}]}
    with (
        LocalCluster(n_workers=1, scheduler_kwargs={"allowed_failures": 0}, **OPTIONS) as cluster,
        pytest.raises(OSError, match=r"Dask worker .* died.*carries on"),
    ):
        coverlab.run(study, tmp_path / "a", client=cluster)


@pytest.mark.long
def test_ctrl_c_frees_the_workers_from_a_long_tile(cluster, tmp_path, monkeypatch):
    with interrupted_in_a_tile(monkeypatch):
        coverlab.run(HEAVY, tmp_path / "a", client=cluster)
