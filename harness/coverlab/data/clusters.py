"""How the rows of a replicate fall into clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverlab.expressions.graph import Column
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.simd import rows


@dataclass(frozen=True)
class Clusters:
    """Consecutive rows, in clusters whose sizes repeat."""

    pattern: tuple[int, ...]
    n: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each cluster, and n."""
        pattern = np.fromiter(self.pattern, np.int64, len(self.pattern))
        ends = np.cumsum(np.tile(pattern, -(-self.n // pattern.sum())))
        return np.concatenate([[0], ends[ends <= self.n]])

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's cluster."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def neighbours(self) -> np.ndarray:
        """How many other rows each row's cluster has."""
        return np.diff(self.starts)[self.labels] - 1

    @property
    def firsts(self) -> np.ndarray:
        """The first row of each cluster."""
        return self.starts[:-1]

    @cached_property
    def first_rows(self) -> np.ndarray:
        """For each row, the first of its cluster."""
        return self.firsts[self.labels]

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's number within its cluster, from 1."""
        return np.arange(self.n) - self.first_rows + 1

    def has_the_groups_of(self, other: "Clusters | None") -> bool:
        """In any order."""
        return other is not None and len(self) == len(other) == len(np.unique(self.labels * len(other) + other.labels))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def side_by_side(self, tape: Tape, columns: Tile) -> Tile:
        """Columns [n] or [k, n], with their rows as `starts` counts them."""
        return columns

    def in_place(self, tape: Tape, columns: Tile) -> Tile:
        """The inverse of that."""
        return columns


@dataclass(frozen=True)
class Scattered(Clusters):
    """Clusters whose rows lie anywhere. `starts` counts the rows as if they had been sorted by cluster."""

    codes: Column

    @cached_property
    def labels(self) -> np.ndarray:
        return self.codes.values.astype(np.int64)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def _places(self) -> np.ndarray:
        return np.argsort(self._order)

    @property
    def firsts(self) -> np.ndarray:
        return self._order[self.starts[:-1]]

    @cached_property
    def positions(self) -> np.ndarray:
        return self._places - self.starts[self.labels] + 1

    def side_by_side(self, tape: Tape, columns: Tile) -> Tile:
        return _taken(tape, columns, self._order)

    def in_place(self, tape: Tape, columns: Tile) -> Tile:
        return _taken(tape, columns, self._places)


def _taken(tape: Tape, columns: Tile, order: np.ndarray) -> Tile:
    out = tape.columns(*columns.shape[:-1])
    for index in np.ndindex(columns.shape[:-2]):
        tape.call(rows.take, columns[index], order, out[index])
    return out


def labelled(values: np.ndarray) -> Clusters:
    """A cluster for each distinct value, from the least."""
    if values.min() >= 0 and values.max() <= 2 * len(values) and ((whole := values.astype(np.int64)) == values).all():
        counts = np.bincount(whole)  # which saves a sort
        codes, sizes = (np.cumsum(counts > 0) - 1)[whole], counts[counts > 0]
    else:
        _, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    pattern = tuple((sizes[:1] if sizes.min() == sizes.max() else sizes).tolist())
    if (np.diff(codes) >= 0).all():
        return Clusters(pattern, len(codes))
    return Scattered(pattern, len(codes), Column(codes))
