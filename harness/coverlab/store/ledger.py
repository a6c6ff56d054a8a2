"""What a run has finished: its sums, the slow records that it holds for a while, its parts, and a spare manifest.

Each of these is filed under digests of all that it depends on, and is true by itself. So they may reach the disk in
any order, and whatever is lost is simply found to be missing.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from coverlab.store import folder as files
from coverlab.store.journal import DraftJournal, Journal
from coverlab.store.shelf import DraftShelf, File, Shelf
from coverlab.studies.plan import Scoring

_SUMS, _HELD, _DOUBT, _MANIFEST = "sums", "held", "doubt", "manifest"


@dataclass
class Progress:
    """One scenario's sums. Arrays have a row for each cell."""

    scorings: list[Scoring]
    names: tuple[str, ...]
    """Of the sums."""
    counts: np.ndarray
    """Replicates in `sums`."""
    centres: np.ndarray
    settled: np.ndarray
    """The sums of the whole spans, to which more can be added."""
    sums: np.ndarray

    @staticmethod
    def empty(scorings: list[Scoring], names: tuple[str, ...]) -> "Progress":
        cells, shape = len(scorings), (len(scorings), len(names))
        return Progress(scorings, names, np.zeros(cells, np.int64), np.zeros(cells), np.zeros(shape), np.zeros(shape))

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.counts, self.centres, self.settled, self.sums

    def for_cells(self, scorings: list[Scoring]) -> "Progress":
        """What still holds for these. Sums that were paired serve a cell that no longer is."""
        progress = Progress.empty(scorings, self.names)
        rows = {own.alone: k for k, own in enumerate(self.scorings)}
        for k, wanted in enumerate(scorings):
            if (row := rows.get(wanted.alone)) is not None and wanted.paired in ("", self.scorings[row].paired):
                for new, old in zip(progress.arrays, self.arrays, strict=True):
                    new[k] = old[row]
        return progress

    def for_sums(self, names: tuple[str, ...], optional: Collection[str]) -> "Progress":
        """With the sums of another release. If one that is needed was not kept, nothing has been tallied."""
        progress, columns = Progress.empty(self.scorings, names), {name: k for k, name in enumerate(self.names)}
        if all(name in columns or name in optional for name in names):
            progress.counts[:], progress.centres[:] = self.counts, self.centres
            for k, name in enumerate(names):
                if name in columns:
                    progress.settled[:, k] = self.settled[:, columns[name]]
                    progress.sums[:, k] = self.sums[:, columns[name]]
        return progress


class Held(NamedTuple):
    start: int
    stop: int
    keys: tuple[str, ...]


class Doubt(NamedTuple):
    """What a scenario is computing a second time, until that has been compared with what is left of the first."""

    records: Sequence[str] = ()
    """The keys of the cells whose parts are being filled in."""
    sums: Sequence[str] = ()
    """Those of the cells whose sums were lost."""
    sound_parts: Sequence[str] = ()
    """The names of those that it had before."""


class Handover(NamedTuple):
    """All that a draft of a ledger has."""

    entries: Mapping[str, bytes]
    drafts: Sequence[File]


class Ledger:
    """Reading one changes nothing."""

    def __init__(self, folder: Path, is_a_draft: bool = False) -> None:
        """A draft is a worker's, for scenarios of which the folder has nothing. It writes only drafts of parts."""
        self.journal = (DraftJournal if is_a_draft else Journal)(folder / files.LEDGER)
        self.shelf = (DraftShelf if is_a_draft else Shelf)(folder)
        self.manifest: files.Manifest | None = None
        self.progress: dict[int, Progress] = {}
        self.held: dict[int, dict[str, Held]] = defaultdict(dict)
        """By scenario and name."""
        self.doubts: dict[int, Doubt] = {}
        self.changed: set[int] = set()
        """The scenarios whose sums have changed, for whoever summarises them to clear."""

    def read(self) -> None:
        for name, content in self.journal.entries():
            self._take_note_of(name, content)
        self.shelf.survey()

    def _take_note_of(self, name: str, content: bytes) -> None:
        kind, (header, arrays) = name.partition(" ")[0], _unpacked(content)
        if kind == _MANIFEST:
            self.manifest = header
        elif kind == _SUMS:
            scorings = [Scoring(*pair) for pair in header["scorings"]]
            names, counts = _names(header["names"]), arrays[0].astype(np.int64)
            self.progress[header["scenario"]] = Progress(scorings, names, counts, *arrays[1:])
        elif kind == _DOUBT:
            self.doubts[header["scenario"]] = Doubt(*header["doubt"])
        else:
            self.held[header["scenario"]][name] = Held(header["start"], header["stop"], tuple(header["keys"]))

    def handover(self) -> Handover:
        """Of a draft."""
        assert isinstance(self.journal, DraftJournal) and isinstance(self.shelf, DraftShelf)
        return Handover(self.journal.contents, self.shelf.flushed_files())

    def take_over(self, handover: Handover) -> None:
        for draft in handover.drafts:
            self.shelf.take_over(draft)
        for name, content in handover.entries.items():
            self._take_note_of(name, content)
            self.journal.put(name, content)

    def knows(self, scenario: int) -> bool:
        """Whether it has anything of that scenario."""
        has_records = self.held.get(scenario) or self.shelf.parts.get(scenario)
        return bool(has_records) or scenario in self.progress or scenario in self.doubts

    @property
    def is_empty(self) -> bool:
        tallied = any(progress.counts.any() for progress in self.progress.values())
        return not (tallied or any(self.held.values()) or self.shelf.checksums)

    def clear(self) -> None:
        self.journal.erase()
        self.shelf.clear()
        self.progress.clear()
        self.held.clear()
        self.doubts.clear()

    def save(self, scenario: int) -> None:
        progress = self.progress[scenario]
        header = {"scenario": scenario, "scorings": progress.scorings, "names": ";".join(progress.names)}
        self.journal.put(f"{_SUMS} {scenario}", _packed(header, progress.arrays))
        self.changed.add(scenario)

    def save_doubt(self, scenario: int, doubt: Doubt) -> None:
        """It must be flushed before the work that it is about."""
        if doubt.records or doubt.sums:
            self.doubts[scenario] = doubt
            self.journal.put(f"{_DOUBT} {scenario}", _packed({"scenario": scenario, "doubt": doubt}, []))
        elif self.doubts.pop(scenario, None):
            self.journal.put(f"{_DOUBT} {scenario}", None)

    def keep_only(self, scenarios: Collection[int]) -> None:
        """Remove all that it has of any others."""
        for scenario in {*self.shelf.parts, *self.held, *self.progress, *self.doubts}.difference(scenarios):
            self.save_doubt(scenario, Doubt())
            for name in list(self.shelf.parts[scenario]):
                self.shelf.remove(scenario, name)
            for name in list(self.held[scenario]):
                self.release(scenario, name)
            if self.progress.pop(scenario, None):
                self.journal.put(f"{_SUMS} {scenario}", None)

    def save_manifest(self, lines: Mapping[str, bytes]) -> None:
        self.journal.put(_MANIFEST, b"[{%s}, []]\n" % b",".join(lines.values()))

    def hold(self, scenario: int, start: int, keys: tuple[str, ...], records: np.ndarray) -> None:
        name, held = f"{_HELD} {scenario} {start} {keys[0]}", Held(start, start + records.shape[2], keys)
        self.held[scenario][name] = held
        self.journal.put(name, _packed({"scenario": scenario, **held._asdict()}, [records]))

    def recall(self, name: str) -> np.ndarray:
        return _unpacked(self.journal.get(name))[1][0]

    def release(self, scenario: int, name: str) -> None:
        del self.held[scenario][name]
        self.journal.put(name, None)

    def close(self) -> None:
        try:
            self.journal.close()
        finally:
            self.shelf.close()


@cache
def _names(joined: str) -> tuple[str, ...]:
    return tuple(joined.split(";"))


def _packed(header: dict[str, Any], arrays: Sequence[np.ndarray]) -> bytes:
    """A line of JSON, and then doubles."""
    line = json.dumps([header, [array.shape for array in arrays]]).encode()
    return b"".join([line, b"\n", *(array.astype("<f8", copy=False).tobytes() for array in arrays)])


def _unpacked(content: bytes) -> tuple[dict[str, Any], list[np.ndarray]]:
    line, _, doubles = content.partition(b"\n")
    header, shapes = json.loads(line)
    arrays, rest = [], np.frombuffer(doubles, "<f8").copy()
    for shape in shapes:
        size = math.prod(shape)
        arrays.append(rest[:size].reshape(shape))
        rest = rest[size:]
    return header, arrays
