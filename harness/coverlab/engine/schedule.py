"""Hands out chunks and takes their outcomes back in order."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from coverlab.engine.chunk import Chunk, Outcome, run_chunks
from coverlab.engine.job import Job
from coverlab.engine.pools import Task, Workers
from coverlab.store.shelf import Shelf

_SET_UP = 5e5  # nanoseconds: Python's part in a chunk
_DASK_TASK = 2.5e8  # nanoseconds: the work that makes a Dask task worth sending


@dataclass(frozen=True)
class Done:
    job: Job
    replicates: int
    messages: list[str]


def _chunks(jobs: Sequence[Job], workers: Workers, shelf: Shelf) -> Iterator[tuple[Job, Chunk]]:
    drafts = shelf.drafts.absolute()
    for job in jobs:
        job.threads = workers.local_threads
        for start, stop in job.ranges():
            part = job.part(start, stop)
            draft = drafts / part.name if part and workers.kind != "dask" else None
            chunk = Chunk(
                job.name,
                job.plan,
                start,
                stop,
                job.longest,
                job.centres,
                part,
                draft,
                job.sums_estimates(start),
                job.head,
            )
            if workers.kind == "threads" and job.centres is None:
                chunk = replace(chunk, home=job.home(start, stop), latest_centres=partial(getattr, job, "centres"))
            yield job, chunk


def _tasks(chunks: Iterator[tuple[Job, Chunk]], nanoseconds: float) -> Iterator[tuple[list[tuple[Job, Chunk]], float]]:
    """Runs of chunks that take about so long, with their estimated time."""
    task, spent = [], 0.0
    for job, chunk in chunks:
        task.append((job, chunk))
        spent += (chunk.stop - chunk.start) * job.nanoseconds + _SET_UP
        if spent >= nanoseconds or chunk.centres is None:  # the rest of the job should not wait long for its centres
            yield task, spent
            task, spent = [], 0.0
    if task:
        yield task, spent


def tasks_in_flight(workers: int) -> int:
    return 3 * workers + 1


def carry_out(jobs: Sequence[Job], workers: Workers, shelf: Shelf, report: Callable[[Done], None]) -> None:
    """A few tasks a worker are in flight, so memory does not grow with the run."""
    flying: deque[tuple[list[tuple[Job, Chunk]], Task | None]] = deque()
    tasks = _tasks(_chunks(jobs, workers, shelf), _DASK_TASK if workers.kind == "dask" else 0)
    counted, depth = -math.inf, 0
    while True:
        if time.monotonic() > counted + 5:  # a cluster may grow
            counted, depth = time.monotonic(), tasks_in_flight(workers.count())
        while len(flying) < depth and (item := next(tasks, None)):
            task, nanoseconds = item
            # A task that is nearly all set-up holds the GIL, and another thread would only contend for it. The time
            # of the user's own code is not known.
            here = workers.kind == "threads" and nanoseconds < 2 * _SET_UP and not task[0][0].plan.user_functions
            flying.append((task, None if here else workers.start([chunk for _, chunk in task])))
        if not flying:
            return
        task, future = flying.popleft()
        outcomes = workers.outcomes(future) if future else run_chunks(workers.name, [chunk for _, chunk in task])
        for (job, chunk), outcome in zip(task, outcomes, strict=True):
            if chunk.start < job.stop:
                _accept(job, chunk, outcome, shelf)
                report(Done(job, chunk.stop - chunk.start, outcome.messages))
            elif chunk.draft:  # the precision was reached while it ran
                chunk.draft.unlink()


def _accept(job: Job, chunk: Chunk, outcome: Outcome, shelf: Shelf) -> None:
    if chunk.part:
        if outcome.part is not None:
            (shelf.drafts / chunk.part.name).write_bytes(outcome.part.data)
        shelf.add(chunk.part.name)
    job.absorb(chunk.start, chunk.stop, outcome)
