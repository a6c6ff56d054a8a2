"""The true process of one scenario: its rows, clusters and variables."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from coverlab import limits
from coverlab.data.clusters import Clusters
from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError
from coverlab.expressions.graph import ONE, Node, walk


@dataclass(frozen=True)
class Process:
    n: int
    variables: Mapping[str, Node]
    clusters: Clusters | None = None
    key: tuple[object, ...] = ()
    """What its random streams are keyed by."""
    generator: UserFunction | None = None
    observed: Node = ONE
    """0 in the rows that do not exist for the analyst."""
    burn_in: int = 0

    @property
    def rows_drawn(self) -> int:
        return self.n + self.burn_in * (len(self.clusters) if self.clusters else 1)

    @cached_property
    def columns(self) -> int:
        """Of n rows, that a replicate holds: one for each variable, or for each draw and lag if those are more."""
        parts = walk(self.variables.values())
        columns = max(len(self.variables), sum(node.op in ("draw", "noise", "lag", "recursion") for node in parts))
        return -(-columns * self.rows_drawn // self.n)


def check_size(numbers: int, place: str) -> None:
    """Refuse a replicate that would hold so many numbers at once, if they are too many."""
    if (size := 8 * numbers) > limits.REPLICATE_BYTES:
        needed, limit = size / 2**30, limits.REPLICATE_BYTES / 2**30
        raise InputError(f"one replicate would need {needed:,.1f} GiB of memory; the limit is {limit:.0f} GiB", place)
