"""The values whose medians are measures, and the sieve that keeps only those near a median."""

import math
from typing import Annotated

import numpy as np

from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.lanes import where
from coverlab_kernels.simd.types import Out, Plain, PlainOut
from coverlab_kernels.statistics.confidence_sets import confidence_set
from coverlab_kernels.statistics.intervals import ESTIMATE, Records

RANKED = ("error", "absolute error", "width")
"""An error is an estimate less the truth."""
COUNTS = ("read", "seen", "below", "held")
READ, SEEN, BELOW, HELD = range(len(COUNTS))


@kernel
def ranked(
    records: Records,
    truth: Annotated[Plain, "cell"],
    centre: Annotated[Plain, "cell"],
    out: Annotated[Out, "cell", RANKED, "tile"],
) -> None:
    """out [cell, RANKED, tile], with NaN where a record lacks one."""
    for cell in range(records.shape[1]):
        for i in range(records.shape[2]):
            error, limits = records[ESTIMATE, cell, i] - truth[cell], confidence_set(records, cell, i, centre[cell])
            out[cell, 0, i] = error
            out[cell, 1, i] = abs(error)
            out[cell, 2, i] = where(limits.known, limits.width, math.nan)


@kernel
def sift(
    values: Annotated[Plain, "series, value"],
    bounds: Annotated[Plain, "series, 2"],
    counts: Annotated[PlainOut, "series", COUNTS, np.int64],
    window: Annotated[PlainOut, "series, room"],
) -> None:
    """Go on reading each series until it ends or its window is full.

    A value is seen if it is not NaN, below if it is at most the lower bound, and held if it lies strictly between.
    """
    for series in range(len(values)):
        source, kept, count = values[series], window[series], counts[series]
        low, high = bounds[series, 0], bounds[series, 1]
        read, seen, below, held = count[READ], count[SEEN], count[BELOW], count[HELD]
        # Unsigned positions need no check for counting from the end, and no branch depends on a value.
        while read < len(source) and held < len(kept):
            sure_to_fit = min(len(source) - read, len(kept) - held)
            for k in range(read, read + sure_to_fit):
                value = source[k]
                kept[held] = value
                seen += value == value
                below += value <= low
                held += (low < value) & (value < high)
            read += sure_to_fit
        count[READ], count[SEEN], count[BELOW], count[HELD] = read, seen, below, held
