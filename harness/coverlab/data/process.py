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

    @cached_property
    def columns(self) -> int:
        """How many a replicate holds: one for each variable, or for each draw if those are more."""
        return max(len(self.variables), sum(node.op == "draw" for node in walk(self.variables.values())))


def check_size(numbers: int, place: str) -> None:
    """Refuse a replicate that would hold so many numbers at once, if they are too many."""
    if (size := 8 * numbers) > limits.REPLICATE_BYTES:
        needed, limit = size / 2**30, limits.REPLICATE_BYTES / 2**30
        raise InputError(f"one replicate would need {needed:,.1f} GiB of memory; the limit is {limit:.0f} GiB", place)
