"""Hands out chunks and takes their outcomes back in order."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from coverlab.engine.chunk import Chunk, run_chunk
from coverlab.engine.job import Job
from coverlab.engine.ledger import Ledger
from coverlab.engine.workers import Workers

_COMMIT_SECONDS = 0.05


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


def carry_out(jobs: Sequence[Job], workers: Workers, ledger: Ledger, report: Callable[[Done], None]) -> None:
    """A few chunks a worker are in flight, so memory does not grow with the run."""
    flying: deque[tuple[Job, Chunk, Any]] = deque()
    chunks, committed, counted, depth = _chunks(jobs, workers, ledger), time.monotonic(), 0.0, 0
    while True:
        if time.monotonic() > counted + 5:  # a cluster may grow
            counted, depth = time.monotonic(), 3 * workers.count() + 1
        while len(flying) < depth and (item := next(chunks, None)):
            flying.append((*item, workers.submit(run_chunk, item[1])))
        if not flying:
            return ledger.commit()
        job, chunk, future = flying.popleft()
        if not future.done() and time.monotonic() > committed + _COMMIT_SECONDS / 10:
            ledger.commit()
            committed = time.monotonic()
        outcome = future.result()
        if chunk.start >= job.stop:  # the precision was reached while it ran
            if chunk.draft:
                chunk.draft.unlink()
            continue
        if chunk.part:
            if outcome.part is not None:
                (ledger.drafts / chunk.part.name).write_bytes(outcome.part)
            ledger.add_part(chunk.part.name)
        job.absorb(chunk.start, chunk.stop, outcome)
        if time.monotonic() > committed + _COMMIT_SECONDS:
            ledger.commit()
            committed = time.monotonic()
        report(Done(job, chunk.stop - chunk.start, outcome.messages))
