"""Runs in threads and processes. Waits have generous limits: they tell a hang from an answer, and time nothing."""

import importlib
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import coverlab
from coverlab import InputError
from coverlab.engine import lifeline, workers
from coverlab_kernels.runtime import background
from helpers import command, value
from waiting import HEAVY, interrupted_in_a_tile, wait_for

MEAN = {"replicates": 64, "n": 5, "data": {"y": "normal(0, 1)"}, "targets": ["mean(y)"]}


def own(function):
    return MEAN | {"methods": [{"python": function}]}


@pytest.mark.long
def test_processes_see_what_the_caller_sees(run, tmp_path, monkeypatch):
    def method(data, rng):
        import beside

        with open("number") as file:
            return float(file.read()) + float(os.environ["NUMBER"]) + beside.NUMBER, 1.0

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for k in (1, 2):
        (folder := tmp_path / f"folder{k}").mkdir()
        (folder / "number").write_text(str(k))
        (folder / "beside.py").write_text(f"NUMBER = {100 * k}")
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("NUMBER", str(10 * k))
        assert value(run(own(method), 2), "bias") == 111 * k


@pytest.mark.parametrize("change", ["nothing", "folder", "path", "environment", "module"])
def test_processes_are_kept_only_while_nothing_changes(tmp_path, monkeypatch, change):
    def executor():
        with workers.local(2, in_python=True) as pool:
            return pool._executor

    import colorsys

    first = executor()
    {
        "nothing": lambda: None,
        "folder": lambda: monkeypatch.chdir(tmp_path),
        "path": lambda: monkeypatch.syspath_prepend(tmp_path),
        "environment": lambda: monkeypatch.setenv("NUMBER", "1"),
        "module": lambda: importlib.reload(colorsys),
    }[change]()
    assert (executor() is first) == (change == "nothing")


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_runs_in_forked_children_and_in_a_pool(tmp_path):
    script = f"""
import multiprocessing, coverlab
def method(data, rng):
    return data["y"].mean(), 1.0
def study(out):
    return coverlab.run({MEAN} | {{"methods": [{{"python": method}}]}}, out, 2).summary.to_csv()
first = study("first")
fork = multiprocessing.get_context("fork")
child = fork.Process(target=study, args=["child"])
child.start()
child.join()
assert coverlab.load("child").summary.to_csv() == first
with fork.Pool(1) as pool:
    assert pool.apply(study, ["pool"]) == first
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)


@pytest.mark.long
def test_a_method_that_kills_its_process(run, tmp_path):
    fatal = tmp_path / "fatal"

    def method(data, rng, a):
        if a == 2 and fatal.exists() and (tmp_path / "a/manifest.json").exists():  # after the first checks
            time.sleep(2)  # for the other process to finish the first scenario
            os._exit(1)
        return data["y"].mean(), 1.0

    study = own(method) | {"grid": {"a": [1, 2]}}
    fatal.touch()
    with pytest.raises(OSError, match=r"worker process died.*carries on"):
        coverlab.run(study, tmp_path / "a", 2)
    assert len(coverlab.load(tmp_path / "a").replicates()) >= 32
    fatal.unlink()
    assert coverlab.run(study, tmp_path / "a", 1).summary.equals(run(study, 1).summary)


def test_code_that_cannot_be_sent(run):
    lock = threading.Lock()

    def method(data, rng):
        with lock:
            return 0.0, 1.0

    with pytest.raises(InputError, match="cannot be sent"):
        run(own(method), 2)


def test_cores_follow_the_quota_of_a_container(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda count: 1)
    assert workers.cores() == 1


def test_a_worker_ends_with_its_run_even_where_its_parent_id_stays(monkeypatch):
    ended = threading.Event()
    monkeypatch.setattr(os, "_exit", lambda code: ended.set())
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        monkeypatch.setattr(os, "getppid", lambda: parent.pid)  # as on Windows
        background.start(lifeline._follow, parent.pid)
        assert not ended.wait(0.3)
        parent.kill()
        assert ended.wait(60)


def plain(data, rng):
    return 0.0, 1.0


@pytest.mark.parametrize(("threads", "more"), [(2, []), (1, [{"python": plain}])])
def test_ctrl_c_ends_a_long_tile(run, monkeypatch, threads, more):
    with interrupted_in_a_tile(monkeypatch):
        run(HEAVY, threads, methods=HEAVY["methods"] + more)


@pytest.mark.long
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_busy_processes_end_with_the_run(tmp_path, stop):
    (tmp_path / "own.py").write_text(
        "import os, time\ndef stuck(data, rng):\n    open(f'{os.getpid()}.pid', 'w')\n    time.sleep(3600)\n"
    )
    (tmp_path / "s.yaml").write_text(repr(own("own.py:stuck")))
    with subprocess.Popen(command("run", "s.yaml", "--threads", 2), cwd=tmp_path, stderr=subprocess.DEVNULL) as child:
        try:
            wait_for(lambda: any(tmp_path.glob("*.pid")))
            busy = [psutil.Process(int(path.stem)) for path in tmp_path.glob("*.pid")]
            child.send_signal(stop)
            child.wait(60)
        finally:
            child.kill()
    wait_for(lambda: not any(map(is_alive, busy)))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
