"""Random splits of the rows, and every least-squares candidate's error on the rows that a split holds out."""

from typing import Annotated

import numpy as np

from coverlab_kernels.numerics.linalg import factor
from coverlab_kernels.random.samplers import uniform
from coverlab_kernels.random.streams import STATE, Stream, load, store
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import fma, like, where
from coverlab_kernels.simd.types import In, InOut, Out, Plain, Scratch, Turn
from coverlab_kernels.statistics.selection import SWEEPABLE


@kernel
def draw_split(
    start: Annotated[In, STATE, np.uint64],
    stream: Stream,
    sizes: Annotated[Plain, "turns", np.int64],
    disjoint: bool,
    turn: Turn,
    available: Annotated[InOut, "n"],
    kept: Annotated[Out, "n"],
    held: Annotated[Out, "n"],
) -> None:
    """`held` is 1 for a simple random sample of sizes[turn] rows, and `kept` is 1 for the others.

    At turn 0 the stream goes back to `start`, so every loop over the turns has the same splits. Those that are
    `disjoint` take only rows that no earlier turn took. Each row is taken with probability (rows wanted) / (rows left).
    """
    if turn[0] == 0:
        store(stream, load(start))
    left, wanted = like(held, 0.0), like(held, float(sizes[turn[0]]))
    for i in range(len(held)):
        if turn[0] == 0 or not disjoint:
            available[i] = like(held, 1.0)
        left += available[i]
    uniform(stream, held)
    for i in range(len(held)):
        taken = where(held[i] * left < wanted, available[i], 0.0)
        left -= available[i]
        wanted -= taken
        available[i] -= taken
        held[i], kept[i] = taken, 1.0 - taken


@inline
def _eliminate_from_both(kept: InOut, held: InOut, target: int, j: int, m: Scratch) -> None:
    """Replace each later column a by a + m[a] j, its residual on column j in the kept rows.

    The same change in the held rows leaves the errors in the response's place.
    """
    source = target - 1
    inverse = -1.0 / kept[source, j, j]
    for a in range(j + 1, kept.shape[1]):
        m[a] = kept[source, a, j] * inverse
        with_j = fma(m[a], held[source, j, j], held[source, a, j])  # the new column a times column j
        for b in range(j + 1, a + 1):
            kept[target, a, b] = fma(m[a], kept[source, b, j], kept[source, a, b])
            held[target, a, b] = fma(m[b], with_j, fma(m[a], held[source, b, j], held[source, a, b]))


@kernel
def sweep_split(
    kept: Annotated[InOut, "depth, q, q"],
    held: Annotated[InOut, "depth, q, q"],
    program: Annotated[Plain, "step, 2", np.int64],
    completed: Annotated[Plain, "step", np.int64],
    work: Annotated[Scratch, "q, q"],
    errors: Annotated[Out, "candidate"],
    poor: Annotated[Out, 1],
) -> None:
    """Each candidate's sum of squared errors on the held rows, when it is fitted to the kept ones.

    kept[0] and held[0] are the Gram matrices of those rows, the response last, and the program is `selection.sweep`'s.
    `completed` is the candidate that has a step's columns, or -1. `poor` is 1 where that would lose digits.
    """
    y = kept.shape[1] - 1
    poor[0] = where(factor(kept[0], work) > SWEEPABLE, 0.0, 1.0)
    for step in range(len(program)):
        target, j = program[step, 0], program[step, 1]
        if target > 0:
            _eliminate_from_both(kept, held, target, j, work[0])
        if completed[step] >= 0:
            errors[completed[step]] = held[target, y, y]
