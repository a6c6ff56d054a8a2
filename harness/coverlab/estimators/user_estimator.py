"""The user's function as an estimator. It is a fit that the tape solves by calling Python, so it can be resampled."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverlab.data.evaluation import Evaluation, varies
from coverlab.data.frame import Frame
from coverlab.data.sample import Sample
from coverlab.data.user_calls import Caller, Raised, error_code
from coverlab.data.user_function import UserFunction
from coverlab.data.user_inputs import Inputs, Slots, values_of
from coverlab.data.user_results import ESTIMATE, SE, Returned
from coverlab.errors import InputError
from coverlab.estimators.dependence import own_fits
from coverlab.estimators.derived import Derived, DerivedEstimates
from coverlab.estimators.estimates import Bread
from coverlab.estimators.estimator import Gives
from coverlab.estimators.readings import Linearised, Objective, Solved, parameter
from coverlab.expressions.graph import FREQUENCY, ONE, Node
from coverlab.expressions.program import number_in
from coverlab_kernels.runtime.tape import Tile
from coverlab_kernels.simd.blocks import ROWS
from coverlab_kernels.statistics import status

_LEVEL = 0.95
"""For a function that takes one. Its limits are not used."""


@dataclass(frozen=True)
class UserFit(Objective):
    """Its parameters are the function's estimate of each target, and then its standard error of each."""

    user: UserFunction
    labels: tuple[str, ...]
    slots: Slots
    by_cluster: bool = False
    """Its resamples are of whole clusters."""
    needs_errors: bool = False

    no_derivative = "a Python function"

    def node(self, inputs: Inputs) -> Node:
        return Node("fit", (FREQUENCY, inputs.subset, *inputs.variables, *inputs.arguments), self)

    def inputs_of(self, fit: Node) -> Inputs:
        _, subset, *rest = fit.args
        count = len(self.slots.variables)
        return Inputs(self.slots, subset, tuple(rest[:count]), tuple(rest[count:]))

    def solve(self, evaluation: Evaluation, fit: Node) -> "Called":
        original = evaluation.on_the_sample.solution(fit) if evaluation.is_a_resample else None
        assert original is None or isinstance(original, Called)
        return Called(self, evaluation, self.inputs_of(fit), original)

    @property
    def work(self) -> float:
        return 500.0


class Called(Solved):
    """The function's results on a sample; or, with an `original`, on each of its resamples in turn."""

    def __init__(self, fit: UserFit, evaluation: Evaluation, inputs: Inputs, original: "Called | None") -> None:
        sample, tape, purpose = evaluation.data, evaluation.tape, ("method", fit.user.name)
        assert isinstance(sample, Sample)
        self._fit, self._sample, self._original = fit, sample, original
        self._values, self.status = tape.values(2 * len(fit.labels)), tape.values(1)

        def in_tiles(node: Node, k: int) -> np.ndarray:
            if original and not varies([node]):
                return original._others[k]
            return np.asarray(evaluation.columns([node])[0] if k == 0 else values_of(evaluation, node))

        self._others: list[np.ndarray] = [in_tiles(one, k) for k, one in enumerate([inputs.subset, *inputs.arguments])]
        """The subset and then the arguments, each [row, lane]."""
        self._caller: Caller = original._caller if original else Caller.of_a_method(fit.user, sample.process)
        self._variables: Tile = original._variables if original else sample.columns(inputs.variables)
        self._frequencies, self._of_steps = evaluation.rows.frequencies, inputs.status_of_steps(evaluation)
        # A replicate's resamples draw from one stream in turn.
        stream = sample.stream(*purpose, "resamples") if original else sample.stream(*purpose)
        self._states = np.asarray(stream)[::ROWS]
        sample.callbacks.add(tape, self._call_for_each_lane)

    def _call_for_each_lane(self) -> None:
        batch, width, original = self._sample.batch, self._sample.tape.width, self._original
        first = width * int(self._sample.tile[0])
        returned, statuses = Returned(self._fit.user, self._fit.labels, width), np.array(self._of_steps)[0]
        if original:  # without an estimate no resample is wanted
            statuses = np.maximum(statuses, np.asarray(original.status)[0])
        for lane, earlier in enumerate(statuses.tolist()):
            if first + lane >= batch.count or first + lane in batch.broken:
                statuses[lane] = status.ERROR
            elif earlier <= status.BOUNDARY:
                statuses[lane] = max(earlier, self._call(lane, returned))
        self.status[0] = statuses
        self._values[:] = returned.values[:, ESTIMATE : SE + 1].reshape(width, -1).T

    def _call(self, lane: int, returned: Returned) -> float:
        """Gives the status."""
        fit, caller = self._fit, self._caller
        rows, clusters = self._rows(lane)
        if not len(rows):
            return status.NOT_ESTIMABLE
        columns = np.asarray(self._variables)[..., lane].take(rows, 1) if caller.takes("data") else None
        if columns is not None and clusters is not None:
            columns[[slot.is_the_cluster for slot in fit.slots.variables]] = clusters
        given = fit.slots.filled(caller, columns, [values[:, lane] for values in self._others[1:]], rows)
        if self._frequencies is not None and self._sample.process.observed is ONE and "n" not in fit.user.given:
            given = given | {"n": int(np.asarray(self._frequencies)[:, lane].sum())}
        result = caller.continuing(self._states[:, lane], given | {"level": _LEVEL})
        if isinstance(result, Raised):
            return status.ERROR if self._original else error_code(self._sample.batch, result.error)
        returned.take(lane, result)
        if self._original:
            return status.OK
        self._check(returned.values[lane], returned.given[lane])
        return status.OK if np.isfinite(returned.values[lane, ESTIMATE]).any() else status.NOT_ESTIMABLE

    def _check(self, values: np.ndarray, given: np.ndarray) -> None:
        """Of one call, both [part, target]."""
        user = self._fit.user
        if given.any() and not given[ESTIMATE].any():
            raise InputError(f"{user.name} must return an estimate, since it is resampled", user.place)
        if self._fit.needs_errors and (np.isfinite(values[ESTIMATE]) & ~given[SE]).any():
            problem = f"{user.name} must return an se for a studentized interval; or give 'se' as an expression"
            raise InputError(problem, user.place)

    def _rows(self, lane: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Each row of the subset as often as it was drawn; and if clusters were drawn, their new labels, from 1."""
        inside, clusters = self._others[0][:, lane] != 0, self._sample.process.clusters
        if self._frequencies is None:
            return np.flatnonzero(inside), None
        frequencies = np.asarray(self._frequencies)[:, lane].astype(int)
        counts, are_all_copied = frequencies * inside, frequencies.min() >= 2  # as in cr3's test for a total
        rows = np.arange(len(counts)).repeat(counts)
        if not (clusters and (self._fit.by_cluster or are_all_copied)):
            return rows, None
        copies = np.maximum.reduceat(counts, clusters.starts[:-1])
        copy = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        labels = (copies.cumsum() - copies)[clusters.labels[rows]] + copy + 1
        order = labels.argsort(kind="stable")
        return rows[order], labels[order]

    def parameter(self, k: int) -> Node:
        return number_in(self._values, k)

    def linearised(self, slopes: Mapping[int, Node], bread: Bread) -> Linearised:
        raise TypeError("a Python function has no derivative")


@dataclass(frozen=True)
class UserEstimator(Derived):
    @staticmethod
    def of(fit: UserFit, inputs: Inputs) -> "UserEstimator":
        node = fit.node(inputs)
        return UserEstimator(fit.labels, tuple(parameter(node, t) for t in range(len(fit.labels))), inputs.subset)

    @cached_property
    def errors(self) -> tuple[Node, ...]:
        """Those that the function returns."""
        (fit,) = own_fits(self.targets)
        return tuple(parameter(fit, len(self.targets) + t) for t in range(len(self.targets)))

    @property
    def used_rows(self) -> Node:
        """It may be a total, to which a row outside its subset matters too."""
        return ONE

    @property
    def description(self) -> str:
        return "a Python function"

    def why_not(self, need: Gives) -> str:
        of_the_rows = Gives.CLUSTERS, Gives.SPARE_ROWS, Gives.INDEPENDENT_ROWS
        if need in (*of_the_rows, Gives.RESAMPLES, Gives.DELETIONS, Gives.NO_TOTAL):
            return super().why_not(need)
        return "it can only be called again. Use the pairs or cluster bootstrap, jackknife, cr3 or an expression"

    def estimate(self, frame: Frame) -> DerivedEstimates:
        estimates = super().estimate(frame)
        estimates.can_tie = estimates.may_be_a_total = True  # it may be a quantile or a sum
        return estimates
