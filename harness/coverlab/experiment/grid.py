"""The scenarios of an experiment: the grid, crossed with the named ones, less the exclusions."""

import dataclasses
import itertools
import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from coverlab import limits
from coverlab.data.probabilities import OutermostScope
from coverlab.errors import InputError, at
from coverlab.experiment.document import Field, Shape
from coverlab.expressions.graph import Node, constant
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.text import composed

NAME_COLUMN = "scenario_name"
_COLUMNS = ("scenario", NAME_COLUMN, "method", "target", "level", "measure", "value", "mcse", "used")
RANGE = Shape(("from", "to", "by", "points"), ("from", "to"))


class Solution(NamedTuple):
    """Of an entry of `solve`."""

    value: float
    mcse: float = 0.0
    used: int = 0
    """The replicates that its search simulated."""


@dataclass(frozen=True)
class Scenario:
    entries: Mapping[str, Field]
    name: str = ""
    solved: Mapping[str, Solution | None] = dataclasses.field(default_factory=dict)
    """The entries that come from `solve`. One that is None only stands in for a value that has yet to be found."""
    trial: tuple[object, ...] = ()
    """In a search, what keeps its random streams apart from all others."""

    def with_solution(self, name: str, solution: Solution, place: str) -> "Scenario":
        return replace(self.with_stand_in(name, solution.value, place), solved={**self.solved, name: solution})

    def with_stand_in(self, name: str, value: float, place: str) -> "Scenario":
        entry = Field(f"{value:.15g}", place, name)
        return replace(self, entries={**self.entries, name: entry}, solved={**self.solved, name: None})

    @property
    def solutions(self) -> dict[str, Solution]:
        return {name: solution for name, solution in self.solved.items() if solution}

    @cached_property
    def values(self) -> dict[str, Any]:
        """Its columns in the results: numbers, or text. A stand-in is NaN."""
        plain = {key: field.plain() for key, field in self.entries.items()}
        plain |= {key: math.nan for key, solution in self.solved.items() if solution is None}
        values = {key: json.dumps(v) if isinstance(v, list | dict) else v for key, v in plain.items()}
        return ({NAME_COLUMN: self.name} if self.name else {}) | values

    @property
    def grid_values(self) -> dict[str, Any]:
        """Those by which it is known: all but the solved ones."""
        return {key: value for key, value in self.values.items() if key not in self.solved}

    @cached_property
    def identity(self) -> str:
        """The same for the same values, whatever their order, their spacing and the rest of the grid."""
        values = {key: "".join(v.split()) if isinstance(v, str) else v for key, v in self.grid_values.items()}
        return json.dumps(values, sort_keys=True)

    def describe(self) -> str:
        return ", ".join(f"{key} = {value}" for key, value in self.grid_values.items())

    def choose(self, field: Field) -> Field:
        """The grid's value, if the field names a grid entry."""
        entry = self.entries.get(field.value.strip()) if isinstance(field.value, str) else None
        return Field(entry.value, entry.place, field.key) if entry else field

    def number(self, field: Field) -> Field:
        """A field that may be an expression of grid names, as one that is a number."""
        field = self.choose(field)
        if field.decimal() is not None:
            return field
        with at(field.place):
            return Field(f"{GridScope(self).number(field.syntax()):.15g}", field.place, field.key)

    def count(self, field: Field, most: int) -> int:
        """Likewise for a number of rows."""
        number = self.number(field)
        if number.number() % 1 and (solved := [name for name in self.solved if name in field.syntax().names()]):
            raise field.error(
                f"'{field.key}' must be a whole number, and solving for '{solved[0]}' would make it {number.text()}. "
                f"Give '{solved[0]}' a 'step', such as step: 1"
            )
        return number.integer(1, most)


class GridScope(OutermostScope):
    """An entry that is an expression is a macro, so each use of a distribution draws afresh."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self.entries = scenario.entries

    def find(self, name: str) -> Node | Syntax | None:
        if name not in self.entries:
            return super().find(name)
        if (number := self.entries[name].decimal()) is not None:
            return constant(float(number))
        self._size(name, ())
        return self.entries[name].syntax()

    def names(self) -> list[str]:
        return [*self.entries, *super().names()]

    def _size(self, name: str, inside: tuple[str, ...]) -> int:
        field, size = self.entries[name], 0
        if name in inside or len(inside) > 3:
            problem = "is defined by itself" if name in inside else "is defined through too many others"
            raise field.error(f"the grid entry '{name}' {problem}")
        for part in field.syntax().walk():
            nested = part.kind == "name" and part.word in self.entries and self.entries[part.word].decimal() is None
            size += self._size(part.word, (*inside, name)) if nested else 1
            if size > limits.EXPRESSION_TOKENS:
                raise field.error(f"the grid entry '{name}' expands to more than {limits.EXPRESSION_TOKENS:,} parts")
        return size


def spread(field: Field, most: int) -> list[Field]:
    """A list, one value, or a range {from, to, by} or {from, to, points} with both ends included."""
    if not (isinstance(field.value, dict) and field.value.keys() & RANGE.allowed):
        return field.items()
    given = field.mapping(*RANGE)
    low, high = (_exact(given[end]) for end in ("from", "to"))
    if "points" in given and "by" in given:
        raise field.error("a range takes 'by' or 'points', not both")
    if "points" in given:
        steps = given["points"].integer(2, most) - 1
    else:
        by = _exact(given["by"]) if "by" in given else 1
        ratio = (high - low) / by if by else -1
        if ratio >= most:
            raise field.error(f"the range of '{field.key}' has more than {most:,} values")
        if ratio < 0 or abs(ratio - (steps := round(ratio))) > 1e-9:
            raise field.error(f"steps of {by} from {low} do not reach {high}; change 'to' or 'by', or give 'points'")
    return [
        Field(repr(float(low + (high - low) * k / max(1, steps))), field.place, field.key) for k in range(steps + 1)
    ]


def positions(field: Field, levels: Collection[str] = ()) -> list[float | str]:
    """Where a curve is evaluated: numbers, or a factor's levels. One of `levels`, such as 1.10, stays as written."""
    return [
        composed(item.text()) if item.decimal() is None or item.text() in levels else item.number()
        for item in spread(field, limits.RECORDS_A_REPLICATE)
    ]


def points(fields: Mapping[str, Field], scope: Scope) -> dict[str, list[float | str]]:
    """The positions of each of a curve's variables."""
    return {
        name: positions(field, levels_of(scope.column(Syntax("name", name, source=name))))
        for name, field in fields.items()
    }


def _exact(field: Field) -> Any:
    field.number()
    return field.decimal()


def scenarios(keys: Mapping[str, Field]) -> list[Scenario]:
    named = _named(keys["scenarios"]) if "scenarios" in keys else {"": {}}
    if len(named) > limits.SCENARIOS:
        raise keys["scenarios"].error(f"there are {len(named):,} scenarios; the limit is {limits.SCENARIOS:,}")
    grid = _grid(keys["grid"], len(named)) if "grid" in keys else {}
    listed = next(iter(named.values()))
    for name, field in [*((name, values[0]) for name, values in grid.items()), *listed.items()]:
        check_entry_name(name, field)
        if name in grid and name in listed:
            raise listed[name].error(f"'{name}' is in both 'grid' and 'scenarios'")
    for name, values in grid.items():
        seen: set[str] = set()
        for value in values:
            if (identity := Scenario({name: value}).identity) in seen:
                raise value.error(f"the grid entry '{name}' has the value {value.plain()} twice")
            seen.add(identity)
    crossed = [
        Scenario({**own, **dict(zip(grid, values, strict=True))}, name)
        for name, own in named.items()
        for values in itertools.product(*grid.values())
    ]
    conditions = keys["exclude"].items() if "exclude" in keys else []
    for name in keys["solve"].mapping() if "solve" in keys else ():
        if name not in crossed[0].entries and any(_mentions(condition, name) for condition in conditions):
            raise keys["exclude"].error(f"scenarios are dropped before any is solved, so 'exclude' cannot use '{name}'")
    kept = [scenario for scenario in crossed if not any(holds(condition, scenario) for condition in conditions)]
    if not kept:
        raise keys["exclude"].error("'exclude' drops every scenario")
    return kept


def check_entry_name(name: str, given: Field) -> None:
    if not name.isidentifier() or name in _COLUMNS:
        reason = "the results have a column of that name" if name in _COLUMNS else "use letters, digits and _"
        raise given.error(f"'{name}' cannot name a grid entry: {reason}")


def _grid(field: Field, count: int) -> dict[str, list[Field]]:
    """Each entry's values, to be crossed with `count` named scenarios."""
    grid, entries = {}, field.mapping()
    for name, entry in entries.items():
        grid[name] = spread(entry, limits.SCENARIOS)
        count *= len(grid[name])
        if count > limits.SCENARIOS:
            size = f"{count:,}" if len(grid) == len(entries) else f"at least {count:,}"
            raise field.error(f"the grid has {size} scenarios; the limit is {limits.SCENARIOS:,}")
    return grid


def _named(field: Field) -> dict[str, dict[str, Field]]:
    named: dict[str, dict[str, Field]] = {}
    if isinstance(field.value, dict):
        named = {name: entry.mapping() for name, entry in field.value.items()}
    else:
        for position, entry in enumerate(field.items()):
            own = dict(entry.mapping())
            name = own.pop("name").text() if "name" in own else str(position + 1)
            if name in named:
                raise entry.error(f"two scenarios are named '{name}'")
            named[name] = own
    if not named:
        raise field.error("'scenarios' is empty")
    everywhere = {key: value for own in named.values() for key, value in own.items()}
    for name, own in named.items():
        for key in everywhere.keys() - own.keys():
            raise everywhere[key].error(f"the scenario '{name}' lacks '{key}'; every scenario sets the same names")
    return named


def _mentions(condition: Field, name: str) -> bool:
    return name in (condition.value if isinstance(condition.value, dict) else condition.syntax().names())


def holds(condition: Field, scenario: Scenario) -> bool:
    if not isinstance(condition.value, dict):
        with at(condition.place):
            return _ConditionScope(scenario).number(condition.syntax()) != 0
    wanted = condition.mapping(scenario.values)
    # A list gives several values, unless the entry's value is that list.
    choices = {key: [field, *field.items()] for key, field in wanted.items()}
    return all(any(_same(scenario.values[key], one.plain()) for one in choices[key]) for key in wanted)


def _same(first: object, second: object) -> bool:
    return "".join(composed(str(first)).split()) == "".join(composed(str(second)).split())


class _ConditionScope(GridScope):
    """Also compares an entry with quoted text: error == "cauchy(0, 1)"."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.values = scenario.values

    def resolve(self, tree: Syntax) -> Node:
        if tree.kind in ("==", "!=") and {arg.kind for arg in tree.args} == {"name", "text"}:
            name, text = sorted(tree.args, key=lambda arg: arg.kind)
            if name.word not in self.values:
                raise InputError(f"'{name.word}' is not a grid entry")
            return constant(_same(self.values[name.word], text.word) == (tree.kind == "=="))
        return super().resolve(tree)
