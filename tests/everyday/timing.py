"""A case's time and its peer's, in processor seconds on one core."""

import time
import warnings
from typing import NamedTuple

import numpy as np

from coverlab import studies
from coverlab.engine.lanes import width
from coverlab.engine.simulator import Simulator, batch_size
from coverlab_kernels.statistics import intervals, status
from everyday.fits import Data, Table

BUDGET = 0.15
"""For both sides of one comparison."""


class Times(NamedTuple):
    ours: float
    theirs: float

    @property
    def ratio(self):
        return self.theirs / self.ours


def in_turns(ours, theirs):
    """The best call of each. They take turns, so that a busy spell slows both."""
    # Freeing a large block makes glibc reuse memory below that size. Otherwise page faults can double a peer's time.
    np.empty(30 * 2**20, np.uint8)
    times, stop = {ours: [], theirs: []}, time.process_time() + BUDGET
    while time.process_time() < stop or len(times[ours]) < 2:
        for function, own in times.items():
            turn_ends = time.process_time() + BUDGET / 10
            while (started := time.process_time()) < turn_ends:
                function()
                own.append(time.process_time() - started)
    return Times(*map(min, times.values()))


def quietly(peer, data):
    with warnings.catch_warnings(action="ignore"):
        return peer(data)


def in_a_study(case, n):
    """To draw, analyse and tally a replicate. What a run does once, such as finding the truth, is left out."""
    (plan,) = studies.plans(studies.read(case.study | {"n": n}))
    count = max(width(plan), batch_size(plan) // 16)
    simulator, rng = Simulator(plan, count), np.random.Generator(np.random.SFC64(1))
    batch = (max(1, 20_000 // (n * case.work)),) if case.batched else ()  # it stays in cache

    def play():
        records, _ = simulator.run(0, count)
        plan.tally(records, np.zeros(records.shape[1]), count)
        return records

    assert (play()[intervals.STATUS] <= status.BOUNDARY).mean() > 0.7
    ours, theirs = in_turns(play, lambda: quietly(case.peer, Data(rng, (*batch, n), case.family)))
    return Times(ours / count, theirs / max(batch, default=1))


def on_a_table(case, n):
    """The two must also agree, which shows that they do the same work."""
    rng = np.random.Generator(np.random.SFC64(2))
    frame = Data(rng, (n,), case.family).frame()

    def theirs():
        return quietly(case.peer, Table(rng, frame, case.family))

    np.testing.assert_allclose(case.call(frame), theirs(), rtol=case.tolerance)
    return in_turns(lambda: case.call(frame), theirs)
