"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from coverlab.data.sample import Batch, Sample
from coverlab.estimators.estimates import Estimates, ModelEstimates
from coverlab.estimators.model import Model
from coverlab.estimators.statistics import Statistics
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario
from coverlab.experiment.process import Process
from coverlab.experiment.user_code import UserFunction
from coverlab.expressions.resolve import Scope
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics.intervals import FIELDS


@dataclass(frozen=True)
class Setting:
    """What a method is checked against before any work starts."""

    estimand: Model | Statistics | None
    process: Process
    scope: Scope
    scenario: Scenario = field(default_factory=lambda: Scenario({}))
    experiment: Experiment | None = None
    predicting: bool = False
    family: Field | None = None

    @property
    def levels(self) -> tuple[float, ...]:
        """A study's levels. A table's is known only when a method is attached."""
        return self.experiment.levels() if self.experiment else ()

    def model(self, asked: Field, what: str, least_squares: bool = False) -> Model:
        if not isinstance(self.estimand, Model):
            raise asked.error(f"{what} needs a 'model'; it is not defined for a statistic")
        if least_squares and not self.estimand.family.least_squares:
            raise asked.error(f"{what} needs a gaussian regression (y ~ 1 for a mean), not {describe(self.estimand)}")
        return self.estimand


def describe(estimand: Model | Statistics | None) -> str:
    if not isinstance(estimand, Model):
        return "a statistic"
    return f"{'an iid fit' if estimand.family.mean is None else 'a regression'} of {estimand.family.name}"


@dataclass
class Limits:
    cells: Tile
    """[FIELDS, target, level]."""
    extra: Tile | None = None
    """[target, level], for the method's `extra`."""
    finish: Callable[[Batch, np.ndarray], None] | None = None
    """Work in Python on a batch's records [FIELDS, target, level, replicate], after the tape."""
    draws: Tile | None = None
    """[target, draw]."""


@dataclass
class Analysis:
    """One tape's work on one estimand. Methods that want the same fit or resamples share them through it."""

    sample: Sample
    estimand: Any
    labels: tuple[str, ...]
    levels: tuple[float, ...]
    hypothesis: np.ndarray
    predicting: bool = False
    wants_draws: bool = False

    @cached_property
    def estimates(self) -> Estimates:
        return self.estimand.estimate(self.sample)

    @property
    def fitted(self) -> ModelEstimates:
        assert isinstance(self.estimates, ModelEstimates)
        return self.estimates

    def cells(self) -> Tile:
        return self.sample.tape.values(len(FIELDS), len(self.labels), len(self.levels))


class Method(ABC):
    OPTIONS: ClassVar[tuple[str, ...]] = ()
    """Its keys in an experiment file, beside the one that names it."""
    WHOLE: ClassVar[tuple[str, ...]] = ()
    """The options whose lists are values, and do not expand to several methods."""
    predicts: ClassVar[bool] = False
    has_joint: ClassVar[bool] = False
    extra = ""
    """The measure that its extra record serves."""
    only: tuple[str, ...] = ()
    """Its measures, if it does not have them all."""
    has_errors = True
    spec: Mapping[str, Any]
    """Its options as the file gives them."""
    identity: str
    """A digest of what its options and code resolve to, apart from its name."""
    user: UserFunction | None = None
    work = 1.0
    """Roughly, in fits."""

    @abstractmethod
    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None: ...

    @abstractmethod
    def attach(self, analysis: Analysis) -> Limits:
        """Add its steps to the tape."""

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """What n times its squared standard error tends to, given what each kind of variance tends to."""
        return None

    def interval_limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        """n times the variance that its interval behaves as if it had, in large samples."""
        return self.limit(limits)

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> Tile | None:
        """The chi-square statistic [1] for the whole parameter, if it has one."""
        return None
