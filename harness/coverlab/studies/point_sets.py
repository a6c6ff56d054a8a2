"""Intervals of one point, as an exact fit gives. Their rounding is the response's, which their records do not show."""

import numpy as np

from coverlab_kernels.statistics.intervals import ESTIMATE, LOWER, UPPER
from coverlab_kernels.statistics.tally import SPAN

_NEGLIGIBLE = 1e-6
"""Beside both the value and the widths of the other replicates' intervals."""
_ROUNDING = 1e-12
"""Beside the value, where none of them has a width."""


@np.errstate(invalid="ignore")
def with_ties_settled(records: np.ndarray, *standards: np.ndarray) -> np.ndarray:
    """Records [field, cell, replicate], where a point that is a standard [cell] up to rounding is exactly that."""
    is_a_point = records[LOWER] == records[UPPER]
    if not is_a_point.any():
        return records
    records, widths, count = records.copy(), records[UPPER] - records[LOWER], records.shape[2]
    widest = np.maximum.reduceat(np.where(np.isfinite(widths), widths, 0), np.arange(0, count, SPAN), axis=1)
    widest = np.repeat(widest, SPAN, axis=1)[:, :count]
    for standard in standards:
        value = standard[:, None]
        tolerance = np.where(widest > 0, _NEGLIGIBLE * np.minimum(widest, abs(value)), _ROUNDING * abs(value))
        for field in (ESTIMATE, LOWER, UPPER):
            np.copyto(records[field], value, where=is_a_point & (abs(records[field] - value) < tolerance))
    return records
