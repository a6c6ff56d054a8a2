"""Named entries in one SQLite file, each with a checksum. A thread writes them, so a run never waits for the disk."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from coverlab.store import disk

_TABLE = """
pragma auto_vacuum = full; pragma synchronous = full;
create table if not exists entries (name text primary key, content blob, checksum text);
"""
_ENTRIES = "select name, content, checksum from entries"
_SECONDS_BETWEEN_COMMITS = 0.2


class Journal:
    """Nothing is written until something is put. A crash loses the last moments' entries, and never part of one."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # SQLite would read a name that starts with "file:" as a URI
        self._waiting: dict[str, bytes | None] = {}
        self._queueing, self._writing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self._writer: threading.Thread | None = None
        self._failure: Exception | None = None
        self._is_damaged = False

    def entries(self) -> Iterator[tuple[str, bytes]]:
        """Those that are sound. If anything is not, `repair` must come before the next `put`."""
        if self.path.exists():
            self._is_damaged = not self._is_sound()
            yield from self._sound_entries()

    def _sound_entries(self) -> Iterator[tuple[str, bytes]]:
        """In a damaged file, those before the first bad page and those after the last."""
        seen = set()
        with closing(_connect(self.path)) as db:
            for order in ("asc", "desc") if self._is_damaged else ("asc",):
                with suppress(sqlite3.Error, UnicodeDecodeError):
                    for name, content, checksum in db.execute(f"{_ENTRIES} order by rowid {order}"):
                        if name not in seen and _is_whole(name, content, checksum):
                            seen.add(name)
                            yield name, content

    def _is_sound(self) -> bool:
        try:
            with closing(_connect(self.path)) as db:
                if db.execute("pragma integrity_check").fetchall() != [("ok",)]:
                    return False
                if not all(_is_whole(*row) for row in db.execute(_ENTRIES)):
                    return False
                db.execute("insert into entries values ('', '', '')")  # a damaged header can forbid writing
                db.rollback()
        except (sqlite3.Error, UnicodeDecodeError):
            return False
        return True

    def repair(self) -> None:
        """Make a damaged file again from its sound entries."""
        if not self._is_damaged:
            return
        draft = self.path.with_name(f".{self.path.name}.draft")
        _remove_database(draft)
        with closing(_opened(draft)) as db, db:
            for name, content in self._sound_entries():
                _enter(db, name, content)
        disk.remove(_rollback_file(self.path))
        disk.move(draft, self.path)
        self._is_damaged = False

    def get(self, name: str) -> bytes:
        self.flush()
        with self._writing, closing(_connect(self.path)) as db:
            return db.execute("select content from entries where name = ?", (name,)).fetchone()[0]

    def put(self, name: str, content: bytes | None) -> None:
        """None removes the entry."""
        self._check()
        with self._queueing:
            self._waiting[name] = content
        if self._writer is None:
            self._writer = threading.Thread(target=self._keep_writing, daemon=True)
            self._writer.start()

    def _check(self) -> None:
        """Raise what stopped the writer, such as a full disk."""
        if self._failure:
            raise self._failure

    def _keep_writing(self) -> None:
        try:
            while not self._closed.wait(_SECONDS_BETWEEN_COMMITS):
                self.flush()
        except (OSError, sqlite3.Error) as error:
            self._failure = error

    def flush(self) -> None:
        """Wait until all that was put is on the disk."""
        with self._writing:
            self._check()
            with self._queueing:
                waiting, self._waiting = self._waiting, {}
            if not waiting:
                return
            self.path.parent.mkdir(exist_ok=True)
            with closing(_opened(self.path)) as db, db:
                for name, content in waiting.items():
                    if content is None:
                        db.execute("delete from entries where name = ?", (name,))
                    else:
                        _enter(db, name, content)

    def close(self) -> None:
        self._closed.set()
        self.flush()

    def erase(self) -> None:
        with self._writing, self._queueing:
            self._waiting.clear()
            self._is_damaged = False
            _remove_database(self.path)


class DraftJournal(Journal):
    """Its entries stay in memory, for another journal to take."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.contents: dict[str, bytes] = {}

    def get(self, name: str) -> bytes:
        return self.contents[name]

    def put(self, name: str, content: bytes | None) -> None:
        if content is None:
            del self.contents[name]
        else:
            self.contents[name] = content


def _connect(path: Path) -> sqlite3.Connection:
    """Without SQLite's own locks, which some network file systems refuse. The folder's lock keeps other runs out."""
    return sqlite3.connect(f"{path.as_uri()}?vfs=unix-none", uri=True) if os.name == "posix" else sqlite3.connect(path)


def _opened(path: Path) -> sqlite3.Connection:
    db = _connect(path)
    try:
        db.executescript(_TABLE if not path.stat().st_size else "pragma synchronous = full")
    except BaseException:
        db.close()
        raise
    return db


def _enter(db: sqlite3.Connection, name: str, content: bytes) -> None:
    db.execute("replace into entries values (?, ?, ?)", (name, content, _checksum(name, content)))


def _checksum(name: str, content: bytes) -> str:
    return disk.crc(name.encode(), content)


def _is_whole(name: object, content: object, checksum: object) -> bool:
    return isinstance(name, str) and isinstance(content, bytes) and checksum == _checksum(name, content)


def _rollback_file(path: Path) -> Path:
    return path.with_name(f"{path.name}-journal")


def _remove_database(path: Path) -> None:
    disk.remove(_rollback_file(path))
    disk.remove(path)
