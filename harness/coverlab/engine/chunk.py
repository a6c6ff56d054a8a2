"""The unit of work. Its outcome is a pure function of the plan and the range, wherever it runs."""

import pickle
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverlab.engine.simulator import Simulator
from coverlab.errors import InputError
from coverlab.results.parts import Part, encode
from coverlab.studies.plan import Plan
from coverlab_kernels.streams import VERSION

_local = threading.local()


@dataclass(frozen=True)
class Chunk:
    job: str
    """Chunks of one job have the same plan, so a worker keeps its simulator."""
    plan: Plan | bytes
    start: int
    stop: int
    longest: int
    centres: np.ndarray | None
    """Until these are known, the records come back to be tallied later."""
    part: Part | None
    draft: Path | None = None
    """Where to write the part. A worker with no shared disk returns it."""
    cancelled: threading.Event | None = None
    version: int = VERSION


@dataclass(frozen=True)
class Outcome:
    records: np.ndarray | None
    sums: np.ndarray | None
    messages: list[str]
    part: np.ndarray | None = None
    """The file's bytes, as an array, which Dask sends without a copy."""


def run_chunks(chunks: list[Chunk]) -> list[Outcome]:
    return list(map(_run, chunks))


def _run(chunk: Chunk) -> Outcome:
    if chunk.version != VERSION:
        raise InputError(
            "a worker has a release of coverlab whose random streams differ; install the same one everywhere"
        )
    if getattr(_local, "job", None) != chunk.job:
        _local.job = _local.simulator = None
        _local.plan = pickle.loads(chunk.plan) if isinstance(chunk.plan, bytes) else chunk.plan
        _local.simulator, _local.job = Simulator(_local.plan, chunk.longest), chunk.job
    records, messages = _local.simulator.run(chunk.start, chunk.stop, chunk.cancelled)
    part = encode(chunk.part, _local.plan, records, chunk.start, messages, chunk.draft) if chunk.part else None
    if chunk.centres is None:
        return Outcome(records.copy(), None, messages, part)
    return Outcome(None, _local.plan.tally(records, chunk.centres), messages, part)
