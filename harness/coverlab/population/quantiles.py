"""A variable's quantiles, Q(p) = the least y with F(y) >= p: from its formula, or from weighted points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, evaluate
from coverlab.expressions.operations import OPERATIONS
from coverlab.population.scores import mean_and_error


class Quantiles(NamedTuple):
    """Each [probability]."""

    values: np.ndarray
    errors: np.ndarray

    @staticmethod
    def exactly(values: np.ndarray) -> "Quantiles":
        return Quantiles(values, np.zeros(len(values)))


def quantiles_by_formula(x: Node, probabilities: np.ndarray) -> Quantiles | None:
    """None unless x is h(draw) for a continuous, monotone h. Then Q(p) is h at the draw's Q(p), or at its Q(1 - p)."""
    draw, rises = x, True
    while draw.op != "draw":
        varying = [arg for arg in draw.args if arg.op != "constant"]
        if len(varying) != 1 or (step_rises := _rises(draw, varying[0])) is None:
            return None
        draw, rises = varying[0], rises == step_rises
    law = draw.value.distribution
    if any(arg.op != "constant" for arg in draw.args) or (law.discrete and not rises):
        return None
    tails = (probabilities, 1 - probabilities) if rises else (1 - probabilities, probabilities)
    with np.errstate(all="ignore"):
        return Quantiles.exactly(evaluate([x], {draw: law.inverse(*tails, *evaluate(draw.args))})[0])


def _rises(node: Node, argument: Node) -> bool | None:
    """With its one argument that is not a number. None if it does not go one way, or jumps."""
    first = node.args[0]
    if node.op in ("negative", "subtract"):
        return node.op == "subtract" and first is argument
    if node.op == "multiply" or (node.op == "divide" and first is argument):
        return node.other_arg(argument).value > 0
    if node.op in OPERATIONS and OPERATIONS[node.op].increasing and not OPERATIONS[node.op].jump:
        ends = evaluate([node], {argument: np.array(bounds(argument))})[0]
        return None if np.isnan(ends).any() else True
    return None


class _Empirical:
    """The distribution of one scrambling's weighted points."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(values)
        up_to = weights[order].cumsum()
        self._values, self._up_to = values[order], up_to / up_to[-1]

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        return self._values[np.searchsorted(self._up_to, probabilities).clip(max=len(self._values) - 1)]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.append(0, self._up_to)[np.searchsorted(self._values, y, "right")]


def quantiles_of_points(values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray) -> Quantiles:
    """The mean of the scramblings' own quantiles, for values and weights [point, scrambling].

    Where F is p over a gap, chance would put those on either side of it. The gap's lower end is taken.
    """
    if np.isnan(values).any():
        return Quantiles(np.full(len(probabilities), np.nan), np.full(len(probabilities), np.nan))
    scramblings = list(map(_Empirical, values.T, weights.T))
    p = probabilities * (1 - 1e-12)  # so that rounding in F cannot carry a quantile past a value at which F is p
    by_scrambling = _quantiles_of_each(scramblings, p)
    quantiles, errors = mean_and_error(by_scrambling)

    def typical(levels: np.ndarray) -> np.ndarray:
        return np.median(_quantiles_of_each(scramblings, levels), axis=1)

    # In a gap, Q leaps between p less and p plus the points' error in F, and hardly moves just below that.
    f_error = 4 * np.std([one.cdf(by_scrambling.min(1)) for one in scramblings], axis=0)
    lower_end = typical(p - f_error)
    leap = typical(p + f_error) - lower_end
    rise_below = lower_end - typical(p - 2 * f_error)
    rise_over_many_points = lower_end - typical(0.999 * probabilities - f_error)
    in_gap = (leap > 20 * rise_below) & (leap > rise_over_many_points)
    return Quantiles(np.where(in_gap, lower_end, quantiles), np.where(in_gap, rise_below, errors))


def _quantiles_of_each(scramblings: Sequence[_Empirical], probabilities: np.ndarray) -> np.ndarray:
    """[probability, scrambling]."""
    return np.transpose([one.quantiles(probabilities) for one in scramblings])
