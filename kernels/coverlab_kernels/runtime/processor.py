"""The processor's back end. A step becomes two addresses: of its machine code, and of its arguments packed in words.

Each kernel is compiled by itself and steps are joined by calls, so compile times add up and never multiply.
"""

import ctypes
import struct
from array import array
from collections.abc import Iterable, Sequence

import numpy as np

from coverlab_kernels.runtime.buffers import Tile
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.native import Kind, address
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.step import Argument, Step

_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # ctypes releases the GIL around a call
_NOTHING_ADDRESS = ctypes.cast(ctypes.pythonapi.PyThread_get_thread_ident, ctypes.c_void_p).value
"""A C function that changes nothing and needs no GIL. A kernel would have to be compiled just when time is short."""


class Processor:
    def bind(self, steps: Sequence[Step]) -> "_Bound":
        return _Bound(steps)

    def run(self, step: Step) -> None:
        _Linker().run(step.signature.kernel, step.arguments.values())


class _Bound:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._linker = _Linker()
        self._table = self._linker.table(steps)

    def play(self, times: int, turn: np.ndarray) -> None:
        _Linker().run(repeat, (self._table, times, turn))

    def halt(self) -> None:
        """Every step, at any depth, becomes one that does nothing. So a play need not look for a signal."""
        for table in self._linker.tables:
            table[:, 0] = _NOTHING_ADDRESS


class _Linker:
    """Owns the memory that its addresses point to."""

    def __init__(self) -> None:
        self.tables: list[np.ndarray] = []
        self._linked: dict[Step, tuple[int, array[int]]] = {}

    def run(self, kernel: Kernel, arguments: Iterable[Argument]) -> None:
        code, words = self._link(kernel, arguments)
        _FUNCTION(code)(words.buffer_info()[0])

    def table(self, steps: Sequence[Step]) -> np.ndarray:
        """[step, 2]: the two addresses of each, as `control.play` reads them."""
        addresses: list[int] = []
        for step in steps:
            if step not in self._linked:
                self._linked[step] = self._link(step.signature.kernel, step.arguments.values())
            code, words = self._linked[step]
            addresses += code, words.buffer_info()[0]
        self.tables.append(np.array(addresses, np.int64).reshape(-1, 2))
        return self.tables[-1]

    def _link(self, kernel: Kernel, arguments: Iterable[Argument]) -> "tuple[int, array[int]]":
        words: list[int] = []
        kinds = tuple([self._pack(argument, words) for argument in arguments])
        return address(kernel, kinds), array("q", words)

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


PROCESSOR = Processor()
