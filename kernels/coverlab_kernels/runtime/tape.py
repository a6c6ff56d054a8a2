"""A tape is a list of kernel calls with their arguments bound, played without Python and without the GIL.

Python decides once what a replicate needs and records it; each kernel is compiled by itself, so compile times add up
and never multiply. A kernel can take another tape as an argument and play it: that is how Newton's method calls a
family, and how a bootstrap calls a fitter.
"""

import ctypes
import math
import struct
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from coverlab_kernels.runtime.native import address
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.simd.jit import Array, Plain, Steps, inline, kernel
from coverlab_kernels.simd.lanes import any_lane

WIDTH = 8
"""Replicates in a tile. A tile of one lane serves a single data set, and replicates too large to hold eight of."""

_STEP = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # ctypes releases the GIL around a call
_NOTHING_ADDRESS = ctypes.cast(ctypes.pythonapi.PyThread_get_thread_ident, ctypes.c_void_p).value
"""A C function that changes nothing and needs no GIL. A kernel would have to be compiled just when time is short."""


class Tile(np.ndarray):
    """An array whose last axis is the lanes. A kernel sees it without that axis, with `Lanes` as its elements."""

    if TYPE_CHECKING:  # views keep the class, which NumPy's annotations do not say

        def __getitem__(self, key: Any) -> "Tile": ...  # type: ignore[override]

        def reshape(self, *shape: Any) -> "Tile": ...  # type: ignore[override]


def aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Tile:
    """Zeros that start on a cache line."""
    raw = np.zeros(math.prod(shape) + 8, dtype)
    return Tile(shape, dtype, raw, -raw.ctypes.data % 64)


class Tape:
    """Records calls for `play`, or makes each at once if it is `eager`."""

    def __init__(self, width: int = WIDTH, eager: bool = False) -> None:
        self.width, self.eager = width, eager
        self._steps: list[tuple[int, int]] = []
        self._alive: list[Any] = []
        self._inner: list[Tape] = []
        self._handed_out: list[np.ndarray] = []

    def body(self) -> "Tape":
        """An empty tape of the same width, to hand to a kernel that loops."""
        return type(self)(self.width)

    def now(self) -> "Tape":
        """An eager tape of the same width, for work that all replicates share."""
        return Tape(self.width, eager=True)

    def values(self, *shape: int, dtype: Any = np.float64) -> Tile:
        """Zeros of that shape for each lane."""
        return aligned((*shape, self.width), dtype)

    def columns(self, *shape: int) -> Tile:
        """Like `values`, where the last size counts rows and is padded to whole blocks."""
        *outer, n = shape
        return self.values(*outer, -(-n // ROWS) * ROWS)[..., :n, :]

    def constant(self, value: Any) -> Tile:
        """The same values in every lane."""
        tile = self.values(*np.shape(value))
        tile[...] = np.asarray(value)[..., None]
        return tile

    def tiles(self, array: np.ndarray) -> Tile:
        """View the last axis of an array as whole tiles."""
        return array.reshape(*array.shape[:-1], -1, self.width).view(Tile)

    def call(self, function: Any, *args: Any) -> None:
        """Add a kernel call. Arguments are tiles, C-contiguous arrays, ints, floats, tapes or None."""
        words: list[int] = []
        bound = [arg.steps() if isinstance(arg, Tape) else arg for arg in args]
        kinds = tuple([_pack(arg, words) for arg in bound])
        step, packed = address(function, kinds), (ctypes.c_int64 * len(words))(*words)
        if self.eager:
            _STEP(step)(packed)
        else:
            self._steps.append((step, ctypes.addressof(packed)))
            self._alive.append((packed, bound))
            self._inner += [arg for arg in args if isinstance(arg, Tape)]

    def extend(self, other: "Tape") -> None:
        self._steps += other._steps
        self._inner.append(other)

    def steps(self) -> np.ndarray:
        """[step, 2]: the addresses of each function and of its arguments."""
        if not self._handed_out or len(self._handed_out[-1]) < len(self._steps):
            self._handed_out.append(np.array(self._steps, np.int64).reshape(-1, 2))
        return self._handed_out[-1]

    def halt(self) -> None:
        """End a play that another thread is in, and leave the tape useless.

        Every step, here and in the tapes inside, becomes one that does nothing. So a play need not look for a signal.
        """
        self.steps()  # for a play that is about to start
        for steps in self._handed_out:
            steps[:, 0] = _NOTHING_ADDRESS
        for tape in self._inner:
            tape.halt()

    def play(self, times: int = 1, counter: np.ndarray | None = None) -> None:
        self.now().call(repeat, self, times, np.zeros(1, np.int64) if counter is None else counter)


def _pack(arg: Any, words: list[int]) -> Any:
    """Append the argument as Numba lays it out in memory, and return what decides its type."""
    if isinstance(arg, Tile):
        width = arg.shape[-1]
        assert arg.ndim > 1 and arg.itemsize == 8 and (width == 1 or arg.size == 0 or arg.strides[-1] == 8)
        words += (0, 0, arg.size // width, 8 * width, arg.ctypes.data, *arg.shape[:-1], *arg.strides[:-1])
        return arg.dtype, arg.ndim - 1, width
    if isinstance(arg, np.ndarray):
        assert arg.flags.c_contiguous
        words += (0, 0, arg.size, arg.itemsize, arg.ctypes.data, *arg.shape, *arg.strides)
        return arg.dtype, arg.ndim, 0
    if isinstance(arg, float):
        words += struct.unpack("q", struct.pack("d", arg))
        return "real"
    if arg is None:
        return None
    words.append(int(arg))
    return "int"


@intrinsic
def _jump(typing: Any, function: Any, words: Any) -> Any:
    def lower(context: Any, builder: Any, sig: Any, args: Any) -> None:
        pointer = ir.IntType(8).as_pointer()
        callee = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [pointer]).as_pointer())
        builder.call(callee, [builder.inttoptr(args[1], pointer)])

    return types.void(function, words), lower


@inline
def play(steps: Steps) -> None:
    for k in range(len(steps)):
        _jump(steps[k, 0], steps[k, 1])


@kernel
def repeat(steps: Steps, times: int, counter: Plain) -> None:
    """Play a tape so many times, with the turn in counter[0]."""
    for turn in range(times):
        counter[0] = turn
        play(steps)


@kernel
def play_if(values: Array, wanted: float, steps: Steps) -> None:
    """Play a tape if values [1] is `wanted` in any lane."""
    if any_lane(values[0] == wanted):
        play(steps)
