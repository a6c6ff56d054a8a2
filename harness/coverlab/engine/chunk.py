"""The unit of work. Its outcome is a pure function of the plan and the range, wherever it runs."""

import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from coverlab.engine.parcels import Parcels, unpack
from coverlab.engine.simulator import Simulator
from coverlab.errors import InputError
from coverlab.store.parts import Part, encode
from coverlab.store.shelf import draft_beside
from coverlab.studies.heads import Head, heads_of
from coverlab.studies.plan import Plan, estimate_sums
from coverlab_kernels.random.streams import VERSION


@dataclass(frozen=True)
class Chunk:
    job: str
    """Chunks of one job have the same plan, so a worker keeps its simulator."""
    plan: Plan | None
    """A worker in another process gets it in parcels."""
    start: int
    stop: int
    longest: int
    centres: np.ndarray | None
    """Until these are known, the records come back to be tallied later."""
    part: Part | None
    draft: Path | None = None
    """Where to write the part."""
    marker: str = ""
    """In place of that, on a cluster: the shelf's."""
    sums_estimates: bool = False
    """The estimates' own sums are wanted: alone without `centres`, and with them the `ranked` values too."""
    head: int = 0
    """How many replicates the centres are the means of."""
    home: np.ndarray | None = None
    """For a worker in this process: where to put the records that come back."""
    latest_centres: Callable[[], np.ndarray | None] | None = None
    """Likewise: they may have become known while the chunk waited."""
    is_a_head: bool = False
    """It has all the replicates that the centres are the means of, so its sums come back as a `Head`."""
    is_gathered: bool = False
    """It is a head, and its records come back as well, for the shelf to write its part."""
    simulator: Callable[[Plan, int], Simulator] = Simulator
    """Makes one for the plan and `longest`."""
    version: int = VERSION


@dataclass(frozen=True)
class Outcome:
    records: np.ndarray | None
    sums: np.ndarray | None
    messages: list[str]
    part: str | np.ndarray | None = None
    """Its draft's name. With no shared disk it is the file's bytes, as an array, which Dask sends without a copy."""
    estimate_sums: np.ndarray | None = None
    ranked: np.ndarray | None = None
    head: Head | None = None


class _Station:
    """What one thread keeps between chunks."""

    def __init__(self) -> None:
        self.run = self.job = ""
        self.longest = 0
        self.ready: tuple[Plan, Simulator] | None = None
        self.writing = threading.Lock()


_stations = weakref.WeakKeyDictionary[threading.Thread, _Station]()
_ended: set[str] = set()


def run_chunks(run: str, chunks: list[Chunk], parcels: Mapping[str, Parcels] | None = None) -> list[Outcome]:
    """`run` is a name to give to `end`. `parcels` holds each job's plan, for chunks that have none."""
    station = _stations.setdefault(threading.current_thread(), _Station())
    station.run = run
    plans, outcomes = [], []
    for chunk in chunks:
        plan, simulator = _made_ready(station, chunk, parcels or {})
        plans.append(plan)
        outcomes.append(_run(station, chunk, plan, simulator))
    records = {k: one.records for k, one in enumerate(outcomes) if chunks[k].is_a_head and one.records is not None}
    for k, head in zip(records, heads_of([plans[k] for k in records], list(records.values())), strict=True):
        outcomes[k] = replace(outcomes[k], records=records[k] if chunks[k].is_gathered else None, head=head)
    return outcomes


def end(run: str) -> None:
    """Stop what this process is doing for a run, and free its memory. No file is written for it after this."""
    _ended.add(run)
    for thread in threading.enumerate():
        if (station := _stations.get(thread)) and station.run == run:
            with station.writing:
                ready, station.ready = station.ready, None
            if ready:
                ready[1].halt()


def _check_wanted(station: _Station) -> None:
    if station.run in _ended:
        station.ready = None
        raise InterruptedError


def _made_ready(station: _Station, chunk: Chunk, parcels: Mapping[str, Parcels]) -> tuple[Plan, Simulator]:
    if chunk.version != VERSION:
        raise InputError(
            "a worker has a release of coverlab whose random streams differ; install the same one everywhere"
        )
    ready = station.ready
    if ready is None or station.job != chunk.job:
        plan = chunk.plan or unpack(parcels[chunk.job])
        if ready and plan.repeats(ready[0]) and chunk.longest == station.longest and not plan.user_functions:
            ready = plan, ready[1]
            ready[1].use_streams_of(plan.process)
        else:
            ready = station.ready = None  # before the next one is made
            _check_wanted(station)
            ready = plan, chunk.simulator(plan, chunk.longest)
        station.ready, station.job, station.longest = ready, chunk.job, chunk.longest
    _check_wanted(station)
    return ready


def _run(station: _Station, chunk: Chunk, plan: Plan, simulator: Simulator) -> Outcome:
    if chunk.centres is not None and not (chunk.part or chunk.sums_estimates):
        return Outcome(None, *simulator.sums(plan, chunk.start, chunk.stop, chunk.centres, chunk.head))
    records, messages = simulator.run(chunk.start, chunk.stop)
    with station.writing:
        _check_wanted(station)
        part = _written(chunk, plan, records, messages)
    of_estimates = estimate_sums(plan.estimates(records)) if chunk.sums_estimates else None
    centres = chunk.latest_centres() if chunk.latest_centres else chunk.centres
    if centres is None:
        return Outcome(None if chunk.sums_estimates else _kept(records, chunk.home), None, messages, part, of_estimates)
    ranked = plan.ranked(records, centres) if chunk.sums_estimates else None
    return Outcome(None, plan.tally(records, centres, chunk.head), messages, part, of_estimates, ranked)


def _written(chunk: Chunk, plan: Plan, records: np.ndarray, messages: list[str]) -> str | np.ndarray | None:
    if not chunk.part or chunk.is_gathered:
        return None
    write = partial(encode, chunk.part, plan, records, chunk.start, messages)
    if chunk.draft:
        write(chunk.draft)
        return chunk.draft.name
    if draft := draft_beside(chunk.marker):
        with suppress(OSError):  # the run may yet be able to write there, and else can say why not
            write(draft)
            return draft.name
    return write(None)


def _kept(records: np.ndarray, home: np.ndarray | None) -> np.ndarray:
    if home is None:
        return records.copy()
    home[...] = records
    return home
