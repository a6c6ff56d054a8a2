"""The user's own functions. Describing one reads its file; only `load` runs it."""

import ast
import hashlib
import inspect
import marshal
import sys
import threading
import types
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from coverlab.errors import InputError, unknown
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario

_lock = threading.Lock()


@dataclass(frozen=True)
class UserFunction:
    name: str
    place: str
    grid: Mapping[str, Any]
    modules: tuple[tuple[Path, bytes], ...] = ()
    """The neighbouring files that it imports, then its own. They travel with it, so workers need no shared disk."""
    function: Callable[..., Any] | None = None

    def load(self) -> Callable[..., Any]:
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


def user_function(field: Field, experiment: Experiment | None, scenario: Scenario) -> UserFunction:
    """Also notes the code in `experiment.shared["files"]`, so that a later change is noticed."""
    shared, folder = (experiment.shared, experiment.folder) if experiment else ({}, Path.cwd())
    field, files = scenario.choose(field), shared.setdefault("files", {})
    if callable(field.value):
        files[f"the function {field.plain()}"] = _fingerprint(field.value, set())
        return UserFunction(field.plain(), field.place, scenario.values, function=field.value)
    file, _, name = field.text().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise field.error(f"'python' takes file.py:function, not '{field.text()}'")
    if ("code", file) not in shared:
        found: dict[Path, bytes] = {}
        _collect(folder / file, found, set(), field)
        shared["code", file] = tuple(found.items())
        files.update({str(Path(file).with_name(path.name)): source for path, source in found.items()})
    return UserFunction(name, field.place, scenario.values, shared["code", file])


def _collect(path: Path, found: dict[Path, bytes], seen: set[Path], field: Field) -> None:
    seen.add(path)
    try:
        tree = ast.parse(source := path.read_bytes(), str(path))
    except OSError as error:
        raise field.error(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(str(getattr(error, "msg", error)), f"{path}, line {getattr(error, 'lineno', 1)}") from None
    for node in ast.walk(tree):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module] if isinstance(node, ast.ImportFrom) and node.module else names:
            if (neighbour := path.with_name(f"{name}.py")) not in seen and neighbour.is_file():
                _collect(neighbour, found, seen, field)
    found[path] = source


def _run_modules(modules: tuple[tuple[Path, bytes], ...], place: str) -> types.ModuleType:
    """Named by their contents and run from source, so no cache can serve code from before an edit."""
    name = f"coverlab_user_{hashlib.sha256(repr(modules).encode()).hexdigest()[:16]}"
    if name in sys.modules:
        return sys.modules[name]
    names = [*(path.stem for path, _ in modules[:-1]), name]
    displaced = {key: sys.modules[key] for key in names if key in sys.modules}
    sys.path.append(folder := str(modules[-1][0].parent))
    for key, (path, source) in zip(names, modules, strict=True):
        module = sys.modules[key] = types.ModuleType(key)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[key]
            sys.path.remove(folder)
            raise InputError(f"importing {path.name} failed: {type(error).__name__}: {error}", place) from error
    sys.modules.update(displaced)
    return module


def _fingerprint(value: Any, seen: set[int]) -> bytes:
    """A function's code, with the values and the user's other functions that it refers to."""
    value = getattr(value, "py_func", value)
    if id(value) in seen:
        return b""
    if isinstance(value, types.CodeType):
        parts = [value.co_code, marshal.dumps(value.co_names, 2), *(_fingerprint(c, seen) for c in value.co_consts)]
    elif isinstance(value, types.FunctionType):
        seen.add(id(value))
        used = [value.__globals__.get(name) for name in value.__code__.co_names]
        used += [cell.cell_contents for cell in value.__closure__ or ()]
        own = [v for v in used if not callable(v) or getattr(v, "__module__", None) == value.__module__]
        parts = [_fingerprint(part, seen) for part in (value.__code__, value.__defaults__, *own)]
    elif hasattr(value, "func"):  # functools.partial
        parts = [_fingerprint(part, seen) for part in (value.func, value.args, tuple(value.keywords.items()))]
    elif isinstance(value, tuple):
        parts = [_fingerprint(part, seen) for part in value]
    elif hasattr(value, "tobytes") and not isinstance(value, type):
        parts = [value.tobytes()]
    else:  # lists, dicts and other objects may be state that a run itself changes
        parts = [repr(value).encode() if isinstance(value, str | bytes | int | float) else b""]
    return hashlib.sha256(b"|".join(parts)).digest()
