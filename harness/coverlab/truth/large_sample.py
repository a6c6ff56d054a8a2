"""The independent route to a truth: the study's own samplers and estimator, on samples much larger than its own."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.process import Process
from coverlab.data.sample import Batch, Sample
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import Column, Node, evaluate, rewrite, substitute, walk
from coverlab.population.scores import Sources
from coverlab_kernels.runtime.tape import WIDTH, Tape

SAMPLES = 16
_TILE_BYTES = 2**28


@dataclass(frozen=True)
class LargeSamples:
    rows: int
    estimates: np.ndarray
    """[target, sample], NaN where there is none."""


def doubles_a_row(estimator: Estimator) -> int:
    return 2 * len(estimator.variables) + len(Sources.of(estimator.variables).draws) + 8


def nanoseconds_a_row(estimator: Estimator) -> float:
    return estimator.work + len(Sources.of(estimator.variables).draws)


def large_samples(estimator: Estimator, process: Process, rows: int, count: int) -> LargeSamples:
    """`count` samples of about so many rows.

    The design is repeated to that size, with more clusters. The stream is the same for every study, so that the truth
    does not depend on the seed.
    """
    large, enlarge = _enlarged(process, rows, bool(Sources.of(estimator.variables).fixed))
    tape = Tape(WIDTH if 8 * WIDTH * large.n * doubles_a_row(estimator) <= _TILE_BYTES else 1)
    sample = Sample(large, tape, -(-count // tape.width))
    estimates = sample.collect(estimator.on(enlarge(estimator.variables)).estimate(sample.frame).values[None])
    sample.play(sample.finish(), batch := Batch(0, count))
    return LargeSamples(large.n, estimates(batch)[0].copy())


def _enlarged(process: Process, rows: int, has_fixed_rows: bool) -> tuple[Process, Callable[[list[Node]], list[Node]]]:
    """A process of about so many rows, and what its expressions become."""
    clusters, key = process.clusters, ("large sample", rows)
    if not (clusters or has_fixed_rows):
        return Process(rows, {}, key=key), lambda nodes: nodes
    times = -(-rows // process.n)
    order = np.tile(np.arange(process.n), times)
    if clusters:
        clusters = Clusters(tuple(np.diff(clusters.starts).tolist()), len(order))

    def in_the_new_clusters(node: Node) -> Node:
        return Node("per_cluster", node.args, clusters) if node.op == "per_cluster" else node

    def enlarge(nodes: list[Node]) -> list[Node]:
        return rewrite(with_rows(nodes, order), in_the_new_clusters)

    return Process(len(order), {}, clusters, key), enlarge


def with_rows(nodes: list[Node], order: np.ndarray) -> list[Node]:
    """With each fixed column's rows taken in that order."""
    fixed = [node for node in walk(nodes, lambda node: not node.random) if node.per_row and not node.random]
    columns = [Node("table", (), Column(values[order], shared=False)) for values in evaluate(fixed)]
    return substitute(nodes, dict(zip(fixed, columns, strict=True)))
