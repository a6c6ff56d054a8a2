"""A job takes some methods of one scenario from where they stand to a number of replicates.

Sums are taken about the mean estimate of the head, the first 65,536 replicates, so those records are held until the
head is whole. Sums are then added one span at a time, in order. Nothing depends on where chunks begin and end, and so a
run that is stopped, extended or spread over workers has the same bits as one that is not.
"""

import math
import uuid
from collections.abc import Iterator, Sequence

import numpy as np

from coverlab.engine import simulator
from coverlab.engine.chunk import Outcome
from coverlab.engine.ledger import Ledger
from coverlab.experiment.description import Replicates
from coverlab.store.heavy_tails import Reported, rest_on_few
from coverlab.store.parts import Part, file_name
from coverlab.studies.plan import Plan, Row
from coverlab_kernels.statistics.tally import HEAD, SPAN

_WORTH_HOLDING = 3000  # nanoseconds a record: cheaper ones are computed again rather than saved for a resumed run
_PYTHON_CHUNK = 256
_SHARES = ("coverage", "rejection", "miss_", "selected", "correct", "overfit", "underfit", "closest", "failed")


def summary(plan: Plan, number: int, ledger: Ledger) -> list[Row]:
    """Of whatever has been tallied."""
    rows: list[Row] = []
    counts = {label: ledger.of(number, label).count for label in plan.methods}
    for count in sorted(set(counts.values()) - {0}):
        part = plan.only(labels := [label for label in counts if counts[label] == count])
        progress = [ledger.of(number, label) for label in part.methods]
        if all(p.count for p in progress):
            sums, centres = np.concatenate([p.sums for p in progress]), np.concatenate([p.centres for p in progress])
            rows += [row for row in part.summary(sums, centres, count) if row[0] in labels]
    return rows


def is_precise(rows: Sequence[Row], wanted: Replicates) -> bool:
    """A share of 0 or 1 has an estimated error of 0, so a share also needs 1 / mcse replicates.

    An error that rests on a few replicates is smallest just when the tail has not been seen, so it is never enough.
    """
    assert wanted.mcse
    least = 1 / wanted.mcse if any(word in wanted.measure for word in _SHARES) else 0
    reported = [Reported((method, target, str(level)), *rest) for method, target, level, *rest in rows]
    return all(
        row.mcse <= wanted.mcse and row.used >= least and not on_few
        for row, on_few in zip(reported, rest_on_few(reported), strict=True)
        if row.measure == wanted.measure and row.used and not math.isinf(row.value)  # an infinite mean stays so
    )


def _stride(count: int) -> int:
    """The distance to the next look at the precision: about a sixteenth of the way so far."""
    return min(HEAD, max(SPAN, simulator.power_of_two(count / 8)))


def _is_a_look(count: int) -> bool:
    return count > 0 and count % _stride(count - 1) == 0


def jobs(plan: Plan, number: int, ledger: Ledger, wanted: Replicates, keep: int) -> list["Job"]:
    """What is left to do next. A run never shrinks, and methods draw level before a precision is pursued."""
    progress = {label: ledger.of(number, label) for label in plan.methods}
    furthest = max(p.stored for p in progress.values())
    stop, precision = max(furthest, wanted.most), None
    if wanted.mcse:
        if any(p.count < furthest for p in progress.values()):
            stop = furthest
        elif _is_a_look(furthest) and is_precise(summary(plan, number, ledger), wanted):
            return []
        else:
            precision = wanted
    groups: dict[tuple[int, int], list[str]] = {}
    for label, p in progress.items():
        if p.count < stop:
            groups.setdefault((p.count, p.stored), []).append(label)
    return [Job(plan, labels, number, ledger, stop, keep, precision) for labels in groups.values()]


class Job:
    def __init__(
        self,
        plan: Plan,
        labels: list[str],
        number: int,
        ledger: Ledger,
        stop: int,
        keep: int,
        precision: Replicates | None = None,
    ) -> None:
        self.name, self.labels, self.number, self.ledger = uuid.uuid4().hex, labels, number, ledger
        self.plan, self.stop, self.keep, self.precision = plan.only(labels), stop, keep, precision
        self.count, self.stored = ledger.of(number, labels[0]).count, ledger.of(number, labels[0]).stored
        self.start = self.count - self.count % SPAN if self.count >= HEAD else 0
        self.centres: np.ndarray | None = None
        self._head: np.ndarray | None = None
        self._reached = self.start

    @property
    def finished(self) -> bool:
        return self._reached >= self.stop

    def _open(self) -> None:
        plan, self._spans = self.plan, self.plan.spans()
        in_python = any(not user.compiled for user in plan.user_functions)
        self._holding = in_python or plan.nanoseconds > _WORTH_HOLDING * len(plan.cells)
        # Short enough to share out a small run, long enough that a chunk's overhead is small.
        self.size = min(simulator.batch_size(plan), simulator.power_of_two(max(self.stop / 16, 1e7 / plan.nanoseconds)))
        self.size = max(
            simulator.width(plan),
            min(self.size, _PYTHON_CHUNK, simulator.power_of_two(self.stop / 32)) if in_python else self.size,
        )
        self.longest = min(self.stop, max(self.size, SPAN) if self.stop > HEAD else self.size)
        if self.start:
            progress = [self.ledger.of(self.number, label) for label in plan.methods]
            self.centres, self._settled = (
                np.concatenate([p.centres for p in progress]),
                np.concatenate([p.settled for p in progress]),
            )
        elif self.stored:
            self._head = np.empty((plan.fields, len(plan.cells), min(HEAD, self.stop)))
            held = [self.ledger.recall(self.number, label, self._head[:, span]) for label, span in self._spans.items()]
            self.start = self._reached = min(*held, self.stored, self._head.shape[2] - 1)

    def ranges(self) -> Iterator[tuple[int, int]]:
        """They end on multiples of their size. The job's `stop` may come closer while they are being given out."""
        self._open()
        start = self.start
        while start < self.stop:
            size = self.size if start < HEAD else max(self.size, SPAN)
            size = min(size, _stride(start)) if self.precision else size
            yield start, (start := min(self.stop, start - start % size + size))

    def part(self, start: int, stop: int) -> Part | None:
        start, stop = max(start, self.stored), min(stop, self.keep)
        labels = tuple(label for label in self.labels if self.plan.is_published(label))
        return (
            Part(file_name(self.number, start, labels), self.number, labels, start, stop)
            if labels and start < stop
            else None
        )

    def absorb(self, start: int, stop: int, outcome: Outcome) -> None:
        """Outcomes come in order."""
        self._reached, looking = stop, self.precision and _is_a_look(stop) and stop > self.stored
        if self.centres is not None:
            sums = outcome.sums if outcome.records is None else self.plan.tally(outcome.records, self.centres)
            self._add(self._settled, sums, self.centres)
        else:
            assert outcome.records is not None
            self._gather(start, outcome.records)
            if looking or stop == min(HEAD, self.stop):
                self.tally_head()
        for label in self.labels:
            self.ledger.of(self.number, label).stored = max(self.stored, stop)
        if self.precision and looking and is_precise(summary(self.plan, self.number, self.ledger), self.precision):
            self.stop = stop
        self.ledger.save(self.number, self.labels)
        if stop >= min(HEAD, self.stop):
            self._head = None

    def _gather(self, start: int, records: np.ndarray) -> None:
        if self._head is None:
            whole = records.shape[2] == min(HEAD, self.stop)
            self._head = records if whole else np.empty((*records.shape[:2], min(HEAD, self.stop)))
        self._head[..., start : self._reached] = records
        if self._reached == HEAD:
            self.ledger.release(self.number, self.labels)
        elif self._holding:
            for label in self.labels:
                self.ledger.hold(self.number, label, start, records[:, self._spans[label]])

    def tally_head(self) -> None:
        """Also serves an unfinished run's summary."""
        if self._head is None or self._reached <= self.count:
            return
        records = self._head[..., : self._reached]
        centres = self.plan.centres(records)
        self._add(0.0, self.plan.tally(records, centres), centres)
        self.centres = centres if self._reached == HEAD else None

    def _add(self, total: np.ndarray | float, spans: np.ndarray | None, centres: np.ndarray) -> None:
        assert spans is not None
        total = total + np.zeros_like(spans[0])
        with np.errstate(all="ignore"):
            for span in spans:
                before, total = total, total + span
        self._settled = before if self._reached % SPAN else total
        for label in self.labels:
            progress, own = self.ledger.of(self.number, label), self._spans[label]
            progress.count, progress.centres, progress.settled, progress.sums = (
                self._reached,
                centres[own],
                self._settled[own],
                total[own],
            )
