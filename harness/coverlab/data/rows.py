"""Which rows an analysis uses, how often each counts, and how much it weighs."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.clusters import Clusters
from coverlab.expressions.graph import ONE, Node, apply, constant, rewrite, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import clusters as cluster_kernels


@dataclass(frozen=True, eq=False)
class Rows:
    """n is the room for rows, and `count` is how many a replicate has. What is derived here goes on `tape`."""

    tape: Tape
    n: int
    clusters: Clusters | None = None
    mask: Node = ONE
    """0 for a row that is not there. It is applied by `where`, so that NaN in such a row does no harm."""
    frequency: Node = ONE
    """How often a resample or the population has the row. It enters a sandwich's meat once."""
    weight: Node = ONE
    """A factor of the row's log-likelihood, as in R's `glm`. So it enters the meat squared."""
    sums_to_n: bool = True
    """Whether the frequencies do, in every replicate."""
    fractional: bool = False
    """The frequencies need not be whole numbers."""
    observed: Node = ONE
    """0 for a row that the analyst does not have, and so cannot resample. It is an expression of the data."""

    def repeated(self, tape: Tape, frequencies: Tile, sums_to_n: bool) -> "Rows":
        """Each row so many times [n], which steps on that tape have drawn."""
        frequency = self.frequency * column_in(frequencies)
        return replace(self, tape=tape, frequency=frequency, sums_to_n=sums_to_n and self.frequency is ONE)

    def like(self, resample: "Rows") -> "Rows":
        """With the frequencies of a resample of the same sample."""
        return replace(resample, mask=self.mask, weight=self.weight)

    @property
    def plain(self) -> bool:
        """Every row is there once, with weight 1."""
        return self.mask is self.frequency is self.weight is ONE

    def restrict(self, nodes: Iterable[Node]) -> list[Node]:
        """With their sums and means taken over these rows, and with 0 in the other rows of a column."""
        if self.mask is self.frequency is ONE:
            return list(nodes)

        def rule(node: Node) -> Node:
            if node.op not in ("sum", "mean"):
                return node
            total = total_over_rows(self.frequency * self._masked(node.args[0]))
            return total if node.op == "sum" else total / self.count_as_a_sum

        return [self._masked(node) if node.per_row else node for node in rewrite(nodes, rule)]

    def _masked(self, node: Node) -> Node:
        return apply("where", self.mask, node, 0)

    @property
    def count_as_a_sum(self) -> Node:
        """`count`, for a kernel that passes over the rows anyway."""
        if self.mask is self.frequency is ONE:
            return constant(self.n)
        return total_over_rows(self.frequency * self.mask)

    @cached_property
    def count(self) -> Node:
        if self.mask is ONE and self.sums_to_n:
            return constant(self.n)
        return number_in(number(self.tape, self.count_as_a_sum, self.n))

    @cached_property
    def cluster_count(self) -> Node:
        """A cluster with no rows is not counted, and one that is drawn twice counts twice."""
        assert self.clusters
        if self.mask is ONE:
            return constant(len(self.clusters))
        total = total_over_rows(column_in(self.cluster_multiplicities))
        return number_in(number(self.tape, total, len(self.clusters)))

    @cached_property
    def frequencies(self) -> Tile | None:
        """[n]. Like the columns below, it is None where it would be all 1."""
        return self._column(self.frequency)

    @cached_property
    def multiplicities(self) -> Tile | None:
        """[n]: how often each row is there."""
        return self._column(self.frequency * self.mask)

    @cached_property
    def cluster_multiplicities(self) -> Tile:
        """[cluster]: likewise, unless the rows are all there once."""
        assert self.clusters and self.multiplicities is not None
        multiplicities = self.tape.columns(len(self.clusters))
        in_order = self.clusters.side_by_side(self.tape, self.multiplicities)
        self.tape.call(cluster_kernels.largest, in_order, self.clusters.starts, multiplicities)
        return multiplicities

    @cached_property
    def fitting_weights(self) -> Tile | None:
        """[n]: each row's factor in the objective, for columns that are 0 outside the mask."""
        return self._column(self.frequency * self.weight)

    def _column(self, node: Node) -> Tile | None:
        return None if node is ONE else Program(self.tape, self.n).column(node)
