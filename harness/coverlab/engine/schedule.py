"""Hands out chunks and takes their outcomes back in order."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from coverlab.engine.chunk import Chunk, Outcome, run_chunks
from coverlab.engine.job import Job
from coverlab.engine.ledger import Ledger
from coverlab.engine.workers import Workers

_COMMIT_SECONDS = 0.05
_SET_UP, _DASK_TASK = (
    5e5,
    2.5e8,
)  # nanoseconds: Python's part in a chunk, and the work that makes a Dask task worth sending


@dataclass(frozen=True)
class Done:
    job: Job
    replicates: int
    messages: list[str]


def _chunks(jobs: Sequence[Job], workers: Workers, ledger: Ledger) -> Iterator[tuple[Job, Chunk]]:
    for job in jobs:
        plan: Any = job.plan
        if workers.kind != "threads":
            from cloudpickle import dumps

            plan = dumps(plan)
        for start, stop in job.ranges():
            part = job.part(start, stop)
            draft = (ledger.drafts / part.name).absolute() if part and workers.kind != "dask" else None
            yield job, Chunk(job.name, plan, start, stop, job.longest, job.centres, part, draft, workers.cancelled)


def _tasks(chunks: Iterator[tuple[Job, Chunk]], nanoseconds: float) -> Iterator[tuple[list[tuple[Job, Chunk]], float]]:
    """Runs of chunks that take about so long, with their estimated time."""
    task, spent = [], 0.0
    for job, chunk in chunks:
        task.append((job, chunk))
        spent += (chunk.stop - chunk.start) * job.plan.nanoseconds + _SET_UP
        if spent >= nanoseconds or chunk.centres is None:  # the rest of the job should not wait long for its centres
            yield task, spent
            task, spent = [], 0.0
    if task:
        yield task, spent


def carry_out(jobs: Sequence[Job], workers: Workers, ledger: Ledger, report: Callable[[Done], None]) -> None:
    """A few tasks a worker are in flight, so memory does not grow with the run."""
    flying: deque[tuple[list[tuple[Job, Chunk]], Any]] = deque()
    tasks = _tasks(_chunks(jobs, workers, ledger), _DASK_TASK if workers.kind == "dask" else 0)
    committed, counted, depth = time.monotonic(), -math.inf, 0
    while True:
        if time.monotonic() > counted + 5:  # a cluster may grow
            counted, depth = time.monotonic(), 3 * workers.count() + 1
        while len(flying) < depth and (item := next(tasks, None)):
            # A task that is nearly all set-up holds the GIL, and another thread would only contend for it.
            here = workers.kind == "threads" and item[1] < 2 * _SET_UP
            flying.append((item[0], None if here else workers.submit(run_chunks, [chunk for _, chunk in item[0]])))
        if not flying:
            return ledger.commit()
        task, future = flying.popleft()
        if time.monotonic() > committed + _COMMIT_SECONDS / (10 if future and not future.done() else 1):
            ledger.commit()
            committed = time.monotonic()
        outcomes = future.result() if future else run_chunks([chunk for _, chunk in task])
        for (job, chunk), outcome in zip(task, outcomes, strict=True):
            if chunk.start < job.stop:
                _accept(job, chunk, outcome, ledger)
                report(Done(job, chunk.stop - chunk.start, outcome.messages))
            elif chunk.draft:  # the precision was reached while it ran
                chunk.draft.unlink()


def _accept(job: Job, chunk: Chunk, outcome: Outcome, ledger: Ledger) -> None:
    if chunk.part:
        if outcome.part is not None:
            (ledger.drafts / chunk.part.name).write_bytes(outcome.part.data)
        ledger.add_part(chunk.part.name)
    job.absorb(chunk.start, chunk.stop, outcome)
