"""A digest of a Python callable, which changes when its code or anything that it refers to does.

It follows the user's own functions, classes and modules wherever they lead. Installed packages are known by name alone.
When in doubt it counts a thing in: a needless refusal costs a rerun, and a missed edit mixes two methods' results.
"""

import dis
import gc
import hashlib
import io
import itertools
import pickle
import re
import types
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from coverlab.data.installed import is_installed
from coverlab.experiment.imports import modules_on_the_path

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")


def fingerprint(function: Any) -> bytes:
    return _Digester().digest(function)


class _Digester:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}
        """Objects in the order that they were met. Holding them keeps their ids from being used again."""

    def digest(self, value: Any) -> bytes:
        if isinstance(value, str | bytes | int | float | complex | None):
            return hashlib.sha256(repr(value).encode()).digest()
        if not isinstance(value, tuple):
            if id(value) in self._seen:
                return self.digest(("met before", self._seen[id(value)][0]))
            self._seen[id(value)] = len(self._seen), value
        return hashlib.sha256(b"".join(map(self.digest, self._parts(value)))).digest()

    def _apart(self, value: Any) -> bytes:
        other = _Digester()
        other._seen = dict(self._seen)
        return other.digest(value)

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case types.CodeType():
                return [value.co_code, value.co_names, value.co_varnames, value.co_consts]
            case types.FunctionType():
                return _of_function(value)
            case types.MethodType():
                return [value.__func__, value.__self__]
            case partial():
                return [value.func, value.args, value.keywords]
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case types.ModuleType():
                return [value.__name__] if is_installed(value.__name__) else _public(vars(value))
            case type():
                return [value.__qualname__] if is_installed(value.__module__) else _of_class(value)
            case tuple() | list():
                return [*value, *_beyond_its_items(value)]
            case Mapping():
                return [*value.items(), *_beyond_its_items(value)]
            case set() | frozenset():  # each member by itself, since their order differs between processes
                return sorted(self._apart(member) for member in value)
            case np.ndarray() | np.generic():
                return [value.shape, value.tolist() if value.dtype.hasobject else _hash(value.tobytes())]
        return _of_object(value)


def _hash(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def _public(namespace: Mapping[str, Any]) -> list[Any]:
    return [(name, value) for name, value in namespace.items() if not name.startswith("__")]


def _of_class(kind: type) -> list[Any]:
    methods = [(name, value) for name, value in vars(kind).items() if isinstance(value, types.FunctionType)]
    return [*kind.__bases__, *methods, *(pair for pair in _public(vars(kind)) if pair[0] != "_abc_impl")]


def _beyond_its_items(container: Any) -> list[Any]:
    """A subclass may have methods and attributes, and a `defaultdict` has its factory."""
    factory = [container.default_factory] if isinstance(container, defaultdict) else []
    if is_installed(type(container).__module__):
        return factory
    return [*factory, type(container), getattr(container, "__dict__", {})]


def _of_object(value: Any) -> list[Any]:
    attributes = getattr(value, "__dict__", {})
    for wrapped in ("py_func", "__wrapped__", "pyfunc"):  # as Numba, functools and NumPy keep the function
        if wrapped in attributes and is_installed(type(value).__module__):
            return [attributes[wrapped]]
    if hasattr(value, "__array__") and hasattr(value, "axes"):
        return [np.asarray(value), *map(np.asarray, value.axes)]
    if not is_installed(type(value).__module__):
        slots = [name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ())]
        return [type(value), attributes, [getattr(value, name, None) for name in slots]]
    if attributes and not isinstance(value, np.ufunc):
        # A library's object may cache things and share a random state with its like, under names that are private.
        return [type(value), [pair for pair in attributes.items() if not _is_volatile(*pair)]]
    with suppress(Exception):
        return _pickled(value)
    # Such as the result of np.frompyfunc. Only the garbage collector knows what it holds.
    held = [one for one in gc.get_referents(value) if callable(one) or isinstance(one, tuple | list | dict)]
    return [type(value), re.sub(r"0x[0-9a-fA-F]+", "", repr(value)), *held]


def _pickled(value: Any) -> list[Any]:
    """With the functions and classes in it, of which a pickle would have only the names."""
    code: list[Any] = []

    class Pickler(pickle.Pickler):
        def persistent_id(self, held: Any) -> int | None:
            if not isinstance(held, types.FunctionType | type):
                return None
            code.append(held)
            return len(code)

    Pickler(stream := io.BytesIO(), 4).dump(value)
    return [_hash(stream.getvalue()), *code]


def _is_volatile(name: str, value: Any) -> bool:
    return name.startswith("_") and not isinstance(value, np.ndarray | float | types.FunctionType | partial | np.ufunc)


def _of_function(function: types.FunctionType) -> list[Any]:
    code, cells = function.__code__, dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    held = {}
    for name, cell in cells.items():
        with suppress(ValueError):  # not yet assigned
            held[name] = cell.cell_contents
    if is_installed(function.__globals__.get("__name__")):  # it may be a decorator's wrapper of the user's function
        return [function.__qualname__, *(value for value in held.values() if callable(value))]
    steps = list(_instructions(code))
    names = dict.fromkeys(step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    held |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    used = [_as_used(name, value, steps) for name, value in held.items()]
    imported = map(_source_of, _imported(steps))
    return [code, function.__defaults__, function.__kwdefaults__, vars(function), *used, *imported]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _as_used(name: str, value: Any, steps: list[dis.Instruction]) -> Any:
    """What a function can see of a value, from the attribute that it takes at each use; None is any other use."""
    uses = [
        after.argval if after.opname in _ATTRIBUTE_LOADS else None
        for step, after in itertools.pairwise(steps)
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF") and step.argval == name
    ]
    if isinstance(value, list) and set(uses) == {"append"}:
        return "a log that is only added to"
    if isinstance(value, types.ModuleType) and not is_installed(value.__name__) and None not in uses:
        return [getattr(value, attribute, None) for attribute in dict.fromkeys(filter(None, uses))]
    return value


def _imported(steps: list[dis.Instruction]) -> list[str]:
    """Inside a function, where it may not have happened yet. Beside `import_module`, any text may name a module."""
    names = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    if any(step.argval in ("import_module", "__import__") for step in steps):
        names += [step.argval for step in steps if step.opname == "LOAD_CONST" and isinstance(step.argval, str)]
    return names


def _source_of(module_name: str) -> str | list[bytes]:
    return [_hash(module.source) for module in modules_on_the_path(module_name)] or module_name
