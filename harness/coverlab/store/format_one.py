"""Folders of format 1, whose requests are read as today's. Their sums and records are never added to."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from coverlab import studies
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment, Stored
from coverlab.store import disk, inputs, request
from coverlab.store import folder as files
from coverlab.store.request import Entry, Request
from coverlab.store.results import StoredResults
from coverlab.text import decode

_FUNCTION = "the function "
"""How its list of files names a function that was given from Python."""
_STREAMS = 1
_UNKNOWN = ""
"""In place of a file's digest, in a manifest that was made again. The results are then never taken to be current."""


def lacks_its_manifest(folder: Path) -> bool:
    """Whether a folder of results is of format 1, and its manifest is missing or damaged."""
    if files.sound_manifest(folder):
        return False
    if version := files.ledger_format(folder):
        return version == 1
    tables = [disk.contents(folder / name) for name in (files.SUMMARY, files.SCENARIOS)]
    return all(content.endswith(b"PAR1") and not disk.has_a_seal(content) for content in tables)


def as_it_was_asked(described: Request) -> dict[str, Any]:
    """Its form of a request, for a manifest that is made again."""
    unknown = dict.fromkeys(described["files"], _UNKNOWN)
    return {"streams": _STREAMS, "keys": described["keys"], "methods": described["methods"], "files": unknown}


def is_answered(folder: Path, manifest: files.Manifest, experiment: Experiment) -> bool:
    """Whether it is the finished run of this experiment. It is then left untouched."""
    if not manifest["finished"] or "request" not in manifest:
        return False
    if not (folder / files.EXPERIMENT).exists() or _results(folder) is None or _lacks_a_part(folder):
        return False
    stored, wanted = _stored(folder, experiment.folder), experiment.replicates
    if _content(stored) != _content(experiment):
        return False
    has_enough = wanted == stored.replicates if wanted.mcse else wanted.most <= manifest["replicates"]["least"]
    # It has no digest of a function that today's can be compared with, so one counts as a file that has changed.
    return has_enough and inputs.are_unchanged(manifest["request"]["files"], experiment.folder)


def _results(folder: Path) -> StoredResults | None:
    try:
        return StoredResults.read(folder)
    except InputError:
        return None


def _lacks_a_part(folder: Path) -> bool:
    """Its ledger has each part's size. Without the ledger nothing can be told."""
    address = f"{(folder / files.LEDGER).absolute().as_uri()}?mode=ro&immutable=1"
    try:
        with closing(sqlite3.connect(address, uri=True)) as db:
            sizes = dict(db.execute("select name, size from parts"))
    except sqlite3.Error:
        return False
    directory = folder / files.REPLICATES
    return not sizes.items() <= {(name, (directory / name).stat().st_size) for name in files.part_names(directory)}


def _content(experiment: Experiment) -> dict[str, object]:
    idle = ("name", "description", "labels", "replicates")
    return {key: request.canonical(field.plain(), key) for key, field in experiment.keys.items() if key not in idle}


def _stored(folder: Path, paths_from: Path) -> Experiment:
    place = folder / files.EXPERIMENT
    if not place.exists():
        raise InputError("it is missing, so the results cannot be carried on; use --overwrite", str(place))
    return studies.read(Stored(decode(disk.contents(place)), str(place), paths_from))


def request_of(folder: Path, manifest: files.Manifest) -> Request:
    old, stored, results = manifest["request"], _stored(folder, folder), _results(folder)
    numbers = list(range(len(stored.scenarios)))
    counts = dict.fromkeys(numbers, manifest.get("replicates", {}).get("least", 0))
    # The table of scenarios is in the stored experiment's order. A run stopped in its first moment has none.
    if results and len(results.scenarios) == len(numbers):
        numbers = results.scenarios["scenario"].tolist()
        counts = results.summary.groupby("scenario")["used"].max().to_dict()
    methods = dict.fromkeys(old["methods"], ("", ""))
    return Request(
        arithmetic=1,
        streams=old["streams"],
        origin="",
        source=decode(stored.content),
        keys=request.keys_of(stored),
        methods=old["methods"],
        files={name: value for name, value in old["files"].items() if not name.startswith(_FUNCTION)},
        covariates=old["files"].get(inputs.covariates_file(stored) or "", ""),
        scenarios={
            scenario.identity: Entry(
                number=number,
                replicates=int(counts.get(number, 0)),
                finished=True,
                working=[],
                frozen={},
                generator="",
                standards={},
                methods=dict(methods),
            )
            for scenario, number in zip(stored.scenarios, numbers, strict=True)
        },
    )


def take_code_from(new: Request, old: Request) -> list[str]:
    """It knew code only by whole files, and truths only as written. Give it today's digests, and say what differs."""
    for identity, entry in old["scenarios"].items():
        if today := new["scenarios"].get(identity):
            entry["generator"] = today["generator"]
            entry["methods"] = {label: ("", today["methods"].get(label, ("", ""))[1]) for label in entry["methods"]}
    if _UNKNOWN in old["files"].values():
        old["files"], old["covariates"] = new["files"], new["covariates"]
    differences = [
        f"{name} has changed" for name, value in old["files"].items() if new["files"].get(name, value) != value
    ]
    for key in ("truth", "hypothesis", "candidates"):
        before, after = old["keys"].get(key), new["keys"].get(key)
        if key != "candidates" and isinstance(before, list) and isinstance(after, list):
            has_changed = any(dict(after).get(target, value) != value for target, value in before)
        else:
            has_changed = before not in (None, after)
        if has_changed:
            differences.append(f"'{key}' has changed")
    return differences
