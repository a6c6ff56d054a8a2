"""The sums and quantiles that statistics are functions of. Columns are known by their positions.

Sums are of columns less their centres, so a large offset costs no digits.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import Node, total, variable, walk

COUNT = variable("count")


def centred(column: int) -> Node:
    return variable(("centred", column), per_row=True)


@dataclass(frozen=True)
class _Summary:
    column: int

    @property
    def node(self) -> Node:
        return variable(self)


@dataclass(frozen=True)
class Centre(_Summary):
    """The sample's mean, which its resamples share."""


@dataclass(frozen=True)
class Sum(_Summary):
    """Of a centred column, or of its product with another."""

    other: int | None = None

    @property
    def columns(self) -> tuple[int, ...]:
        return (self.column,) if self.other is None else (self.column, self.other)

    @property
    def term(self) -> Node:
        """What it adds up."""
        return centred(self.column) if self.other is None else centred(self.column) * centred(self.other)


@dataclass(frozen=True)
class Quantile(_Summary):
    p: float


class Summaries:
    """Those that some targets use."""

    def __init__(self, targets: Sequence[Node]) -> None:
        self.targets = targets
        names = [node.name for node in walk(targets) if node.op == "input"]
        self.sums = {name.node: name for name in names if isinstance(name, Sum)}
        self.quantiles: dict[int, list[Quantile]] = {}
        """By column."""
        for name in names:
            if isinstance(name, Quantile):
                self.quantiles.setdefault(name.column, []).append(name)

    @property
    def means_alone(self) -> bool:
        return not self.quantiles and all(one.other is None for one in self.sums.values())

    @cached_property
    def may_cancel(self) -> list[bool]:
        """Whether each target has the locations of several columns. Centred sums of equal values are 0 already."""
        names = ([node.name for node in walk([target]) if node.op == "input"] for target in self.targets)
        return [len({name.column for name in used if isinstance(name, Centre | Quantile)}) > 1 for used in names]

    @cached_property
    def influences(self) -> list[Node]:
        """One row's share of each target's error, by the delta method."""
        places, influences = {node: k for k, node in enumerate(self.sums)}, []
        for target in self.targets:
            slopes = gradient(target, self.sums)
            used = sorted(slopes, key=places.__getitem__)
            influences.append(total(slopes[node] * (self.sums[node].term - node / COUNT) for node in used))
        return influences
