"""The user's code may read what coverlab cannot see: a file, or an installed package.

So the manifest keeps sums of the first records that the code gave, and a later run gets them again before it adds any.
Code that does not even repeat itself within a run, as when it draws from NumPy's global state, cannot be judged so.
"""

import sys
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from coverlab.engine.account import Account
from coverlab.engine.chunk import Outcome
from coverlab.engine.job import Job
from coverlab.engine.schedule import carry_out
from coverlab.engine.workers import Hire, Workers
from coverlab.errors import InputError
from coverlab.store import changes
from coverlab.store.folder import HOW_TO_START_AFRESH
from coverlab.store.request import Witness
from coverlab.studies.plan import Plan
from coverlab_kernels.statistics import intervals, status

_LEAST, _SHARE, _MOST = 8, 0.01, 100
"""Replicates in a witness."""
_ROUNDING = 1e-7  # as between machines, in a function that iterates
_REPEATS, _REPEATING_SECONDS = 30, 10
"""Code that is seldom random may well give the same twice."""
_UNREPEATABLE: Witness = (0, [])

Witnesses = Mapping[str, Witness]
"""Of one scenario, by their cells' keys."""


class ChangedError(InputError):
    """These methods no longer give the records that the folder's results began with."""

    labels: Sequence[str] = ()


def _sums(records: np.ndarray) -> list[list[float]]:
    """[field, 2]: of a cell's positive and negative values, so that rounding is small beside each."""
    records, count = np.nan_to_num(records, posinf=0, neginf=0), records.shape[1]
    records[intervals.STATUS] = np.minimum(records[intervals.STATUS], status.ERROR)
    shares = np.linspace(1, 2, count) / (2 * count)  # unequal, so that changes to whole numbers do not cancel
    return np.stack([np.maximum(records, 0) @ shares, np.minimum(records, 0) @ shares], axis=1).tolist()


def _witnesses(account: Account, cells: np.ndarray, records: np.ndarray) -> Witnesses:
    return {key: (records.shape[2], _sums(records[:, k])) for k, key in enumerate(account.keys_of(cells))}


class _First(Job):
    """The first records of some methods, as many as the earlier witnesses had and at least `count`."""

    def __init__(self, account: Account, labels: Collection[str], earlier: Witnesses, count: int) -> None:
        self.account, self.cells, self.earlier = account, account.cells_of(labels), earlier
        counts = [earlier[key][0] for key in account.keys_of(self.cells) if key in earlier]
        super().__init__(account.plan.only(labels), 0, max([count, *counts]))
        self._own = np.searchsorted(account.cells_of(self.plan.methods), self.cells)
        self._records = np.empty((self.plan.fields, len(self.cells), self.stop))

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        assert outcome.records is not None
        self._records[..., start:stop] = outcome.records[:, self._own]

    def again(self, labels: Collection[str]) -> "_First":
        """For those of these methods that have changed, to be compared with this job's records."""
        return _First(self.account, set(self.changed()).intersection(labels), self.witnesses(), self.stop)

    def witnesses(self) -> Witnesses:
        return _witnesses(self.account, self.cells, self._records)

    def changed(self) -> list[str]:
        """The methods whose records are not the earlier ones. Another method may have added fields since."""
        cells = []
        for k, cell in enumerate(self.cells):
            count, sums = self.earlier.get(self.account.keys[cell], (self.stop, []))
            now = _sums(self._records[:, k, :count])
            if not all(np.allclose(a, b, _ROUNDING, 0) for a, b in zip(now, sums, strict=False)):
                cells.append(cell)
        return self.account.labels_of(cells)


def size(replicates: int) -> int:
    """Of a witness to a run of so many."""
    return min(replicates, int(np.clip(_SHARE * replicates, _LEAST, _MOST)))


def unrepeatable(witnesses: Mapping[Account, Witnesses]) -> set[str]:
    """The methods that have been seen not to repeat themselves."""
    return {
        label
        for account, own in witnesses.items()
        for label in account.labels_of(account.cells_with(key for key, (count, _) in own.items() if not count))
    }


def _of_the_users_code(plan: Plan) -> set[str]:
    return {label for label, method in plan.methods.items() if method.user or plan.process.generator}


def standing(account: Account, earlier: Witnesses, redo: Collection[str]) -> Witnesses:
    """The earlier ones of the methods that stay. Where they were lost with a manifest, the kept records serve."""
    cells = account.cells_of(_of_the_users_code(account.plan).difference(redo))
    witnesses = {key: earlier[key] for key in account.keys_of(cells) if key in earlier}
    if len(cells) and not earlier and (count := size(account.recallable(cells, 0))):
        witnesses |= _witnesses(account, cells, account.recall(cells, 0, count))
        account.stop_recalling()
    return witnesses


def take(
    due: Mapping[Account, set[str]], earlier: Mapping[Account, Witnesses], replicates: int, hire: Hire, folder: Path
) -> dict[Account, Witnesses]:
    """The earlier ones, and new ones of the methods that are `due` and depend on the user's code.

    A change is refused.
    """
    plan, excused = next(iter(due)).plan, unrepeatable(earlier)
    theirs = _of_the_users_code(plan) - excused
    # A method that is new or redone has no witness of its own to a generator, so all the others are asked.
    labels = {account: set(theirs) if own and plan.process.generator else own & theirs for account, own in due.items()}
    for label in set().union(*labels.values()):  # one that is due only in new scenarios is checked in an old one
        old = [one for one in due if not earlier[one].keys().isdisjoint(one.keys_of(one.cells_of([label])))]
        if old and not any(label in labels[account] for account in old):
            labels[old[0]].add(label)
    jobs = [_First(account, own, earlier[account], size(replicates)) for account, own in labels.items() if own]
    if jobs:
        with hire([job.plan for job in jobs]) as pool:
            changed = _changed(jobs, pool)
            if steady := _that_repeat(changed, jobs, pool):
                raise _refusal(steady, bool(plan.process.generator), folder)
        excused.update(changed)
    if told := [label for label in plan.methods if label in excused and any(label in own for own in due.values())]:
        print(
            f"{folder}: the records of {_named(told)} differ each time, so the run goes on unchecked and cannot be "
            "reproduced. Your code may take random numbers from elsewhere than 'rng'",
            file=sys.stderr,
        )
    witnesses = {account: dict(own) for account, own in earlier.items()}
    for job in jobs:
        witnesses[job.account] |= job.witnesses()
    for account, own in witnesses.items():
        own |= dict.fromkeys(account.keys_of(account.cells_of(excused)), _UNREPEATABLE)
    return dict(witnesses)


def _changed(jobs: Sequence[_First], pool: Workers) -> list[str]:
    carry_out(jobs, pool, jobs[0].account.ledger.shelf, lambda done: None)
    return list(dict.fromkeys(label for job in jobs for label in job.changed()))


def _that_repeat(labels: list[str], jobs: Sequence[_First], pool: Workers) -> list[str]:
    """Of these methods, whose records in the jobs are not the earlier ones, those that go on giving the new ones."""
    deadline = time.monotonic() + _REPEATING_SECONDS
    for _ in range(_REPEATS):
        if not labels or time.monotonic() > deadline:
            break
        varying = _changed([job.again(labels) for job in jobs if not set(labels).isdisjoint(job.changed())], pool)
        labels = [label for label in labels if label not in varying]
    return labels


def _named(labels: Sequence[str]) -> str:
    return ", ".join(f"'{label}'" for label in labels)


def _refusal(labels: Sequence[str], has_generator: bool, folder: Path) -> ChangedError:
    advice = f"Put that right and run again, or add {changes.redo_flags(labels)}"
    error = ChangedError(
        f"the first records of {_named(labels)} are not those that the folder's results began with, so nothing is "
        "added. A package or a file that your code opens may have changed, or your code may take random numbers from "
        f"elsewhere than 'rng'. {f'{advice}. {HOW_TO_START_AFRESH}' if has_generator else advice}",
        str(folder),
    )
    error.labels = labels
    return error
