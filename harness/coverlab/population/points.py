"""The population behind a process, as weighted points.

Fixed rows and the draws' cells (see `cells`) are listed, and crossed into strata of known probability. What is left of
each draw is the quantile of a normal score, and each stratum takes its own run of scrambled Sobol scores. They are
spread wider than normal and weighted back, so that the integrand dies away at the edges of the cube: heavy tails are
reached, and smooth integrals converge much faster. Eight independent scramblings lie on the last axis, where the fitter
has its lanes, and their spread is the error.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from coverlab.data.process import Process
from coverlab.expressions.graph import Node, evaluate
from coverlab.population.cells import Cells, Intervals, Outcomes, cells_of
from coverlab.population.rays import heavy_tailed
from coverlab.population.scores import REACH, Sources, at_score, is_clustered
from coverlab.population.sobol import SCRAMBLINGS, sobol_scores

_FEW_STRATA, _MANY_STRATA = 64, 2**17
_RARE = 1 / 256
_WIDE = 3.0  # the spread of a heavy-tailed draw, at the points that explore its tails


class Points:
    """About `size` points for the given nodes, and `weights` [point, scrambling] that sum to one.

    With `twins` there is a second, independent set of draws, for rows that share a cluster or a fixed row. `held` gives
    some draws' scores for each of the process's rows, as [row, scrambling].
    """

    def __init__(
        self,
        process: Process,
        nodes: Iterable[Node],
        size: int,
        twins: bool = False,
        held: Mapping[Node, np.ndarray] | None = None,
        reach: float = REACH,
    ) -> None:
        self.process, self.nodes, self._held, self._reach = process, list(nodes), dict(held or {}), reach
        self.sources = Sources.of(self.nodes)
        self.fixed = bool(self.sources.fixed or held)
        self.means: dict[Node, np.ndarray] = {}
        """The value of each mean() over a replicate's rows, once it has been met."""
        draws = [draw for draw in self.sources.draws if draw not in self._held]
        rows = process.n if self.fixed else 1
        self._cells = _worth_listing(cells_of(self.nodes, draws), draws, rows)
        self._axes = {draw: k for k, draw in enumerate(d for d in draws if _needs_a_score(self._cells.get(d)))}
        shape = (rows, *map(len, self._cells.values()))
        strata = math.prod(shape)
        copies = 2 ** max(0, math.ceil(math.log2(size / strata))) if self._axes or twins else 1
        self.size, self.exact = strata * copies, not (self._axes or twins or held)
        self.rows, *chosen = np.unravel_index(np.repeat(np.arange(strata), copies), shape)
        self._chosen = dict(zip(self._cells, chosen, strict=True))
        with np.errstate(all="ignore"):
            self.weights = self._place(strata, copies, twins)
            if copies >= 64:
                self.weights /= np.repeat(self.weights.reshape(-1, copies, SCRAMBLINGS).sum(1), copies, axis=0)
            self._listed: dict[Node, np.ndarray] = {}
            self._masses = np.ones((self.size, 1))
            self._values(list(self._cells), self.rows, ())
            self.weights *= self._masses
            self.weights /= self.weights.sum(0)
        self.means.clear()

    def _place(self, strata: int, copies: int, twins: bool) -> np.ndarray:
        """Set the scores [axis, point, scrambling], and give the weights that make them normal."""
        d, extra = len(self._axes), len(self.sources.draws) if twins else 0
        self._spread = 1 + 2 / max(d, extra, 1.5) / (2 if copies < 64 else 1)
        on_a_line = d == 1 and copies >= 128 and not twins  # there the trapezoid rule converges faster still
        if on_a_line:
            shifts = (np.random.default_rng(0).random(SCRAMBLINGS) + np.arange(SCRAMBLINGS)) / SCRAMBLINGS
            grid = (np.arange(copies)[:, None] + shifts) * (2 * self._reach / copies) - self._reach
            self._z = np.tile(grid, (1, strata, 1))
            return np.exp(-0.5 * self._z[0] ** 2)
        heavy = heavy_tailed(self.nodes, self.process.n) if self._spread < 2 and d > 2 else []
        wide = [self._axes[draw] for draw in heavy if draw in self._axes]
        dimensions = d + extra + bool(wide)
        scores = np.empty((0, self.size, SCRAMBLINGS))
        if dimensions:
            scores = sobol_scores(dimensions, math.ceil(math.log2(self.size)))[:, : self.size]
        self._z, self._twin_z = self._spread * scores[:d], self._spread * scores[d : d + extra]
        density = 1.0
        if wide:
            # With many draws the common spread is slight. So at half the points, one heavy-tailed draw goes far out.
            turn = np.floor((2 * special.ndtr(scores[-1]) - 1) * len(wide))
            for j, k in enumerate(wide):
                self._z[k] = np.where(turn == j, _WIDE * scores[k], self._z[k])
            ratios = (np.exp(0.5 * (self._spread**-2 - _WIDE**-2) * self._z[k] ** 2) for k in wide)
            density = 1 + sum(ratios) * (self._spread / _WIDE / len(wide))
        weights = self._narrowing(self._z) / density
        if self._reach < REACH:
            self._z = np.clip(self._z, -self._reach, self._reach)
        return weights

    def _narrowing(self, z: np.ndarray) -> np.ndarray:
        """The normal density over that of the spread-out scores, up to a constant."""
        return np.exp(-0.5 * (1 - self._spread**-2) * np.einsum("kij,kij->ij", z, z))

    @cached_property
    def farthest(self) -> np.ndarray:
        """The outermost points, whose probability is negligible."""
        distance = abs(self._z).max(0)
        return distance > max(6.0, 0.9 * distance.max())

    def share_beyond(self, terms: np.ndarray, distance: float) -> float:
        """How much of a sum comes from points that many standard deviations out."""
        return 0.0 if self.exact else float(terms[abs(self._z).max(0) > distance].sum() / terms.sum())

    def values(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """Each broadcasts to [point, scrambling]."""
        return self._values(nodes, self.rows, ())

    def twin(self, nodes: Sequence[Node], same_row: bool, same_cluster: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """The nodes with fresh draws, at the same fixed row or another of its cluster; and the pair's weights."""
        rows, clusters, draws = self.rows, self.process.clusters, self.sources.draws
        fresh = [draw for draw in draws if not (same_cluster and is_clustered(draw))]
        if self.fixed and clusters and not same_row:
            first, sizes = clusters.first_rows[rows], np.diff(clusters.starts)[clusters.labels[rows]]
            shift = np.random.default_rng(0).integers(np.maximum(1, sizes - 1))
            rows = first + (rows - first + 1 + shift) % sizes
        weights = self.weights * self._narrowing(self._twin_z[[draws.index(draw) for draw in fresh]])
        return self._values(nodes, rows, fresh), weights / weights.sum(0)

    def _values(self, nodes: Sequence[Node], rows: np.ndarray, fresh: Sequence[Node]) -> list[np.ndarray]:
        fixed, twin_axes = self.sources.fixed, {draw: self.sources.draws.index(draw) for draw in fresh}
        given = {node: column[rows, None] for node, column in zip(fixed, evaluate(fixed), strict=True)}
        given |= {draw: values for draw, values in self._listed.items() if draw not in twin_axes}

        def random_part(node: Node, *args: np.ndarray) -> np.ndarray:
            if node.op == "mean":
                return self.means.setdefault(node, self._mean(args[0]))
            if node.op == "per_cluster":
                return args[0]
            if node in twin_axes:
                return at_score(node, self._twin_z[twin_axes[node]], args)
            if node in self._cells:
                return self._listed[node] if node in self._listed else self._list(node, args)
            return at_score(node, self._held[node][rows] if node in self._held else self._z[self._axes[node]], args)

        return [np.asarray(value) for value in evaluate(nodes, given, random_part)]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weights = self.weights if len(self._listed) == len(self._cells) else self.weights * self._masses
        return np.where(weights > 0, weights * values, 0).sum(0) / weights.sum(0)

    def _list(self, draw: Node, parameters: Sequence[np.ndarray]) -> np.ndarray:
        """The draw's value in each point's cell. The cell's probability goes into the point's."""
        cells, chosen = self._cells[draw], self._chosen[draw][:, None]
        if isinstance(cells, Outcomes):
            value, mass = cells.values[chosen], cells.masses[chosen]
        else:
            value, mass = self._in_interval(draw, cells, chosen, parameters)
        self._listed[draw], self._masses = value, self._masses * mass
        return value

    def _in_interval(
        self, draw: Node, cells: Intervals, chosen: np.ndarray, parameters: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        law = draw.value.distribution
        below_edges = [law.cdf(edge, *parameters) for edge in self._values(cells.edges, self.rows, ())]
        limits = np.sort(np.broadcast_arrays(*map(np.atleast_2d, [0.0, 1.0, *below_edges])), axis=0)
        valid = (limits[0] == 0) & (limits[-1] == 1)
        limits = np.broadcast_to(limits, (len(limits), self.size, limits.shape[-1]))
        below, up_to = (np.take_along_axis(limits, chosen[None] + side, 0)[0] for side in (0, 1))
        mass = up_to - below
        if law.discrete:
            value = chosen.astype(float)
        else:
            # Just inside the cell, so that rounding cannot put the value on the other side of its edge.
            z = self._z[self._axes[draw]] if draw in self._axes else np.zeros(())
            lower = np.maximum(special.ndtr(z), np.where(below > 0, 1e-9, 0))
            upper = np.maximum(special.ndtr(-z), np.where(up_to < 1, 1e-9, 0))
            lower, upper = below + lower * mass, (1 - up_to) + upper * mass
            score = np.copysign(special.ndtri(np.minimum(lower, upper)), lower - upper)
            value = at_score(draw, np.where(mass > 0, score, 0.0), parameters)
        return np.where(valid, value, np.nan), np.where(valid, mass, 1 / len(cells))


def _needs_a_score(cells: Cells | None) -> bool:
    return cells is None or (isinstance(cells, Intervals) and not cells.only_compared)


def _is_easily_missed(draw: Node, cells: Cells) -> bool:
    """Spread-out scores reach a rare value in a tail, but not one in the middle of a draw's range."""
    if isinstance(cells, Outcomes):
        return draw.op == "table_row"
    if any(edge.op != "constant" for edge in cells.edges):
        return len(cells) > 2
    below = draw.value.distribution.cdf(np.sort(evaluate(cells.edges)), *evaluate(draw.args)) if len(cells) > 2 else []
    return bool((np.diff(below) < _RARE).any())


def _worth_listing(cells: dict[Node, Cells], draws: Sequence[Node], rows: int) -> dict[Node, Cells]:
    """All of them if that leaves nothing to integrate; otherwise those that points would miss, then a few more."""
    all_discrete = not any(_needs_a_score(cells.get(draw)) for draw in draws)
    if all_discrete and rows * math.prod(map(len, cells.values())) <= _MANY_STRATA:
        return cells
    with np.errstate(all="ignore"):
        missable = {draw for draw in cells if _is_easily_missed(draw, cells[draw])}
    listed, strata = dict[Node, Cells](), rows
    for draw in sorted(cells, key=lambda draw: draw not in missable):
        if strata == 1 or strata * len(cells[draw]) <= (_MANY_STRATA if draw in missable else _FEW_STRATA):
            listed[draw], strata = cells[draw], strata * len(cells[draw])
    return listed


def without_overflow(sets: list[list[np.ndarray]], weights: np.ndarray) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Far in the tails a value may overflow. If those points have no weight to speak of, a typical one stands in."""
    bad = np.zeros(weights.shape, bool)
    for values in sets:
        for value in values:
            if value.ndim and not (finite := np.isfinite(value)).all():
                bad |= ~finite
    if not bad.any() or (weights * bad).sum() > 1e-9:
        return sets, weights
    typical = np.unravel_index(np.argmax(weights * ~bad), weights.shape)
    return [
        [np.where(bad, np.broadcast_to(v, bad.shape)[typical], v) for v in values] for values in sets
    ], weights * ~bad


def spread_out(terms: np.ndarray, points: Points, settled: bool = False) -> bool:
    """An integral that is finite is not carried by a few points, nor by the farthest ones."""
    if points.exact:
        return bool(np.isfinite(terms.sum()))
    return bool((settled or terms.max() <= 0.04 * terms.sum()) and terms[points.farthest].sum() <= 0.02 * terms.sum())
