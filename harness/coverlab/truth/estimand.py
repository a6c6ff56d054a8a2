"""An estimand is what is to be estimated: a label, which joins it to estimators, and the source of its truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.graph import Node, constant, substitute


@dataclass(frozen=True)
class Supplied:
    value: float


@dataclass(frozen=True)
class LimitOf:
    """What this estimator's target of the same label tends to."""

    estimator: Estimator | None
    definition: str = ""
    """If it stands for an expression that the user wrote as the truth: a digest of that."""


@dataclass(frozen=True)
class OwnLimit:
    """For each method, what its own estimate tends to."""


@dataclass(frozen=True)
class InSample:
    """An expression's value in each replicate."""

    node: Node
    definition: str
    """A digest of it as it is written."""


@dataclass(frozen=True)
class NoTruth:
    """The estimate is a loss, of which only the mean and the spread are wanted."""


@dataclass(frozen=True)
class NewObservation:
    """It is drawn afresh in each replicate."""


Source = Supplied | LimitOf | OwnLimit | InSample | NoTruth | NewObservation


@dataclass(frozen=True)
class Estimand:
    label: str
    source: Source
    hypothesis: float = 0.0
    on_curve: bool = False
    """It is one of the points that a band must cover together."""
    steps: str = ""
    """A digest of the steps that it and the top level's estimator name, if they name any."""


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


def sources(labels: Sequence[str], estimator: Estimator | None, supplied: Mapping[str, float]) -> list[Source]:
    """A target that is a function of supplied ones, as exp(x) is of x, takes their values. The rest is computed."""
    if estimator is None or not supplied:
        return [Supplied(supplied[label]) if label in supplied else LimitOf(estimator) for label in labels]
    nodes = dict(zip(labels, estimator.nodes, strict=True))
    values = {nodes[label]: constant(value) for label, value in supplied.items()}
    given = dict(zip(labels, substitute(estimator.nodes, values), strict=True))
    given |= {label: constant(value) for label, value in supplied.items()}
    partly = {label: node for label, node in given.items() if node.random and node is not nodes[label]}
    mixed = estimator.with_nodes(tuple(partly.values()), tuple(partly)) if partly else None
    chosen: list[Source] = []
    for label, node in given.items():
        if node.random:
            chosen.append(LimitOf(mixed if label in partly else estimator))
        elif math.isfinite(node.value):
            chosen.append(Supplied(node.value))
        else:
            raise InputError(f"with these values the target '{label}' is not a finite number")
    return chosen
