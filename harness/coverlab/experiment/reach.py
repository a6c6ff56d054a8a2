"""The part of a Python file that one function can reach, so that an edit elsewhere in it changes no results.

Only what plainly has no effect is left out: comments, and functions, constants and imports that nothing names.
"""

import ast
from collections.abc import Iterable, Sequence
from functools import lru_cache

from coverlab.digests import digest

_REACH_ANYTHING = {"globals", "locals", "vars", "eval", "exec", "modules", "__dict__", "__globals__", "import_module"}
_PLAIN_DECORATORS = {"numba", "nb", "njit", "jit", "functools", "cache", "lru_cache"}


@lru_cache(maxsize=256)
def code_digest(function: str, source: bytes, helpers: tuple[bytes, ...]) -> str:
    """`helpers` are the user's other files that `source` imports. They count whole."""
    others = [ast.parse(helper) for helper in helpers]
    statements = [part for statement in ast.parse(source).body for part in _one_import_each(statement)]
    names = {function, *_mentioned(others)}
    used: list[ast.stmt] = []
    while len(more := [statement for statement in statements if _matters(statement, names)]) > len(used):
        used = more
        names |= _mentioned(used)
    return digest(function, [ast.unparse(tree) for tree in (*used, *others)])


def _one_import_each(statement: ast.stmt) -> Sequence[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([alias]) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names]
    return [statement]


def _mentioned(trees: Iterable[ast.AST]) -> set[str]:
    names = set[str]()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name) | ast.Constant(value=str(name)):
                names.add(name)
    return names


def _matters(statement: ast.stmt, names: set[str]) -> bool:
    if names & _REACH_ANYTHING:
        return True
    match statement:
        case ast.FunctionDef(name=name, decorator_list=decorators, args=arguments):
            callers = [part.func if isinstance(part, ast.Call) else part for part in decorators]
            return name in names or _calls(arguments) or not _mentioned(callers) <= _PLAIN_DECORATORS
        case ast.Assign(targets=[ast.Name(id=name)], value=value):
            return name in names or _calls(value)
        case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
            return alias.name == "*" or (alias.asname or alias.name.partition(".")[0]) in names
        case ast.Expr(value=ast.Constant()):
            return False
    return True


def _calls(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Call | ast.NamedExpr) for node in ast.walk(tree))
