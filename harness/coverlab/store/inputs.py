"""The folder's copies of the user's code and covariates, from which it replays wherever it is moved."""

import hashlib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import pandas as pd

from coverlab.digests import digest
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.studies.plan import Plan

COVARIATES = "covariates.parquet"


class Copies(NamedTuple):
    paths: dict[str, list[str]]
    """For each file that the experiment names, the path of its copy in the folder, and then those of its imports."""
    contents: dict[str, bytes]


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digests(experiment: Experiment) -> dict[str, str]:
    """Of each file that its plans have read, by its path from the experiment."""
    return {name: sha256(content) for name, content in experiment.shared.get("files", {}).items()}


def are_unchanged(known: Mapping[str, str], folder: Path) -> bool:
    return all(sha256(disk.contents(folder / name)) == value for name, value in known.items())


def covariates_file(experiment: Experiment) -> str | None:
    return experiment.keys["covariates"].value["file"].text() if "covariates" in experiment.keys else None


def copies(experiment: Experiment, plans: Sequence[Plan]) -> Copies:
    groups = {
        file: {module.place.as_posix(): module.source for module in modules}
        for file, modules in experiment.shared.get("code", {}).items()
    }
    if file := covariates_file(experiment):
        groups[file] = {COVARIATES: _used_columns(experiment, plans)}
    kept_copies = Copies({}, {})
    for file, group in groups.items():
        home = f"{files.INPUTS}/{digest({name: sha256(content) for name, content in group.items()})}"
        kept_copies.paths[file] = [f"{home}/{name}" for name in group]
        kept_copies.contents.update(zip(kept_copies.paths[file], group.values(), strict=True))
    return kept_copies


def _used_columns(experiment: Experiment, plans: Sequence[Plan]) -> bytes:
    """Only those, since a result folder may be shared and the rest of the table may be private."""
    covariates, columns = experiment.shared["covariates"], {}
    nodes = {name: node for plan in plans for name, node in plan.process.variables.items()}
    for name, node in nodes.items():
        if name in covariates.table and node.op in ("table", "lookup") and name not in experiment.keys["data"].value:
            values, levels = node.value.values, node.value.levels
            columns[name] = pd.Categorical.from_codes(values.astype(int), levels) if levels else values
    stream = io.BytesIO()
    pd.DataFrame(columns or {"(row)": range(len(covariates.table))}).to_parquet(stream, index=False)
    return stream.getvalue()


def keep(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write the files that are not as they should be."""
    for name, content in contents.items():
        if disk.contents(folder / name) != content or not content:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            disk.write(folder / name, content)


def discard(folder: Path, names: Iterable[str]) -> None:
    for name in map(PurePosixPath, names):
        if name.parts[0] == files.INPUTS and ".." not in name.parts:
            disk.remove(folder / name)
            for parent in name.parents[:-1]:
                disk.remove_if_empty(folder / parent)


def from_copies(
    experiment: Experiment, folder: Path, paths: Mapping[str, list[str]], checksums: Mapping[str, str]
) -> Experiment:
    """The experiment, reading the folder's copies in place of the user's files."""
    for name, checksum in checksums.items():
        if disk.checksum(disk.contents(folder / name)) != checksum:
            raise InputError(f"it is missing or damaged. {files.HOW_TO_HEAL}", str(folder / name))
    mains = {file: (folder / names[0]).absolute() for file, names in paths.items()}
    keys = dict(experiment.keys)
    if file := covariates_file(experiment):
        given = keys["covariates"]
        keys["covariates"] = replace(given, value=given.value | {"file": Field(str(mains[file]), given.place)})
    return replace(experiment, root=replace(experiment.root, value=keys), copies=mains)
