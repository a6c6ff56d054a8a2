"""The user's own functions. Describing one reads its file; only `load` runs it."""

import ast
import hashlib
import importlib.abc
import inspect
import itertools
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

from coverlab.digests import digest, digest_of_bytes
from coverlab.errors import InputError, unknown
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.fingerprint import fingerprint
from coverlab.experiment.grid import Scenario
from coverlab.experiment.reach import code_digest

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


def user_function(field: Field, experiment: Experiment | None, scenario: Scenario) -> UserFunction:
    """Also notes the code in `experiment.shared`, for the result folder.

    Its "files" has each file's content by its path from the experiment, and "code" has each named file's modules.
    """
    shared = experiment.shared if experiment else {}
    field, files, code = scenario.choose(field), shared.setdefault("files", {}), shared.setdefault("code", {})
    if callable(field.value):
        if (key := ("fingerprint", id(field.value))) not in shared:
            shared[key] = digest(field.plain(), digest_of_bytes(fingerprint(field.value)))
        return UserFunction(field.plain(), field.place, scenario.values, shared[key], function=field.value)
    file, _, name = field.text().rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise field.error(f"'python' takes file.py:function, not '{field.text()}'")
    if file not in code:
        found: dict[Path, bytes] = {}
        main = experiment.path_of(file) if experiment else Path.cwd() / file
        _collect(main.parent, main, found, field)
        code[file] = tuple(found.items())
        files.update({str(Path(file).parent / path.relative_to(main.parent)): text for path, text in found.items()})
    source, *helpers = (text for _, text in code[file])
    return UserFunction(name, field.place, scenario.values, code_digest(name, source, tuple(helpers)), code[file])


def _collect(root: Path, path: Path, found: dict[Path, bytes], field: Field) -> None:
    """The file, and those under `root` that it imports."""
    try:
        found[path] = path.read_bytes()
        tree = ast.parse(found[path], str(path))
    except OSError as error:
        raise field.error(f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError) as error:
        raise InputError(str(getattr(error, "msg", error)), f"{path}, line {getattr(error, 'lineno', 1)}") from None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Import | ast.ImportFrom):
            continue
        package = path.relative_to(root).parts[: -getattr(node, "level", 0)]
        for alias in node.names:
            parts = [*package, *f"{getattr(node, 'module', None) or ''}.{alias.name}".strip(".").split(".")]
            for stem in itertools.accumulate(parts, Path.joinpath, initial=root):
                for file in (stem / "__init__.py", Path(f"{stem}.py")) if stem != root else ():
                    if file not in found and file.is_file():
                        _collect(root, file, found, field)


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
