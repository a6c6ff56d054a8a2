"""Which scenarios of a grid have something in common, as far as the experiment's text shows."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator

from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field

_NOT_READ_BY_A_SCENARIO = ("name", "description", "labels", "grid", "scenarios", "exclude", "null_when", "common_draws")
_OF_THE_POPULATION = ("data", "p", "q")


def designs(experiment: Experiment) -> list[Hashable]:
    """For each scenario. Those with the same differ only in their random streams, and in what the user's code is given.

    That is so where a grid entry only repeats the study.
    """
    keys = experiment.keys.keys() - _NOT_READ_BY_A_SCENARIO
    return _values(experiment, _mentioned(experiment, keys, also="n"))


def populations(experiment: Experiment) -> list[Hashable]:
    """For each scenario. Those with the same have the same data but for n, and so may share a truth."""
    return _values(experiment, _mentioned(experiment, _OF_THE_POPULATION) - {"n"})


def _values(experiment: Experiment, names: Collection[str]) -> list[Hashable]:
    """Of these entries in each scenario, as they are written."""
    given = [name for name in experiment.scenarios[0].entries if name in names]
    return [tuple([_written(scenario.entries[name]) for name in given]) for scenario in experiment.scenarios]


def _written(entry: Field) -> Hashable:
    return entry.value if isinstance(entry.value, str) else id(entry)


def _mentioned(experiment: Experiment, keys: Iterable[str], also: str = "") -> set[str]:
    """The entries that these keys may use, directly or through other entries. When in doubt, one is counted in."""
    entries = defaultdict[str, dict[int, Field]](dict)
    for scenario in experiment.scenarios:
        for name, entry in scenario.entries.items():
            entries[name][id(entry)] = entry
    mentioned: set[str] = set()
    fields = [Field(also, ""), *(experiment.keys[key] for key in keys if key in experiment.keys)]
    while fields:
        text = " ".join(word for field in fields for word in _words(field))
        new = [name for name in entries if name not in mentioned and _may_mention(text, name)]
        mentioned.update(new)
        fields = [entry for name in new for entry in entries[name].values()]
    return mentioned


def _words(field: Field) -> Iterator[str]:
    if isinstance(field.value, str):
        yield field.value
    elif isinstance(field.value, dict):
        yield from field.value
        yield from (word for item in field.value.values() for word in _words(item))
    elif isinstance(field.value, list):
        yield from (word for item in field.value for word in _words(item))


def _may_mention(text: str, name: str) -> bool:
    may_be_in_a_range = name[-1].isdigit() and ".." in text
    has_other_spellings = not name.isascii()
    return may_be_in_a_range or has_other_spellings or bool(re.search(rf"(?i)(?<![a-z_]){name}(?![a-z0-9_])", text))
