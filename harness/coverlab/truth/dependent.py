"""What a limit needs where lag() or per() makes rows depend on one another.

A series grows longer, and has a limit only if it is stationary. A panel grows by clusters of the same length, which
are independent. Each repeat of the design has new levels of a per(). A series that fixed columns drive starts again in
each repeat, since the end of a trend is no past for its beginning.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.clusters import Clusters
from coverlab.data.lags import series_of
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.expressions.graph import ONE, Node, evaluate, fixed_columns, rewrite, substitute, table, walk
from coverlab.expressions.series import Levels, has_lags
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.theory import NoTruthError
from coverlab_kernels.runtime.tape import Tape

_EARLY, _LATE = slice(64, 128), slice(2**14, 2**15, 64)
"""Rows. A random walk is 16 times as spread out in the late ones."""
_TILES = 4
_SHORTEST_BATCH, _FEWEST_BATCHES = 8, 8


def _parts(nodes: Iterable[Node], *ops: str) -> list[Node]:
    return [node for node in walk(nodes, lambda node: not node.random) if node.op in ops and node.random]


def is_one_series(nodes: Iterable[Node], process: Process) -> bool:
    return process.clusters is None and bool(_parts(nodes, "lag", "recursion"))


def crossed_levels(nodes: Iterable[Node]) -> list[np.ndarray]:
    """For each per(), its rows' labels."""
    return [levels.first_rows for levels in dict.fromkeys(node.value for node in _parts(nodes, "per"))]


def is_driven_by_fixed_columns(nodes: Iterable[Node]) -> bool:
    return bool(fixed_columns(_parts(nodes, "lag", "recursion")))


def laid_out(nodes: Sequence[Node], n: int, runs: Clusters | None) -> list[Node]:
    """With the levels of n rows, and lags that start again in each of the `runs`. Fixed columns must be in place."""
    rows = np.arange(n)

    def rule(node: Node) -> Node:
        if node.op == "per":
            first_rows = node.value.first_rows
            in_design = rows % len(first_rows)
            return Node("per", node.args, Levels.of(first_rows[in_design] + rows - in_design))
        if node.op in ("lag", "recursion"):
            series = series_of(n, runs, node.value.series.burn_in)
            return Node(node.op, node.args, replace(node.value, series=series))
        return node

    return rewrite(nodes, rule)


def past_their_starts(nodes: Sequence[Node], burn_in: int) -> list[Node]:
    """With that burn-in for each lag of the data that has a start. A few rows far from the rest would move a limit."""

    def rule(node: Node) -> Node:
        if node.op not in ("lag", "recursion") or not node.random or node.estimated:
            return node
        if node.op == "recursion":
            reach = max(step.value for step in node.value.steps if step.op == "lag")
        elif has_lags(node) is ONE:
            reach = node.value.rows
        else:
            return node
        return _with_burn_in(node, burn_in) if reach <= burn_in else node

    return rewrite(nodes, rule)


def check_stationary(nodes: Sequence[Node], process: Process) -> None:
    """Refuse a series whose typical late value is further from its centre than any early value is from theirs.

    Fixed columns are drawn from the design's rows at random, so that only the recursion can make the series grow.
    """
    recursions = _parts(nodes, "recursion")
    if not recursions or process.clusters:
        return
    long = Process(_LATE.stop, {}, key=("stationary",))
    order, fixed = np.random.default_rng(0).integers(process.n, size=long.n), fixed_columns(recursions)
    columns = {node: table(values[order]) for node, values in zip(fixed, evaluate(fixed), strict=True)}
    recursions = rewrite(laid_out(substitute(recursions, columns), long.n, None), _without_burn_in)
    for recursion in recursions:
        sample = Sample(long, Tape(SCRAMBLINGS), _TILES, fuses=False)
        collected = sample.collect(sample.columns([recursion]))
        sample.play(sample.finish(), batch := Batch(0, _TILES * SCRAMBLINGS))
        early, late = (collected(batch)[0, rows] for rows in (_EARLY, _LATE))
        with np.errstate(all="ignore"):
            settles = np.median(abs(late - np.median(late))) <= np.max(abs(early - np.median(early)))
        if not settles:
            raise NoTruthError("a series in 'data' is not stationary, as a random walk is not, so there is no limit")


def _without_burn_in(node: Node) -> Node:
    return _with_burn_in(node, 0) if node.op in ("lag", "recursion") else node


def _with_burn_in(node: Node, rows: int) -> Node:
    return Node(node.op, node.args, replace(node.value, series=replace(node.value.series, burn_in=rows)))


class LongRunVariance:
    """Of a series of influences: the sum of all their autocovariances, from the sums of batches of b rows.

    Their mean square V(b) falls short by about a constant over b, which W(b) = 2 V(2 b) - V(b) does not. What is left
    dies away as the autocorrelations do, so b is four times the shortest length whose W agrees with all longer ones.
    """

    def __init__(self, rows: int) -> None:
        self._lengths = _SHORTEST_BATCH * 2 ** np.arange(int(np.log2(rows / _FEWEST_BATCHES / _SHORTEST_BATCH)) + 1)
        self._rows = rows
        self._squares: list[np.ndarray] = []

    def add(self, influences: np.ndarray) -> None:
        """[target, row, scrambling], which add up to 0 in each sample."""
        squares, sums, length = [], influences, 1
        for wanted in self._lengths.tolist():
            step, count = wanted // length, sums.shape[1] // (wanted // length)
            sums, length = sums[:, : count * step].reshape(len(sums), count, step, -1).sum(2), wanted
            squares.append(np.square(sums).mean(1) * self._rows**2 / length / (1 - length / self._rows))
        self._squares.append(np.array(squares))

    @property
    def variance(self) -> np.ndarray:
        """[target, scrambling], scaled to one row. NaN where the dependence outlasts the batches."""
        squares = np.mean(self._squares, axis=0)
        corrected = 2 * squares[1:] - squares[:-1]
        means = corrected.mean(-1)
        # W(b) has the relative variance 10 b / rows, where the influences' sums are normal.
        noise = np.sqrt(10 * self._lengths[:-1] / (self._rows * SCRAMBLINGS * len(self._squares)))[:, None] * abs(means)
        variance = np.full(corrected.shape[1:], np.nan)
        for k in reversed(range(len(means) - 2)):
            agrees = (abs(means[k + 1 :] - means[k]) <= 3 * noise[k + 1 :]).all(0)
            variance[agrees] = corrected[k + 2, agrees]
        return variance
