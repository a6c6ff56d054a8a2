"""The order in which to eliminate columns from one Gram matrix, so that it gives every candidate's rss.

Candidates are sorted by their columns, as words are by their letters. Each then starts from the eliminations that it
shares with the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

_NONE = -1


class _Elimination(NamedTuple):
    """A row of the program that `selection.sweep` takes."""

    source: int
    target: int
    column: int
    entry: int = _NONE
    """Among the `sizes`, if this completes a candidate."""
    candidate: int = _NONE


@dataclass(frozen=True, eq=False)
class Sweep:
    program: np.ndarray
    empty: int
    """The candidate that needs no elimination, if there is one."""
    centred: bool
    """They all have the intercept, the pool's first column, which centring takes care of."""
    examples: np.ndarray
    """The first candidate of each size, smallest first."""
    firsts: np.ndarray
    """For each candidate, the first with the same columns. Only those are in the program."""

    @staticmethod
    def of(members: Sequence[tuple[int, ...]], centred: bool) -> "Sweep":
        first_column = 1 if centred else 0
        paths = [tuple(sorted(j - first_column for j in columns if j >= first_column)) for columns in members]
        sizes, examples = np.unique([len(path) for path in paths], return_index=True)
        entries = {size: entry for entry, size in enumerate(sizes.tolist())}
        first_with: dict[tuple[int, ...], int] = {}  # of a model that is listed twice, the first wins the tie
        for candidate, path in enumerate(paths):
            first_with.setdefault(path, candidate)
        firsts = np.array([first_with[path] for path in paths])
        empty = first_with.pop((), _NONE)

        program: list[_Elimination] = []
        previous: tuple[int, ...] = ()
        for path in sorted(first_with):
            last = len(path) - 1
            program += [_Elimination(depth, depth + 1, path[depth]) for depth in range(_shared(path, previous), last)]
            program.append(_Elimination(last, last + 1, path[last], entries[len(path)], first_with[path]))
            previous = path
        steps = np.array(program, np.int64).reshape(-1, len(_Elimination._fields))
        return Sweep(steps, empty, centred, examples, firsts)


def _shared(path: tuple[int, ...], previous: tuple[int, ...]) -> int:
    """How many columns they have in common at the start."""
    for depth, (column, earlier) in enumerate(zip(path, previous, strict=False)):
        if column != earlier:
            return depth
    return len(previous)
