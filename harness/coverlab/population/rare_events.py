"""Events that points have missed or measured poorly, with what the population would look like if they happened."""

from typing import NamedTuple

import numpy as np

from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import apply, constant, walk
from coverlab.population.cells import LEAST_LISTED
from coverlab.population.events import Event, events_in
from coverlab.population.points import Points

NEAREST = 8
"""How many points stand for a rare event."""
_AGREEMENT = 4  # the largest ratio between the scramblings' probabilities, for an event that is measured
_UNDERESTIMATE = 100  # how far too low the probability may be, for one that is not


class RareEvent(NamedTuple):
    chance: float
    """At most about its probability."""
    before: list[np.ndarray]
    """The points' nodes [point], at the points that come nearest to the event."""
    after: list[np.ndarray]
    """The same if the event happened there."""


@np.errstate(all="ignore")
def rare_events(points: Points, rarer_than: float = 0.0) -> list[RareEvent]:
    """Those whose probability the scramblings disagree on or find to be 0; and any that are `rarer_than` this."""
    events, weights, rare = [*events_in(points.nodes), *_further_steps(points)], points.weights, []
    for event, happens in zip(events, points.values([event.happens for event in events]), strict=True):
        for outcome in (0, 1):
            chances = np.nansum(weights * (happens if outcome else 1 - happens), axis=0)
            if chances.max() < _AGREEMENT * chances.min():
                if chances.mean() < rarer_than:
                    rare.append(_nearly(points, event, outcome)._replace(chance=chances.mean()))
            elif chances.max() < 0.5:
                missed = _nearly(points, event, outcome)
                rare.append(missed._replace(chance=missed.chance + _UNDERESTIMATE * chances.mean()))
    return rare


def _further_steps(points: Points) -> list[Event]:
    """That a staircase such as floor(x + z) goes one step higher, or lower, than it does at any of the points."""
    parts = walk(points.nodes, lambda node: not node.random)
    staircases = [node for node in parts if node.op in ("floor", "ceil", "round") and node.random and node.per_row]
    events = []
    for node, values in zip(staircases, points.values(staircases), strict=True):
        met, (low, high) = values[np.isfinite(values)], bounds(node)
        for step in (met.min() - 1, met.max() + 1) if met.size else ():
            if low <= step <= high:
                events.append(Event(apply("equal", node, step), node.args[0] - step, {node: constant(step)}, {}))
    return events


def _nearly(points: Points, event: Event, outcome: int) -> RareEvent:
    """From the first scrambling. An outcome that lies beyond its nearest points is no likelier than they are."""
    shape, weights = points.weights.shape, points.weights[:, 0]
    happens, gap = (np.broadcast_to(value, shape)[:, 0] for value in points.values([event.happens, event.gap]))
    is_candidate = (abs(happens - outcome) > 0.5) & (weights > 0)
    distance = np.where(is_candidate, abs(gap) * (1 - 1e-9 * weights / weights.max()), np.inf)  # ties go to the heavier
    count = np.clip(is_candidate.sum(), 1, NEAREST)
    chosen = np.resize(np.argpartition(distance, count - 1)[:count], NEAREST)

    nearest, changes = points.subset(chosen), event.if_it_does if outcome else event.if_not
    changed = dict(zip(changes, nearest.values(list(changes.values())), strict=True))
    before, after = (
        [np.broadcast_to(value, nearest.weights.shape)[:, 0] for value in nearest.values(points.nodes, given)]
        for given in ({}, changed)
    )
    # An outcome that gives no number, such as an invalid parameter, fails its replicate and has no part in a truth.
    is_number = np.isfinite([*before, *after]).all(0)
    before = [np.nan_to_num(value, posinf=0, neginf=0) for value in before]
    after = [np.where(is_number, new, old) for old, new in zip(before, after, strict=True)]
    return RareEvent(LEAST_LISTED if points.exact else weights[np.unique(chosen)].sum(), before, after)
