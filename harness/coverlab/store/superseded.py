"""Results of an earlier release are kept when they are computed again, as a result folder inside their own."""

import itertools
import os
import shutil
from pathlib import Path

from coverlab.store import disk, report_files
from coverlab.store import folder as files

_NAME = "superseded"


def set_aside(folder: Path, manifest: files.Manifest) -> Path:
    """The copy appears whole or not at all. Its files are hard links where they can be, and then take no room."""
    for number in itertools.count(1):
        target = folder / (_NAME if number == 1 else f"{_NAME}-{number}")
        if disk.contents(target / files.MANIFEST) == disk.contents(folder / files.MANIFEST):
            return target  # by a run that was then stopped
        if not target.exists():
            break
    draft = folder / f".{_NAME}.draft"
    shutil.rmtree(draft, ignore_errors=True)
    names = [files.MANIFEST, files.EXPERIMENT, files.SUMMARY, files.SCENARIOS, files.LEDGER]
    names += manifest.get("copy_checksums", ())
    names += [f"{files.REPLICATES}/{name}" for name in files.part_names(folder / files.REPLICATES)]
    report = folder / files.REPORT
    of_report = (report_files.LIST, *report_files.written(report), *report_files.unlisted(report))
    names += [f"{files.REPORT}/{name}" for name in of_report]
    for name in names:
        if (folder / name).exists():
            _link(folder / name, draft / name)
    disk.move(draft, target)
    disk.flush_names(folder)
    report_files.remove_unlisted(report)
    return target


def _link(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
        disk.flush(target)
