"""The user's own modules that a file imports, found without running it. What cannot be followed is refused."""

import ast
import itertools
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from pathlib import Path

from coverlab.data.installed import OURS, is_installed_file
from coverlab.data.user_function import UNSEEN_EDITS, Module
from coverlab.errors import InputError
from coverlab.experiment.search_path import added_folders

_BY_NAME = ("import_module", "__import__")
_BY_PATH = ("spec_from_file_location", "SourceFileLoader", "load_source", "run_path", "run_module")


def modules_behind(main: Path, is_a_copy: bool = False) -> tuple[Module, ...]:
    """The file first. A result folder's copy has all its imports beside it, so they are sought nowhere else."""
    search = _Search([main.parent], look_further=not is_a_copy)
    search.read(main, main.parent)
    if search.unknown_folder and search.lost:
        raise InputError(
            f"cannot tell which folder this adds to sys.path, or where '{search.lost[0]}' is, {UNSEEN_EDITS}",
            search.unknown_folder,
        )
    return tuple(search.found.values())


def modules_on_the_path(name: str) -> tuple[Module, ...]:
    """Those behind an import from Python's own search path; none for an installed package."""
    search = _Search([], look_further=True)
    search.follow(name.split("."))
    return tuple(search.found.values())


class _Search:
    """`folders` are the main file's, and those that the files so far add to sys.path."""

    def __init__(self, folders: list[Path], look_further: bool) -> None:
        self.folders, self.look_further = folders, look_further
        self.found: dict[Path, Module] = {}
        self.lost: list[str] = []
        self.unknown_folder = ""
        """The place of an addition to sys.path that could not be read."""
        self._sought_on_the_path: set[str] = set()

    def read(self, path: Path, folder: Path, on_the_path: bool = False) -> None:
        if path in self.found:
            return
        module = Module(path, path.relative_to(folder), _source(path), on_the_path)
        tree = _parsed(module)
        self.found[path] = module
        for line, added in added_folders(tree, path) if self.look_further else ():
            if added is None:
                self.unknown_folder = f"{path}, line {line}"
            elif added not in self.folders and not is_installed_file(added):
                self.folders.append(added)
        for parts in _imports(tree, module):
            self.follow(parts)

    def follow(self, parts: list[str]) -> None:
        holders = {folder.resolve(): folder for folder in reversed(self.folders) if _files(folder, parts)}
        if len(holders) > 1:
            raise InputError(f"'{parts[0]}' is in both {' and '.join(map(str, holders))}; rename one of them")
        for folder in holders.values():
            for file in _files(folder, parts):
                self.read(file, folder)
        if not holders and self.look_further and parts[0] not in self._sought_on_the_path:
            self._sought_on_the_path.add(parts[0])
            self._follow_on_the_path(parts[0])

    def _follow_on_the_path(self, name: str) -> None:
        """A package there, such as an editable install, counts whole."""
        if name in OURS or name in sys.stdlib_module_names or not name.isidentifier():
            return
        if (spec := _spec(name)) is None:
            self.lost.append(name)
            return
        places = spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else [])
        taken: dict[Path, Path] = {}
        for place in map(Path, itertools.filterfalse(is_installed_file, places)):
            for file in sorted(place.rglob("*.py")) if place.is_dir() else [place]:
                # A namespace package may lie in several folders, and the first to have a module wins.
                if file.suffix == ".py" and taken.setdefault(file.relative_to(place.parent), file) == file:
                    with suppress(InputError):  # it cannot be imported either
                        self.read(file, place.parent, on_the_path=True)


def _spec(name: str) -> ModuleSpec | None:
    """As a first import would find it. `importlib.util.find_spec` would answer from what is loaded already."""
    return next(filter(None, (finder.find_spec(name, None) for finder in sys.meta_path)), None)


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def _parsed(module: Module) -> ast.Module:
    try:
        return ast.parse(module.source, str(module.path))
    except (SyntaxError, ValueError) as error:
        place = f"{module.path}, line {getattr(error, 'lineno', 1)}"
        raise InputError(str(getattr(error, "msg", error)), place) from None


def _files(folder: Path, parts: list[str]) -> list[Path]:
    """The packages and the module under the folder that a dotted name leads through."""
    stems = list(itertools.accumulate(parts, Path.joinpath, initial=folder))[1:]
    return [file for stem in stems for file in (stem / "__init__.py", Path(f"{stem}.py")) if file.is_file()]


def _imports(tree: ast.Module, module: Module) -> Iterator[list[str]]:
    """The dotted names, in parts, that the module may import."""

    def absolute(name: str) -> list[str]:
        level = len(name) - len(name.lstrip("."))
        return [*module.place.parts[:-level], *name.lstrip(".").split(".")]

    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                yield from (absolute(alias.name) for alias in aliases)
            case ast.ImportFrom(module=package, names=aliases, level=level):
                yield from (absolute("." * level + f"{package or ''}.{alias.name}".strip(".")) for alias in aliases)
            case ast.Call(func=ast.Name(id=called) | ast.Attribute(attr=called)) if called in (*_BY_NAME, *_BY_PATH):
                match node.args:
                    case [ast.Constant(value=str(name)), *_] if called in _BY_NAME:
                        yield absolute(name)
                    case _ if not module.on_the_path:
                        problem = f"cannot tell which module this {called} loads, {UNSEEN_EDITS}"
                        raise InputError(problem, f"{module.path}, line {node.lineno}")
