"""A card, its memory, and a tape that is ready to play on it."""

import ctypes
import hashlib
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from coverlab_kernels.gpu import ptx
from coverlab_kernels.gpu.driver import CardError, Copy, Device, Driver, Function, Side
from coverlab_kernels.gpu.layout import RESERVED, Layout, Place, Room
from coverlab_kernels.gpu.tape_text import texts_of
from coverlab_kernels.gpu.warp import THREADS
from coverlab_kernels.runtime import cache
from coverlab_kernels.runtime.compile_queue import QUEUE
from coverlab_kernels.runtime.native import toolchain
from coverlab_kernels.runtime.step import Step

_KEPT_LOADED = 64
_HALF_A_NAN = 0x7FF80000  # two of these make one


class Card:
    """Making one raises a `CardError` if there is none to use."""

    def __init__(self) -> None:
        self.driver = driver = Driver()
        self.name, self.free_bytes = driver.name(), driver.free_bytes()
        self.multiprocessors = driver.attribute(Device.MULTIPROCESSOR_COUNT)
        major, minor = map(driver.attribute, (Device.COMPUTE_CAPABILITY_MAJOR, Device.COMPUTE_CAPABILITY_MINOR))
        self.capability = 10 * major + minor
        if self.capability < ptx.OLDEST:
            raise CardError(f"the {self.name} has compute capability {major}.{minor}, and 7.5 is the least that serves")
        shared = Device.MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, Device.MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
        self.room = Room(*map(driver.attribute, shared))
        self._assembler = ptx.Assembler()
        self._loaded: dict[str, _Module] = {}
        self._lock = threading.Lock()

    def module_for(self, layout: Layout) -> "_Module":
        """Compile the tape, unless that has been done. Threads that want the same one wait for it together."""
        texts = texts_of(layout)
        key = hashlib.sha256(repr((texts, self.capability, self._assembler.version, toolchain())).encode()).hexdigest()

        def load(code: bytes) -> _Module:
            module = _Module(self, code, layout)
            with self._lock:
                self._loaded[key] = module
                if len(self._loaded) > _KEPT_LOADED:
                    del self._loaded[next(iter(self._loaded))]
            return module

        def compile_and_load() -> None:
            load(cache.cached("gpu-tape", key, lambda: self._assembler.machine_code(texts, self.capability)))

        while not (module := self._loaded.get(key)):
            if code := cache.find("gpu-tape", key):
                return load(code)
            QUEUE.carry_out({(self, key): compile_and_load})
        return module


def _release_with(owner: object, driver: Driver, call: str, handle: int) -> None:
    def release() -> None:
        with suppress(CardError):  # after a fault, every call fails
            driver.call(call, handle)

    weakref.finalize(owner, release).atexit = False


class _Module:
    def __init__(self, card: Card, code: bytes, layout: Layout) -> None:
        driver, dynamic = card.driver, layout.bytes[Place.DYNAMIC]
        handle = driver.ask("cuModuleLoadData", code)
        _release_with(self, driver, "cuModuleUnload", handle)
        self.function = driver.ask("cuModuleGetFunction", handle, ptx.ENTRY.encode())
        driver.call("cuFuncSetAttribute", self.function, Function.MAX_DYNAMIC_SHARED_SIZE_BYTES, dynamic)
        share = layout.warps * (layout.bytes[Place.STATIC] + dynamic + RESERVED) / card.room.multiprocessor
        percent = min(100, int(100 * share) + 1)  # the rest is the L1 cache
        driver.call("cuFuncSetAttribute", self.function, Function.PREFERRED_SHARED_MEMORY_CARVEOUT, percent)


class _Memory:
    def __init__(self, card: Card, size: int) -> None:
        self._driver = card.driver
        self.address = card.driver.ask("cuMemAlloc_v2", max(size, 8))
        _release_with(self, card.driver, "cuMemFree_v2", self.address)


class Twin(_Memory):
    """Memory on the card for an array, from its first byte to its last. The methods take it, or views of it."""

    def __init__(self, card: Card, array: np.ndarray) -> None:
        self.array, (self._start, self._stop) = array, byte_bounds(array)
        super().__init__(card, self._stop - self._start)

    def extent(self, view: np.ndarray) -> tuple[int, int, int]:
        """Where the view starts on the card and on the processor, and the bytes from there to its end."""
        start, stop = byte_bounds(view)
        assert self._start <= start and stop <= self._stop
        return self.address + start - self._start, start, stop - start

    def send(self, view: np.ndarray) -> None:
        if view.size:
            self._driver.call("cuMemcpyHtoD_v2", *self.extent(view))

    def fill(self, view: np.ndarray, with_nan: bool) -> None:
        """With NaN or zeros, on the card only."""
        if view.size:
            there, _, size = self.extent(view)
            self._driver.call("cuMemsetD32_v2", there, _HALF_A_NAN if with_nan else 0, size // 4)

    def fetch(self, view: np.ndarray) -> None:
        if view.size:
            there, here, size = self.extent(view)
            self._driver.call("cuMemcpyDtoH_v2", here, there, size)

    def fetch_columns(self, start: int, stop: int) -> None:
        """Of each row, where the array is [i, j, column] or [i, j, tile, lane]."""
        rows = np.asarray(self.array).reshape(len(self.array) * self.array.shape[1], -1)
        (there, here, _), pitch = self.extent(rows[:, start:stop]), rows.shape[1] * rows.itemsize
        copy = Copy(srcMemoryType=Side.DEVICE, srcDevice=there, srcPitch=pitch)
        copy.dstMemoryType, copy.dstHost, copy.dstPitch = Side.HOST, here, pitch
        copy.WidthInBytes, copy.Height = rows.itemsize * (stop - start), len(rows)
        self._driver.call("cuMemcpy2D_v2", ctypes.byref(copy))


class Sliding(NamedTuple):
    """An array that outlasts a turn. Each turn sees it so many bytes further on than the last one did."""

    twin: Twin
    slide: int


class Launch:
    """Steps that are ready to play on the card, for many turns at once. Only the sliding arrays show what they did."""

    def __init__(self, card: Card, steps: Sequence[Step], sliding: Sequence[Sliding], most: int, budget: int) -> None:
        """It has room for `most` turns at once if the card has, and if their own memory is within `budget` bytes."""
        self._card, self._sliding = card, sliding
        self.layout = layout = Layout(steps, [(twin.array, slide) for twin, slide in sliding], card.room)
        self._module, own = card.module_for(layout), layout.bytes[Place.OWN]
        self._warps = max(1, min(card.multiprocessors * layout.warps, most, budget // max(own, 1)))
        self._own = _Memory(card, self._warps * own)
        self.refresh()

    def refresh(self) -> None:
        """Send the arrays again, as they are now. Tables of integers are compiled in, and must not have changed."""
        image = self.layout.image()
        self._image = Twin(self._card, image)
        self._image.send(image)

    def play(self, turns: int) -> None:
        warps = min(self._warps, turns)
        words = [turns, warps, self._image.address, self._own.address, *(twin.address for twin, _ in self._sliding)]
        values = (ctypes.c_uint64 * len(words))(*words)
        pointers = (ctypes.c_void_p * len(words))(*(ctypes.addressof(values) + 8 * k for k in range(len(words))))
        grid, block, dynamic = (warps, 1, 1), (THREADS, 1, 1), self.layout.bytes[Place.DYNAMIC]
        self._card.driver.call("cuLaunchKernel", self._module.function, *grid, *block, dynamic, None, pointers, None)
        self._card.driver.call("cuCtxSynchronize")
