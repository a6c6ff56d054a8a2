"""The folders that a Python file adds to sys.path, read from its text without running it."""

import ast
import os
from collections.abc import Callable, Iterator
from pathlib import Path

_PATH_FUNCTIONS: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("Path", "PurePath", "joinpath"), Path),
    **dict.fromkeys(("str", "fspath", "as_posix"), str),
    **dict.fromkeys(("resolve", "realpath"), os.path.realpath),
    **dict.fromkeys(("absolute", "abspath"), os.path.abspath),
    **dict.fromkeys(("cwd", "getcwd"), os.getcwd),
    **{name: getattr(os.path, name) for name in ("join", "dirname", "normpath", "expanduser")},
    "home": Path.home,
}
_HOLDERS_OF_FUNCTIONS = ("os", "os.path", "path", "osp", "pathlib", "Path", "pathlib.Path")


def added_folders(tree: ast.Module, file: Path) -> Iterator[tuple[int, Path | None]]:
    """Each with its line. None stands for a folder that only running the file would show."""
    reader = _PathReader(tree, file)
    for added in _additions(tree):
        for item in added.elts if isinstance(added, ast.List | ast.Tuple) else [added]:
            try:
                yield item.lineno, Path(os.path.abspath(reader.read(item)))
            except (LookupError, TypeError, ValueError, RecursionError):
                yield item.lineno, None


def _additions(tree: ast.Module) -> Iterator[ast.expr]:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=function, args=[*_, added]):
                if ast.unparse(function) in (
                    "sys.path.insert",
                    "sys.path.append",
                    "sys.path.extend",
                    "site.addsitedir",
                ):
                    yield added
            case ast.Assign(targets=[target], value=added) | ast.AugAssign(target=target, value=added):
                if ast.unparse(target).partition("[")[0] == "sys.path":
                    yield added


class _PathReader:
    def __init__(self, tree: ast.Module, file: Path) -> None:
        self._values: dict[str, list[ast.expr]] = {"__file__": [ast.Constant(str(file))]}
        for node in ast.walk(tree):
            match node:
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    self._values.setdefault(name, []).append(value)

    def read(self, node: ast.expr) -> str:
        match node:
            case ast.Constant(value=str(text)):
                return text
            case ast.Name(id=name):
                (value,) = self._values[name]
                return self.read(value)
            case ast.BinOp(left=left, op=ast.Div(), right=right):
                return os.path.join(self.read(left), self.read(right))
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return self.read(left) + self.read(right)
            case ast.Attribute(value=value, attr="parent"):
                return str(Path(self.read(value)).parent)
            case ast.Subscript(value=ast.Attribute(value=value, attr="parents"), slice=ast.Constant(value=int(k))):
                return str(Path(self.read(value)).parents[k])
            case ast.Call(func=ast.Name(id=name), args=args):
                return str(_PATH_FUNCTIONS[name](*map(self.read, args)))
            case ast.Call(func=ast.Attribute(value=owner, attr=name), args=args):
                is_method = ast.unparse(owner) not in _HOLDERS_OF_FUNCTIONS
                return str(_PATH_FUNCTIONS[name](*map(self.read, [owner, *args] if is_method else args)))
        raise ValueError(ast.unparse(node))
