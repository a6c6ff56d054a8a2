"""What both searches start with: two values of the unknown that lie on either side of the root."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import NamedTuple

from coverlab.errors import InputError
from coverlab.experiment.solving import Between, Unknown, multiple

_RETREATS = 12
"""Halvings of the way between a value that can be tried and one that cannot."""


class NoValueError(InputError):
    """`so_that` cannot be evaluated at this value of the unknown."""


class Sighting(NamedTuple):
    x: float
    side: int
    """-1 or 1 where the left of `so_that` is below or above its right, and 0 where they cannot be told apart."""
    words: str
    """What was seen, for messages."""


def nearest(x: float, between: Between) -> float:
    """Of the values that the unknown may take."""
    x = min(max(x, between.low), between.high)
    return multiple(round(x / between.step), between.step) if between.step else float(f"{x:.15g}")


def rounded(x: float, error: float) -> float:
    """Without the digits that its error makes meaningless, or that another machine might not repeat."""
    return round(x, 1 - math.floor(math.log10(error))) + 0.0


def bracket(
    unknown: Unknown, between: Between, rungs: Iterable[float], look: Callable[[float], Sighting]
) -> tuple[Sighting, Sighting]:
    """The first two neighbours whose sides differ, in order. Later `rungs` are not looked at.

    Where some have no value, as when an end overflows, it looks between those and their neighbours.
    """
    seen: dict[float, Sighting] = {}
    problems: dict[float, NoValueError] = {}

    def add(x: float) -> tuple[Sighting, Sighting] | None:
        try:
            seen[x] = look(x)
        except NoValueError as error:
            problems[x] = error
        in_order = sorted(seen.values())
        return next(((a, b) for a, b in pairwise(in_order) if a.side != b.side), None)

    for x in rungs:
        if pair := add(x):
            return pair
    for retreat in range(_RETREATS):
        tried = sorted([*seen, *problems])
        gaps = [(a, b) for a, b in pairwise(tried) if (a in seen) != (b in seen)]
        if not seen and retreat < 3:
            gaps = list(pairwise(tried))
        for a, b in gaps:
            if (x := nearest(a / 2 + b / 2, between)) not in (a, b) and (pair := add(x)):
                return pair
    raise _no_root(unknown, between, sorted(seen.values()), problems)


def _no_root(
    unknown: Unknown, between: Between, seen: list[Sighting], problems: dict[float, NoValueError]
) -> InputError:
    name = unknown.name
    if not seen:
        x = sorted(problems)[len(problems) // 2]
        message = f"{problems[x].message} (at {name} = {x:.10g}, and no other value that was tried will do)"
        return InputError(message, problems[x].place or unknown.so_that.place)
    ends = [f"at {name} = {one.x:.10g}, {one.words}" for one in dict.fromkeys([seen[0], seen[-1]])]
    ends += [f"at {name} = {x:.10g}, {problems[x].message}" for x in (between.low, between.high) if x in problems]
    if not seen[0].side:
        ends.append("the two sides cannot be told apart at either")
    return no_root(unknown, between, "; ".join(ends))


def no_root(unknown: Unknown, between: Between, reason: str) -> InputError:
    where = f"'{unknown.name}' between {between.low:.10g} and {between.high:.10g}"
    return unknown.so_that.error(f"no {where} was found so that {unknown.so_that.text()}: {reason}")


def jump(unknown: Unknown, between: Between, below: Sighting, above: Sighting) -> InputError:
    reason = f"there is a jump at {unknown.name} = {above.x:.6g}. Before it, {below.words}; after it, {above.words}"
    return no_root(unknown, between, f"{reason}. With a 'step', the first multiple past a jump is taken")
