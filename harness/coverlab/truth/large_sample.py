"""The independent route to a truth: the study's own samplers and estimator, on samples much larger than its own."""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
import psutil

from coverlab import threads
from coverlab.data.clusters import Clusters
from coverlab.data.process import Process
from coverlab.data.sample import Batch, Sample
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import Node, rewrite
from coverlab.population.scores import Sources
from coverlab.truth.enlarging import rearranged
from coverlab_kernels.runtime.tape import WIDTH, Tape

SAMPLES = 16
_TILE_BYTES = 2**28
_WORTH_A_THREAD = 1e7  # nanoseconds. Each records a tape of its own


@dataclass(frozen=True)
class LargeSamples:
    rows: int
    estimates: np.ndarray
    """[target, sample], NaN where there is none. The properties are [target]."""

    @property
    def all_rows(self) -> int:
        return self.rows * self.estimates.shape[1]

    @property
    def count(self) -> np.ndarray:
        """Of the samples that have an estimate."""
        return np.isfinite(self.estimates).sum(1)

    @property
    def mean(self) -> np.ndarray:
        """Where they pile up at a bound, which biases their average, it is estimated by their median."""
        median, _ = self._at_a_bound
        return np.where(np.isnan(median), self._average, median)

    @property
    def _average(self) -> np.ndarray:
        return np.nansum(self.estimates, axis=1) / self.count

    @property
    def _at_a_bound(self) -> np.ndarray:
        """[2, target]."""
        return np.array([_median_at_a_bound(one[np.isfinite(one)]) for one in self.estimates]).reshape(-1, 2).T

    @property
    def row_sd(self) -> np.ndarray:
        """The estimates' standard deviation, scaled to one row."""
        deviations = np.nan_to_num(self.estimates - self._average[:, None])
        return np.hypot.reduce(deviations, axis=1) * np.sqrt(self.rows / (self.count - 1))

    @property
    def error(self) -> np.ndarray:
        """Of their mean."""
        _, of_median = self._at_a_bound
        return np.where(np.isnan(of_median), self.row_sd / np.sqrt(self.rows * self.count), of_median)

    @property
    def range(self) -> np.ndarray:
        """From the first decile to the last, which is 2.563 standard deviations of a normal."""
        return np.ptp(np.nanquantile(self.estimates, [0.1, 0.9], axis=1), axis=0)

    def surround(self, values: np.ndarray, slack: np.ndarray | float = 0.0) -> np.ndarray:
        """Whether there are estimates on both sides of the values."""
        lowest, highest = np.fmin.reduce(self.estimates, axis=1), np.fmax.reduce(self.estimates, axis=1)
        return (lowest - slack <= values) & (values <= highest + slack)


def _median_at_a_bound(estimates: np.ndarray) -> tuple[float, float]:
    """With its error. NaN unless the estimates tie only at their least or greatest value, as a variance's do at 0.

    It is that bound if the median's confidence interval, of three errors either way, reaches it.
    """
    values, counts = np.unique(estimates, return_counts=True)
    tied = values[counts > 1]
    if len(values) < 6 or len(tied) != 1 or counts.max() < 3 or values[0] < tied[0] < values[-1]:
        return np.nan, np.nan
    reach = min(1.5 / np.sqrt(len(estimates)), 0.5)
    low, median, high = np.quantile(estimates, [0.5 - reach, 0.5, 0.5 + reach])
    centre = tied[0] if tied[0] in (low, high) else median
    return centre, max(high - centre, centre - low) / 3


def doubles_a_row(estimator: Estimator) -> int:
    """About the memory that drawing and estimating take."""
    return 2 * len(estimator.variables) + len(Sources.of(estimator.variables).draws) + 8


def nanoseconds_a_row(estimator: Estimator) -> float:
    return estimator.work + len(Sources.of(estimator.variables).draws)


def large_samples(estimator: Estimator, process: Process, rows: int, count: int) -> LargeSamples:
    """`count` samples of about so many rows.

    The design is repeated to that size, with more clusters. The stream is the same for every study, so that the truth
    does not depend on the seed. A sample that would take much memory is drawn in pieces, whose estimates are averaged.
    """
    has_fixed_rows = bool(Sources.of(estimator.variables).fixed)
    pieces = math.ceil(8 * rows * doubles_a_row(estimator) / _TILE_BYTES)
    pieces = min(pieces, -(-rows // _least_rows(process, has_fixed_rows)))
    large, enlarge = _enlarged(process, rows // pieces, has_fixed_rows)
    on_large, lane_bytes = estimator.on(enlarge(estimator.variables)), 8 * large.n * doubles_a_row(estimator)
    width = WIDTH if WIDTH * lane_bytes <= _TILE_BYTES else 1

    @np.errstate(all="ignore")
    def estimates_of(share: slice) -> np.ndarray:
        own = range(count * pieces)[share]
        sample = Sample(large, Tape(width), -(-len(own) // width))
        estimates = sample.collect(on_large.estimate(sample.frame).values[None])
        sample.play(sample.finish(), batch := Batch(own.start, len(own)))
        return estimates(batch)[0]

    most = min(threads.allowed(), int(count * rows * nanoseconds_a_row(estimator) / _WORTH_A_THREAD))
    if most > 1:
        most = min(most, psutil.virtual_memory().available // (4 * width * lane_bytes))
    estimates = np.concatenate(threads.shared_out(estimates_of, count * pieces, width, most), axis=1)
    return LargeSamples(large.n * pieces, estimates.reshape(-1, count, pieces).mean(2))


def _least_rows(process: Process, has_fixed_rows: bool) -> int:
    """That hold the whole design."""
    if has_fixed_rows:
        return process.n
    return min(process.n, sum(process.clusters.pattern)) if process.clusters else 1


def _enlarged(process: Process, rows: int, has_fixed_rows: bool) -> tuple[Process, Callable[[list[Node]], list[Node]]]:
    """A process of about so many rows, and what its expressions become."""
    clusters, key = process.clusters, ("large sample", rows)
    if not (clusters or has_fixed_rows):
        return Process(rows, {}, key=key), lambda nodes: nodes
    least = _least_rows(process, has_fixed_rows)
    if clusters and (fewer := least * -(-rows // least)) < process.n:
        first = Clusters(clusters.pattern, fewer)
        return Process(fewer, {}, first, key), lambda nodes: rearranged(nodes, np.arange(fewer), first)
    times = -(-rows // process.n)
    if times == 1:
        return Process(process.n, {}, clusters, key), lambda nodes: nodes
    order = np.tile(np.arange(process.n), times)
    if clusters:
        clusters = Clusters(tuple(np.diff(clusters.starts).tolist()), len(order))

    return Process(len(order), {}, clusters, key), lambda nodes: rearranged(nodes, order, clusters)


def with_copies(
    estimator: Estimator, process: Process, copies: int, fresh: Container[Node]
) -> tuple[Estimator, Process]:
    """With so many copies of each row in its group. They share all their draws but the `fresh` ones."""
    order = np.repeat(np.arange(process.n), copies)
    of_a_row, clusters = Clusters((copies,), len(order)), process.clusters
    if clusters:
        clusters = Clusters(tuple(copies * size for size in clusters.pattern), len(order))
    nodes = rearranged(estimator.variables, order, clusters)
    shared = {draw.value for draw in Sources.of(estimator.variables).draws if draw not in fresh}

    def once_for_a_row(node: Node) -> Node:
        is_shared = node.op in ("draw", "table_row") and node.value in shared
        return Node("per_cluster", (node,), of_a_row) if is_shared else node

    return estimator.on(rewrite(nodes, once_for_a_row)), Process(len(order), {}, clusters)
