"""Decides which graphs are worth a fused kernel of their own.

A fused kernel runs up to five times as fast as `stepwise`, but its compile time grows faster than its graph. Costs are
in additions, each of which takes about 5 ms to compile.
"""

from collections.abc import Container, Hashable, Sequence

from coverlab.expressions.graph import Node
from coverlab.expressions.one_operation import is_operator
from coverlab.expressions.operations import OPERATIONS

_LARGEST = 600
"""For one kernel. The largest built-in likelihood costs 430."""
_A_KERNEL, _A_TILE, _A_FUNCTION, _A_CONDITION = 30, 6, 12, 3


class CompileBudget:
    """Graphs of one shape share their code, so a shape is paid for once."""

    def __init__(self, total: int = 1000) -> None:
        self._left, self._shapes = total, set[Hashable]()

    def admits(self, order: Sequence[Node], stored: Container[Node], outputs: int) -> bool:
        """`order` is the graph as `walk` lists it, down to the `stored` nodes."""
        cost = _A_TILE * outputs + sum([_A_TILE if node in stored else _cost(node) for node in order])
        if cost > _LARGEST:
            return False
        places = {node: k for k, node in enumerate(order)}
        shape = tuple([node.per_row if node in stored else (node.op, *map(places.get, node.args)) for node in order])
        if shape not in self._shapes and _A_KERNEL + cost <= self._left:
            self._shapes.add(shape)
            self._left -= _A_KERNEL + cost
        return shape in self._shapes


def _cost(node: Node) -> int:
    """A function's whole body is inlined at each use."""
    if node.op == "constant" or is_operator(kernel := OPERATIONS[node.op].kernel):
        return 1
    return _A_CONDITION if kernel.startswith(("numerics.logic", "simd.")) else _A_FUNCTION
