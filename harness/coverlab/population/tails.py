"""Probabilities near 0 that 1 - p would lose, since a float near 1 has no digits below 1e-16."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from coverlab.data.distributions import Distribution
from coverlab.expressions.bounds import bounds
from coverlab.expressions.calculus import complement
from coverlab.expressions.graph import Node, apply, evaluate, variable


def upper_tail(law: Distribution, y: ArrayLike, *parameters: ArrayLike) -> np.ndarray:
    """P(Y > y)."""
    names = map(variable, ["y", *law.parameters])
    return evaluate([_upper_tail_formula(law)], dict(zip(names, [y, *parameters], strict=True)))[0]


@cache
def _upper_tail_formula(law: Distribution) -> Node:
    parameters = [variable(name) for name in law.parameters]
    return opposite_chance(law.formula(law.distribution_function, parameters, y=variable("y")))


@dataclass(frozen=True)
class Reflected:
    """The distribution of -Y, for a continuous Y. A `cdf` node of it is an upper tail of Y."""

    law: Distribution

    def cdf(self, y: ArrayLike, *parameters: ArrayLike) -> np.ndarray:
        return upper_tail(self.law, np.negative(y), *parameters)


def opposite_chance(p: Node) -> Node:
    """1 - p, as `complement` gives it for a distribution function, and for the other usual forms of a probability."""
    match p.op, p.args:
        case "exp", (a,):
            return -apply("expm1", a)
        case "divide", (a, total) if total.op == "add" and a in total.args:
            return total.other_arg(a) / total
        case "multiply", (a, b) if all(low >= 0 and high <= 1 for low, high in map(bounds, p.args)):
            return opposite_chance(a) + a * opposite_chance(b)
        case "where", (condition, then, otherwise):
            return apply("where", condition, opposite_chance(then), opposite_chance(otherwise))
        case "cdf", (y, *parameters):
            other_way = p.value.law if isinstance(p.value, Reflected) else Reflected(p.value)
            return Node("cdf", (-y, *parameters), other_way)
    return complement(p)
