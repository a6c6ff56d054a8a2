"""Random permutations of a column."""

from typing import Annotated

from coverlab_kernels.numerics.elementary import ONE_BITS
from coverlab_kernels.random.streams import Stream, load, next_block, store
from coverlab_kernels.simd.blocks import ROWS, blocks
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import as_real, fma, like, to_integer, where
from coverlab_kernels.simd.rows import gather, offsets, scatter
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Scratch

PANEL = 64
"""Rows chosen at a time."""


@kernel
def shuffle(values: Annotated[In, "n"], places: Annotated[In, "n"], out: Annotated[Out, "n"]) -> None:
    """Fisher and Yates's: value i goes to floor(places[i]), which is at most i, and what was there moves to i."""
    for i in range(len(values)):
        place = offsets(to_integer(places[i]), out)
        out[i] = gather(out, place)
        scatter(out, place, values[i])


@inline
def _choose(bits: Lanes, left: Lanes, wanted: Lanes) -> tuple[Lanes, Lanes]:
    """1 with probability wanted / left, from 52 random bits; and how many are wanted after that."""
    is_chosen = fma(as_real(bits | ONE_BITS), left, -left) < wanted
    return where(is_chosen, 1.0, 0.0), where(is_chosen, wanted - 1.0, wanted)


@inline
def _add_chosen(columns: In, start: int, size: int, chosen: In, sums: InOut, k: int) -> None:
    for m in range(len(columns)):
        even, odd = sums[m, k], like(sums, 0.0)
        for i in range(0, size, 2):
            even = fma(chosen[i], columns[m, start + i], even)
            odd = fma(chosen[i + 1], columns[m, start + i + 1], odd)
        sums[m, k] = even + odd


@kernel
def chosen_sums(
    stream: Stream,
    columns: Annotated[In, "m, n"],
    left: Annotated[In, "n"],
    actual: Annotated[In, "n"],
    work: Annotated[Scratch, ROWS * PANEL],
    observed: Annotated[Out, "m, 1"],
    out: Annotated[Out, "m, permutation"],
) -> None:
    """The columns' sums over the rows where `actual` is 1, and over as many rows chosen at random.

    A row can be chosen if `left`, the number of such rows from it to the end, is not NaN. The rows are gone through
    once (selection sampling), for a block of permutations together. Equal choices give sums with equal bits. The
    number of rows n must be even.
    """
    n, chosen, sums = columns.shape[1], blocks(work), blocks(out)
    count = like(actual, 0.0)
    for i in range(n):
        count += actual[i]
    for m in range(len(columns)):
        observed[m, 0] = like(observed, 0.0)
    for start in range(0, n, PANEL):
        _add_chosen(columns, start, min(PANEL, n - start), actual[start:], observed, 0)

    state = load(stream)
    for group in range(sums.shape[1]):
        wanted = like(sums, count)
        for m in range(len(columns)):
            sums[m, group] = like(sums, 0.0)
        for start in range(0, n, PANEL):
            size = min(PANEL, n - start)
            for i in range(0, size, 2):  # two rows from each random word
                word, state = next_block(state)
                chosen[i], wanted = _choose(word >> 12, left[start + i], wanted)
                chosen[i + 1], wanted = _choose((word << 32) >> 12, left[start + i + 1], wanted)
            _add_chosen(columns, start, size, chosen, sums, group)
    store(stream, state)
