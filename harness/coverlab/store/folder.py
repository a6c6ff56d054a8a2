"""A result folder: which files are coverlab's, and the manifest that vouches for them.

A finished manifest lists every other file with its checksum. Until then the Parquet files vouch for themselves.
"""

import errno
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from coverlab.errors import InputError
from coverlab.store import disk

FORMAT_VERSION = 2
MANIFEST, EXPERIMENT, SUMMARY, SCENARIOS = "manifest.json", "experiment.yaml", "summary.parquet", "scenarios.parquet"
REPLICATES, REPORT, STATE, INPUTS = "replicates", "report", "state", "inputs"
LEDGER = f"{STATE}/ledger.sqlite"
TRIALS = ".trials"
PART_NAME = re.compile(r"s(?P<first>[0-9]{6,})(-s(?P<last>[0-9]{6,}))?-r(?P<start>[0-9]{13})-m[0-9a-f]{8}\.parquet")
HOW_TO_HEAL = "Give the same 'run' or 'summarize' command again, and it is made again"
HOW_TO_START_AFRESH = "To start afresh, use another --out, or --overwrite"
_CHECKSUM = b',\n "checksum"'
_LOCK = ".lock"
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTSUP)
_LEDGER_TABLES = {
    1: b"(identity text primary key, number integer, frozen text)",
    2: b"(name text primary key, content blob, checksum text)",
}
"""One from each format. SQLite keeps the definitions of its tables in the file's first page."""
_LEFT_BY_FILE_BROWSERS = ("Thumbs.db", "desktop.ini")

Manifest = dict[str, Any]


class LaterFormatError(InputError):
    pass


def lines_of(manifest: Manifest) -> dict[str, bytes]:
    """A line for each key: json's own indenting is many times slower, and a large grid has a large manifest."""
    return {key: f" {json.dumps(key)}: {json.dumps(value)}".encode() for key, value in manifest.items()}


def _before_the_checksum(lines: Mapping[str, bytes]) -> bytes:
    return b"{\n" + b",\n".join(lines.values())


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_lines(folder, lines_of(manifest))


def write_lines(folder: Path, lines: Mapping[str, bytes]) -> None:
    text = _before_the_checksum(lines)
    disk.write(folder / MANIFEST, b'%s%s: "%s"\n}\n' % (text, _CHECKSUM, disk.crc(text).encode()))
    disk.flush_names(folder)


def _has_the_checksum(stated: object, content: bytes, manifest: Manifest) -> bool:
    """Its spacing may have changed, as when Git changes the ends of lines."""
    as_written = content[: content.rfind(_CHECKSUM)]
    is_last = content[len(as_written) :].count(b":") == 1
    return (is_last and stated == disk.crc(as_written)) or stated == disk.crc(_before_the_checksum(lines_of(manifest)))


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    damaged = InputError(f"it is damaged, or is not coverlab's. {HOW_TO_HEAL}", str(path))
    try:
        manifest = json.loads(content := path.read_bytes())
        version = int(manifest["format_version"])
    except OSError as error:
        if not path.exists() and all((folder / name).exists() for name in (SCENARIOS, SUMMARY)):
            raise InputError(f"it is missing. {HOW_TO_HEAL}", str(path)) from None
        if not path.exists() and (folder / TRIALS).exists():
            raise InputError("it has no results yet, since the search of 'solve' has not ended", str(folder)) from None
        cause = f"it has no {MANIFEST}" if folder.is_dir() and not path.exists() else error.strerror
        raise InputError(f"not a folder of coverlab results: {cause}", str(folder)) from None
    except (ValueError, KeyError, TypeError, OverflowError):
        raise damaged from None
    if not manifest.keys() >= {"name", "study", "finished"}:
        raise damaged
    if version > FORMAT_VERSION:
        raise LaterFormatError(
            f"these results have format {version} and this coverlab reads up to {FORMAT_VERSION}; upgrade it", str(path)
        )
    stated = manifest.pop("checksum", None)
    if (stated or version > 1) and not _has_the_checksum(stated, content, manifest):
        raise damaged
    return manifest


def sound_manifest(folder: Path) -> Manifest | None:
    """None if it is missing or damaged."""
    try:
        return read_manifest(folder)
    except LaterFormatError:
        raise
    except InputError:
        return None


def is_intact(folder: Path, manifest: Manifest) -> bool:
    """Whether a finished run's files are all as it left them, with no other part among them."""
    listed = manifest["checksums"]
    if any(f"{REPLICATES}/{name}" not in listed for name in part_names(folder / REPLICATES)):
        return False
    return all(disk.checksum_of_file(folder / name) == checksum for name, checksum in listed.items())


def part_names(directory: Path) -> list[str]:
    """In order of scenario and replicate. Any other file there is the user's."""
    return sorted(path.name for path in directory.glob("s*.parquet") if PART_NAME.fullmatch(path.name))


class Place(NamedTuple):
    """What a part's name says."""

    scenarios: range
    """A bundle has some of these."""
    start: int
    """Its first replicate."""
    is_a_bundle: bool


def place_of_part(name: str) -> Place:
    match = PART_NAME.fullmatch(name)
    assert match
    first, last = int(match["first"]), int(match["last"] or match["first"])
    return Place(range(first, last + 1), int(match["start"]), bool(match["last"]))


def holds_results(folder: Path) -> bool:
    """Whether coverlab has written there, whatever has been damaged since. A folder of other files is refused."""
    if not folder.exists():
        return False
    if not folder.is_dir():
        raise InputError("this is a file, and results need a folder", str(folder))
    if ledger_format(folder) or part_names(folder / REPLICATES) or sound_manifest(folder):
        return True
    if any(disk.is_sealed(disk.contents(folder / name)) for name in (SCENARIOS, SUMMARY)):
        return True
    for path in folder.iterdir():
        is_a_link_made_ready = path.name == REPLICATES and path.is_symlink()
        if not (path.name.startswith(".") or path.name in _LEFT_BY_FILE_BROWSERS or is_a_link_made_ready):
            raise InputError("the folder holds other files; choose a new or empty one with --out", str(folder))
    return False


def ledger_format(folder: Path) -> int | None:
    """None if it has no ledger that is coverlab's."""
    if not (folder / LEDGER).is_file():
        return None
    with (folder / LEDGER).open("rb") as file:
        first_page = file.read(4096)
    return next((version for version, table in _LEDGER_TABLES.items() if table in first_page), None)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none.

    Where a file system has no locks, a marker file would outlast a killed batch job and shut out the next one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, fallback_to_soft=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError("another run is writing to this folder", str(folder)) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        print(f"{folder}: its file system has no locks, so take care that only one run writes there", file=sys.stderr)
    try:
        yield
    finally:
        lock.release()
