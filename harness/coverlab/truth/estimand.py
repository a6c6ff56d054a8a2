"""What an estimator provides so that its truth can be computed, and what comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol, Self

import numpy as np

from coverlab.data.sample import Sample
from coverlab.errors import InputError
from coverlab.estimators.estimates import Estimates
from coverlab.expressions.graph import Node
from coverlab.population.existence import IntegrandsAt

LIMITS = ("sandwich", "hc", "cluster", "cluster_observed", "fisher", "observed", "unit")
"""The kinds of estimated variance whose limits a model has. `hc` and `cluster` have the expected bread."""
NOT_UNIQUE = "is not unique: the likelihood has several maxima of equal height"


class NoTruthError(InputError):
    pass


@dataclass(frozen=True)
class Theory:
    """Arrays [target]. Variances are n times the estimator's; NaN where they do not exist."""

    truth: np.ndarray
    error: np.ndarray
    variance: np.ndarray
    """[target, scrambling], like each of `limits`."""
    limits: dict[str, np.ndarray]
    """What each kind of estimated variance tends to."""
    size: np.ndarray
    """A measure of one row's influence that exists even where its variance does not; 0 if it is not known."""
    reached: np.ndarray
    """The variance as far as the points reach: huge where it is infinite, and 0 if it is not known."""
    why_not: str = "does not exist"
    """What to say of a truth that is NaN."""
    doubtful: bool = False
    """The points may have missed a rare event."""


@dataclass(frozen=True)
class Linearisation:
    """An estimator fitted to sets of points, of which the first has all the weight."""

    values: np.ndarray
    """[target, scrambling]."""
    influence: Callable[[int, bool], tuple[np.ndarray, np.ndarray]]
    """For a target and a bread (expected or not): the influence's conditional mean and mean square [set, point,
    scrambling].
    """
    integrands: IntegrandsAt
    has_variance: bool
    """If the draws that were integrated out have none, `influence` takes it as 1."""
    limits: dict[str, np.ndarray] = field(default_factory=dict)
    two_breads: bool = False
    problem: str = ""


class Estimand(Protocol):
    @property
    def labels(self) -> tuple[str, ...]: ...

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The targets."""

    @property
    def variables(self) -> list[Node]:
        """The columns that it is estimated from."""

    @property
    def work(self) -> float:
        """Roughly, nanoseconds a row."""

    def with_nodes(self, nodes: tuple[Node, ...]) -> Self: ...

    def on(self, variables: Sequence[Node]) -> Self:
        """The same estimator of other columns."""

    def estimate(self, sample: Sample) -> Estimates: ...

    def population_nodes(self, clustered: bool) -> list[Node]: ...

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation: ...
