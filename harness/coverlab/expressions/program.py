"""Puts expressions on a tape: draws, sums over rows, and fused kernels between them."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from coverlab.expressions.across_rows import ACROSS_ROWS
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.burn_in import in_the_burn_in, rows_for_starts
from coverlab.expressions.codegen import Combination, Output, fuse, summand
from coverlab.expressions.graph import Node, Noise, apply, evaluate, rewrite, total_over_rows, variable, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.recurring import recur
from coverlab.expressions.series import Series
from coverlab.expressions.stepwise import stepwise
from coverlab_kernels.numerics import linalg
from coverlab_kernels.random import counts, samplers
from coverlab_kernels.runtime.signature import Kernel
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows

_SAMPLERS: dict[str, tuple[Kernel, tuple[str, ...]]] = {
    "normal": (samplers.normal, ()),
    "uniform": (samplers.uniform, ()),
    "exponential": (samplers.exponential, ()),
    "gamma": (samplers.gamma, ("shapes",)),
    "poisson": (counts.poisson, ("means",)),
    "binomial": (counts.binomial, ("sizes", "probabilities")),
}
"""Each kernel, and its names for the parameters."""
_ACROSS_ROWS = ("sum", "per_cluster", "per", "lag", *ACROSS_ROWS)
_DEEPLY_NESTED = 6


class OwnStream(NamedTuple):
    """The first part of the owner of a draw that has a stream to itself, so that it moves no other draw."""

    purpose: str


@dataclass(frozen=True, eq=False)
class OnTape:
    tile: Tile
    per_row: bool


def column_in(tile: Tile) -> Node:
    """A column [n] that earlier steps have computed, as a node for later ones."""
    return Node("tile", (), OnTape(tile, per_row=True))


def number_in(tile: Tile, position: int = 0) -> Node:
    """Likewise for one number of values [k]."""
    return Node("tile", (), OnTape(tile[position : position + 1], per_row=False))


def number(tape: Tape, node: Node, n: int = 1) -> Tile:
    """[1]: one number a replicate, where any sums in it are over n rows. It takes a step only if it must."""
    if node.op == "tile":
        return node.value.tile
    if node.op == "constant":
        return tape.constant([node.value])
    tile = tape.values(1)
    Program(tape, n).write([(node, tile)])
    return tile


class Program:
    """`inputs` gives the tile of each input node, a column [n] or a number [1], or else its `Combination`.

    A graph becomes one fused kernel if the `budget` admits it, and else goes `stepwise`, to the same bits. A caller
    that makes a program for each of many graphs gives them one budget. `start_stream` makes the stream of a draw that
    has its own.
    """

    def __init__(
        self,
        tape: Tape,
        n: int,
        inputs: Mapping[Node, Tile | Combination] | None = None,
        stream: Tile | None = None,
        budget: CompileBudget | None = None,
        start_stream: Callable[..., Tile] | None = None,
    ) -> None:
        self.tape, self.n, self.stream = tape, n, stream
        self._start_stream = start_stream
        self._own_streams: dict[Hashable, Tile] = {}
        self.stored = {node: tile for node, tile in (inputs or {}).items() if not isinstance(tile, Combination)}
        self._combinations = {node: made for node, made in (inputs or {}).items() if isinstance(made, Combination)}
        self._budget = budget or CompileBudget()
        self._variables: set[Node] = set()
        self._burn_in: Program | None = None
        self._held: dict[Node, Node] = {}
        """Columns on the rows of the burn-in."""

    def write(self, outputs: Sequence[tuple[Node, Tile]], draw_first: Iterable[Node] = ()) -> None:
        """Compute each node into its tile.

        The draws in `draw_first` are made in its order whether needed or not, so that a replicate's data do not depend
        on which columns are asked for.
        """
        lowered = rewrite([*(node for node, _ in outputs), *draw_first], self._lower)
        wanted = [(node, tile) for node, (_, tile) in zip(lowered, outputs, strict=False)]
        self._variables.update(lowered[len(wanted) :])
        self._write(wanted, lowered[len(wanted) :])

    def _write(self, wanted: Sequence[Output], draw_first: Sequence[Node] = (), intermediate: bool = False) -> None:
        """For nodes that are lowered already. `intermediate` says that more will be computed from them."""
        # A sampler writes straight to the first tile that wants its draws unchanged.
        homes = {node: tile for node, tile in reversed(wanted) if node.op == "noise" and node not in self.stored}
        order = walk([*draw_first, *(node for node, _ in wanted)], self._is_leaf)
        # `_fuse` finds sums by recursion, so that several share a kernel. A long chain is taken from its start instead.
        in_turn = ("noise", *_ACROSS_ROWS) if _nesting(order) > _DEEPLY_NESTED else ("noise",)
        for node in order:
            if not (node.op in in_turn or _may_draw(node)) or self._is_leaf(node):
                continue
            if node.op == "noise":
                self._draw(node, homes.get(node))
            else:
                self.stored[node] = self._materialise(node)
        self._fuse([(node, tile) for node, tile in wanted if homes.get(node) is not tile], intermediate)

    def numbers(self, nodes: Sequence[Node]) -> Tile:
        """[len(nodes)]: one number a replicate for each."""
        tile = self.tape.values(len(nodes))
        self.write([(node, tile[k : k + 1]) for k, node in enumerate(nodes)])
        return tile

    def columns(self, nodes: Sequence[Node]) -> Tile:
        """[len(nodes), n]."""
        tile = self.tape.columns(len(nodes), self.n)
        self.write(list(zip(nodes, tile, strict=True)))
        return tile

    def column(self, node: Node) -> Tile:
        """A column of the node's values. It may be shared, so it is not to be changed."""
        return self._column(rewrite([node], self._lower)[0] if node.random and node not in self.stored else node)

    def _column(self, node: Node) -> Tile:
        if not node.random:
            tile = self.tape.columns(self.n)
            tile[:] = np.reshape(evaluate([node])[0], (-1, 1))
            return tile
        if node.op == "sum":  # as an output it is written as one number
            return self.column(number_in(self.numbers([node])))
        if node.op == "recursion":
            self._write([], [node])
        if node in self.stored and node.per_row:
            return self.stored[node]
        tile = self.tape.columns(self.n)
        self._write([(node, tile)], intermediate=True)
        return tile

    def _shared_column(self, node: Node) -> Tile:
        """Kept, since positions and masses serve several operations across rows."""
        if node.per_row and node not in self.stored:
            self.stored[node] = self._materialise(node) if node.op in ACROSS_ROWS else self._column(node)
        return self._column(node)

    def _lower(self, node: Node) -> Node:
        """In terms of what kernels can do: standard draws, sums and elementwise operations."""
        match node.op:
            case "draw":
                return node.value.from_noise(node.args)
            case "table_row":
                return Node("noise", (variable("table row"),), Noise("uniform", 0)) * node.value
            case "mean":
                return total_over_rows(*node.args) / self.n
            case "summary":
                return rewrite([node.value.expand(node.args, self.n)], self._lower)[0]
            case "tile":
                self.stored[node] = node.value.tile
        return node

    def _is_leaf(self, node: Node) -> bool:
        return node in self.stored or not node.random

    def _draw(self, node: Node, home: Tile | None) -> None:
        sampler, parameters = self._sampler(node.value.sampler, node.args[1:])
        self.stored[node] = self.tape.columns(self.n) if home is None else home
        self.tape.call(sampler, self._stream_of(node.args[0].name), self.stored[node], **parameters)

    def _sampler(self, name: str, args: Sequence[Node]) -> tuple[Kernel, Mapping[str, Tile | int]]:
        """The kernel for a standard draw, and its parameters by name."""
        if name == "gamma" and args[0].op == "constant" and args[0].value in samplers.ERLANG_SHAPES:
            return samplers.erlang, {"shape": int(args[0].value)}
        sampler, names = _SAMPLERS[name]
        return sampler, dict(zip(names, map(self._column, args), strict=True))

    def _stream_of(self, owner: Hashable) -> Tile | None:
        if not (isinstance(owner, tuple) and owner and isinstance(owner[0], OwnStream)):
            return self.stream
        if owner not in self._own_streams:
            assert self._start_stream
            self._own_streams[owner] = self._start_stream("step", owner[0].purpose, *owner[1:])
        return self._own_streams[owner]

    def _fuse(self, outputs: Sequence[Output], intermediate: bool) -> None:
        if not outputs:
            return
        roots = [summand(node) for node, _ in outputs]
        self._store_leaves(roots)
        order = walk(roots, self.stored.__contains__)
        leaves = ChainMap[Node, Any](self.stored, self._combinations)
        if self._budget.admits(order, leaves, len(outputs)):
            fuse(self.tape, outputs, leaves, self.n)
            return
        for node in self._combinations.keys() & order - self.stored.keys():
            self.stored[node] = self._materialise(node)
        # Where each variable follows from the last, every later step would otherwise start again from the first.
        variables = [node for node in order if intermediate and node in self._variables and node not in self.stored]
        kept = [(node, self.tape.columns(self.n)) for node in variables if node.per_row]
        stepwise(self.tape, [*outputs, *kept], self.stored, self.n)
        self.stored.update(kept)

    def _store_leaves(self, roots: Sequence[Node]) -> None:
        """Compute all that the roots' elementwise operations start from. The sums among it share one kernel."""

        def is_elementwise(node: Node) -> bool:
            return node.op in OPERATIONS and not self._is_leaf(node)

        reached = walk(roots, lambda node: not is_elementwise(node))
        leaves = [
            node for node in reached if not (is_elementwise(node) or node in self.stored or node.op == "constant")
        ]
        sums = [(node, self.tape.values(1)) for node in leaves if node.op == "sum"]
        self._fuse(sums, intermediate=True)
        self.stored.update(sums)
        for node in leaves:
            if node not in self.stored and node not in self._combinations:
                self.stored[node] = self._materialise(node)

    def _materialise(self, node: Node) -> Tile:
        """A tile for what a fused kernel cannot compute row by row."""
        if not node.random:
            return self._column(node)
        if node.op == "sum":
            tile = self.tape.values(1)
            self._fuse([(node, tile)], intermediate=True)
            return tile
        if node in self._combinations:
            tile = self.tape.columns(self.n)
            self.tape.call(linalg.combine, *self._combinations[node], tile)
            return tile
        if node.op in ACROSS_ROWS:
            columns, tile = {arg: self._shared_column(arg) for arg in node.args}, self.tape.columns(self.n)
            ACROSS_ROWS[node.op](self.tape, tile, *(columns[arg] for arg in node.args))
            return tile
        if node.op == "lag":
            return self._lagged(node)
        if node.op == "recursion":
            return self._recurring(node)
        if node.op in ("per_cluster", "per"):
            return self._taken(self._column(node.args[0]), node.value.first_rows)
        assert node.op == "lookup", node.op
        source, tile = self._column(node.args[0]), self.tape.columns(self.n)
        self.tape.call(rows.look_up, node.value.values, source, tile)
        return tile

    def _taken(self, column: Tile, order: np.ndarray) -> Tile:
        tile = self.tape.columns(len(order))
        self.tape.call(rows.take, column, order, tile)
        return tile

    def _lagged(self, node: Node) -> Tile:
        (x, start), lag = node.args, node.value
        if lag.burn_in and x.random:
            start = column_in(self._starts(x, lag.series, lag.rows))
        earlier = column_in(self._taken(self._column(x), np.maximum(lag.sources, 0)))
        return self.column(apply("where", lag.has_source, earlier, start))

    def _recurring(self, node: Node) -> Tile:
        """The other columns of its recursion are stored too."""
        recursion, starts = node.value, {}
        columns = [Node("recursion", node.args, replace(recursion, column=j)) for j in range(len(recursion.kept))]
        for s, step in enumerate(recursion.steps):
            if step.op == "lag" and recursion.series.burn_in:
                starts[s] = self._starts(columns[recursion.kept.index(step.operands[0])], recursion.series, step.value)
        args = [arg.value if arg.op == "constant" else self._column(arg) for arg in node.args]
        self.stored.update(zip(columns, recur(self.tape, recursion, args, starts, self.stream), strict=True))
        return self.stored[node]

    def _starts(self, x: Node, series: Series, rows_back: int) -> Tile:
        """[n]: in each cluster's first rows, the values of x so far back in its burn-in."""

        def held(part: Node) -> Node:
            if part not in self._held:
                self._held[part] = column_in(self._taken(self._column(part), series.starts[series.of_burn_in.labels]))
            return self._held[part]

        if self._burn_in is None:
            self._burn_in = Program(self.tape, len(series.of_burn_in.labels), stream=self.stream, budget=self._budget)
            self._burn_in._start_stream, self._burn_in._own_streams = self._start_stream, self._own_streams
        return self._taken(self._burn_in.column(in_the_burn_in(x, series, held)), rows_for_starts(series, rows_back))


def _may_draw(node: Node) -> bool:
    """Then it is computed in its turn among the draws."""
    return node.op == "recursion" or (node.op == "lag" and node.value.burn_in > 0)


def _nesting(order: Sequence[Node]) -> int:
    """How many operations across rows lie within one another, among nodes in the order of `walk`."""
    depths: dict[Node, int] = {}
    for node in order:
        depths[node] = max([depths.get(arg, 0) for arg in node.args], default=0) + (node.op in _ACROSS_ROWS)
    return max(depths.values(), default=0)
