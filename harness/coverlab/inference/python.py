"""The user's own method."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.data.user_calls import Caller
from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.wald import critical_values
from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER

_LAYOUTS = {2: [ESTIMATE, SE], 3: [ESTIMATE, LOWER, UPPER], 4: [ESTIMATE, SE, LOWER, UPPER]}


@dataclass(frozen=True)
class Python(Inference):
    """It makes its own estimates too."""

    function: UserFunction

    predicts = True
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
        sample, purpose = analysis.sample, ("method", self.user.name)
        caller = Caller(self.user, sample.process, ["data", "rng", "level"], purpose, sample.collect_data)
        takes_level = "level" in caller.wanted.values()

        def finish(batch: Batch, out: np.ndarray) -> None:
            for k, level in enumerate(analysis.levels):
                if takes_level or k == 0:
                    returned = self._call(caller, batch, level, analysis.labels)
                elif not np.isnan(returned[LOWER]).all():
                    problem = f"{self.user.name} returns limits, so with several levels it must take 'level'"
                    raise InputError(problem, self.user.place)
                out[:, :, k] = returned
            _complete(out, critical_values(analysis.levels)[:, None])

        return Records(analysis.cells(), finish=finish)

    def _call(self, caller: Caller, batch: Batch, level: float, labels: Sequence[str]) -> np.ndarray:
        """[FIELDS, target, replicate]."""
        returned = np.full((batch.count, len(FIELDS), len(labels)), np.nan)
        if self.user.compiled and next(iter(caller.wanted.values()), "") == "data":
            parts = np.full((batch.count, 4, len(labels)), np.nan)
            count, failures = caller.compiled(batch, parts, {"level": level})
            if count and count not in _LAYOUTS:
                raise self._misshapen(labels, f"{count} values")
            returned[:, _LAYOUTS.get(count, [])] = parts[:, :count]
        else:
            failures = caller.each(batch, lambda r, result: self._unpack(result, labels, returned[r]), {"level": level})
        returned[:, STATUS] = status.OK
        for r, code in failures.items():
            returned[r], returned[r, STATUS] = np.nan, code
        return np.moveaxis(returned, 0, -1)

    def _unpack(self, result: Any, labels: Sequence[str], out: np.ndarray) -> None:
        try:
            if result is None:
                return
            if not hasattr(result, "keys"):
                for field, part in zip(_LAYOUTS[len(result)], result, strict=True):
                    out[field] = _by_target(part, labels)
            elif "estimate" in result:
                for field, name in enumerate(FIELDS[:STATUS]):
                    out[field] = _by_target(result[name], labels) if name in result else np.nan
            else:
                for t, label in enumerate(labels):
                    self._unpack(result[label], [label], out[:, t : t + 1])
        except (LookupError, TypeError, ValueError):
            raise self._misshapen(labels, repr(result)[:200]) from None

    def _misshapen(self, labels: Sequence[str], returned: str) -> InputError:
        forms = "(estimate, se), (estimate, lower, upper) or (estimate, se, lower, upper)"
        return InputError(
            f"{self.user.name} must return {forms} for {', '.join(labels)}; it returned {returned}", self.user.place
        )


def _complete(records: np.ndarray, z: np.ndarray) -> None:
    """Give normal limits to the records that have only an error, and a status to those that have no interval."""
    only_an_error = np.isnan(records[LOWER]) & np.isnan(records[UPPER])
    with np.errstate(all="ignore"):
        for side, sign in ((LOWER, -1), (UPPER, 1)):
            records[side] = np.where(only_an_error, records[ESTIMATE] + sign * z * records[SE], records[side])
    records[ESTIMATE][np.isinf(records[ESTIMATE])] = np.nan
    missing = ~(records[LOWER] <= records[UPPER]) | np.isnan(records[ESTIMATE]) | np.isinf(records[SE])
    records[STATUS][missing & (records[STATUS] == status.OK)] = status.NOT_ESTIMABLE
    records[SE:STATUS, missing] = np.nan


def _by_target(part: Any, labels: Sequence[str]) -> Any:
    if isinstance(part, float) and len(labels) == 1:
        return part
    named = hasattr(part, "keys") and all(label in part for label in labels)
    return np.array([part[label] for label in labels] if named else part, float).reshape(len(labels))
