"""Conditions as the numbers 0 and 1. NaN passes through them, so a comparison cannot hide an invalid value."""

import math

from coverlab_kernels.simd.jit import inline
from coverlab_kernels.simd.lanes import larger, smaller, where
from coverlab_kernels.simd.types import Lanes


@inline
def less(x: Lanes, y: Lanes) -> Lanes:
    return where(x < y, 1.0, where(x >= y, 0.0, math.nan))


@inline
def less_equal(x: Lanes, y: Lanes) -> Lanes:
    return where(x <= y, 1.0, where(x > y, 0.0, math.nan))


@inline
def equal(x: Lanes, y: Lanes) -> Lanes:
    return where(x == y, 1.0, where((x < y) | (x > y), 0.0, math.nan))


@inline
def choose(condition: Lanes, then: Lanes, otherwise: Lanes) -> Lanes:
    return where(condition == 0.0, otherwise, where(condition == condition, then, math.nan))


@inline
def minimum(x: Lanes, y: Lanes) -> Lanes:
    return where(x == x, smaller(x, y), x)


@inline
def maximum(x: Lanes, y: Lanes) -> Lanes:
    return where(x == x, larger(x, y), x)
