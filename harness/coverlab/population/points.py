"""The population behind a process, as weighted points.

Fixed rows and the draws' cells (see `cells`) are listed, and crossed into strata of known probability. What is left of
each draw is the quantile of a normal score, and each stratum takes its own run of scores (see `placement`). Eight
independent scramblings lie on the last axis, where the fitter has its lanes, and their differences give the error.
"""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.data.clusters import Clusters
from coverlab.data.process import Process
from coverlab.expressions.graph import Node, evaluate
from coverlab.population import placement
from coverlab.population.cells import Cells, Intervals, Outcomes, cells_of
from coverlab.population.rays import heavy_tailed
from coverlab.population.scores import REACH, Sources, at_score, is_clustered
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.population.tails import upper_tail

_FEW_STRATA = 64  # as many as are made only to save points
_MANY_STRATA = 2**17  # as many as are made to meet rare cells, or to leave nothing to integrate
_RARE = 1 / 256  # for a cell in the middle of a draw's range
_RARE_IN_A_TAIL = 1e-4


class Partner(Enum):
    """A second row beside each point, for the covariances between rows. Its row-level draws are fresh."""

    REPEAT = auto()
    """The same fixed row, in another replicate."""
    NEIGHBOUR = auto()
    """Another row of the same cluster."""
    STRANGER = auto()
    """That other row in another replicate, so that it does not share the cluster's draws."""


class Pairs(NamedTuple):
    values: list[np.ndarray]
    """At the partners."""
    weights: np.ndarray
    """Of each point with its partner."""


class Points:
    """About `size` points for the given nodes, and `weights` [point, scrambling] that sum to one.

    With `partners` there is a second, independent set of draws. The normal scores go no further out than `reach`.
    """

    def __init__(
        self,
        process: Process,
        nodes: Iterable[Node],
        size: int,
        partners: bool = False,
        reach: float = REACH,
    ) -> None:
        self.process, self.nodes = process, list(nodes)
        self.sources = Sources.of(self.nodes)
        self.fixed = bool(self.sources.fixed)
        self.means: dict[Node, np.ndarray] = {}
        """The value of each mean() over a replicate's rows, once it has been met."""

        # Which draws are listed cell by cell, and which need a score. A draw may be both.
        draws = self.sources.draws
        row_count = process.n if self.fixed else 1
        self._cells = _worth_listing(cells_of(tuple(self.nodes)), draws, row_count)
        scored = [draw for draw in draws if _needs_a_score(self._cells.get(draw))]
        self._axes = {draw: axis for axis, draw in enumerate(scored)}
        self.exact = not (scored or partners)
        """The points are the population itself."""

        # The strata cross the fixed rows with the cells, and have a power of two of points each.
        shape = (row_count, *map(len, self._cells.values()))
        strata = math.prod(shape)
        per_stratum = 2 ** max(0, math.ceil(math.log2(size / strata))) if scored or partners else 1
        self.size = strata * per_stratum
        self.rows, *cell_numbers = np.unravel_index(np.repeat(np.arange(strata), per_stratum), shape)
        self._cell_numbers = dict(zip(self._cells, cell_numbers, strict=True))

        self._listed: dict[Node, np.ndarray] = {}
        """The values of the draws that have cells."""
        self._masses = np.ones((self.size, 1))
        """The probability of each point's cells, among those listed so far."""
        with np.errstate(all="ignore"):
            self._z, self.weights, self._partner_z, self._spread = self._place(per_stratum, partners, reach)
            self._weigh_strata(per_stratum)

    def _place(self, per_stratum: int, partners: bool, reach: float) -> placement.Placement:
        axes = len(self._axes)
        if axes == 1 and per_stratum >= 128 and not partners:
            return placement.on_a_line(self.size // per_stratum, per_stratum, reach)
        partner_axes = len(self.sources.draws) if partners else 0
        spread = placement.spread_for(max(axes, partner_axes), per_stratum)
        heavy, wide = heavy_tailed(self.nodes, self.process.n) if spread < 2 and axes > 2 else [], placement.WIDE
        if reach > REACH:  # any of them may have the slow tail
            heavy, wide = list(self._axes), wide * reach / REACH
        heavy_axes = [self._axes[draw] for draw in heavy if draw in self._axes]
        placed = placement.by_sobol(self.size, axes, partner_axes, spread, heavy_axes, wide)
        return placed._replace(z=np.clip(placed.z, -reach, reach)) if reach != REACH else placed

    def _weigh_strata(self, per_stratum: int) -> None:
        """Multiply the scores' weights by the cells' probabilities, and make them sum to one."""
        if per_stratum >= 64:  # enough for each stratum to be given exactly its probability
            totals = self.weights.reshape(-1, per_stratum, SCRAMBLINGS).sum(1)
            self.weights /= np.repeat(totals, per_stratum, axis=0)
        self.values(list(self._cells))  # this lists each draw, and so gathers `_masses`
        self.weights *= self._masses
        self.weights /= self.weights.sum(0)
        self.means.clear()  # they were taken before the weights were complete

    def seems_finite(self, terms: np.ndarray) -> bool:
        """Of a sum [point, scrambling]. A finite integral is not carried by a few points, nor by the farthest ones."""
        if self.exact:
            return bool(np.isfinite(terms.sum()))
        distance = abs(self._z).max(0)
        farthest = distance > max(6.0, 0.9 * distance.max())
        return bool(terms.max() <= 0.04 * terms.sum() and terms[farthest].sum() <= 0.02 * terms.sum())

    def share_beyond(self, terms: np.ndarray, distance: float) -> float:
        """How much of a sum comes from points that many standard deviations out."""
        return 0.0 if self.exact else float(terms[abs(self._z).max(0) > distance].sum() / terms.sum())

    def values(self, nodes: Sequence[Node], given: Mapping[Node, np.ndarray] | None = None) -> list[np.ndarray]:
        """Each broadcasts to [point, scrambling]. Nodes that are `given` have those values instead of their own."""
        return self._values(nodes, self.rows, (), given or {})

    def subset(self, chosen: np.ndarray) -> "Points":
        """Some of the points, to take `values` at. Those must have been taken at all the points first."""
        part = copy.copy(self)
        part.rows, part.weights, part._z = self.rows[chosen], self.weights[chosen], self._z[:, chosen]
        part._listed = {draw: values[chosen] for draw, values in self._listed.items()}
        return part

    @property
    def neighbours(self) -> np.ndarray | float:
        """How many other rows a point's cluster has. It broadcasts to [point, scrambling]."""
        clusters = self.process.clusters
        if not clusters:
            return 0.0
        return clusters.neighbours[self.rows, None] if self.fixed else clusters.neighbours.mean()

    def pairs(self, nodes: Sequence[Node], partner: Partner) -> Pairs:
        """The nodes at each point's partner of that kind."""
        rows, clusters, draws = self.rows, self.process.clusters, self.sources.draws
        fresh = [draw for draw in draws if not (partner is Partner.NEIGHBOUR and is_clustered(draw))]
        if self.fixed and clusters and partner is not Partner.REPEAT:
            rows = _another_in_the_cluster(rows, clusters)
        z = self._partner_z[[draws.index(draw) for draw in fresh]]
        weights = self.weights * placement.narrowing(z, self._spread)
        return Pairs(self._values(nodes, rows, fresh, {}), weights / weights.sum(0))

    def _values(
        self, nodes: Sequence[Node], rows: np.ndarray, fresh: Sequence[Node], given: Mapping[Node, np.ndarray]
    ) -> list[np.ndarray]:
        """At these fixed rows, and with the partners' scores for the `fresh` draws."""
        partner_axes = {draw: self.sources.draws.index(draw) for draw in fresh}
        listed = {draw: values for draw, values in self._listed.items() if draw not in partner_axes}

        def drawn(draw: Node, parameters: Sequence[np.ndarray]) -> np.ndarray:
            if draw in partner_axes:
                return at_score(draw, self._partner_z[partner_axes[draw]], parameters)
            if draw in self._cells:
                return self._listed[draw] if draw in self._listed else self._list(draw, parameters)
            return at_score(draw, self._z[self._axes[draw]], parameters)

        def mean(node: Node, values: np.ndarray) -> np.ndarray:
            return self.means.setdefault(node, self._mean(values))

        return self.sources.values(nodes, rows, drawn, mean, listed | dict(given))

    def _mean(self, values: np.ndarray) -> np.ndarray:
        weights = self.weights if len(self._listed) == len(self._cells) else self.weights * self._masses
        return np.where(weights > 0, weights * values, 0).sum(0) / weights.sum(0)

    def _list(self, draw: Node, parameters: Sequence[np.ndarray]) -> np.ndarray:
        """The draw's value in each point's cell. The cell's probability goes into the point's."""
        cells, chosen = self._cells[draw], self._cell_numbers[draw][:, None]
        if isinstance(cells, Outcomes):
            value, mass = cells.values[chosen], cells.masses[chosen]
        else:
            value, mass = self._in_interval(draw, cells, chosen, parameters)
        self._listed[draw], self._masses = value, self._masses * mass
        return value

    def _in_interval(
        self, draw: Node, cells: Intervals, chosen: np.ndarray, parameters: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value is the quantile at F(lower edge) + Phi(z) mass, where mass is the cell's probability."""
        law, edges = draw.value.distribution, self.values(cells.edges)
        if cells.solved:  # where an event does not depend on this draw, its edge may be 0 / 0
            edges = [np.where(np.isnan(edge), np.inf, edge) for edge in edges]
        lower_tails = _sorted([0.0, 1.0, *(law.cdf(edge, *parameters) for edge in edges)])
        upper_tails = _sorted([0.0, 1.0, *(upper_tail(law, edge, *parameters) for edge in edges)])[::-1]
        valid = (lower_tails[0] == 0) & (lower_tails[-1] == 1)

        def at_the_edges(tails: np.ndarray) -> list[np.ndarray]:
            tails = np.broadcast_to(tails, (len(tails), self.size, tails.shape[-1]))
            return [np.take_along_axis(tails, chosen[None] + side, 0)[0] for side in (0, 1)]

        (below, up_to), (from_on, above) = at_the_edges(lower_tails), at_the_edges(upper_tails)
        mass = np.where(below < 0.999, up_to - below, from_on - above)
        if law.discrete:
            value = chosen.astype(float)
        else:
            # Just inside the cell, so that rounding cannot put the value on the other side of its edge.
            z = self._z[self._axes[draw]] if draw in self._axes else np.zeros(())
            lower = below + mass * np.maximum(special.ndtr(z), np.where(below > 0, 1e-9, 0))
            upper = above + mass * np.maximum(special.ndtr(-z), np.where(above > 0, 1e-9, 0))
            score = np.copysign(special.ndtri(np.minimum(lower, upper)), lower - upper)
            mass = np.where(np.isinf(score), 0, mass)
            value = at_score(draw, np.where(mass > 0, score, 0.0), parameters)
        return np.where(valid, value, np.nan), np.where(valid, mass, 1 / len(cells))


def _another_in_the_cluster(rows: np.ndarray, clusters: Clusters) -> np.ndarray:
    """One at random for each; a row that is alone has itself."""
    first, others = clusters.first_rows[rows], clusters.neighbours[rows]
    step = 1 + np.random.default_rng(0).integers(np.maximum(1, others))
    return first + (rows - first + step) % (others + 1)


def _sorted(probabilities: Sequence[np.ndarray | float]) -> np.ndarray:
    """[edge, point, scrambling], where the last two may have length 1."""
    return np.sort(np.broadcast_arrays(*map(np.atleast_2d, probabilities)), axis=0)


def _needs_a_score(cells: Cells | None) -> bool:
    return cells is None or (isinstance(cells, Intervals) and not cells.only_compared)


def _is_easily_missed(draw: Node, cells: Cells) -> bool:
    """Spread-out scores reach a fairly rare value in a tail, but not one in the middle of a draw's range."""
    if isinstance(cells, Outcomes):
        return draw.op == "table_row" or (len(cells) == 2 and cells.masses.min() < _RARE_IN_A_TAIL)
    if cells.solved or any(node.op != "constant" for node in (*cells.edges, *draw.args)):
        return cells.solved or len(cells) > 2
    below = draw.value.distribution.cdf(np.sort(evaluate(cells.edges)), *evaluate(draw.args))
    return bool(min(below[0], 1 - below[-1]) < _RARE_IN_A_TAIL or (np.diff(below) < _RARE).any())


def _worth_listing(cells: Mapping[Node, Cells], draws: Sequence[Node], rows: int) -> Mapping[Node, Cells]:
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

    def mended(value: np.ndarray) -> np.ndarray:
        return np.where(bad, np.broadcast_to(value, bad.shape)[typical], value)

    return [[mended(value) for value in values] for values in sets], np.where(bad, 0, weights)
