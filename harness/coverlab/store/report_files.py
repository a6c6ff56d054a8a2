"""Which files in a report's folder coverlab wrote. It replaces and removes no others, nor any that were edited."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from coverlab.errors import InputError
from coverlab.store import disk

PAGE = "index.html"
LIST = ".coverlab-report.json"
_NAME = re.compile(r"index\.html|(figures|tables)/[^/\\]+")
_HEADINGS = ('<h2 id="results">', '<h2 id="failures">', '<h2 id="provenance">', "<dt>format version</dt>")


def written(folder: Path) -> set[str]:
    with suppress(ValueError, TypeError):
        listed = json.loads(disk.contents(folder / LIST))
        return {name for name, crc in listed if _NAME.fullmatch(name) and disk.crc(disk.contents(folder / name)) == crc}
    # Version 0.1.0 kept no list. Its page names its figures.
    page = disk.contents(folder / PAGE).decode(errors="replace")
    if not all(heading in page for heading in _HEADINGS):
        return set()
    stems = re.findall(r"\((figures/[^/\\()]+)\.pdf\)</figcaption>", page)
    figures = [f"{stem}.{suffix}" for stem in stems for suffix in ("pdf", "png")]
    return {PAGE, *figures, *(f"tables/summary.{suffix}" for suffix in ("tex", "md", "csv"))}


def put(folder: Path, report: Mapping[str, bytes]) -> None:
    """Write a report's files, by their paths in the folder, in place of the last report there."""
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


def remove(folder: Path) -> None:
    if not folder.is_dir():
        return
    for name in [*sorted(written(folder), key=lambda name: name == PAGE), LIST]:
        disk.remove(folder / name)
    for emptied in (folder / "figures", folder / "tables", folder):
        disk.remove_if_empty(emptied)
