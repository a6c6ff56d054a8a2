"""Means, shares and ratios over replicates, with their Monte Carlo errors.

Errors are by the delta method from the replicates' own moments, so nothing is assumed to be normal. Arrays are [cell].
"""

from typing import NamedTuple

import numpy as np

_ROUNDING = 1e-14


class Measured(NamedTuple):
    value: np.ndarray
    mcse: np.ndarray
    used: np.ndarray
    """How many replicates are behind it."""


class Terms(NamedTuple):
    """Sums of one number, over the replicates that have it."""

    used: np.ndarray
    total: np.ndarray
    squares: np.ndarray


class Powers(NamedTuple):
    """`Terms`, with the sums of two more powers."""

    used: np.ndarray
    total: np.ndarray
    squares: np.ndarray
    cubes: np.ndarray
    fourth_powers: np.ndarray


class Pairs(NamedTuple):
    """Sums of two numbers, over the replicates that have both."""

    used: np.ndarray
    first: np.ndarray
    second: np.ndarray
    first_squares: np.ndarray
    products: np.ndarray
    second_squares: np.ndarray

    def swapped(self) -> "Pairs":
        return Pairs(self.used, self.second, self.first, self.second_squares, self.products, self.first_squares)

    def added(self, weight: np.ndarray | float = 1.0) -> Terms:
        """Of first + weight second."""
        squares = self.first_squares + 2 * weight * self.products + weight * weight * self.second_squares
        return Terms(self.used, self.first + weight * self.second, squares)


def shifted(powers: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """From the sums of x^0, x^1 and so on along the first axis, those of (x + shift)^k, by Pascal's triangle."""
    sums = powers.copy()
    for k in range(1, len(sums)):
        sums[k:] += shift * sums[k - 1 : -1]
    return sums


def share(events: np.ndarray, used: np.ndarray) -> Measured:
    p = events / used
    return Measured(p, np.sqrt(p * (1 - p) / used), used)


def average(terms: Terms | Powers) -> Measured:
    mean = terms.total / terms.used
    variance = np.maximum(terms.squares / terms.used - mean * mean, 0)
    return Measured(mean, np.sqrt(variance / (terms.used - 1)), terms.used)


def error_of_the_mean(terms: Terms) -> np.ndarray:
    """0 where there are too few terms to tell."""
    with np.errstate(all="ignore"):
        error = average(terms).mcse
    return np.where(np.isfinite(error), error, 0.0)


def ratio(pairs: Pairs) -> Measured:
    """r = mean(first) / mean(second). Its error is that of mean(first - r second), over mean(second)."""
    r, n = pairs.first / pairs.second, pairs.used
    residual_squares = pairs.added(-r).squares
    residual_squares[residual_squares < _ROUNDING * pairs.first_squares] = 0
    return Measured(r, np.sqrt(residual_squares * n / (n - 1)) / abs(pairs.second), n)


def root(square: Measured) -> Measured:
    value = np.sqrt(square.value)
    return Measured(value, np.where(square.mcse == 0, 0, square.mcse / (2 * value)), square.used)
