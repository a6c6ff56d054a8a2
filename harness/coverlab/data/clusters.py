"""How the rows of a replicate fall into clusters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Clusters:
    """Consecutive rows, in clusters whose sizes repeat."""

    pattern: tuple[int, ...]
    n: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each cluster, and n."""
        sizes = np.tile(self.pattern, -(-self.n // sum(self.pattern)))
        ends = np.cumsum(sizes)
        return np.concatenate([[0], ends[ends <= self.n]])

    @cached_property
    def labels(self) -> np.ndarray:
        """Each row's cluster."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def neighbours(self) -> np.ndarray:
        """How many other rows each row's cluster has."""
        return np.diff(self.starts)[self.labels] - 1

    @cached_property
    def first_rows(self) -> np.ndarray:
        """For each row, the first of its cluster."""
        return self.starts[self.labels]

    @cached_property
    def positions(self) -> np.ndarray:
        """Each row's number within its cluster, from 1."""
        return np.arange(self.n) - self.first_rows + 1

    def __len__(self) -> int:
        return len(self.starts) - 1
