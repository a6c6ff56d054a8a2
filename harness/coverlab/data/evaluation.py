"""Computes what the analyst estimates from a sample or a resample: summaries, fits, and expressions of them.

Each is computed once, when it is first asked for. What is not estimated is data, and comes from the sample itself.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Protocol

from coverlab.data.frame import Frame, Source
from coverlab.data.rows import Rows
from coverlab.expressions.across_rows import ACROSS_ROWS, across, sum_of
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.graph import FREQUENCY, Node, rewrite, walk, with_args
from coverlab.expressions.program import Program, column_in, number_in
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import intervals

_COMPILE_BUDGET = 5000
"""For all of a study's steps and estimates."""
_STORED = ("step", "kept")
"""The operations that mark a column as worth its own tile."""


class Solution(Protocol):
    """What the `value` of a fit's node makes of a frame, with `solve(evaluation, fit)`."""

    @property
    def status(self) -> Tile:
        """[1]."""


def is_data(node: Node) -> bool:
    return not node.estimated


def is_settled(node: Node) -> bool:
    """Whether a resample keeps its values, and nothing is differentiated through it."""
    return not node.estimated or node.op in ("known", "tile")


def varies(nodes: Sequence[Node]) -> bool:
    """Whether a resample has other values of them."""
    return any(node.op in ("frequency", "redrawn") for node in walk(nodes, is_settled))


def fits_behind(nodes: Sequence[Node]) -> list[Node]:
    """Each after those that it uses."""
    return [node for node in walk(nodes, is_data) if node.op == "fit"]


class Evaluation:
    """On the rows of a sample; or, with an `original`, of a resample of it."""

    def __init__(self, data: Source, rows: Rows, original: "Evaluation | None" = None, fuses: bool = True) -> None:
        self._data, self.rows, self.tape, self.n = data, rows, rows.tape, rows.n
        self._original, self._fuses = original, fuses
        self._values: dict[Node, Node] = {FREQUENCY: rows.frequency}
        """Those that are in tiles already."""
        self._solutions: dict[Node, Solution] = {}
        self._resamples: dict[Tape, Evaluation] = {}
        self._expanded: dict[Node, Node] = {}

    @staticmethod
    def of(frame: Frame) -> "Evaluation":
        """The one for the frame's frequencies, on all the rows that the analyst has."""
        assert isinstance(frame.source, Evaluation)
        sample = frame.source.on_the_sample
        if frame.rows.frequency is sample.rows.frequency and (frame.tape.eager or frame.tape is sample.tape):
            return sample
        if frame.tape not in sample._resamples:
            rows = replace(sample.rows.like(frame.rows), tape=frame.tape)
            sample._resamples[frame.tape] = Evaluation(sample._data, rows, sample)
        return sample._resamples[frame.tape]

    @property
    def on_the_sample(self) -> "Evaluation":
        return self._original or self

    @property
    def data(self) -> Source:
        return self._data

    @property
    def is_a_resample(self) -> bool:
        return self._original is not None

    @cached_property
    def frame(self) -> Frame:
        return Frame(self, self.tape, self.rows)

    @cached_property
    def budget(self) -> CompileBudget:
        """What is done once, on one table, is not worth compiling for."""
        if self.tape.eager or not self._fuses:
            return CompileBudget(0)
        is_shared = self._original is not None and not self._original.tape.eager
        return self.on_the_sample.budget if is_shared else CompileBudget(_COMPILE_BUDGET)

    @cached_property
    def _program(self) -> Program:
        return Program(self.tape, self.n, budget=self.budget)

    def stream(self, *purpose: object) -> Tile:
        return self._data.stream(*purpose)

    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        are_at_hand = scratch is None and not any(node.random for node in nodes)
        if are_at_hand or (self._original is None and all(map(is_data, nodes))):
            return self._data.columns(nodes, scratch)
        return self._program.columns(self.in_tiles(nodes))

    def numbers(self, nodes: Sequence[Node]) -> Tile:
        return self._program.numbers(self.in_tiles(nodes))

    def expanded(self, nodes: Sequence[Node]) -> list[Node]:
        """With the analyst's summaries written out in sums."""

        def expand(node: Node) -> Node:
            if node.op != "summary" or is_data(node):
                return node
            if node not in self._expanded:
                self._expanded[node] = node.value.expand(node.args, self.n, self.rows.fractional)
            return self._expanded[node]

        return rewrite(nodes, expand, is_settled if self._original else is_data)

    def _canonical(self, nodes: Sequence[Node]) -> list[Node]:
        """Expanded. On the sample, what is taken as known is the same as what is not, so they share their work."""
        nodes = self.expanded(nodes)
        if self._original:
            return nodes
        return rewrite(nodes, lambda node: node.args[0] if node.op == "known" else node, is_data)

    def in_tiles(self, nodes: Sequence[Node], given: Mapping[Node, Node] | None = None) -> list[Node]:
        """The nodes in terms of tiles, so that any `Program` can finish them. `given` stands in for some parts."""
        nodes, values = self._canonical(nodes), dict(given or {})

        def is_leaf(node: Node) -> bool:
            return is_settled(node) or node.op == "reading" or node in self._values or node in values

        for node in walk(nodes, is_leaf):
            if node in values:
                continue
            if is_leaf(node):
                values[node] = self._leaf(node)
                continue
            values[node] = self._rebuilt(node, [values[arg] for arg in node.args])
            if node.op in _STORED:
                values[node] = self._values[node] = self._values[node.args[0]] = self._stored(values[node].args[0])
        return [values[node] for node in nodes]

    def _rebuilt(self, node: Node, args: list[Node]) -> Node:
        if node.op == "sum":
            return sum_of(args[0], self.n)
        if node.op in ACROSS_ROWS:
            return across(node.op, args, self.n)
        if node.op in _STORED:
            return Node(node.op, tuple(args))
        return with_args(node, tuple(args))

    def _stored(self, node: Node) -> Node:
        if node.op == "tile" or not node.random:
            return node
        return column_in(self._program.column(node)) if node.per_row else number_in(self._program.numbers([node]))

    def _leaf(self, node: Node) -> Node:
        if node.op == "tile" or not node.random:
            return node
        if node not in self._values:
            self._values[node] = self._first_value(node)
        return self._values[node]

    def _first_value(self, node: Node) -> Node:
        sample = self.on_the_sample
        if node.op == "reading":
            return node.value.read(self, node.args[0])
        if node.op == "known":
            return sample._stored(sample.in_tiles(node.args)[0])
        if self._original:
            return sample._leaf(node)
        (column,) = self._data.columns([node])
        return column_in(column) if node.per_row else number_in(column)

    def solution(self, fit: Node) -> Solution:
        (fit,) = self._canonical([fit])
        if fit not in self._solutions:
            self._solutions[fit] = solution = fit.value.solve(self, fit)
            self.inherit_statuses(fit.args, solution.status)
        return self._solutions[fit]

    def first_failure(self, nodes: Sequence[Node]) -> Tile:
        """[1]: the status of the fits behind the nodes, begun afresh each time that the tape plays."""
        status = self.tape.values(1)
        self.tape.call(linalg.copy, self.tape.values(1), status)
        self.inherit_statuses(nodes, status)
        return status

    def inherit_statuses(self, nodes: Sequence[Node], status: Tile) -> None:
        """Give status [t] the first failure among the fits behind the nodes."""
        parts = walk(nodes, lambda node: is_settled(node) or node.op == "fit")
        for part in reversed(parts):
            if part.op == "fit":
                self.tape.call(intervals.inherit_status, self.solution(part).status, status)
            elif part.op == "known":
                for fit in fits_behind(part.args):
                    self.tape.call(intervals.inherit_status, self.on_the_sample.solution(fit).status, status)
