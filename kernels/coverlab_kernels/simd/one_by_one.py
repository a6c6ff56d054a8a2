"""Loops that take lanes one at a time, which on a processor is quicker than gathering and scattering vectors.

A *panel* lists drawn rows for each lane and each row of a block: their offsets in a column, two to a word.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import make_array

from coverlab_kernels.simd.jit import inline
from coverlab_kernels.simd.lanes import like
from coverlab_kernels.simd.rows import offsets
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Plain, PlainOut

_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)


def _pointer(typing: Any, array: Any) -> Any:
    result = types.CPointer(array.dtype.scalar)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        return builder.bitcast(make_array(array)(context, builder, args[0]).data, context.get_value_type(result))

    return result(array), lower


_words: Callable[[In], PlainOut] = intrinsic(_pointer)
"""The numbers in an array of vectors, one after another."""


@inline
def pack_rows(first: Lanes, second: Lanes, column: In) -> Lanes:
    """A panel's entry for two rows of an array like `column`."""
    return offsets(first | (second << 32), column) | (offsets(like(first, 0), column) << 32)


@inline
def count_drawn(panel: In, size: int, counts: InOut) -> None:
    """Add 1 to counts, in blocks, at each of the panel's first `size` rows."""
    width, packed, cells = counts.itemsize // 8, _words(panel), _words(counts)
    for k in range(size // 2 * width):
        word = packed[k]
        cells[word & _LOW] += 1.0
        cells[word >> _HALF] += 1.0
    for k in range(size // 2 * width, (size + 1) // 2 * width):  # the last of an odd number
        cells[packed[k] & _LOW] += 1.0


@inline
def add_drawn(column: In, panel: In, size: int, total: InOut) -> None:
    """Add the column's values at the panel's first `size` rows to the block total[0].

    Eight running totals keep the adders busy.
    """
    width, source, packed, totals = total.itemsize // 8, _words(column), _words(panel), _words(total)
    end = size // 2 * width
    for k in range(0, width, 4):
        a = b = c = d = e = f = g = h = 0.0
        for i in range(k, end, width):
            a, b = a + source[packed[i] & _LOW], b + source[packed[i] >> _HALF]
            c, d = c + source[packed[i + 1] & _LOW], d + source[packed[i + 1] >> _HALF]
            e, f = e + source[packed[i + 2] & _LOW], f + source[packed[i + 2] >> _HALF]
            g, h = g + source[packed[i + 3] & _LOW], h + source[packed[i + 3] >> _HALF]
        for j, part in enumerate((a + b, c + d, e + f, g + h)):
            if size % 2:
                part += source[packed[end + k + j] & _LOW]
            totals[k + j] += part


@inline
def copy_drawn(column: In, panel: In, size: int, out: Out) -> None:
    """out, in blocks = the column's values at the panel's first `size` rows, rounded up to an even number."""
    width, source, packed, target = out.itemsize // 8, _words(column), _words(panel), _words(out)
    for i in range((size + 1) // 2):
        for k in range(width):
            word = packed[i * width + k]
            first, second = source[word & _LOW], source[word >> _HALF]
            target[2 * i * width + k] = first
            target[(2 * i + 1) * width + k] = second


@inline
def count_values(values: Plain, counts: PlainOut) -> None:
    """Add 1 to counts at each of the whole numbers in values. NaN and negative ones are left out."""
    for r in range(len(values)):
        if values[r] >= 0:
            counts[int(values[r])] += 1
