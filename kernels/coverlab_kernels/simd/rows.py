"""Reading and writing at positions that differ from lane to lane, or from row to row."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import make_array

from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import REAL, smaller, to_integer
from coverlab_kernels.simd.types import In, Lanes, Out, Plain

_INDEX = ir.IntType(32)


def _start(context: Any, builder: Any, array: Any, value: Any) -> Any:
    return builder.bitcast(make_array(array)(context, builder, value).data, ir.DoubleType().as_pointer())


def _elements(builder: Any, vector: Any) -> list[Any]:
    """Through memory: loads are much cheaper than the shuffles that LLVM would otherwise use."""
    if vector.type.count == 1:
        return [builder.extract_element(vector, _INDEX(0))]
    slot = cgutils.alloca_once(builder, vector.type)
    builder.store(vector, slot)
    first = builder.bitcast(slot, vector.type.element.as_pointer())
    return [builder.load_atomic(builder.gep(first, [_INDEX(k)]), "monotonic", 8) for k in range(vector.type.count)]


def _gather(typing: Any, array: Any, index: Any) -> Any:
    result = index.but(REAL)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        start, values = _start(context, builder, array, args[0]), context.get_value_type(result)(ir.Undefined)
        for lane, offset in enumerate(_elements(builder, args[1])):
            values = builder.insert_element(values, builder.load(builder.gep(start, [offset])), _INDEX(lane))
        return values

    return result(array, index), lower


def _scattering(add: bool) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> None:
        start = _start(context, builder, sig.args[0], args[0])
        for offset, value in zip(_elements(builder, args[1]), _elements(builder, args[2]), strict=True):
            cell = builder.gep(start, [offset])
            sig.args[1].store_number(builder, builder.fadd(builder.load(cell), value) if add else value, cell)

    return intrinsic(lambda typing, array, index, values: (types.void(array, index, values), lower))


def _offsets(typing: Any, index: Any, array: Any) -> Any:
    width = array.dtype.count

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        stride = args[0].type(width)
        return builder.add(builder.mul(args[0], stride), builder.urem(index.positions(builder), stride))

    return index(index, array), lower


offsets: Callable[[Lanes, In], Lanes] = intrinsic(_offsets)
"""offsets(index, array): how many doubles from the start of the array each lane's own entry at its `index` lies."""
gather: Callable[[In | Plain, Lanes], Lanes] = intrinsic(_gather)
"""gather(array, offsets): the doubles at those offsets."""
scatter: Callable[[Out, Lanes, Lanes], None] = _scattering(add=False)
"""scatter(array, offsets, values) writes the values there, and `scatter_add` adds them. No two offsets may be equal."""
scatter_add: Callable[[Out, Lanes, Lanes], None] = _scattering(add=True)


@inline
def pick(column: In, position: Lanes) -> Lanes:
    """Each lane's entry at its own position in a column."""
    return gather(column, offsets(to_integer(position), column))


@kernel
def take(source: Annotated[In, "size"], order: Annotated[Plain, "n", np.int64], out: Annotated[Out, "n"]) -> None:
    """out[i] = source[order[i]]."""
    for i in range(len(order)):
        out[i] = source[order[i]]


@kernel
def look_up(table: Annotated[Plain, "size"], position: Annotated[In, "n"], out: Annotated[Out, "n"]) -> None:
    """out[i] = table[floor(position[i])]."""
    for i in range(len(out)):
        out[i] = gather(table, to_integer(smaller(position[i], len(table) - 1.0)))
