"""Columns taken a panel of rows at a time, for an expression that is computed one operation after another.

A register holds a panel of rows, or one block of equal rows for a number that is the same in all. turn[0] counts the
panels.
"""

from coverlab_kernels.simd.blocks import ROWS, blocks, fold, in_sample
from coverlab_kernels.simd.jit import Array, Lanes, Plain, inline, kernel
from coverlab_kernels.simd.lanes import like, where


@inline
def block_of(register: Array, i: int) -> Lanes:
    return blocks(register)[min(i, len(register) // ROWS - 1)]


@kernel
def spread(number: Array, register: Array) -> None:
    blocks(register)[0] = like(blocks(register), number[0])


@kernel
def load(column: Array, turn: Plain, register: Array) -> None:
    """Past the column's end, the register keeps what it held."""
    source, target = blocks(column), blocks(register)
    first = turn[0] * len(target)
    for i in range(min(len(target), len(source) - first)):
        target[i] = source[first + i]


@kernel
def store(register: Array, turn: Plain, count: int, column: Array) -> None:
    """A panel has `count` blocks."""
    target, first = blocks(column), turn[0] * count
    for i in range(first, min(first + count, len(target))):
        target[i] = where(in_sample(column, i), block_of(register, i - first), 0.0)


@kernel
def add_up(register: Array, turn: Plain, count: int, rows: Array, sums: Array) -> None:
    """Add the panel's blocks to sums [ROWS], in the order that one loop over the column `rows` would."""
    first = turn[0] * count
    total = blocks(sums)[0] if first else like(blocks(sums), 0.0)
    for i in range(first, min(first + count, len(blocks(rows)))):
        total = total + where(in_sample(rows, i), block_of(register, i - first), 0.0)
    blocks(sums)[0] = total


@kernel
def finish(register: Array, summed: int, number: Array) -> None:
    number[0] = fold(blocks(register)[0]) if summed else register[0]
