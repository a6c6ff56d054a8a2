"""The lane primitives for a warp: 32 threads, which hold one number each of a block of four rows and eight lanes.

Thread t has entry t % count of a vector, so four threads have each entry of a row. Memory is laid out as on the
processor. Loops and branches never depend on one lane, so all the threads take the same path.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numba.np.arrayobj import make_array

from coverlab_kernels.runtime import control
from coverlab_kernels.runtime.tape import WIDTH
from coverlab_kernels.simd import one_by_one
from coverlab_kernels.simd.blocks import ROWS, blocks, fold
from coverlab_kernels.simd.jit import F, inline
from coverlab_kernels.simd.lanes import Vector, like
from coverlab_kernels.simd.rows import gather, scatter_add
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Steps

THREADS = ROWS * WIDTH
_WORD, _FIRST = ir.IntType(64), ir.IntType(32)(0)
_LOW = 0xFFFFFFFF


def _call(builder: Any, name: str, result: Any, *args: Any, is_pure: bool = False) -> Any:
    """One that is not pure is for the whole warp together, and LLVM must not put it in a branch."""
    function = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [x.type for x in args]), name)
    function.attributes.add("readnone" if is_pure else "convergent")
    function.attributes.add("nounwind")
    return builder.call(function, args)


def _thread(builder: Any) -> Any:
    return _call(builder, "warp.thread", _WORD, is_pure=True)


def _held(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, _FIRST)


def _holding(builder: Any, number: Any) -> Any:
    return builder.insert_element(ir.VectorType(number.type, 1)(ir.Undefined), number, _FIRST)


def _from_thread(builder: Any, vector: Any, thread: Any) -> Any:
    number = _held(builder, vector)
    if number.type == ir.IntType(1):
        word = _call(builder, "warp.shuffle", _WORD, builder.zext(number, _WORD), thread)
        return _holding(builder, builder.trunc(word, number.type))
    word = _call(builder, "warp.shuffle", _WORD, builder.bitcast(number, _WORD), thread)
    return _holding(builder, builder.bitcast(word, number.type))


class Spread(Vector):
    """A vector that is spread over the threads. A kernel that is given arrays of these is compiled for a warp."""

    label = " over threads x"

    def position(self, builder: Any) -> Any:
        return builder.and_(_thread(builder), _WORD(self.count - 1))

    def positions(self, builder: Any) -> Any:
        return _holding(builder, self.position(builder))

    def repeated(self, builder: Any, shorter: Any) -> Any:
        return shorter

    def part(self, builder: Any, longer: Any, start: int) -> Any:
        return _from_thread(builder, longer, builder.add(self.position(builder), _WORD(start)))

    def joined(self, builder: Any, first: Any, second: Any) -> Any:
        return builder.select(builder.icmp_unsigned("<", self.position(builder), _WORD(self.count // 2)), first, second)

    def any(self, builder: Any, mask: Any) -> Any:
        return _call(builder, "warp.any", ir.IntType(1), _held(builder, mask))

    def store_number(self, builder: Any, number: Any, pointer: Any) -> None:
        """CUDA does not promise that threads keep in step. So none writes until all have read, or reads too early.

        Many stores of blocks would be safe without. But a race may show only for rare data, which no check would meet.
        """
        _call(builder, "warp.barrier", ir.VoidType())
        builder.store(number, pointer, align=8)
        _call(builder, "warp.barrier", ir.VoidType())

    def libm(self, builder: Any, name: str, *args: Any) -> Any:
        """NVIDIA's, since the card has no such instruction."""
        numbers = [_held(builder, vector) for vector in args]
        return _holding(builder, _call(builder, f"__nv_{name}", ir.DoubleType(), *numbers, is_pure=True))


@register_model(Spread)
class _SpreadModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Spread) -> None:
        assert vector.count <= THREADS
        self._element = manager.lookup(vector.scalar).get_value_type()
        super().__init__(manager, vector, ir.VectorType(self._element, 1))

    def _own(self, builder: Any, pointer: Any) -> Any:
        return builder.gep(builder.bitcast(pointer, self._element.as_pointer()), [self.fe_type.position(builder)])

    def load_from_data_pointer(self, builder: Any, pointer: Any, align: int | None = None) -> Any:
        return _holding(builder, builder.load(self._own(builder, pointer), align=8))

    def store_to_data_pointer(self, builder: Any, value: Any, pointer: Any) -> None:
        self.fe_type.store_number(builder, _held(builder, value), self._own(builder, pointer))


def _in_place_of(routine: Any) -> Callable[[F], F]:
    def mark(function: F) -> F:
        routine.versions[Spread] = version = inline(function)
        return version

    return mark


@intrinsic
def _halves_added(typing: Any, block: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        total = args[0]
        for distance in (WIDTH, 2 * WIDTH):
            total = builder.fadd(total, _from_thread(builder, total, builder.xor(_thread(builder), _WORD(distance))))
        return total

    return block.but(count=WIDTH)(block), lower


@_in_place_of(fold)
def _fold(block: Lanes) -> Lanes:
    """The same sums with half the shuffles."""
    return _halves_added(block)


@intrinsic
def _call_tape(typing: Any, steps: Any) -> Any:
    """A tape comes as an array whose data are the table of buffers, and whose stride is its place as an argument."""

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> None:
        tape = make_array(steps)(context, builder, args[0])
        table = builder.bitcast(tape.data, cgutils.voidptr_t)
        _call(builder, "warp.play", ir.VoidType(), builder.extract_value(tape.strides, 0), table)

    return types.void(steps), lower


@_in_place_of(control.play)
def _play(steps: Steps) -> None:
    _call_tape(steps)


# The loops of `one_by_one`, with each thread taking its own lane and row. They add in the same order.


@_in_place_of(one_by_one.count_drawn)
def _count_drawn(panel: In, size: int, counts: InOut) -> None:
    packed = blocks(panel)
    for i in range(size):
        scatter_add(counts, _drawn(packed, i), like(counts, 1.0))


@_in_place_of(one_by_one.add_drawn)
def _add_drawn(column: In, panel: In, size: int, total: InOut) -> None:
    packed, even, odd = blocks(panel), like(total, 0.0), like(total, 0.0)
    for i in range(size // 2):
        even, odd = even + gather(column, packed[i] & _LOW), odd + gather(column, packed[i] >> 32)
    part = even + odd
    if size % 2:
        part += gather(column, _drawn(packed, size - 1))
    total[0] += part


@_in_place_of(one_by_one.copy_drawn)
def _copy_drawn(column: In, panel: In, size: int, out: Out) -> None:
    packed = blocks(panel)
    for i in range(size + size % 2):
        out[i] = gather(column, _drawn(packed, i))


@inline
def _drawn(packed: In, i: int) -> Lanes:
    return (packed[i // 2] >> 32 * (i % 2)) & _LOW
