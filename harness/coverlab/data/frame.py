"""A frame is what an estimator is given: columns, their `Rows`, and random streams.

A sample, a resample of it and the weighted points of a population are all frames, so one estimator serves them all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from coverlab.data.rows import Rows
from coverlab.data.summaries import narrowed
from coverlab.expressions.graph import ONE, Node, apply
from coverlab.expressions.program import column_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.tape import Tape, Tile


class Source(Protocol):
    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        """[len(nodes), n]. The caller may change those from position `scratch` on."""

    def stream(self, *purpose: object) -> Tile: ...


@dataclass(frozen=True, eq=False)
class Frame:
    """Work on the frame goes on `tape`."""

    source: Source
    tape: Tape
    rows: Rows
    subset: Node = ONE
    """The rows' mask, as an expression of the data."""
    response: Tile | None = None
    """What a resample has in place of the fitted model's response [n]."""

    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        """As the source gives them, with 0 outside the subset."""
        return self.source.columns([apply("where", self.subset, node, 0) for node in nodes], scratch)

    def stream(self, *purpose: object) -> Tile:
        return self.source.stream(*purpose)

    def where(self, condition: Node) -> "Frame":
        """Just the rows in which it is not 0."""
        if (subset := narrowed(self.subset, condition)) is self.subset:
            return self
        rows = replace(self.rows, mask=column_in(self.source.columns([subset])[0]))
        return replace(self, rows=rows, subset=subset)

    def weighted(self, weight: Node) -> "Frame":
        """A row of weight 0 is not there, and a negative weight makes the data invalid."""
        if weight is ONE:
            return self
        subset = narrowed(self.subset, weight)
        valid = apply("where", subset, fill("where(w < 0, nan, w)", w=weight), 0)
        mask, column = map(column_in, self.source.columns([subset, valid]))
        return replace(self, rows=replace(self.rows, mask=mask, weight=self.rows.weight * column), subset=subset)

    def with_frequencies(self, tape: Tape, frequencies: Tile, sums_to_n: bool) -> "Frame":
        """A resample that has each row so many times [n]."""
        return replace(self, tape=tape, rows=self.rows.repeated(tape, frequencies, sums_to_n))

    def like(self, resample: "Frame") -> "Frame":
        """With the frequencies of a resample of the same sample."""
        return replace(self, tape=resample.tape, rows=self.rows.like(resample.rows))

    def with_response(self, tape: Tape, response: Tile) -> "Frame":
        """A resample of the same rows."""
        return replace(self, tape=tape, response=response)


@dataclass(frozen=True)
class Given:
    """A source whose columns are at hand: `table[positions[node]]`. Those asked for together must be neighbours."""

    table: Tile
    positions: Mapping[Node, int]

    def columns(self, nodes: Sequence[Node], scratch: int | None = None) -> Tile:
        first = self.positions[nodes[0]] if nodes else 0
        assert [self.positions[node] for node in nodes] == list(range(first, first + len(nodes)))
        return self.table[first : first + len(nodes)]

    def stream(self, *purpose: object) -> Tile:
        raise TypeError("nothing is drawn from given columns")
