"""Finds where a simulated measure has a value, for little more than the cost of one run there.

1. Small trials bracket the root. Where n grows with the unknown they climb from the cheap end.
2. Secant steps close in, until a trial cannot be told from the value.
3. Two wings give the slope, and most of the replicates go between them, at the root. The root and its error come from
   a weighted local line, with a term for its curvature.
4. If the measure is a sawtooth about that line, the multiples near the root are tried one by one.

Lines are fitted where the relation is nearly straight: power is, in sqrt(n) and on the probit scale.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.experiment.grid import Solution
from coverlab.experiment.solving import Between, Unknown, multiple
from coverlab.solving.brackets import NoValueError, Sighting, bracket, jump, nearest, no_root, rounded
from coverlab.solving.curves import Curve, Point, Scales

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
_ROUNDS = 12
_TEETH = 32
"""The most multiples of a step that a sawtooth may spread the root over, if they are to be tried one by one."""


class Outcome(NamedTuple):
    """Of a trial: the measure at one value of the unknown, from random numbers of its own."""

    value: float
    mcse: float
    used: float
    replicates: int
    """All that were simulated."""
    enough: float
    """How many a full run would have there."""
    ties: float = 0.0
    """The chance that two replicates have the same result, as they may with discrete data."""
    problem: str = ""
    """Why there is no value, if there is none."""


Simulate = Callable[[Sequence[tuple[float, int]]], list[list[Outcome]]]
"""For each value of the unknown, at least so many fresh replicates, in one or more trials."""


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
        self._points: dict[float, Point] = {}
        self._valueless: list[float] = []
        rarer = min(scales.wanted, 1 - scales.wanted) if scales.is_a_share else 1.0
        self._least = max(_LEAST_REPLICATES, _LEAST_EVENTS / rarer)
        self._full = max(self._least, guess)
        self._spread = 1.0
        """The error of the gap in one replicate."""
        telling = 1.5 * _SURE**2 * (1 - rarer) / rarer  # so many that a share of 0 or 1 is told from the value
        self._pilot = math.ceil(max(_LEAST_REPLICATES / 4, telling, min(self._full / 64, 1024)))

    def solution(self) -> Solution:
        try:
            first, last = bracket(self.unknown, self.between, self._rungs(), self._look)
            curve = self._concentrated(*self._closed_in(self._points[first.x], self._points[last.x]))
            value, error = self._answer(curve)
        except NoValueError as problem:
            raise no_root(self.unknown, self.between, f"on the way to one, {problem.message}") from None
        return Solution(value, error, sum(one.replicates for own in self._outcomes.values() for one in own))

    def _answer(self, curve: Curve) -> tuple[float, float]:
        """With its error."""
        (low, high, step), to_x, u = self._allowed, self.scales.to_x, curve.root()
        spread = curve.gap(u)[1] / abs(curve.slope(u)[0])
        root, error = to_x(u), (to_x(u + spread) - to_x(u - spread)) / 2
        if not low - step < root <= high:
            end = self._sighting(self._points[min(self._points, key=lambda x: abs(x - root))])
            reason = f"at {self.unknown.name} = {end.x:.10g}, {end.words}, and the root seems to lie just outside"
            raise no_root(self.unknown, self.between, reason)
        if not step:
            return rounded(root, error), curve.misfit * error
        value, error = _next_multiple(root, curve.misfit * error, step)
        if not (curve.is_rough or self._tooth_from_ties(curve) > self._spread / math.sqrt(self._full)):
            return value, error
        return self._first_tooth(curve) or (value, math.hypot(error, step * self._steps_in_a_tooth(curve) / 2))

    def _tooth_from_ties(self, curve: Curve) -> float:
        """A share moves by about the chance of one outcome, whenever a step takes that across the critical value."""
        largest = max(self._outcomes[self._at(curve.centre)], key=lambda one: one.replicates)
        return largest.ties * self.scales.slope(self.scales.wanted) if self.scales.is_a_share else 0.0

    def _steps_in_a_tooth(self, curve: Curve) -> float:
        """Over how many the trend rises by a tooth's height."""
        of_x, u = self.scales.of_x, curve.root()
        near = [one for one in self._points.values() if abs(of_x(one.x) - u) <= curve.half and math.isfinite(one.gap)]
        residuals = [(one.gap - curve.gap(of_x(one.x))[0], one.error) for one in near]
        seen = max((r - e for r, e in residuals), default=0) - min((r + e for r, e in residuals), default=0)
        rise = abs(curve.slope(u)[0]) * (of_x(self.scales.to_x(u) + self.between.step) - u)
        return max(seen, self._tooth_from_ties(curve)) / rise

    def _first_tooth(self, curve: Curve) -> tuple[float, float] | None:
        """The smallest multiple that reaches the value, with its error. None if there are too many to try.

        It goes up to one that does, and then down until the trend has fallen from there by more than a tooth.
        """
        (low, high, step), direction = self._allowed, math.copysign(1, curve.slope(curve.centre)[0])
        chances: dict[float, float] = {}

        def reaches(x: float) -> bool:
            point = self._told(x, self._full / 8 - self._count(x))
            z = point.gap / point.error if math.isfinite(point.gap) else point.gap
            chances[x] = float(special.ndtr(direction * z))
            return chances[x] >= 0.5

        if self._steps_in_a_tooth(curve) > _TEETH:
            return None
        best = x = self._at(curve.root())
        while not reaches(best):
            if best == high or len(chances) > _TEETH:
                return None
            best = nearest(best + step, self._allowed)
        while x > low and best - x < step * min(2 + self._steps_in_a_tooth(curve), _TEETH):
            if reaches(x := nearest(x - step, self._allowed)):
                best = x
        xs, reached = np.array([*sorted(chances.items()), (max(chances) + step, 1.0)]).T
        is_the_first = reached * np.cumprod([1, *(1 - reached[:-1])])
        return best, math.sqrt(step**2 / 12 + is_the_first @ (xs - best) ** 2)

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

    def _pooled(self, x: float) -> Point:
        outcomes, wanted = [one for one in self._outcomes[x] if not one.problem], self.scales.wanted
        if not outcomes:
            raise NoValueError(self._outcomes[x][0].problem)
        used, count = sum(one.used for one in outcomes), sum(one.replicates for one in outcomes)
        value = sum(one.used * one.value for one in outcomes) / used
        if math.isinf(value):
            return Point(x, value, 0.0, count, int(math.copysign(1, value)), value, math.inf)
        mcse = math.hypot(*(one.used * one.mcse for one in outcomes)) / used
        inside, noise = value, mcse
        if self.scales.is_a_share:  # a share of 0 or 1 has no probit, and an estimated error of 0
            inside = value if 0 < value < 1 else (value * used + 0.5) / (used + 1)
            noise = math.sqrt(wanted * (1 - wanted) / used)
        error = max(mcse if inside == value else 0.7 / used, 1e-9 * abs(wanted), 1e-15)
        side = int(math.copysign(1, value - wanted)) if abs(value - wanted) > _SURE * max(noise, error) else 0
        return Point(x, value, mcse, count, side, self.scales.gap(inside), error * self.scales.slope(inside))

    def _sighting(self, point: Point) -> Sighting:
        error = f" (with an error of {point.mcse:.2g})" if point.mcse else ""
        return Sighting(point.x, point.side, f"{self.unknown.measure} is {point.value:.4g}{error}")

    def _look(self, x: float) -> Sighting:
        try:
            return self._sighting(self._told(x, self._pilot))
        except NoValueError:
            self._valueless.append(x)
            raise

    def _told(self, x: float, count: float) -> Point:
        """From so many more replicates, and as many as it takes. Its side is 0 only if a full run could not tell it."""
        self._try([(x, count)])
        while not (point := self._points[x]).side:
            self._learn_from(point)
            if point.replicates >= self._full:
                break
            self._try([(x, min((_GROWTH - 1) * point.replicates, self._full - point.replicates + 1))])
        return point

    def _learn_from(self, point: Point) -> None:
        """The point is near the root."""
        outcomes = self._outcomes[point.x]
        enough = sum(one.replicates * one.enough for one in outcomes) / sum(one.replicates for one in outcomes)
        self._full = max(self._least, enough)
        if math.isfinite(point.error):
            self._spread = point.error * math.sqrt(point.replicates)

    def _closed_in(self, first: Point, last: Point) -> tuple[Point, float]:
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

    def _secant(self, first: Point, last: Point) -> float:
        rise = last.gap - first.gap
        return (rise if math.isfinite(rise) else math.copysign(1, rise)) / (
            self.scales.of_x(last.x) - self.scales.of_x(first.x)
        )

    def _concentrated(self, near: Point, slope: float) -> Curve:
        """Each round adds to the middle, and moves or strengthens the wings if they need it."""
        scales, direction, centre = self.scales, math.copysign(1, slope), self.scales.of_x(near.x)
        self._learn_from(near)
        half, needs_wings = self._half(centre, slope), True
        in_a_wing = lacking = self._full / 8
        step, has_neighbours = self.between.step, False
        for _ in range(_ROUNDS):
            middle, requests = self._at(centre), []
            if needs_wings:
                wings = self._wings(centre, half)
                window = scales.of_x(min(middle, *wings)), scales.of_x(max(middle, *wings))
                requests = [(x, in_a_wing - self._count(x)) for x in wings]
                lacking = max(self._full / 8, min(in_a_wing, self._full) - self._count(middle))
            self._try([(middle, max(lacking, self._full / 8 - self._count(middle))), *requests])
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
            if step and not has_neighbours:  # between which a sawtooth shows
                neighbour, has_neighbours = nearest(self._at(centre) - step, self._allowed), True
                self._try([(neighbour, self._full / 8 - self._count(neighbour))])
            elif lacking <= 0:
                return curve
            else:
                lacking += self._full / 8  # the root will move a little, and this saves another round
        point = self._sighting(self._points[middle])
        reason = f"at {self.unknown.name} = {point.x:.10g}, {point.words}, but it is too flat or too rough there"
        raise no_root(self.unknown, self.between, f"{reason} to place a root. More replicates may do so")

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

    def _curve(self, window: tuple[float, float], middle: float, half: float) -> Curve | None:
        """Through the points in the window, about the middle."""
        of_x = self.scales.of_x
        points = [
            point
            for x, point in sorted(self._points.items())
            if (x == middle or window[0] <= of_x(x) <= window[1]) and math.isfinite(point.gap)
        ]
        u = np.array([of_x(point.x) for point in points])
        return Curve.through(u, points, of_x(middle), half) if len(points) > 1 else None
