"""Gives a parsed expression its meaning: a `Scope` says what the names and functions stand for."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, lru_cache, reduce

import numpy as np

from coverlab.errors import InputError, shorten, unknown
from coverlab.expressions.graph import NAN, Node, Noise, apply, constant, evaluate, substitute, variable, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.syntax import Syntax, parse

_BINARY: dict[str, Callable[[Node, Node], Node]] = {
    "*": lambda a, b: a * b,
    "/": lambda a, b: a / b,
    "%": lambda a, b: apply("modulo", a, b),
    "^": lambda a, b: apply("power", a, b),
    "<": lambda a, b: apply("less", a, b),
    "<=": lambda a, b: apply("less_equal", a, b),
    ">": lambda a, b: apply("less", b, a),
    ">=": lambda a, b: apply("less_equal", b, a),
    "==": lambda a, b: apply("equal", a, b),
    "!=": lambda a, b: 1 - apply("equal", a, b),
    "and": lambda a, b: 1 - apply("max", apply("equal", a, 0), apply("equal", b, 0)),
    "or": lambda a, b: 1 - apply("min", apply("equal", a, 0), apply("equal", b, 0)),
}
_CONSTANTS = {"pi": math.pi, "inf": math.inf}

Function = Callable[["Scope", Syntax], Node]
"""Reads a call, with its arguments in that scope."""


class Scope:
    """Names, then the names of `outer`. Subclasses add functions by overriding `call` and `functions`."""

    def __init__(self, names: Mapping[str, Node] | None = None, outer: "Scope | None" = None) -> None:
        self.variables, self.outer = dict(names or {}), outer

    def find(self, name: str) -> Node | Syntax | None:
        """A `Syntax` is a macro: it is resolved afresh wherever the name is used."""
        if name in self.variables:
            return self.variables[name]
        if self.outer:
            return self.outer.find(name)
        return constant(_CONSTANTS[name]) if name in _CONSTANTS else None

    def names(self) -> list[str]:
        return [*self.variables, *(self.outer.names() if self.outer else ["pi"])]

    def functions(self) -> list[str]:
        return [*(name for name, operation in OPERATIONS.items() if operation.public), *self.shared_functions()]

    def shared_functions(self) -> Mapping[str, Function]:
        """Those that a scope passes on to the scopes within it."""
        return self.outer.shared_functions() if self.outer else {}

    def expand(self, tree: Syntax) -> Syntax:
        """Look through brackets and macros."""
        while True:
            if tree.kind == "group":
                tree = tree.args[0]
            elif tree.kind == "name" and isinstance(macro := self.find(tree.word), Syntax):
                tree = macro
            else:
                return tree

    def as_a_whole(self, read: Callable[[], Node]) -> Node:
        """What an inner scope reads, for a scope in which a name's meaning depends on the rest of the expression."""
        return read()

    def resolve(self, tree: Syntax) -> Node:
        tree = self.expand(tree)
        match tree.kind:
            case "number":
                return constant(float(tree.word))
            case "name":
                column = self.column(tree)
                if levels := levels_of(column):
                    example = f'{tree.source} == "{levels[0]}"'
                    raise InputError(f"'{tree.word}' holds text, so it is not a number; {example} would be one")
                return column
            case "call":
                return self.call(tree.word.lower(), tree)
            case "index":
                return self._entry(tree, [], tree)
            case "neg":
                return -self.resolve(tree.args[0])
            case "not":
                return apply("equal", self.resolve(tree.args[0]), 0)
            case "sum":
                return reduce(self._add, tree.args[1:], self.resolve(tree.args[0]))
            case "==" | "!=" if any(self.expand(arg).kind == "text" for arg in tree.args):
                return self._compare_to_level(tree)
            case kind if kind in _BINARY:
                return _BINARY[kind](*map(self.resolve, tree.args))
        raise InputError(f"expected a number, not '{shorten(tree.source)}'")

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        """Like `resolve`, but a text column is welcome. `factor` says that one is expected."""
        tree = self.expand(tree)
        if tree.kind != "name":
            return self.resolve(tree)
        node = self.find(tree.word)
        if not isinstance(node, Node):
            raise unknown("name", tree.word, self.names())
        return node

    def _entry(self, tree: Syntax, indices: list[Node], whole: Syntax) -> Node:
        """tree[i][j]... It is NaN where a random index is not one of the list's positions."""
        tree = self.expand(tree)
        if tree.kind == "index":
            return self._entry(tree.args[0], [self.resolve(tree.args[1]), *indices], whole)
        if not indices:
            return self.resolve(tree)
        if tree.kind != "list" or not tree.args:
            raise InputError(
                f"'{shorten(whole.source)}' needs a list, and '{shorten(tree.source)}' is not one. A grid takes each "
                "value of its list in turn, so a list that is one value has two pairs of brackets: [[1, 2, 3]]"
            )
        index, *rest = indices
        positions = range(len(tree.args))
        if not index.random and len(wrong := np.setdiff1d(evaluate([index])[0], positions)):
            raise InputError(
                f"the index in '{shorten(whole.source)}' must be a whole number from 0 to {positions[-1]}, "
                f"not {wrong[-1]:.15g}"
            )
        entry = NAN
        for k in reversed(positions):
            entry = apply("where", apply("equal", index, k), self._entry(tree.args[k], rest, whole), entry)
        return entry

    def _add(self, so_far: Node, term: Syntax) -> Node:
        return so_far - self.resolve(term.args[0]) if term.kind == "minus" else so_far + self.resolve(term)

    def _compare_to_level(self, tree: Syntax) -> Node:
        other, text = sorted(map(self.expand, tree.args), key=lambda arg: arg.kind == "text")
        column = self.column(other, factor=True)
        if text.word not in (levels := levels_of(column)):
            raise unknown(f"level of {other.source}", text.word, levels)
        return _BINARY[tree.kind](column, constant(levels.index(text.word)))

    def call(self, name: str, tree: Syntax) -> Node:
        if name in (shared := self.shared_functions()):
            return shared[name](self, tree)
        if name not in OPERATIONS or name not in self.functions():
            raise unknown("function", tree.word, self.functions())
        args, wanted = [self.resolve(arg) for arg in tree.args], len(OPERATIONS[name].partials)
        if name in ("min", "max") and len(args) >= 2:
            return reduce(lambda a, b: apply(name, a, b), args)
        if len(args) != wanted:
            noun = "argument" if wanted == 1 else "arguments"
            raise InputError(f"{name} takes {wanted} {noun}, not {len(args)}")
        return apply(name, *args)

    def number(self, tree: Syntax) -> float:
        node = self.resolve(tree)
        if node.op != "constant" or math.isnan(node.value):
            raise InputError(f"'{shorten(tree.source)}' must be a number")
        return float(node.value)

    def items(self, tree: Syntax) -> tuple[Syntax, ...]:
        tree = self.expand(tree)
        if tree.kind != "list" or not tree.args:
            raise InputError(f"expected a list in square brackets, not '{shorten(tree.source)}'")
        return tree.args


def levels_of(node: Node) -> tuple[str, ...]:
    """The levels of a text column; none for anything else."""
    return node.value.levels if node.op in ("table", "lookup") else ()


def arguments(call: Syntax, names: Sequence[str], required: int, keywords: Iterable[str] = ()) -> dict[str, Syntax]:
    """Match a call's arguments to `names` by position or keyword. The first `required` must be there."""
    given: dict[str, Syntax] = {}
    usage, allowed = f"{call.word}({', '.join(names)})", [*names, *keywords]
    for position, arg in enumerate(call.args):
        if arg.kind == "keyword":
            name, arg = arg.word, arg.args[0]
            if name not in allowed:
                raise unknown(f"argument of {call.word}", name, allowed)
        elif position < len(names):
            name = names[position]
        else:
            raise InputError(f"too many arguments in '{shorten(call.source)}': it is {usage}")
        if name in given:
            raise InputError(f"'{name}' is given twice in '{shorten(call.source)}'")
        given[name] = arg
    for name in names[:required]:
        if name not in given:
            raise InputError(f"'{shorten(call.source)}' lacks '{name}': it is {usage}")
    return given


def _slot(name: str) -> Node:
    return variable(("slot", name), per_row=True)


class _TemplateScope(Scope):
    """For the project's own formulas: every name is a slot, and the private operations are there."""

    NOISE = ("standard_normal", "standard_uniform", "standard_exponential", "standard_gamma", "poisson", "binomial")

    def __init__(self) -> None:
        super().__init__({"nan": constant(math.nan)})
        self.draws = 0

    def find(self, name: str) -> Node | Syntax | None:
        return super().find(name) or _slot(name)

    def functions(self) -> list[str]:
        return list(OPERATIONS)

    def call(self, name: str, tree: Syntax) -> Node:
        if name == "mean":
            return Node("mean", (self.resolve(tree.args[0]),))
        if name not in self.NOISE:
            return super().call(name, tree)
        args = tuple(map(self.resolve, tree.args))
        self.draws += 1
        return Node("noise", (_slot("owner"), *args), Noise(name.removeprefix("standard_"), self.draws))


@cache
def _template(text: str) -> Node:
    return _TemplateScope().resolve(parse(text))


@cache
def _slot_names(text: str) -> frozenset[str]:
    return frozenset(node.value.name[1] for node in walk([_template(text)]) if node.op == "input")


def fill(text: str, /, **slots: Node | float) -> Node:
    """One of the project's own formulas, with its names filled in. Noise in it belongs to the slot `owner`."""
    values = tuple((name, constant(value)) for name, value in slots.items())
    # The cache must not keep a table alive, so it takes only what is made of numbers and inputs.
    light = all(node.op in ("constant", "input") for _, node in values)
    return (_filled if light else _filled.__wrapped__)(text, values)


@lru_cache(maxsize=4096)
def _filled(text: str, values: tuple[tuple[str, Node], ...]) -> Node:
    given = dict(values)
    if unknown := _slot_names(text) - given.keys():
        raise NameError(f"the formula '{text}' uses {', '.join(sorted(unknown))}, but has only {', '.join(given)}")
    return substitute([_template(text)], {_slot(name): node for name, node in values})[0]
