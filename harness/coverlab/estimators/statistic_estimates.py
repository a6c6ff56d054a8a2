"""Statistics of a frame, with their influences, and quick ways to their jackknife and bootstrap."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.frame import Frame
from coverlab.estimators.cancellation import clear_influences, size_of_parts, with_exact_ties
from coverlab.estimators.estimates import (
    ULPS,
    Bread,
    Estimates,
    Influences,
    Leverages,
    Rounding,
    Within,
    finite,
    one_for_each,
)
from coverlab.estimators.summaries import COUNT, Centre, Quantile, Summaries, centred
from coverlab.expressions.across_rows import sort_columns, total_at
from coverlab.expressions.graph import Node, apply, constant, substitute, table, total_over_rows
from coverlab.expressions.program import Program, column_in, number_in
from coverlab_kernels.numerics import sorting
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import design, intervals, resampling


class SharedColumns:
    """A frame's columns, centred and sorted: what its resamples share."""

    def __init__(self, frame: Frame, nodes: Sequence[Node], summaries: Summaries) -> None:
        self.summaries, self.tape, self.n = summaries, frame.tape, frame.rows.n
        self.raw = frame.columns(nodes)
        centres, self.centred = self.tape.values(len(nodes)), self.tape.columns(len(nodes), self.n)
        self.status = self.tape.values(1)
        self.tape.call(
            design.remove_means,
            columns=self.raw,
            multiplicities=frame.rows.multiplicities,
            means=centres,
            out=self.centred,
            status=self.status,
        )
        self.ordered = {x: sort_columns(self.tape, self.raw[x : x + 1])[0][0] for x in summaries.quantiles}
        self.inputs = {Centre(x).node: centres[x : x + 1] for x in range(len(nodes))}
        self.inputs |= {centred(x): column for x, column in enumerate(self.centred)}

    @cached_property
    def ranks(self) -> dict[int, Tile]:
        ranks = {x: self.tape.columns(self.n) for x in self.ordered}
        for x, column in ranks.items():
            self.tape.call(sorting.ranks, self.raw[x], self.ordered[x], column)
        return ranks

    def order_statistic(self, x: int, k: int) -> Node:
        return number_in(self.ordered[x], k)

    def quantiles(self, n: int, order_statistic: Callable[[int, int], Node]) -> dict[Node, Node]:
        """R's default quantiles of n values, of which order_statistic(column, k) is the k-th."""
        values = {}
        for x, quantiles in self.summaries.quantiles.items():
            for quantile in quantiles:
                k, share = divmod((n - 1) * quantile.p, 1)
                low, high = order_statistic(x, int(k)), order_statistic(x, min(int(k) + 1, n - 1))
                values[quantile.node] = low + share * (high - low)
        return values


class StatisticEstimates(Estimates):
    p = 1

    def __init__(self, frame: Frame, columns: SharedColumns) -> None:
        super().__init__(frame)
        self.columns, self.summaries = columns, columns.summaries
        self.can_tie = bool(self.summaries.quantiles)
        self._meaning = {node: total_over_rows(one.term) for node, one in self.summaries.sums.items()}
        self._meaning = dict(zip(self._meaning, self.rows.restrict(self._meaning.values()), strict=True))
        self._meaning |= {COUNT: self.rows.count_as_a_sum} | self._quantiles()
        self._program = Program(self.tape, self.n, columns.inputs)
        pairs = zip(self.summaries.targets, self.summaries.may_cancel, strict=True)
        self._targets = [with_exact_ties(target, self.n) if may_cancel else target for target, may_cancel in pairs]
        self.values = self._program.numbers(substitute(self._targets, self._meaning))
        self.status = self.tape.values(len(self.values))
        self.tape.call(
            intervals.flag_estimates, estimates=self.values, fit_status=columns.status, blocked=None, status=self.status
        )

    def _quantiles(self) -> dict[Node, Node]:
        tape, columns, values = self.tape, self.columns, dict[Node, Node]()
        if not self.summaries.quantiles or (weights := self.rows.multiplicities) is None:
            return columns.quantiles(self.n, columns.order_statistic)
        for x, quantiles in self.summaries.quantiles.items():
            out, p = tape.values(len(quantiles)), _probabilities(quantiles)
            tape.call(
                resampling.reweighted_quantiles,
                weights=weights,
                ordered=columns.ordered[x],
                ranks=columns.ranks[x],
                probabilities=p,
                out=out,
            )
            values |= {quantile.node: number_in(out, k) for k, quantile in enumerate(quantiles)}
        return values

    def on(self, resample: Frame) -> "StatisticEstimates":
        return StatisticEstimates(resample, self.columns)

    def influences(self, bread: Bread) -> list[Influences]:
        return self._influences

    @cached_property
    def _influences(self) -> list[Influences]:
        """Each target has a column to itself."""
        nodes = substitute(self.summaries.influences, self._meaning)
        columns = self._program.columns([apply("where", self.rows.mask, node, 0) for node in nodes])
        for column, target, may_cancel in zip(columns, self.summaries.targets, self.summaries.may_cancel, strict=True):
            if may_cancel:
                size = self._program.numbers(substitute([size_of_parts(target)], self._meaning))
                clear_influences(self.tape, column, size)
        return one_for_each(self.tape, columns)

    @property
    def leverages(self) -> Leverages:
        """Those of a mean."""
        h = 1 / self.rows.count
        return Leverages(h, h, h, self.tape.values(1), self.tape)

    def rounding(self, refits: int = 0) -> Rounding:
        if self.can_tie:
            return self.no_rounding()
        return Rounding(self.once("noise", self.share_of_the_row_errors), ULPS * max(refits, 1) ** 0.5)

    def _deletions(self, clusters: Clusters | None) -> Tile:
        if clusters or not self.rows.plain:
            return super()._deletions(clusters)
        columns = self.columns

        def among_the_others(x: int, k: int) -> Node:
            kth, following = columns.order_statistic(x, k), columns.order_statistic(x, k + 1)
            return apply("where", apply("less_equal", column_in(columns.raw[x]), kth), following, kth)

        without = {node: self._meaning[node] - one.term for node, one in self.summaries.sums.items()}
        without |= columns.quantiles(self.n - 1, among_the_others) | {COUNT: constant(self.n - 1)}
        changes = self._program.columns(substitute(self.summaries.targets, without))
        self.tape.call(resampling.centre, changes, self.values)
        return changes

    def resampled_pairs(self, stream: Callable[[], Tile], count: int, within: Within | None = None) -> Tile | None:
        if not self.rows.plain:
            return None
        tape, columns, summaries = within.tape if within else self.tape, self.columns, self.summaries
        drawn = {COUNT: constant(self.n)}
        if summaries.sums:
            sums = tape.columns(len(summaries.sums), count)
            pairs = np.array([(one.column, -1 if one.other is None else one.other) for one in summaries.sums.values()])
            tape.call(
                resampling.resampled_sums,
                stream=stream(),
                columns=_rows_of(columns.centred, within),
                pairs=pairs,
                out=sums,
            )
            drawn |= dict(zip(summaries.sums, map(column_in, sums), strict=True))
        for x, quantiles in summaries.quantiles.items():
            out, p = tape.columns(len(quantiles), count), _probabilities(quantiles)
            tape.call(
                resampling.resampled_quantiles,
                stream=stream(),
                ordered=columns.ordered[x],
                ranks=_rows_of(columns.ranks[x][None], within)[0],
                probabilities=p,
                out=out,
            )
            drawn |= {quantile.node: column_in(column) for quantile, column in zip(quantiles, out, strict=True)}
        return Program(tape, count, columns.inputs).columns(list(map(finite, substitute(self._targets, drawn))))


def _rows_of(columns: Tile, within: Within | None) -> Tile:
    if within is None:
        return columns
    n = columns.shape[1]
    taken = [total_at(column_in(column), table(np.arange(n)), column_in(within.rows), n) for column in columns]
    return Program(within.tape, n).columns(taken)


def _probabilities(quantiles: Sequence[Quantile]) -> np.ndarray:
    return np.array([quantile.p for quantile in quantiles])
