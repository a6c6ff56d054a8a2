"""Columns taken a panel of rows at a time, for an expression that is computed one operation after another.

A register holds a panel of rows, or one block of equal rows for a number that is the same in all. turn[0] counts the
panels.
"""

from typing import Annotated

from coverlab_kernels.simd.blocks import ROWS, blocks, fold, in_sample
from coverlab_kernels.simd.jit import inline, kernel
from coverlab_kernels.simd.lanes import like, where
from coverlab_kernels.simd.types import In, InOut, Lanes, Out, Turn


@inline
def block_of(register: In, i: int) -> Lanes:
    """Block i of a register, or its only one."""
    return blocks(register)[min(i, len(register) // ROWS - 1)]


@kernel
def broadcast(number: Annotated[In, 1], register: Annotated[Out, ROWS]) -> None:
    """Put a number in all the rows of a register of one block."""
    blocks(register)[0] = like(blocks(register), number[0])


@kernel
def load(column: Annotated[In, "n"], turn: Turn, register: Annotated[InOut, "panel"]) -> None:
    """Copy this turn's panel of the column. Past the column's end, the register keeps what it held."""
    source, target = blocks(column), blocks(register)
    first = turn[0] * len(target)
    for i in range(min(len(target), len(source) - first)):
        target[i] = source[first + i]


@kernel
def store(register: Annotated[In, "panel"], turn: Turn, panel_blocks: int, column: Annotated[Out, "n"]) -> None:
    """Copy a register to this turn's panel of the column."""
    target, first = blocks(column), turn[0] * panel_blocks
    for i in range(first, min(first + panel_blocks, len(target))):
        target[i] = where(in_sample(column, i), block_of(register, i - first), 0.0)


@kernel
def add_up(
    register: Annotated[In, "panel"],
    turn: Turn,
    panel_blocks: int,
    rows: Annotated[In, "n"],
    sums: Annotated[InOut, ROWS],
) -> None:
    """Add the panel's blocks to the sums, in the order that one loop over the column `rows` would."""
    first = turn[0] * panel_blocks
    total = blocks(sums)[0] if first > 0 else like(blocks(sums), 0.0)
    for i in range(first, min(first + panel_blocks, len(blocks(rows)))):
        total = total + where(in_sample(rows, i), block_of(register, i - first), 0.0)
    blocks(sums)[0] = total


@kernel
def finish(register: Annotated[In, "panel"], summed: bool, number: Annotated[Out, 1]) -> None:
    """The sum of a register's first block if it is `summed`, and else its first row."""
    number[0] = fold(blocks(register)[0]) if summed else register[0]
