"""The few calls of NVIDIA's driver that are needed, as `cuda.h` declares them."""

import ctypes
import sys
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from enum import IntEnum
from typing import Any


class CardError(OSError):
    """The card is not there, cannot be used, or has failed."""


class Device(IntEnum):
    """CU_DEVICE_ATTRIBUTE_..."""

    MULTIPROCESSOR_COUNT = 16
    COMPUTE_CAPABILITY_MAJOR = 75
    COMPUTE_CAPABILITY_MINOR = 76
    MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81
    MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97


class Function(IntEnum):
    """CU_FUNC_ATTRIBUTE_..."""

    MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    PREFERRED_SHARED_MEMORY_CARVEOUT = 9


class Side(IntEnum):
    """CU_MEMORYTYPE_..."""

    HOST = 1
    DEVICE = 2


def _end_of_a_copy(prefix: str) -> list[tuple[str, Any]]:
    fields = {"XInBytes": c_size_t, "Y": c_size_t, "MemoryType": c_uint, "Host": c_void_p, "Device": c_uint64}
    return [(prefix + name, kind) for name, kind in (fields | {"Array": c_void_p, "Pitch": c_size_t}).items()]


class Copy(ctypes.Structure):
    """CUDA_MEMCPY2D."""

    _fields_ = (*_end_of_a_copy("src"), *_end_of_a_copy("dst"), ("WidthInBytes", c_size_t), ("Height", c_size_t))


CALLS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuGetErrorString": (c_int, POINTER(c_char_p)),
    "cuDriverGetVersion": (POINTER(c_int),),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDeviceGetName": (c_void_p, c_int, c_int),
    "cuDeviceGetAttribute": (POINTER(c_int), c_int, c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxSetCurrent": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuMemGetInfo_v2": (POINTER(c_size_t), POINTER(c_size_t)),
    "cuMemAlloc_v2": (POINTER(c_uint64), c_size_t),
    "cuMemFree_v2": (c_uint64,),
    "cuMemcpyHtoD_v2": (c_uint64, c_void_p, c_size_t),
    "cuMemcpyDtoH_v2": (c_void_p, c_uint64, c_size_t),
    "cuMemcpy2D_v2": (POINTER(Copy),),
    "cuMemsetD32_v2": (c_uint64, c_uint, c_size_t),
    "cuModuleLoadData": (POINTER(c_void_p), c_void_p),
    "cuModuleUnload": (c_void_p,),
    "cuModuleGetFunction": (POINTER(c_void_p), c_void_p, c_char_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, POINTER(c_void_p), POINTER(c_void_p)),
}
"""The types of their arguments. Each returns 0, or the number of an error."""
_OLDEST = 13_000  # the assembler's machine code needs this version of CUDA


def library() -> Any:
    if sys.platform != "linux":
        raise CardError("coverlab can use a GPU only on Linux")
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CardError("this machine has no NVIDIA GPU, or its driver is not installed") from None


class Driver:
    """For the first card, which CUDA_VISIBLE_DEVICES can choose. Any thread may call it."""

    def __init__(self) -> None:
        self._library = library()
        self._context: int | None = None
        for name, arguments in CALLS.items():
            function = getattr(self._library, name)
            function.argtypes, function.restype = arguments, c_int
        self.call("cuInit", 0)
        if (version := self.ask("cuDriverGetVersion")) < _OLDEST:
            found = f"{version // 1000}.{version % 1000 // 10}"
            raise CardError(f"NVIDIA's driver is for CUDA {found}, and must be for 13.0 or later (release 580)")
        self._device = self.ask("cuDeviceGet", 0)
        self._context = self.ask("cuDevicePrimaryCtxRetain", self._device)

    def call(self, name: str, *arguments: object) -> None:
        """A thread has no context until it is given one, and another library may change it."""
        if self._context:
            self._check("cuCtxSetCurrent", self._context)
        self._check(name, *arguments)

    def _check(self, name: str, *arguments: object) -> None:
        if code := getattr(self._library, name)(*arguments):
            text = c_char_p()
            self._library.cuGetErrorString(code, ctypes.byref(text))
            raise CardError(f"NVIDIA's driver reports: {(text.value or b'an error').decode()} ({code} from {name})")

    def ask(self, name: str, *arguments: object) -> int:
        """A call whose first argument is for its answer."""
        answer = CALLS[name][0]._type_()
        self.call(name, ctypes.byref(answer), *arguments)
        return int(answer.value)

    def attribute(self, which: Device) -> int:
        return self.ask("cuDeviceGetAttribute", which, self._device)

    def name(self) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), self._device)
        return text.value.decode(errors="replace")

    def free_bytes(self) -> int:
        return self.ask("cuMemGetInfo_v2", ctypes.byref(c_size_t()))
