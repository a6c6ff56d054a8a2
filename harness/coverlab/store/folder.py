"""A result folder's files. Each appears whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from coverlab.errors import InputError

FORMAT_VERSION = 2
MANIFEST, EXPERIMENT, SUMMARY, SCENARIOS = "manifest.json", "experiment.yaml", "summary.parquet", "scenarios.parquet"
REPLICATES, REPORT, STATE = "replicates", "report", "state"
_LOCK = ".lock"


def write(path: Path, content: bytes | Callable[[Path], Any]) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        content(draft) if callable(content) else draft.write_bytes(content)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def write_manifest(folder: Path, manifest: dict[str, Any]) -> None:
    write(folder / MANIFEST, json.dumps(manifest, indent=1).encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
        version = int(manifest["format_version"])
    except OSError as error:
        cause = f"it has no {MANIFEST}" if folder.is_dir() and not path.exists() else error.strerror
        raise InputError(f"not a folder of coverlab results: {cause}", str(folder)) from None
    except (ValueError, KeyError, TypeError):
        raise InputError("it is damaged, or is not coverlab's", str(path)) from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"these results have format {version} and this coverlab reads up to {FORMAT_VERSION}; upgrade it", str(path)
        )
    return manifest


def check_usable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError("this is a file, and results need a folder", str(folder))
    if (folder / MANIFEST).exists():
        read_manifest(folder)
    elif folder.exists() and {path.name for path in folder.iterdir()} - {_LOCK, f".{MANIFEST}.draft"}:
        raise InputError("the folder holds other files; choose a new or empty one with --out", str(folder))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError("another run is writing to this folder", str(folder)) from None
    try:
        yield
    finally:
        lock.release()


def clear(folder: Path) -> None:
    """Remove coverlab's own files but the manifest. The state goes first, so that what is left is never resumed."""
    for name in (STATE, REPLICATES, REPORT):
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    for name in (SUMMARY, SCENARIOS):
        (folder / name).unlink(missing_ok=True)
