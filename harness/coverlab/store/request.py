"""What a run was asked for, so that a later run on its folder can tell what may follow from what may not."""

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from coverlab import studies
from coverlab.digests import digest, digest_of_bytes
from coverlab.experiment.description import Experiment, Stored
from coverlab.experiment.document import Field
from coverlab.experiment.fingerprint import fingerprint
from coverlab.experiment.grid import Scenario
from coverlab.solving import aims
from coverlab.store import inputs
from coverlab.store.folder import EXPERIMENT
from coverlab.studies.plan import Frozen, Plan, Standard
from coverlab.text import decode
from coverlab_kernels.random.streams import VERSION

ARITHMETIC = 6
"""Raise it with any change to the records or sums that the same data give. Older results are then computed afresh
before they are added to.
"""

_NOT_OF_THE_DESIGN = (
    "name",
    "description",
    "labels",
    "replicates",
    "grid",
    "scenarios",
    "exclude",
    "methods",
    "criteria",
    "steps",
)
"""A method is known by the steps that it uses, and so is a truth."""
_OF_CELLS = ("keep", "targets", "curve", "predict", "joint", "level", "compare_to", "truth", "hypothesis", "null_when")
"""These say which cells there are and how they are scored, and each cell's keys take that in."""
_IN_ORDER = ("data", "candidates", "curve", "predict", "parameters")
_CASELESS = (
    "family",
    "compare_to",
    "se",
    "reference",
    "bootstrap",
    "interval",
    "band",
    "weights",
    "select",
    "variance",
    "sigma",
)

Witness = tuple[int, list[list[float]]]
"""How many of a cell's first records, and some sums of them. There are none if it does not repeat itself."""


class Entry(TypedDict):
    """One scenario."""

    number: int
    replicates: int
    """The most that it has reached."""
    finished: bool
    """Whether it has ever had all the replicates that were asked of it."""
    working: list[str]
    """Where there is code of the user's: the identities of the methods that have been seen to run here."""
    frozen: Frozen
    generator: str
    """The digest of the code that makes its data, if any does."""
    standards: dict[str, Standard]
    methods: dict[str, tuple[str, str]]
    """By label: its identity, and the digest of any code of the user's."""
    witnesses: NotRequired[Mapping[str, Witness]]
    """By their keys, for the cells that depend on such code."""
    solved: NotRequired[Mapping[str, Sequence[float]]]
    """The fields of each `Solution`, by name."""
    solved_for: NotRequired[dict[str, str]]
    """For each name, a digest of the method, target and level that it was searched with."""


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
    if experiment.unknowns:
        keys["solve"] = [
            [one.name, canonical(one.definition(given.get("cluster_size")))] for one in experiment.unknowns
        ]
    if experiment.common_draws:
        keys["common_draws"] = sorted(experiment.common_draws)
    if "covariates" in given:  # the file counts by its content
        sample = given["covariates"].mapping().get("sample")
        keys["covariates"] = sample.text().lower() if sample else "fixed"
    return keys | {"study": experiment.study, "seed": experiment.seed, "risk": experiment.flag("risk")}


def design_keys(keys: Mapping[str, Any]) -> dict[str, Any]:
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
        scenario.identity: _entry(number, plan, experiment, scenario)
        for number, (scenario, plan) in enumerate(zip(experiment.scenarios, plans, strict=True))
    }
    return Request(
        arithmetic=ARITHMETIC,
        streams=VERSION,
        origin=design_of(experiment, plans),
        source=decode(experiment.content),
        keys=keys,
        methods={label: canonical(method.written, "se") for label, method in plans[0].methods.items()},
        files=files,
        covariates=covariates,
        scenarios=entries,
    )


def is_current(described: Request) -> bool:
    """Whether this release computes the same records as the one that described it."""
    return (described["arithmetic"], described["streams"]) == (ARITHMETIC, VERSION)


def design_of(experiment: Experiment, plans: Sequence[Plan]) -> str:
    """A digest of the seed, data and model."""
    covariates = inputs.digests(experiment).get(inputs.covariates_file(experiment) or "", "")
    generators = sorted({plan.process.generator.code if plan.process.generator else "" for plan in plans})
    return digest(ARITHMETIC, VERSION, design_keys(keys_of(experiment)), covariates, generators)


def _entry(number: int, plan: Plan, experiment: Experiment, scenario: Scenario) -> Entry:
    users = {label: method.user for label, method in plan.methods.items()}
    codes = {label: user.code for label, user in users.items() if user}
    entry = Entry(
        number=number,
        replicates=0,
        finished=False,
        working=[],
        frozen=plan.frozen,
        generator=plan.process.generator.code if plan.process.generator else "",
        standards=plan.standards(),
        methods={label: (identity, codes.get(label, "")) for label, identity in plan.identities().items()},
    )
    if experiment.unknowns:
        entry["solved"] = scenario.solutions
        entry["solved_for"] = {one.name: aims.basis(one, plan) for one in experiment.unknowns}
    return entry


def origin_of(described: Request, scenario: str) -> str:
    solved = described["scenarios"][scenario].get("solved", {})
    return " ".join([described["origin"], scenario, *(f"{value:.15g}" for value, *_ in solved.values())])


def facts(plans: Sequence[Plan]) -> dict[str, dict[str, Any]]:
    """What a manifest says about the design."""
    gathered: dict[str, dict[str, Any]] = {}
    for plan in plans:
        for name, entries in plan.facts().items():
            gathered.setdefault(name, {}).update(entries)
    return gathered | {"settled": {label: _ways_settled(label, plans) for label in plans[0].methods}}


def _ways_settled(label: str, plans: Sequence[Plan]) -> list[dict[str, object]]:
    """Each once. There are several where a default depends on the grid. JSON has no infinity, so that is left out."""
    ways = dict.fromkeys(tuple(plan.methods[label].settled.items()) for plan in plans)
    return [{key: value for key, value in way if value != math.inf} for way in ways]


def inherit(new: Request, old: Request) -> None:
    """Old scenarios keep their numbers and what they have reached, and new ones take the numbers that are free."""
    taken = {entry["number"] for identity, entry in old["scenarios"].items() if identity in new["scenarios"]}
    free = itertools.filterfalse(taken.__contains__, itertools.count())
    for identity, entry in new["scenarios"].items():
        if earlier := old["scenarios"].get(identity):
            entry["number"], entry["replicates"] = earlier["number"], earlier["replicates"]
            entry["finished"], entry["working"] = earlier["finished"], earlier["working"]
            if "witnesses" in earlier:
                entry["witnesses"] = earlier["witnesses"]
        else:
            entry["number"] = next(free)
    if is_current(old):
        new["origin"] = old["origin"]


def stored_experiment(request: Request, folder: Path) -> Experiment:
    """`folder` is what its paths are relative to."""
    return studies.read(Stored(request["source"], EXPERIMENT, folder))
