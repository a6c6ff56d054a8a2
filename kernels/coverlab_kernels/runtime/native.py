"""Turns a kernel and its argument types into a C function of one pointer, compiled once and kept on disk.

The machine code is kept here and not in Numba's cache, which misses a change in a callee, loads a damaged file, and
lets functions with equal names run each other's code.
"""

import sys
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Any, Literal

import llvmlite
import numba
import numpy as np
from llvmlite import binding as llvm
from numba import types

from coverlab_kernels.runtime import cache
from coverlab_kernels.runtime.compile_queue import QUEUE
from coverlab_kernels.runtime.signature import Kernel, defined_by
from coverlab_kernels.runtime.snapshot import SNAPSHOT
from coverlab_kernels.simd.blocks import array_of
from coverlab_kernels.simd.compiling.entry import ENTRY, Lengths
from coverlab_kernels.simd.compiling.machine_code import object_file
from coverlab_kernels.simd.compiling.target import TARGET
from coverlab_kernels.simd.lanes import Vector

Kind = tuple[np.dtype, int, int] | Literal["int", "real"] | None
"""What decides an argument's type. Of an array: its dtype, its rank, and its width or 0 if it is plain."""
Variant = tuple[Kernel, tuple[Kind, ...], Lengths]
"""A kernel, or source text that defines one named `step`, with the kinds of its arguments and any fixed lengths."""

_SETTINGS = "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "USING_SVML", "BOUNDSCHECK", "DEBUGINFO_DEFAULT"
"""Those of Numba's that change the machine code."""
_addresses: dict[Variant, int] = {}
_engines: list[llvm.ExecutionEngine] = []  # they own the memory that the code lies in


def address(variant: Variant) -> int:
    """Where its `void step(int64 *words)` lies."""
    if variant not in _addresses:
        load([variant])
    return _addresses[variant]


def load(variants: Iterable[Variant]) -> None:
    """Give each an address. Those that the cache lacks are compiled side by side."""
    QUEUE.carry_out(_tasks_for(variants))


def load_meanwhile(variants: Iterable[Variant]) -> None:
    """Likewise, but without waiting."""
    QUEUE.meanwhile(iter(_tasks_for(variants).items()))


def _tasks_for(variants: Iterable[Variant]) -> dict[Hashable, Callable[[], None]]:
    lacking = [variant for variant in variants if variant not in _addresses and not _load_from_cache(variant)]
    return {variant: partial(_compile_and_keep, variant) for variant in lacking}


def _load_from_cache(variant: Variant) -> bool:
    if (name := name_in_cache(*variant)) and (code := cache.find(*name)):
        _addresses[variant] = _load(code)
    return variant in _addresses


def _compile_and_keep(variant: Variant) -> None:
    if variant not in _addresses:  # another caller's task may have just ended
        code = _compile(*variant)
        if name := name_in_cache(*variant):
            cache.keep(*name, code)
        _addresses[variant] = _load(code)


def name_in_cache(function: Kernel, kinds: tuple[Kind, ...], lengths: Lengths) -> tuple[str, object] | None:
    """A label and a key. None for a kernel from elsewhere, which the package's hash does not describe."""
    if isinstance(function, str):
        return "generated", (function, kinds, lengths, toolchain())
    if function.__module__ in SNAPSHOT.modules:
        # By its name in the module, since kernels from one factory share their own.
        for name, value in vars(sys.modules[function.__module__]).items():
            if value is function:
                return name, (function.__module__, name, kinds, lengths, toolchain())
    return None


def toolchain() -> tuple[object, ...]:
    """All that machine code depends on, besides the kernel's name and types."""
    processor = TARGET.target_context.codegen().magic_tuple()
    versions = numba.__version__, llvmlite.__version__, llvm.llvm_version_info, np.__version__, sys.version_info[:2]
    return SNAPSHOT.digest, processor, versions, [getattr(numba.config, name) for name in _SETTINGS]


def _load(code: bytes) -> int:
    """Each step has an engine of its own, so that its symbols cannot be taken for another's."""
    # Making Numba's context also tells LLVM where the C functions are that a step may call.
    triple, *_ = TARGET.target_context.codegen().magic_tuple()
    machine = llvm.Target.from_triple(triple).create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _engines.append(engine)
    return int(engine.get_function_address(ENTRY))


def numba_type(kind: Kind, vector: type[Vector] = Vector) -> Any:
    if not isinstance(kind, tuple):
        return {"int": types.int64, "real": types.float64, None: types.none}[kind]
    dtype, dimensions, width = kind
    scalar = numba.from_dtype(dtype)
    return array_of(vector(scalar, width), dimensions) if width else types.Array(scalar, dimensions, "C")


def _compile(function: Kernel, kinds: tuple[Kind, ...], lengths: Lengths) -> bytes:
    kernel = defined_by(function) if isinstance(function, str) else function
    return object_file(kernel, tuple(numba_type(kind) for kind in kinds), lengths)
