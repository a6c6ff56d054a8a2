"""The processor's back end. A step becomes two addresses: of its machine code, and of its arguments packed in words.

Each kernel is compiled by itself and steps are joined by calls, so compile times add up and never multiply.
"""

import ctypes
import struct
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from coverlab_kernels.runtime.buffers import Tile
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.native import Kind, Variant, address, load, load_meanwhile
from coverlab_kernels.runtime.signature import Kernel, Parameter, signature_of
from coverlab_kernels.runtime.step import Argument, Step
from coverlab_kernels.simd.compiling.entry import Lengths
from coverlab_kernels.simd.types import Plain, PlainOut

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # ctypes releases the GIL around a call
_NOTHING_ADDRESS = ctypes.cast(ctypes.pythonapi.PyThread_get_thread_ident, ctypes.c_void_p).value
"""A C function that changes nothing and needs no GIL. A kernel would have to be compiled just when time is short."""
_LONGEST_UNROLLED = 8


@dataclass(frozen=True)
class Processor:
    unrolls: bool = False
    """Whether `unrolled` kernels are compiled for their sizes, which changes no bit."""

    def bind(self, steps: Sequence[Step]) -> "_Bound":
        return _Bound(steps, self.unrolls)

    def run(self, step: Step) -> None:
        _Linker().run(step.signature.kernel, step.arguments.values())

    def foresee(self, kernels: Iterable[Kernel], width: int) -> None:
        """Begin to compile kernels that will be called later, with every optional array and with no tape."""
        signatures = map(signature_of, kernels)
        load_meanwhile((one.kernel, tuple(_kind(each, width) for each in one.parameters), ()) for one in signatures)


def _kind(parameter: Parameter, width: int) -> Kind:
    if parameter.sizes:
        return np.dtype(parameter.dtype), len(parameter.sizes), 0 if parameter.role in (Plain, PlainOut) else width
    return "real" if parameter.role is float else "int"


class _Bound:
    def __init__(self, steps: Sequence[Step], unrolls: bool) -> None:
        self._linker = _Linker(unrolls)
        self._table = self._linker.table(steps)
        player, _ = self._linker.pack_call(repeat, (self._table, 1, np.zeros(1, np.int64)))
        self._linker.finish(player)

    def play(self, times: int, turn: np.ndarray) -> None:
        _Linker().run(repeat, (self._table, times, turn))

    def halt(self) -> None:
        """Every step, at any depth, becomes one that does nothing. So a play need not look for a signal."""
        for table in self._linker.tables:
            table[:, 0] = _NOTHING_ADDRESS


class _Linker:
    """Owns the memory that its addresses point to."""

    def __init__(self, unrolls: bool = False) -> None:
        self._unrolls = unrolls
        self.tables: list[np.ndarray] = []
        self._packed: dict[Step, tuple[Variant, array[int]]] = {}
        self._variants: list[list[Variant]] = []  # of each table's steps

    def run(self, kernel: Kernel, arguments: Iterable[Argument]) -> None:
        variant, words = self.pack_call(kernel, arguments)
        if self.tables:
            self.finish(variant)
        _FUNCTION(address(variant))(words.buffer_info()[0])

    def table(self, steps: Sequence[Step]) -> np.ndarray:
        """[step, 2]: the two addresses of each, as `control.play` reads them. `finish` fills in the first."""
        for step in steps:
            if step not in self._packed:
                lengths = _lengths_to_unroll(step) if self._unrolls else ()
                self._packed[step] = self.pack_call(step.signature.kernel, step.arguments.values(), lengths)
        table = np.zeros((len(steps), 2), np.int64)
        table[:, 1] = [self._packed[step][1].buffer_info()[0] for step in steps]
        self.tables.append(table)
        self._variants.append([self._packed[step][0] for step in steps])
        return table

    def finish(self, player: Variant) -> None:
        """Ask at once for all the machine code, with that of the kernel that will play it."""
        load([*(variant for variant, _ in self._packed.values()), player])
        for table, variants in zip(self.tables, self._variants, strict=True):
            table[:, 0] = [address(variant) for variant in variants]

    def pack_call(
        self, kernel: Kernel, arguments: Iterable[Argument], lengths: Lengths = ()
    ) -> "tuple[Variant, array[int]]":
        words: list[int] = []
        kinds = tuple([self._pack(argument, words) for argument in arguments])
        return (kernel, kinds, lengths), array("q", words)

    def _pack(self, argument: Argument, words: list[int]) -> Kind:
        """Append the argument as Numba lays it out in memory, and return what decides its type."""
        if isinstance(argument, Tile):
            *shape, width = argument.shape
            words += 0, 0, argument.size // width, 8 * width, argument.ctypes.data, *shape, *argument.strides[:-1]
            return argument.dtype, len(shape), width
        if isinstance(argument, np.ndarray):
            words += 0, 0, argument.size, argument.itemsize, argument.ctypes.data, *argument.shape, *argument.strides
            return argument.dtype, argument.ndim, 0
        if isinstance(argument, tuple):
            return self._pack(self.table(argument), words)
        if isinstance(argument, float):
            words += struct.unpack("q", struct.pack("d", argument))
            return "real"
        if argument is None:
            return None
        words.append(argument)
        return "int"


def _lengths_to_unroll(step: Step) -> Lengths:
    signature = step.signature
    lengths = [
        (place, axis, argument.shape[axis])
        for place, (parameter, argument) in enumerate(zip(signature.parameters, step.arguments.values(), strict=True))
        for axis, size in enumerate(parameter.sizes)
        if size.text in signature.unrolled and isinstance(argument, np.ndarray)
    ]
    return tuple(lengths) if all(length <= _LONGEST_UNROLLED for *_, length in lengths) else ()


PROCESSOR = Processor()
