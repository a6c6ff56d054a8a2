"""Standard continuous draws, from which the distributions are built. Each fills a column [n] from a stream.

A parameter is a column too. Where it is invalid the draw is NaN.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import log1pmx, minus_log
from coverlab_kernels.random.streams import Stream, keep, load, next_block, normal_pair, store, unit
from coverlab_kernels.simd.blocks import blocks, clear_padding
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, as_bits, fma, larger, like, smaller, sqrt, to_real, where
from coverlab_kernels.simd.rows import gather, offsets, scatter
from coverlab_kernels.simd.types import In, InOut, Lanes, Out

_LISTED = 63  # blocks whose doubtful proposals fit in the bits of a word


@kernel
def uniform(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        word, state = next_block(state)
        out[i] = unit(word)
    store(stream, state)
    clear_padding(column)


@kernel
def exponential(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        word, state = next_block(state)
        out[i] = minus_log(unit(word))
    store(stream, state)
    clear_padding(column)


@kernel
def normal(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(0, len(out), 2):
        first, second, state = normal_pair(state)
        out[min(i + 1, len(out) - 1)] = second
        out[i] = first
    store(stream, state)
    clear_padding(column)


@inline
def _doubt(t: Lanes, d: Lanes) -> tuple[Lanes, Lanes]:
    """At most the chance that a proposal is rejected: 3 d t^4 / (4 min(1, 1 + t)), as a fraction."""
    return 0.75 * d * (t * t) * (t * t), smaller(1.0 + t, 1.0)


@routine
def _settle_gamma(stream: InOut, out: InOut, shape: In, unsure: Lanes) -> None:
    """The exact test, and new proposals until one passes, in the blocks whose bits are set in `unsure`.

    Each generator works through its own list, so one round serves a proposal from each of many blocks.
    """
    state, fresh = load(stream), unsure != unsure
    while any_lane(unsure != 0):
        waiting, lowest = unsure != 0, unsure & -unsure
        at = offsets(where(waiting, (as_bits(to_real(lowest)) >> 52) - 1023, 0), out)
        d = gather(shape, at) - 1 / 3
        c, old = 1.0 / sqrt(9.0 * d), gather(out, at)
        z, _, moved = normal_pair(state)
        word, moved = next_block(moved)
        state, t = keep(waiting, moved, state), larger(where(fresh, c * z, old), -1.0)
        # A first proposal's uniform is known to have failed the squeeze.
        top, bottom = _doubt(t, d)
        u = where(fresh | (top >= bottom), unit(word), 1.0 - unit(word) * top / bottom)
        # z^2 / 2 + d (1 - v + log v) for v = (1 + t)^3, arranged so that a huge shape loses no digits
        accepted = waiting & (3.0 * d * fma(t * t, fma(t, -1 / 3, 0.5), log1pmx(t)) + minus_log(u) > 0.0)
        scatter(out, at, where(accepted, t, old))
        unsure, fresh = where(accepted, unsure ^ lowest, unsure), waiting & ~accepted
    store(stream, state)


@kernel
def gamma(stream: Stream, column: Annotated[Out, "n"], shapes: Annotated[In, "n"]) -> None:
    """Marsaglia and Tsang's sampler, for shape >= 1: d (1 + t)^3, where t is a normal over sqrt(9 d)."""
    normal(stream, column)
    d = c = like(blocks(column), math.nan)
    for start in range(0, len(blocks(column)), _LISTED):
        out, shape = blocks(column)[start : start + _LISTED], blocks(shapes)[start : start + _LISTED]
        state, unsure = load(stream), like(blocks(stream), 0)
        for i in range(len(out)):
            if any_lane(shape[i] - 1 / 3 != d):
                d = shape[i] - 1 / 3
                c = where((shape[i] >= 1.0) & (d < math.inf), 1.0 / sqrt(9.0 * d), math.nan)
            word, state = next_block(state)
            out[i] = t = c * out[i]
            top, bottom = _doubt(t, d)
            unsure = where(unit(word) * bottom <= top, unsure | (1 << i), unsure)
        store(stream, state)
        _settle_gamma(stream, out, shape, unsure)
        for i in range(len(out)):
            root = 1.0 + out[i]
            out[i] = (shape[i] - 1 / 3) * root * root * root
    clear_padding(column)
