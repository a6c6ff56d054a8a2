"""Turns a kernel and its argument types into a C function of one pointer, compiled once and kept on disk.

The machine code is kept here and not in Numba's cache, which misses a change in a callee, loads a damaged file, and
lets functions with equal names run each other's code.
"""

import atexit
import gc
import sys
import threading
import types as python_types
from collections.abc import Hashable
from functools import partial
from typing import Any, Literal

import llvmlite
import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types
from numba.core import cgutils, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import intrinsic

from coverlab_kernels.runtime.background import result_of, start
from coverlab_kernels.runtime.cache import cached
from coverlab_kernels.runtime.signature import Kernel, defined_by
from coverlab_kernels.runtime.snapshot import SNAPSHOT
from coverlab_kernels.simd.blocks import array_of
from coverlab_kernels.simd.jit import OPTIONS
from coverlab_kernels.simd.lanes import Vector

Kind = tuple[np.dtype, int, int] | Literal["int", "real"] | None
"""What decides an argument's type. Of an array: its dtype, its rank, and its width or 0 if it is plain."""

_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"
"""Those of Numba's that change the machine code."""
_lock = threading.Lock()
_addresses: dict[Hashable, int] = {}
_engines: list[llvm.ExecutionEngine] = []  # they own the memory that the code lies in


def address(function: Kernel, kinds: tuple[Kind, ...]) -> int:
    """Where `void step(int64 *words)` lies, for a kernel or for source text that defines one named `step`."""
    key = function, kinds
    if key not in _addresses:
        with _lock:
            if key not in _addresses:
                _addresses[key] = _load(_machine_code(function, kinds))
    return _addresses[key]


def _machine_code(function: Kernel, kinds: tuple[Kind, ...]) -> bytes:
    make = partial(_compile_in_background, function, kinds)
    if isinstance(function, str):
        return cached("generated", (function, kinds, _toolchain()), make)
    if function.__module__ in SNAPSHOT.modules:
        # By its name in the module, since kernels from one factory share their own.
        for name, value in vars(sys.modules[function.__module__]).items():
            if value is function:
                return cached(name, (function.__module__, name, kinds, _toolchain()), make)
    return make()  # the hash does not describe this kernel


def _toolchain() -> tuple[object, ...]:
    """All that machine code depends on, besides the kernel's name and types."""
    processor = cpu_target.target_context.codegen().magic_tuple()
    versions = numba.__version__, llvmlite.__version__, llvm.llvm_version_info, np.__version__, sys.version_info[:2]
    return SNAPSHOT.digest, processor, versions, [getattr(numba.config, name) for name in _SETTINGS]


def _load(code: bytes) -> int:
    """Each step has an engine of its own, so that its symbols cannot be taken for another's."""
    symbol, _, object_file = code.partition(b"\0")
    # Making Numba's context also tells LLVM where the C functions are that a step may call.
    triple, *_ = cpu_target.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(symbol.decode()))


def _numba_type(kind: Kind) -> Any:
    if not isinstance(kind, tuple):
        return {"int": types.int64, "real": types.float64, None: types.none}[kind]
    dtype, dimensions, width = kind
    scalar = numba.from_dtype(dtype)
    return array_of(Vector(scalar, width), dimensions) if width else types.Array(scalar, dimensions, "C")


def _unpacker(arguments: list[Any]) -> Any:
    """A compiled function that reads the arguments from the words that `processor` has packed."""
    result = types.Tuple(arguments)

    def lower(context: Any, builder: Any, sig: Any, args: Any) -> Any:
        values, offset = [], 0
        for argument in arguments:
            if argument == types.none:
                values.append(context.get_dummy_value())
                continue
            stored = context.get_value_type(argument)
            values.append(builder.load(cgutils.pointer_add(builder, args[0], offset, stored.as_pointer())))
            offset += context.get_abi_sizeof(stored)
        return context.make_tuple(builder, result, values)

    return intrinsic(lambda typing, words: (result(words), lower))


def _entry(words: Any) -> None:
    step(*unpack(words))  # type: ignore[name-defined]  # noqa: F821 (each copy has globals of its own)


def _compile(function: Kernel, kinds: tuple[Kind, ...]) -> bytes:
    """The step's symbol, a zero byte, and an object file that defines it."""
    if isinstance(function, str):
        function = defined_by(function)
    unpack = _unpacker([_numba_type(kind) for kind in kinds])
    entry = python_types.FunctionType(_entry.__code__, {"__name__": __name__, "step": function, "unpack": unpack})
    compiled = numba.cfunc(types.void(types.voidptr), **OPTIONS)(entry)
    assert not compiled._library.has_dynamic_globals, "a kernel must not hold an address of this process"
    return b"\0".join([compiled.native_name.encode(), compiled._library._get_compiled_object()])


def _compile_in_background(function: Kernel, kinds: tuple[Kind, ...]) -> bytes:
    """LLVM would keep Ctrl-C waiting, and its callbacks into Python would swallow it."""
    was_collecting = gc.isenabled()
    gc.disable()  # the compiler's many small objects would set it off again and again, for a sixth of the time
    try:
        return result_of(start(_compile, function, kinds))
    finally:
        if was_collecting:
            gc.enable()


class _EndThread(event.Listener):
    def on_start(self, _: event.Event) -> None:
        if threading.current_thread().daemon:
            raise SystemExit

    def on_end(self, _: event.Event) -> None:
        pass


@atexit.register
def _stop_compiling() -> None:
    """LLVM must not be at work as the process ends. A compile that nobody waits for stops before its next pass."""
    event.register("numba:run_pass", _EndThread())
    with global_compiler_lock:
        pass
