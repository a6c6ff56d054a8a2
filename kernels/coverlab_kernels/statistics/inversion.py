"""Inverts the wild bootstrap's test, for one linear target of a least-squares fit.

A hypothesis is known by the sample's t ratio u against it. A resample is linear in u, so its own ratio is
t(u) = (a + b u) / sqrt(c + 2 d u + e u^2). The hypothesis is kept while enough of the resamples have t(u) >= u.
"""

import math
from typing import Annotated

from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, fma, larger, like, smaller, where
from coverlab_kernels.simd.types import In, Lanes, Out, Plain

COEFFICIENTS = ("a", "b", "c", "d", "e")
_FAR = 1e6  # a ratio that stands for infinity
_TIE = 1e-9  # with few clusters a resample can be the sample itself, and that tie must not reject by rounding
_PRECISION = 1e-11
_MOST_STEPS = 5000


@inline
def _reaches(u: Lanes, least: Lanes, a: Lanes, b: Lanes, c: Lanes, d: Lanes, e: Lanes) -> Lanes:
    """Whether t(u) >= least, by their signed squares."""
    numerator = fma(b, u, a)
    return numerator * abs(numerator) >= least * abs(least) * larger(0.0, fma(fma(e, u, d + d), u, c))


@inline
def _count_reaching(ratios: In, side: float, low: Lanes, high: Lanes) -> Lanes:
    """How many resamples have t(u) >= low for some u from low to high. With a side of -1 the ratios are mirrored."""
    x = blocks(ratios)
    count, least = like(x, 0.0), low - _TIE * larger(1.0, abs(low))
    for i in range(x.shape[1]):
        a, b, c, d, e = side * x[0, i], x[1, i], x[2, i], side * x[3, i], x[4, i]
        turning = larger(smaller((a * d - b * c) / (b * d - a * e), high), low)  # t has one turning point
        reaches = _reaches(low, least, a, b, c, d, e) | _reaches(high, least, a, b, c, d, e)
        reaches |= _reaches(turning, least, a, b, c, d, e)
        count += where(reaches & in_sample(ratios, i), 1.0, 0.0)
    return fold(count)


@kernel
def farthest_kept(
    ratios: Annotated[In, COEFFICIENTS, "resample"], enough: Annotated[Plain, "level"], out: Annotated[Out, "2, level"]
) -> None:
    """The largest u at which `enough` resamples have t(u) >= u, and the largest at which they have t(-u) <= -u.

    The kept values need not be an interval. So the search comes in from infinity, and passes a stretch only once it is
    sure that none of it is kept.
    """
    for s in range(2):
        for level in range(len(enough)):
            high, step = like(out, _FAR), like(out, 0.9)
            is_infinite = _count_reaching(ratios, 1.0 - 2 * s, high, high) >= enough[level]
            searching = ~is_infinite
            for _ in range(_MOST_STEPS):
                if not any_lane(searching):
                    break
                low = high - step * larger(1.0, abs(high))
                is_clear = _count_reaching(ratios, 1.0 - 2 * s, low, high) < enough[level]
                high = where(searching & is_clear, low, high)
                step = where(is_clear, smaller(0.9, 1.25 * step), 0.4 * step)
                searching &= (step > _PRECISION) & (high > -_FAR)
            out[s, level] = where(is_infinite, math.inf, where(high > -_FAR, high, math.nan))
