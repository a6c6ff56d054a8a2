"""Random streams, started from a key and the replicate's number.

A replicate's stream is four SFC64 generators, one for each row of a block: a single one is bound by its own latency.
"""

import hashlib
import math
from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.elementary import ONE_BITS, SIN, minus_log, times_sign
from coverlab_kernels.simd.blocks import ROWS, blocks, join
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import as_real, fma, like, opaque, polynomial, sqrt, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain

VERSION = 2
"""Raised by any change to the data that a seed gives, so that older results are computed afresh before they grow."""
State = tuple[Lanes, Lanes, Lanes, Lanes]
"""SFC64's three words and its counter."""
_GOLDEN = 0x9E3779B97F4A7C15  # SplitMix64's increment
STATE = 4 * ROWS
"""Words in a stream."""
Stream = Annotated[InOut, STATE, np.uint64]
Key = Annotated[Plain, 3, np.uint64]
"""From `stream_key`."""


def stream_key(*parts: object) -> np.ndarray:
    """Three words from the parts' `repr`, which keeps (7,), (7, 0) and (7, 0, 0) apart."""
    return np.frombuffer(hashlib.blake2b(repr(parts).encode(), digest_size=24).digest(), "<u8").copy()


@inline
def _mix(z: Lanes) -> Lanes:
    """SplitMix64's finaliser: a bijection in which every bit reaches every other."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


@inline
def load(stream: In) -> State:
    words = blocks(stream)
    return words[0], words[1], words[2], words[3]


@inline
def store(stream: Out, state: State) -> None:
    words = blocks(stream)
    words[0], words[1], words[2], words[3] = state


@kernel
def seed(stream: Stream, key: Key, replicate: Annotated[In, 1, np.uint64]) -> None:
    """Start the replicate's stream. No two generators of a key get the same state."""
    first = replicate[0] * ROWS
    generators = join(join(first, first + 1), join(first + 2, first + 3))
    start = generators * _GOLDEN
    store(stream, (_mix(start + key[0]), _mix(start + key[1]), _mix(start + key[2]), like(start, 1)))


@kernel
def seed_each(
    streams: Annotated[Out, "tile", STATE, np.uint64], key: Key, replicates: Annotated[In, "tile", np.uint64]
) -> None:
    for tile in range(len(streams)):
        seed(streams[tile], key, replicates[tile:])


@kernel
def advance(replicate: Annotated[InOut, 1, np.uint64], step: int) -> None:
    """Go on to the replicates of the next tile."""
    replicate[0] = replicate[0] + step


@inline
def next_block(state: State) -> tuple[Lanes, State]:
    """A random word for each row of a block."""
    a, b, c, counter = state
    word = a + b + counter
    rotated = (c << 24) | (c >> 40)
    # LLVM adds a constant 1 with vpternlog, which waits for whatever last used its register. That can halve the speed.
    return word, (b ^ (b >> 11), c + (c << 3), rotated + word, counter + opaque(1))


@inline
def advance_where(moved: Lanes, new: State, old: State) -> State:
    """Advance only some generators, so that one replicate's rejections cannot shift its neighbours' streams."""
    a, b = where(moved, new[0], old[0]), where(moved, new[1], old[1])
    return a, b, where(moved, new[2], old[2]), where(moved, new[3], old[3])


@inline
def as_uniform(word: Lanes) -> Lanes:
    """Uniform on the midpoints of 2^52 equal cells of (0, 1): never 0 or 1."""
    return as_real((word >> 12) | ONE_BITS) - (1.0 - 2.0**-53)


@inline
def normal_pair(state: State) -> tuple[Lanes, Lanes, State]:
    """Two blocks of standard normals, by Box and Muller. They reach 8.5 standard deviations."""
    first, state = next_block(state)
    second, state = next_block(state)
    # Twice an angle in (-pi/4, pi/4) covers half the circle, and a spare bit picks the half.
    radius = times_sign(sqrt(8.0 * minus_log(as_uniform(first))), as_real(second << 63))
    angle = (as_real((second >> 12) | ONE_BITS) - 1.5) * (math.pi / 2)
    square = angle * angle
    sine = fma(angle * square, polynomial(square, SIN), angle)
    cosine_squared = fma(-sine, sine, 1.0)
    return radius * sine * sqrt(cosine_squared), radius * (cosine_squared - 0.5), state
