"""Turns a kernel and its argument types into a C function of one pointer, compiled once and kept on disk."""

import hashlib
import os
import re
import threading
import types as python_types
from collections.abc import Hashable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import platformdirs
from filelock import FileLock
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from coverlab_kernels.blocks import array_of
from coverlab_kernels.jit import OPTIONS
from coverlab_kernels.lanes import Vector

PACKAGE = Path(__file__).parent
_IMPORT = re.compile(r"^from coverlab_kernels\.(\w+) import", re.MULTILINE)
_lock = threading.RLock()
_compiled: dict[Hashable, Any] = {}


def cache_folder() -> Path:
    return Path(os.environ.get("COVERLAB_CACHE") or platformdirs.user_cache_dir("coverlab"))


def address(function: Any, kinds: tuple[Any, ...]) -> int:
    """Where `void step(int64 *words)` lies, for a kernel or for source text that defines one named `step`."""
    key = function, kinds
    if key not in _compiled:
        with _lock:
            if key not in _compiled:
                _compiled[key] = _compile(function, kinds)
    return int(_compiled[key].address)


@cache
def _source(module: str) -> str:
    return (PACKAGE / f"{module}.py").read_text(encoding="utf-8")


@cache
def _fingerprint(source: str) -> str:
    """A hash of the source and of all the kernel modules behind it. Numba's own cache misses a change in a callee."""
    behind = [_fingerprint(_source(module)) for module in _IMPORT.findall(source)]
    return hashlib.sha256("".join([source, *behind]).encode()).hexdigest()


def _numba_type(kind: Any) -> Any:
    if not isinstance(kind, tuple):
        return {"int": types.int64, "real": types.float64, None: types.none}[kind]
    dtype, dimensions, width = kind
    scalar = numba.from_dtype(dtype)
    return array_of(Vector(scalar, width), dimensions) if width else types.Array(scalar, dimensions, "C")


def _unpacker(arguments: list[Any]) -> Any:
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


def _compile(function: Any, kinds: tuple[Any, ...]) -> Any:
    generated = isinstance(function, str)
    source = function if generated else Path(function.py_func.__code__.co_filename).read_text(encoding="utf-8")
    label = "generated" if generated else function.__name__
    identity = _fingerprint(source), _fingerprint(_source("native")), label, kinds, numba.__version__
    # Cached functions with equal names would share a symbol, and run each other's code.
    name = f"{label}_{hashlib.sha256(repr(identity).encode()).hexdigest()[:24]}"
    if generated:
        scope: dict[str, Any] = {"__name__": __name__}
        exec(source, scope)
        function = scope["step"]
        function.py_func.__qualname__ = f"body_{name}"
    unpack = _unpacker([_numba_type(kind) for kind in kinds])
    entry = python_types.FunctionType(_entry.__code__, {"__name__": __name__, "step": function, "unpack": unpack}, name)
    entry.__qualname__ = name
    folder = cache_folder()
    folder.mkdir(parents=True, exist_ok=True)
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        with FileLock(folder / f"{name}.lock"):
            return numba.cfunc(types.void(types.voidptr), cache=True, **OPTIONS)(entry)
    finally:
        numba.config.CACHE_DIR = users_folder
