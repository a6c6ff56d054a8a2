"""The jobs that take cells' sums from where they stand to a number of replicates.

Sums are taken about the mean estimate of the head, the first 65,536 replicates. A head that is small is held until it
is whole; for a large one a first pass finds the means. Sums are then added one span at a time, in order. Nothing
depends on where chunks begin and end, or on whether records are simulated or read back. So a run that is stopped,
extended, healed or spread over workers has the same bits as one that is not. Medians are those of the head, and are
carried among the sums.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from coverlab.engine.account import Account, Range
from coverlab.engine.chunk import Outcome
from coverlab.engine.job import CellJob, Job, cut
from coverlab.engine.precision import is_a_look, is_precise, stride
from coverlab.experiment.description import Replicates
from coverlab.studies.heads import Head, added_up, head_of, spans_of
from coverlab.studies.medians import Medians, room_for
from coverlab.studies.plan import estimate_sums, mean_estimates
from coverlab_kernels.statistics.tally import HEAD, SPAN

WORTH_HOLDING = 3000  # nanoseconds a record: cheaper ones are computed again rather than saved for a resumed run
WORTH_A_COPY = 300_000  # dearer ones are saved even if they are in a part, which the user may delete


class _Pass(CellJob):
    """Goes through the records in order: first those that can be read back, and then simulated ones."""

    def __init__(self, account: Account, cells: Sequence[int], start: int, stop: int) -> None:
        super().__init__(account, cells, start, stop)
        self.stored = account.stored()[self.cells]

    def chunk_size(self, start: int, least: int) -> int:
        """The head's are short, so that its centres are known before the first of the others ends."""
        return min(least, HEAD // 4) if start < HEAD < self.stop else least

    def take(self, start: int, outcome: Outcome) -> None:
        raise NotImplementedError

    def ranges(self) -> Iterator[Range]:
        self._read_back()
        start = self.reached
        while start < self.stop:
            yield start, (start := cut(start, self.chunk_size(start, self.size), self.stop))

    def _read_back(self) -> None:
        available = self.account.recallable(self.simulated, self.start)
        if available < self.stop and (self.centres is not None or available > HEAD):
            available -= available % SPAN  # sums can go on only from a whole span
        while (start := self.reached) < min(available, self.stop):
            self.reached = cut(start, self.chunk_size(start, max(self.size, SPAN)), min(available, self.stop))
            self.take(start, Outcome(self.account.recall(self.simulated, start, self.reached), None, []))
        self.account.stop_recalling()

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        super().absorb(start, stop, outcome)
        account = self.account
        if outcome.records is not None and self._is_worth_holding(stop):
            account.ledger.hold(account.number, start, account.keys_of(self.cells), outcome.records[:, self.own])
        self.take(start, outcome)

    def _is_worth_holding(self, stop: int) -> bool:
        is_in_a_part = stop <= self.account.keep and self.account.published[self.cells].all()
        return stop <= HEAD and self._takes(WORTH_A_COPY if is_in_a_part else WORTH_HOLDING)

    def _takes(self, nanoseconds: float) -> bool:
        """Whether a record takes more than so long. Plain Python's time is not known."""
        return self.in_python or self.plan.nanoseconds > nanoseconds * len(self.simulated)


class Tally(_Pass):
    def __init__(
        self,
        account: Account,
        cells: Sequence[int],
        stop: int,
        precision: Replicates | None = None,
        centres: np.ndarray | None = None,
        is_repeat: bool = False,
    ) -> None:
        """The cells have equal counts, and no other cell has a smaller one.

        `centres` are those of a first pass. If they prove not to be the head's means, it starts again with those,
        but only once: code that does not repeat itself has other means in each pass.
        """
        self.count = int(account.progress.counts[cells[0]])
        super().__init__(account, cells, self.count - self.count % SPAN if self.count >= HEAD else 0, stop)
        self.precision, self.centres, self.head = precision, centres, min(HEAD, stop)
        self._medians: Medians | None = None
        self._head: np.ndarray | None = None
        self._settled = np.zeros_like(account.progress.settled[self.cells])
        self._estimate_sums: list[np.ndarray] = []
        self._has_two_passes, self._is_repeat = centres is not None, is_repeat
        self._sequel: Job | None = None
        if self.start:
            self.centres = account.progress.centres[self.simulated]
            self._settled = account.progress.settled[self.cells]
        if stop > HEAD or self.centres is not None:
            self.longest = min(stop, max(self.size, SPAN))

    def chunk_size(self, start: int, least: int) -> int:
        size = super().chunk_size(start, least if start < HEAD and self.centres is None else max(least, SPAN))
        return min(size, stride(start)) if self.precision else size

    def sums_estimates(self, start: int) -> bool:
        return self._has_two_passes and start < HEAD

    def is_a_head(self, start: int, stop: int) -> bool:
        is_whole = start == 0 and stop == self.stop <= HEAD
        return is_whole and self.centres is None and not (self.precision or self._is_worth_holding(stop))

    def home(self, start: int, stop: int) -> np.ndarray | None:
        return self._whole_head()[..., start:stop] if self.centres is None and stop <= HEAD else None

    def sequel(self) -> Job | None:
        return self._sequel

    def _check_centres(self, outcome: Outcome) -> None:
        sums = outcome.estimate_sums if outcome.records is None else estimate_sums(self.plan.estimates(outcome.records))
        assert sums is not None and self.centres is not None
        self._estimate_sums.append(sums)
        if self.reached == min(HEAD, self.stop):
            means, self._estimate_sums = mean_estimates(np.concatenate(self._estimate_sums)), []
            if not np.array_equal(means, self.centres, equal_nan=True):
                self._sequel = Tally(self.account, self.cells.tolist(), self.stop, centres=means, is_repeat=True)
                self.stop = self.reached

    def _rank(self, values: np.ndarray, head: int, is_last: bool) -> np.ndarray | float:
        """Take in some of a head's `ranked` values. After the last, give its medians as sums [cell, k], and else 0."""
        if not len(values):
            return 0.0
        medians = self._medians or Medians(len(values), room_for(head))
        medians.add(values)
        self._medians = None if is_last else medians
        return self.plan.median_sums(medians)[self.own] if is_last else 0.0

    def take(self, start: int, outcome: Outcome) -> None:
        if self.sums_estimates(start):
            assert self.centres is not None
            ranked = outcome.ranked if outcome.records is None else self.plan.ranked(outcome.records, self.centres)
            assert ranked is not None
            self._settled = self._settled + self._rank(ranked, self.head, self.reached == self.head)
            if not self._is_repeat:
                self._check_centres(outcome)
        if self._sequel:
            return
        looking = self.precision is not None and is_a_look(self.reached) and self.reached > self.count
        if outcome.head:
            self._add_head(outcome.head)
        elif self.centres is not None:
            sums = outcome.sums
            if outcome.records is not None:
                sums = spans_of(self.plan, outcome.records, self.centres, self.head, self.threads)
            assert sums is not None
            self._add(self._settled, sums, self.centres)
        else:
            assert outcome.records is not None
            self._whole_head()[..., start : self.reached] = outcome.records  # free, if that is where they are
            if looking or self.reached == min(HEAD, self.stop):
                self.snapshot()
        if self.precision and looking and is_precise(self.account.summary(), self.precision):
            self.stop = self.reached
        if self.reached >= min(HEAD, self.stop):
            self._head = None
        if self.reached == HEAD:
            self.account.release()

    def _whole_head(self) -> np.ndarray:
        if self._head is None:
            self._head = np.empty((self.plan.fields, len(self.simulated), min(HEAD, self.stop)))
        return self._head

    def snapshot(self) -> None:
        if self._head is None or self.reached <= self.count:
            return
        self._add_head(head_of(self.plan, self._head[..., : self.reached], self.threads))

    def _add_head(self, head: Head) -> None:
        self._add(head.medians[self.own], head.spans, head.centres)
        self.centres = head.centres if self.reached == HEAD else None

    def _add(self, earlier: np.ndarray, spans: np.ndarray, centres: np.ndarray) -> None:
        before_the_last, total = added_up(earlier, spans[:, self.own])
        self._settled = before_the_last if self.reached % SPAN else total
        if self._head is None and self.reached < min(HEAD, self.stop):
            return  # the ledger's sums are always about the mean of their own head
        account, cells = self.account, self.cells
        progress = account.progress
        progress.counts[cells] = self.reached
        progress.centres[cells] = centres[self.own]
        progress.settled[cells] = self._settled
        progress.sums[cells] = total
        account.ledger.save(account.number)


class Centring(_Pass):
    """The first pass over a head that is too large to hold. It keeps one span of estimates."""

    def __init__(self, account: Account, cells: Sequence[int], stop: int) -> None:
        super().__init__(account, cells, 0, min(HEAD, stop))
        self.final_stop = stop
        self._pieces: list[np.ndarray] = []
        self._sums: list[np.ndarray] = []
        self._means: np.ndarray | None = None

    @property
    def saves_work(self) -> bool:
        """Whether the second pass would read most of the records back. If not, a `Forecast` is quicker."""
        return self._takes(WORTH_HOLDING) or 2 * self.account.keep > self.stop

    def take(self, start: int, outcome: Outcome) -> None:
        assert outcome.records is not None
        while start < self.reached:  # a chunk may hold the end of one span and the start of the next
            stop = cut(start, SPAN, self.reached)
            first = start - self.reached + outcome.records.shape[2]
            self._pieces.append(self.plan.estimates(outcome.records[..., first : first + stop - start]).copy())
            if stop % SPAN == 0 or stop == self.stop:
                self._sums.append(estimate_sums(np.concatenate(self._pieces, axis=1)))
                self._pieces = []
            start = stop
        if self.finished:
            self._means, self._sums = mean_estimates(np.concatenate(self._sums)), []

    def sequel(self) -> Job:
        return Tally(self.account, self.cells.tolist(), self.final_stop, centres=self._means)


class Forecast(Job):
    """In place of a `Centring` that would save nothing: only the estimates, and only of one method for each estimator.

    Its methods' estimates can differ now and then, as where one of them sets a rounding error to 0. `Tally` notices.
    """

    def __init__(self, account: Account, cells: Sequence[int], stop: int) -> None:
        whole = account.plan.only(account.cells[cell].method for cell in cells)
        leaders: dict[Hashable, str] = {}
        leader_of = {
            label: leaders.setdefault((whole.estimator_of(label), len(whole.cells_of(label))), label)
            for label in whole.methods
        }
        super().__init__(whole.only(leaders.values()), 0, min(HEAD, stop))
        self.account, self.cells, self.final_stop = account, cells, stop
        self.size = max(self.size, SPAN)
        self.longest = min(self.stop, self.size)
        spans = self.plan.spans()
        self._sources = np.r_[tuple(spans[leader] for leader in leader_of.values())]
        """For each cell that the second pass simulates, the position of its leader's."""
        self._sums: list[np.ndarray] = []

    def sums_estimates(self, start: int) -> bool:
        return True

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        super().absorb(start, stop, outcome)
        assert outcome.estimate_sums is not None
        self._sums.append(outcome.estimate_sums)
        if self.finished:
            self._means, self._sums = mean_estimates(np.concatenate(self._sums)), []

    def sequel(self) -> Job:
        return Tally(self.account, self.cells, self.final_stop, centres=self._means[self._sources])
