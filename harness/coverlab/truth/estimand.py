"""An estimand is what is to be estimated: a label, which joins it to estimators, and the source of its truth."""

from dataclasses import dataclass

from coverlab.estimators.estimator import Estimator


@dataclass(frozen=True)
class Supplied:
    value: float


@dataclass(frozen=True)
class LimitOf:
    """What this estimator's target of the same label tends to."""

    estimator: Estimator | None


@dataclass(frozen=True)
class NewObservation:
    """It is drawn afresh in each replicate."""


@dataclass(frozen=True)
class Estimand:
    label: str
    source: Supplied | LimitOf | NewObservation
    hypothesis: float = 0.0
    on_curve: bool = False
    """It is one of the points that a band must cover together."""


@dataclass(frozen=True)
class Truth:
    value: float
    kind: str = "supplied"
    """What results call it."""
    error: float = 0.0
    is_simple: bool = False
    """It was found to be a number such as 0 or 1/2. Limits tie with it, so coverage takes it as exact."""
    slack: float = 0.0
    """The rounding in it and in the limits, where that comes from numbers larger than they are."""

    @property
    def is_supplied(self) -> bool:
        return self.kind == "supplied"

    @property
    def error_in_coverage(self) -> float:
        return 0.0 if self.is_simple else self.error
