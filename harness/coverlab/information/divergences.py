"""The f-divergences, one definition each, in the log ratio d = log(q / p).

Each has two forms, because the two ways of computing it have different needs.

Quadrature integrates g(d) against p + q, which reaches the mass of both laws. Each g is never negative and has no
cancellation, so nearly equal laws keep their accuracy.

Monte Carlo draws from p alone. The mass of q that lies outside p is then known only as 1 - E_p[e^d], so its term is

    (1 + e^d) g(d) - g(inf) (e^d - 1),

simplified so that it does not overflow.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Divergence:
    integrand: Callable[[np.ndarray], np.ndarray]
    """g(d)."""
    term: str
    """A formula in d, whose mean under p is the integral."""
    largest: float
    """The integral for laws that share no mass."""
    power: float = 1
    """What is reported is this power of the integral."""


def excess(d: np.ndarray) -> np.ndarray:
    """exp(d) - 1 - d, by its series where the terms would cancel."""
    series = d * d * np.polyval([1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2], d)
    return np.where(abs(d) < 0.01, series, np.expm1(d) - d)


def _jensen_shannon(d: np.ndarray) -> np.ndarray:
    """Half of: log 2, less the entropy of the shares p / (p + q) and q / (p + q)."""
    gap, smaller = np.tanh(d / 2), special.expit(-abs(d))
    near = (gap * d + np.log1p(-gap * gap)) / 4
    far = (math.log(2) - special.entr(smaller) - special.entr(1 - smaller)) / 2
    return np.where(abs(d) < 1, near, far)


DIVERGENCES = {
    "kl": Divergence(
        integrand=lambda d: np.where(d > 50, 1, excess(d) * special.expit(-d)),
        term="-d",
        largest=math.inf,
    ),
    "jensen_shannon": Divergence(
        integrand=_jensen_shannon,
        term="log(2) - (softplus(d) + where(d > 40, 1, where(d < -700, 0, exp(d) * softplus(-d)))) / 2",
        largest=math.log(2),
    ),
    "hellinger": Divergence(
        integrand=lambda d: np.tanh(d / 4) * np.tanh(d / 2) / 2,
        term="-expm1(d / 2)",
        largest=1.0,
        power=0.5,
    ),
    "total_variation": Divergence(
        integrand=lambda d: abs(np.tanh(d / 2)) / 2,
        term="max(0, -expm1(d))",
        largest=1.0,
    ),
}
