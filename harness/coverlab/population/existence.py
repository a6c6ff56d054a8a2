"""Whether the expectations behind a truth and its variance are finite.

Points cannot tell, because any finite set of them has a finite mean. An expectation fails to exist in one of two ways:
the integrand does not die away in a tail, or it has a pole, as v / u has where u is 0. Both are looked for directly.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, walk
from coverlab.population.conditional import abs_bound, moments, without_clusters
from coverlab.population.rays import Rays
from coverlab.population.scores import REACH

_BODY = (0.13, 1.57, 3.07, 4.61, 9.13)  # radii that are not round, so that no ray lands on a pole
_POLE_REACH = 7.0  # no study will meet a pole that is further out
_SEGMENTS = 16  # of rays, that are searched for each pole
_FALL = 1e3  # from its body to the reach, of an integrand that dies away


@dataclass(frozen=True)
class Integrands:
    """Absolute values [function, ...] of what has to have a finite mean. There is one function, or one a target."""

    score: np.ndarray
    """For the truth to exist: the estimating functions."""
    rms: np.ndarray
    """For their variance: their root mean square over the draws that were integrated out. It counts squared."""
    root_curvature: np.ndarray
    """For the information, likewise."""


IntegrandsAt = Callable[[Sequence[np.ndarray]], Integrands]
"""From values [..., scrambling] of the population's nodes."""


@dataclass(frozen=True)
class Finite:
    """For each function, whether the expectation of each of the `Integrands` exists."""

    score: np.ndarray
    rms: np.ndarray
    """Not squared. Without it a score whose conditional mean is 0 has no mean all the same."""
    variance: np.ndarray
    information: np.ndarray

    @property
    def table(self) -> np.ndarray:
        """[integrand, function]."""
        return np.array([self.score, self.rms, self.variance, self.information])


class Tails:
    """Integrands of some nodes, followed along rays as far as `reach`, and up to the poles that those cross.

    `means` is as for `Rays`.
    """

    def __init__(
        self, nodes: Sequence[Node], n: int, means: Mapping[Node, np.ndarray], at: IntegrandsAt, reach: float
    ) -> None:
        rays, self._radii = Rays(nodes, n, means), np.array([*(radius for radius in _BODY if radius < reach), reach])
        self._along_rays: Integrands | None = None
        self._near_poles: list[Integrands] = []
        if rays.sources.draws:
            self._along_rays = at(_filled_out(rays.values(nodes, self._radii), rays.shape(self._radii)))
            poles = [_beside_zeros(factor, nodes, rays) for factor in _vanishing_factors(nodes)]
            self._near_poles = [at(values) for values in poles if values]

    @cached_property
    def finite(self) -> Finite:
        # Nearer in than usual, an integrand must be in a deep valley, for it may rise again.
        return self._finite_if_falling_by(_FALL if self._radii[-1] >= REACH else 100 * _FALL)

    @property
    def slow(self) -> np.ndarray:
        """[integrand, function]: it is falling at the reach, but is not yet negligible there."""
        return self._finite_if_falling_by(1.0).table & ~self._finite_if_falling_by(_FALL**2).table

    def _finite_if_falling_by(self, fall: float) -> Finite:
        def is_finite(part: Callable[[Integrands], np.ndarray], power: int) -> np.ndarray:
            if self._along_rays is None:
                return np.ones(1, bool)
            finite = _dies_away(power * np.log(part(self._along_rays)), self._radii, fall)
            for near in self._near_poles:
                finite &= _is_integrable(part(near), power)
            return finite

        return Finite(
            score=is_finite(lambda integrands: integrands.score, power=1),
            rms=is_finite(lambda integrands: integrands.rms, power=1),
            variance=is_finite(lambda integrands: integrands.rms, power=2),
            information=is_finite(lambda integrands: integrands.root_curvature, power=2),
        )


def of_least_squares(y: Node, columns: Sequence[Node], n: int, reach: float) -> Finite:
    """Its `score` says whether E|y| and each E|x y| are finite, and its `information` whether each E x^2 is."""

    def integrands(values: Sequence[np.ndarray]) -> Integrands:
        response, *x = (abs(value[..., 0])[None] for value in values)
        largest = np.max([np.ones(response.shape), *x], axis=0)
        return Integrands(largest * response, largest * response, largest)

    return Tails([y, *columns], n, {}, integrands, reach).finite


def has_finite_products(y: Node, columns: Sequence[Node], n: int, reach: float) -> bool:
    """Whether E|y| and each E|x y| are finite. It does not need y to have a variance given x."""
    y, *columns = without_clusters([y, *columns])
    return bool(of_least_squares(moments(abs_bound(y), columns).mean, columns, n, reach).score.all())


def _filled_out(values: list[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
    """Each in that shape, with its own last axis."""
    return [np.broadcast_to(value, (*shape, value.shape[-1] if value.ndim else 1)) for value in values]


def _dies_away(logs: np.ndarray, radii: np.ndarray, fall: float) -> np.ndarray:
    """Whether on every ray the integrand times the normal density ends `fall` times below its height further in.

    A ray that ends far below the highest of them all does not count. logs is [function, radius, ray, start]. NaN is a
    value outside some function's domain, and says nothing.
    """
    heights = np.where(np.isnan(logs), -np.inf, logs) - radii[:, None, None] ** 2 / 2
    body, end = heights[:, :-1].max(1), heights[:, -1]
    highest = np.where(np.isfinite(body), body, -np.inf).max((1, 2), keepdims=True)
    persists = (end > body - math.log(fall)) & (end > highest - math.log(1e9)) | np.isposinf(end)
    return ~persists.any((1, 2))


def _is_integrable(near: np.ndarray, power: int) -> np.ndarray:
    """near is [function, distance, segment], at distances a thousandfold apart. distance^-k has a mean if k < 1."""
    order = power * np.log(near[:, 1] / near[:, 0]) / math.log(1e3)
    return ~((order > 0.95) & (near[:, 0] > 0)).any(1)


def has_a_mean(values: np.ndarray, weights: np.ndarray) -> bool:
    """From weighted points: not if a few carry the sum, and the top quantiles grow like those of 1 / uniform."""
    terms = values * weights
    if not terms.max() > 0.003 * terms.sum():
        return True
    tails = np.array([16, 4, 1]) * (4 / values.size) ** 0.6
    quantiles = np.quantile(values, 1 - tails.clip(max=0.9), weights=weights, method="inverted_cdf")
    return not (quantiles[0] > 0 and (quantiles[1:] > 3.4 * quantiles[:-1]).all())


def denominators(nodes: Sequence[Node]) -> list[Node]:
    """The random ones that may come near 0."""
    near_zero = []
    for node in walk(nodes, lambda node: not node.random):
        if node.op == "divide" or (node.op == "power" and bounds(node.args[1])[0] < 0):
            below = node.args[1] if node.op == "divide" else node.args[0]
            if below.random and below.per_row and (ends := bounds(below))[0] <= 0 <= ends[1]:
                near_zero.append(below)
    return near_zero


def _vanishing_factors(nodes: Sequence[Node]) -> list[Node]:
    """A denominator such as u^2 or abs(u) does not change sign, but its factor u does."""
    products = ("multiply", "abs", "sqrt", "power", "negative")
    parts = walk(denominators(nodes), lambda node: node.op not in products)
    return [part for part in parts if part.random and part.op not in products]


def _beside_zeros(factor: Node, nodes: Sequence[Node], rays: Rays) -> list[np.ndarray]:
    """The nodes as [distance, segment, scrambling], close to places where the factor changes sign; or nothing."""
    radii = np.array([0.0, 1.57, 3.07, _POLE_REACH])
    signs = np.sign(rays.values([factor], radii)[0][..., 0])
    signs = np.broadcast_to(signs, rays.shape(radii))
    steps, ray, start = np.nonzero(signs[:-1] * signs[1:] <= 0)
    if not len(steps):
        return []
    chosen = np.unique(np.linspace(0, len(steps) - 1, _SEGMENTS).astype(int))
    steps, direction, start = steps[chosen], rays.directions[:, ray[chosen]], start[chosen]

    def at(wanted: Sequence[Node], radius: np.ndarray) -> list[np.ndarray]:
        scores = np.where(direction[:, None] == 0, rays.starts[:, None, start], radius * direction[:, None])
        return _filled_out(rays.at(wanted, scores, rays.rows[start]), radius.shape)

    # Each turn narrows the brackets 32 times.
    low, high = radii[steps] - 1e-3, radii[steps + 1] + 1e-3
    for _ in range(9):
        grid = np.linspace(low, high, 33)
        grid_signs = np.sign(at([factor], grid)[0][..., 0])
        crossed = np.maximum(1, np.argmax(grid_signs != grid_signs[0], axis=0))
        low, high = (grid[crossed + side, np.arange(len(low))] for side in (-1, 0))
    distances = np.array([[1e-5], [1e-8]])
    both_sides = zip(at(nodes, low - distances), at(nodes, high + distances), strict=True)
    return [np.concatenate(sides, axis=1) for sides in both_sides]
