"""What columns span, however they are written: on a table's rows, or on points of the population.

A column lies in a span if its residual is no more than the rounding of the terms that cancel in it. That is the test by
which a fit calls columns collinear, so neither their scales nor a variable's distance from zero matters.
"""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from coverlab.data.process import Process
from coverlab.expressions.graph import Node, evaluate, walk
from coverlab.population.marginals import Population
from coverlab.population.points import Points
from coverlab.population.scores import can_be_integrated, has_a_sample_mean

_ROUNDING = 1e-13
_POINTS = 8192


class Span:
    """Of vectors [dimension, p] of length 1 or 0. It rests on those that add something to the ones before them."""

    def __init__(self, vectors: np.ndarray) -> None:
        dimension, p = vectors.shape
        self.dimension = 0
        self._axes = np.zeros((dimension, p))
        """Orthonormal, in its first `dimension` columns."""
        self._mix = np.zeros((p, p))
        """The axes are the vectors times this."""
        for j in range(p):
            coefficients, residual = self._regress(vectors[:, j : j + 1])
            if (length := np.linalg.norm(residual)) > _rounding(coefficients)[0]:
                coefficients[j] = -1
                self._axes[:, self.dimension] = residual[:, 0] / length
                self._mix[:, self.dimension] = -coefficients[:, 0] / length
                self.dimension += 1

    def _regress(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gram-Schmidt, twice over so that the residual is orthogonal to the last digit."""
        axes = self._axes[:, : self.dimension]
        along = axes.T @ wanted
        residual = wanted - axes @ along
        correction = axes.T @ residual
        return self._mix[:, : self.dimension] @ (along + correction), residual - axes @ correction

    def residuals(self, wanted: np.ndarray) -> np.ndarray:
        return self._regress(wanted)[1]

    def holds(self, wanted: np.ndarray) -> np.ndarray:
        """Whether each of the vectors [dimension, m] lies in it."""
        coefficients, residual = self._regress(wanted)
        return np.linalg.norm(residual, axis=0) <= _rounding(coefficients)

    def express(self, wanted: np.ndarray) -> np.ndarray:
        """Coefficients [p, m] for vectors that lie in it; exactly 0 for a vector that they can do without.

        Leaving out vector j would leave a residual of |b_j| / sqrt(inv(X'X)_jj).
        """
        coefficients = self._regress(wanted)[0]
        noise = np.outer(np.linalg.norm(self._mix, axis=1), _rounding(coefficients))
        needed = abs(coefficients) > noise
        return np.where(needed, coefficients, 0.0)


def _rounding(coefficients: np.ndarray) -> np.ndarray:
    return _ROUNDING * np.sqrt(1 + np.square(coefficients).sum(0))


class Space:
    """Columns, then offsets, as unit `vectors` [dimension, position] with the same linear relations as they have.

    An offset has a further coordinate that no column has. So it can only cancel against another offset, and one model
    holds another just when its columns and offset span the other's.
    """

    def __init__(
        self, process: Process, columns: Sequence[Node], offsets: Sequence[Node] = (), replicate: int = 0
    ) -> None:
        """A mean() over a replicate's rows takes an arbitrary value, which differs with `replicate`."""
        nodes = [*columns, *offsets]
        self._values = _values(process, nodes, replicate)
        typical = np.array([_typical_size(column) for column in self._values.T])
        rows = self._values / typical
        # Every point counts alike, so that the far ones of a heavy tail do not drown the rest.
        rows /= np.maximum(abs(rows).max(1, keepdims=True), 1)
        is_offset = np.arange(len(nodes)) >= len(columns)
        largest_offset = typical[is_offset & self._values.any(0)].max(initial=0) or 1.0
        mark = np.where(is_offset, largest_offset / typical, 0)
        root = np.linalg.qr(np.vstack([rows, mark, *self._unseen(nodes)]), mode="r")
        lengths = np.linalg.norm(root, axis=0)
        lengths[lengths == 0] = 1
        self.vectors, self._scales = root / lengths, typical * lengths

    def _unseen(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """A random column that no point saw change marks a rare event, and gets a point of its own."""
        flat = (self._values == self._values[:1]).all(0)
        rare = dict.fromkeys(node for node, is_flat in zip(nodes, flat, strict=True) if is_flat and node.random)
        return [np.array([node is event for node in nodes], float) for event in rare]

    def span(self, positions: Iterable[int]) -> Span:
        return Span(self.vectors[:, list(positions)])

    def holds(self, span: Span, positions: Iterable[int]) -> np.ndarray:
        return span.holds(self.vectors[:, list(positions)])

    def express(self, wanted: Sequence[int], basis: Sequence[int]) -> np.ndarray:
        """A [basis, wanted] such that the wanted columns are the basis times A."""
        targets = self.vectors[:, list(wanted)]
        coefficients = self.span(basis).express(targets)
        for j, column in enumerate(coefficients.T):  # again, without the rounding that the needless columns brought
            needed = np.flatnonzero(column).tolist()
            column[needed] = self.span(basis[k] for k in needed).express(targets[:, j : j + 1])[:, 0]
        return coefficients * self._scales[list(wanted)] / self._scales[list(basis), None]

    @cached_property
    def entangled(self) -> frozenset[int]:
        """The positions in some linear relation. Any other column is in a span only by being one of its columns."""
        everything = range(self.vectors.shape[1])
        coefficients = self.span(everything).express(self.vectors)
        dependent = np.diag(coefficients) == 0
        return frozenset(np.flatnonzero(dependent | coefficients[:, dependent].any(1)).tolist())

    def saturates(self, positions: Sequence[int]) -> bool:
        """Whether the columns give each of their distinct rows a mean of its own."""
        return len(np.unique(self._values[:, list(positions)], axis=0)) == self.span(positions).dimension


def _typical_size(column: np.ndarray) -> float:
    sizes = abs(column[column != 0])
    return float(np.median(sizes)) if len(sizes) else 1.0


def _values(process: Process, nodes: Sequence[Node], replicate: int) -> np.ndarray:
    """[point, node], at the points where all of them are finite."""
    if not any(node.random for node in nodes):
        values = evaluate(nodes)
    elif process.generator:
        values = evaluate(nodes, _arbitrary_inputs(nodes))
    elif not can_be_integrated(nodes):  # the rows of many replicates, so a relation must hold in each
        values = [column[:, 0] for column in Population(process).sample(nodes, _POINTS)[0]]
    else:
        points = Points(process, nodes, max(_POINTS // 2, 8 * len(nodes)))
        if has_a_sample_mean(nodes):  # a relation that needs its population value holds in no replicate
            points.weights = points.weights * np.random.default_rng(replicate).lognormal(0, 2, (points.size, 1))
        # One scrambling, since each has its own value of a mean().
        values = [np.broadcast_to(v, points.weights.shape)[points.weights[:, 0] > 0, 0] for v in points.values(nodes)]
    columns = np.array(np.broadcast_arrays(*map(np.atleast_1d, values)), float)
    return columns.compress(np.isfinite(columns).all(0), axis=1).T  # with each column in one piece, all is quicker


def _arbitrary_inputs(nodes: Sequence[Node]) -> dict[Node, np.ndarray]:
    """A generator's population is unknown, so its columns are compared as functions, at values for each variable."""
    rng, parts = np.random.default_rng(0), walk(nodes)
    variables = [part for part in parts if part.op == "input"]
    uses = {node: set(walk([node])).intersection(variables) for node in nodes}
    inputs = {}
    for variable in variables:
        trials = _trial_values([node for node in nodes if variable in uses[node]], rng)
        for values in evaluate([node for node in nodes if uses[node] == {variable}], {variable: trials}):
            trials = np.where(np.isfinite(values), trials, np.nan)
        allowed = trials[np.isfinite(trials)]
        inputs[variable] = rng.choice(allowed if len(allowed) else trials, _POINTS)
    return inputs


def _trial_values(nodes: Sequence[Node], rng: np.random.Generator) -> np.ndarray:
    """The levels, knots and thresholds that the nodes mention, values between and around them, and some of any size."""
    landmarks = {
        arg.value
        for part in walk(nodes)
        if part.op in ("equal", "less", "less_equal", "min", "max", "subtract")
        for arg in part.args
        if arg.op == "constant" and np.isfinite(arg.value)
    }
    marks = sorted(landmarks or {0.0})
    margin = (marks[-1] - marks[0]) or 1.0
    edges = [marks[0] - margin, *marks, marks[-1] + margin]
    each = max(16, _POINTS // len(edges))
    between = [rng.uniform(low, high, each) for low, high in itertools.pairwise(edges)]
    anywhere = rng.choice([-1, 1], _POINTS // 4) * 10 ** rng.uniform(-3, 6, _POINTS // 4)
    return np.concatenate([np.repeat(marks, each // 4), *between, anywhere])
