"""Solves an equation between population values, each of which is computed as a `truth` is."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import NamedTuple

import scipy  # it loads `optimize` on first use, which most runs are spared

from coverlab.data.scope import DataScope
from coverlab.errors import InputError
from coverlab.experiment import process as processes
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Field
from coverlab.experiment.grid import Scenario, Solution
from coverlab.experiment.models import ModelReader
from coverlab.experiment.solving import Between, Unknown
from coverlab.experiment.truths import TruthReader
from coverlab.solving.brackets import NoValueError, Sighting, bracket, jump, nearest, rounded
from coverlab.truth.computed import computed
from coverlab.truth.estimand import LimitOf, Supplied
from coverlab.truth.theory import NoTruthError

_DIGITS = 1e-9
"""The relative accuracy of a root where the population values are exact."""
_AT_ZERO = 1e-24
"""Its accuracy at 0, as a share of the bracket."""


class Value(NamedTuple):
    value: float
    error: float = 0.0
    scale: float = 0.0
    """Of one row's influence on it."""


class Sides(NamedTuple):
    left: Value
    right: Value

    @property
    def gap(self) -> float:
        return self.left.value - self.right.value

    @property
    def error(self) -> float:
        return math.hypot(self.left.error, self.right.error)

    @property
    def size(self) -> float:
        return max(abs(self.left.value), abs(self.right.value), self.left.scale, self.right.scale)


def sides(experiment: Experiment, scenario: Scenario, unknown: Unknown) -> Sides:
    keys = experiment.keys
    try:
        process, outer = processes.build(experiment, scenario)
        assert isinstance(outer.outer, DataScope)
        models = ModelReader(process, outer, scenario, keys.get("family"))
        reader = TruthReader(outer.outer, models, [unknown.name], None, keys.get("steps"), experiment.seed)
        sources = [reader.truths(side)[unknown.name] for side in unknown.sides]
    except InputError as error:  # such as a standard deviation that is negative here
        raise NoValueError(error.message, error.place) from None

    def value_of(side: Field, source: object) -> Value:
        if isinstance(source, Supplied):
            return Value(source.value)
        if not (isinstance(source, LimitOf) and source.estimator):
            raise side.error(f"'so_that' needs population values, such as mean(y), and '{side.text()}' is not one")
        theory = computed(source.estimator, process, True, experiment.shared)
        if isinstance(theory, NoTruthError):
            raise NoValueError(theory.message)
        if not math.isfinite(theory.truth[0]):
            raise NoValueError(f"the population value of {side.text()} {theory.why_not}")
        return Value(float(theory.truth[0]), float(theory.error[0]), float(theory.scale[0]))

    return Sides(*map(value_of, unknown.sides, sources))


def solve(unknown: Unknown, between: Between, sides_at: Callable[[float], Sides]) -> Solution:
    """Brent's method, which stops as soon as the sides agree within their error."""
    seen: dict[float, Sides] = {}

    @cache
    def look(x: float) -> Sighting:
        seen[x] = at_x = sides_at(x)
        values = {
            side.text(): one.value for side, one in zip(unknown.sides, at_x, strict=True) if side.decimal() is None
        }
        words = " and ".join(f"{text} is {value:.6g}" for text, value in values.items())
        agree = abs(at_x.gap) <= at_x.error + 1e-14 * at_x.size
        return Sighting(x, 0 if agree else int(math.copysign(1, at_x.gap)), words)

    def at(u: float) -> float:
        return ends.get(u, nearest(math.exp(u) if in_logs else u, between))

    def gap(u: float) -> float:
        """An end's may be astronomical, which would spoil the interpolation."""
        sighting = look(at(u))
        return math.asinh(seen[sighting.x].gap) if sighting.side else 0.0

    first, last = bracket(unknown, between, [between.low, between.high], look)
    in_logs = 0 < 100 * first.x < last.x and not between.step
    ends = {math.log(end.x) if in_logs else end.x: end.x for end in (first, last)}
    at_zero = 0.0 if in_logs else _AT_ZERO * (last.x - first.x)
    try:
        root = at(
            scipy.optimize.brentq(gap, *ends, xtol=between.step / 4 or at_zero or _DIGITS, rtol=_DIGITS, maxiter=500)
        )
    except NoValueError as problem:
        raise unknown.so_that.error(f"on the way to a root of {unknown.so_that.text()}, {problem.message}") from None
    sightings = [look(x) for x in sorted(seen) if first.x <= x <= last.x]
    after = next(one for one in sightings if one.side != first.side) if first.side else first
    slope = _slope(seen, root)
    if between.step:
        return Solution(after.x, seen[root].error / slope)
    if abs(seen[root].gap) > 6 * seen[root].error + 1e-6 * max(seen[root].size, slope * abs(root)):
        raise jump(unknown, between, sightings[sightings.index(after) - 1], after)
    error = max(seen[root].error, abs(seen[root].gap)) / slope
    return Solution(rounded(root, max(error, 10 * _DIGITS * abs(root), 1000 * at_zero)), error)


def _slope(seen: Mapping[float, Sides], root: float) -> float:
    """Its size, from the nearest value that is clear of the errors and of the root finder's last steps."""
    at_root = seen[root]

    def is_clear(x: float) -> bool:
        rise = abs(seen[x].gap - at_root.gap)
        return rise > 20 * (seen[x].error + at_root.error) and abs(x - root) > 1e-3 * abs(root)

    others = [x for x in seen if seen[x].gap != at_root.gap]
    x = min(others, key=lambda x: (not is_clear(x), abs(x - root) if is_clear(x) else -abs(x - root)))
    return abs((seen[x].gap - at_root.gap) / (x - root))


def depends_on(name: str, experiment: Experiment, here: Scenario, there: Scenario, unknown: Unknown) -> bool:
    """Whether the equation differs between two values of another name. Fixed rows may move it by about 1 / n."""
    first, second = (sides(experiment, scenario, unknown) for scenario in (here, there))
    slack = 2 / min(experiment.rows(here), experiment.rows(there)) if name == "n" else _DIGITS
    return abs(first.gap - second.gap) > 6 * (first.error + second.error) + slack * first.size
