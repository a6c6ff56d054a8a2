"""A digest of a Python callable, which changes when its code or the values that it refers to do."""

import hashlib
import types
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np


def fingerprint(function: Any) -> bytes:
    seen: dict[int, Any] = {}
    inner = function.func if isinstance(function, partial) else function
    home = getattr(inner, "__module__", None)

    def parts_of(value: Any, inside_library: bool) -> list[Any]:
        if isinstance(value, types.CodeType):
            return [value.co_code, value.co_names, value.co_consts]
        if isinstance(value, types.FunctionType):
            if value.__module__ != home:
                return [value.__qualname__]
            used = [value.__globals__.get(name) for name in _names(value.__code__)]
            used += [cell.cell_contents for cell in value.__closure__ or ()]
            logs = "append" in value.__code__.co_names  # then a list is a record of the run, not a setting
            used = [v for v in used if not (logs and isinstance(v, list))]
            return [value.__code__, value.__defaults__, value.__kwdefaults__, *used]
        if isinstance(value, types.MethodType):
            return [value.__func__, value.__self__]
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, type):
            own = [v for k, v in vars(value).items() if callable(v) or not k.startswith("_")]
            return [*value.__bases__, *own] if value.__module__ == home else [value.__qualname__]
        if isinstance(value, tuple | list | Mapping):
            return list(value.items() if isinstance(value, Mapping) else value)
        if isinstance(value, set | frozenset):
            return sorted(map(repr, value))
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            return [array.shape, array.tolist() if array.dtype.hasobject else array.tobytes()]
        if isinstance(value, types.ModuleType) or inside_library:
            return [type(value)]
        own_class = type(value).__module__ == home
        attributes = {k: v for k, v in getattr(value, "__dict__", {}).items() if own_class or not k.startswith("_")}
        return [type(value), attributes]

    def digest(value: Any, inside_library: bool = False) -> bytes:
        """Of a library's object only the public values count, and not the objects among them, which may be caches."""
        if isinstance(value, str | bytes | int | float | complex | None):
            return value if isinstance(value, bytes) else repr(value).encode()
        value = vars(value).get("py_func", value) if hasattr(value, "__dict__") else value
        if not isinstance(value, tuple):
            if id(value) in seen:
                return b""
            seen[id(value)] = value
        library = hasattr(value, "__dict__") and not callable(value) and type(value).__module__ != home
        found = [digest(part, inside_library or library) for part in parts_of(value, inside_library)]
        return hashlib.sha256(b"|".join(found)).digest()

    return digest(function)


def _names(code: types.CodeType) -> list[str]:
    nested = [name for inner in code.co_consts if isinstance(inner, types.CodeType) for name in _names(inner)]
    return [*code.co_names, *nested]
