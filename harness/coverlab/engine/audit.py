"""What is computed a second time is compared with what is left of the first.

Records that are written again are held against the sums, and sums that are simulated again against the summary. They
can differ after a change that coverlab cannot see, such as one in an installed package.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from coverlab.engine.account import Account, Range
from coverlab.engine.chunk import Outcome
from coverlab.engine.job import CellJob, cut
from coverlab.errors import InputError
from coverlab.measures import in_groups
from coverlab.measures.definition import Group
from coverlab.store import changes
from coverlab.studies.heads import added_up
from coverlab.studies.plan import Row
from coverlab_kernels.statistics.tally import HEAD, SPAN

# A difference within these shares of a measure's Monte Carlo error and of its value is taken for rounding.
_OF_THE_ERROR, _OF_THE_VALUE = 1e-5, 1e-10
_TELLING = 100
"""Replicates. A change in what built-in methods give shows in so few, and one in the user's code need not."""
_PAIRED = {measure.name for measure in in_groups(Group.PAIRED)}
"""These rest on another method's records too, so they would put the blame in the wrong place."""


class Agreement(IntEnum):
    EXACT = 0
    TO_ROUNDING = 1
    NONE = 2


class Finding(NamedTuple):
    scenario: int
    method: str
    agreement: Agreement


class Audit(CellJob):
    """Takes the sums of cells with equal counts again, apart from the ledger's.

    Records are read back where they can be. Of a long run of built-in methods that keeps only some, just the last
    span is simulated, if that is telling. The medians are taken as they stand.
    """

    def __init__(self, account: Account, cells: Sequence[int]) -> None:
        progress = account.progress
        count = int(progress.counts[cells[0]])
        super().__init__(account, cells, 0, count)
        self._readable = min(count, account.recallable(self.simulated, 0))
        self._sums = self.plan.medians_among(progress.sums[self.cells])
        if self._readable < count and count > HEAD and count % SPAN >= _TELLING and not self.plan.user_functions:
            self.start = self.reached = count - count % SPAN
            self._sums = progress.settled[self.cells]
        self.centres, self.head = progress.centres[self.simulated], min(HEAD, count)
        self.size = max(self.size, SPAN)
        self.longest = min(count, self.size)

    def ranges(self) -> Iterator[Range]:
        assert self.centres is not None
        while (stop := cut(self.reached, self.size, self.stop)) <= self._readable and not self.finished:
            records = self.account.recall(self.simulated, self.reached, stop)
            self._add(stop, self.plan.tally(records, self.centres, self.head))
        self.account.stop_recalling()
        start = self.reached
        while start < self.stop:
            yield start, (start := cut(start, self.size, self.stop))

    def part(self, start: int, stop: int) -> None:
        return None

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        assert outcome.sums is not None
        self._add(stop, outcome.sums)

    def _add(self, stop: int, spans: np.ndarray) -> None:
        self.reached = stop
        self._sums = added_up(self._sums, spans[:, self.own])[1]

    def findings(self) -> list[Finding]:
        account = self.account
        again = replace(account.progress, sums=account.progress.sums.copy())
        again.sums[self.cells] = self._sums
        return compared(account.number, account.summary(), account.summary_of(again))


def audits(account: Account) -> list[Audit]:
    """For the records that have been written again, and not yet compared."""
    cells_by_count = defaultdict(list)
    for cell in account.cells_with(account.doubt.records):
        cells_by_count[int(account.progress.counts[cell])].append(cell)
    return [Audit(account, cells) for count, cells in cells_by_count.items() if count]


def compared(scenario: int, before: Iterable[Row], after: Iterable[Row]) -> list[Finding]:
    """The methods whose rows differ. A measure that only one side has may come from another release."""

    def by_name(rows: Iterable[Row]) -> dict[tuple[str, ...], Row]:
        return {
            (row.method, row.target, str(row.level), row.measure): row for row in rows if row.measure not in _PAIRED
        }

    first, second = by_name(before), by_name(after)
    worst = defaultdict[str, Agreement](lambda: Agreement.EXACT)
    for name, row in first.items():
        if name in second:
            worst[row.method] = max(worst[row.method], _agreement(row, second[name]))
    return [Finding(scenario, label, agreement) for label, agreement in worst.items() if agreement]


def _agreement(first: Row, second: Row) -> Agreement:
    if first.used != second.used:
        return Agreement.NONE
    if first.value == second.value or (math.isnan(first.value) and math.isnan(second.value)):
        return Agreement.EXACT
    allowed = _OF_THE_ERROR * first.mcse if math.isfinite(first.mcse) else 0.0
    is_close = math.isclose(first.value, second.value, rel_tol=_OF_THE_VALUE, abs_tol=allowed)
    return Agreement.TO_ROUNDING if is_close else Agreement.NONE


def agree(findings: Iterable[Finding]) -> bool:
    return all(finding.agreement < Agreement.NONE for finding in findings)


def conclude(findings: Sequence[Finding], accounts: Sequence[Account], folder: Path) -> None:
    """Say what was found. If anything differs, whatever is still in doubt is taken back, and the run is refused."""
    if differing := [finding for finding in findings if finding.agreement == Agreement.NONE]:
        for account in accounts:
            account.take_back()
        flags = changes.redo_flags(finding.method for finding in differing)
        raise InputError(
            f"{_subject(differing)} are not those that the summary was made from, so they are discarded. The summary "
            "is kept. A package or a file that your code opens may have changed, your code may take random numbers "
            "from elsewhere than 'rng', or a file may be from an older backup. "
            f"Put that right and run again, or add {flags}",
            str(folder),
        )
    if close := [finding for finding in findings if finding.agreement == Agreement.TO_ROUNDING]:
        remark = "differ in their last digits from those of the summary, as another machine's may"
        print(f"{folder}: {_subject(close)} were computed again, and {remark}", file=sys.stderr)


def _subject(findings: Sequence[Finding]) -> str:
    labels = ", ".join(f"'{label}'" for label in dict.fromkeys(finding.method for finding in findings))
    first, *others = sorted({finding.scenario for finding in findings})
    more = f" and {len(others):,} more" if others else ""
    return f"records of {labels} in scenario {first}{more}"
