"""Errors for rows that are clustered in two crossed ways (Cameron, Gelbach and Miller; Thompson)."""

from dataclasses import dataclass

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.estimators.estimates import Estimates
from coverlab.estimators.estimator import Gives
from coverlab.expressions.graph import Node, apply, constant, total_over_rows
from coverlab.expressions.program import Program, column_in, number, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Setting
from coverlab.inference.paired_sums import PairedSum, Pairs, influences_of
from coverlab.inference.timeline import sums_by
from coverlab_kernels.simd.rows import take


@dataclass(frozen=True, kw_only=True)
class TwoWaySandwich(PairedSum):
    """The two one-way variances less that of their cells, each with the `factor` for its own G.

    The cells are the rows' clusters. The difference may be negative, and is then no variance.
    """

    factor: str
    ways: tuple[Clusters, Clusters]

    by_cluster = True

    @property
    def needs(self) -> tuple[Gives, ...]:
        return Gives.INFLUENCES, Gives.CLUSTERS, Gives.SPARE_ROWS

    def pairs(self, estimates: Estimates) -> Pairs:
        tape, rows, influences = estimates.tape, estimates.rows, influences_of(estimates)
        assert rows.clusters
        parts = *self.ways, rows.clusters
        edges = np.cumsum([0, *map(len, parts)])
        sums = tape.columns(len(influences), edges[-1])
        for clusters, first, end in zip(parts, edges, edges[1:], strict=False):
            sums_by(tape, influences, clusters, sums[:, first:end])
        first_way, second_way, cells = (
            fill(self.factor, G=_count(estimates, clusters), n=rows.count, p=constant(estimates.p))
            for clusters in parts
        )
        factors, weights = Program(tape, 1).numbers([first_way, second_way, -cells]), tape.columns(edges[-1])
        tape.call(take, factors, np.repeat([0, 1, 2], np.diff(edges)), weights)
        return Pairs.weighted(tape, sums, column_in(weights))

    def goes_with_t(self, setting: Setting) -> bool:
        return True

    def df(self, estimates: Estimates) -> Node:
        return apply("min", *(_count(estimates, clusters) for clusters in self.ways)) - 1


def _count(estimates: Estimates, clusters: Clusters) -> Node:
    """Of those that have a row."""
    if (present := estimates.rows.multiplicities) is None:
        return constant(len(clusters))

    def build() -> Node:
        (sizes,) = sums_by(estimates.tape, present[None], clusters)
        return number_in(number(estimates.tape, total_over_rows(apply("less", 0, column_in(sizes))), len(clusters)))

    return estimates.once(("cluster count", clusters), build)
