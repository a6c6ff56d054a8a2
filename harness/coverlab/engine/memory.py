"""How much memory a run needs, and how many threads the machine has room for."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from numpy.typing import DTypeLike

from coverlab import limits
from coverlab.data.sample import Sample
from coverlab.engine.agenda import HEAD_BYTES
from coverlab.engine.lanes import width
from coverlab.engine.schedule import tasks_in_flight
from coverlab.engine.simulator import batch_size, chunk_size
from coverlab.errors import InputError
from coverlab.expressions.graph import Column, walk
from coverlab.studies.medians import room_for
from coverlab.studies.plan import Plan
from coverlab_kernels.runtime.buffers import owner_of
from coverlab_kernels.runtime.step import Step
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics.tally import HEAD, SPAN

# Bytes, as measured on Linux.
_LIBRARIES = 220 * 2**20  # with Python itself
_INTERPRETER = _LIBRARIES + 120 * 2**20  # once the compiler has been used
_WORKER_PROCESS = 220 * 2**20
_SUMMARY_CELL = 10_000  # the sums and the summary's rows of one cell in one scenario
_ENCODED_RECORD = 100  # on its way to a Parquet file
_LIGHT_TAPE = 2**27  # far more than that of a plan with under so many doubles and nanoseconds:
_LIGHT_DOUBLES, _LIGHT_NANOSECONDS = 2**17, 1e6

_EVERY = limits.REPLICATES
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


class _Cost(NamedTuple):
    shared: int
    thread: int
    process: int
    """More for each thread, if it is a process of its own."""
    least: int
    """What a run cannot do without. The rest allows for the worst, which few runs meet."""

    def on(self, threads: int) -> int:
        return self.shared + threads * (self.thread + self.process if threads > 1 else self.thread)


class Budget:
    """For a whole run, with at most so many replicates of each plan. None of the user's code is run."""

    def __init__(
        self, plans: Sequence[Plan], replicates: int = _EVERY, keep: int = _EVERY, in_processes: bool = False
    ) -> None:
        """`in_processes` is for portions of scenarios, where each process holds a head of its own."""
        cells = sum(len(plan.cells) for plan in plans)
        self._costs_with = partial(_costs, _largest(plans), cells, replicates, keep, in_processes)

    @cached_property
    def _costs(self) -> list[_Cost]:
        return self._costs_with(_tape_bytes)

    def needed(self, threads: int) -> int:
        """Bytes."""
        return max(cost.on(threads) for cost in self._costs)

    @property
    def least(self) -> int:
        return max(cost.least for cost in self._costs)

    def admit(self, threads: int) -> int:
        """As many of these threads as fit in the memory that is free. A run that could never fit is refused."""
        most = capacity()
        free = min(psutil.virtual_memory().available, most - psutil.Process().memory_info().rss)
        if max(cost.on(threads) for cost in self._costs_with(_ample_for_a_tape)) <= free:
            return threads
        if (least := self.least) > most:
            raise InputError(
                f"even on one thread the run needs at least {least / 1e9:,.1f} GB of memory, and there is "
                f"{most / 1e9:,.1f} GB here. Lower n, or the number of columns, resamples, methods or targets"
            )
        return next((count for count in range(threads, 1, -1) if self.needed(count) <= _INTERPRETER + free), 1)


def capacity() -> int:
    """The most that this process may have: the machine's memory, or less in a container or a batch job."""
    bounds = [psutil.virtual_memory().total, *_group_limits()]
    if hasattr(psutil, "RLIMIT_AS"):
        bounds.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
    return int(min(bound for bound in bounds if bound > 0))


def _group_limits() -> Iterator[int]:
    """Those of the process's control group and of each one above it, in either version of Linux's cgroups."""
    if not _OWN_GROUPS.exists():
        return
    for line in _OWN_GROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):  # no file, or the word "max"
                yield int((_GROUPS / controllers / folder / name).read_text())


def _largest(plans: Sequence[Plan]) -> set[Plan]:
    """Those that may be. A thread holds one plan at a time."""
    sizes: list[Callable[[Plan], float]] = [
        lambda plan: len(plan.cells),
        attrgetter("doubles"),
        attrgetter("nanoseconds"),
        lambda plan: -plan.nanoseconds,  # it has the longest chunks
    ]
    return {max(plans, key=size) for size in sizes} if plans else set()


def _costs(
    largest: set[Plan],
    cells: int,
    replicates: int,
    keep: int,
    in_processes: bool,
    tape_bytes: Callable[[Plan, int], int],
) -> list[_Cost]:
    shared = _INTERPRETER + _SUMMARY_CELL * cells
    costs = [_cost(plan, replicates, keep, shared, tape_bytes) for plan in largest]
    if in_processes:
        costs = [cost._replace(process=_INTERPRETER + cost.shared - shared) for cost in costs]
    return costs or [_Cost(_INTERPRETER, 0, 0, _LIBRARIES)]


def _cost(plan: Plan, replicates: int, keep: int, shared: int, tape_bytes: Callable[[Plan, int], int]) -> _Cost:
    batch, cells = min(batch_size(plan), max(replicates, width(plan))), len(plan.cells)
    longest = min(max(batch, SPAN), replicates)
    record = 8 * plan.fields * cells
    head, returned, encoded = record * min(HEAD, replicates), longest, min(longest, keep)
    if head > HEAD_BYTES:
        # It is not held. What is kept of it comes back and is written a batch at a time, and is read again by spans.
        head, returned = (record * longest, batch) if keep else (0, 0)
        # The medians have their windows and a sorted copy, and their values come back with each chunk.
        head += 2 * 8 * plan.ranked_series * room_for(min(HEAD, replicates))
        returned = max(returned, longest * plan.ranked_series // (plan.fields * cells))
        if HEAD >= min(keep, replicates) > min(HEAD, replicates) / 2:
            encoded = min(batch, keep)
    # A thread has its batch, its chunk and a copy of the estimates, and the tasks that wait have their records.
    tape = tape_bytes(plan, batch)
    thread = tape + record * (batch + longest) + cells * (8 * longest + _ENCODED_RECORD * encoded)
    thread += record * returned * (tasks_in_flight(2) - tasks_in_flight(1))
    beyond = max(0, chunk_size(plan, replicates) - longest)  # in a long run's chunks, whose records do not come back
    thread += beyond * (record + 8 * cells) + min(beyond, keep) * cells * _ENCODED_RECORD
    nodes = walk(plan.process.variables.values())
    tables = sum(node.value.values.nbytes for node in nodes if isinstance(node.value, Column))
    # Each function gets the data of a whole batch, and a copy that it may change.
    thread += len(plan.user_functions) * 3 * 8 * plan.process.n * len(plan.process.variables) * batch
    process = _WORKER_PROCESS + 4 * tables if plan.user_functions else 0
    return _Cost(shared + head + tables, thread, process, _LIBRARIES + head + tables + tape + record * batch)


def _ample_for_a_tape(plan: Plan, batch: int) -> int:
    """Most runs are nowhere near the limit, and need not wait for a tape to be recorded to show it."""
    is_light = plan.doubles < _LIGHT_DOUBLES and plan.nanoseconds < _LIGHT_NANOSECONDS
    return _LIGHT_TAPE if is_light else 2**62


def _tape_bytes(plan: Plan, batch: int) -> int:
    """Record the plan without compiling or playing anything, and add up its arrays.

    That is cheap, since zeros take no memory until they are used. It stops once they could not fit.
    """
    built_in = plan.with_methods({label: method for label, method in plan.methods.items() if not method.user})
    arrays: dict[int, np.ndarray] = {}
    total, most = 0, capacity()

    class Dry(Tape):
        def values(self, *shape: int, dtype: DTypeLike = np.float64) -> Tile:
            nonlocal total
            total += 8 * self.width * math.prod(shape)
            if total > most:
                raise MemoryError
            tile = super().values(*shape, dtype=dtype)
            arrays[id(owner_of(tile))] = tile
            return tile

        def add(self, step: Step) -> None:
            nonlocal total
            for owner in (owner_of(arg) for arg in step.arguments.values() if isinstance(arg, np.ndarray)):
                if id(owner) not in arrays:
                    arrays[id(owner)] = owner
                    total += owner.nbytes

    with suppress(MemoryError):
        tape = Dry(width(plan))
        sample = Sample(plan.process, tape, -(-batch // tape.width), plan.fuses)
        built_in.attach(sample, Tape(tape.width).values(plan.fields, len(built_in.cells), sample.tiles))
        if not plan.process.generator:
            sample.finish()
    arrays.clear()
    return total
