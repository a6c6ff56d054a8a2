"""What a record's limits mean, and whether they hold a value.

Limits with lower <= upper are the closed interval between them, and either may be infinite. Limits with lower > upper
are the two half-lines (-inf, upper] and [lower, inf). A record with a NaN limit has no set.

With discrete data a limit often equals the truth in exact arithmetic, so a value within rounding of a limit is held.
Rounding is measured against the numbers behind the limit, which keeps the answer the same in any unit.
"""

import math
from typing import Annotated, NamedTuple

from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import larger, smaller, where
from coverlab_kernels.simd.types import In, Lanes, Out
from coverlab_kernels.statistics.intervals import ESTIMATE, LOWER, UPPER, Records

ROUNDING = 16 * 2.0**-52
"""The relative error of a few operations."""
_ROUNDING_OF_SUMS = 1e-12
_NEGLIGIBLE = 1e-6


class ConfidenceSet(NamedTuple):
    lower: Lanes
    upper: Lanes
    known: Lanes
    """Whether there is a set."""
    split: Lanes
    """Whether it is two half-lines."""
    width: Lanes
    """Its length: 0 where there is no set, or where the limits tie."""
    tolerance: Lanes


@inline
def _finite_size(x: Lanes) -> Lanes:
    return where(abs(x) < math.inf, abs(x), 0.0)


@inline
def confidence_set(records: In, cell: int, i: int, centre: float) -> ConfidenceSet:
    """Of tile i. `centre` is a typical estimate: the size of the data where records are measured from a new value."""
    lower, upper = records[LOWER, cell, i], records[UPPER, cell, i]
    size = larger(_finite_size(records[ESTIMATE, cell, i]), larger(_finite_size(lower), _finite_size(upper)))
    length = upper - lower
    # A long sum gathers more rounding. That is allowed for only while it is a negligible part of the interval, so
    # that data far from 0 are not over-covered.
    of_sums = smaller(_NEGLIGIBLE * abs(length), _ROUNDING_OF_SUMS * larger(abs(centre), size))
    tolerance = larger(of_sums, ROUNDING * size)
    split = length < -tolerance
    width = where(split, math.inf, where(length > tolerance, length, 0.0))
    return ConfidenceSet(lower, upper, (lower == lower) & (upper == upper), split, width, tolerance)


@inline
def holds(limits: ConfidenceSet, value: float, slack: float) -> Lanes:
    """`slack` is rounding in the value that the record does not show."""
    # In [2, 1e20] the rounding of the far limit must not reach 1.5.
    tolerance = smaller(limits.tolerance, _NEGLIGIBLE * abs(value) if value != 0.0 else math.inf) + slack
    from_lower, to_upper = limits.lower - tolerance <= value, value <= limits.upper + tolerance
    return (from_lower & to_upper) | (limits.split & (from_lower | to_upper))


@kernel
def holding(records: Records, value: float, out: Annotated[Out, "cell, tile"]) -> None:
    """1 where the set holds the value, and else 0."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            out[cell, i] = where(holds(confidence_set(records, cell, i, 0.0), value, 0.0), 1.0, 0.0)
