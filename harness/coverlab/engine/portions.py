"""Many short scenarios are filled a portion at a time, each by a process of its own.

Most of their time is Python's: recording a tape, keeping the accounts, making a summary. Threads would have to take
that in turn. A process does just what a run would do on one thread, with a ledger that stays in its memory. It gives
back that ledger's entries, its drafts of parts and its rows of the summary.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from coverlab.engine import agenda, workers
from coverlab.engine.account import Account, summaries_of
from coverlab.engine.parcels import Parcels, pack, unpack
from coverlab.engine.pools import Alone, Workers
from coverlab.engine.processes import START_SECONDS
from coverlab.engine.schedule import carry_out, tasks_in_flight
from coverlab.experiment.description import Replicates
from coverlab.store import summary
from coverlab.store.ledger import Handover, Ledger
from coverlab.store.shelf import DraftShelf
from coverlab.studies.heads import positions_of
from coverlab.studies.plan import Plan
from coverlab_kernels.statistics.tally import HEAD

_MANY = 64
_HEAD_RECORDS = 2**20
# Nanoseconds.
_SHORT = 1e8  # a longer scenario leaves the GIL free enough for dozens of threads
_PORTION = 3e8  # a run that is killed loses one for each process
_NEW_DESIGN, _REPEAT = 4e6, 1e6  # Python's part in a scenario
_A_FILE = 1e6  # what a part costs beyond that, unless it is in a bundle


@dataclass(frozen=True)
class Filled:
    accounts: Sequence[Account]
    handover: Handover
    rows: pa.Table
    """Of their summaries."""


def are_short(accounts: Sequence[Account], wanted: Replicates) -> list[Account]:
    """Those that a portion may have, with each design's together. Nothing may have been done for them yet."""
    new = [account for account in accounts if account.is_new]
    designs = [[new[k] for k in group] for group in positions_of(id(account.plan.methods) for account in new)]
    return [account for design in designs if _is_short(design[0].plan, wanted.most) for account in design]


def _is_short(plan: Plan, replicates: int) -> bool:
    return replicates * plan.nanoseconds < _SHORT and min(HEAD, replicates) * len(plan.cells) < _HEAD_RECORDS


def _in_python(accounts: Sequence[Account]) -> Iterator[float]:
    for k, account in enumerate(accounts):
        yield _REPEAT if k and account.plan.repeats(accounts[k - 1].plan) else _NEW_DESIGN


def start_early(scenarios: int, processes: Callable[[], int]) -> None:
    """Where they are sure to be wanted, the processes can import coverlab while the plans are made."""
    if scenarios * _REPEAT > 2e9 * START_SECONDS and (count := processes()) > 1:
        with workers.local(count, in_python=True) as pool:
            pool.wake(_nothing)


def processes_for(accounts: Sequence[Account], wanted: Replicates, threads: int, most: Callable[[], int]) -> int:
    """1 for this process alone, and 0 if threads would be quicker."""
    if len(accounts) < _MANY:
        return 0
    python, playing = sum(_in_python(accounts)), wanted.most * sum(account.plan.nanoseconds for account in accounts)
    here, with_files = python + playing, python + len(accounts) * _A_FILE
    times = {1: here, 0: max(with_files, (with_files + playing) / threads)}
    if threads > 1 and here > 1e9 * START_SECONDS and (count := most()) > 1:
        times[count] = 1e9 * START_SECONDS + here / count
    return min(times, key=times.__getitem__)


def _portions(accounts: Sequence[Account], wanted: Replicates) -> Iterator[Sequence[Account]]:
    """The first is one scenario."""
    start, spent = 0, _PORTION
    for stop, (account, python) in enumerate(zip(accounts, _in_python(accounts), strict=True), 1):
        spent += python + wanted.most * account.plan.nanoseconds
        if spent >= _PORTION or stop == len(accounts):
            yield accounts[start:stop]
            start, spent = stop, 0.0


def filled(accounts: Sequence[Account], wanted: Replicates, folder: Path, pool: Workers) -> Iterator[Filled]:
    """In order. This process takes the first portion while the others start, so that they need not all compile it."""
    first, *others = _portions(accounts, wanted)
    pool.wake(_nothing)
    yield Filled(first, *_fill(_packed(first), wanted, folder))
    flying = deque[tuple[Sequence[Account], Future[tuple[Handover, pa.Table]]]]()
    waiting = deque(others)
    while flying or waiting:
        while waiting and len(flying) < (tasks_in_flight(pool.count()) if pool.count() > 1 else 1):
            portion = waiting.popleft()
            flying.append((portion, pool.submit(_fill, _packed(portion), wanted, folder.absolute())))
        portion, task = flying.popleft()
        yield Filled(portion, *pool.outcomes(task))


def _nothing() -> None:
    """A process that is sent this imports all that a portion needs."""


def _packed(accounts: Sequence[Account]) -> Parcels:
    return list(map(bytes, pack([(one.plan, one.number, one.origin, one.least, one.keep) for one in accounts])))


@workers.few_collections()
def _fill(parcels: Parcels, wanted: Replicates, folder: Path) -> tuple[Handover, pa.Table]:
    ledger, alone = Ledger(folder, is_a_draft=True), Alone(1)
    accounts = [
        Account(plan, number, origin, least, keep, ledger) for plan, number, origin, least, keep in unpack(parcels)
    ]
    assert isinstance(ledger.shelf, DraftShelf)
    try:
        agendas = {account: agenda.next_jobs(account, wanted) for account in accounts}
        while agendas := {account: jobs for account, jobs in agendas.items() if jobs}:
            carry_out([job for jobs in agendas.values() for job in jobs], alone, ledger.shelf, lambda done: None)
            ledger.shelf.write_bundles()
            agendas = {account: agenda.after(jobs, account, wanted) for account, jobs in agendas.items()}
    finally:
        alone.close(finished=True)
    rows = dict(zip([account.number for account in accounts], summaries_of(accounts), strict=True))
    return ledger.handover(), summary.table_of(rows)
