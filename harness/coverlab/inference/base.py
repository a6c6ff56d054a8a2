"""What an inference is checked against, what it is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.user_function import UserFunction
from coverlab.digests import digest
from coverlab.estimators.estimates import Estimates
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.model import Model
from coverlab.estimators.model_estimates import ModelEstimates
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.options import OptionError
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics.intervals import FIELDS


@dataclass(frozen=True)
class Setting:
    """What an inference is checked against before any work starts."""

    estimator: Estimator | None
    """None where only the user's own functions estimate."""
    process: Process
    levels: tuple[float, ...]
    predicting: bool = False
    """The intervals are for a new observation."""
    on_a_table: bool = False

    @cached_property
    def gives(self) -> frozenset[Gives]:
        if not self.estimator:
            return frozenset()
        conditions = {
            Gives.CLUSTERS: len(self.process.clusters or ()) > 1,
            Gives.SPARE_ROWS: self.process.n > self.estimator.size,
        }
        return self.estimator.gives | {what for what, holds in conditions.items() if holds}

    def require(self, key: str, what: str, needs: Iterable[Gives], advice: str = "") -> None:
        """Refuse to pair `what`, which the option `key` asks for, with an estimator that lacks something it needs."""
        if not self.estimator:
            raise OptionError(key, f"{what} needs a model or a statistic")
        for need in needs:
            if need not in self.gives:
                reason = need.value.format(rows=self.process.n, parameters=self.estimator.size)
                raise OptionError(key, f"{what} is not defined for {self.estimator.description}: {reason}{advice}")

    @property
    def model(self) -> Model:
        """Once `Gives.MODEL` has been required."""
        assert isinstance(self.estimator, Model)
        return self.estimator


@dataclass
class Records:
    """What an inference makes of a replicate."""

    cells: Tile
    """[FIELDS, target, level]."""
    extra: Tile | None = None
    """[target, level], for the inference's `extra_measures`."""
    finish: Callable[[Batch, np.ndarray], None] | None = None
    """Work in Python on a batch's records [FIELDS, target, level, replicate], after the tape."""
    draws: Tile | None = None
    """[target, draw]."""


@dataclass
class Analysis:
    """One estimator's work on one tape. Methods that want the same fit or resamples share them through it."""

    sample: Sample
    estimator: Estimator | None
    labels: tuple[str, ...]
    levels: tuple[float, ...]
    hypothesis: np.ndarray
    predicting: bool = False
    wants_draws: bool = False

    @cached_property
    def estimates(self) -> Estimates:
        assert self.estimator
        return self.estimator.estimate(self.sample.frame)

    @property
    def model_estimates(self) -> ModelEstimates:
        """Once `Gives.MODEL` has been required."""
        assert isinstance(self.estimates, ModelEstimates)
        return self.estimates

    def cells(self) -> Tile:
        return self.sample.tape.values(len(FIELDS), len(self.labels), len(self.levels))


class Inference(ABC):
    """A way to make intervals. Subclasses are frozen, and their fields are an experiment's options."""

    predicts: ClassVar[bool] = False
    """It has an interval for a new observation."""
    has_joint: ClassVar[bool] = False
    has_errors: ClassVar[bool] = True
    is_test: ClassVar[bool] = False
    """Its limits say only whether the hypothesis is rejected."""
    extra_measures: ClassVar[tuple[str, ...]] = ()
    """Those that its extra record serves."""

    @abstractmethod
    def settled(self, setting: Setting) -> Self:
        """With its defaults filled in. It raises `OptionError` where it is not defined."""

    @property
    @abstractmethod
    def choices(self) -> Mapping[str, object]:
        """All that its records depend on once it is `settled`, as JSON."""

    @abstractmethod
    def work(self, setting: Setting) -> float:
        """Roughly, in fits."""

    @abstractmethod
    def attach(self, analysis: Analysis) -> Records:
        """Add its steps to the tape."""

    @property
    def user(self) -> UserFunction | None:
        return None

    @property
    def draws_held(self) -> int:
        """For each target."""
        return 0

    @property
    def has_linear_shortcut(self) -> bool:
        """Whether it is computed in another way, to other last digits, when every target is linear."""
        return True

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """What n times its squared standard error tends to, if that is known."""
        return None

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """n times the variance that its interval behaves as if it had, in large samples."""
        return self.asymptotic_variance(asymptotics, estimator)

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> tuple[Tile, Tile]:
        """If it `has_joint`: the chi-square statistic [1] for the whole parameter, and its status [1]."""
        raise NotImplementedError


@dataclass(frozen=True)
class Method:
    """An estimator, and the inference that follows it."""

    estimator: Estimator | None
    inference: Inference
    work: float
    """Roughly, in fits."""
    written: Mapping[str, object]
    """Its options as the experiment gives them."""

    @cached_property
    def identity(self) -> str:
        """By which a result folder knows it, under any name and any spelling."""
        return digest(self.inference.choices)

    @property
    def user(self) -> UserFunction | None:
        return self.inference.user
