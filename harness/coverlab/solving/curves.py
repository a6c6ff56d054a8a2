"""The local model of a simulated measure: a weighted parabola, on scales that make it nearly a line."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

_BEND = 0.5
"""The prior standard deviation of the curvature over the slope, which matters where one wing is cut off by an end."""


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


class Point(NamedTuple):
    """All the trials at one value of the unknown."""

    x: float
    value: float
    mcse: float
    replicates: int
    side: int
    gap: float
    error: float
    """Of the gap."""


class Curve(NamedTuple):
    """A weighted parabola for the gap in t = (u - centre) / half, where u is the unknown on its scale."""

    centre: float
    half: float
    coefficients: np.ndarray
    covariance: np.ndarray
    misfit: float
    """Above 1 where the points are further from it than chance allows."""
    is_rough: bool
    """They are far further, as those of a sawtooth are."""

    @staticmethod
    def through(u: np.ndarray, points: Sequence[Point], centre: float, half: float) -> "Curve":
        gaps, errors = np.array([[point.gap, point.error] for point in points]).T
        design, response = np.vander((u - centre) / half, 3, increasing=True) / errors[:, None], gaps / errors
        line = np.linalg.pinv(design[:, :2])
        rise = math.hypot(line[1] @ response, math.sqrt(line[1] @ line[1]))
        solver = np.linalg.pinv(np.vstack([design, [0, 0, 1 / (_BEND * rise)]]))
        coefficients = solver @ np.append(response, 0)
        squares, df = np.sum((response - design @ coefficients) ** 2), max(0, len(u) - 3)
        p_value = float(special.chdtrc(df, squares)) if df else 1.0
        misfit = math.sqrt(squares / df) if p_value < 0.01 else 1.0
        return Curve(centre, half, coefficients, solver @ solver.T, misfit, p_value < 1e-4)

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
