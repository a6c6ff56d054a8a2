"""Bytes that are slow to make, kept on disk between processes. The cache only ever saves time.

An entry appears whole or not at all, and a checksum guards it after that. There is no lock: two processes that miss
together each make the entry, which takes no longer than waiting would. Where the folder cannot be written, entries are
made again in each process.
"""

import functools
import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

MOST_BYTES = 2**28
_SUFFIX = ".coverlab"
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(label: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` returns. The repr of `key` must say all that this depends on; `label` is for people."""
    content = find(label, key)
    if content is None:
        content = make()
        keep(label, key, content)
    return content


def find(label: str, key: object) -> bytes | None:
    path = _path(label, key)
    return _read(path) if path else None


def keep(label: str, key: object, content: bytes) -> None:
    if path := _path(label, key):
        _write(path, content)


def _path(label: str, key: object) -> Path | None:
    try:
        folder = Path(os.environ.get("COVERLAB_CACHE") or platformdirs.user_cache_dir("coverlab")).expanduser()
    except RuntimeError:  # a user with no home
        return None
    return folder / f"{label}-{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}{_SUFFIX}"


def _checksum(path: Path, content: bytes) -> bytes:
    """With the name, so that one entry cannot pass for another."""
    checksum = hashlib.sha256(path.name.encode())
    checksum.update(content)
    return checksum.digest()


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb") as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # for `_prune`
    return content if checksum == _checksum(path, content) else None


def _write(path: Path, content: bytes) -> None:
    draft = path.with_stem(f"draft-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _prune(path.parent)
        draft.write_bytes(_checksum(path, content) + content)
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()


@functools.cache
def _prune(folder: Path) -> None:
    """Once in a process, keep only the `MOST_BYTES` that were used last. Entries of older releases go in this way."""
    entries = []
    for path in folder.glob(f"*{_SUFFIX}"):
        with suppress(OSError):  # another process is pruning too
            entries.append((path.stat(), path))
    total = 0
    for status, path in sorted(entries, key=lambda entry: entry[0].st_mtime, reverse=True):
        total += status.st_size
        if total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
