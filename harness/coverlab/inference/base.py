"""What an inference is checked against, what it is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.clusters import Clusters
from coverlab.data.evaluation import Evaluation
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
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, UPPER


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
    curve: tuple[str, ...] = ()
    """The targets that are the points of a curve."""
    of_an_expression: bool = False
    """The user wrote the estimate as an expression, so no model's degrees of freedom apply to it."""
    ways: tuple[Clusters, ...] = ()
    """Those of the method's own `cluster`, which the process then has in place of the data's."""
    ways_are_ordered: bool = True

    @property
    def clusters_are_units(self) -> bool:
        """Whatever can take them as its units does so unasked."""
        return self.process.clusters is not None and (self.on_a_table or bool(self.ways))

    def has_periods(self) -> bool:
        """For an inference over time: whether the method has a `cluster`, whose labels then give the order."""
        if self.ways and not self.ways_are_ordered:
            problem = "these labels are words, which do not give an order of time"
            raise OptionError("cluster", f"{problem}; use numbers, or dates in digits with the year first")
        return bool(self.ways)

    @cached_property
    def gives(self) -> frozenset[Gives]:
        if not self.estimator:
            return frozenset()
        conditions = {
            Gives.CLUSTERS: len(self.process.clusters or ()) > 1,
            Gives.INDEPENDENT_ROWS: not self.estimator.models_clusters,
            Gives.SPARE_ROWS: self.process.n > self.estimator.size,
        }
        return self.estimator.gives | {what for what, holds in conditions.items() if holds}

    def require(self, key: str, what: str, needs: Iterable[Gives], advice: str = "") -> None:
        """Refuse to pair `what`, which the option `key` asks for, with an estimator that lacks something it needs."""
        if not self.estimator:
            raise OptionError(key, f"{what} needs a model or a statistic")
        for need in needs:
            if need not in self.gives:
                reason = self.estimator.why_not(need).format(rows=self.process.n, parameters=self.estimator.size)
                raise OptionError(key, f"{what} is not defined for {self.estimator.description}: {reason}{advice}")

    @property
    def goes_with_t(self) -> bool:
        return self.estimator is not None and self.estimator.goes_with_t and not self.of_an_expression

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
    pivots: Tile | None = None
    """[target, draw]: a studentized bootstrap's t ratios."""
    df: Tile | None = None
    """[k]: the degrees of freedom of a test's reference distribution."""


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

    @property
    def evaluation(self) -> Evaluation:
        return Evaluation.of(self.sample.frame)

    def with_draws(self) -> "Analysis":
        """The same, for an inference to keep its draws even if its interval needs none."""
        analysis = replace(self, wants_draws=True)
        analysis.estimates = self.estimates
        return analysis

    def cells(self) -> Tile:
        return self.sample.tape.values(len(FIELDS), len(self.labels), len(self.levels))


class Inference(ABC):
    """A way to make intervals. Subclasses are frozen, and their fields are an experiment's options."""

    @property
    def predicts(self) -> bool:
        """It has an interval for a new observation."""
        return False

    @property
    def has_joint(self) -> bool:
        return False

    @property
    def has_errors(self) -> bool:
        return True

    @property
    def has_limits(self) -> bool:
        return True

    @property
    def is_test(self) -> bool:
        """It says only whether the hypothesis is rejected, by its p-value or else by its limits."""
        return False

    @property
    def may_have_p_values(self) -> bool:
        """Then its cells have a field for them after the status, which is NaN where its limits decide."""
        return False

    @property
    def by_cluster(self) -> bool:
        """It takes the clusters as its independent units."""
        return False

    @property
    def keeps_the_estimates(self) -> bool:
        """Its records' estimates are the estimator's, so they have that one's limit."""
        return True

    @property
    def sorts_its_draws(self) -> bool:
        """It is then attached first, so that a method that shares its draws need not sort their tails."""
        return False

    @property
    def extra_measures(self) -> tuple[str, ...]:
        """Those that its extra record serves."""
        return ()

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

    def evidence(self, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        """[cell, replicate]: how strongly records [field, cell, replicate] with no p-value speak against a hypothesis.

        It is on about the scale of a t ratio. By default it is 2 where the hypothesis [cell, 1] is at a limit.
        """
        estimate, lower, upper = records[[ESTIMATE, LOWER, UPPER]]
        reach = np.where(hypothesis < estimate, estimate - lower, upper - estimate)
        return np.where(hypothesis == estimate, 0.0, 2 * abs(estimate - hypothesis) / np.maximum(reach, 0))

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
    """Its options as the experiment gives them, and the steps that they use."""
    labels: tuple[str, ...]
    """The targets that it has."""
    definition: Mapping[str, object]
    """As JSON: what its records depend on beside the inference's choices and the experiment's top level."""
    has_own_estimator: bool = False
    in_fact: Estimator | None = None
    """The estimator with its earlier steps, where the inference takes those as known."""
    clusters: Clusters | None = None
    """Its own, if they are not the data's."""

    @cached_property
    def identity(self) -> str:
        """By which a result folder knows it, under any name and any spelling."""
        return digest(self.inference.choices, self.definition) if self.definition else digest(self.inference.choices)

    @property
    def user(self) -> UserFunction | None:
        return self.inference.user

    @cached_property
    def settled(self) -> Mapping[str, object]:
        """Its words and its defaults, from which a report describes it. Numbers that were written are left out."""
        choices = {
            key: value
            for key, value in self.inference.choices.items()
            if isinstance(value, str | bool) or (isinstance(value, int | float) and key not in self.written)
        }
        return choices | {
            "by_cluster": self.inference.by_cluster,
            "has_dispersion": self.estimator is not None and Gives.DISPERSION in self.estimator.gives,
            "uses_steps": "steps" in self.written,
            "is_a_model": isinstance(self.estimator, Model),
        }
