"""Hands out chunks and takes their outcomes back in order."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from coverlab.engine.account import Range
from coverlab.engine.chunk import Chunk, Outcome, run_chunks
from coverlab.engine.job import Job
from coverlab.engine.pools import Task, Workers
from coverlab.store.bundles import Member
from coverlab.store.parts import own_records
from coverlab.store.shelf import Shelf
from coverlab_kernels.statistics.tally import HEAD

_SET_UP = 5e5  # nanoseconds: Python's part in a chunk
_TASK_OF_HEADS = 64 * _SET_UP
_DASK_TASK = 2.5e8  # nanoseconds: the work that makes a Dask task worth sending


@dataclass(frozen=True)
class Done:
    job: Job
    replicates: int
    messages: list[str]


def _in_turn(jobs: Sequence[Job]) -> Iterator[tuple[Job, Range]]:
    return ((job, range_) for job in jobs for range_ in job.ranges())


def _heads_first(jobs: Sequence[Job]) -> Iterator[tuple[Job, Range] | None]:
    """A chunk that goes to a cluster before its job has centres must send back all its records. None says to wait."""
    tails = []
    for job in jobs:
        for start, stop in (ranges := job.ranges()):
            yield job, (start, stop)
            if stop == HEAD < job.stop:
                tails.append((job, ranges))
                break
    for job, ranges in tails:
        while job.reached < HEAD and not job.finished:
            yield None
        yield from ((job, range_) for range_ in ranges)


def _each_head_first(jobs: Sequence[Job]) -> Iterator[tuple[Job, Range] | None]:
    """Likewise for a GPU, which stays with one job while the next is compiled."""
    for job in jobs:
        yield from _heads_first([job])


_ORDERS = {"dask": _heads_first, "cuda": _each_head_first}


def _chunk(job: Job, start: int, stop: int, workers: Workers, shelf: Shelf) -> Chunk:
    part, is_a_head, is_remote = job.part(start, stop), job.is_a_head(start, stop), workers.kind == "dask"
    waits_for_centres = workers.kind == "threads" and job.centres is None and not is_a_head
    return Chunk(
        job.name,
        job.plan,
        start,
        stop,
        job.longest,
        job.centres,
        part,
        draft=shelf.drafts / part.name if part and not is_remote else None,
        marker=shelf.marker if part and is_remote else "",
        sums_estimates=job.sums_estimates(start),
        head=job.head,
        home=job.home(start, stop) if waits_for_centres else None,
        latest_centres=partial(getattr, job, "centres") if waits_for_centres else None,
        is_a_head=is_a_head,
        is_gathered=bool(part) and is_a_head and shelf.gathers,
    )


def _tasks(jobs: Sequence[Job], workers: Workers, shelf: Shelf) -> Iterator[list[tuple[Job, Chunk]]]:
    """Runs of chunks that are worth sending. An empty one says to take back an outcome first.

    Small heads go together, since they are summed together. On a GPU no chunk does, so that a fault loses only one.
    """
    due = _ORDERS.get(workers.kind, _in_turn)(jobs)
    nanoseconds = _DASK_TASK if workers.kind == "dask" else 0
    task: list[tuple[Job, Chunk]] = []
    spent = 0.0
    for one in due:
        if one:
            job, chunk = one[0], _chunk(one[0], *one[1], workers, shelf)
            task.append((job, chunk))
            spent += _nanoseconds(job, chunk) + _SET_UP
        if not one or workers.kind == "cuda" or _is_full(job, chunk, spent, nanoseconds):
            yield task
            task, spent = [], 0.0
    if task:
        yield task


def _is_full(job: Job, last: Chunk, spent: float, nanoseconds: float) -> bool:
    if last.is_a_head:
        return spent >= max(nanoseconds, _TASK_OF_HEADS if _is_light(job, last) else 0)
    return spent >= nanoseconds or last.centres is None  # the rest of the job should not wait long for its centres


def _nanoseconds(job: Job, chunk: Chunk) -> float:
    return (chunk.stop - chunk.start) * job.nanoseconds


def _is_light(job: Job, chunk: Chunk) -> bool:
    """Nearly all set-up, which holds the GIL. The time of the user's own code is not known."""
    return _nanoseconds(job, chunk) < _SET_UP and not job.plan.user_functions


def tasks_in_flight(workers: int) -> int:
    return 3 * workers + 1


def carry_out(jobs: Sequence[Job], workers: Workers, shelf: Shelf, report: Callable[[Done], None]) -> None:
    """A few tasks a worker are in flight, so memory does not grow with the run."""
    flying: deque[tuple[list[tuple[Job, Chunk]], Task | None]] = deque()
    workers.expect(jobs)
    tasks = _tasks(jobs, workers, shelf)
    counted, depth = -math.inf, 0
    while True:
        if time.monotonic() > counted + 5:  # a cluster may grow
            counted, depth = time.monotonic(), tasks_in_flight(workers.count())
        while len(flying) < depth and (task := next(tasks, None)):
            here = workers.kind == "threads" and all(starmap(_is_light, task))  # another would only contend for the GIL
            flying.append((task, None if here else workers.start([chunk for _, chunk in task])))
        if not flying:
            return
        task, future = flying.popleft()
        outcomes = workers.outcomes(future) if future else run_chunks(workers.name, [chunk for _, chunk in task])
        for (job, chunk), outcome in zip(task, outcomes, strict=True):
            if chunk.start < job.stop:
                _accept(job, chunk, outcome, shelf)
                report(Done(job, chunk.stop - chunk.start, outcome.messages))
            elif isinstance(outcome.part, str):  # the precision was reached while it ran
                (shelf.drafts / outcome.part).unlink()


def _accept(job: Job, chunk: Chunk, outcome: Outcome, shelf: Shelf) -> None:
    if chunk.part and chunk.is_gathered:
        assert outcome.records is not None
        shelf.gather(Member(chunk.part, job.plan, own_records(chunk.part, outcome.records, chunk.start)))
    elif chunk.part and isinstance(outcome.part, str):
        shelf.add(chunk.part.name, draft=outcome.part)
    elif chunk.part and isinstance(outcome.part, np.ndarray):
        (shelf.drafts / chunk.part.name).write_bytes(outcome.part.data)
        shelf.add(chunk.part.name, draft=chunk.part.name)
    job.absorb(chunk.start, chunk.stop, outcome)
