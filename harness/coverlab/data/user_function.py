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
from typing import Any, NamedTuple

from coverlab.data.installed import is_installed
from coverlab.errors import InputError, unknown

UNSEEN_EDITS = "so an edit of it would go unseen; keep it beside your file, and import it by name"
_lock = threading.Lock()
_raised: ContextVar[list[str] | None] = ContextVar("raised", default=None)


class Module(NamedTuple):
    path: Path
    place: Path
    """Its path from the folder where Python finds it."""
    source: bytes
    on_the_path: bool = False
    """That folder is on Python's own search path, and the code may not use all that is there."""

    @property
    def name(self) -> str:
        return ".".join(self.place.with_suffix("").parts).removesuffix(".__init__")


@dataclass(frozen=True)
class UserFunction:
    name: str
    place: str
    grid: Mapping[str, Any]
    code: str
    """A digest of its name, which keys its random stream, and of all the user's code that it reaches."""
    modules: tuple[Module, ...] = ()
    """Its own file, then the user's others that it imports. They travel with it, so workers need no shared disk."""
    function: Callable[..., Any] | None = None
    given: tuple[str, ...] = ()
    """The names in a method's `with`. The values of those that are constants are in `grid`."""

    def __hash__(self) -> int:
        return hash((self.name, self.place, self.code))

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

    def _signature(self) -> list[inspect.Parameter]:
        function = self.load()
        return list(inspect.signature(getattr(function, "py_func", function)).parameters.values())

    def _parameters(self) -> list[inspect.Parameter]:
        return [p for p in self._signature() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def _check_takes_what_is_given(self) -> None:
        names = [parameter.name for parameter in self._parameters()]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in self._signature())
        for name in self.given:
            if name not in names and not takes_any:
                raise unknown(f"argument of {self.name}", name, names, self.place)

    def wants(self, offered: list[str]) -> dict[str, str]:
        """What to pass for each parameter: something on offer or `given`, a grid entry, or its default.

        The first two may have any names.
        """
        self._check_takes_what_is_given()
        wanted, offered = {}, [*offered, *self.given]
        for position, parameter in enumerate(self._parameters()):
            if parameter.name in (*offered, *self.grid) or parameter.default is not parameter.empty:
                wanted[parameter.name] = parameter.name
            elif position < 2:
                wanted[parameter.name] = offered[position]
            else:
                raise unknown(f"argument of {self.name}", parameter.name, [*offered, *self.grid], self.place)
        return wanted | {name: name for name in self.given}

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

    def __init__(self, modules: tuple[Module, ...], name: str) -> None:
        self.files = {name: modules[0]} | {module.name: module for module in modules[1:]}
        self.packages = {
            ".".join(package.parts): folder
            for module in modules[1:]
            for package, folder in zip(module.place.parents[:-1], module.path.parents, strict=False)
        }

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname not in {*self.files, *self.packages}:
            return None
        spec = ModuleSpec(fullname, self)
        if fullname in self.packages:
            spec.submodule_search_locations = [str(self.packages[fullname])]
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        if file := self.files.get(module.__name__):
            module.__file__ = str(file.path)
            exec(compile(file.source, file.path, "exec"), vars(module))


def _run_modules(modules: tuple[Module, ...], place: str) -> types.ModuleType:
    """Named by their contents and run from source, so no cache can serve code from before an edit."""
    name = f"coverlab_user_{hashlib.sha256(repr(modules).encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    sources, root = _Sources(modules, name), str(modules[0].path.parent)
    displaced = {key: sys.modules.pop(key) for key in {*sources.files, *sources.packages} if key in sys.modules}
    before = set(sys.modules)
    sys.meta_path.insert(0, sources)
    sys.path.append(root)
    try:
        for key, module in sources.files.items():
            if not module.on_the_path:
                importlib.import_module(key)
        unseen = _forget_unseen(sys.modules.keys() - before, modules)
    except (Exception, SystemExit) as error:
        sys.modules.pop(name, None)
        sys.path.remove(root)
        raise InputError(f"importing {module.path.name} failed: {type(error).__name__}: {error}", place) from error
    finally:
        sys.meta_path.remove(sources)
        # The user's own earlier imports come back; what an earlier run loaded is out of date.
        sys.modules.update({k: m for k, m in displaced.items() if not isinstance(m.__loader__, _Sources)})
    if unseen:
        del sys.modules[name]
        raise InputError(f"{unseen[0]} is imported in a way that the code's text does not show, {UNSEEN_EDITS}", place)
    return sys.modules[name]


def _forget_unseen(names: set[str], modules: tuple[Module, ...]) -> list[Path]:
    """The user's files among those modules that were not collected. Another attempt must import them again."""
    known, unseen = {module.path.resolve() for module in modules}, []
    for name in sorted(name for name in names if not is_installed(name)):
        file = Path(getattr(sys.modules[name], "__file__", None) or "")
        if file.suffix == ".py" and file.is_file() and file.resolve() not in known:
            unseen.append(file)
            del sys.modules[name]
    return unseen
