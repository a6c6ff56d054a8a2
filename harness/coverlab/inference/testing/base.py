"""What every test is, and the test that holds its statistic against a distribution."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from coverlab.data.distributions import Distribution
from coverlab.data.frame import Frame
from coverlab.data.probabilities import cdf
from coverlab.estimators.estimator import Estimator
from coverlab.expressions.calculus import complement
from coverlab.expressions.graph import Node
from coverlab.expressions.program import number, number_in
from coverlab.expressions.resolve import fill
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.draws import enough_draws
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.statistics import hypotheses

TEST = "(test)"
"""The target of every test."""
TAILS = {"upper": "upper", "lower": "lower", "both": "min(1, 2 * min(lower, upper))"}
"""The p-value, from the probabilities of a statistic at least as low and at least as high."""


class Law(NamedTuple):
    """A distribution with its parameters, which may differ between replicates."""

    distribution: Distribution
    parameters: tuple[Node, ...]

    def tails(self, statistic: Node) -> dict[str, Node]:
        """A count's own value is in both of its tails, whatever rounding has done to the statistic."""
        at = below = statistic
        if self.distribution.discrete:
            at, below = fill("floor(s + 1e-9)", s=statistic), fill("ceil(s - 1e-9) - 1", s=statistic)
        return {"lower": cdf(*self, at), "upper": complement(cdf(*self, below))}

    @property
    def degrees_of_freedom(self) -> list[Node]:
        named = zip(self.distribution.parameters, self.parameters, strict=True)
        return [value for name, value in named if name.startswith("df")]


class Computed(NamedTuple):
    """A statistic [1] on a frame, with its status [1]."""

    value: Tile
    status: Tile


class Statistic(ABC):
    """Subclasses are frozen. The columns that one uses are those of its method's estimator."""

    @property
    def by_cluster(self) -> bool:
        return False

    def settled(self, setting: Setting) -> Self:
        """With its defaults filled in. It raises `OptionError` where it is not defined."""
        return self

    @property
    @abstractmethod
    def choices(self) -> Mapping[str, object]:
        """As for an `Inference`."""

    def work(self, setting: Setting) -> float:
        """Roughly, in fits."""
        return 1.0

    @abstractmethod
    def of(self, estimator: Estimator, frame: Frame) -> Computed:
        """Add its steps to the frame's tape."""

    @abstractmethod
    def reference(self, estimator: Estimator, frame: Frame) -> Law:
        """Its distribution if the hypothesis is true."""


@dataclass(frozen=True)
class Test(Inference):
    statistic: Statistic
    tails: str

    is_test = may_have_p_values = True
    has_errors = has_limits = has_linear_shortcut = keeps_the_estimates = False

    @property
    def by_cluster(self) -> bool:
        return self.statistic.by_cluster

    def settled(self, setting: Setting) -> Self:
        return replace(self, statistic=self.statistic.settled(setting))

    @property
    def choices(self) -> Mapping[str, object]:
        return {**self.statistic.choices, "tails": self.tails}

    def records(self, analysis: Analysis, computed: Computed, p_value: Tile) -> Records:
        tape = analysis.sample.tape
        cells = tape.values(len(hypotheses.TEST_FIELDS), 1, len(analysis.levels))
        tape.call(hypotheses.test_cells, computed.value, p_value, computed.status, out=cells[:, 0])
        return Records(cells)


@dataclass(frozen=True)
class AgainstAReference(Test):
    def work(self, setting: Setting) -> float:
        return self.statistic.work(setting)

    def attach(self, analysis: Analysis) -> Records:
        estimator, frame, evaluation = analysis.estimator, analysis.sample.frame, analysis.evaluation
        assert estimator
        computed, law = self.statistic.of(estimator, frame), self.statistic.reference(estimator, frame)
        p_value = evaluation.numbers([fill(TAILS[self.tails], **law.tails(number_in(computed.value)))])
        evaluation.inherit_statuses(law.parameters, computed.status)
        records = self.records(analysis, computed, p_value)
        if frame.tape.eager and law.degrees_of_freedom:
            records.df = evaluation.numbers(law.degrees_of_freedom)
        return records


@dataclass(frozen=True)
class AgainstDraws(Test):
    """A tail is (1 + the draws that are as extreme) / (B + 1)."""

    resamples: int
    """B; 0 for as many as the levels need."""

    def settled(self, setting: Setting) -> Self:
        return replace(super().settled(setting), resamples=self.resamples or enough_draws(setting.levels))

    @property
    def choices(self) -> Mapping[str, object]:
        return {**super().choices, "resamples": self.resamples}

    def work(self, setting: Setting) -> float:
        return (1 + self.resamples) * self.statistic.work(setting)

    @property
    def draws_held(self) -> int:
        return self.resamples

    def among_draws(self, analysis: Analysis, computed: Computed, draws: Tile, observed: Tile | None = None) -> Records:
        """draws is [1, B]. `observed` [1] is the statistic again, if the draws were computed in another way."""
        tape = analysis.sample.tape
        shares = tape.values(2)
        tape.call(hypotheses.tail_shares, draws[0], computed.value if observed is None else observed, shares)
        p_value = number(tape, fill(TAILS[self.tails], lower=number_in(shares, 0), upper=number_in(shares, 1)))
        return replace(self.records(analysis, computed, p_value), draws=draws)
