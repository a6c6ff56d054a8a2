"""Poisson and binomial draws: inversion for a small mean, Hörmann's transformed rejection for a large one.

Each fills a column from a stream. Parameters are columns too, and where they are invalid the draw is NaN.

Rejection proposes k = floor((2 a / (1/2 - |u|) + b) u + centre) from a uniform u on (-1/2, 1/2), and accepts it if a
uniform height under the hat is below P(k). Most are accepted by a squeeze, without P(k). The constants are those of his
algorithms PTRS and BTRS.
"""

import math
from typing import Annotated

from coverlab_kernels.numerics.elementary import exp, log, log1p
from coverlab_kernels.numerics.special import log_poisson, stirling
from coverlab_kernels.random.streams import State, Stream, advance_where, as_uniform, load, next_block, store
from coverlab_kernels.simd.blocks import blocks, clear_padding, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import any_lane, floor, fma, like, smaller, sqrt, where
from coverlab_kernels.simd.types import In, Lanes, Out

_LARGE = 30.0  # the mean from which rejection is the quicker; it is valid from 10


@inline
def _invert(pending: Lanes, mass: Lanes, top: Lanes, slope: Lanes, state: State) -> tuple[Lanes, State]:
    """Walk up from P(0) = mass, where P(k + 1) / P(k) = (top - slope k) / (k + 1)."""
    word, moved = next_block(state)
    left = where(pending, as_uniform(word) - mass, 0.0)
    value, k = like(mass, 0.0), 0.0
    # Rounding can leave the masses a few ulp short of the uniform; the walk then ends where they vanish.
    going = left > 0.0
    while any_lane(going):
        mass = mass * (fma(slope, -k, top) * (1.0 / (k + 1.0)))
        k += 1.0
        value = where(going & (mass > 0.0), k, value)
        left = left - mass
        going = going & (left > 0.0) & (mass > 1e-18)
    return value, advance_where(pending, moved, state)


@inline
def _propose(pending: Lanes, a: Lanes, b: Lanes, centre: Lanes, state: State) -> tuple[Lanes, Lanes, Lanes, State]:
    """A candidate, its distance from the ends of the unit interval, and the uniform that will judge it."""
    first, moved = next_block(state)
    second, moved = next_block(moved)
    u = as_uniform(first) - 0.5
    gap = 0.5 - abs(u)
    return floor(fma(2.0 * a / gap + b, u, centre)), gap, as_uniform(second), advance_where(pending, moved, state)


@kernel
def poisson(stream: Stream, column: Annotated[Out, "n"], means: Annotated[In, "n"]) -> None:
    state, out = load(stream), blocks(column)
    for i in range(len(out)):
        mean = blocks(means)[i]
        valid = (mean >= 0.0) & (mean < math.inf) & in_sample(column, i)
        value, pending = like(mean, 0.0), valid & (mean >= _LARGE)
        if any_lane(valid & ~pending):
            value, state = _invert(valid & ~pending, exp(-mean), mean, like(mean, 0.0), state)
        while any_lane(pending):
            b = fma(2.53, sqrt(mean), 0.931)
            a = fma(0.02483, b, -0.059)
            k, gap, v, state = _propose(pending, a, b, mean + 0.43, state)
            possible = pending & (k >= 0.0)
            accepted = possible & (gap >= 0.07) & ((0.9277 - v) * (b - 2.0) >= 3.6224)
            if any_lane(possible & ~accepted):
                height = v * (1.1239 + 1.1328 / (b - 3.4)) / (a / (gap * gap) + b)
                accepted |= possible & (log(height) <= log_poisson(where(possible, k, mean), mean))
            value, pending = where(accepted, k, value), pending & ~accepted
        out[i] = where(valid, value, math.nan)
    store(stream, state)
    clear_padding(column)


@inline
def _log_binomial(k: Lanes, trials: Lanes, mean: Lanes) -> Lanes:
    """log P(k), up to a constant, from Stirling's series for k! and (trials - k)!.

    The logarithms are of ratios to the mean, so the terms that cancel are only of the size of k - mean.
    """
    excess, failures = k - mean, trials - k
    of_successes = fma(k + 0.5, log1p((excess + 1.0) / mean), stirling(k + 1.0))
    return -of_successes - fma(failures + 0.5, log1p((1.0 - excess) / (trials - mean)), stirling(failures + 1.0))


@kernel
def binomial(
    stream: Stream, column: Annotated[Out, "n"], sizes: Annotated[In, "n"], probabilities: Annotated[In, "n"]
) -> None:
    state, out = load(stream), blocks(column)
    trials = probability = p = mean = odds = none = a = b = top = squeeze = at_mode = like(out, math.nan)
    for i in range(len(out)):
        if any_lane(~((blocks(sizes)[i] == trials) & (blocks(probabilities)[i] == probability))):
            trials, probability = blocks(sizes)[i], blocks(probabilities)[i]
            p = smaller(probability, 1.0 - probability)
            mean = trials * p
            if any_lane(mean < _LARGE):
                odds, none = p / (1.0 - p), exp(trials * log1p(-p))
            if any_lane(mean >= _LARGE):
                sd = sqrt(mean * (1.0 - p))
                b = fma(2.53, sd, 1.15)
                a, top, squeeze = fma(0.0248, b, -0.0873) + 0.01 * p, (2.83 + 5.1 / b) * sd, 0.92 - 4.2 / b
                at_mode = _log_binomial(floor(mean + p), trials, mean)
        valid = (p >= 0.0) & (trials >= 0.0) & (trials < math.inf) & (floor(trials) == trials) & in_sample(column, i)
        value, pending = like(mean, 0.0), valid & (mean >= _LARGE)
        if any_lane(valid & ~pending):
            value, state = _invert(valid & ~pending, none, trials * odds, odds, state)
        while any_lane(pending):
            k, gap, v, state = _propose(pending, a, b, mean + 0.5, state)
            possible = pending & (k >= 0.0) & (k <= trials)
            accepted = possible & (gap >= 0.07) & (v <= squeeze)
            if any_lane(possible & ~accepted):
                height = v * top * gap * gap / fma(b * gap, gap, a)
                accepted |= possible & (log(height) <= _log_binomial(where(possible, k, mean), trials, mean) - at_mode)
            value, pending = where(accepted, k, value), pending & ~accepted
        out[i] = where(valid, where(probability > 0.5, trials - value, value), math.nan)
    store(stream, state)
    clear_padding(column)
