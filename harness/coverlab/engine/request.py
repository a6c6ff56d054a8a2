"""What a run was asked for, so that a later run on its folder can tell an extension from a change."""

import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from coverlab.experiment.description import Experiment
from coverlab.studies.plan import Plan
from coverlab_kernels.random.streams import VERSION

_FREE = (
    "name",
    "description",
    "study",
    "seed",
    "keep",
    "replicates",
    "grid",
    "scenarios",
    "exclude",
    "methods",
    "criteria",
)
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


def _canonical(value: Any, key: str = "") -> Any:
    """Without the spacing and letter case that mean nothing. The order of `data` does mean something."""
    if isinstance(value, dict):
        pairs = [[name, _canonical(item, name)] for name, item in value.items()]
        return (
            pairs
            if key in ("data", "candidates", "curve", "predict", "parameters")
            else sorted(pairs, key=lambda pair: pair[0])
        )
    if isinstance(value, list):
        return [_canonical(item, key) for item in value]
    if not isinstance(value, str) or key in ("targets", "candidates"):  # those are labels too
        return value
    return "".join((value.lower() if key in _CASELESS else value).split())


def describe(experiment: Experiment, plan: Plan) -> dict[str, Any]:
    keys = {key: _canonical(field.plain(), key) for key, field in experiment.keys.items() if key not in _FREE}
    return {
        "streams": VERSION,
        "keys": keys | {"study": experiment.study, "seed": experiment.seed, "keep": experiment.keep},
        "methods": {label: _canonical(method.spec, "se") for label, method in plan.methods.items()},
        "files": {
            name: hashlib.sha256(content).hexdigest() for name, content in experiment.shared.get("files", {}).items()
        },
    }


def changes(
    old: Mapping[str, Any], new: Mapping[str, Any], old_scenarios: Collection[str], experiment: Experiment
) -> list[str]:
    """What stops the new request from being the old one extended."""
    found = ["this release of coverlab has other random streams"] * (old["streams"] != new["streams"])
    for key in sorted(old["keys"].keys() | new["keys"].keys()):
        if (before := old["keys"].get(key)) != (after := new["keys"].get(key)):
            shown = (
                f" (from {before} to {after})"
                if key != "keep" and all(isinstance(v, int | float | str) for v in (before, after))
                else ""
            )
            found.append(f"'{key}' has changed{shown}")
    for label, spec in old["methods"].items():
        if new["methods"].get(label) != spec:
            found.append(f"the method '{label}' {'has changed' if label in new['methods'] else 'is gone'}")
    found += [
        f"{name} has changed" for name, digest in old["files"].items() if new["files"].get(name, digest) != digest
    ]
    if gone := sorted(set(old_scenarios) - {scenario.identity for scenario in experiment.scenarios}):
        values = ", ".join(f"{name} = {value}" for name, value in json.loads(gone[0]).items()) or "with no grid"
        found.append(
            f"the grid has changed: it no longer has the scenario {values}"
            + f" and {len(gone) - 1} more" * (len(gone) > 1)
        )
    return found
