"""Computes expressions with a small kernel for each operation, where one fused kernel would take too long to compile.

All graphs share these kernels, and the bits are those of `codegen.fuse`. Rows go a panel at a time through registers
that are used again and again, so the memory does not grow with the rows and stays in cache.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from coverlab.expressions.codegen import Output, fills_column, summand
from coverlab.expressions.graph import Node, walk
from coverlab.expressions.one_operation import OPERANDS, source
from coverlab.expressions.operations import OPERATIONS
from coverlab_kernels.numerics import panels
from coverlab_kernels.runtime.control import repeat
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd.blocks import ROWS

_PANEL_DOUBLES = 512


def stepwise(tape: Tape, outputs: Sequence[Output], stored: Mapping[Node, Tile], rows: int) -> None:
    """Add steps that do what `fuse` does in one."""
    steps = _Steps(tape, stored, rows)
    by_root: dict[Node, list[Output]] = {}
    for node, tile in outputs:
        by_root.setdefault(summand(node), []).append((node, tile))
    order = walk(by_root, stored.__contains__)
    # A column that is both read and written must be read first.
    written = {tile.ctypes.data for _, tile in outputs}
    order.sort(key=lambda node: not (node in stored and stored[node].ctypes.data in written))
    last_use = {node: node for node in order} | {arg: node for node in order if node not in stored for arg in node.args}
    for node in order:
        steps.define(node)
        for output in by_root.get(node, ()):
            steps.write(*output)
        for used in dict.fromkeys((*node.args, node)):
            if used.per_row and last_use.get(used) is node:
                steps.release(used)
    steps.add_to(tape)


class _Steps:
    """Numbers are computed `before` the loop over the panels, and written `after` it."""

    def __init__(self, tape: Tape, stored: Mapping[Node, Tile], rows: int) -> None:
        self.stored, self.rows = stored, rows
        self.before, self.loop, self.after = tape.body(), tape.body(), tape.body()
        self.panels = -(-rows * tape.width // _PANEL_DOUBLES)
        self.blocks = -(-rows // (ROWS * self.panels))
        """In a panel."""
        self.turn = np.zeros(1, np.int64)
        self.registers: dict[Node, Tile] = {}
        self.free: list[Tile] = []
        # Only its length is read, so its rows need no memory of their own.
        self.sample = np.broadcast_to(tape.values(1), (rows, tape.width), subok=True)

    def define(self, node: Node) -> None:
        if node.per_row:
            register = self.free.pop() if self.free else self.loop.values(ROWS * self.blocks)
        else:
            register = self.before.values(ROWS)
        self.registers[node] = register
        if node in self.stored and node.per_row:
            self.loop.call(panels.load, self.stored[node], self.turn, register)
        elif node in self.stored:
            self.before.call(panels.broadcast, self.stored[node], register)
        elif node.op == "constant":
            register.fill(node.value)
        else:
            tape = self.loop if node.per_row else self.before
            operands = {name: self.registers[arg] for name, arg in zip(OPERANDS, node.args, strict=False)}
            tape.call(source(OPERATIONS[node.op].kernel, len(node.args)), out=register, **operands)

    def release(self, node: Node) -> None:
        self.free.append(self.registers.pop(node))

    def write(self, node: Node, tile: Tile) -> None:
        register = self.registers[summand(node)]
        if node.op == "sum":
            sums = self.loop.values(ROWS)
            self.loop.call(
                panels.add_up, register=register, turn=self.turn, panel_blocks=self.blocks, rows=self.sample, sums=sums
            )
            self.after.call(panels.finish, sums, True, tile)
        elif fills_column(node, tile, self.rows):
            self.loop.call(panels.store, register=register, turn=self.turn, panel_blocks=self.blocks, column=tile)
        else:
            self.after.call(panels.finish, register, False, tile)

    def add_to(self, tape: Tape) -> None:
        for part, times in ((self.before, 1), (self.loop, self.panels), (self.after, 1)):
            tape.call(repeat, part, times, self.turn)
