"""Reads the design questions: `solve` and `common_draws`."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from coverlab import limits
from coverlab.errors import at, unknown
from coverlab.experiment.document import Field, Shape
from coverlab.experiment.grid import NAME_COLUMN, GridScope, Scenario, check_entry_name
from coverlab.expressions.syntax import Syntax
from coverlab.measures import MEASURES
from coverlab.measures.definition import Basis, Group

_OF_A_CELL = ("method", "target", "level")
UNKNOWN = Shape(("so_that", "between", "step", *_OF_A_CELL), ("so_that", "between"))


class Between(NamedTuple):
    """Where a solution is looked for. With a `step`, the ends are multiples of it."""

    low: float
    high: float
    step: float = 0.0


@dataclass(frozen=True)
class Unknown:
    """An entry of `solve`."""

    name: str
    keys: Mapping[str, Field]
    sides: tuple[Field, Field]
    """Of `so_that`. A measure comes first."""
    measure: str
    """Empty where the equation is about the population."""

    @property
    def so_that(self) -> Field:
        return self.keys["so_that"]

    def definition(self, cluster_size: Field | None) -> dict[str, Any]:
        """Without defaults, spelling or the cell, which need be named only once the experiment has several."""
        sides = [_unspelled(side.syntax()) for side in self.sides]
        step = self.keys["step"].plain() if "step" in self.keys else None
        if self.name == "n" and step in (1, cluster_size.plain() if cluster_size else 1):
            step = None
        return {"so_that": [self.measure or sides[0], sides[1]], "between": self.keys["between"].plain(), "step": step}

    def wanted(self, scenario: Scenario) -> float:
        """The value that the measure is to have."""
        with at(self.so_that.place):
            value = GridScope(scenario).number(self.sides[1].syntax())
        if not math.isfinite(value) or (self.is_a_share and not 0 < value < 1):
            allowed = "lie between 0 and 1" if self.is_a_share else "be finite"
            raise self.so_that.error(f"the value that '{self.measure}' is to reach must {allowed}, and it is {value:g}")
        return value

    @property
    def is_a_share(self) -> bool:
        return MEASURES[self.measure].counts_events and not MEASURES[self.measure].groups & Group.PAIRED

    def between(self, scenario: Scenario, cluster_size: Field | None) -> Between:
        given = self.keys["between"]
        ends = [scenario.number(end) for end in scenario.choose(given).items()]
        if len(ends) != 2 or not ends[0].number() < ends[1].number():
            raise given.error("'between' takes two numbers, the smaller first, such as [20, 1000]")
        if self.name == "n":
            low, high = (float(end.integer(1, limits.REPLICATES)) for end in ends)
            step = float(self._step_of_n(scenario, cluster_size))
        else:
            low, high = (end.number() for end in ends)
            step = scenario.number(self.keys["step"]).number(0) if "step" in self.keys else 0.0
        if not step:
            return Between(low, high)
        first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
        if first >= last:
            raise given.error(f"'between' must hold at least two multiples of the step, which is {step:g}")
        return Between(multiple(first, step), multiple(last, step), step)

    def _step_of_n(self, scenario: Scenario, cluster_size: Field | None) -> int:
        """It keeps to whole clusters, unless their size is not known until n is."""
        step = scenario.number(self.keys["step"]).integer(1, limits.REPLICATES) if "step" in self.keys else 1
        if cluster_size is None:
            return step
        sizes = scenario.choose(cluster_size).items()
        if all(name in scenario.entries for size in sizes for name in size.syntax().names()):
            return math.lcm(step, sum(scenario.number(size).integer(1, limits.REPLICATES) for size in sizes))
        if "step" not in self.keys:
            raise self.so_that.error("the cluster size is not known before 'n' is, so 'n' needs a 'step'")
        return step


def _unspelled(syntax: Syntax) -> list[Any]:
    """As JSON, in which 0.80 is 0.8."""
    word = repr(float(syntax.word)) if syntax.kind == "number" else syntax.word
    return [syntax.kind, word, *map(_unspelled, syntax.args)]


def multiple(count: int, step: float) -> float:
    """3 steps of 0.1 are 0.3."""
    return float(f"{count * step:.15g}")


def unknowns(keys: Mapping[str, Field], scenario: Scenario) -> tuple[Unknown, ...]:
    """`scenario` is any one, since they all have the same names."""
    if "solve" not in keys:
        return ()
    entries = keys["solve"].mapping()
    if not entries:
        raise keys["solve"].error("'solve' is empty")
    steps = keys["steps"].mapping() if "steps" in keys else {}
    for name, field in entries.items():
        check_entry_name(name, field)
        if name in scenario.entries or (name == "n" and "n" in keys and keys["n"].value != "n"):
            raise field.error(f"'{name}' is both solved for and given; remove one of them")
    return tuple(_unknown(name, field, {*scenario.entries, *entries, *steps}) for name, field in entries.items())


def _unknown(name: str, given: Field, own_names: Collection[str]) -> Unknown:
    keys = given.mapping(*UNKNOWN)
    so_that = keys["so_that"]
    if (equation := so_that.syntax()).kind != "==":
        raise so_that.error("'so_that' must be an equation, such as mean(event) == 0.25 or rejection == 0.8")
    left, right = (replace(so_that, value=side.source) for side in equation.args)
    has_a_cell = not keys.keys().isdisjoint(_OF_A_CELL)
    for side, other in ((left, right), (right, left)):
        if (word := side.text().lower()) in MEASURES and (has_a_cell or side.text() not in own_names):
            measure = MEASURES[word]
            if measure.basis is Basis.THEORY or measure.groups & Group.TAILS or word == "truth":
                raise so_that.error(
                    f"'{word}' is not estimated from replicates, so it cannot be searched by simulation"
                )
            if measure.groups & Group.AGAINST_THE_NULL:
                raise so_that.error(f"'{word}' needs two scenarios, so it cannot be searched; use rejection")
            return Unknown(name, keys, (side, other), word)
    if has_a_cell:
        raise unknown("measure", left.text(), MEASURES, so_that.place)
    return Unknown(name, keys, (left, right), "")


def common_draws(keys: Mapping[str, Field], scenario: Scenario, solved: Collection[str]) -> frozenset[str]:
    """The columns that do not key the random streams. `scenario` is any one."""
    if "common_draws" not in keys:
        return frozenset()
    names, known = set(), [*scenario.values, *solved]
    for item in keys["common_draws"].items():
        if item.text() not in known:
            if not known:
                raise item.error("'common_draws' names entries of 'grid' or 'scenarios', and there are none")
            raise unknown("grid name", item.text(), known, item.place)
        names.add(item.text())
    of_the_named = scenario.entries.keys() - (keys["grid"].mapping() if "grid" in keys else {})
    if NAME_COLUMN in names:
        return frozenset(names | of_the_named)
    return frozenset(names | {NAME_COLUMN} if names & of_the_named else names)
