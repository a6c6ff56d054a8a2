"""The user's own method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.user_calls import Caller
from coverlab.data.user_function import UserFunction
from coverlab.data.user_inputs import Collected, Inputs
from coverlab.data.user_results import DF, P_VALUE, Returned
from coverlab.errors import InputError
from coverlab.inference.adjusted import Adjusted
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.wald import critical_values, t_ratios
from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER


@dataclass(frozen=True)
class Python(Inference):
    """It makes its own estimates too."""

    function: UserFunction
    inputs: Inputs

    predicts = may_have_p_values = True
    keeps_the_estimates = False

    def settled(self, setting: Setting) -> Self:
        return self

    @property
    def choices(self) -> Mapping[str, object]:
        return {"python": self.function.code}

    def work(self, setting: Setting) -> float:
        return 100.0

    @property
    def user(self) -> UserFunction:
        return self.function

    @property
    def has_linear_shortcut(self) -> bool:
        return False

    def attach(self, analysis: Analysis) -> Records:
        sample, labels, levels = analysis.sample, analysis.labels, analysis.levels
        caller = Caller.of_a_method(self.user, sample.process)
        collected = Collected(sample, self.inputs, caller)
        # A new observation takes the field that a p-value would have.
        fields = len(FIELDS) if analysis.predicting else len(FIELDS) + 1

        def finish(batch: Batch, out: np.ndarray) -> None:
            for k, level in enumerate(levels):
                if caller.takes("level") or k == 0:
                    returned, statuses = self._call(caller, collected, batch, level, labels)
                elif not np.isnan(returned.values[:, LOWER]).all():
                    problem = f"{self.user.name} returns limits, so with several levels it must take 'level'"
                    raise InputError(problem, self.user.place)
                out[:, :, k] = _records(returned, statuses, level)[:fields]

        return Records(sample.tape.values(fields, len(labels), len(levels)), finish=finish)

    def evidence(self, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        by_error = t_ratios(records, hypothesis)
        return np.where(np.isnan(by_error), super().evidence(records, hypothesis), by_error)

    def _call(
        self, caller: Caller, collected: Collected, batch: Batch, level: float, labels: Sequence[str]
    ) -> tuple[Returned, np.ndarray]:
        """With the status [replicate] of each call."""
        returned, statuses = Returned(self.user, labels, batch.count), collected.statuses(batch)
        skipped = np.flatnonzero(statuses > status.BOUNDARY).tolist()
        if self.user.compiled and next(iter(caller.wanted.values()), "") == "data" and not self.inputs.arguments:
            parts = np.full((batch.count, 4, len(labels)), np.nan)
            length, failures = caller.compiled(batch, collected.packed(batch), parts, {"level": level}, skipped)
            returned.take_tuples(length, parts)
        else:
            failures = caller.each(batch, returned.take, {"level": level}, collected.by_replicate(batch), skipped)
            returned.check_p_values()
        statuses[list(failures)] = list(failures.values())
        returned.values[statuses > status.BOUNDARY] = np.nan
        return returned, statuses


def _records(returned: Returned, statuses: np.ndarray, level: float) -> np.ndarray:
    """[FIELDS and the p-value, target, replicate]. A call has failed if it left NaN in what it set out to give."""
    values, given = (np.moveaxis(by_call, 0, -1).copy() for by_call in (returned.values, returned.given))
    records = np.empty((len(FIELDS) + 1, *values.shape[1:]))
    records[:STATUS], records[STATUS], records[-1] = values[:STATUS], statuses, values[P_VALUE]
    critical = np.full(values.shape[1:], critical_values([level])[0])
    if given[DF].any():
        critical[given[DF]] = critical_values([level], values[DF][given[DF]])
    only_an_error = np.isnan(records[LOWER]) & np.isnan(records[UPPER])
    with np.errstate(all="ignore"):
        for side, sign in ((LOWER, -1), (UPPER, 1)):
            records[side] = np.where(only_an_error, records[ESTIMATE] + sign * critical * records[SE], records[side])
    records[ESTIMATE][np.isinf(records[ESTIMATE])] = np.nan

    has_interval = given[SE : UPPER + 1].any(axis=0)
    is_only_a_test = given[P_VALUE] & ~given[ESTIMATE] & ~has_interval
    missing = has_interval & (~(records[LOWER] <= records[UPPER]) | np.isinf(records[SE]))
    missing |= np.isnan(records[ESTIMATE]) & ~is_only_a_test
    missing |= np.isnan(records[-1]) & given[P_VALUE]
    records[STATUS][missing & (records[STATUS] <= status.BOUNDARY)] = status.NOT_ESTIMABLE
    records[SE:STATUS, missing] = np.nan
    return records


@dataclass(frozen=True)
class OfAFunction(Adjusted):
    """A bootstrap or a standard error whose estimator is the user's function. Nothing is known of its limit."""

    function: UserFunction

    keeps_the_estimates = has_linear_shortcut = False

    def settled(self, setting: Setting) -> Self:
        return replace(self, inner=self.inner.settled(setting))

    @property
    def choices(self) -> Mapping[str, object]:
        return {"python": self.function.code, **self.inner.choices}

    @property
    def user(self) -> UserFunction:
        return self.function

    def attach(self, analysis: Analysis) -> Records:
        return self.inner.attach(analysis)

    def evidence(self, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        return self.inner.evidence(records, hypothesis)
