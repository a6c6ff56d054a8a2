"""Totals over groups of rows that differ from lane to lane.

A group is known by a *position*, a whole number from 0 to n - 1, such as `sorting.ranks` gives to equal values.
"""

from typing import Annotated

from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import like, to_integer, where
from coverlab_kernels.simd.rows import gather, offsets, scatter, scatter_add
from coverlab_kernels.simd.types import In, Lanes, Out, Scratch


@inline
def _place(position: Lanes, array: In) -> Lanes:
    """Its offset in the array. Invalid data may give a position that is not there, which is taken as 0."""
    return offsets(to_integer(where((position >= 0.0) & (position < len(array)), position, 0.0)), array)


@kernel
def totals(
    values: Annotated[In, "n"],
    positions: Annotated[In, "n"],
    at: Annotated[In, "n"],
    before: bool,
    sums: Annotated[Scratch, "n"],
    out: Annotated[Out, "n"],
) -> None:
    """out[i] = the sum of the values whose position is at[i]; or, with `before`, is less than that."""
    for k in range(len(sums)):
        sums[k] = like(sums, 0.0)
    for i in range(len(values)):
        scatter_add(sums, _place(positions[i], sums), values[i])
    if before:
        so_far = like(sums, 0.0)
        for k in range(len(sums)):
            sums[k], so_far = so_far, so_far + sums[k]
    for i in range(len(out)):
        out[i] = gather(sums, _place(at[i], sums))


@kernel
def firsts(positions: Annotated[In, "n"], unseen: Annotated[Scratch, "n"], out: Annotated[Out, "n"]) -> None:
    """1 for the first row at each position, and 0 for the others."""
    for k in range(len(unseen)):
        unseen[k] = like(unseen, 1.0)
    for i in range(len(out)):
        place = _place(positions[i], unseen)
        out[i] = gather(unseen, place)
        scatter(unseen, place, like(unseen, 0.0))
