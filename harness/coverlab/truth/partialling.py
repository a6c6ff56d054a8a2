"""Weighted least squares on a coefficient for each group, in many replicates at once."""

from collections.abc import Sequence

import numpy as np
import scipy  # it loads `sparse` on first use, which most runs are spared

_STEPS = 500


class GroupFit:
    """Arrays are [row, replicate]. Row i is in the groups `groups[k][i]`, whose coefficients multiply `factors[k]`.

    Groupings may be crossed, so the normal equations are solved by conjugate gradients. One grouping takes one step.
    """

    def __init__(self, groups: Sequence[np.ndarray], factors: Sequence[np.ndarray], weights: np.ndarray) -> None:
        self._factors, self._weights, rows = factors, weights, np.arange(len(weights))
        self._members = [scipy.sparse.csr_array((np.ones(len(rows)), (labels, rows))) for labels in groups]
        starts = np.cumsum([0, *(members.shape[0] for members in self._members)])
        self._positions = [start + labels for start, labels in zip(starts, groups, strict=False)]
        diagonal = np.vstack([members @ (weights * f * f) for members, f in zip(self._members, factors, strict=True)])
        self._preconditioner = _ratio(np.ones(()), diagonal)

    def _sums(self, terms: np.ndarray) -> np.ndarray:
        """F' terms, for the groups' columns F."""
        return np.vstack([members @ (terms * f) for members, f in zip(self._members, self._factors, strict=True)])

    def _by_row(self, coefficients: np.ndarray) -> np.ndarray:
        """F coefficients."""
        parts = (coefficients[positions] * f for positions, f in zip(self._positions, self._factors, strict=True))
        return sum(parts, np.zeros(()))

    def step(self, scores: np.ndarray) -> np.ndarray:
        """F inv(F'WF) F' scores: what a Newton step adds to each row."""
        remainder = self._sums(scores)
        fitted, direction = np.zeros(self._weights.shape), self._preconditioner * remainder
        norm = (remainder * direction).sum(0)
        rounding = 1e-28 * _ratio(scores * scores, self._weights).sum(0)
        for _ in range(_STEPS):
            if not (unfinished := norm > rounding).any():
                break
            change = self._by_row(direction)
            effect = self._sums(self._weights * change)
            length = np.where(unfinished, _ratio(norm, (direction * effect).sum(0)), 0)
            fitted += length * change
            remainder -= length * effect
            before, norm = norm, (remainder * remainder * self._preconditioner).sum(0)
            direction = self._preconditioner * remainder + _ratio(norm, before) * direction
        return fitted

    def residuals(self, column: np.ndarray) -> np.ndarray:
        """Exactly 0 for a column that the groups account for, so that it shows as collinear."""
        left = column - self.step(self._weights * column)
        squares, before = ((self._weights * part * part).sum(0) for part in (left, column))
        return left * (squares > 1e-22 * before)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """0 where b is not positive."""
    return a / np.where(b > 0, b, np.inf)
