"""For tests that stop a run."""

import _thread
import multiprocessing
import runpy
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from coverlab.data.sample import Sample
from coverlab.engine.simulator import Simulator
from coverlab_kernels.runtime.compile_queue import QUEUE

HEAVY = {
    "replicates": 64,
    "n": 100_000,
    "data": {"x": "normal(0, 1)", "y": "bernoulli(expit(x))"},
    "model": "y ~ x",
    "family": "logistic",
    "targets": ["x"],
    "methods": [{"bootstrap": "pairs", "resamples": 99_999}],
}
"""One tile of this takes many minutes."""


def started(*words):
    """The command line in a process of its own. It is forked from one that has done the imports, which are slow."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pytest", "coverlab.api.cli", "coverlab.api.commands", "coverlab.studies.coverage"])
    process = context.Process(target=_command_line, args=words)
    process.start()
    return process


def exit_code(*words):
    (process := started(*words)).join()
    return process.exitcode


def _command_line(*words):
    sys.argv[1:] = map(str, words)
    runpy.run_module("coverlab", run_name="__main__")


def wait_for(condition):
    """The limit is generous: it tells a hang from an answer, and times nothing."""
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def interrupted_in_a_tile(monkeypatch):
    """Press Ctrl-C once a long tile is under way. The block must then end, and so must every tile."""
    plain_run, playing = Simulator.run, []

    def run(simulator, *args):
        def play(*args):
            playing.append(ended := threading.Event())
            if playing[0] is ended:
                threading.Timer(0.3, _thread.interrupt_main).start()
            Sample.play(simulator.sample, *args)
            ended.set()

        simulator.sample.play = play
        return plain_run(simulator, *args)

    monkeypatch.setattr(Simulator, "run", run)
    with pytest.raises(KeyboardInterrupt):
        yield
    assert playing and all(ended.wait(60) for ended in playing)


def wait_for_the_queue():
    """Until nothing is being compiled. An earlier test's run may have left it work."""
    while QUEUE._tasks:  # a thread may not have begun yet
        time.sleep(0.01)
    QUEUE.pause()
    QUEUE.resume()
