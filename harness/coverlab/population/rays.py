"""Expressions followed out into the tails of their draws, along straight lines in the normal scores.

A heavy tail nearly always comes from one draw that is far out while the others are ordinary, so each draw has rays of
its own, from several ordinary starts. A few more rays move all the draws together.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import special

from coverlab.expressions.graph import Node
from coverlab.population.cells import Cells, Intervals, Outcomes, cells_of
from coverlab.population.scores import Sources, at_score, is_discrete

_DIAGONALS = 8
_EVALUATIONS = 3000  # draws times their own rays times starts


def _starts(cells: Sequence[Cells | None], count: int, generator: np.random.Generator) -> np.ndarray:
    """[draw, start]. They visit rare outcomes too, since a heavy tail may belong to one of those."""
    starts = generator.standard_normal((len(cells), count))
    for k, of_draw in enumerate(cells):
        if isinstance(of_draw, Outcomes) and len(of_draw) <= 8:
            middles = special.ndtri(np.minimum(np.cumsum(of_draw.masses) - of_draw.masses / 2, 1 - 1e-16))
            starts[k] = generator.permutation(np.resize(middles, count))
        elif isinstance(of_draw, Intervals) and of_draw.only_compared:
            starts[k] *= 3
    return starts


def _directions(draws: int, generator: np.random.Generator) -> np.ndarray:
    """Unit vectors [draw, ray]: each axis up, each axis down, then some diagonals and their opposites.

    The diagonals are slightly askew, so that none runs along a pole such as that of log(abs(x - z)).
    """
    signs = generator.choice([-1.0, 1.0], (draws, _DIAGONALS if draws > 1 else 0))
    signs[:, :1] = 1
    askew = 1 + 0.01 * np.sqrt(np.arange(draws) / max(1, draws))[:, None]
    diagonals = signs * askew / np.linalg.norm(askew)
    return np.hstack([np.eye(draws), -np.eye(draws), diagonals, -diagonals])


class Rays:
    """Ray r leaves start s along `directions` [draw, r]. The first 2 d rays are the draws' own: up, then down.

    `means` gives the value of each mean() over a replicate's rows, by scrambling.
    """

    def __init__(self, nodes: Sequence[Node], n: int, means: Mapping[Node, np.ndarray]) -> None:
        self.sources, self._means = Sources.of(nodes), means
        draws, cells, generator = self.sources.draws, cells_of(tuple(nodes)), np.random.default_rng(0)
        has_strata = any(map(is_discrete, draws)) or bool(cells) or bool(self.sources.fixed)
        count = int(np.clip(_EVALUATIONS // max(1, len(draws)) ** 2, 2, 32 if has_strata else 4))
        self.starts = _starts([cells.get(draw) for draw in draws], count, generator)
        """Scores [draw, start]."""
        self.rows = generator.integers(n, size=count)
        """The fixed row of each start."""
        self.directions = _directions(len(draws), generator)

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
    radii = np.array([0.0, 2.0, 6.0])
    with np.errstate(all="ignore"):
        for value in rays.values(nodes, radii):
            centre, *out = np.broadcast_to(value, (*rays.shape(radii), 1))[:, : 2 * d, :, 0]
            near, far = (np.nan_to_num(abs(v - centre)).reshape(2, d, -1).max((0, 2)) for v in out)
            heavy |= far > 12 * near  # a square grows nine times
    return [draw for draw, is_heavy in zip(rays.sources.draws, heavy, strict=True) if is_heavy]
