"""How a request differs from the one that a folder holds."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from coverlab import studies
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.store import inputs
from coverlab.store.request import Entry, Request, canonical, design_keys, is_current, stored_experiment
from coverlab.studies.plan import Plan, Standard

_RESOLVED = ("data", "n", "cluster_size", "model", "family", "candidates", "true_model", "p", "q")
"""These show in a plan's `design`, so another spelling of them can be told from a change."""
_BY_TARGET = ("estimate", "se", "df", "lower", "upper")


def design_changes(old: Request, new: Request, experiment: Experiment, plans: Sequence[Plan]) -> list[str]:
    """What makes the new request another experiment."""
    differences = []
    before, after = design_keys(old["keys"]), design_keys(new["keys"])
    keys = sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))
    for key in keys:
        if key not in _RESOLVED or not _resolves_alike(key, old, experiment, plans):
            differences.append(_key_change(key, before.get(key), after.get(key)))
    shared = [(entry, new["scenarios"][name]) for name, entry in old["scenarios"].items() if name in new["scenarios"]]
    if old["covariates"] != new["covariates"] and "covariates" not in keys:
        differences.append(f"{inputs.covariates_file(experiment)} has changed")
    if any(first["generator"] != second["generator"] for first, second in shared) and not differences:
        differences.append(f"the code that makes the data has changed{_edited(old, new)}")
    if not differences:
        differences += dict.fromkeys(change for first, second in shared for change in _changed_standards(first, second))
    if not differences and is_current(old):
        differences += dict.fromkeys(change for first, second in shared for change in _changed_solutions(first, second))
    gone = sorted(old["scenarios"].keys() - new["scenarios"].keys())
    if shared:  # with none in common it is more likely the wrong folder than a change of mind
        gone = [name for name in gone if old["scenarios"][name]["finished"]]
    if gone:
        values_gone = values_of(gone[0]) or "with no grid"
        more = f" and {len(gone) - 1} more" if len(gone) > 1 else ""
        differences.append(f"the grid has changed: it no longer has the scenario {values_gone}{more}")
    return differences


def values_of(scenario: str) -> str:
    """From its identity."""
    return ", ".join(f"{name} = {value}" for name, value in json.loads(scenario).items())


def quoted(label: str) -> str:
    """For a shell."""
    return label if label.isidentifier() else f'"{label}"'


def _key_change(key: str, before: object, after: object) -> str:
    if isinstance(before, int | float | str) and isinstance(after, int | float | str):
        return f"'{key}' has changed (from {before} to {after})"
    return f"'{key}' has changed"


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


def _changed_standards(old: Entry, new: Entry) -> list[str]:
    differences = []
    for label in old["standards"].keys() & new["standards"].keys():
        before, after = Standard(*old["standards"][label]), new["standards"][label]
        has_moved = before.truth != after.truth and (before.is_supplied or after.is_supplied)
        if has_moved or before.sample_truth != after.sample_truth:
            differences.append(f"'truth' has changed for {label}")
        if before.hypothesis != after.hypothesis:
            differences.append(f"'hypothesis' has changed for {label}")
    return sorted(differences)[:3]


def _changed_solutions(old: Entry, new: Entry) -> list[str]:
    """Every method's results rest on them, so one cannot be searched for again by itself."""
    differences = []
    for name, basis in old.get("solved_for", {}).items():
        if new["solved_for"][name] != basis:
            differences.append(f"the method, target or level that '{name}' was solved for has changed")
        elif name in new["solved"] and new["solved"][name][0] != old["solved"][name][0]:
            differences.append(f"the solution for '{name}' has changed")
    return differences


def _edited(old: Request, new: Request) -> str:
    names = [name for name, value in old["files"].items() if new["files"].get(name, value) != value]
    return f" ({', '.join(f'{name} has changed' for name in names)})" if names else ""


def lost_methods(old: Request, new: Request) -> dict[str, str]:
    """The old methods that the new request lacks under any name, each with what has become of it.

    One that is written as before for the targets that stay is not lost, even if a default of its own has moved with
    the levels or the release.
    """
    targets = set(_targets(old)).intersection(_targets(new))
    before, after = (
        {label: _for_targets(spec, targets) for label, spec in request["methods"].items()} for request in (old, new)
    )
    lost = {}
    for scenario in old["scenarios"].keys() & new["scenarios"].keys():
        present = new["scenarios"][scenario]["methods"]
        identities = {identity for identity, _ in present.values()}
        for label, (identity, code) in old["scenarios"][scenario]["methods"].items():
            if identity not in identities and not _is_written(before[label], code, label, after, present, before):
                edited = _edited(old, new) if code else ""
                lost[label] = f"has changed{edited}" if label in present else "is gone"
    return lost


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


def _targets(request: Request) -> Collection[str]:
    return next(iter(request["scenarios"].values()))["standards"].keys()


def _for_targets(spec: Any, targets: Collection[str]) -> object:
    """A method's options without its name. Those that may be a mapping by target become one, for just these."""
    if not isinstance(spec, list):
        return spec
    options = {key: value for key, value in spec if key != "name"}
    for key in options.keys() & _BY_TARGET if targets else ():
        given = options[key] if isinstance(options[key], list) else [(target, options[key]) for target in targets]
        by_target = {canonical(target): value for target, value in given}
        options[key] = {target: by_target.get(canonical(target)) for target in targets}
    return options


def redo_flags(labels: Iterable[str]) -> str:
    return " ".join(f"--redo {quoted(label)}" for label in dict.fromkeys(labels))


def newcomers(old: Request | None, new: Request) -> list[str]:
    """The methods that the folder does not have yet."""
    if old is None:
        return list(new["methods"])
    known = {identity for entry in old["scenarios"].values() for identity, _ in entry["methods"].values()}
    entries = new["scenarios"].values()
    return [label for label in new["methods"] if not any(entry["methods"][label][0] in known for entry in entries)]


def renamed_to(label: str, old: Request, plan: Plan) -> bool:
    """Whether this label now names a method that the folder has under another."""
    identity = plan.identities().get(label)
    entries = old["scenarios"].values()
    return any(
        name != label and known == identity for entry in entries for name, (known, _) in entry["methods"].items()
    )


def expected_to_work(old: Request, new: Request) -> dict[str, set[str]]:
    """By scenario, the methods that have been seen to run there; for a new one, those that ran in every old one.

    A built-in method stands for the user's generator, which has worked wherever any method has.
    """
    seen = [set(entry["working"]) for entry in old["scenarios"].values() if entry["finished"] or entry["working"]]
    everywhere = set.intersection(*seen) if seen else set()
    expected = {}
    for name, entry in new["scenarios"].items():
        working = set(old["scenarios"][name]["working"]) if name in old["scenarios"] else everywhere
        expected[name] = {
            label for label, (identity, code) in entry["methods"].items() if (identity in working if code else working)
        }
    return expected
