"""Random draws as nodes of the graph: of a distribution, of a category, and of a mixture."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from coverlab.data.distributions import BERNOULLI, Distribution
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import (
    NAN,
    Node,
    apply,
    constant,
    total,
    variable,
)
from coverlab.expressions.resolve import fill


@dataclass(frozen=True)
class Draw:
    distribution: Distribution
    owner: tuple[object, ...]
    """What makes this draw independent of others like it: a variable's name and a count."""
    clustered: bool = False
    """It is made once for each cluster."""

    def node(self, *parameters: Node | float) -> Node:
        return Node("draw", tuple(map(constant, parameters)), self)

    def from_noise(self, parameters: Sequence[Node]) -> Node:
        """The draw in terms of standard ones; NaN in rows whose parameters are invalid."""
        return _from_noise(self, tuple(parameters))


@lru_cache(maxsize=1024)
def _from_noise(draw: Draw, parameters: tuple[Node, ...]) -> Node:
    distribution = draw.distribution
    valid = distribution.formula(distribution.requires, parameters)
    for domain, parameter in zip(distribution.parameters.values(), parameters, strict=True):
        if parameter.random and domain.low > -math.inf:
            low, high = bounds(parameter)
            if low < domain.low or high > domain.high:
                valid = valid * fill(domain.test, a=parameter)
    first = {
        name: distribution.formula(text, parameters, owner=variable((*draw.owner, name), per_row=True))
        for name, text in distribution.drawn_first.items()
    }
    value = distribution.formula(distribution.draw, parameters, owner=variable(draw.owner, per_row=True), **first)
    return apply("where", valid, value, NAN) if valid.random else value


def categorical(weights: Sequence[Node], uniform: Node) -> Node:
    """0 with the first probability, 1 with the second, and so on."""
    return total(apply("less", edge, uniform) for edge in itertools.accumulate(weights[:-1]))


def mixture(weights: Sequence[Node], components: Sequence[Node], owner: Callable[[int], tuple[object, ...]]) -> Node:
    """A coin for each component but the last, so that each can be integrated out by itself."""
    value, rest = components[-1], weights[-1]
    for k in reversed(range(len(weights) - 1)):
        rest = rest + weights[k]
        coin = Draw(BERNOULLI, owner(k)).node(apply("where", rest, weights[k] / rest, 0))
        value = apply("where", coin, components[k], value)
    return value
