"""Where on the card each of a tape's arrays lies, and how many warps share a multiprocessor."""

import ctypes
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from coverlab_kernels.gpu.kernels import Function, function_for
from coverlab_kernels.runtime.buffers import CACHE_LINE, Tile, owner_of
from coverlab_kernels.runtime.native import Kind
from coverlab_kernels.runtime.step import Argument, Step
from coverlab_kernels.runtime.tape import WIDTH
from coverlab_kernels.simd.types import PlainOut

# Bytes.
RESERVED = 1024  # of shared memory, by CUDA for each thread block
_STATIC = 48 * 1024  # of shared memory can be separate variables, which LLVM knows not to overlap
_SMALL = 2048  # a matrix or a status, which lies on a chain of dependent loads
_TABLE, _TABLES = 2**14, 2**15  # of integers that are compiled in: each, and all
_ALIGNMENT = 128

_WARPS, _WARPS_IF_NONE_FITS = (16, 12, 8, 4), 8
_TURNS = 5  # of a loop whose length is not known, such as Newton's
_GATHERED = {"resampled_sums": ("columns", "panel"), "resampled_quantiles": ("ranks", "panel", "counts")}
"""Arrays that one step goes through hundreds of times."""


class Place(Enum):
    CONSTANT = auto()
    """Compiled in."""
    COMMON = auto()
    """Read by all warps, and written by none."""
    SLIDING = auto()
    """For all warps, where each turn has a part of its own."""
    OWN = auto()
    """Each warp has a copy in the card's main memory, or in its static or dynamic shared memory."""
    STATIC = auto()
    DYNAMIC = auto()
    THREAD = auto()
    """It has no lanes, like a loop's counter, so each thread keeps a copy."""


@dataclass(eq=False)
class Buffer:
    """An allocation that steps have views of. Its first contents matter: an intercept, or the padding."""

    address: int
    size: int
    slide: int = 0
    """Bytes from one turn's part to the next."""
    has_lanes: bool = False
    is_a_table: bool = False
    is_written: bool = False
    heat: float = 0
    """Roughly how often a turn goes through it."""
    place: Place = Place.COMMON
    first: int = 0
    """Where its first contents lie in the `Layout`'s image."""
    offset: int = 0
    """Where it lies in a warp's own or dynamic memory."""


class Room(NamedTuple):
    """A card's shared memory, in bytes."""

    multiprocessor: int
    block: int

    def for_each(self, warps: int) -> int:
        return min(self.block, self.multiprocessor // warps - RESERVED)


def function_of(step: Step) -> Function:
    return function_for(step.signature.kernel, tuple(map(_kind, step.arguments.values())))


def _kind(argument: Argument) -> Kind:
    if isinstance(argument, Tile):
        assert argument.shape[-1] == WIDTH
        return argument.dtype, argument.ndim - 1, WIDTH
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim, 0
    if isinstance(argument, tuple):
        return np.dtype(float), 1, WIDTH  # so that the warp's `play` is chosen
    if argument is None:
        return None
    return "real" if isinstance(argument, float) else "int"


class Layout:
    def __init__(self, steps: Sequence[Step], sliding: Sequence[tuple[np.ndarray, int]], room: Room) -> None:
        """`sliding` has the arrays that outlast a turn, each with its `Buffer.slide`."""
        self.steps = steps
        self._buffers: dict[int, Buffer] = {}
        for array, slide in sliding:
            start, stop = byte_bounds(array)
            self._buffers[id(owner_of(array))] = Buffer(start, stop - start, slide)
        self.plays = defaultdict[Step, float](float)
        """Roughly how often a turn plays each."""
        self._note(steps, 1.0)
        self.buffers = list(self._buffers.values())
        self._place()
        self.warps = self._share(room)
        """On each multiprocessor. The fewer they are, the more registers and shared memory each has."""
        self.bytes: Mapping[Place, int] = {place: self._lay_out(place) for place in Place}
        """For one warp."""
        self._image_bytes = 0
        for buffer in self._with_first_contents():
            buffer.first, self._image_bytes = self._image_bytes, self._image_bytes + _aligned(buffer.size)

    def buffer_of(self, array: np.ndarray) -> Buffer:
        return self._buffers[id(owner_of(array))]

    def _take_in(self, array: np.ndarray) -> Buffer:
        """A buffer is all that `aligned` gave, since kernels read the padding beyond a view."""
        owner, (low, high) = owner_of(array), byte_bounds(array)
        start, stop = byte_bounds(owner)
        if id(owner) not in self._buffers:
            self._buffers[id(owner)] = Buffer(start, stop - start, is_a_table=owner.dtype == np.int64)
            if isinstance(array, Tile) and owner.ndim == 1:  # its slack would make the text differ from run to run
                self._buffers[id(owner)] = Buffer(start + -start % CACHE_LINE, stop - start - CACHE_LINE)
        buffer = self._buffers[id(owner)]
        if array.size and (low < buffer.address or high > buffer.address + buffer.size):
            assert not buffer.slide
            buffer.address, buffer.size = start, stop - start
        return buffer

    def _note(self, steps: Sequence[Step], plays: float) -> None:
        for step in steps:
            function = function_of(step)
            self.plays[step] += plays
            for place, parameter in enumerate(step.signature.parameters):
                argument = step.arguments[parameter.name]
                if isinstance(argument, tuple):
                    self._note(argument, plays * _turns(step))
                elif isinstance(argument, np.ndarray) and place in function.used:
                    buffer, has_lanes = self._take_in(argument), isinstance(argument, Tile)
                    buffer.has_lanes |= has_lanes
                    buffer.is_written |= place in function.written if has_lanes else parameter.role is PlainOut
                    buffer.heat += plays * (1000 if parameter.name in _GATHERED.get(step.signature.name, ()) else 1)

    def _place(self) -> None:
        tables = 0
        for buffer in self.buffers:
            if buffer.slide:
                buffer.place = Place.SLIDING
            elif buffer.is_written:
                buffer.place = Place.OWN if buffer.has_lanes else Place.THREAD
            elif buffer.is_a_table and 0 < buffer.size <= min(_TABLE, _TABLES - tables):
                buffer.place, tables = Place.CONSTANT, tables + buffer.size
            else:
                buffer.place = Place.COMMON

    def _share(self, room: Room) -> int:
        """Choose the most warps whose hot arrays all fit in shared memory, and put there as much as fits."""
        own = [buffer for buffer in self.buffers if buffer.place is Place.OWN and buffer.heat >= 1]
        hottest = max((buffer.heat for buffer in own), default=0)
        hot_bytes = sum(_aligned(buffer.size) for buffer in own if 10 * buffer.heat >= hottest)
        warps = next((warps for warps in _WARPS if hot_bytes <= room.for_each(warps)), _WARPS_IF_NONE_FITS)
        left, static = room.for_each(warps), _STATIC
        for buffer in sorted(own, key=lambda one: (-one.heat * (8 if one.size <= _SMALL else 1), one.size)):
            if (size := _aligned(buffer.size)) <= left:
                left -= size
                buffer.place, static = (Place.STATIC, static - size) if size <= static else (Place.DYNAMIC, static)
        return warps

    def _lay_out(self, place: Place) -> int:
        total = 0
        for buffer in self.buffers:
            if buffer.place is place:
                buffer.offset, total = total, total + _aligned(buffer.size)
        return total

    def _with_first_contents(self) -> list[Buffer]:
        return [buffer for buffer in self.buffers if buffer.place not in (Place.SLIDING, Place.CONSTANT)]

    def image(self) -> np.ndarray:
        """The buffers' contents as they are now, in bytes."""
        image = np.zeros(self._image_bytes, np.uint8)
        for buffer in self._with_first_contents():
            ctypes.memmove(image.ctypes.data + buffer.first, buffer.address, buffer.size)
        return image


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT


def _turns(step: Step) -> float:
    """Roughly how often it plays a tape."""
    times = step.arguments.get("times")
    return 1e-6 if step.signature.name == "play_if" else times if isinstance(times, int) else _TURNS
