"""Folders of format 1, whose requests are read as today's. Their sums and records are never added to."""

from pathlib import Path

from coverlab import studies
from coverlab.engine import inputs, request
from coverlab.engine.request import Entry, Request
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment, Stored
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.results import load
from coverlab.text import decode

_FUNCTION = "the function "
"""How its list of files names a function that was given from Python."""


def is_answered(folder: Path, manifest: files.Manifest, experiment: Experiment) -> bool:
    """Whether it is the finished run of this experiment. It is then left untouched."""
    if not manifest["finished"] or not (folder / files.EXPERIMENT).exists():
        return False
    stored, wanted = _stored(folder, experiment.folder), experiment.replicates
    if _content(stored) != _content(experiment):
        return False
    if (wanted != stored.replicates and wanted.mcse) or (
        not wanted.mcse and wanted.most > manifest["replicates"]["least"]
    ):
        return False
    known = manifest["request"]["files"]
    return inputs.are_unchanged({k: v for k, v in known.items() if not k.startswith(_FUNCTION)}, experiment.folder)


def _content(experiment: Experiment) -> dict[str, object]:
    idle = ("name", "description", "replicates")
    return {key: request.canonical(field.plain(), key) for key, field in experiment.keys.items() if key not in idle}


def _stored(folder: Path, paths_from: Path) -> Experiment:
    place = folder / files.EXPERIMENT
    if not place.exists():
        raise InputError("it is missing, so the results cannot be carried on; use --overwrite", str(place))
    return studies.read(Stored(decode(disk.contents(place)), str(place), paths_from))


def request_of(folder: Path, manifest: files.Manifest) -> Request:
    old, stored, results = manifest["request"], _stored(folder, folder), load(folder)
    # The table of scenarios is in the stored experiment's order. A run stopped in its first moment has none.
    numbers = results.scenarios["scenario"].tolist() if (folder / files.SCENARIOS).exists() else []
    if len(numbers) != len(stored.scenarios):
        numbers = list(range(len(stored.scenarios)))
    counts = results.summary.groupby("scenario")["used"].max()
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
                frozen=None,
                generator="",
                aimed={},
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
    found = [f"{name} has changed" for name, value in old["files"].items() if new["files"].get(name, value) != value]
    for key in ("truth", "hypothesis", "candidates"):
        before, after = old["keys"].get(key), new["keys"].get(key)
        if key != "candidates" and isinstance(before, list) and isinstance(after, list):
            has_changed = any(dict(after).get(target, value) != value for target, value in before)
        else:
            has_changed = before not in (None, after)
        if has_changed:
            found.append(f"'{key}' has changed")
    return found
