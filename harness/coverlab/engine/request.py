"""What a run was asked for, so that a later run on its folder can tell what may follow from what may not."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from coverlab import studies
from coverlab.digests import digest, digest_of_bytes
from coverlab.engine import inputs
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment, Stored
from coverlab.experiment.document import Field
from coverlab.experiment.fingerprint import fingerprint
from coverlab.store.folder import EXPERIMENT
from coverlab.studies.plan import Aimed, Plan
from coverlab.text import decode
from coverlab_kernels.random.streams import VERSION

ARITHMETIC = 2
"""Raise it with any change to the records or sums that the same data give. Older results are then computed afresh
before they are added to.
"""

_NOT_OF_THE_DESIGN = ("name", "description", "replicates", "grid", "scenarios", "exclude", "methods", "criteria")
_OF_CELLS = ("keep", "targets", "curve", "predict", "joint", "level", "compare_to", "truth", "hypothesis")
"""These say which cells there are and how they are scored, and each cell's keys take that in."""
_RESOLVED = ("data", "n", "cluster_size", "model", "family", "candidates", "true_model", "p", "q")
"""These show in a plan's `design`, so another spelling of them can be told from a change."""
_IN_ORDER = ("data", "candidates", "curve", "predict", "parameters")
_CASELESS = (
    "family",
    "compare_to",
    "se",
    "reference",
    "bootstrap",
    "interval",
    "weights",
    "select",
    "variance",
    "sigma",
)


class Entry(TypedDict):
    """One scenario."""

    number: int
    replicates: int
    """The most that it has reached."""
    frozen: Any
    generator: str
    """The digest of the code that makes its data, if any does."""
    aimed: dict[str, Aimed]
    methods: dict[str, tuple[str, str]]
    """By label: its identity, and the digest of any code of the user's."""


class Request(TypedDict):
    arithmetic: int
    streams: int
    origin: str
    """Stands for the seed, data and model, as the folder's first run spelled them."""
    source: str
    keys: dict[str, Any]
    methods: dict[str, Any]
    """Their options as written, by label."""
    files: dict[str, str]
    covariates: str
    scenarios: dict[str, Entry]
    """By identity."""


def canonical(value: Any, key: str = "") -> Any:
    """Without the spacing and letter case that mean nothing. The order of `data` does mean something."""
    if isinstance(value, dict):
        pairs = [[name, canonical(item, name)] for name, item in value.items()]
        return pairs if key in _IN_ORDER else sorted(pairs, key=lambda pair: pair[0])
    if isinstance(value, list):
        return [canonical(item, key) for item in value]
    if not isinstance(value, str) or key in ("targets", "candidates"):  # those are labels too
        return value
    return "".join((value.lower() if key in _CASELESS else value).split())


def keys_of(experiment: Experiment) -> dict[str, Any]:
    given = {key: field for key, field in experiment.keys.items() if key not in _NOT_OF_THE_DESIGN}
    keys = {key: canonical(field.plain(), key) for key, field in given.items()}
    if "covariates" in given:  # the file counts by its content
        sample = given["covariates"].mapping().get("sample")
        keys["covariates"] = sample.text().lower() if sample else "fixed"
    return keys | {"study": experiment.study, "seed": experiment.seed, "risk": experiment.flag("risk")}


def _design(keys: Mapping[str, Any]) -> dict[str, Any]:
    free = (*_OF_CELLS, "candidates") if keys["study"] == "coverage" else _OF_CELLS  # there they are a method's
    return {key: value for key, value in keys.items() if key not in free}


def asked(experiment: Experiment, dropped: Collection[str]) -> str:
    """A digest of all that a command asks for but its files. It needs no plans, which are slow to make."""

    def written(field: Field) -> object:
        if isinstance(field.value, dict):
            return [(key, written(item)) for key, item in field.value.items()]
        if isinstance(field.value, list):
            return [written(item) for item in field.value]
        return field.value if isinstance(field.value, str) else digest_of_bytes(fingerprint(field.value))

    text = digest_of_bytes(experiment.content)
    return digest(text, written(experiment.root), experiment.name, vars(experiment.replicates), sorted(dropped))


def describe(experiment: Experiment, plans: Sequence[Plan]) -> Request:
    """As for a new folder."""
    keys, files = keys_of(experiment), inputs.digests(experiment)
    covariates = files.get(inputs.covariates_file(experiment) or "", "")
    entries = {
        scenario.identity: _entry(number, plan)
        for number, (scenario, plan) in enumerate(zip(experiment.scenarios, plans, strict=True))
    }
    generators = sorted({entry["generator"] for entry in entries.values()})
    return Request(
        arithmetic=ARITHMETIC,
        streams=VERSION,
        origin=digest(ARITHMETIC, VERSION, _design(keys), covariates, generators),
        source=decode(experiment.content),
        keys=keys,
        methods={label: canonical(method.spec, "se") for label, method in plans[0].methods.items()},
        files=files,
        covariates=covariates,
        scenarios=entries,
    )


def _entry(number: int, plan: Plan) -> Entry:
    users = {label: getattr(method, "user", None) for label, method in plan.methods.items()}
    codes = {label: user.code for label, user in users.items() if user}
    return Entry(
        number=number,
        replicates=0,
        frozen=plan.frozen,
        generator=plan.process.generator.code if plan.process.generator else "",
        aimed=plan.aimed(),
        methods={label: (identity, codes.get(label, "")) for label, identity in plan.identities().items()},
    )


def inherit(new: Request, old: Request) -> None:
    """Old scenarios keep their numbers and their replicates, and new ones follow them."""
    number = max((entry["number"] for entry in old["scenarios"].values()), default=-1)
    for identity, entry in new["scenarios"].items():
        if earlier := old["scenarios"].get(identity):
            entry["number"], entry["replicates"] = earlier["number"], earlier["replicates"]
        else:
            entry["number"] = number = number + 1
    if old["arithmetic"] == ARITHMETIC:
        new["origin"] = old["origin"]


def stored_experiment(request: Request, folder: Path) -> Experiment:
    """`folder` is what its paths are relative to."""
    return studies.read(Stored(request["source"], EXPERIMENT, folder))


def design_changes(old: Request, new: Request, experiment: Experiment, plans: Sequence[Plan]) -> list[str]:
    """What makes the new request another experiment."""
    found = []
    if old["streams"] != new["streams"]:
        found.append("this release of coverlab has other random streams")
    before, after = _design(old["keys"]), _design(new["keys"])
    keys = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    for key in keys:
        if key not in _RESOLVED or not _resolves_alike(key, old, experiment, plans):
            values = before.get(key), after.get(key)
            is_short = all(isinstance(value, int | float | str) for value in values)
            found.append(
                f"'{key}' has changed (from {values[0]} to {values[1]})" if is_short else f"'{key}' has changed"
            )
    shared = [(entry, new["scenarios"][name]) for name, entry in old["scenarios"].items() if name in new["scenarios"]]
    if old["covariates"] != new["covariates"] and "covariates" not in keys:
        found.append(f"{inputs.covariates_file(experiment)} has changed")
    if any(first["generator"] != second["generator"] for first, second in shared) and not found:
        found.append(f"the code that makes the data has changed{_edited(old, new)}")
    if not found:
        found += dict.fromkeys(change for first, second in shared for change in _aim_changes(first, second))
    if gone := sorted(old["scenarios"].keys() - new["scenarios"].keys()):
        values_gone = ", ".join(f"{name} = {value}" for name, value in json.loads(gone[0]).items()) or "with no grid"
        more = f" and {len(gone) - 1} more" if len(gone) > 1 else ""
        found.append(f"the grid has changed: it no longer has the scenario {values_gone}{more}")
    return found


def _resolves_alike(key: str, old: Request, experiment: Experiment, plans: Sequence[Plan]) -> bool:
    """Whether the experiment gives the same plans with this key as it was written before."""
    try:
        earlier = stored_experiment(old, experiment.folder).keys
        keys = {name: field for name, field in experiment.keys.items() if name != key}
        if key in earlier:
            keys[key] = earlier[key]
        shared: dict[Any, Any] = experiment.shared | {"files": {}, "code": {}}
        respelled = replace(experiment, root=replace(experiment.root, value=keys), shared=shared)
        return all(
            studies.plan(respelled, scenario, plan.frozen).design == plan.design
            for scenario, plan in zip(experiment.scenarios, plans, strict=True)
        )
    except InputError:
        return False


def _aim_changes(old: Entry, new: Entry) -> list[str]:
    found = []
    for label in old["aimed"].keys() & new["aimed"].keys():
        before, after = Aimed(*old["aimed"][label]), new["aimed"][label]
        if before.truth != after.truth and (before.is_supplied or after.is_supplied):
            found.append(f"'truth' has changed for {label}")
        if before.hypothesis != after.hypothesis:
            found.append(f"'hypothesis' has changed for {label}")
    return sorted(found)[:3]


def _edited(old: Request, new: Request) -> str:
    names = [name for name, value in old["files"].items() if new["files"].get(name, value) != value]
    return f" ({', '.join(f'{name} has changed' for name in names)})" if names else ""


def lost_methods(old: Request, new: Request) -> dict[str, str]:
    """The old methods that the new request lacks under any name, each with what has become of it.

    One that is written as before is not lost, even if a default of its own has moved with the levels or the release.
    """
    before, after = ({label: _nameless(spec) for label, spec in request["methods"].items()} for request in (old, new))
    found = {}
    for scenario in old["scenarios"].keys() & new["scenarios"].keys():
        present = new["scenarios"][scenario]["methods"]
        identities = {identity for identity, _ in present.values()}
        for label, (identity, code) in old["scenarios"][scenario]["methods"].items():
            if identity not in identities and not _is_written(before[label], code, label, after, present, before):
                edited = _edited(old, new) if code else ""
                found[label] = f"has changed{edited}" if label in present else "is gone"
    return found


def _is_written(
    spec: object,
    code: str,
    label: str,
    specs: Mapping[str, object],
    present: Mapping[str, tuple[str, str]],
    old_labels: Collection[str],
) -> bool:
    """Whether the new request has these options and code, under the same label or a new one."""
    heirs = [name for name in present if name == label or name not in old_labels]
    return any(specs[name] == spec and present[name][1] == code for name in heirs)


def _nameless(spec: Any) -> object:
    return [pair for pair in spec if pair[0] != "name"] if isinstance(spec, list) else spec


def newcomers(old: Request | None, new: Request) -> list[str]:
    """The methods that the folder does not have yet."""
    if old is None:
        return list(new["methods"])
    known = {identity for entry in old["scenarios"].values() for identity, _ in entry["methods"].values()}
    entries = new["scenarios"].values()
    return [label for label in new["methods"] if not any(entry["methods"][label][0] in known for entry in entries)]
