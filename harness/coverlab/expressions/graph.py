"""Expressions as a graph in which equal subexpressions are one object.

Beside the elementwise `OPERATIONS`, a node's `op` is one of:

    constant      `value` is the number
    table         a column that is the same in every replicate; `value` is a `Column`
    input         something a kernel supplies; `value` is an `Input`
    tile          values that earlier steps of a tape have computed; `value` is an `OnTape`
    draw          a draw for each row; `value` is a `Draw` and `args` are its parameters
    noise         one of the standard draws that a `draw` is made from; `value` is a `Noise`
    table_row     a row number drawn from 0 to `value` - 1, and `lookup`, a `Column` at that row
    cdf           the distribution function of `value`, at its first argument
    mean, sum     over the rows of a replicate
    per_cluster   its argument at the first row of each cluster; `value` is the `Clusters`
    per           likewise at the first row with each label; `value` is the `Levels`
    lag           its first argument in an earlier row, or its second where there is none; `value` is a `Gather`
    recursion     a variable that depends on its own lags; `value` is a `Recursion`, and `args` all else that it uses
    summary       such as a median by group; `value` is a `Summary`, which expands to sums and `ACROSS_ROWS`

The analyst's steps add these, which are `estimated`:

    frequency     how often a resample has each row: 1 in the sample itself
    fit           a model or some equations; `value` solves it on the columns in `args`
    reading       a parameter of the fit in `args`, or anything else that `value` reads from it
    unknown       a parameter of the equations that it is part of
    known         its argument as it is in the sample, even in a resample
"""

import hashlib
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from coverlab.expressions.operations import OPERATIONS

DEPENDENT = ("per", "lag", "recursion")
"""What makes rows depend on one another, other than by sharing a cluster's draws or a summary."""
_PER_ROW = {"table", "draw", "noise", "table_row", "per_cluster", "frequency", *DEPENDENT}
_PER_ROW |= {"position", "is_first_at", "total_at", "total_before"}
_ONE_A_REPLICATE = {"mean", "sum", "fit"}
_AS_THEIR_VALUE_SAYS = {"input", "tile", "summary", "reading"}
_ESTIMATED = {"frequency", "unknown", "tile"}
_RANDOM = {"input", "draw", "noise", "table_row", "recursion", *_ESTIMATED}
_nodes: "weakref.WeakValueDictionary[Hashable, Node]" = weakref.WeakValueDictionary()
_lock = threading.Lock()


class Input(NamedTuple):
    name: Hashable
    per_row: bool

    def __repr__(self) -> str:
        """A plain tuple's, since it goes into digests that are stored."""
        return repr(tuple(self))


class Noise(NamedTuple):
    sampler: str
    position: int
    """Among the standard draws of one formula, which tells two of one kind apart."""

    def __repr__(self) -> str:
        """As for `Input`."""
        return repr(tuple(self))


class Node:
    """`random` says that it differs between replicates, and `per_row` that it differs between rows.

    What is `estimated` is not data: it is computed from them, after they have been drawn.
    """

    __slots__ = ("__weakref__", "args", "estimated", "op", "per_row", "random", "value")
    op: str
    args: tuple["Node", ...]
    value: Any
    """Its type depends on `op`, as the table above says."""
    per_row: bool
    random: bool
    estimated: bool

    def __new__(cls, op: str, args: tuple["Node", ...] = (), value: Any = None) -> "Node":
        key = op, args, value.hex() if op == "constant" else value
        with _lock:
            node = _nodes.get(key)
            if node is None:
                random, estimated, per_row = op in _RANDOM, op in _ESTIMATED, False
                for arg in args:
                    random, estimated, per_row = (
                        random or arg.random,
                        estimated or arg.estimated,
                        per_row or arg.per_row,
                    )
                node = _nodes[key] = object.__new__(cls)
                node.op, node.args, node.value, node.random, node.estimated = op, args, value, random, estimated
                if op in _AS_THEIR_VALUE_SAYS:
                    node.per_row = value.per_row
                else:
                    node.per_row = op in _PER_ROW or (per_row and op not in _ONE_A_REPLICATE)
        return node

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because a long sum is deeper than pickle can recurse.
        return _rebuild, (_flat(_positions([self])),)

    @property
    def name(self) -> Any:
        """Of an input."""
        return self.value.name

    def other_arg(self, arg: "Node") -> "Node":
        """Of two arguments, the one beside this."""
        first, second = self.args
        return second if first is arg else first

    def __add__(self, other: "Node | float") -> "Node":
        return apply("add", self, other)

    def __radd__(self, other: float) -> "Node":
        return apply("add", other, self)

    def __sub__(self, other: "Node | float") -> "Node":
        return apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Node":
        return apply("subtract", other, self)

    def __mul__(self, other: "Node | float") -> "Node":
        return apply("multiply", self, other)

    def __rmul__(self, other: float) -> "Node":
        return apply("multiply", other, self)

    def __truediv__(self, other: "Node | float") -> "Node":
        return apply("divide", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return apply("divide", other, self)

    def __neg__(self) -> "Node":
        return apply("negative", self)


_Entry = tuple[str, list[int], object]
"""A node's op, its arguments' positions and its value. A plain tuple, since it goes into digests."""


def _positions(roots: Iterable[Node]) -> dict[Node, int]:
    return {node: k for k, node in enumerate(walk(roots))}


def _flat(positions: Mapping[Node, int]) -> list[_Entry]:
    return [(node.op, [positions[arg] for arg in node.args], node.value) for node in positions]


def _rebuild(entries: list[_Entry]) -> Node:
    nodes: list[Node] = []
    for op, args, value in entries:
        nodes.append(Node(op, tuple(nodes[k] for k in args), value))
    return nodes[-1]


class Column:
    """Fixed values, equal when their contents are. For a factor, they are positions in `levels`."""

    def __init__(self, values: ArrayLike, levels: tuple[str, ...] = (), shared: bool = True) -> None:
        """Without `shared` it equals only itself, which saves hashing a large table."""
        self.values, self.levels = np.ascontiguousarray(values, float), levels
        self._key = (hashlib.blake2b(self.values.data).hexdigest() if shared else id(self)), levels

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Column) and self._key == other._key

    def __repr__(self) -> str:
        return f"Column{self._key}"


def constant(value: "Node | float") -> Node:
    return value if isinstance(value, Node) else _constant(float(value).hex())


@lru_cache(maxsize=1024)
def _constant(exact: str) -> Node:
    """The usual ones are kept alive, since making a node takes many times as long as finding it here."""
    return Node("constant", (), float.fromhex(exact))


def table(values: ArrayLike) -> Node:
    return Node("table", (), Column(values))


def variable(name: Hashable, per_row: bool = False) -> Node:
    return Node("input", (), Input(name, per_row))


ZERO, ONE, NAN = constant(0), constant(1), constant(math.nan)
FREQUENCY = Node("frequency")


def apply(op: str, *operands: Node | float) -> Node:
    """An elementwise operation, with constants folded. No rule here changes a value, NaN and infinity included."""
    args = tuple(map(constant, operands))
    first, last = args[0], args[-1]
    if op == "where" and first.op == "constant":
        if math.isnan(first.value):
            return NAN
        return args[1] if first.value else last
    if first.op == last.op == "constant" and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return constant(float(OPERATIONS[op].numpy(*[arg.value for arg in args])))
    if (op in ("add", "subtract") and last is ZERO) or (op in ("multiply", "divide", "power") and last is ONE):
        return first
    if (op == "add" and first is ZERO) or (op == "multiply" and first is ONE):
        return last
    if op == "negative" and first.op == "negative":
        return first.args[0]
    if op == "power" and last.op == "constant":
        if last.value in (0, 2, 3, 4):
            return math.prod([first] * int(last.value), start=ONE)
        if last.value in (-1, -2):
            return 1 / apply("power", first, -last.value)
        if last.value == 0.5:
            return apply("sqrt", first)
    return Node(op, args)


def total(terms: Iterable[Node]) -> Node:
    return sum(terms, start=ZERO)


def total_over_rows(node: Node) -> Node:
    return Node("sum", (node,))


def mean(node: Node) -> Node:
    if node.random:
        return Node("mean", (node,)) if node.per_row else node
    return constant(np.mean(evaluate([node])[0]))


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Each node once, after its arguments. Nodes that meet `stop` are listed without their arguments."""
    done: dict[Node, None] = {}
    stack = [(root, False) for root in roots][::-1]
    while stack:
        node, expanded = stack.pop()
        if node in done:
            continue
        if expanded or not node.args or (stop and stop(node)):
            done[node] = None
        else:
            stack.append((node, True))
            stack += [(arg, False) for arg in reversed(node.args)]
    return list(done)


def fixed_columns(roots: Iterable[Node]) -> list[Node]:
    """The largest parts that differ between rows and not between replicates."""
    return [node for node in walk(roots, lambda node: not node.random) if node.per_row and not node.random]


def rewrite(
    roots: Iterable[Node], rule: Callable[[Node], Node], stop: Callable[[Node], bool] | None = None
) -> list[Node]:
    """Rebuild the graph from its leaves, passing every node through `rule`. Nodes that meet `stop` stay as they are."""
    roots, new = list(roots), dict[Node, Node]()
    for node in walk(roots, stop):
        if stop and stop(node):
            new[node] = node
        else:
            new[node] = rule(with_args(node, tuple(map(new.__getitem__, node.args))))
    return [new[root] for root in roots]


def substitute(roots: Iterable[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    roots, new = list(roots), dict(replacements)
    for node in walk(roots, replacements.__contains__):
        if node not in new:
            new[node] = with_args(node, tuple(map(new.__getitem__, node.args)))
    return [new[root] for root in roots]


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    if args == node.args:
        return node
    if node.op in OPERATIONS:
        return apply(node.op, *args)
    return mean(args[0]) if node.op == "mean" else Node(node.op, args, node.value)


def evaluate(
    roots: Iterable[Node],
    given: Mapping[Node, Any] | None = None,
    other: Callable[..., Any] | None = None,
) -> list[Any]:
    """Values by NumPy. `other(node, *argument values)` answers for nodes that are neither given nor elementwise."""
    roots, values = list(roots), dict(given or {})
    order = [node for node in walk(roots, values.__contains__) if node not in values]
    last_use = {arg: node for node in order for arg in node.args} | dict.fromkeys(roots, ZERO)
    with np.errstate(all="ignore"):
        for node in order:
            args = [values[arg] for arg in node.args]
            if node.op == "constant":
                values[node] = node.value
            elif node.op == "table":
                values[node] = node.value.values
            elif node.op in OPERATIONS:
                values[node] = OPERATIONS[node.op].numpy(*args)
            elif node.op == "lookup":  # beyond either end, the last entry
                known = (args[0] >= 0) & (args[0] < len(node.value.values))
                values[node] = node.value.values[np.where(known, args[0], -1).astype(int)]
            elif node.op == "cdf":
                values[node] = node.value.cdf(*args)
            elif other and node.random:
                values[node] = other(node, *args)
            elif node.op == "lag":
                values[node] = node.value.values(*args)
            else:
                assert node.op in ("per_cluster", "per"), node.op
                values[node] = args[0][node.value.first_rows] if np.ndim(args[0]) else args[0]
            for arg in node.args:
                if last_use[arg] is node:
                    values.pop(arg, None)
    return [values[root] for root in roots]


def digest(roots: Iterable[Node]) -> str:
    """A hash of the graph that is the same in every process."""
    roots = list(roots)
    positions = _positions(roots)
    text = repr((_flat(positions), [positions[root] for root in roots]))
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
