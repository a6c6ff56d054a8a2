"""A plan on a tape, ready to give the records of any range of replicates."""

import threading
from collections.abc import Sequence

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.engine.lanes import is_quicker_when_narrow, width
from coverlab.studies.plan import Plan
from coverlab_kernels.runtime import background
from coverlab_kernels.runtime.processor import Processor
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import intervals
from coverlab_kernels.statistics.tally import SPAN

_BATCH_BYTES = 2**24
_BATCH_NANOSECONDS = 1.6e8
_LONG_BYTES, _LONG_NANOSECONDS = 2**26, 5e8
_CHUNKS, _LEAST_NANOSECONDS = 32, 1e7
_BRIEF = 2e8  # nanoseconds. Five times as much is about what an edited expression takes to compile
_LONG = 1e9


def power_of_two(at_most: float) -> int:
    return 1 << max(0, int(at_most).bit_length() - 1)


def batch_size(plan: Plan) -> int:
    """Replicates in one play of the tape. The results do not depend on it."""
    held = plan.fields * len(plan.cells) + (plan.doubles if plan.user_functions else 0)
    return max(width(plan), power_of_two(min(_BATCH_NANOSECONDS / plan.nanoseconds, _BATCH_BYTES / (8 * held), 2**16)))


def chunk_size(plan: Plan, replicates: int) -> int:
    """Short enough to share out a small run, and long enough that a chunk's overhead is small.

    That holds the GIL for about 2 ms, so for the sake of many cores a long run's chunks are longer than a batch.
    """
    batch, share = batch_size(plan), replicates / _CHUNKS
    if share <= batch or batch < SPAN or plan.user_functions:  # the time of those is not known
        return min(batch, power_of_two(max(share, _LEAST_NANOSECONDS / plan.nanoseconds)))
    record = 8 * plan.fields * len(plan.cells)
    return power_of_two(min(share, _LONG_NANOSECONDS / plan.nanoseconds, _LONG_BYTES / record))


def _tiles(plan: Plan, most: int) -> int:
    """Those that a simulator has room for, if its longest range has `most` replicates."""
    size, lanes = batch_size(plan), width(plan)
    if size < SPAN <= most and SPAN * plan.nanoseconds <= _BATCH_NANOSECONDS and not plan.user_functions:
        # Only the many cells keep the batch short, and a span of them would be gathered anyway. With a spare tile the
        # cells are not a power of two apart, where they would push each other out of the processor's cache.
        return SPAN // lanes + 1
    return -(-(most if size >= SPAN else min(size, most)) // lanes)


def suit_compiling(plans: Sequence[Plan], replicates: int) -> None:
    """In a brief run, the analyst's expressions would take longer to compile than they take step by step.

    A long scenario repays compiling some kernels for its own sizes, and at its best width.
    """
    is_brief = replicates * sum(plan.nanoseconds for plan in plans) < _BRIEF
    for plan in plans:
        plan.unrolls = replicates * plan.nanoseconds > _LONG
        plan.is_narrow = plan.unrolls and is_quicker_when_narrow(plan)
        if is_brief:
            plan.fuses = plan.is_plain


class Recording:
    """A plan's steps, with room for the records of so many tiles."""

    def __init__(self, plan: Plan, tape: Tape, tiles: int) -> None:
        self.sample = Sample(plan.process, tape, tiles, plan.fuses)
        records = tape.values(plan.fields, len(plan.cells), tiles)
        records[intervals.STATUS + 1 :] = np.nan
        self.finishes = plan.attach(self.sample, records)
        self.tape = self.sample.finish()
        self.records = np.asarray(records).reshape(*records.shape[:2], -1)

    def finished(self, batch: Batch) -> np.ndarray:
        """The batch's records, once the tape has played it."""
        records = self.records[..., : batch.count]
        for finish in self.finishes:
            finish(batch, records)
        for replicate, code in batch.broken.items():
            records[..., replicate] = np.nan
            records[intervals.STATUS, :, replicate] = code
        return records


class Simulator(Recording):
    def __init__(self, plan: Plan, most: int, kind: type[Tape] = Tape) -> None:
        """`most` is the longest range that it will be asked for."""
        super().__init__(plan, kind(width(plan), back_end=Processor(plan.unrolls)), _tiles(plan, most))
        self.tape.bind()  # now, so that `halt` has nothing to compile
        self._slow = self.tape.width * plan.nanoseconds > _BATCH_NANOSECONDS
        self._halted = False
        self._gathered = np.empty((0, 0, 0))

    def halt(self) -> None:
        """From another thread: make `run` raise InterruptedError soon, even in the middle of a tile."""
        self._halted = True
        self.tape.halt()

    def use_streams_of(self, process: Process) -> None:
        self.sample.use_streams_of(process)

    def sums(self, plan: Plan, start: int, stop: int, centres: np.ndarray, head: int) -> tuple[np.ndarray, list[str]]:
        """As `run`, with `Plan.tally` in place of the records."""
        records, messages = self.run(start, stop)
        return plan.tally(records, centres, head), messages

    def run(self, start: int, stop: int) -> tuple[np.ndarray, list[str]]:
        """Records [field, cell, replicate], which the next call may overwrite, and the text of any extra statuses."""
        size, messages = self.records.shape[2], list[str]()
        if stop - start <= size:
            return self._play(Batch(start, stop - start, messages)), messages
        if self._gathered.shape[2] != stop - start:  # fresh pages of memory are dear
            self._gathered = np.empty((*self.records.shape[:2], stop - start))
        gathered = self._gathered
        for first in range(start, stop, size):
            batch = Batch(first, min(size, stop - first), messages)
            gathered[..., first - start :][..., : batch.count] = self._play(batch)
        return gathered, messages

    def _play(self, batch: Batch) -> np.ndarray:
        if self._slow and threading.current_thread() is threading.main_thread():
            try:  # Ctrl-C cannot reach a thread that is in a kernel
                background.result_of(background.start(self.sample.play, self.tape, batch))
            except KeyboardInterrupt:
                self.halt()
                raise
        else:
            self.sample.play(self.tape, batch)
        if self._halted:
            raise InterruptedError
        return self.finished(batch)
