"""Exact medians of many series at once, with their Monte Carlo errors, from values that come a few at a time.

Replicates are independent, so the median of the first n lies within a few times sqrt(n) ranks of the median of them
all. Only a window of values around it is kept, and the others are counted (Munro and Paterson's method). A window is
narrowed just when it is full, so nothing depends on how the values are cut into chunks.
"""

import math
from statistics import NormalDist

import numpy as np

from coverlab.measures.monte_carlo import Measured
from coverlab_kernels.runtime.tape import Tape
from coverlab_kernels.statistics import medians
from coverlab_kernels.statistics.medians import BELOW, HELD, READ, SEEN

_REACH = 6
"""A window's reach to either side, in standard deviations of the median's rank. It fails about once in 10^8."""
_AT_ONCE = 256  # windows, of which narrowing makes a copy
_SCORES = np.array([NormalDist().inv_cdf((k + 0.5) / 16) for k in range(16)])
_SCORES /= _SCORES.std()
# The two middle ranks, and then one for each score.
_HALF_SCORES, _BACK = np.r_[0, 0, _SCORES / 2], np.r_[0.5, 0, np.zeros_like(_SCORES)]


def room_for(count: int) -> int:
    """The size of a window for a series of so many values. A short series is quicker to sort whole."""
    return min(count, max(1200, 256 + _REACH * math.isqrt(count))) + 1


class Medians:
    def __init__(self, series: int, room: int) -> None:
        """With more room than a series has values, they may come in any order."""
        self._window = np.empty((series, room))
        self._bounds = np.empty((series, 2))
        self._bounds[:] = -np.inf, np.inf
        self._counts = np.zeros((series, len(medians.COUNTS)), np.int64)

    def add(self, values: np.ndarray) -> None:
        """`values` is [series, value]. NaN is left out."""
        self._counts[:, READ] = 0
        while True:
            Tape(eager=True).call(medians.sift, values, self._bounds, self._counts, window=self._window)
            full = (self._counts[:, HELD] == self._window.shape[1]).nonzero()[0]
            if not len(full):
                return
            for start in range(0, len(full), _AT_ONCE):
                self._narrow(full[start : start + _AT_ONCE])

    def _narrow(self, full: np.ndarray) -> None:
        window, seen = np.sort(self._window[full]), self._counts[full, SEEN, None]
        ranks = seen / 2 + _REACH * np.sqrt(seen) / 2 * (-1, 1)
        bounds = _at_ranks(ranks, window, self._counts[full], self._bounds[full])
        start, stop = (window <= bounds[:, :1]).sum(1), (window < bounds[:, 1:]).sum(1)
        for series, values, first, end in zip(full.tolist(), window, start.tolist(), stop.tolist(), strict=True):
            self._window[series, : max(0, end - first)] = values[first:end]
        self._bounds[full] = bounds
        self._counts[full, BELOW] += start
        self._counts[full, HELD] = np.maximum(stop - start, 0)

    @np.errstate(all="ignore")
    def measured(self) -> Measured:
        """[series]. In a resample the median's rank is normal, with a standard deviation of sqrt(n) / 2.

        The error is the spread of the values at such ranks, which needs no density and so suits discrete values too.
        """
        n = self._counts[:, SEEN]
        held = self._counts[:, HELD, None]
        window = np.where(np.arange(self._window.shape[1]) < held, self._window, self._bounds[:, 1:])
        window.sort()
        ranks = n[:, None] / 2 + np.sqrt(n)[:, None] * _HALF_SCORES - _BACK
        values = _at_ranks(np.minimum(ranks, n[:, None] - 1), window, self._counts, self._bounds)
        median = (values[:, 0] + values[:, 1]) / 2
        distances = values[:, 2:] - median[:, None]
        distances -= distances.sum(1, keepdims=True) / len(_SCORES)
        error = np.sqrt((distances * distances).sum(1) / len(_SCORES))
        return Measured(np.where(n > 0, median, np.nan), np.where(n > 1, error, np.nan), n)


def _at_ranks(ranks: np.ndarray, window: np.ndarray, counts: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The values at ranks [series, k], from 0 and rounded down. A rank below a sorted window ties with its lower
    bound, and one above it with its upper bound.
    """
    places = np.maximum(ranks, 0).astype(np.int64) - counts[:, BELOW, None]
    inside = window[np.arange(len(window))[:, None], places % window.shape[1]]
    return np.where(places < 0, bounds[:, :1], np.where(places < window.shape[1], inside, bounds[:, 1:]))
