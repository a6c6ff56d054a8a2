"""One scenario's plan, set against what the ledger has of it. Cells are known by their positions in the plan."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from coverlab.store import parts
from coverlab.store.ledger import Doubt, Held, Ledger, Progress
from coverlab.store.parts import About, Part
from coverlab.studies.evidence import adjusted_rows
from coverlab.studies.heads import positions_of
from coverlab.studies.plan import Plan, Row
from coverlab_kernels.statistics.tally import HEAD

Range = tuple[int, int]
_CELLS_AT_ONCE = 1024


class Account:
    def __init__(self, plan: Plan, number: int, origin: str, least: int, keep: int, ledger: Ledger) -> None:
        """`origin` stands for the seed, data, model and scenario. An earlier run reached `least` replicates."""
        self.plan, self.number, self.origin, self.least, self.keep = plan, number, origin, least, keep
        self.ledger, self.cells = ledger, plan.cells
        self._last_read: dict[str, np.ndarray] = {}

    @cached_property
    def keys(self) -> list[str]:
        return self.plan.record_keys(self.origin)

    @cached_property
    def published(self) -> np.ndarray:
        return np.array([self.plan.is_published(cell.method) for cell in self.cells])

    @property
    def is_new(self) -> bool:
        """Whether nothing has ever been done for it."""
        return not (self.least or self.ledger.knows(self.number))

    @property
    def progress(self) -> Progress:
        if self.number not in self.ledger.progress:
            self.ledger.progress[self.number] = self.aligned()
        return self.ledger.progress[self.number]

    @property
    def count(self) -> int:
        """The replicates that all its cells have."""
        progress = self.ledger.progress.get(self.number)
        return min(progress.counts.tolist()) if progress else 0

    def cells_of(self, labels: Collection[str]) -> np.ndarray:
        return np.flatnonzero([cell.method in labels for cell in self.cells])

    def cells_with(self, keys: Iterable[str]) -> list[int]:
        wanted = set(keys)
        return [cell for cell, key in enumerate(self.keys) if key in wanted]

    def labels_of(self, cells: Iterable[int]) -> list[str]:
        return list(dict.fromkeys(self.cells[cell].method for cell in cells))

    def keys_of(self, cells: Iterable[int]) -> tuple[str, ...]:
        return tuple(self.keys[cell] for cell in cells)

    def aligned(self, forgotten: Collection[str] = ()) -> Progress:
        """The sums that `align` would leave. Nothing is changed."""
        scorings, names = self.plan.scorings(self.keys), self.plan.sum_names
        earlier = self.ledger.progress.get(self.number) or Progress.empty(scorings, names)
        if earlier.scorings == scorings and earlier.names == names and not forgotten:
            return earlier
        progress = earlier.for_sums(names, self.plan.optional_sums).for_cells(scorings)
        progress.counts[self.cells_of(forgotten)] = 0
        if any(label in forgotten for label in self.plan.references):
            progress.counts[[bool(scoring.paired) for scoring in scorings]] = 0
        return progress

    def align(self, forgotten: Collection[str] = ()) -> None:
        """Keep just what the plan has a use for, under its present labels, less the methods in `forgotten`."""
        if self.is_new:
            return
        ledger, progress = self.ledger, self.aligned(forgotten)
        position = {key: k for k, key in enumerate(self.keys) if self.cells[k].method not in forgotten}
        if ledger.progress.setdefault(self.number, progress) is not progress:
            ledger.progress[self.number] = progress
            ledger.save(self.number)
        for name, held in list(ledger.held[self.number].items()):
            if position.keys().isdisjoint(held.keys) or (forgotten and not position.keys() >= set(held.keys)):
                ledger.release(self.number, name)
        self._align_parts(position)
        tallied = set(compress(self.keys, progress.counts))
        self.trust(records=[key for key in self.doubt.records if key not in tallied])

    def _align_parts(self, position: Mapping[str, int]) -> None:
        shelf, reached = self.ledger.shelf, np.zeros(len(self.cells), np.int64)
        for name, about in sorted(shelf.parts[self.number].items()):
            cells = [position[key] for key in about.keys if key in position]
            cells = list(compress(cells, reached[cells] <= about.start))  # no record may be there twice
            reached[cells] = about.stop
            if not cells:
                shelf.remove(self.number, name)
            elif about.names != parts.names_of([self.cells[cell] for cell in cells]):
                part = Part(name, self.number, tuple(cells), about.start, about.stop, self.keys_of(cells), self.origin)
                shelf.rewrite(part, self.plan)

    def _ranges(self, pieces: Iterable[About | Held]) -> list[list[Range]]:
        """For each cell, the replicates that these pieces have of it, in order and joined where they meet."""
        by_keys = defaultdict[tuple[str, ...], list[Range]](list)
        by_key = defaultdict[str, list[Range]](list)
        for piece in pieces:
            by_keys[piece.keys].append((piece.start, piece.stop))
        for keys, ranges in by_keys.items():
            joined = _joined(ranges)
            for key in keys:
                by_key[key] += joined
        return [_joined(by_key[key]) for key in self.keys]

    def stored(self) -> np.ndarray:
        """[cell]: where its last part ends."""
        ranges = self._ranges(self.ledger.shelf.parts[self.number].values())
        return np.array([own[-1][1] if own else 0 for own in ranges], np.int64)

    def holes(self, counts: np.ndarray) -> dict[tuple[Range, ...], list[int]]:
        """Of so many replicates [cell], those that should be in parts and are not, with the cells that lack them."""
        cells_by_holes = defaultdict(list)
        for cell, own in enumerate(self._ranges(self.ledger.shelf.parts[self.number].values())):
            due = min(self.keep, int(counts[cell])) if self.published[cell] else 0
            between = zip([0, *(stop for _, stop in own)], [*(start for start, _ in own), due], strict=True)
            if gaps := tuple((start, stop) for start, stop in between if start < stop):
                cells_by_holes[gaps].append(cell)
        return cells_by_holes

    def _pieces(self) -> dict[str, About | Held]:
        """The parts come last, so where a record is both held and in a part, the part's is the one recalled."""
        return {**self.ledger.held[self.number], **self.ledger.shelf.parts[self.number]}

    def recallable(self, cells: np.ndarray, start: int) -> int:
        """How far from `start` these cells' records can be read, without simulating them."""
        ranges = self._ranges(self._pieces().values())
        return min(next((b for a, b in ranges[cell] if a <= start < b), start) for cell in cells)

    def recall(self, cells: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Records [field, cell, replicate]."""
        recalled = np.full((self.plan.fields, len(cells), stop - start), np.nan)
        column, unfinished = {key: k for k, key in enumerate(self.keys_of(cells))}, {}
        for name, piece in self._pieces().items():
            first, last = max(start, piece.start), min(stop, piece.stop)
            if first < last and (rows := [k for k, key in enumerate(piece.keys) if key in column]):
                records = self._last_read[name] if name in self._last_read else self._read(name, piece)
                own = records[: len(recalled), rows, first - piece.start : last - piece.start]
                recalled[: len(own), [column[piece.keys[k]] for k in rows], first - start : last - start] = own
                if piece.stop > stop:
                    unfinished[name] = records
        self._last_read = unfinished
        return recalled

    def stop_recalling(self) -> None:
        self._last_read = {}

    def _read(self, name: str, piece: About | Held) -> np.ndarray:
        if isinstance(piece, Held):
            return self.ledger.recall(name)
        return self.ledger.shelf.read(name, piece, self.plan)[0]

    def release(self) -> None:
        """Let go of the held records of cells whose head is whole."""
        needed = set(compress(self.keys, self.progress.counts < HEAD))
        for name, held in list(self.ledger.held[self.number].items()):
            if needed.isdisjoint(held.keys):
                self.ledger.release(self.number, name)

    @property
    def doubt(self) -> Doubt:
        return self.ledger.doubts.get(self.number, Doubt())

    def distrust(self, records: Iterable[str] = (), sums: Iterable[str] = (), parts: Collection[str] = ()) -> None:
        """Note that the records or the sums with these keys are to be audited. Its other parts than these are sound."""
        sound = [name for name in self.ledger.shelf.parts[self.number] if name not in parts]
        old = self.ledger.doubts.get(self.number) or Doubt(sound_parts=sound)
        doubt = Doubt(sorted({*old.records, *records}), sorted({*old.sums, *sums}), old.sound_parts)
        self.ledger.save_doubt(self.number, doubt)

    def trust(self, records: Collection[str] = (), sums: Collection[str] = ()) -> None:
        if records or sums:
            old = self.doubt
            left = sorted(set(old.records).difference(records)), sorted(set(old.sums).difference(sums))
            self.ledger.save_doubt(self.number, Doubt(*left, old.sound_parts))

    def take_back(self) -> None:
        """Remove whatever is in doubt."""
        ledger, doubt = self.ledger, self.doubt
        if self.number not in ledger.doubts:
            return
        ledger.shelf.flush()  # none may be waiting for that when it goes
        for name in ledger.shelf.parts[self.number].keys() - doubt.sound_parts:
            ledger.shelf.remove(self.number, name)
        ledger.shelf.flush()  # they must be gone for good before the doubt is
        self.forget_sums(self.cells_with(doubt.sums))
        ledger.save_doubt(self.number, Doubt())

    def forget_sums(self, cells: list[int]) -> None:
        """With the held records that they came from."""
        keys = set(self.keys_of(cells))
        for name, held in list(self.ledger.held[self.number].items()):
            if not keys.isdisjoint(held.keys):
                self.ledger.release(self.number, name)
        self.progress.counts[cells] = 0
        self.ledger.save(self.number)

    def summary(self) -> list[Row]:
        """Of whatever has been tallied."""
        return self.summary_of(self.progress)

    def beside(self, null_twin: "Account") -> list[Row]:
        """The rows that need the sums of both."""
        own, null = self.progress, null_twin.progress
        tallied = np.where(own.counts[:, None] > 0, own.sums, 0)
        return adjusted_rows(self.cells, tallied, null_twin.cells, np.where(null.counts[:, None] > 0, null.sums, 0))

    def summary_of(self, progress: Progress) -> list[Row]:
        distinct = sorted(set(progress.counts.tolist()))
        if len(distinct) == 1:
            return self.plan.summary(progress.sums, progress.centres, distinct[0]) if distinct[0] else []
        of_cell = dict(zip(self.cells, progress.counts.tolist(), strict=True))
        # For rows about no one cell, such as a band's.
        of_method = {label: progress.counts[span].min() for label, span in self.plan.spans().items()}
        return [
            row
            for count in filter(None, distinct)
            for row in self.plan.summary(progress.sums, progress.centres, count)
            if of_cell.get(row.cell, of_method[row.method]) == count
        ]


def summaries_of(accounts: Sequence[Account]) -> list[list[Row]]:
    """Each one's `summary`. Small ones are much quicker together."""
    rows: dict[Account, list[Row]] = {account: [] for account in accounts}
    level = []
    for account in accounts:
        if account.number in account.ledger.progress:
            if account.count and account.count == max(account.progress.counts.tolist()):
                level.append(account)
            else:
                rows[account] = account.summary()
    for group in positions_of((account.plan.kind_of_sums, account.count) for account in level):
        size = max(1, _CELLS_AT_ONCE // len(level[group[0]].cells))
        for start in range(0, len(group), size):
            some = [level[k] for k in group[start : start + size]]
            sums = np.concatenate([account.progress.sums for account in some])
            centres = np.concatenate([account.progress.centres for account in some])
            plans = [account.plan for account in some]
            rows.update(zip(some, plans[0].summaries(plans, sums, centres, some[0].count), strict=True))
    return list(rows.values())


def _joined(ranges: Iterable[Range]) -> list[Range]:
    joined: list[Range] = []
    for start, stop in sorted(ranges):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(joined[-1][1], stop)
        else:
            joined.append((start, stop))
    return joined
