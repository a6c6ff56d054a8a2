"""Probabilities near 0 that 1 - p would lose, since a float near 1 has no digits below 1e-16."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from coverlab.data.distributions import BERNOULLI, Distribution
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ONE, Node, apply
from coverlab.population.scores import quantile_at_score

_FEW_DIGITS = 1e-8  # below this, 1 - F(y) has fewer than eight
_SCORES = (5.0, 38.0)  # those of all the tails between that and the smallest float
_HALVINGS = 40


@np.errstate(all="ignore")
def upper_tail(law: Distribution, y: ArrayLike, *parameters: ArrayLike) -> np.ndarray:
    """P(Y > y). Far out it is Phi(-z), for the normal score z whose quantile is y. Other counts than 0/1 have 1 - F."""
    tail = np.array(1 - law.cdf(y, *parameters), float)
    if law is BERNOULLI:
        return np.where(np.floor(y) == 0, parameters[0], tail)
    far = tail < _FEW_DIGITS
    if law.discrete or not far.any():
        return tail
    edge, *given = (np.broadcast_to(a, tail.shape)[far] if np.ndim(a) else np.asarray(a) for a in (y, *parameters))
    z, step = np.full(far.sum(), _SCORES[0]), _SCORES[1] - _SCORES[0]
    for _ in range(_HALVINGS):
        step /= 2
        z += step * (quantile_at_score(law, z + step, given) <= edge)
    tail[far] = np.where(z < _SCORES[1] - 1, special.ndtr(-z), 0)
    return tail


@dataclass(frozen=True)
class Reflected:
    """The distribution of -Y, for a continuous Y. A `cdf` node of it is an upper tail of Y."""

    law: Distribution

    def cdf(self, y: ArrayLike, *parameters: ArrayLike) -> np.ndarray:
        return upper_tail(self.law, np.negative(y), *parameters)


def complement(p: Node) -> Node:
    """1 - p, without the subtraction if the probability has one of the usual forms."""
    if not p.args:
        return 1 - p
    first, last = p.args[0], p.args[-1]
    match p.op:
        case "subtract" if first is ONE:
            return last
        case "expit" | "pnorm":
            return apply(p.op, -first)
        case "negative" if first.op == "expm1":
            return apply("exp", *first.args)
        case "exp":
            return -apply("expm1", first)
        case "divide" if last.op == "add" and first in last.args:  # a / (a + b)
            return last.other_arg(first) / last
        case "multiply" if all(low >= 0 and high <= 1 for low, high in map(bounds, p.args)):
            return complement(first) + first * complement(last)
        case "where":
            return apply("where", first, complement(p.args[1]), complement(last))
        case "cdf":
            other_way = p.value.law if isinstance(p.value, Reflected) else Reflected(p.value)
            return Node("cdf", (-first, *p.args[1:]), other_way)
    return 1 - p
