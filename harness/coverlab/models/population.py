"""The population behind a process, as weighted points.

Every draw is the quantile of a normal score, and the scores are scrambled Sobol points. They are spread wider than
normal and weighted back, so that the integrand dies away at the edges of the cube: heavy tails are reached, and smooth
integrals converge much faster. Eight independent scramblings lie on the last axis, where the fitter has its lanes, and
their spread is the error. Fixed columns are crossed with the points, each row taking its own run of the sequence,
and so are the outcomes of simple discrete draws.
"""

import math
import os
import uuid
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from coverlab.errors import InputError
from coverlab.experiment.process import Process
from coverlab.expressions.bounds import bounds
from coverlab.expressions.draws import NORMAL
from coverlab.expressions.graph import Node, evaluate, walk
from coverlab_kernels.native import cache_folder
from coverlab_kernels.tape import WIDTH

_REACH = 12.0  # in standard deviations
_SAVED = (
    2**21
)  # point sets up to this many numbers are kept on disk: importing scipy.stats takes longer than a small study


@lru_cache(maxsize=8)
def _scores(dimensions: int, power: int) -> np.ndarray:
    """Standard normal scores [dimension, 2^power, scrambling]."""
    path = cache_folder() / f"sobol-{dimensions}-{power}.npy"
    if path.exists():
        return np.load(path)
    from scipy.stats import qmc

    cubes = [qmc.Sobol(dimensions, bits=32, rng=lane).random_base2(power).T for lane in range(WIDTH)]
    scores = np.ascontiguousarray(special.ndtri(np.stack(cubes, axis=-1) + 2.0**-33))
    if scores.size <= _SAVED:
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(draft := path.with_name(f"{uuid.uuid4().hex}.npy"), scores)
        os.replace(draft, path)
    return scores


def mean_and_error(by_scrambling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    centre = by_scrambling.sum(-1) / WIDTH
    return centre, np.sqrt(np.square(by_scrambling - centre[..., None]).sum(-1) / (WIDTH * (WIDTH - 1)))


class Points:
    """About `size` points for the given nodes, and `weights` [point, scrambling] that sum to one.

    With `twins` there is a second, independent set of row-level draws, for rows that share a cluster or a fixed row.
    """

    def __init__(self, process: Process, nodes: Iterable[Node], size: int, twins: bool = False) -> None:
        self.process, self.nodes = process, list(nodes)
        parts = walk(self.nodes, lambda node: not node.random)
        if any(node.op == "input" for node in parts):
            raise InputError("the population behind a Python generator is unknown, so this must be given in the file")
        self._fixed = [node for node in parts if node.per_row and not node.random]
        self._draws = [node for node in parts if node.op in ("draw", "table_row")]
        self._listed: dict[Node, np.ndarray] = {}
        masses = np.ones(process.n if self._fixed else 1)
        for draw in [] if self._fixed or twins else list(self._draws):
            values, own = _outcomes(draw)
            if len(own) and (len(masses) == 1 or len(masses) * len(own) <= 64):
                self._listed = {node: np.repeat(listed, len(own)) for node, listed in self._listed.items()}
                self._listed[draw], masses = np.tile(values, len(masses)), np.outer(masses, own).ravel()
                self._draws.remove(draw)
        d = len(self._draws)
        copies = 2 ** max(0, math.ceil(math.log2(size / len(masses)))) if d else 1
        self.rows = np.repeat(np.arange(len(masses)), copies)
        self.exact, self.fixed, self.size = not d, bool(self._fixed), len(self.rows)
        if d == 1 and copies >= 128 and not twins:  # on a line, the trapezoid rule converges faster still
            self._spread = math.inf
            grid = (
                np.arange(copies)[:, None] + np.random.default_rng(0).random(WIDTH) / WIDTH + np.arange(WIDTH) / WIDTH
            )
            self._z = np.tile(grid * (2 * _REACH / copies) - _REACH, (1, len(masses), 1))
        else:
            self._spread = 1 + 2 / max(d, 1.5) / (2 if copies < 64 else 1)
            scores = _scores(d * (1 + twins), math.ceil(math.log2(self.size))) if d else np.empty((0, self.size, WIDTH))
            self._z = self._spread * scores[:, : self.size]
        self.weights = self._weights(range(d))
        if copies >= 64:
            self.weights /= np.repeat(self.weights.reshape(-1, copies, WIDTH).sum(1), copies, axis=0)
        self.weights *= masses[self.rows, None]
        self.weights /= self.weights.sum(0)
        self._means: dict[Node, Any] = {}

    @property
    def farthest(self) -> np.ndarray:
        """The outermost points, whose probability is negligible."""
        distance = abs(self._z).max(0)
        return distance > max(6.0, 0.9 * distance.max())

    def share_beyond(self, terms: np.ndarray, distance: float) -> float:
        """How much of a sum comes from points that many standard deviations out."""
        return 0.0 if self.exact else float(terms[abs(self._z).max(0) > distance].sum() / terms.sum())

    def _weights(self, dimensions: Iterable[int]) -> np.ndarray:
        squares = sum((np.square(self._z[k]) for k in dimensions), start=np.zeros((self.size, WIDTH)))
        return np.exp(-0.5 * (1 - self._spread**-2) * squares)

    def values(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        """Each broadcasts to [point, scrambling]."""
        return self._values(nodes, self.rows, ())

    def twin(self, nodes: Sequence[Node], same_row: bool, same_cluster: bool) -> tuple[list[np.ndarray], np.ndarray]:
        """The nodes with fresh row-level draws, at the same fixed row or another of its cluster; and the pair's
        weights.
        """
        d, rows, clusters = len(self._draws), self.rows, self.process.clusters
        fresh = [
            k for k, draw in enumerate(self._draws) if not (same_cluster and draw.op == "draw" and draw.value.clustered)
        ]
        if self.fixed and clusters and not same_row:
            first, sizes = clusters.first_rows[rows], np.diff(clusters.starts)[clusters.labels[rows]]
            shift = np.random.default_rng(0).integers(np.maximum(1, sizes - 1))
            rows = first + (rows - first + 1 + shift) % sizes
        weights = self.weights * self._weights(d + k for k in fresh)
        return self._values(nodes, rows, fresh), weights / weights.sum(0)

    def _values(self, nodes: Sequence[Node], rows: np.ndarray, fresh: Sequence[int]) -> list[np.ndarray]:
        given = {node: value[rows, None] for node, value in zip(self._fixed, evaluate(self._fixed), strict=True)}
        given.update({node: values[rows, None] for node, values in self._listed.items()})

        def other(node: Node, *args: Any) -> Any:
            if node.op == "mean":
                return self._means.setdefault(node, (self.weights * args[0]).sum(0))
            if node.op == "per_cluster":
                return args[0]
            k = self._draws.index(node)
            return _from_score(node, self._z[k + len(self._draws) * (k in fresh)], args)

        return [np.asarray(value) for value in evaluate(nodes, given, other)]


def _outcomes(draw: Node) -> tuple[np.ndarray, np.ndarray]:
    """The values and probabilities of a draw that has few enough to list."""
    if draw.op == "table_row":
        return np.arange(draw.value), np.ones(draw.value)
    law = draw.value.distribution
    if law.discrete and all(arg.op == "constant" for arg in draw.args):
        parameters, tails = evaluate(draw.args), np.array([1e-15, 1 - 1e-15])
        low, high = law.inverse(tails, tails[::-1], *parameters)
        if high - low < 1024:
            return np.arange(low, high + 1), np.diff(law.cdf(np.arange(low - 1, high + 1), *parameters))
    return np.empty(0), np.empty(0)


def _from_score(node: Node, z: np.ndarray, parameters: Sequence[Any]) -> Any:
    if node.op == "table_row":
        return np.minimum(special.ndtr(z) * node.value, node.value - 1).astype(int)
    law = node.value.distribution
    value = (
        parameters[0] + parameters[1] * z
        if law is NORMAL
        else law.inverse(special.ndtr(z), special.ndtr(-z), *parameters)
    )
    for domain, parameter in zip(law.parameters.values(), parameters, strict=True):
        if np.ndim(parameter) and domain.low > -math.inf:
            value = np.where((parameter >= domain.low) & (parameter <= domain.high), value, np.nan)
    return value


class Population:
    """What a basis needs to know of a variable. For a fixed column, that is the column itself."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def sample(self, nodes: Sequence[Node], size: int) -> tuple[list[np.ndarray], np.ndarray]:
        points = Points(self.process, nodes, size)
        return [np.broadcast_to(value, points.weights.shape) for value in points.values(nodes)], points.weights

    def range(self, x: Node) -> list[float]:
        return list(bounds(x))

    def levels(self, x: Node, name: str) -> list[float]:
        if x.random and not math.isfinite(bounds(x)[1] - bounds(x)[0]):
            raise InputError(f"'{name}' has no fixed set of levels; pool the high ones, as in C(min(g, 3))")
        values = np.unique(self.sample([x], 4096)[0][0] if x.random else evaluate([x])[0])
        if x.random and len(values) > 200:
            raise InputError(f"'{name}' takes more than 200 values, so it is not a factor")
        return list(values)

    def quantiles(self, x: Node, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and their errors."""
        if not x.random or not len(probabilities):
            return np.quantile(evaluate([x])[0] if not x.random else 0, probabilities), 0 * probabilities
        if x.op == "draw" and all(arg.op == "constant" for arg in x.args):
            with np.errstate(all="ignore"):
                return x.value.distribution.inverse(
                    probabilities, 1 - probabilities, *evaluate(x.args)
                ), 0 * probabilities
        (values,), weights = self.sample([x], 2**16)
        return mean_and_error(np.quantile(values, probabilities, axis=0, weights=weights, method="inverted_cdf"))
