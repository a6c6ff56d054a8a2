"""Reads what the user's method returns."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from coverlab.data.user_function import UserFunction
from coverlab.errors import InputError

PARTS = ("estimate", "se", "lower", "upper", "df", "p_value")
ESTIMATE, SE, LOWER, UPPER, DF, P_VALUE = range(len(PARTS))
_LAYOUTS = {1: [ESTIMATE], 2: [ESTIMATE, SE], 3: [ESTIMATE, LOWER, UPPER], 4: [ESTIMATE, SE, LOWER, UPPER]}
"""The parts of a tuple, by its length."""
_ROUNDING = 1e-9


class Returned:
    """Of so many calls. `values` [call, part, target] is NaN for a part that was left out, and `given` says which."""

    def __init__(self, user: UserFunction, labels: Sequence[str], calls: int) -> None:
        self._user, self._labels = user, labels
        self.values = np.full((calls, len(PARTS), len(labels)), np.nan)
        self.given = np.zeros(self.values.shape, bool)

    def take(self, call: int, result: Any) -> None:
        try:
            _unpack(result, self._labels, self.values[call], self.given[call])
        except (LookupError, TypeError, ValueError):
            raise self._misshapen(repr(result)[:200]) from None

    def take_tuples(self, length: int, parts: np.ndarray) -> None:
        """All the calls' at once, from parts [call, position, target]. The length is 0 if none has returned."""
        if length and length not in _LAYOUTS:
            raise self._misshapen(f"{length} values")
        self.values[:, _LAYOUTS.get(length, [])] = parts[:, :length]
        self.given[:, _LAYOUTS.get(length, [])] = True

    def check_p_values(self) -> None:
        p_values = self.values[:, P_VALUE]
        if len(wrong := p_values[abs(p_values - 0.5) > 0.5 + _ROUNDING]):
            problem = f"{self._user.name} must return a 'p_value' from 0 to 1; it returned {wrong[0]:g}"
            raise InputError(problem, self._user.place)

    def _misshapen(self, returned: str) -> InputError:
        forms = "(estimate, se), (estimate, lower, upper), (estimate, se, lower, upper), an estimate alone or a dict"
        problem = f"{self._user.name} must return {forms} for {', '.join(self._labels)}; it returned {returned}"
        return InputError(problem, self._user.place)


def _unpack(result: Any, labels: Sequence[str], values: np.ndarray, given: np.ndarray) -> None:
    """Fill values [part, target] and given [part, target]."""
    if result is None:
        return
    if isinstance(result, str):
        raise TypeError
    if not hasattr(result, "keys"):
        parts = (result,) if _is_an_estimate(result, len(labels)) else result
        for k, part in zip(_LAYOUTS[len(parts)], parts, strict=True):
            values[k], given[k] = _by_target(part, labels), True
    elif "estimate" in result or ("p_value" in result and "p_value" not in labels):
        for k, name in enumerate(PARTS):
            if name in result:
                values[k], given[k] = _by_target(result[name], labels), True
    else:
        for t, label in enumerate(labels):
            _unpack(result[label], [label], values[:, t : t + 1], given[:, t : t + 1])


def _is_an_estimate(result: Any, targets: int) -> bool:
    """A number, or an array or list of one for each target. A tuple always has parts."""
    if isinstance(result, tuple):
        return False
    if isinstance(result, list):
        return len(result) == targets and all(isinstance(entry, Real) for entry in result)
    return isinstance(result, Real) or getattr(result, "shape", None) in ((), (targets,))


def _by_target(part: Any, labels: Sequence[str]) -> Any:
    if isinstance(part, float) and len(labels) == 1:
        return part
    named = hasattr(part, "keys") and all(label in part for label in labels)
    return np.array([part[label] for label in labels] if named else part, float).reshape(len(labels))
