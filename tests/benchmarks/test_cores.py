"""What more cores cannot shorten, and grids of small scenarios."""

import ctypes
import math
import sys
import tempfile
import time
from typing import NamedTuple

import numba
import numpy as np
import pytest

import coverlab
from coverlab.api.bench.workloads import WORKLOADS
from coverlab.engine import filling, processes
from coverlab_kernels.runtime import background
from coverlab_kernels.statistics.tally import HEAD

SIX = ("ols", "logistic", "subsets", "bootstrap", "bands", "kl")
LOOKS, HELD, STOP = range(3)
WINDOW_SECONDS = 2.5


class Reading(NamedTuple):
    seconds: float
    looks: int
    held: int

    def gil_share_since(self, earlier):
        return (self.held - earlier.held) / (self.looks - earlier.looks)


@numba.njit(nogil=True)
def look_at_the_gil(holder, sleep, counts):
    while not counts[STOP]:
        sleep(100)
        counts[LOOKS] += 1
        counts[HELD] += holder() != 0


@pytest.fixture
def read():
    """Gives a `Reading`. A thread on a core of its own looks some 5,000 times a second whether the GIL is held."""
    if sys.version_info >= (3, 12) or sys.platform == "win32":
        pytest.skip("a thread cannot see here whether another has the GIL")
    holder = ctypes.CFUNCTYPE(ctypes.c_int64)(("_PyThreadState_UncheckedGet", ctypes.pythonapi))
    sleep = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint)(("usleep", ctypes.CDLL(None)))
    counts = np.zeros(3, np.int64)
    looking = background.start(look_at_the_gil, holder, sleep, counts)
    while not (counts[LOOKS] or looking.done()):
        time.sleep(0.01)
    yield lambda: Reading(time.perf_counter(), counts[LOOKS], counts[HELD])
    counts[STOP] = 1
    looking.result()


def run(study, threads=None, replicates=None):
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        coverlab.run(study, folder, threads, replicates)
        return time.perf_counter() - started


def of_a_whole_run(study, read, monkeypatch, carry_out=filling.carry_out):
    """Seconds: in all, before and after the chunks, and among them with the GIL held."""
    readings = []

    def between_readings(*args):
        readings.append(read())
        carry_out(*args)
        readings.append(read())

    monkeypatch.setattr(filling, "carry_out", between_readings)
    whole, (first, last) = run(study, 1), readings
    among = last.seconds - first.seconds
    return whole, whole - among, among * last.gil_share_since(first)


def of_a_long_run(study, read, monkeypatch, carry_out=filling.carry_out):
    """The share of the time that the GIL is held, over some whole chunks after the head. The run is then stopped."""
    readings = []

    def watched(jobs, workers, shelf, report):
        def and_read(done):
            report(done)
            if done.job.reached > HEAD:
                readings.append(read())
                if readings[-1].seconds > readings[0].seconds + WINDOW_SECONDS:
                    raise KeyboardInterrupt

        carry_out(jobs, workers, shelf, and_read)

    monkeypatch.setattr(filling, "carry_out", watched)
    with pytest.raises(KeyboardInterrupt):
        run(study, 1, 10 * study["replicates"])
    return readings[-1].gil_share_since(readings[0])


@pytest.mark.parametrize("keep", ["all", "none"])
@pytest.mark.parametrize("name", SIX)
def test_the_serial_share(name, keep, table, read, monkeypatch):
    study = WORKLOADS[name]() | {"keep": keep}
    run(study, replicates=study["replicates"] // 20)
    monkeypatch.setattr(filling, "_SNAPSHOT_SECONDS", math.inf)  # they go by the clock, so more cores need no more
    whole, around, among = of_a_whole_run(study, read, monkeypatch)
    table(
        "serial",
        workload=name,
        keep=keep,
        seconds=whole,
        ms_around=1e3 * around,
        ms_among=1e3 * among,
        serial_share=f"{(around + among) / whole:.1%}",
        in_a_long_run=f"{of_a_long_run(study, read, monkeypatch):.1%}",
    )


GRIDS = {
    "a truth and a design": (100, {}),
    "a truth, with 100 values of n": (100, {"n": "19 + a"}),
    "a truth, each with its own n": (20, {"n": "19 + a + 100 * (b - 1)"}),
    "nothing": (5, {"data": {"x1": "normal(0, 1)", "y": "normal(x1 * a, b)"}}),
}


@pytest.mark.parametrize("name", GRIDS)
def test_many_small_scenarios(name, table):
    def study(hundreds):
        small = {"replicates": 100, "data": {"x1": "normal(0, 1)", "y": "normal(x1, 1)"}}
        grid = {"a": {"from": 1, "to": 100}, "b": {"from": 1, "to": hundreds}}
        return WORKLOADS["ols"](20, 1) | small | changes | {"grid": grid}

    hundreds, changes = GRIDS[name]
    run(study(1), 1)
    processes._reused(0)  # ends those of an earlier run, so that the time includes starting them
    started = time.process_time()
    on_two = run(study(hundreds), 2)
    in_this_process, on_one = time.process_time() - started, run(study(hundreds), 1)
    each = 10 / hundreds  # from seconds to milliseconds a scenario
    table(
        "grids",
        scenarios=100.0 * hundreds,
        sharing=name,
        one_core=each * on_one,
        two_cores=each * on_two,
        of_the_main_process=each * in_this_process,
    )
