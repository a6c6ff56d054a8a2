"""Whole replicates as points, for a truth that depends on which rows are seen together.

Each draw in each row has a coordinate of a Sobol sequence, and a replicate is a point of it. Neighbouring rows share a
run of the sequence, so that a group's draws are evenly spread together. Runs are shuffled, which makes them
independent of one another.
"""

import math
from collections.abc import Collection, Sequence

import numpy as np

from coverlab.data.process import Process
from coverlab.expressions.graph import Node
from coverlab.population.scores import Sources, at_score, is_clustered
from coverlab.population.sobol import SCRAMBLINGS, sobol_scores

_COORDINATES = 16  # of a run: more of them are less even in pairs


def in_replicates(
    process: Process, nodes: Sequence[Node], count: int, inner: Collection[Node] = (), copies: int = 1
) -> list[np.ndarray]:
    """Values that broadcast to [copy, row, replicate, scrambling]. Each row has `copies` of the `inner` draws.

    Both counts are powers of two. A mean() takes its population value.
    """
    sources, n = Sources.of(nodes), process.n
    scores: dict[Node, np.ndarray] = {}
    shuffler = np.random.default_rng(0)
    cluster_draws = list(filter(is_clustered, sources.draws))
    # The same rows are taken with the clusters' scores and with their opposites, which cancels a random slope's noise.
    sides = 2 if cluster_draws and count > 1 else 1
    if row_draws := [draw for draw in sources.draws if draw not in inner and not is_clustered(draw)]:
        by_row = _outer_scores(len(row_draws), n, count // sides, shuffler)
        scores.update(zip(row_draws, np.tile(by_row, (sides, 1)), strict=True))
    if process.clusters and cluster_draws:
        by_cluster = _outer_scores(len(cluster_draws), len(process.clusters), count // sides, shuffler)
        by_cluster = np.roll(by_cluster, 1, axis=-1)  # another scrambling's, so that none equals a row's score
        if sides == 2:
            by_cluster = np.concatenate([by_cluster, -by_cluster], axis=2)
        scores.update(zip(cluster_draws, by_cluster[:, process.clusters.labels], strict=True))
    if inner:
        runs = _runs(len(inner), n * count, copies)[:, shuffler.permutation(n * count)]
        scores.update(zip(inner, np.moveaxis(runs.reshape(-1, n, count, copies, SCRAMBLINGS), 3, 1), strict=True))

    return sources.values(
        nodes,
        rows=np.arange(n)[:, None],
        draw=lambda draw, parameters: at_score(draw, scores[draw], parameters),
        mean=lambda node, values: np.reshape(values, (-1, SCRAMBLINGS)).mean(0),
    )


def _runs(coordinates: int, runs: int, length: int) -> np.ndarray:
    """Scores [coordinate, run, point, scrambling]."""
    scores = sobol_scores(coordinates, math.ceil(math.log2(runs * length)))
    return scores[:, : runs * length].reshape(coordinates, runs, length, SCRAMBLINGS)


def _outer_scores(draws: int, units: int, count: int, shuffler: np.random.Generator) -> np.ndarray:
    """Normal scores [draw, unit, replicate, scrambling], where the units are rows or clusters."""
    neighbours = max(1, _COORDINATES // draws)
    runs = -(-units // neighbours)
    order = shuffler.random((1, runs, count, SCRAMBLINGS)).argsort(axis=2)
    scores = np.take_along_axis(_runs(neighbours * draws, runs, count), order, axis=2)
    by_neighbour = scores.reshape(neighbours, draws, runs, count, SCRAMBLINGS)
    return np.moveaxis(by_neighbour, 0, 2).reshape(draws, -1, count, SCRAMBLINGS)[:, :units]
