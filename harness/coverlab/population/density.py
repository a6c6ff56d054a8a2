"""The true distribution of a response given its covariates, as a quadrature rule with the density at each value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.expressions.graph import (
    ZERO,
    Node,
    apply,
    evaluate,
    fixed_columns,
    substitute,
    table,
    total,
    variable,
)
from coverlab.expressions.resolve import fill
from coverlab.population.branches import MOST_RESPONSES, Branch, Responses, branches_of, conditions, density_at
from coverlab.population.points import Points
from coverlab.population.refinement import accurate_responses


@dataclass(frozen=True)
class Rule:
    """`size` responses for each row, with their weights and the true log density at each.

    The three are columns in which entry k rows + i is response k of row i.
    """

    size: int
    discrete: bool
    y: Node
    weight: Node
    log_density: Node
    given: dict[Node, Node]
    """What each of their inputs stands for."""

    def at(self, values: Mapping[Node, np.ndarray], shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """For a rule of one row: its responses and weights [response, *shape], where what is given has these values."""
        inputs = {slot: np.expand_dims(values[node], -1) for slot, node in self.given.items()}
        y, weights = (
            np.moveaxis(np.broadcast_to(value, (*shape, self.size)), -1, 0)
            for value in evaluate([self.y, self.weight], inputs)
        )
        # A response that cannot happen gives way to one that can, since its log-likelihood may be infinite.
        possible = weights > 0
        likeliest = np.take_along_axis(y, np.argmax(np.where(possible, weights, 0), axis=0)[None], axis=0)
        likeliest = np.where(possible.any(0), likeliest, y.flat[np.argmax(possible)])
        return np.where(possible, y, likeliest), np.where(possible, weights, 0)


def rule(response: Node, covariates: Iterable[Node], process: Process, rows: int) -> Rule:
    """The response is split into the branches of a mixture, each with one draw, whose quantiles are the responses."""
    branches = branches_of(response, covariates, process)
    discrete = branches[0].discrete
    if any(branch.discrete != discrete for branch in branches):
        raise InputError("'risk' needs a response that is either continuous or a count")
    given = {variable(("given", k), per_row=True): node for k, node in enumerate(conditions(branches))}
    slots = {node: slot for slot, node in given.items()}
    if discrete:
        responses = _counts(branches, process, slots)
    else:
        responses = accurate_responses([branch.substituted(slots) for branch in branches], process, given)
    y, weight, log_density = _for_each_row([responses.y, responses.weight, responses.log_density], rows)
    return Rule(responses.size, discrete, y, weight, log_density, given)


def _for_each_row(nodes: Sequence[Node], rows: int) -> list[Node]:
    """What depends only on the rule's tables is worked out once, and repeated."""
    fixed = fixed_columns(nodes)
    repeated = [table(np.repeat(values, rows)) for values in evaluate(fixed)]
    return substitute(nodes, dict(zip(fixed, repeated, strict=True)))


def _counts(branches: list[Branch], process: Process, slots: Mapping[Node, Node]) -> Responses:
    """Every value up to the far tail; where the mean is large, an even spread of them, which sums as exactly."""
    lows, highs = zip(*map(_range_of_counts, branches), strict=True)
    low = lows[0] if len(branches) == 1 else ZERO
    high = reduce(lambda a, b: apply("max", a, b), highs)
    needed = fill("min(high - low + 1, where(low > 0, 48, inf))", low=low, high=high)
    points = Points(process, [needed], 1024)
    size = int(np.max(np.where(points.weights > 1e-9, points.values([needed])[0], 1)))
    if size > MOST_RESPONSES:
        raise InputError(f"'risk' sums over the response's values, and they spread over more than {MOST_RESPONSES:,}")
    step = fill("where(low > 0, floor((high - low) / size) + 1, 1)", low=low, high=high, size=size)
    y = low + step * table(np.arange(size))
    mass = total(b.probability * (density_at(b, y) if b.draw else apply("equal", y, b.value)) for b in branches)
    return Responses(size, *substitute([y, mass * step, apply("log", mass)], slots))


def _range_of_counts(branch: Branch) -> tuple[Node, Node]:
    """The lowest and highest that have any probability to speak of."""
    value = branch.value
    if value.op == "constant" and value.value in range(MOST_RESPONSES):
        return value, value
    if value is not branch.draw:
        raise InputError(
            "'risk' needs a response that is still random given the predictors (none may depend on it), "
            "and a count to be a draw itself or a mixture of draws and whole numbers"
        )
    law, args = value.value.distribution, value.args
    moments = {"m": law.formula(law.mean, args), "v": law.formula(law.variance, args)}
    low = fill("floor(max(0, m - 8 * sqrt(v)))", **moments)
    high = fill("floor(m + 7 * sqrt(v) + 8 + 25 * max(0, v / (m + 1e-300) - 1))", **moments)
    return low, apply("min", law.support(*args)[1], high)
