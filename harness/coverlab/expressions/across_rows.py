"""Operations in which a row's value depends on other rows: the few that every grouped or ordered summary is made of.

Rows with equal values share a *position*, which is how many rows have a smaller one. Each function takes the number of
rows n, so that it can work out at once what is the same in every replicate.
"""

from collections.abc import Callable, Sequence

import numpy as np

from coverlab.expressions.graph import Node, constant, evaluate, table, total_over_rows
from coverlab_kernels.numerics import sorting
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import groups


def sum_of(term: Node, n: int) -> Node:
    if not term.per_row:
        return term * n
    return total_over_rows(term) if term.random else constant(np.sum(evaluate([term])[0]))


def position(x: Node, n: int) -> Node:
    return across("position", [x], n)


def is_first_at(positions: Node, n: int) -> Node:
    """1 for one row of each position, and 0 for the others."""
    return across("is_first_at", [positions], n)


def total_at(values: Node, positions: Node, at: Node, n: int) -> Node:
    """In each row, the sum of the values whose position is that row's `at`."""
    return across("total_at", [values, positions, at], n)


def total_before(values: Node, positions: Node, n: int) -> Node:
    """In each row, the sum of the values whose position is less than its own."""
    return across("total_before", [values, positions], n)


def across(op: str, args: Sequence[Node], n: int) -> Node:
    if any(arg.random for arg in args):
        return Node(op, tuple(args))
    tape = Tape(1, eager=True)
    columns, out = tape.columns(len(args), n), tape.columns(n)
    for column, values in zip(columns, evaluate(args), strict=True):
        column[:] = np.reshape(values, (-1, 1))
    ACROSS_ROWS[op](tape, out, *columns)
    return table(np.asarray(out)[:, 0])


def sort_columns(tape: Tape, values: Tile) -> tuple[Tile, Tile]:
    """values [t, n] in order, NaN last, and how many are not NaN [t].

    One data set is left to NumPy's vectorised sort.
    """
    ordered, counts = tape.values(len(values), sorting.room(values.shape[1])), tape.values(len(values))
    tape.call(sorting.sort_each, values=values, out=ordered, counts=counts, network=not tape.eager)
    if tape.eager:
        ordered[:, : values.shape[1]].sort(axis=1)
    return ordered, counts


def _position(tape: Tape, out: Tile, x: Tile) -> None:
    ordered, _ = sort_columns(tape, x[None])
    tape.call(sorting.ranks, x, ordered[0], out)


def _is_first_at(tape: Tape, out: Tile, positions: Tile) -> None:
    tape.call(groups.firsts, positions=positions, out=out)


def _total_at(tape: Tape, out: Tile, values: Tile, positions: Tile, at: Tile) -> None:
    tape.call(groups.totals, values=values, positions=positions, at=at, before=False, out=out)


def _total_before(tape: Tape, out: Tile, values: Tile, positions: Tile) -> None:
    tape.call(groups.totals, values=values, positions=positions, at=positions, before=True, out=out)


ACROSS_ROWS: dict[str, Callable[..., None]] = {
    "position": _position,
    "is_first_at": _is_first_at,
    "total_at": _total_at,
    "total_before": _total_before,
}
"""Each puts its steps on a tape, to fill a column from its arguments' columns."""
