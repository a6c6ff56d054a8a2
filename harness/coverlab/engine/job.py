"""A job is some ranges of one scenario's replicates to simulate, and what to do with their records."""

import uuid
from collections.abc import Iterator, Sequence

import numpy as np

from coverlab.engine import lanes, simulator
from coverlab.engine.account import Account, Range
from coverlab.engine.chunk import Outcome
from coverlab.store.parts import Part
from coverlab.store.records import file_name
from coverlab.studies.plan import Plan

_PYTHON_CHUNK = 256
_RECORD = 10  # nanoseconds to make one and add it up, which is most of the time where there are many cells


class Job:
    """What the scheduler asks of one."""

    def __init__(self, plan: Plan, start: int, stop: int) -> None:
        self.name, self.plan, self.start, self.stop = uuid.uuid4().hex, plan, start, stop
        self.reached = start
        self.nanoseconds = plan.nanoseconds + _RECORD * len(plan.cells)
        """Roughly what a replicate costs a worker."""
        self.centres: np.ndarray | None = None
        """With these, workers give back sums in place of records."""
        self.head = 0
        """How many replicates they are the means of."""
        self.threads = 1
        """How many may share out what is left to do with the records that come back."""
        self.in_python = any(not user.compiled for user in plan.user_functions)
        size = simulator.chunk_size(plan, stop)
        if self.in_python:
            size = min(size, _PYTHON_CHUNK, simulator.power_of_two(stop / 32))
        self.size = max(lanes.width(plan), size)
        self.longest = min(stop, self.size)

    @property
    def finished(self) -> bool:
        return self.reached >= self.stop

    def ranges(self) -> Iterator[Range]:
        """The job's `stop` may come closer while they are being given out."""
        start = self.start
        while start < self.stop:
            yield start, (start := cut(start, self.size, self.stop))

    def part(self, start: int, stop: int) -> Part | None:
        return None

    def home(self, start: int, stop: int) -> np.ndarray | None:
        """Where those records will be kept, if anywhere. A worker in this process puts them there itself."""
        return None

    def sums_estimates(self, start: int) -> bool:
        """Whether the chunk that starts there is to give back the sums of its estimates."""
        return False

    def is_a_head(self, start: int, stop: int) -> bool:
        """Whether that chunk is to give back a `Head` in place of its records."""
        return False

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        """Outcomes come in order."""
        self.reached = stop

    def snapshot(self) -> None:
        """Bring the ledger's sums up to date, for an unfinished run's summary."""

    def sequel(self) -> "Job | None":
        """What must follow it at once."""
        return None


def cut(start: int, size: int, stop: int) -> int:
    """Where a chunk ends: on a multiple of its size."""
    return min(stop, start - start % size + size)


class CellJob(Job):
    """For some cells of an account. Their methods are simulated whole, with any that they are compared with."""

    def __init__(self, account: Account, cells: Sequence[int], start: int, stop: int) -> None:
        super().__init__(account.plan.only(account.cells[cell].method for cell in cells), start, stop)
        self.account, self.cells = account, np.array(cells)
        self.simulated = account.cells_of(self.plan.methods)
        self.own = np.searchsorted(self.simulated, self.cells)
        """The positions of its cells among those simulated."""
        self.stored = np.zeros(len(cells), np.int64)
        """For each of its cells, the replicates that it need not write."""

    def part(self, start: int, stop: int) -> Part | None:
        """A cell whose parts end inside the chunk, later than the others', is left a hole for a `Refill`."""
        account, published = self.account, self.account.published[self.cells]
        if not published.any():
            return None
        start, stop = max(start, int(self.stored[published].min())), min(stop, account.keep)
        if start >= stop:
            return None
        due = published & (self.stored <= start)
        keys = account.keys_of(self.cells[due])
        name = file_name(account.number, start, keys)
        part = Part(name, account.number, tuple(self.own[due].tolist()), start, stop, keys, account.origin)
        account.ledger.shelf.promise(part, self.plan)
        return part


class Refill(CellJob):
    """Writes records that are missing from the parts."""

    def __init__(self, account: Account, cells: Sequence[int], holes: Sequence[Range]) -> None:
        super().__init__(account, cells, holes[-1][1] - sum(stop - start for start, stop in holes), holes[-1][1])
        self.holes = holes

    def ranges(self) -> Iterator[Range]:
        for start, stop in self.holes:
            while start < stop:
                yield start, (start := cut(start, self.size, stop))
