"""The keys that every kind of study shares."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coverlab import limits
from coverlab.errors import InputError
from coverlab.experiment import document
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.grid import Scenario, scenarios
from coverlab.experiment.null_twins import null_twins
from coverlab.experiment.solving import Unknown, common_draws, unknowns

Source = str | os.PathLike[str] | Mapping[str, Any]
SHARED_KEYS = (
    *("name", "description", "labels", "study", "seed", "replicates", "keep", "n"),
    *("grid", "scenarios", "exclude", "solve", "common_draws"),
)
PRECISION = Shape(("mcse", "measure", "max"), ("mcse",))
KEEPS = ("all", "none")


@dataclass(frozen=True)
class Replicates:
    most: int
    mcse: float | None = None
    """If set, a scenario stops once `measure` is this precise."""
    measure: str = ""


@dataclass(frozen=True)
class Experiment:
    root: Field
    content: bytes
    """The file, as results keep it."""
    folder: Path
    """What its paths are relative to."""
    name: str
    study: str
    seed: int
    replicates: Replicates
    keep: int
    scenarios: list[Scenario]
    unknowns: tuple[Unknown, ...] = ()
    """What `solve` asks for. Plans can be made only once the scenarios have values for these."""
    common_draws: frozenset[str] = frozenset()
    null_twins: Mapping[int, int] = field(default_factory=dict)
    """By position among the scenarios: for each in which the null does not hold, the one in which it does."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """What has been worked out for one scenario and may serve others."""
    copies: Mapping[str, Path] = field(default_factory=dict)
    """Python files to read in place of those that it names."""
    is_stored: bool = False
    """It is a result folder's copy, which has only the name of a function that was given from Python."""

    def path_of(self, file: str) -> Path:
        return self.copies.get(file) or self.folder / file

    @property
    def keys(self) -> dict[str, Field]:
        return self.root.value

    @property
    def has_code(self) -> bool:
        """Whether any scenario that has been read names a function of the user's."""
        return "code" in self.shared

    def need(self, key: str) -> Field:
        return self.root.mapping(required=[key])[key]

    def flag(self, key: str) -> bool:
        return key in self.keys and self.keys[key].flag()

    def levels(self) -> tuple[float, ...]:
        if "level" not in self.keys:
            return (0.95,)
        levels = tuple(item.number(0, 1) for item in self.keys["level"].items())
        if len(set(levels)) < len(levels):
            raise self.keys["level"].error("a level is given twice")
        return levels

    def labels(self) -> dict[str, str]:
        """What tables and figures print in place of these names."""
        given = self.keys["labels"].mapping() if "labels" in self.keys else {}
        return {name: field.text() for name, field in given.items()}

    def rows(self, scenario: Scenario) -> int:
        if "n" in self.keys and "n" in scenario.entries and self.keys["n"].value != "n":
            raise self.keys["n"].error("'n' is given both here and in the grid")
        given = scenario.entries.get("n") or self.keys.get("n")
        if given is None:
            raise self.root.error("the experiment needs 'n', the rows in a replicate, at the top or in the grid")
        return scenario.count(given, limits.REPLICATES)


@dataclass(frozen=True)
class Stored:
    """An experiment's text, as a result folder keeps it."""

    text: str
    place: str
    folder: Path


def read(
    source: Source | Stored,
    studies: Sequence[str],
    keys_of: Callable[[str], Sequence[str]],
    replicates: float | None = None,
) -> Experiment:
    """`keys_of` gives each kind of study's own keys."""
    if isinstance(source, Mapping):
        root, folder, name = document.from_python(source), Path.cwd(), "study"
        content = document.to_yaml(root)
    elif isinstance(source, Stored):
        content, folder, name = source.text.encode(), source.folder, "study"
        root = document.read_yaml(content, source.place, refuse_tags=False)
    elif isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        (root, content), folder, name = document.read_file(path), path.absolute().parent, path.stem
    else:
        raise InputError(f"an experiment is a file's path or a dict, not {type(source).__name__}")
    keys = root.mapping()
    study = keys["study"].word(studies) if "study" in keys else "coverage"
    for key in keys.keys() - {*SHARED_KEYS, *keys_of(study)}:
        if owner := next((kind for kind in studies if key in keys_of(kind)), None):
            raise keys[key].error(f"'{key}' belongs to 'study: {owner}', and this is a {study} study")
    root.mapping([*SHARED_KEYS, *keys_of(study)])
    if "description" in keys and keys["description"].value != "":
        keys["description"].text()
    count = keys.get("replicates") if replicates is None else document.option(replicates, "replicates")
    crossed = scenarios(keys)
    asked = unknowns(keys, crossed[0])
    return Experiment(
        root,
        content,
        folder,
        name=keys["name"].text() if "name" in keys else name,
        study=study,
        seed=keys["seed"].integer(0, 2**64 - 1) if "seed" in keys else 1,
        replicates=_replicates(count, _main_measure(study, keys)) if count else Replicates(10_000),
        keep=_keep(keys["keep"]) if "keep" in keys else limits.REPLICATES,
        scenarios=crossed,
        unknowns=asked,
        common_draws=common_draws(keys, crossed[0], [one.name for one in asked]),
        null_twins=null_twins(keys, crossed, asked),
        is_stored=isinstance(source, Stored),
    )


def folder_name(name: str) -> str:
    """A study's name as one safe part of a path."""
    return re.sub(r"[^\w.+ -]+", "-", name).strip(". -")[:80] or "study"


def _main_measure(study: str, keys: Mapping[str, Field]) -> str:
    methods = [item.value for item in keys["methods"].items()] if "methods" in keys else []
    if methods and all(isinstance(one, dict) and ("test" in one or "statistic" in one) for one in methods):
        return "rejection"
    return "selected" if study == "selection" else "coverage"


def _replicates(given: Field, main_measure: str) -> Replicates:
    if not isinstance(given.value, dict):
        return Replicates(given.integer(1, limits.REPLICATES))
    parts = given.mapping(*PRECISION)
    measure = parts["measure"].text().lower() if "measure" in parts else main_measure
    return Replicates(
        parts["max"].integer(1, limits.REPLICATES) if "max" in parts else 10**7, parts["mcse"].number(0), measure
    )


def _keep(given: Field) -> int:
    if given.decimal() is not None:
        return given.integer(0, limits.REPLICATES)
    return limits.REPLICATES if given.word(KEEPS, "value of keep") == "all" else 0
