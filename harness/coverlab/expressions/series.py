"""Rows in their order, and rows that share a label: the `value` of each node that ties rows together by position."""

import weakref
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverlab.errors import InputError
from coverlab.expressions.graph import NAN, ONE, ZERO, Column, Node, apply, evaluate, table, walk
from coverlab.expressions.operations import OPERATIONS

_has_lags: "weakref.WeakKeyDictionary[Node, Node]" = weakref.WeakKeyDictionary()
"""Kept so that a chain of variables is not followed to its start for each."""


@dataclass(frozen=True)
class Series:
    """Runs of consecutive rows, in each of which lags start again: the clusters, or all the rows."""

    bounds: Column
    """The first row of each, and n."""
    burn_in: int = 0
    """Rows that are drawn before each."""

    @staticmethod
    def of(starts: ArrayLike, burn_in: int = 0) -> "Series":
        return Series(Column(starts), burn_in)

    @cached_property
    def starts(self) -> np.ndarray:
        return self.bounds.values.astype(np.int64)

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's run, from 0."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    @cached_property
    def rows_before(self) -> np.ndarray:
        """How many each row has in its run."""
        return np.arange(self.starts[-1]) - self.starts[self.labels]

    @cached_property
    def of_burn_in(self) -> "Series":
        """The rows of all the burn-ins, end to end."""
        return Series.of(self.burn_in * np.arange(len(self.starts)))


class Gather:
    """Of a `lag` node, whose arguments are x and start: row i has x[sources[i]], or its start where that is -1."""

    def __init__(self, sources: np.ndarray) -> None:
        self.sources = sources

    @property
    def burn_in(self) -> int:
        return 0

    def node(self, x: Node, start: Node = NAN) -> Node:
        return Node("lag", (x, start), self)

    def values(self, x: ArrayLike, start: ArrayLike) -> np.ndarray:
        return np.where(self.sources < 0, start, np.broadcast_to(x, len(self.sources))[self.sources])

    @property
    def has_source(self) -> Node:
        return table(self.sources >= 0)

    def backwards(self) -> "Gather":
        """Each row then has the value of the one that it is the source of."""
        readers, sources = np.flatnonzero(self.sources >= 0), np.full(len(self.sources), -1)
        sources[self.sources[readers]] = readers
        return Gather(sources)


@dataclass(frozen=True)
class Lag(Gather):
    series: Series
    rows: int
    """How far back."""

    @cached_property
    def sources(self) -> np.ndarray:  # type: ignore[override]
        before = self.series.rows_before
        return np.where(before >= self.rows, np.arange(len(before)) - self.rows, -1)

    @property
    def burn_in(self) -> int:
        return self.series.burn_in


@dataclass(frozen=True)
class Levels:
    """Of a `per` node, which has in each row its argument's value in the first row with the same label."""

    firsts: Column

    @staticmethod
    def of(labels: np.ndarray) -> "Levels":
        _, firsts, levels = np.unique(labels, return_index=True, return_inverse=True)
        return Levels(Column(firsts[levels]))

    @cached_property
    def first_rows(self) -> np.ndarray:
        return self.firsts.values.astype(np.int64)


class Step(NamedTuple):
    """One value in each row of a `Recursion`. Its `op` is one of the `OPERATIONS`, or else:

    argument   the node's argument at the position `value`
    lag        its first operand, which may come later, `value` rows back; or its second, where there is no such row
    noise      a standard draw from the sampler `value`, whose parameters are the operands
    """

    op: str
    operands: tuple[int, ...] = ()
    """Positions among the steps."""
    value: int | str = 0


@dataclass(frozen=True)
class Recursion:
    """Of a `recursion` node: variables that are computed together, a row at a time, from the node's arguments."""

    series: Series
    steps: tuple[Step, ...]
    kept: tuple[int, ...]
    """The steps that fill a column."""
    column: int = 0
    """Which of those this node is."""


def has_lags(*nodes: Node) -> Node:
    """A fixed column that is 0 in the rows where one of the nodes lacks a lag, for want of a `start`; or else 1."""
    has = _has_lags

    def is_end(node: Node) -> bool:
        return not node.per_row or not (node.op in OPERATIONS or node.op in ("lag", "draw", "known", "summary"))

    for node in walk(nodes, lambda node: node in has or is_end(node)):
        if node in has:
            continue
        of_args = [] if is_end(node) else [has[arg] for arg in node.args]
        if node.op == "lag" and (node.args[1] is NAN or of_args != [ONE, ONE]):
            has[node] = node.value.node(of_args[0], ZERO if node.args[1] is NAN else of_args[1])
        elif node.op == "where" and of_args and not node.args[0].random and of_args[1] is not of_args[2]:
            has[node] = apply("where", of_args[0], apply("where", node.args[0], *of_args[1:]), 0)
        else:
            has[node] = _all(of_args)
    whole = _all([has[node] for node in nodes])
    return ONE if whole is ONE or np.all(values := evaluate([whole])[0]) else table(values)


def _all(conditions: list[Node]) -> Node:
    product = ONE
    for condition in dict.fromkeys(conditions):
        product = product * condition
    return product


def where_lags_are(subset: Node, *columns: Node) -> Node:
    """The subset, without the rows in which it or one of the columns lacks a lag."""
    has = has_lags(subset, *columns)
    if not np.any(evaluate([has])[0]):
        raise InputError("no row has all the lags: one reaches further back than the series or any cluster is long")
    return has if subset is ONE else apply("where", has, subset, 0)
