"""A function of the user's. It travels as source text, and only `load` runs that."""

import hashlib
import importlib.abc
import inspect
import sys
import threading
import traceback
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, wraps
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from coverlab.errors import InputError, unknown

_lock = threading.Lock()
_raised: ContextVar[list[str] | None] = ContextVar("raised", default=None)


@dataclass(frozen=True)
class UserFunction:
    name: str
    place: str
    grid: Mapping[str, Any]
    code: str
    """A digest of its name, which keys its random stream, and of all the user's code that it reaches."""
    modules: tuple[tuple[Path, bytes], ...] = ()
    """Its own file, then those beside it that it imports. They travel with it, so workers need no shared disk."""
    function: Callable[..., Any] | None = None

    def load(self) -> Callable[..., Any]:
        function, raised = self._imported(), _raised.get()
        return function if raised is None or hasattr(function, "py_func") else _watched(function, raised)

    def _imported(self) -> Callable[..., Any]:
        if self.function:
            return self.function
        with _lock:
            module = _run_modules(self.modules, self.place)
        if not callable(function := getattr(module, self.name, None)):
            raise unknown("function", self.name, [k for k, v in vars(module).items() if callable(v)], self.place)
        return function

    @cached_property
    def compiled(self) -> bool:
        return hasattr(self.load(), "py_func")

    def _parameters(self) -> list[inspect.Parameter]:
        function = self.load()
        found = inspect.signature(getattr(function, "py_func", function)).parameters.values()
        return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def wants(self, offered: list[str]) -> dict[str, str]:
        """What to pass for each parameter: something on offer, a grid entry, or its default.

        The first two may have any names.
        """
        wanted = {}
        for position, parameter in enumerate(self._parameters()):
            if parameter.name in (*offered, *self.grid) or parameter.default is not parameter.empty:
                wanted[parameter.name] = parameter.name
            elif position < 2:
                wanted[parameter.name] = offered[position]
            else:
                raise unknown(f"argument of {self.name}", parameter.name, [*offered, *self.grid], self.place)
        return wanted

    def defaults(self) -> dict[str, Any]:
        return {p.name: p.default for p in self._parameters() if p.default is not p.empty} | dict(self.grid)


@contextmanager
def watching() -> Iterator[list[str]]:
    """Gathers the tracebacks of the plain Python functions that are loaded meanwhile. A status has only the message."""
    raised: list[str] = []
    token = _raised.set(raised)
    try:
        yield raised
    finally:
        _raised.reset(token)


def _watched(function: Callable[..., Any], raised: list[str]) -> Callable[..., Any]:
    @wraps(function)
    def call(**arguments: object) -> object:
        try:
            return function(**arguments)
        except BaseException as error:
            users_frames = error.__traceback__.tb_next if error.__traceback__ else None
            raised.append("".join(traceback.format_exception(type(error), error, users_frames)).rstrip())
            raise

    return call


class _Sources(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the collected files from memory. The first is called `name`."""

    def __init__(self, modules: tuple[tuple[Path, bytes], ...], name: str) -> None:
        self.root, self.files = modules[0][0].parent, {name: modules[0]}
        for path, source in modules[1:]:
            dotted = ".".join(path.relative_to(self.root).with_suffix("").parts)
            self.files[dotted.removesuffix(".__init__")] = path, source
        self.packages = {key[:dot] for key in self.files for dot, letter in enumerate(key) if letter == "."}
        self.packages |= {key for key, (path, _) in self.files.items() if path.stem == "__init__"}

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in {*self.files, *self.packages}:
            return None
        spec = ModuleSpec(fullname, self)
        if fullname in self.packages:
            spec.submodule_search_locations = [str(self.root.joinpath(*fullname.split(".")))]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        if module.__name__ in self.files:
            path, source = self.files[module.__name__]
            module.__file__ = str(path)
            exec(compile(source, path, "exec"), vars(module))


def _run_modules(modules: tuple[tuple[Path, bytes], ...], place: str) -> types.ModuleType:
    """Named by their contents and run from source, so no cache can serve code from before an edit."""
    name = f"coverlab_user_{hashlib.sha256(repr(modules).encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    sources = _Sources(modules, name)
    displaced = {key: sys.modules.pop(key) for key in {*sources.files, *sources.packages} if key in sys.modules}
    sys.meta_path.insert(0, sources)
    sys.path.append(str(sources.root))
    try:
        for key in sources.files:
            importlib.import_module(key)
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        sys.path.remove(str(sources.root))
        problem = f"importing {sources.files[key][0].name} failed: {type(error).__name__}: {error}"
        raise InputError(problem, place) from error
    finally:
        sys.meta_path.remove(sources)
        # The user's own earlier imports come back; what an earlier run loaded is out of date.
        sys.modules.update({k: m for k, m in displaced.items() if not isinstance(m.__loader__, _Sources)})
    return sys.modules[name]
