"""Puts expressions on a tape: draws, sums over rows, and fused kernels between them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from coverlab.expressions.codegen import Output, fuse, summand
from coverlab.expressions.graph import Node, evaluate, rewrite, variable, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.stepwise import stepwise
from coverlab_kernels.random import counts, samplers
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows

_SAMPLERS = {
    "normal": samplers.normal,
    "uniform": samplers.uniform,
    "exponential": samplers.exponential,
    "gamma": samplers.gamma,
    "poisson": counts.poisson,
    "binomial": counts.binomial,
}
WEIGHT = variable("row weight", per_row=True)
LARGEST_FUSED = 600
"""In the units of `_compile_cost`: about three seconds. The largest built-in likelihood costs 430."""
MOST_FUSED = 16
"""Different kernels for one program."""


class Program:
    """`inputs` gives the tile of each input node, a column [n] or a number [1]. `weights` applies to means and sums.

    A small graph becomes one fused kernel. A large one goes `stepwise`, as do all without `fused`, which is for a
    caller that has many programs. The bits are the same either way.
    """

    def __init__(
        self,
        tape: Tape,
        n: int,
        inputs: Mapping[Node, Tile] | None = None,
        stream: Tile | None = None,
        weights: Tile | None = None,
        fused: bool = True,
    ) -> None:
        self.tape, self.n, self.stream = tape, n, stream
        self.stored = dict(inputs or {})
        self._fused, self._kernels = fused, set[Hashable]()
        if weights is not None:
            self.stored[WEIGHT] = weights

    def write(self, outputs: Sequence[tuple[Node, Tile]], draw_first: Iterable[Node] = ()) -> None:
        """Compute each node into its tile.

        The draws in `draw_first` are made in its order whether needed or not, so that a replicate's data do not depend
        on which columns are asked for.
        """
        lowered = rewrite([*(node for node, _ in outputs), *draw_first], self._lower)
        wanted = [(node, tile) for node, (_, tile) in zip(lowered, outputs, strict=False)]
        self._write(wanted, lowered[len(wanted) :])

    def _write(self, wanted: Sequence[Output], draw_first: Sequence[Node] = ()) -> None:
        """For nodes that are lowered already."""
        # A sampler writes straight to the first tile that wants its draws unchanged.
        homes = {node: tile for node, tile in reversed(wanted) if node.op == "noise" and node not in self.stored}
        for node in walk([*draw_first, *(node for node, _ in wanted)], self._is_leaf):
            if node.op == "noise" and node not in self.stored:
                self._draw(node, homes.get(node))
        self._fuse([(node, tile) for node, tile in wanted if homes.get(node) is not tile])

    def column(self, node: Node) -> Tile:
        """A column of the node's values. It may be shared, so it is not to be changed."""
        return self._column(rewrite([node], self._lower)[0] if node.random and node not in self.stored else node)

    def _column(self, node: Node) -> Tile:
        if not node.random:
            tile = self.tape.columns(self.n)
            tile[:] = np.reshape(evaluate([node])[0], (-1, 1))
            return tile
        if node in self.stored and node.per_row:
            return self.stored[node]
        tile = self.tape.columns(self.n)
        self._write([(node, tile)])
        return tile

    def _lower(self, node: Node) -> Node:
        weight = WEIGHT if WEIGHT in self.stored else None
        match node.op:
            case "draw":
                return node.value.from_noise(node.args)
            case "table_row":
                return Node("noise", (variable("table row"),), ("uniform", 0)) * node.value
            case "sum" if weight and not node.value:
                return Node("sum", (weight * node.args[0],), "weighted")
            case "mean":
                count = Node("sum", (weight,), "weighted") if weight else self.n
                return self._lower(Node("sum", node.args)) / count
        return node

    def _is_leaf(self, node: Node) -> bool:
        return node in self.stored or not node.random

    def _draw(self, node: Node, home: Tile | None) -> None:
        parameters = [self._column(arg) for arg in node.args[1:]]
        self.stored[node] = self.tape.columns(self.n) if home is None else home
        self.tape.call(_SAMPLERS[node.value[0]], self.stream, self.stored[node], *parameters)

    def _fuse(self, outputs: Sequence[tuple[Node, Tile]]) -> None:
        if not outputs:
            return
        roots = [summand(node) for node, _ in outputs]
        leaves = [
            node
            for node in walk(roots, lambda node: self._is_leaf(node) or node.op not in OPERATIONS)
            if node not in self.stored and node.op != "constant" and (node.op not in OPERATIONS or not node.random)
        ]
        sums = [(node, self.tape.values(1)) for node in leaves if node.op == "sum"]
        self._fuse(sums)
        self.stored.update(sums)
        for node in leaves:
            if node not in self.stored:
                self.stored[node] = self._materialise(node)
        add_steps = fuse if self._worth_fusing(roots) else stepwise
        add_steps(self.tape, outputs, self.stored, self.n)

    def _worth_fusing(self, roots: Sequence[Node]) -> bool:
        order = walk(roots, self.stored.__contains__)
        ops = ["stored" if node in self.stored else node.op for node in order]
        if not self._fused or sum(map(_compile_cost, ops)) + len(roots) * _compile_cost("stored") > LARGEST_FUSED:
            return False
        places = {node: k for k, node in enumerate(order)}
        shape = tuple(
            (op, node.per_row, *(places[arg] for arg in node.args if op != "stored"))
            for op, node in zip(ops, order, strict=True)
        )
        if len(self._kernels) < MOST_FUSED:
            self._kernels.add(shape)
        return shape in self._kernels

    def _materialise(self, node: Node) -> Tile:
        if not node.random:
            return self._column(node)
        source, tile = self._column(node.args[0]), self.tape.columns(self.n)
        if node.op == "per_cluster":
            self.tape.call(rows.take, source, node.value.first_rows, tile)
        else:
            assert node.op == "lookup", node.op
            self.tape.call(rows.look_up, node.value.values, source, tile)
        return tile


def _compile_cost(op: str) -> int:
    """Roughly, in additions. A function's whole body is inlined at each use, and a tile is one more argument."""
    if op == "stored":
        return 6
    kernel = OPERATIONS[op].kernel if op in OPERATIONS else "{}"
    return 1 if "{" in kernel else 12 if kernel.startswith(("elementary", "special")) else 3
