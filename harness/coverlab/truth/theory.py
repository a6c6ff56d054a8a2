"""Large-sample theory for an estimator, and what its fit to the population must provide for that."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.estimates import Bread
from coverlab.expressions.graph import Node
from coverlab.inference.asymptotics import KINDS, Asymptotics
from coverlab.population.existence import IntegrandsAt
from coverlab.population.sobol import SCRAMBLINGS

NOT_UNIQUE = "is not unique: the likelihood has several maxima of equal height"
NO_FINITE_INTEGRAL = "does not exist, or has a tail or a pole that is too heavy for it to be computed"
TOO_RARE = "could not be found: it depends on an event that is too rare for quadrature and large samples"


class NoTruthError(InputError):
    pass


def rounding(truth: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The error that arithmetic alone may leave in a truth. `scale` is as in `Theory`."""
    return 1e-14 * abs(truth) + 1e-12 * scale


class MissedEvents(NamedTuple):
    """Rare events that some points did not measure, and bounds on what each target lacks for that."""

    chances: np.ndarray = np.zeros(0)
    """[event]: at most about their probabilities."""
    shifts: np.ndarray = np.zeros((0, 1))
    """[event, target]: how far each moves a row's influence."""
    squares: np.ndarray = np.zeros((0, 1))
    """Likewise for the influence's square."""

    def in_the_truth(self, likeliest: float = 1.0) -> np.ndarray:
        """If no event has a higher probability than `likeliest`."""
        return np.minimum(self.chances, likeliest) @ self.shifts

    def in_the_variance(self, likeliest: float) -> np.ndarray:
        return np.minimum(self.chances, likeliest) @ self.squares


@dataclass(frozen=True)
class Theory:
    """Arrays [target]. Variances are n times the estimator's; NaN where they do not exist."""

    truth: np.ndarray
    error: np.ndarray
    variance: np.ndarray
    """[target, scrambling], like each of `asymptotics`."""
    asymptotics: Asymptotics
    scale: np.ndarray
    """Of one row's influence. It exists even where the variance does not, and is 0 if it is not known."""
    truncated_variance: np.ndarray
    """The variance as far as the points reach: huge where it is infinite, and 0 if it is not known."""
    why_not: str = "does not exist"
    """What to say of a truth that is NaN."""
    missed_by_truth: MissedEvents = field(default_factory=MissedEvents)
    missed_by_variance: MissedEvents = field(default_factory=MissedEvents)
    at_infinity: np.ndarray | bool = False
    """The truth is a limit as a parameter grows without bound, which some samples' fits reach and some do not."""

    @staticmethod
    def of_truths(truth: np.ndarray, error: np.ndarray, scale: np.ndarray) -> "Theory":
        """With no asymptotic measures."""
        missing = np.full((len(truth), SCRAMBLINGS), np.nan)
        return Theory(truth, error, missing, dict.fromkeys(KINDS, missing), scale, np.zeros(len(truth)))

    def without_variances(self, targets: np.ndarray) -> "Theory":
        """With no asymptotic measures for the targets that are marked."""
        variance = np.where(targets[:, None], np.nan, self.variance)
        limits = {name: np.where(np.isnan(variance), np.nan, limit) for name, limit in self.asymptotics.items()}
        return replace(self, variance=variance, asymptotics=limits)

    def without_truths(self, targets: np.ndarray, why_not: str) -> "Theory":
        """For the targets that are marked."""
        if not (targets & ~np.isnan(self.truth)).any():
            return self
        return replace(self, truth=np.where(targets, np.nan, self.truth), why_not=why_not)


class InfluenceMoments(NamedTuple):
    """Over the draws that were integrated out: [set, point, scrambling]."""

    mean: np.ndarray
    square: np.ndarray


@dataclass(frozen=True)
class Linearisation:
    """An estimator fitted to sets of points, of which the first has all the weight."""

    values: np.ndarray
    """[target, scrambling]."""
    influence: Callable[[int, Bread], InfluenceMoments]
    """For a target and a bread."""
    integrands: IntegrandsAt
    has_variance: bool
    """If the draws that were integrated out have none, `influence` takes it as 1."""
    model_based: Asymptotics = field(default_factory=dict)
    """The limits of the variances that come from the information."""
    two_breads: bool = False
    """The observed and the expected information differ."""
    problem: str = ""
    """Why the fit failed, if it did."""
    at_infinity: np.ndarray | bool = False
    """As in `Theory`."""


class Integrated(NamedTuple):
    variable: Node
    """The one whose own draws are integrated out."""
    columns: list[Node]
    """What the estimating functions multiply it by."""


class InPopulation(ABC):
    """An estimator, as quadrature applies it to weighted points."""

    @abstractmethod
    def nodes(self, clustered: bool) -> list[Node]:
        """What it needs at each point. Unless `clustered`, it takes the clusters' draws for the rows' own."""

    def integrated(self) -> Integrated | None:
        return None

    @abstractmethod
    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        """Each set holds the values of those nodes, and weights is [point, scrambling]."""
