"""What a run has finished, in one SQLite file. A part exists for the run once the ledger says so."""

import json
import os
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coverlab.errors import InputError
from coverlab.store import folder as files

_TABLES = """
pragma auto_vacuum = full; pragma journal_mode = truncate; pragma synchronous = off;
create table if not exists scenarios (identity text primary key, number integer, frozen text);
create table if not exists progress (scenario integer, method text, count integer, stored integer, centres blob,
                                     settled blob, sums blob, primary key (scenario, method));
create table if not exists held (scenario integer, method text, start integer, stop integer, records blob,
                                 primary key (scenario, method, start));
create table if not exists parts (name text primary key, size integer);
"""


@dataclass
class Progress:
    """One method in one scenario."""

    count: int = 0
    """Replicates in `sums`."""
    stored: int = 0
    """Replicates that have been written, or passed over because of `keep`."""
    centres: np.ndarray = field(default_factory=lambda: np.empty(0))
    settled: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The sums of the whole spans, to which more can be added."""
    sums: np.ndarray = field(default_factory=lambda: np.empty(0))


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.parts, self.drafts = folder / files.REPLICATES, folder / files.STATE / "drafts"
        self.drafts.mkdir(parents=True, exist_ok=True)
        self.parts.mkdir(exist_ok=True)
        self.db = sqlite3.connect(self.path(folder))
        self.db.executescript(_TABLES)
        self.progress: dict[tuple[int, str], Progress] = {}
        for scenario, method, count, stored, *blobs in self.db.execute("select * from progress"):
            centres, settled, sums = (np.frombuffer(blob, "<f8") for blob in blobs)
            shape = (len(centres), -1) if count else (0,)
            self.progress[scenario, method] = Progress(
                count, stored, centres, settled.reshape(shape), sums.reshape(shape)
            )

    @staticmethod
    def path(folder: Path) -> Path:
        return folder / files.STATE / "ledger.sqlite"

    @staticmethod
    def read_scenarios(folder: Path) -> dict[str, tuple[int, Any]]:
        """By identity: the number, and what the plan froze."""
        if not Ledger.path(folder).exists():
            return {}
        with closing(sqlite3.connect(Ledger.path(folder))) as db:
            return {
                identity: (number, json.loads(frozen))
                for identity, number, frozen in db.execute("select * from scenarios")
            }

    @staticmethod
    def has_progress(folder: Path) -> bool:
        if not Ledger.path(folder).exists():
            return False
        with closing(sqlite3.connect(Ledger.path(folder))) as db:
            made = db.execute("select 1 from sqlite_master where name = 'progress'").fetchone()
            return bool(made and db.execute("select 1 from progress limit 1").fetchone())

    def add_scenarios(self, rows: Iterable[tuple[str, int, Any]]) -> None:
        self.db.executemany(
            "insert or ignore into scenarios values (?, ?, ?)", [(i, n, json.dumps(f)) for i, n, f in rows]
        )

    def of(self, scenario: int, method: str) -> Progress:
        return self.progress.setdefault((scenario, method), Progress())

    def save(self, scenario: int, methods: Iterable[str]) -> None:
        found = [(method, self.of(scenario, method)) for method in methods]
        rows = [(scenario, m, p.count, p.stored, *map(_blob, (p.centres, p.settled, p.sums))) for m, p in found]
        self.db.executemany("replace into progress values (?, ?, ?, ?, ?, ?, ?)", rows)

    def hold(self, scenario: int, method: str, start: int, records: np.ndarray) -> None:
        row = scenario, method, start, start + records.shape[2], _blob(records)
        self.db.execute("delete from held where scenario = ? and method = ? and start >= ?", row[:3])
        self.db.execute("insert into held values (?, ?, ?, ?, ?)", row)

    def recall(self, scenario: int, method: str, out: np.ndarray) -> int:
        """Fill records [field, cell, replicate] from the first replicate on, and say how many there were."""
        reached, query = 0, "select start, stop, records from held where scenario = ? and method = ? order by start"
        for start, stop, blob in self.db.execute(query, (scenario, method)):
            if start <= reached < stop <= out.shape[2]:
                records = np.frombuffer(blob, "<f8").reshape(-1, out.shape[1], stop - start)[: len(out)]
                out[len(records) :, :, start:stop] = np.nan
                out[: len(records), :, start:stop], reached = records, stop
        return reached

    def release(self, scenario: int, methods: Iterable[str]) -> None:
        self.db.executemany(
            "delete from held where scenario = ? and method = ?", [(scenario, method) for method in methods]
        )

    def add_part(self, name: str) -> None:
        os.replace(self.drafts / name, self.parts / name)
        self.db.execute("insert into parts values (?, ?)", (name, (self.parts / name).stat().st_size))

    def tidy(self) -> None:
        """Remove what a stopped run wrote after its last entry, and check that the rest is there."""
        sizes = dict(self.db.execute("select * from parts"))
        for path in [*self.drafts.iterdir(), *self.parts.glob("s*-r*-m*.parquet")]:
            if path.name not in sizes or path.parent == self.drafts:
                path.unlink()
        for name, size in sizes.items():
            if not (path := self.parts / name).exists() or path.stat().st_size != size:
                raise InputError(
                    "this part of the results is missing or damaged; start afresh with --overwrite", str(path)
                )

    def commit(self) -> None:
        self.db.commit()

    def close(self) -> None:
        """What was not committed is dropped."""
        self.db.close()


def _blob(values: np.ndarray) -> bytes:
    return values.astype("<f8", copy=False).tobytes()
