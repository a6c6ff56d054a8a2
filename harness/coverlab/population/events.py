"""The events on which expressions turn: comparisons, coins, the two sides of a min or max, and several at once."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from coverlab.data.distributions import BERNOULLI
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ONE, ZERO, Node, apply, total, walk
from coverlab.expressions.operations import COMPARING
from coverlab.population.solving import affine

_CHANCES = ("cdf", "pnorm", "expit", "t_cdf", "log_f_cdf")


class Event(NamedTuple):
    happens: Node
    """1 or 0; or its probability, if a draw has been integrated out of it."""
    gap: Node
    """The nearer this is to 0, the nearer the event is to going the other way."""
    if_it_does: Mapping[Node, Node]
    """What some nodes are when it happens."""
    if_not: Mapping[Node, Node]


def events_in(nodes: Sequence[Node]) -> list[Event]:
    """Those that are random, and that the bounds of their expressions allow to go either way."""
    parts = [
        node for node in walk(nodes, lambda node: not node.random or node.op == "seam") if node.random and node.per_row
    ]
    indicators: set[Node] = set()
    factors: dict[Node, tuple[Node, ...]] = {}
    """Of each product, those that are indicators."""
    events = []
    for node in parts:
        if node.op == "multiply":
            of_args = [(arg,) if arg in indicators else factors.get(arg, ()) for arg in node.args]
            factors[node] = tuple(dict.fromkeys(of_args[0] + of_args[1]))
        if _is_indicator(node, indicators):
            indicators.add(node)
            events.append(Event(node, _gap(node), {node: ONE}, {node: ZERO}))
        elif node.op in _CHANCES or (node.op == "exp" and bounds(node)[1] <= 1):
            events.append(Event(node, node - 0.5, {node: ONE}, {node: ZERO}))
        elif node.op in ("min", "max"):
            a, b = node.args
            if_less, otherwise = (a, b) if node.op == "min" else (b, a)
            events.append(Event(apply("less", a, b), b - a, {node: if_less}, {node: otherwise}))
        elif len(all_of := factors.get(node, ())) > 1:
            missing = len(all_of) - total(all_of)
            events.append(Event(math.prod(all_of, start=ONE), missing, dict.fromkeys(all_of, ONE), {all_of[0]: ZERO}))
    return list(filter(_can_go_either_way, events))


def _is_indicator(node: Node, indicators: set[Node]) -> bool:
    """Whether it is 0 or 1, given the `indicators` among its arguments."""
    if node.op in ("multiply", "min", "max", "per_cluster"):
        return indicators.issuperset(node.args)
    if node.op == "subtract":
        return node.args[0] is ONE and node.args[1] in indicators
    return node.op in COMPARING or (node.op == "draw" and node.value.distribution is BERNOULLI)


def _gap(indicator: Node) -> Node:
    if indicator.op in COMPARING:
        return indicator.args[1] - indicator.args[0]
    return indicator - 0.5


def _can_go_either_way(event: Event) -> bool:
    low, high = bounds(event.gap)
    if event.happens.op == "equal":
        continuous = [node for node in walk([event.gap]) if node.op == "draw" and not node.value.distribution.discrete]
        return low <= 0 <= high and not any(affine(event.gap, draw) for draw in continuous)
    if event.happens.op == "less_equal":
        return low < 0 <= high
    return low <= 0 < high
