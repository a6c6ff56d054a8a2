"""The estimator that is written as expressions of summaries and fits, such as a model with estimated weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

from coverlab.data.evaluation import Evaluation, is_data, is_settled
from coverlab.data.frame import Frame
from coverlab.data.rows import Rows
from coverlab.data.summaries import narrowed
from coverlab.estimators import dependence, stacking
from coverlab.estimators.cancellation import clear_influences, size_of_parts, with_exact_ties
from coverlab.estimators.estimates import ULPS, Bread, Estimates, Influences, Leverages, Rounding, one_for_each
from coverlab.estimators.estimator import Gives, OfExpressions
from coverlab.estimators.model import Model
from coverlab.estimators.sizes import grows_with_n
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, walk
from coverlab_kernels.statistics import intervals

_STACKED = "sandwich, hc0, hc1, cr0, cr1, hac or ewc"
_REPEATED = "the pairs, cluster, bayesian or block bootstrap"


@dataclass(frozen=True)
class Derived(OfExpressions):
    subset: Node = ONE
    """The rows that its degrees of freedom count. Its steps may use others."""
    parameters: int = 1
    model: str = ""
    """The description of the model whose targets these are, if they are a model's."""
    student: bool = False
    carried: bool = True
    """Whether its influences go back through the columns of its fits."""
    by_cluster: bool = False
    """Its units are clusters."""
    is_a_truth: bool = False
    """Then a sum or an `se()` is that of the study's n rows, whatever function is taken of it."""

    @staticmethod
    def of_model(model: Model) -> "Derived":
        """So that the uncertainty in its columns is carried."""
        targets, rows = tuple(model.in_parameters(model.targets)), narrowed(model.subset, model.weight)
        if model.limits:
            targets = tuple(map(partial(apply, "in_sample"), targets, model.in_parameters(model.limits)))
        return Derived(model.labels, targets, rows, model.size, model.description, model.goes_with_t)

    @property
    def variables(self) -> list[Node]:
        return [*self.targets, self.subset]

    def on(self, variables: Sequence[Node]) -> "Derived":
        return replace(self, targets=tuple(variables[:-1]), subset=variables[-1])

    @property
    def size(self) -> int:
        return self.parameters

    @property
    def goes_with_t(self) -> bool:
        return self.student

    @property
    def is_plain(self) -> bool:
        return False

    @cached_property
    def jump(self) -> str:
        return dependence.first_jump(self.targets)

    @property
    def used_rows(self) -> Node:
        """1 in those of its subset or of any step's. For a total, a row that adds nothing counts too."""
        steps = [node for node in walk(self.targets, is_settled) if node.op in ("summary", "fit") and node.estimated]
        subsets = dict.fromkeys([self.subset, *(step.args[1] for step in steps)])
        if ONE in subsets or any(subset.estimated for subset in subsets) or Gives.NO_TOTAL not in self.gives:
            return ONE
        return reduce(partial(apply, "max"), subsets)

    @cached_property
    def _lacking(self) -> dict[Gives, str]:
        """Why it does not give what an expression usually does."""
        lacking: dict[Gives, str] = {}
        has_earlier = dependence.with_earlier_known(self.targets) != list(self.targets)
        advice = f"use {_REPEATED}" + (", or 'earlier: known'" if has_earlier else "")
        if part := dependence.without_derivative(self.targets):
            lacking[Gives.INFLUENCES] = f"the derivative of {part} is not taken; {advice}"
        if self.jump:
            reason = f"it would go through {self.jump}, which moves in jumps; {advice}"
            lacking |= dict.fromkeys((Gives.INFLUENCES, Gives.DELETIONS), reason)
        if any(map(grows_with_n, self.targets)):
            lacking[Gives.NO_TOTAL] = Gives.NO_TOTAL.value
        readings = dependence.readings_in(self.targets)
        if dependence.shuffles_estimates(self.targets):
            reason = "a shuffle() of something estimated cannot be repeated on a resample"
            lacking |= dict.fromkeys((Gives.RESAMPLES, Gives.DELETIONS), reason)
        elif any(reading.by_cluster or not reading.on_frequencies for reading in readings):
            reason = "an se() by cluster, over time or by the jackknife cannot be repeated on a resample"
            lacking |= dict.fromkeys((Gives.RESAMPLES, Gives.DELETIONS), reason)
        return lacking

    @cached_property
    def gives(self) -> frozenset[Gives]:
        usual = {Gives.ESTIMATES, Gives.INFLUENCES, Gives.EXPECTED_INFORMATION, Gives.DELETIONS, Gives.RESAMPLES}
        return frozenset((usual | {Gives.NO_TOTAL}) - self._lacking.keys())

    def why_not(self, need: Gives) -> str:
        if need in self._lacking or need in (Gives.CLUSTERS, Gives.SPARE_ROWS, Gives.INDEPENDENT_ROWS):
            return self._lacking.get(need, need.value)
        ways = f"{_STACKED}, the jackknife, or {_REPEATED}" if Gives.INFLUENCES in self.gives else _REPEATED
        if self.models_clusters:
            ways = f"{'cr0, cr1, cr3 or ' if Gives.INFLUENCES in self.gives else ''}the cluster bootstrap"
        if self.model:
            return f"it would leave out their uncertainty. Use {ways}; or say 'earlier: known'"
        return f"it needs a 'model'. Use {ways}; or write the 'se' as an expression"

    @property
    def description(self) -> str:
        return f"{self.model} after earlier steps" if self.model else "this estimate"

    @property
    def kind_of_limit(self) -> str:
        return "population"

    @property
    def work(self) -> float:
        work = 1.0
        for node in walk(self.targets, is_data):
            if node.op == "fit":
                work += node.value.work
            elif node.op == "summary":
                work += 20 if node.value.definition.by_order else 5 if node.per_row else 1
        return work

    def estimate(self, frame: Frame) -> "DerivedEstimates":
        return DerivedEstimates(Evaluation.of(frame), self)


class DerivedEstimates(Estimates):
    def __init__(self, evaluation: Evaluation, estimator: Derived) -> None:
        super().__init__(evaluation.frame)
        self._evaluation, self._estimator, self.p = evaluation, estimator, estimator.parameters
        self.can_tie = bool(estimator.jump)
        targets = [one if estimator.model else with_exact_ties(one, self.n) for one in estimator.targets]
        self.values, self.status = evaluation.numbers(targets), self.tape.values(len(targets))
        for t, target in enumerate(estimator.targets):
            self.tape.call(
                intervals.flag_estimates,
                estimates=self.values[t : t + 1],
                fit_status=evaluation.first_failure([target]),
                blocked=None,
                status=self.status[t : t + 1],
            )

    @cached_property
    def rows(self) -> Rows:
        """Those of the subset. Rows outside it have influences too, through the steps."""
        frame, subset = self.frame, self._estimator.subset
        if self._evaluation.is_a_resample and subset.estimated:
            frame = frame.where(FREQUENCY)
        return frame.where(subset).rows

    @cached_property
    def deletable(self) -> Rows:
        return self.frame.where(self.frame.rows.observed).where(self._estimator.used_rows).rows

    def on(self, resample: Frame) -> "DerivedEstimates":
        return self._estimator.estimate(resample)

    def influences(self, bread: Bread) -> list[Influences]:
        evaluation, estimator = self._evaluation, self._estimator
        own = dependence.own_fits(evaluation.expanded(estimator.targets))
        if all(fit.value.has_one_bread for fit in own):
            bread = Bread.OBSERVED

        def build() -> list[Influences]:
            columns = [
                stacking.influence(evaluation, target, own, bread, estimator.carried, estimator.by_cluster)
                for target in estimator.targets
            ]
            influences = evaluation.columns(columns)
            if not estimator.model:
                for column, target in zip(influences, estimator.targets, strict=True):
                    clear_influences(self.tape, column, evaluation.numbers([size_of_parts(target)]), evaluation.budget)
            return one_for_each(self.tape, influences)

        return self.once(("influences", bread), build)

    @property
    def leverages(self) -> Leverages:
        raise TypeError("an expression has no leverages")

    def rounding(self, refits: int = 0) -> Rounding:
        precision = ULPS * max(refits, 1) ** 0.5
        if self.can_tie:
            return self.no_rounding()
        if refits or Gives.INFLUENCES not in self._estimator.gives:
            return Rounding(self.no_rounding().noise, precision)
        return Rounding(self.once("noise", self.share_of_the_row_errors), precision)
