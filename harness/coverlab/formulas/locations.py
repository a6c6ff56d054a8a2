"""The points of a curve or a prediction: values of some variables, at which a model's columns can be evaluated.

The graph makes equal expressions one node, so a node alone does not tell which variable it came from: with `t: 1`, t
is also the intercept. Each variable that the points give therefore has a stand-in, an equal node that nothing else
is. An expression that is read in `Locations.named` has the stand-in just where it has the variable's name.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import lru_cache

import numpy as np

from coverlab import limits
from coverlab.data.scope import DataScope
from coverlab.errors import InputError, unknown
from coverlab.expressions.graph import DEPENDENT, ONE, Column, Node, evaluate, substitute, table, walk
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.population.conditional import without_clusters
from coverlab.text import as_decimal

Value = float | str
_LOGICAL = {"false": 0.0, "true": 1.0}
_MOST_CROSSED = 100_000
_DIGITS = (6, 10, 15, 17)


class Locations:
    """`given` lists each variable's values. They are `crossed`, or else each point takes one from every list."""

    def __init__(self, given: Mapping[str, Sequence[Value]], scope: Scope, crossed: bool = True) -> None:
        in_study = isinstance(scope.outer, DataScope)
        most = limits.RECORDS_A_REPLICATE if in_study else _MOST_CROSSED
        if crossed and math.prod(map(len, given.values())) > most:
            raise InputError(f"a curve may have at most {most:,} points")
        rows = list(itertools.product(*given.values()) if crossed else zip(*given.values(), strict=True))
        if not given or not rows:
            raise InputError("a curve needs at least one point")
        self.columns = {name: [row[k] for row in rows] for k, name in enumerate(given)}
        self.labels = _labels(list(given), rows)
        self._nodes = {name: scope.column(Syntax("name", name, source=name)) for name in given}
        self._tables = {name: table(_numbers(name, self.columns[name], node)) for name, node in self._nodes.items()}
        # A table's columns are nodes of their own already.
        self._stand_ins = {name: _stand_in(name, node) for name, node in self._nodes.items()} if in_study else {}

    def __len__(self) -> int:
        return len(self.labels)

    def named(self, scope: Scope) -> Scope:
        """A study's scope, with its variables defined again from the stand-ins."""
        assert isinstance(scope.outer, DataScope)
        return Scope(outer=_WithStandIns(scope.outer, self._stand_ins))

    def _unambiguous(self) -> dict[str, Node]:
        """The variables whose own node means them wherever it occurs: as x^2 does for `z: x^2`."""
        counts = Counter(self._nodes.values())
        return {name: node for name, node in self._nodes.items() if node.op != "constant" and counts[node] == 1}

    def check_used(self, columns: Sequence[Node], response: Node) -> None:
        """A model with no variable, such as y ~ 1, is the same at any point, and so takes any."""
        if all(node.op == "constant" for node in columns):
            return
        reached = set(walk([*columns, response], set(self._stand_ins.values()).__contains__))
        unambiguous = self._unambiguous()
        for name in self.columns:
            if self._stand_ins.get(name) not in reached and unambiguous.get(name) not in reached:
                raise InputError(f"the points give '{name}', which the model does not use")

    def at(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes with one row a point. They may still draw, but may not use other fixed columns."""
        given, tables, unambiguous = ", ".join(self.columns), set(self._tables.values()), self._unambiguous()
        refusal = f"at points that give {given}, this cannot be evaluated: it also uses"
        is_given = {*self._stand_ins.values(), *unambiguous.values()}.__contains__
        if any(
            not is_given(part) and (part.op in ("mean", "summary") or part.estimated) for part in walk(nodes, is_given)
        ):
            raise InputError(f"{refusal} a summary of a replicate's rows, such as mean() or sd(), or a fit to them")
        if any(not is_given(part) and part.op in DEPENDENT for part in walk(nodes, is_given)):
            raise InputError(f"{refusal} other rows, through lag() or per()")
        for variables in (self._stand_ins, unambiguous):
            nodes = substitute(nodes, {node: self._tables[name] for name, node in variables.items()})
        # A draw is known by its `value`, since its parameters may have been replaced.
        behind = {part.value for part in walk(self._nodes.values()) if part.op in ("draw", "table_row")}
        for part in walk(nodes):
            if part.op in ("table", "input") and part not in tables:
                raise InputError(f"{refusal} another fixed column")
            if part.op in ("draw", "table_row") and part.value in behind:
                raise InputError(
                    f"a new response cannot be drawn given {given}, because they share a draw; "
                    f"write the response in terms of {given} and draws of its own"
                )
        return without_clusters(nodes)

    def values(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        placed = self.at(nodes)
        if any(node.random for node in placed):
            raise InputError(f"the points must give every variable of the model, not only {', '.join(self.columns)}")
        values = [np.broadcast_to(value, len(self)) for value in evaluate(placed)]
        if not (finite := np.isfinite(values).all(0)).all():
            raise InputError(f"the model's columns are not finite at every point: see {self.labels[np.argmin(finite)]}")
        return values


class _WithStandIns(DataScope):
    def __init__(self, data: DataScope, stand_ins: Mapping[str, Node]) -> None:
        assert data.outer
        super().__init__(data.outer, data.n, data.seed, data.clusters)
        self._data, self._later = data, data.variables
        defined = {name for _, names, _ in data.definitions for name in names}
        self.variables = {name: node for name, node in {**data.variables, **stand_ins}.items() if name not in defined}
        for group, names, tree in data.definitions:
            if not stand_ins.keys() >= set(names):
                self.define(group, names, tree)
            self.variables |= {name: stand_ins[name] for name in names if name in stand_ins}

    def number(self, tree: Syntax) -> float:
        """The design's own numbers, such as the ends of a `linspace`, do not move with the points."""
        return self._data.number(tree)


def _stand_in(name: str, node: Node) -> Node:
    """Of the same kind as the node where that matters, so that it has the same levels and quantiles."""
    if node.op == "draw":
        return Node("draw", node.args, replace(node.value, owner=(*node.value.owner, "as", name)))
    return equal_but_apart(name, node)


def equal_but_apart(name: str, node: Node) -> Node:
    """A node with the same values and levels, which no other expression is."""
    if node.op in ("table", "lookup"):
        return Node(node.op, node.args, Column(node.value.values, node.value.levels, shared=False))
    return Node("multiply", (node, ONE), name)


def _number(name: str, text: str) -> float:
    number = _LOGICAL.get(text.lower(), as_decimal(text))
    if number is None:
        raise InputError(f"'{name}' is a number, so it cannot be '{text}'")
    return float(number)


def _numbers(name: str, values: Sequence[Value], node: Node) -> list[float]:
    """What the node holds at those values: for a text column, the levels' positions."""
    if not (levels := levels_of(node)):
        return [_number(name, value) if isinstance(value, str) else value for value in values]
    positions: dict[Value, float] = {level: float(k) for k, level in enumerate(levels)}
    positions = {level.title(): positions[level] for level in levels if level.lower() in _LOGICAL} | positions
    for value in dict.fromkeys(value for value in values if value not in positions):
        text = value if isinstance(value, str) else repr(float(value)).removesuffix(".0")
        if text not in positions and isinstance(value, float) and not _same_value(text, levels):
            text = f"{value:.15g}"  # without the rounding of a range's steps
        if len(same := [text] if text in positions else _same_value(text, levels)) != 1:
            raise unknown(f"level of {name}", text, levels)
        positions[value] = positions[same[0]]
    return [positions[value] for value in values]


def _same_value(text: str, levels: Sequence[str]) -> list[str]:
    """The levels that are that number or that time, however they are written."""
    value = _value_of(text)
    return [level for level in levels if _value_of(level) == value]


@lru_cache(maxsize=4096)
def _value_of(text: str) -> Decimal | datetime | str:
    if (number := as_decimal(text)) is not None:
        return number
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    return text


def _labels(names: Sequence[str], rows: Sequence[tuple[Value, ...]]) -> list[str]:
    """With six digits, or as many more as it takes to tell a point from the others."""
    labels: dict[tuple[Value, ...], str] = {}
    alike = list(dict.fromkeys(rows))
    for digits in _DIGITS:
        for row in alike:
            texts = (value if isinstance(value, str) else f"{value:.{digits}g}" for value in row)
            labels[row] = ", ".join(map("{}={}".format, names, texts))
        counts = Counter(labels[row] for row in alike)
        alike = [row for row in alike if counts[labels[row]] > 1]
    return [labels[row] for row in rows]
