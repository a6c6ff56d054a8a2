"""Columns seen four rows at a time.

A column holds n rows of lanes, followed by zeros up to a multiple of `ROWS`. A block is `ROWS` consecutive rows as one
vector. Looping over blocks gives the processor independent chains to overlap, and keeps a tile of a single lane
vectorised, with the same bits at any width. Every kernel that writes a column leaves the padding zero.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array, populate_array

from coverlab_kernels.simd.jit import inline
from coverlab_kernels.simd.lanes import MASK, Vector, larger, like, widen
from coverlab_kernels.simd.types import In, InOut, Lanes

ROWS = 4

A = TypeVar("A", bound=In)


def array_of(vector: Vector, dimensions: int) -> Any:
    return types.Array(vector, dimensions, "A", aligned=False)


def _blocks(typing: Any, array: Any) -> Any:
    block = array.dtype.but(count=ROWS * array.dtype.count)
    result = array_of(block, array.ndim)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        source, view = make_array(array)(context, builder, args[0]), make_array(result)(context, builder)
        *outer, n = cgutils.unpack_tuple(builder, source.shape)
        size = n.type(8 * block.count)
        populate_array(
            view,
            data=builder.bitcast(source.data, view.data.type),
            shape=[*outer, builder.udiv(builder.add(n, n.type(ROWS - 1)), n.type(ROWS))],
            strides=[*cgutils.unpack_tuple(builder, source.strides)[:-1], size],
            itemsize=size,
            meminfo=None,
        )
        return view._getvalue()

    return result(array), lower


def _split(typing: Any, block: Any) -> Any:
    row = block.but(count=block.count // ROWS)
    result = types.UniTuple(row, ROWS)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        rows = [row.part(builder, args[0], r * row.count) for r in range(ROWS)]
        return context.make_tuple(builder, result, rows)

    return result(block), lower


def _join(typing: Any, first: Any, second: Any) -> Any:
    result = first.but(count=2 * first.count)
    return result(first, second), lambda context, builder, sig, args: result.joined(builder, *args)


def _in_sample(typing: Any, column: Any, i: Any) -> Any:
    width = column.dtype.count
    block = column.dtype.but(types.int64, ROWS * width)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        n = cgutils.unpack_tuple(builder, make_array(column)(context, builder, args[0]).shape)[-1]
        left = builder.sub(n, builder.mul(context.cast(builder, args[1], i, types.int64), n.type(ROWS)))
        positions = block.positions(builder)
        rows = builder.udiv(positions, positions.type(width))
        return builder.icmp_signed("<", rows, widen(context, builder, left, types.int64, block))

    return block.but(MASK)(column, i), lower


blocks: Callable[[A], A] = intrinsic(_blocks)
"""View [..., n] rows as [..., ceil(n / ROWS)] blocks."""
split: Callable[[Lanes], tuple[Lanes, Lanes, Lanes, Lanes]] = intrinsic(_split)
"""The rows of a block."""
join: Callable[[Lanes, Lanes], Lanes] = intrinsic(_join)
"""Two vectors end to end."""
in_sample: Callable[[In, int], Lanes] = intrinsic(_in_sample)
"""in_sample(column, i): which entries of block i of the column are rows, not padding."""


@inline
def fold(block: Lanes) -> Lanes:
    """The sum of a block's rows."""
    a, b, c, d = split(block)
    return (a + b) + (c + d)


@inline
def fold_larger(block: Lanes) -> Lanes:
    """The largest of a block's rows."""
    a, b, c, d = split(block)
    return larger(larger(a, b), larger(c, d))


@inline
def clear_padding(column: InOut) -> None:
    for i in range(len(column), ROWS * len(blocks(column))):
        column[i] = like(column, 0.0)
