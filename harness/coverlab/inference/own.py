"""The user's own method."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coverlab.data.sample import Batch
from coverlab.data.user_calls import Caller
from coverlab.errors import InputError
from coverlab.experiment.document import Field
from coverlab.experiment.user_code import UserFunction, user_function
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.wald import critical_values
from coverlab_kernels.statistics import status
from coverlab_kernels.statistics.intervals import ESTIMATE, FIELDS, LOWER, SE, STATUS, UPPER

_LAYOUTS = {2: [ESTIMATE, SE], 3: [ESTIMATE, LOWER, UPPER], 4: [ESTIMATE, SE, LOWER, UPPER]}


class Own(Method):
    predicts = True
    work = 100.0
    user: UserFunction

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        self.user = user_function(options["python"], setting.experiment, setting.scenario)

    def attach(self, analysis: Analysis) -> Limits:
        caller = Caller(self.user, analysis.sample, ["data", "rng", "level"], "method", self.user.name)
        levels, by_level = analysis.levels, "level" in caller.wanted.values()
        z = critical_values(levels)[:, None]

        def finish(batch: Batch, out: np.ndarray) -> None:
            for k, level in enumerate(levels):
                if by_level or k == 0:
                    found = self._call(caller, batch, level, analysis.labels)
                elif not np.isnan(found[LOWER]).all():
                    raise InputError(
                        f"{self.user.name} returns limits, so with several levels it must take 'level'", self.user.place
                    )
                out[:, :, k] = found
            from_errors = np.isnan(out[LOWER]) & np.isnan(out[UPPER])
            with np.errstate(all="ignore"):
                for side, sign in ((LOWER, -1), (UPPER, 1)):
                    out[side] = np.where(from_errors, out[ESTIMATE] + sign * z * out[SE], out[side])
            out[ESTIMATE][np.isinf(out[ESTIMATE])] = np.nan
            missing = ~(out[LOWER] <= out[UPPER]) | np.isnan(out[ESTIMATE]) | np.isinf(out[SE])
            out[STATUS][missing & (out[STATUS] == status.OK)] = status.NOT_ESTIMABLE
            out[SE:STATUS, missing] = np.nan

        return Limits(analysis.cells(), finish=finish)

    def _call(self, caller: Caller, batch: Batch, level: float, labels: Sequence[str]) -> np.ndarray:
        """[FIELDS, target, replicate]."""
        found = np.full((batch.count, len(FIELDS), len(labels)), np.nan)
        if self.user.compiled and next(iter(caller.wanted.values()), "") == "data":
            parts = np.full((batch.count, 4, len(labels)), np.nan)
            count, failures = caller.compiled(batch, parts, {"level": level})
            if count and count not in _LAYOUTS:
                raise self._misshapen(labels, f"{count} values")
            found[:, _LAYOUTS.get(count, [])] = parts[:, :count]
        else:
            failures = caller.each(batch, lambda r, result: self._unpack(result, labels, found[r]), {"level": level})
        found[:, STATUS] = status.OK
        for r, code in failures.items():
            found[r], found[r, STATUS] = np.nan, code
        return np.moveaxis(found, 0, -1)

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

    def _misshapen(self, labels: Sequence[str], found: str) -> InputError:
        forms = "(estimate, se), (estimate, lower, upper) or (estimate, se, lower, upper)"
        return InputError(
            f"{self.user.name} must return {forms} for {', '.join(labels)}; it returned {found}", self.user.place
        )


def _by_target(part: Any, labels: Sequence[str]) -> Any:
    if isinstance(part, float) and len(labels) == 1:
        return part
    named = hasattr(part, "keys") and all(label in part for label in labels)
    return np.array([part[label] for label in labels] if named else part, float).reshape(len(labels))
