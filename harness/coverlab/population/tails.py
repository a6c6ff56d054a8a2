"""Forms of expressions that keep their digits far out in a tail.

Most are for probabilities near 0 that 1 - p would lose, since a float near 1 has no digits below 1e-16.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from coverlab.data.distributions import DISTRIBUTIONS, NORMAL, Distribution
from coverlab.expressions.bounds import bounds
from coverlab.expressions.calculus import complement
from coverlab.expressions.graph import ONE, ZERO, Node, apply, evaluate, rewrite, substitute, variable, walk

_STEEP_AT_ZERO = ("power", "sqrt", "log", "log2", "log10", "where", "log_f_quantile", "inverse_gaussian_quantile")
"""Beside a division. `where` is among them since a symmetric distribution's quantile picks its smaller tail."""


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


def with_exact_upper_tails(nodes: Sequence[Node]) -> list[Node]:
    """The same distribution, written so that an inverse transform can be followed beyond a normal score of 8.

    There a probability p rounds to 1, and a quantile such as (1 - p)^(-1 / a), or that of a count, becomes infinite.
    So a uniform draw is written as pnorm(z), and 1 - p as the upper tail of p.
    """
    steep = {
        arg
        for node in walk(nodes, lambda node: not node.random)
        for arg in (node.args if node.op in _STEEP_AT_ZERO else node.args[1:] if node.op == "divide" else ())
    }
    chances = [node.args[1] for node in steep if node.op == "subtract" and node.args[0] is ONE]
    by_score = {
        u: apply("pnorm", replace(u.value, distribution=NORMAL).node(0, 1))
        for u in chances
        if u.op == "draw" and u.value.distribution is DISTRIBUTIONS["uniform"] and u.args == (ZERO, ONE)
    }
    nodes = substitute(nodes, by_score)
    chances = substitute(chances, by_score)

    def exact(node: Node) -> Node:
        match node.op, node.args:
            case "subtract", (one, p) if one is ONE and p in chances:
                return complement(p)
            case "equal", (p, one) if one is ONE and p.op == "pnorm":
                return apply("equal", complement(p), 0)
        return node

    return rewrite(nodes, exact, lambda node: not node.random)


def without_log_exp(root: Node) -> Node:
    """With a for log(exp(a)), which overflows far out in a long tail. Its draws stay as they are."""

    def cancelled(node: Node) -> Node:
        return node.args[0].args[0] if node.op == "log" and node.args[0].op == "exp" else node

    return rewrite([root], cancelled, lambda node: node.op == "draw" or not node.random)[0]
