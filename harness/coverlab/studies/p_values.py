"""P-values, which records keep in the field after the status. Where there is one, it decides in place of the limits."""

import numpy as np

from coverlab_kernels.statistics.hypotheses import P_VALUE
from coverlab_kernels.statistics.intervals import LOWER, UPPER

_ROUNDING = 1e-14
"""So that 0.1 is at most 1 - 0.9."""


def has_p_value(records: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """[cell, replicate]. sizes [cell] is 1 - level, and NaN for a cell that has something else in that field."""
    return ~np.isnan(records[P_VALUE]) & ~np.isnan(sizes)[:, None]


def as_limits(records: np.ndarray, sizes: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
    """The records, with limits that leave out the hypothesis [cell] where p <= size, and hold it where p is larger."""
    decided, beyond = records[:P_VALUE].copy(), (hypothesis + abs(hypothesis) + 1)[:, None]
    has_one, rejects = has_p_value(records, sizes), records[P_VALUE] <= sizes[:, None] + _ROUNDING
    decided[LOWER][has_one] = np.where(rejects, beyond, -np.inf)[has_one]
    decided[UPPER][has_one] = np.inf
    return decided
