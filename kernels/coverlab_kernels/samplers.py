"""Standard continuous draws, from which the distributions are built. Each fills a column [n] from a stream.

A parameter is a column too. Where it is invalid the draw is NaN.
"""

import math

from coverlab_kernels.blocks import blocks, clear_padding
from coverlab_kernels.elementary import log1pmx, minus_log
from coverlab_kernels.jit import Array, Lanes, inline, kernel
from coverlab_kernels.lanes import any_lane, fma, larger, like, smaller, sqrt, where
from coverlab_kernels.streams import keep, load, next_block, normal_pair, store, unit


@kernel
def uniform(stream: Array, column: Array) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        word, state = next_block(state)
        out[i] = unit(word)
    store(stream, state)
    clear_padding(column)


@kernel
def exponential(stream: Array, column: Array) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        word, state = next_block(state)
        out[i] = minus_log(unit(word))
    store(stream, state)
    clear_padding(column)


@kernel
def normal(stream: Array, column: Array) -> None:
    state, out = load(stream), blocks(column)
    for i in range(0, len(out), 2):
        first, second, state = normal_pair(state)
        out[min(i + 1, len(out) - 1)] = second
        out[i] = first
    store(stream, state)
    clear_padding(column)


@kernel
def _settle_gamma(stream: Array, z: Lanes, u: Lanes, d: Lanes, c: Lanes, pending: Lanes) -> Lanes:
    """The exact test for the proposals that the squeeze left open, and new ones until all are accepted."""
    while True:
        t = larger(c * z, -1.0)
        # z^2 / 2 + d (1 - v + log v) for v = (1 + t)^3, arranged so that a huge shape loses no digits
        pending &= ~(3.0 * d * fma(t * t, fma(t, -1 / 3, 0.5), log1pmx(t)) + minus_log(u) > 0.0)
        if not any_lane(pending):
            return z
        fresh, _, moved = normal_pair(load(stream))
        word, moved = next_block(moved)
        store(stream, keep(pending, moved, load(stream)))
        z, u = where(pending, fresh, z), unit(word)
        pending &= ~_squeezed(c * z, u, d)
        if not any_lane(pending):
            return z


@inline
def _squeezed(t: Lanes, u: Lanes, d: Lanes) -> Lanes:
    """Surely accepted: the log of the chance is at least -3 d t^4 / (4 min(1, 1 + t))."""
    return (1.0 - u) * smaller(1.0 + t, 1.0) > 0.75 * d * (t * t) * (t * t)


@kernel
def gamma(stream: Array, column: Array, shapes: Array) -> None:
    """Marsaglia and Tsang's sampler, for shape >= 1."""
    normal(stream, column)
    out, shape = blocks(column), blocks(shapes)
    d = c = like(out, math.nan)
    for i in range(len(out)):
        if any_lane(shape[i] - 1 / 3 != d):
            d = shape[i] - 1 / 3
            c = where((shape[i] >= 1.0) & (d < math.inf), 1.0 / sqrt(9.0 * d), math.nan)
        word, state = next_block(load(stream))
        store(stream, state)
        z, u = out[i], unit(word)
        pending = ~_squeezed(c * z, u, d) & (c == c)
        if any_lane(pending):
            z = _settle_gamma(stream, z, u, d, c, pending)
        root = fma(c, z, 1.0)
        out[i] = d * root * root * root
    clear_padding(column)
