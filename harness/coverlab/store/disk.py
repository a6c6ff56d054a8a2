"""Files that appear whole, survive a crash of the machine, and show when they are damaged."""

import itertools
import mmap
import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from zlib_ng import zlib_ng  # its CRC-32 is zlib's, at ten times the speed

_SEAL = "coverlab\N{MIDDLE DOT}crc32="
"""In a Parquet footer, before the checksum of the rest of the file. JSON and base64 cannot hold the dot."""
_DIGITS = 8
BLANK_SEAL = {"coverlab.seal": _SEAL + "0" * _DIGITS}
"""Metadata for the end of a footer, which `seal` fills in."""
_BLOCK = 2**22
_WAITS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 1, 1, 1)

Content = bytes | bytearray | mmap.mmap


def expanded(path: str | os.PathLike[str]) -> Path:
    """With ~ for the home folder, as a shell would have it."""
    return Path(os.path.expanduser(path))


def _patiently(action: Callable[[], None]) -> None:
    """Windows refuses to replace or remove a file while another program has it open."""
    for seconds in _WAITS:
        with suppress(PermissionError):
            return action()
        time.sleep(seconds)
    return action()


def move(source: Path, target: Path) -> None:
    _patiently(lambda: os.replace(source, target))


def remove(path: Path) -> None:
    _patiently(lambda: path.unlink(missing_ok=True))


def unused(path: Path) -> Path:
    """This path if nothing is there, or else the first that is free with -2, -3 and so on after its stem."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(itertools.filterfalse(os.path.lexists, itertools.chain([path], numbered)))


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def flush(path: Path) -> None:
    """Wait until a file is on the disk."""
    with path.open("r+b", buffering=0) as file:
        os.fsync(file.fileno())


def flush_all(paths: Sequence[Path]) -> None:
    """If the system is first asked to write them all, small files take a third as long."""
    if hasattr(os, "posix_fadvise") and len(paths) > 1:
        for path in paths:
            with open(path, "rb", buffering=0) as file, suppress(OSError):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    for path in paths:
        flush(path)


def flush_names(folder: Path) -> None:
    """Wait until a folder's entries are on the disk. Windows and some network file systems have no way to ask."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write(path: Path, content: Content, durable: bool = True) -> None:
    """A reader sees the old file or the new one. If `durable`, so does one after a crash of the machine."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.write_bytes(content)
        if durable:
            flush(draft)
        move(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def crc(*pieces: Content | memoryview) -> str:
    return _crc_of(pieces)


def _crc_of(pieces: Iterable[Content | memoryview]) -> str:
    value = 0
    for piece in pieces:
        value = zlib_ng.crc32(piece, value)
    return f"{value:0{_DIGITS}x}"


def _digits(content: Content) -> slice | None:
    position = content.rfind(marker := _SEAL.encode())
    return None if position < 0 else slice(position + len(marker), position + len(marker) + _DIGITS)


def _crc_around(content: Content, digits: slice) -> str:
    with memoryview(content) as view:
        return crc(view[: digits.start], view[digits.stop :])


def seal(content: bytearray | mmap.mmap) -> None:
    """Put its checksum in a Parquet file that was written with `BLANK_SEAL`."""
    digits = _digits(content)
    assert digits
    content[digits] = _crc_around(content, digits).encode()


def seal_file(path: Path) -> None:
    with path.open("r+b", buffering=0) as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            digits = _digits(content)
            assert digits
            crc = _crc_around(content, digits)
        file.seek(digits.start)
        file.write(crc.encode())


def seal_on(path: Path) -> str:
    """The checksum that a file just written says it has."""
    with path.open("rb", buffering=0) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return seal_in(content)


def seal_in(content: Content) -> str:
    digits = _digits(content)
    assert digits
    return content[digits].decode()


def has_a_seal(content: Content) -> bool:
    return _digits(content) is not None


def is_sealed(content: Content) -> bool:
    """Whether it has a seal, and is as it was sealed."""
    digits = _digits(content)
    return digits is not None and content[digits] == _crc_around(content, digits).encode()


def checksum(content: Content) -> str:
    """A sealed file's is its seal, so a run can list its files without reading them again."""
    digits = _digits(content)
    if digits is not None and content[digits] == (found := _crc_around(content, digits)).encode():
        return found
    return crc(content)


def checksum_of_file(path: Path) -> str:
    """Any but a Parquet file is read a block at a time, since a ledger may be larger than the memory."""
    if path.suffix == ".parquet" or not path.is_file():
        return checksum(contents(path))
    with path.open("rb") as file:
        return _crc_of(iter(lambda: file.read(_BLOCK), b""))


def contents(path: Path) -> bytes:
    """Nothing, for a file that is missing."""
    try:
        return path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return b""
