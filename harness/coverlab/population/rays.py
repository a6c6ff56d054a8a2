"""Expressions followed out into the tails of their draws, along straight lines in the normal scores.

A heavy tail nearly always comes from one draw that is far out while the others are ordinary, so each draw has rays of
its own, from several ordinary starts. A few more rays move all the draws together.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from coverlab.expressions.graph import Node
from coverlab.population.cells import Intervals, Outcomes, cells_of
from coverlab.population.scores import Sources, at_score, is_discrete

_DIAGONALS = 8


class Rays:
    """Ray r leaves start s along `directions` [draw, r]. The first 2 d rays are the draws' own: up, then down.

    `means` gives the value of each mean() over a replicate's rows, by scrambling.
    """

    def __init__(self, nodes: Sequence[Node], n: int, means: Mapping[Node, np.ndarray]) -> None:
        self.sources, self._means = Sources.of(nodes), means
        draws, generator = self.sources.draws, np.random.default_rng(0)
        d = len(draws)
        discrete = any(map(is_discrete, draws))
        cells = cells_of(nodes, draws)
        count = int(np.clip(3000 // max(1, d) ** 2, 2, 32 if discrete or cells or self.sources.fixed else 4))
        self.starts = generator.standard_normal((d, count))
        """Scores [draw, start]. Starts visit rare outcomes too, since a heavy tail may belong to one of those."""
        for k, draw in enumerate(draws):
            listed = cells.get(draw)
            if isinstance(listed, Outcomes) and len(listed) <= 8:
                middles = special.ndtri(np.cumsum(listed.masses) - listed.masses / 2)
                self.starts[k] = generator.permutation(np.resize(middles, count))
            elif isinstance(listed, Intervals) and listed.only_compared:
                self.starts[k] *= 3
        self.rows = generator.integers(n, size=count)
        signs = generator.choice([-1.0, 1.0], (d, _DIAGONALS if d > 1 else 0))
        signs[:, :1] = 1
        self.directions = np.hstack([np.eye(d), -np.eye(d), signs / np.sqrt(max(1, d)), -signs / np.sqrt(max(1, d))])

    def shape(self, radii: np.ndarray) -> tuple[int, int, int]:
        """[radius, ray, start]."""
        return len(radii), self.directions.shape[1], len(self.rows)

    def scores(self, k: int, radii: np.ndarray) -> np.ndarray:
        """Of draw k, as [radius, ray, start]."""
        direction = self.directions[k][:, None]
        return np.where(direction == 0, self.starts[k], radii[:, None, None] * direction)

    def values(self, nodes: Sequence[Node], radii: np.ndarray) -> list[np.ndarray]:
        """Each broadcasts to [radius, ray, start, scrambling]."""
        return self.at(nodes, _Lazy(self, radii), self.rows)

    def at(self, nodes: Sequence[Node], scores: "np.ndarray | _Lazy", rows: np.ndarray) -> list[np.ndarray]:
        """At any scores [draw, ...] and fixed rows. The values get a last axis for the scramblings."""
        position = {draw: k for k, draw in enumerate(self.sources.draws)}

        def drawn(draw: Node, parameters: Sequence[np.ndarray]) -> np.ndarray:
            return at_score(draw, scores[position[draw]][..., None], parameters)

        def mean(node: Node, values: np.ndarray) -> np.ndarray:
            return self._means[node] if node in self._means else np.nanmedian(values)

        return self.sources.values(nodes, rows, drawn, mean)


class _Lazy:
    """All the scores at once would take memory in proportion to the square of the number of draws."""

    def __init__(self, rays: Rays, radii: np.ndarray) -> None:
        self.rays, self.radii = rays, radii

    def __getitem__(self, k: int) -> np.ndarray:
        return self.rays.scores(k, self.radii)


def heavy_tailed(nodes: Sequence[Node], n: int) -> list[Node]:
    """The draws in whose far tails some node grows faster than a square of a normal does."""
    rays = Rays(nodes, n, {})
    d, heavy = len(rays.sources.draws), np.zeros(len(rays.sources.draws), bool)
    shape = (3, rays.directions.shape[1], len(rays.rows), 1)
    with np.errstate(all="ignore"):
        for value in rays.values(nodes, np.array([0.0, 2.0, 6.0])):
            centre, *out = np.broadcast_to(value, shape)[:, : 2 * d, :, 0]
            near, far = (np.nan_to_num(abs(v - centre)).reshape(2, d, -1).max((0, 2)) for v in out)
            heavy |= far > 12 * near
    return [draw for draw, is_heavy in zip(rays.sources.draws, heavy, strict=True) if is_heavy]
