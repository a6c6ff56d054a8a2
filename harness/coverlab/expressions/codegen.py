"""Writes one fused kernel for a set of elementwise expressions.

The source holds only names made here and in `OPERATIONS`. Constants arrive in an array, so scenarios that differ in
their numbers share one compiled kernel, and nothing that a user wrote reaches the text.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from coverlab.expressions.graph import Node, walk
from coverlab.expressions.one_operation import call_text, is_operator
from coverlab.expressions.operations import OPERATIONS
from coverlab_kernels.runtime.tape import Tape, Tile

_HEAD = """\
from typing import Annotated
from coverlab_kernels.simd.blocks import blocks, fold, in_sample
from coverlab_kernels.simd.jit import unrolled
from coverlab_kernels.simd.lanes import like, where
from coverlab_kernels.simd.types import In, Out, Plain
"""

Output = tuple[Node, Tile]


class Combination(NamedTuple):
    """The column X b, such as a linear predictor. A fused kernel computes it as it goes, which saves a pass."""

    columns: Tile
    coefficients: Tile


def summand(node: Node) -> Node:
    """What an output computes in each row."""
    return node.args[0] if node.op == "sum" else node


def fills_column(node: Node, tile: Tile, rows: int) -> bool:
    return len(tile) == rows and (rows > 1 or node.per_row)


def fuse(tape: Tape, outputs: Sequence[Output], stored: Mapping[Node, Tile | Combination], rows: int) -> None:
    """Add a step that writes each node to its tile: a column [rows], or [1] for a `sum` or one number a replicate.

    `stored` holds the leaves. Where `rows` is 1, columns are written as numbers.
    """
    source = _Source(stored)
    roots = [summand(node) for node, _ in outputs]
    for node in walk(roots, stored.__contains__):
        source.define(node)
    for (node, tile), root in zip(outputs, roots, strict=True):
        source.write(root, tile, node.op == "sum", fills_column(node, tile, rows))
    a_column = source.columns[0] if source.columns else outputs[0][1]
    tape.call(source.text(), rows=a_column, constants=np.array(source.constants, float), **source.tiles)


class _Source:
    """The kernel's text as it grows: lines `before` the loop over blocks of rows, in that `loop`, and `after` it."""

    def __init__(self, stored: Mapping[Node, Tile | Combination]) -> None:
        self.stored = stored
        self.names: dict[Node, str] = {}
        self.tiles: dict[str, Tile] = {}
        self.columns: list[Tile] = []
        self.short_sizes: list[str] = []
        self.parameters = ['rows: Annotated[In, "n"]', 'constants: Annotated[Plain, "k"]']
        self.constants: list[float] = []
        self.imports: set[str] = set()
        self.before = ["block = like(blocks(rows), 0.0)"]
        self.loop = ["live = in_sample(rows, i)"]
        self.after: list[str] = []

    def argument(self, tile: Tile, role: str, size: str | int = 1) -> str:
        name = f"a{len(self.tiles)}"
        self.tiles[name] = tile
        self.parameters.append(f"{name}: Annotated[{role}, {size!r}]")
        return name

    def column(self, tile: Tile, role: str) -> str:
        name = self.argument(tile, role, "n")
        self.columns.append(tile)
        self.before.append(f"b{name} = blocks({name})")
        return f"b{name}[i]"

    def leaf(self, node: Node, stored: Tile | Combination) -> str:
        if isinstance(stored, Combination):
            self.imports.add("from coverlab_kernels.numerics.linalg import combination\n")
            self.columns.append(stored.columns[0])
            self.short_sizes.append(size := f"p{len(self.tiles)}")
            x, b = self.argument(stored.columns, "In", f"{size}, n"), self.argument(stored.coefficients, "In", size)
            return f"combination(blocks({x}), {b}, i)"
        return self.column(stored, "In") if node.per_row else f"{self.argument(stored, 'In')}[0]"

    def wide(self, node: Node) -> str:
        return self.names[node] if node.per_row else f"like(block, {self.names[node]})"

    def define(self, node: Node) -> None:
        if node in self.stored:
            value = self.leaf(node, self.stored[node])
        elif node.op == "constant":
            value = f"like(rows, constants[{len(self.constants)}])"
            self.constants.append(node.value)
        else:
            kernel = OPERATIONS[node.op].kernel
            widen = node.per_row and not is_operator(kernel)  # operators widen their own arguments
            value, imports = call_text(kernel, [self.wide(arg) if widen else self.names[arg] for arg in node.args])
            self.imports.add(imports)
        name = self.names[node] = f"v{len(self.names)}"
        (self.loop if node.per_row else self.before).append(f"{name} = {value}")

    def write(self, node: Node, tile: Tile, summed: bool, is_column: bool) -> None:
        masked = f"where(live, {self.names[node]}, 0.0)"
        if summed:
            name = self.argument(tile, "Out")
            self.before.append(f"t{name} = block")
            self.loop.append(f"t{name} = t{name} + {masked}")
            self.after.append(f"{name}[0] = fold(t{name})")
        elif is_column:
            self.loop.append(f"{self.column(tile, 'Out')} = {masked}")
        else:
            self.after.append(f"{self.argument(tile, 'Out')}[0] = {self.names[node]}")

    def text(self) -> str:
        loop = "\n        ".join(["for i in range(len(blocks(rows))):", *self.loop])
        body = "\n    ".join([*self.before, loop, *self.after])
        head = f"{_HEAD}{''.join(sorted(self.imports))}@unrolled({', '.join(map(repr, self.short_sizes))})"
        return f"{head}\ndef step({', '.join(self.parameters)}):\n    {body}\n"
