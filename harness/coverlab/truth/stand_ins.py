"""A few responses at each point that stand in for the response's distribution there.

They have its conditional mean and variance. So a score that is linear in the response, and that score's square, are
integrated over it exactly.
"""

from typing import NamedTuple

import numpy as np

from coverlab.estimators.families import Family
from coverlab.estimators.families.base import ABOVE_ZERO, ANY_NUMBER, BINARY, ZERO_OR_MORE

_LEAST_CHANCE = 1e-130  # of a zero: a score that is large enough to matter at a smaller one would overflow when squared


class StandIns(NamedTuple):
    """Each [stand-in, ...]."""

    responses: np.ndarray
    shares: np.ndarray
    """Of their point's weight."""


def or_one(variance: np.ndarray) -> np.ndarray:
    """1 where it is not finite. The truth does not depend on it, and the variances are then withheld."""
    return np.where(np.isfinite(variance), variance, 1.0)


def itself(y: np.ndarray) -> StandIns:
    return StandIns(y[None], np.ones((1, *y.shape)))


def with_moments(family: Family, mean: np.ndarray, variance: np.ndarray) -> StandIns:
    """Two responses that the family allows."""
    return _TWO_RESPONSES[family.responses](mean, or_one(variance)) if variance.any() else itself(mean)


def _on_both_sides(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    return StandIns(np.stack([mean - np.sqrt(variance), mean + np.sqrt(variance)]), np.full((2, *mean.shape), 0.5))


def _zero_and_one(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    """An outcome that cannot happen gives way to the other, since its log-likelihood may be infinite."""
    chance_of_zero = np.where(mean > 0.999, variance / np.maximum(mean, 0.999), 1 - mean)  # this keeps its digits
    chance_of_zero = np.where(chance_of_zero < _LEAST_CHANCE, 0, chance_of_zero)
    return StandIns(np.stack([chance_of_zero == 0, mean > 0]).astype(float), np.stack([chance_of_zero, mean]))


def _two_positive(mean: np.ndarray, variance: np.ndarray) -> StandIns:
    mean = np.maximum(mean, 1e-150)
    upper = (mean / 2) ** 2 / ((mean / 2) ** 2 + variance)
    return StandIns(np.stack([mean / 2, mean + 2 * variance / mean]), np.stack([1 - upper, upper]))


_TWO_RESPONSES = {
    ANY_NUMBER: _on_both_sides,
    BINARY: _zero_and_one,
    ZERO_OR_MORE: _two_positive,
    ABOVE_ZERO: _two_positive,
}


def with_control_variates(y: np.ndarray, residual: np.ndarray, variance: np.ndarray) -> StandIns:
    """A count that was drawn, and three more near its mean whose signed shares cancel its residual.

    Near the Poisson the score for the size is all but quadratic, and there the shares cancel the squared residual less
    the variance too.
    """
    if not residual.any():
        return itself(y)
    residual = np.where(np.isfinite(residual), residual, 1.0)
    mean = y - residual
    near = np.floor(np.maximum(0, mean))
    excess = np.where(variance < 1.5 * mean, residual**2 - variance + residual * (2 * (mean - near) - 1), 0) / 2
    shares = [np.ones(y.shape), residual - excess, 2 * excess - residual, -excess]
    return StandIns(np.stack([y, near, near + 1, near + 2]), np.stack(shares))
