"""Finds where a simulated measure has a value, for little more than the cost of one run there.

1. Small trials bracket the root. Where n grows with the unknown they climb from the cheap end.
2. Secant steps close in, until a trial cannot be told from the value.
3. Two wings give the slope, and most of the replicates go between them, at the root. The root and its error come from
   a weighted local line, with a term for its curvature.

Lines are fitted where the relation is nearly straight: power is, in sqrt(n) and on the probit scale.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.experiment.grid import Solution
from coverlab.experiment.solving import Between, Unknown, multiple
from coverlab.solving.brackets import NoValueError, Sighting, bracket, jump, nearest, no_root, rounded

_SURE = 3.5
"""Errors from the value, beyond which a trial's side is taken as known."""
_GROWTH = 4
"""From one rung to the next, and from one trial to the next where the side is not known."""
_WING = 16
"""Its distance from the root, in errors of the measure in a full run."""
_WELL_KNOWN, _KNOWN = 6.0, 2.5
"""The slope over its error: what is aimed at, and the least with which there is a solution."""
_LEAST_REPLICATES, _LEAST_EVENTS = 256, 32
"""In a full run, however few the experiment has. With fewer the errors could not be trusted."""
_BEND = 0.5
"""The prior standard deviation of the curvature over the slope, which matters where one wing is cut off by an end."""
_ROUNDS = 12


class Outcome(NamedTuple):
    """Of a trial: the measure at one value of the unknown, from random numbers of its own."""

    value: float
    mcse: float
    used: float
    replicates: int
    """All that were simulated."""
    enough: float
    """How many a full run would have there."""
    problem: str = ""
    """Why there is no value, if there is none."""


Simulate = Callable[[Sequence[tuple[float, int]]], list[list[Outcome]]]
"""For each value of the unknown, at least so many fresh replicates, in one or more trials."""


@dataclass(frozen=True)
class Scales:
    """Those on which the measure is nearly a straight line in the unknown."""

    wanted: float
    is_a_share: bool
    power: float
    """Of the unknown; 0 for its logarithm. It is 1 unless n grows with the unknown."""

    def of_x(self, x: float) -> float:
        return x**self.power if self.power else math.log(x)

    def to_x(self, u: float) -> float:
        if self.power == 1:
            return u
        return max(u, 0) ** (1 / self.power) if self.power else math.exp(min(u, 700))

    def gap(self, value: float) -> float:
        return self._link(value) - self._link(self.wanted)

    def _link(self, value: float) -> float:
        if self.is_a_share:
            return float(special.ndtri(value))
        return math.asinh(value / self._unit) if self._unit else value

    def slope(self, value: float) -> float:
        """Of `gap`."""
        if self.is_a_share:
            return math.sqrt(2 * math.pi) * math.exp(special.ndtri(value) ** 2 / 2)
        return 1 / math.hypot(value, self._unit) if self._unit else 1.0

    @property
    def _unit(self) -> float:
        """A width or an error falls as a power of n. Above this the link is a logarithm, and it allows any sign."""
        return abs(self.wanted) / 4 if self.power != 1 else 0.0

    @property
    def widest(self) -> float:
        """The `gap` up to which a parabola will do."""
        return 0.6 if self.is_a_share or self._unit else math.inf


class _Point(NamedTuple):
    """All the trials at one value of the unknown."""

    x: float
    value: float
    mcse: float
    replicates: int
    side: int
    gap: float
    error: float
    """Of the gap."""


class _Curve(NamedTuple):
    """A weighted parabola for the gap in t = (u - centre) / half, where u is the unknown on its scale."""

    centre: float
    half: float
    coefficients: np.ndarray
    covariance: np.ndarray
    misfit: float
    """Above 1 where the points are further from it than chance allows, as those of a sawtooth are."""

    @staticmethod
    def through(u: np.ndarray, points: Sequence[_Point], centre: float, half: float) -> "_Curve":
        gaps, errors = np.array([[point.gap, point.error] for point in points]).T
        design, response = np.vander((u - centre) / half, 3, increasing=True) / errors[:, None], gaps / errors
        line = np.linalg.pinv(design[:, :2])
        rise = math.hypot(line[1] @ response, math.sqrt(line[1] @ line[1]))
        solver = np.linalg.pinv(np.vstack([design, [0, 0, 1 / (_BEND * rise)]]))
        coefficients = solver @ np.append(response, 0)
        squares, df = np.sum((response - design @ coefficients) ** 2), max(0, len(u) - 3)
        misfit = math.sqrt(squares / df) if df and special.chdtrc(df, squares) < 0.01 else 1.0
        return _Curve(centre, half, coefficients, solver @ solver.T, misfit)

    def _estimate(self, weights: Sequence[float]) -> tuple[float, float]:
        own = np.array(weights)
        return float(own @ self.coefficients), math.sqrt(own @ self.covariance @ own)

    def gap(self, u: float) -> tuple[float, float]:
        """With its error."""
        t = (u - self.centre) / self.half
        return self._estimate([1, t, t * t])

    def slope(self, u: float) -> tuple[float, float]:
        """With its error."""
        return self._estimate([0, 1 / self.half, 2 * (u - self.centre) / self.half**2])

    def root(self) -> float:
        """The one nearer the centre; the tangent's if the parabola has none."""
        a, b, c = self.coefficients
        discriminant = b * b - 4 * a * c
        t = -2 * a / (b + math.copysign(math.sqrt(discriminant), b)) if discriminant > 0 else -a / b
        return float(self.centre + self.half * t)


def _next_multiple(root: float, error: float, step: float) -> tuple[float, float]:
    """With its root mean square distance from the true root's, which is large where the root is near a multiple."""
    count = math.ceil(root / step)
    possible_roots = root + error * special.ndtri((np.arange(1000) + 0.5) / 1000)
    distances = step * (np.ceil(possible_roots / step) - count)
    return multiple(count, step), max(error, math.sqrt(np.mean(distances**2)))


class Search:
    def __init__(self, unknown: Unknown, between: Between, scales: Scales, simulate: Simulate, guess: float) -> None:
        """`guess` is the number of replicates in a full run, until trials say what it is."""
        self.unknown, self.between, self.scales, self._simulate = unknown, between, scales, simulate
        self._outcomes: dict[float, list[Outcome]] = {}
        self._points: dict[float, _Point] = {}
        self._valueless: list[float] = []
        rarer = min(scales.wanted, 1 - scales.wanted) if scales.is_a_share else 1.0
        self._least = max(_LEAST_REPLICATES, _LEAST_EVENTS / rarer)
        self._full = max(self._least, guess)
        self._spread = 1.0
        """The error of the gap in one replicate."""
        self._pilot = math.ceil(max(self._least / 4, min(self._full / 64, 1024)))

    def solution(self) -> Solution:
        try:
            first, last = bracket(self.unknown, self.between, self._rungs(), self._look)
            root, error = self._concentrated(*self._closed_in(self._points[first.x], self._points[last.x]))
        except NoValueError as problem:
            raise no_root(self.unknown, self.between, f"on the way to one, {problem.message}") from None
        low, high, step = self._allowed
        if not low - step < root <= high:
            end = self._sighting(self._points[min(self._points, key=lambda x: abs(x - root))])
            reason = f"at {self.unknown.name} = {end.x:.10g}, {end.words}, and the root seems to lie just outside"
            raise no_root(self.unknown, self.between, reason)
        value, error = _next_multiple(root, error, step) if step else (rounded(root, error), error)
        return Solution(value, error, sum(one.replicates for own in self._outcomes.values() for one in own))

    @property
    def _allowed(self) -> Between:
        """Less any end at which the measure was seen to have no value."""
        (low, high, step), least, most = self.between, min(self._points), max(self._points)
        has_low, has_high = all(x > least for x in self._valueless), all(x < most for x in self._valueless)
        return Between(low if has_low else least, high if has_high else most, step)

    def _rungs(self) -> list[float]:
        low, high, _ = self.between
        count = 1 if self.scales.power == 1 else math.ceil(math.log(high / low, _GROWTH))
        return list(dict.fromkeys([*(nearest(low * _GROWTH**k, self.between) for k in range(count)), high]))

    def _try(self, requests: Sequence[tuple[float, float]]) -> None:
        counts = [(x, math.ceil(count)) for x, count in requests if count > 0]
        for (x, _), outcomes in zip(counts, self._simulate(counts), strict=True):
            self._outcomes.setdefault(x, []).extend(outcomes)
            self._points[x] = self._pooled(x)

    def _pooled(self, x: float) -> _Point:
        outcomes, wanted = [one for one in self._outcomes[x] if not one.problem], self.scales.wanted
        if not outcomes:
            raise NoValueError(self._outcomes[x][0].problem)
        used, count = sum(one.used for one in outcomes), sum(one.replicates for one in outcomes)
        value = sum(one.used * one.value for one in outcomes) / used
        if math.isinf(value):
            return _Point(x, value, 0.0, count, int(math.copysign(1, value)), value, math.inf)
        mcse = math.hypot(*(one.used * one.mcse for one in outcomes)) / used
        inside, noise = value, mcse
        if self.scales.is_a_share:  # a share of 0 or 1 has no probit, and an estimated error of 0
            inside = value if 0 < value < 1 else (value * used + 0.5) / (used + 1)
            noise = math.sqrt(wanted * (1 - wanted) / used)
        error = max(mcse if inside == value else 0.7 / used, 1e-9 * abs(wanted), 1e-15)
        side = int(math.copysign(1, value - wanted)) if abs(value - wanted) > _SURE * max(noise, error) else 0
        return _Point(x, value, mcse, count, side, self.scales.gap(inside), error * self.scales.slope(inside))

    def _sighting(self, point: _Point) -> Sighting:
        error = f" (with an error of {point.mcse:.2g})" if point.mcse else ""
        return Sighting(point.x, point.side, f"{self.unknown.measure} is {point.value:.4g}{error}")

    def _look(self, x: float) -> Sighting:
        """Its side is 0 only if a full run could not tell it."""
        try:
            self._try([(x, self._pilot)])
        except NoValueError:
            self._valueless.append(x)
            raise
        while not (point := self._points[x]).side:
            self._learn_from(point)
            if point.replicates >= self._full:
                break
            self._try([(x, min((_GROWTH - 1) * point.replicates, self._full - point.replicates + 1))])
        return self._sighting(point)

    def _learn_from(self, point: _Point) -> None:
        """The point is near the root."""
        outcomes = self._outcomes[point.x]
        enough = sum(one.replicates * one.enough for one in outcomes) / sum(one.replicates for one in outcomes)
        self._full = max(self._least, enough)
        if math.isfinite(point.error):
            self._spread = point.error * math.sqrt(point.replicates)

    def _closed_in(self, first: _Point, last: _Point) -> tuple[_Point, float]:
        """A point near the root, and a rough slope of the gap there."""
        of_x, span, halves = self.scales.of_x, last.x - first.x, False
        while first.side and last.side:
            share = 0.5
            if not halves and math.isfinite(first.gap - last.gap):
                share = min(max(first.gap / (first.gap - last.gap), 0.05), 0.95)
            x = nearest(self.scales.to_x(of_x(first.x) + share * (of_x(last.x) - of_x(first.x))), self.between)
            if step := self.between.step:
                if round((last.x - first.x) / step) == 1:
                    break
                x = nearest(min(max(x, first.x + step), last.x - step), self.between)
            elif last.x - first.x < 1e-10 * span or x in (first.x, last.x):
                raise jump(self.unknown, self.between, self._sighting(first), self._sighting(last))
            self._try([(x, min(first.replicates, last.replicates))])
            if not (point := self._points[x]).side:
                return point, max(self._secant(first, point), self._secant(point, last), key=lambda b: b * last.side)
            is_first = point.side == first.side
            halves = (share if is_first else 1 - share) < 0.25  # the secant is slow where the curve bends
            first, last = (point, last) if is_first else (first, point)
        return min(first, last, key=lambda point: (abs(point.side), abs(point.gap))), self._secant(first, last)

    def _secant(self, first: _Point, last: _Point) -> float:
        rise = last.gap - first.gap
        return (rise if math.isfinite(rise) else math.copysign(1, rise)) / (
            self.scales.of_x(last.x) - self.scales.of_x(first.x)
        )

    def _concentrated(self, near: _Point, slope: float) -> tuple[float, float]:
        """The root and its error. Each round adds to the middle, and moves or strengthens the wings if they need it."""
        scales, direction, centre = self.scales, math.copysign(1, slope), self.scales.of_x(near.x)
        self._learn_from(near)
        half, needs_wings = self._half(centre, slope), True
        in_a_wing = lacking = self._full / 8
        for _ in range(_ROUNDS):
            middle, requests = self._at(centre), []
            if needs_wings:
                wings = self._wings(centre, half)
                window = scales.of_x(min(middle, *wings)), scales.of_x(max(middle, *wings))
                requests = [(x, in_a_wing - self._count(x)) for x in wings]
                lacking = max(self._full / 8, min(in_a_wing, self._full) - self._count(middle))
            self._try([(middle, lacking), *requests])
            self._learn_from(self._points[middle])
            if (curve := self._curve(window, middle, half)) is None:  # no line passes through infinite values
                half, needs_wings = half / 4, True
                continue
            slope, slope_error = curve.slope(centre)
            if (strength := direction * slope / slope_error) < _KNOWN:
                if in_a_wing >= 2 * self._full:
                    break
                half, in_a_wing, needs_wings = self._bounded(centre, 1.5 * half, 4), 4 * in_a_wing, True
                continue
            root = curve.root()
            centre = scales.of_x(self._within(min(max(root, centre - 2 * half), centre + 2 * half)))
            suited, is_steep_enough = self._half(centre, slope), strength >= _WELL_KNOWN or in_a_wing >= self._full
            if needs_wings := not (window[0] <= centre <= window[1] and is_steep_enough and suited > half / 2):
                in_a_wing *= 1 if is_steep_enough or suited > 1.5 * half else 2
                half = suited
                continue
            lacking = self._full - (self._spread / curve.gap(scales.of_x(self._at(centre)))[1]) ** 2
            if lacking <= 0:
                return self._root_of(curve, root)
            lacking += self._full / 8  # the root will move a little, and this saves another round
        point = self._sighting(self._points[middle])
        reason = f"at {self.unknown.name} = {point.x:.10g}, {point.words}, but it is too flat or too rough there"
        raise no_root(self.unknown, self.between, f"{reason} to place a root. More replicates may do so")

    def _root_of(self, curve: _Curve, root: float) -> tuple[float, float]:
        error = curve.misfit * curve.gap(root)[1] / abs(curve.slope(root)[0])
        to_x = self.scales.to_x
        return to_x(root), (to_x(root + error) - to_x(root - error)) / 2

    def _count(self, x: float) -> int:
        return self._points[x].replicates if x in self._points else 0

    def _within(self, u: float) -> float:
        return min(max(self.scales.to_x(u), self._allowed.low), self._allowed.high)

    def _at(self, u: float) -> float:
        return nearest(self.scales.to_x(u), self._allowed)

    def _half(self, centre: float, slope: float) -> float:
        """From the centre to a wing."""
        gap = min(_WING * self._spread / math.sqrt(self._full), self.scales.widest)
        return self._bounded(centre, gap / abs(slope), 2)

    def _bounded(self, centre: float, half: float, factor: float) -> float:
        """It is at least a step, and a wing's n is within a `factor` of the centre's."""
        scales, (low, high, step) = self.scales, self._allowed
        x = scales.to_x(centre)
        most = (high - low) / 2 if scales.power == 1 else centre - scales.of_x(x / factor)
        return max(min(half, most), scales.of_x(x + step) - centre)

    def _wings(self, centre: float, half: float) -> list[float]:
        """Where an end cuts one short, a second on the other side shows the curvature."""
        offsets = [-half, half]
        offsets += [-offset / 3 for offset in offsets if self._at(centre + offset / 2) in self._allowed[:2]]
        return sorted({self._at(centre + offset) for offset in offsets} - {self._at(centre)})

    def _curve(self, window: tuple[float, float], middle: float, half: float) -> _Curve | None:
        """Through the points in the window, about the middle."""
        of_x = self.scales.of_x
        points = [
            point
            for x, point in sorted(self._points.items())
            if (x == middle or window[0] <= of_x(x) <= window[1]) and math.isfinite(point.gap)
        ]
        u = np.array([of_x(point.x) for point in points])
        return _Curve.through(u, points, of_x(middle), half) if len(points) > 1 else None
