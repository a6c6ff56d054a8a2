"""Limits that the user writes as expressions, in the estimate, its standard error and a bootstrap's draws."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverlab.data.evaluation import Evaluation
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.across_rows import sort_columns
from coverlab.expressions.graph import Node, apply, rewrite, substitute, table, variable, walk
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.inference.adjusted import Adjusted, copied
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.options import OptionError
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import bootstrap, intervals

ESTIMATE, SE = variable(("limit", "estimate")), variable(("limit", "se"))
DRAWS, HAS_DRAW = variable(("limit", "draws"), per_row=True), variable(("limit", "has draw"), per_row=True)
"""A summary of the draws is taken over the subset `HAS_DRAW`."""

Limits = tuple[tuple[Node, ...], ...]
"""[target, level]."""


def quantile_of_draws(p: Node) -> Node:
    """At (B + 1) p."""
    return Node("quantile_of_draws", (p, variable(("limit", "ordered draws"))))


@dataclass(frozen=True)
class WrittenLimits(Adjusted):
    """They replace the limits of the `inner` inference, which gives the estimate, the error and any draws."""

    lower: Limits
    upper: Limits

    def settled(self, setting: Setting) -> Self:
        inner, parts = self.inner.settled(setting), walk(node for side in self.lower + self.upper for node in side)
        key = "lower" if any(node.random for side in self.lower for node in side) else "upper"
        if SE in parts and not inner.has_errors:
            raise OptionError(key, "the limits use 'se', so the method needs one")
        if not inner.draws_held and any(part is DRAWS or part.op == "quantile_of_draws" for part in parts):
            raise OptionError(key, "the limits use 'draws', so the method needs a 'bootstrap'")
        return replace(self, inner=inner)

    def attach(self, analysis: Analysis) -> Records:
        tape, evaluation, records = analysis.sample.tape, analysis.evaluation, self.inner.attach(analysis)
        cells = copied(tape, records.cells)
        for t, (lowers, uppers) in enumerate(zip(self.lower, self.upper, strict=True)):
            draws = _Draws(evaluation, records.draws, t)
            for level, limits in enumerate(zip(lowers, uppers, strict=True)):
                _write(evaluation, limits, draws, cells[:, t, level])
        return replace(records, cells=cells)

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> None:
        return None


def _write(evaluation: Evaluation, limits: tuple[Node, Node], draws: "_Draws", cell: Tile) -> None:
    """Put the limits in a cell [FIELDS]."""
    tape, of_cell = evaluation.tape, cell[intervals.STATUS, None]
    given = {ESTIMATE: number_in(cell, intervals.ESTIMATE), SE: number_in(cell, intervals.SE)}
    nodes = rewrite(substitute(limits, given), lambda node: draws.summarised(node, of_cell))
    ends = evaluation.numbers(nodes)
    evaluation.inherit_statuses(nodes, of_cell)
    tape.call(intervals.place_limits, ends, cell)


class _Draws:
    """Of one target."""

    def __init__(self, evaluation: Evaluation, draws: Tile | None, t: int) -> None:
        self._evaluation, self._tape, self._draws, self._t = evaluation, evaluation.tape, draws, t

    @cached_property
    def _sorted(self) -> tuple[Tile, Tile]:
        assert self._draws is not None
        ordered, counts = sort_columns(self._tape, self._draws[self._t, None])
        return ordered[0], counts

    def summarised(self, node: Node, of_cell: Tile) -> Node:
        """Its value, if it is a summary of the draws. A quantile beyond them gives the cell the status BOUNDARY."""
        if node.op == "quantile_of_draws":
            (ordered, count), (value, beyond) = self._sorted, self._tape.values(2, 1)
            p = self._evaluation.numbers(node.args[:1])
            self._tape.call(bootstrap.one_quantile, ordered, count, p, out=value, status=beyond)
            self._tape.call(intervals.inherit_status, beyond, of_cell)
            return number_in(value)
        if node.op != "summary" or HAS_DRAW not in walk([node]):
            return node
        assert self._draws is not None
        (ordered, count), size = self._sorted, self._draws.shape[1]
        numbers = [part for part in walk(node.args, lambda part: not part.per_row) if part.random and not part.per_row]
        given = dict(zip(numbers, map(number_in, self._evaluation.numbers(numbers)[:, None]), strict=True))
        given |= {DRAWS: column_in(ordered[:size]), HAS_DRAW: apply("less", table(np.arange(size)), number_in(count))}
        return number_in(Program(self._tape, size).numbers(substitute([node], given)))
