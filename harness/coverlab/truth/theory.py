"""Large-sample theory for an estimator, and what its fit to the population must provide for that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.estimates import Bread
from coverlab.expressions.graph import Node
from coverlab.inference.asymptotics import KINDS, Asymptotics
from coverlab.population.existence import IntegrandsAt
from coverlab.population.sobol import SCRAMBLINGS

NOT_UNIQUE = "is not unique: the likelihood has several maxima of equal height"


class NoTruthError(InputError):
    pass


@dataclass(frozen=True)
class Theory:
    """Arrays [target]. Variances are n times the estimator's; NaN where they do not exist."""

    truth: np.ndarray
    error: np.ndarray
    variance: np.ndarray
    """[target, scrambling], like each of `asymptotics`."""
    asymptotics: Asymptotics
    size: np.ndarray
    """A measure of one row's influence that exists even where its variance does not; 0 if it is not known."""
    reached: np.ndarray
    """The variance as far as the points reach: huge where it is infinite, and 0 if it is not known."""
    why_not: str = "does not exist"
    """What to say of a truth that is NaN."""
    doubtful: bool = False
    """The points may have missed a rare event."""
    at_infinity: np.ndarray | bool = False
    """The truth is a limit as a parameter grows without bound, which some samples' fits reach and some do not."""

    @staticmethod
    def of_truths(truth: np.ndarray, error: np.ndarray, size: np.ndarray) -> "Theory":
        """With no asymptotic measures."""
        missing = np.full((len(truth), SCRAMBLINGS), np.nan)
        return Theory(truth, error, missing, dict.fromkeys(KINDS, missing), size, np.zeros(len(truth)))


@dataclass(frozen=True)
class Linearisation:
    """An estimator fitted to sets of points, of which the first has all the weight."""

    values: np.ndarray
    """[target, scrambling]."""
    influence: Callable[[int, Bread], tuple[np.ndarray, np.ndarray]]
    """For a target and a bread: the influence's conditional mean and mean square [set, point, scrambling]."""
    integrands: IntegrandsAt
    has_variance: bool
    """If the draws that were integrated out have none, `influence` takes it as 1."""
    model_based: Asymptotics = field(default_factory=dict)
    two_breads: bool = False
    problem: str = ""
    at_infinity: np.ndarray | bool = False
    """As in `Theory`."""


class InPopulation(ABC):
    """An estimator, as quadrature applies it to weighted points."""

    @abstractmethod
    def nodes(self, clustered: bool) -> list[Node]:
        """What it needs at each point. Unless `clustered`, it takes the clusters' draws for the rows' own."""

    def integrated(self) -> tuple[Node, list[Node]] | None:
        """The variable whose own draws are integrated out, if there is one, and the columns that multiply it."""
        return None

    @abstractmethod
    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        """Each set holds the values of those nodes, and weights is [point, scrambling]."""
