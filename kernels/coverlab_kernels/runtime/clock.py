"""Timing steps on a tape."""

from typing import Annotated

import numpy as np

from coverlab_kernels.runtime.control import play
from coverlab_kernels.simd.cycles import ticks
from coverlab_kernels.simd.jit import kernel
from coverlab_kernels.simd.types import Counter, PlainOut, Steps


@kernel
def timed(steps: Steps, inner: Counter, totals: Annotated[PlainOut, 2, np.int64]) -> None:
    """Add the steps' ticks to totals[0], and one call to totals[1].

    Timed steps inside them add their ticks to `inner`, and do not count.
    """
    earlier = inner[0]
    inner[0] = 0
    start = ticks()
    play(steps)
    spent = ticks() - start
    totals[0] += spent - inner[0]
    totals[1] += 1
    inner[0] = earlier + spent
