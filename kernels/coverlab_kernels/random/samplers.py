"""Standard continuous draws, from which the distributions are built. Each fills a column from a stream.

A parameter is a column too. Where it is invalid the draw is NaN.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import log1pmx, minus_log
from coverlab_kernels.random.streams import Stream, advance_where, as_uniform, load, next_block, normal_pair, store
from coverlab_kernels.simd.blocks import blocks, clear_padding
from coverlab_kernels.simd.jit import inline, kernel, routine
from coverlab_kernels.simd.lanes import any_lane, as_bits, fma, larger, like, smaller, sqrt, to_real, where
from coverlab_kernels.simd.rows import gather, offsets, scatter
from coverlab_kernels.simd.types import In, InOut, Lanes, Out

ERLANG_SHAPES = range(1, 11)
"""Where `erlang` is quicker than `gamma`."""
_LISTED = 63  # blocks whose doubtful proposals fit in the bits of a word


@kernel
def uniform(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        word, state = next_block(state)
        out[i] = as_uniform(word)
    store(stream, state)
    clear_padding(column)


@kernel
def erlang(stream: Stream, column: Annotated[Out, "n"], shape: int) -> None:
    """A gamma of a whole shape: minus the logarithm of a product of so many uniforms.

    A word gives two of them, the second with its halves swapped. Together they fill the square to within 2^-32.
    """
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        product = like(out, 1.0)
        for _ in range(shape // 2):
            word, state = next_block(state)
            product *= as_uniform(word) * as_uniform((word << 32) | (word >> 32))
        if shape % 2:
            word, state = next_block(state)
            product *= as_uniform(word)
        out[i] = product
    store(stream, state)
    for i in range(len(out)):  # a loop of its own leaves the registers to the logarithm
        out[i] = minus_log(out[i])
    clear_padding(column)


@kernel
def exponential(stream: Stream, column: Annotated[Out, "n"]) -> None:
    erlang(stream, column, 1)


@kernel
def normal(stream: Stream, column: Annotated[Out, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(0, len(out), 2):
        first, second, state = normal_pair(state)
        out[min(i + 1, len(out) - 1)] = second  # without a block of its own, it is overwritten by the first
        out[i] = first
    store(stream, state)
    clear_padding(column)


@inline
def _rejection_bound(t: Lanes, d: Lanes) -> tuple[Lanes, Lanes]:
    """At most the chance that a proposal is rejected: 3 d t^4 / (4 min(1, 1 + t)), as a fraction."""
    return 0.75 * d * (t * t) * (t * t), smaller(1.0 + t, 1.0)


@routine
def _test_exactly(stream: InOut, out: InOut, shape: In, unsure: Lanes) -> None:
    """The exact test, and new proposals t until one passes, in the blocks whose bits are set in `unsure`.

    Each generator works through its own list, so one round serves a proposal from each of many blocks.
    """
    state = load(stream)
    retrying = unsure != unsure  # nowhere, at first
    while any_lane(unsure != 0):
        waiting, lowest_bit = unsure != 0, unsure & -unsure
        block = (as_bits(to_real(lowest_bit)) >> 52) - 1023  # the exponent of a power of two
        at = offsets(where(waiting, block, 0), out)
        d = gather(shape, at) - 1 / 3
        c, first_proposal = 1.0 / sqrt(9.0 * d), gather(out, at)
        z, _, moved = normal_pair(state)
        word, moved = next_block(moved)
        state = advance_where(waiting, moved, state)
        t = larger(where(retrying, c * z, first_proposal), -1.0)
        # A first proposal's uniform is known to have failed the squeeze.
        top, bottom = _rejection_bound(t, d)
        u = where(retrying | (top >= bottom), as_uniform(word), 1.0 - as_uniform(word) * top / bottom)
        # Accept if log u < z^2 / 2 + d (1 - v + log v) for v = (1 + t)^3, arranged so that a huge d loses no digits.
        accepted = waiting & (3.0 * d * fma(t * t, fma(t, -1 / 3, 0.5), log1pmx(t)) + minus_log(u) > 0.0)
        scatter(out, at, where(accepted, t, first_proposal))
        unsure = where(accepted, unsure ^ lowest_bit, unsure)
        retrying = waiting & ~accepted
    store(stream, state)


@kernel
def gamma(stream: Stream, column: Annotated[Out, "n"], shapes: Annotated[In, "n"]) -> None:
    """Marsaglia and Tsang's sampler, for shape >= 1: d (1 + t)^3, where d = shape - 1/3 and t = normal / sqrt(9 d).

    A squeeze accepts most proposals. The others are listed in the bits of `unsure`, and tested afterwards.
    """
    normal(stream, column)
    d = c = like(blocks(column), math.nan)
    for start in range(0, len(blocks(column)), _LISTED):
        out, shape = blocks(column)[start : start + _LISTED], blocks(shapes)[start : start + _LISTED]
        state, unsure = load(stream), like(blocks(stream), 0)
        for i in range(len(out)):
            if any_lane(shape[i] - 1 / 3 != d):  # a constant shape needs one square root
                d = shape[i] - 1 / 3
                c = where((shape[i] >= 1.0) & (d < math.inf), 1.0 / sqrt(9.0 * d), math.nan)
            word, state = next_block(state)
            t = c * out[i]
            out[i] = t
            top, bottom = _rejection_bound(t, d)
            unsure = where(as_uniform(word) * bottom <= top, unsure | (1 << i), unsure)
        store(stream, state)
        _test_exactly(stream, out, shape, unsure)
        for i in range(len(out)):
            cube_root = 1.0 + out[i]
            out[i] = (shape[i] - 1 / 3) * cube_root * cube_root * cube_root
    clear_padding(column)
