"""Draws permutations of a column, among some of its rows."""

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.expressions.across_rows import sum_of, total_at, total_before
from coverlab.expressions.graph import ONE, ZERO, Node, apply, table, variable
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import permutations

_OWNER = variable("permutation", per_row=True)


class Shuffler:
    """Among the rows where `among` is 1, and with `strata` among consecutive rows that have the same one.

    Those rows are first packed together, by steps on `tape`, so that each permutation is a plain shuffle.
    """

    def __init__(self, tape: Tape, n: int, column: Node, among: Node, strata: Node = ZERO) -> None:
        self._n, self._column, self._among, self._rows = n, column, among, table(np.arange(n))
        program = Program(tape, n)
        self._places = column_in(program.column(total_before(among, self._rows, n)))
        """Each row's, once they are packed."""
        starts = self._packed(total_before(among, strata, n)) if strata.per_row else ZERO
        starts = apply("where", self._packed(ONE), starts, self._rows)  # the room that is left over stays as it is
        self._values, self._starts = program.column(self._packed(column)), column_in(program.column(starts))

    def _packed(self, column: Node) -> Node:
        if self._among is ONE:
            return column
        return total_at(apply("where", self._among, column, 0), self._places, self._rows, self._n)

    def draw(self, body: Tape, stream: Tile) -> Node:
        """The column in a new order, each time that the body plays."""
        place = "min(start + standard_uniform() * (row - start + 1), row)"
        places = Program(body, self._n, stream=stream).column(
            fill(place, start=self._starts, row=self._rows, owner=_OWNER)
        )
        shuffled = body.columns(self._n)
        body.call(permutations.shuffle, self._values, places, shuffled)
        if self._among is ONE:
            return column_in(shuffled)
        return apply(
            "where", self._among, total_at(column_in(shuffled), self._rows, self._places, self._n), self._column
        )


class ClusterShuffler:
    """Whole clusters exchange their values if the column is the same within each. If not, each one's rows do."""

    def __init__(self, tape: Tape, clusters: Clusters, column: Node, among: Node) -> None:
        n, labels = clusters.n, table(clusters.labels)
        self._n, self._column, self._among, self._labels = n, column, among, labels
        earlier_rows, earlier_clusters = total_before(among, table(np.arange(n)), n), total_before(among, labels, n)
        self._is_first = _stored(tape, n, among * apply("equal", earlier_rows, earlier_clusters))
        differs = apply("where", among, 1 - apply("equal", column, self._as_the_first(column)), 0)
        self._varies = sum_of(differs, n)
        if self._varies.random:
            self._varies = number_in(number(tape, self._varies, n))
        self._of_clusters = Shuffler(tape, n, column, self._is_first)
        self._of_rows = Shuffler(tape, n, column, among, labels)

    def _as_the_first(self, column: Node) -> Node:
        """The value in the first row of each row's cluster."""
        return total_at(apply("where", self._is_first, column, 0), self._labels, self._labels, self._n)

    def draw(self, body: Tape, stream: Tile) -> Node:
        within = between = self._column
        if self._varies is not ZERO:
            within = self._of_rows.draw(body, stream)
        if self._varies.random or self._varies is ZERO:
            between = apply(
                "where", self._among, self._as_the_first(self._of_clusters.draw(body, stream)), self._column
            )
        return apply("where", self._varies, within, between)


def _stored(tape: Tape, n: int, column: Node) -> Node:
    return column_in(Program(tape, n).column(column)) if column.random else column
