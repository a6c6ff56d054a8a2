"""Which files in a report's folder coverlab wrote. It replaces and removes no others, nor any that were edited."""

import json
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from coverlab.digests import digest
from coverlab.errors import InputError
from coverlab.store import disk
from coverlab.store import folder as files

PAGE = "index.html"
LIST = ".coverlab-report.json"
_STAMP, _SET_ASIDE = "(results)", "superseded-report"
_NAME = re.compile(r"index\.html|(figures|tables)/[^/\\]+")
_HEADINGS = ('<h2 id="results">', '<h2 id="failures">', '<h2 id="provenance">', "<dt>format version</dt>")


def written(folder: Path) -> set[str]:
    """Those that are known to be as coverlab left them."""
    listed = _listed(folder)
    return {name for name, crc in listed if _NAME.fullmatch(name) and disk.crc(disk.contents(folder / name)) == crc}


def _listed(folder: Path) -> list[tuple[str, str]]:
    try:
        return [(str(name), crc) for name, crc in json.loads(disk.contents(folder / LIST))]
    except (ValueError, TypeError):
        return []


def unlisted(folder: Path) -> list[str]:
    """The files of a report that has no list, as in version 0.1.0, with the page last. Any of them may be edited."""
    page = "" if _listed(folder) else disk.contents(folder / PAGE).decode(errors="replace")
    if not all(heading in page for heading in _HEADINGS):
        return []
    stems = re.findall(r"\((figures/[^/\\()]+)\.pdf\)</figcaption>", page)
    figures = [f"{stem}.{suffix}" for stem in stems for suffix in ("pdf", "png")]
    names = dict.fromkeys([*figures, *(f"tables/summary.{suffix}" for suffix in ("tex", "md", "csv")), PAGE])
    return [name for name in names if (folder / name).exists()]


def _set_unlisted_aside(folder: Path, within: Path) -> None:
    target = disk.unused(within / _SET_ASIDE)
    for name in unlisted(folder):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder / name, target / name)


def put(folder: Path, report: Mapping[str, bytes]) -> None:
    """Write a report's files, by their paths in the folder, in place of the last report there."""
    _set_unlisted_aside(folder, folder)
    earlier = {name: disk.crc(disk.contents(folder / name)) for name in written(folder)}
    for name, content in report.items():
        if name not in earlier and (folder / name).exists() and (folder / name).read_bytes() != content:
            problem = "the report would replace this file, which coverlab did not write or which has been edited"
            raise InputError(f"{problem}; move it, or choose another folder with --out", str(folder / name))
    # Both reports are listed first, so that a stop in the middle disowns no file.
    listed = [*earlier.items(), *((name, disk.crc(content)) for name, content in report.items())]
    folder.mkdir(parents=True, exist_ok=True)
    disk.write(folder / LIST, json.dumps(listed).encode())
    for name, content in report.items():
        (folder / name).parent.mkdir(exist_ok=True)
        disk.write(folder / name, content)
    for name in earlier.keys() - report.keys():
        disk.remove(folder / name)


def stamp_of(manifest: files.Manifest) -> str:
    """Stands for the results of a finished run. Nothing, for an unfinished one or one of format 1."""
    if "checksums" not in manifest:
        return ""
    return digest(manifest["name"], *map(manifest["checksums"].get, (files.EXPERIMENT, files.SUMMARY, files.SCENARIOS)))


def stamp(folder: Path, manifest: files.Manifest) -> None:
    """Note which results the report was made from."""
    disk.write(folder / LIST, json.dumps([*_listed(folder), (_STAMP, stamp_of(manifest))]).encode())


def remove_if_stale(folder: Path, manifest: files.Manifest) -> None:
    """Unless it was made from the results of this finished manifest."""
    if (_STAMP, stamp_of(manifest)) not in _listed(folder):
        remove(folder)


def remove(folder: Path) -> None:
    """From a result folder."""
    if not (_listed(folder) or unlisted(folder)):
        return
    _set_unlisted_aside(folder, folder.parent)
    for name in [*sorted(written(folder), key=lambda name: name == PAGE), LIST]:
        disk.remove(folder / name)
    _prune(folder)


def remove_unlisted(folder: Path) -> None:
    """Once there is a copy of it."""
    for name in unlisted(folder):
        disk.remove(folder / name)
    _prune(folder)


def _prune(folder: Path) -> None:
    for emptied in (folder / "figures", folder / "tables", folder):
        disk.remove_if_empty(emptied)
