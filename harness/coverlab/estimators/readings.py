"""What later steps read from a fit, and what every kind of fit must offer them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from coverlab.data.evaluation import Evaluation
from coverlab.estimators.estimates import Bread
from coverlab.expressions.graph import Node
from coverlab_kernels.runtime.tape import Tile


class Linearised(NamedTuple):
    """A fit's part in the change of a target, to first order."""

    influence: Node
    """Each row's own, with the fit's columns held."""
    term: Node
    """The same times the row's frequency, as an expression of the columns, so that it can be differentiated in them."""


class Solved(ABC):
    """A fit on one frame."""

    status: Tile
    """[1]."""

    @abstractmethod
    def parameter(self, k: int) -> Node:
        """NaN where the fit has failed."""

    @abstractmethod
    def linearised(self, slopes: Mapping[int, Node], bread: Bread) -> Linearised:
        """For a target with these derivatives in the parameters, by position."""


class Objective(ABC):
    """The `value` of a fit's node, whose arguments are `FREQUENCY` and then its columns. Subclasses are frozen."""

    no_derivative: ClassVar[str] = ""
    """What it is, if its parameters cannot be differentiated."""
    models_clusters: ClassVar[bool] = False
    """It correlates a cluster's rows, so its units are the clusters."""

    @abstractmethod
    def solve(self, evaluation: Evaluation, fit: Node) -> Solved: ...

    def ordered_by(self, fit: Node) -> tuple[Node, ...]:
        """Its columns of which only the order counts, so that it moves in jumps with them."""
        return ()

    @property
    def has_one_bread(self) -> bool:
        """Whether the expected information is the observed one."""
        return True

    @property
    @abstractmethod
    def work(self) -> float:
        """Roughly, nanoseconds a row."""


class Reading(ABC):
    """The `value` of a node whose one argument is a fit. Subclasses are frozen."""

    per_row: ClassVar[bool] = False
    no_derivative: ClassVar[str] = ""
    """What it is, if it cannot be differentiated."""
    power_of_n: ClassVar[float] = 0.0
    """How it grows with the number of rows."""

    @property
    def on_frequencies(self) -> bool:
        """Whether it is right on a resample that is given as frequencies of the rows."""
        return True

    @property
    def by_cluster(self) -> bool:
        """Whether that needs each cluster to be whole."""
        return False

    @abstractmethod
    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        """In terms of tiles."""

    def of(self, fit: Node) -> Node:
        return Node("reading", (fit,), self)


@dataclass(frozen=True)
class Parameter(Reading):
    position: int

    def read(self, evaluation: Evaluation, fit: Node) -> Node:
        return solved(evaluation, fit).parameter(self.position)


def parameter(fit: Node, k: int) -> Node:
    return Parameter(k).of(fit)


def solved(evaluation: Evaluation, fit: Node) -> Solved:
    solution = evaluation.solution(fit)
    assert isinstance(solution, Solved)
    return solution
