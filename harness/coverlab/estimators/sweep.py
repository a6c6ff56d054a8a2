"""The order in which to eliminate columns from one Gram matrix, so that it gives every candidate's rss.

Candidates are sorted by their columns, as words are by their letters. Each then starts from the eliminations that it
shares with the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

Columns = tuple[int, ...]
_NONE = -1


class Steps(NamedTuple):
    program: np.ndarray
    """[step, 2]: a depth, and the column that is eliminated to reach it. The first step is the Gram matrix itself."""
    completed: np.ndarray
    """What each step leads to, as its kernel describes."""


@dataclass(frozen=True, eq=False)
class Sweep:
    members: Sequence[Columns]
    """Each candidate's columns in the pool, in rising order."""
    pool_size: int
    has_intercept: bool
    """They all have the intercept, which is the pool's first column."""

    @cached_property
    def _first_with(self) -> dict[Columns, int]:
        """Of a model that is listed twice, the first wins the tie."""
        return {columns: candidate for candidate, columns in reversed(list(enumerate(self.members)))}

    @cached_property
    def firsts(self) -> np.ndarray:
        """For each candidate, the first with the same columns. Only those are in the steps."""
        return np.array([self._first_with[columns] for columns in self.members])

    @cached_property
    def examples(self) -> np.ndarray:
        """The first candidate of each size, smallest first."""
        return np.unique([len(columns) for columns in self.members], return_index=True)[1]

    @cached_property
    def to_every_candidate(self) -> Steps:
        """For `cross_validation.sweep_split`."""
        paths = _with_beginnings(self.members)
        return Steps(_program(paths), np.array([self._first_with.get(path, _NONE) for path in paths], np.int64))

    @cached_property
    def to_the_best(self) -> Steps:
        """For `selection.sweep`, which adds the last two columns u and v by itself."""
        u, v = self.pool_size - 2, self.pool_size - 1
        paths = _with_beginnings([tuple(j for j in columns if j < u) for columns in self.members])
        places = {len(self.members[example]): place for place, example in enumerate(self.examples)}
        ends = {columns: (places[len(columns)], candidate) for columns, candidate in self._first_with.items()}
        completed = [[ends.get(path + last, (_NONE, _NONE)) for last in ((), (u,), (u, v), (v,))] for path in paths]
        return Steps(_program(paths), np.array(completed, np.int64))


def _with_beginnings(paths: Sequence[Columns]) -> list[Columns]:
    """In order, so that each comes after its own beginning, and before any other of that length."""
    found: set[Columns] = {()}
    for path in paths:
        while path not in found:
            found.add(path)
            path = path[:-1]
    return sorted(found)


def _program(paths: Sequence[Columns]) -> np.ndarray:
    return np.array([(len(path), path[-1] if path else _NONE) for path in paths], np.int64)
