"""The true distribution of a response given its covariates, as a quadrature rule with the density at each value."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from coverlab.data.distributions import BERNOULLI, NORMAL
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import (
    ONE,
    ZERO,
    Node,
    apply,
    evaluate,
    rewrite,
    substitute,
    table,
    total,
    variable,
    walk,
)
from coverlab.expressions.resolve import fill
from coverlab.population.conditional import as_bernoulli, own_draws
from coverlab.population.points import Points
from coverlab.population.solving import affine, is_monotone, solutions
from coverlab.population.tails import Reflected, opposite_chance

_MOST_RESPONSES = 1024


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


class _Responses(NamedTuple):
    """As in a `Rule`, but in terms of the process's variables."""

    size: int
    y: Node
    weight: Node
    log_density: Node


@dataclass(frozen=True)
class _Branch:
    """With this probability, the response is `value`, in which at most one draw is left."""

    probability: Node
    value: Node
    draw: Node | None

    @property
    def discrete(self) -> bool:
        return self.draw is None or self.draw.value.distribution.discrete


def rule(response: Node, covariates: Iterable[Node], process: Process, rows: int) -> Rule:
    """The response is split into the branches of a mixture, each with one draw, whose quantiles are the responses."""
    branches = _branches(ONE, *as_bernoulli(response, _noise_of(response, covariates, process)))
    branches = [replace(branch, probability=_by_kernel(branch.probability)) for branch in branches]
    discrete = branches[0].discrete
    if any(branch.discrete != discrete for branch in branches):
        raise InputError("'risk' needs a response that is either continuous or a count")
    responses = _counts(branches, process, rows) if discrete else _continuous(branches, rows)
    given = {variable(("given", k), per_row=True): node for k, node in enumerate(_conditions(branches))}
    slots = {node: slot for slot, node in given.items()}
    y, weight, log_density = substitute([responses.y, responses.weight, responses.log_density], slots)
    return Rule(responses.size, discrete, y, weight, log_density, given)


def _noise_of(response: Node, covariates: Iterable[Node], process: Process) -> set[Node]:
    """The draws to integrate over: those in the response's definition, or if it has none, in its last variable."""
    draws = own_draws(response, covariates)
    named = [node for node in process.variables.values() if response not in walk([node]) and draws & set(walk([node]))]
    while named and not draws - set(walk(named)):
        named.pop()
    return draws - set(walk(named))


def _conditions(branches: Sequence[_Branch]) -> list[Node]:
    """The largest parts of the branches that do not depend on their draws. The distribution is conditional on these."""
    roots = [part for branch in branches for part in (branch.probability, branch.value)]
    changing = {branch.draw for branch in branches}
    for node in walk(roots):
        if changing.intersection(node.args):
            changing.add(node)
    parts = walk(roots, lambda node: node not in changing)
    return [node for node in parts if node not in changing and node.op != "constant"]


def _by_kernel(root: Node) -> Node:
    """With each distribution function written as its formula."""

    def formula(node: Node) -> Node:
        if node.op != "cdf":
            return node
        if isinstance(node.value, Reflected):
            return 1 - formula(opposite_chance(node))
        distribution, (y, *parameters) = node.value, node.args
        return distribution.formula(distribution.distribution_function, parameters, y=y)

    return rewrite([root], formula)[0]


def _branches(probability: Node, value: Node, noise: set[Node]) -> list[_Branch]:
    """Split on each Bernoulli draw of the noise in turn."""
    owners = {draw.value.owner for draw in noise}
    draws = [node for node in walk([value]) if node.op == "draw" and node.value.owner in owners]
    if coin := next((draw for draw in draws if draw.value.distribution is BERNOULLI), None):
        (chance,) = coin.args
        heads = _branches(probability * chance, substitute([value], {coin: ONE})[0], noise)
        tails = _branches(probability * (1 - chance), substitute([value], {coin: ZERO})[0], noise)
        return heads + tails
    if len(draws) > 1 or any(node.op == "draw" and node.value.owner in owners for node in walk([probability])):
        raise InputError(
            "'risk' needs the response's density: write it with one draw or a mixture, "
            "and name other noise as a variable"
        )
    return [_Branch(probability, value, draws[0] if draws else None)]


def _density_at(branch: _Branch, x: Node) -> Node:
    """Of its draw; 0 outside the support."""
    assert branch.draw
    law, args = branch.draw.value.distribution, branch.draw.args
    low, high = law.support(*args)
    inside = fill("(low <= x) * (x <= high)", low=low, high=high, x=x)
    return apply("where", inside, apply("exp", law.formula(law.logpdf, args, y=x)), 0)


def _counts(branches: list[_Branch], process: Process, rows: int) -> _Responses:
    """Every value up to the far tail; where the mean is large, an even spread of them, which sums as exactly."""
    lows, highs = zip(*map(_range_of_counts, branches), strict=True)
    low = lows[0] if len(branches) == 1 else ZERO
    high = reduce(lambda a, b: apply("max", a, b), highs)
    needed = fill("min(high - low + 1, where(low > 0, 48, inf))", low=low, high=high)
    points = Points(process, [needed], 1024)
    size = int(np.max(np.where(points.weights > 1e-9, points.values([needed])[0], 1)))
    if size > _MOST_RESPONSES:
        raise InputError(f"'risk' sums over the response's values, and they spread over more than {_MOST_RESPONSES:,}")
    step = fill("where(low > 0, floor((high - low) / size) + 1, 1)", low=low, high=high, size=size)
    y = low + step * table(np.repeat(np.arange(size), rows))
    mass = total(b.probability * (_density_at(b, y) if b.draw else apply("equal", y, b.value)) for b in branches)
    return _Responses(size, y, mass * step, apply("log", mass))


def _range_of_counts(branch: _Branch) -> tuple[Node, Node]:
    """The lowest and highest that have any probability to speak of."""
    value = branch.value
    if value.op == "constant" and value.value in range(_MOST_RESPONSES):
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


def _normal_scores(normal: bool) -> tuple[np.ndarray, np.ndarray]:
    """With their weights: Gauss-Hermite for a `normal` draw.

    Other shapes may have a kink at the median or long tails, so each half has its own Gauss-Legendre rule.
    """
    if normal:
        z, w = special.roots_hermitenorm(16)
    else:
        t, w = special.roots_legendre(22)
        z, w = np.outer([-4.1, 4.1], t + 1).ravel(), np.tile(w, 2)
        w = w * np.exp(-z * z / 2)
    return z, w / w.sum()


def _continuous(branches: list[_Branch], rows: int) -> _Responses:
    """Each branch has some of the responses: its value at the quantiles of its draw."""
    draws = [branch.draw for branch in branches if branch.draw]
    in_mixture = len(draws) > 1
    scores, weights = zip(*(_normal_scores(draw.value.distribution is NORMAL) for draw in draws), strict=True)
    branch_of = np.repeat(np.arange(len(draws)), [len(z) for z in scores])
    z = np.concatenate(scores)
    y, probability = ZERO, ZERO
    for j, (branch, draw) in enumerate(zip(branches, draws, strict=True)):
        if not is_monotone(branch.value, draw):
            raise InputError("'risk' needs the response to rise or fall steadily with its draw")
        quantile = _quantiles(draw, z, rows)
        value, slope = substitute([branch.value, derivative(branch.value, draw)], {draw: quantile})
        here = table(np.repeat(branch_of == j, rows)) if in_mixture else ONE
        y = apply("where", here, value, y)
        probability = apply("where", here, branch.probability, probability)
    if in_mixture:
        log_density = apply("log", total(_part_of_mixture(branch, y) for branch in branches))
    else:  # by a change of variable
        law = draw.value.distribution
        log_density = law.formula(law.logpdf, draw.args, y=quantile) - apply("log", apply("abs", slope))
    return _Responses(len(z), y, probability * table(np.repeat(np.concatenate(weights), rows)), log_density)


def _quantiles(draw: Node, z: np.ndarray, rows: int) -> Node:
    """At each score in each row. The standard quantiles are a table, which the row's parameters move and stretch."""
    law, shapes = draw.value.distribution, []
    for name, parameter in zip(law.parameters, draw.args, strict=True):
        if name not in law.defaults and parameter.op != "constant":
            raise InputError(
                f"'risk' needs the shape of the response's {law.name} distribution to be the same in every row"
            )
        shapes.append(law.defaults.get(name, parameter.value))
    standard = law.inverse(special.ndtr(z), special.ndtr(-z), *shapes)
    return law.formula(law.from_standard, draw.args, q=table(np.repeat(standard, rows)))


def _part_of_mixture(branch: _Branch, y: Node) -> Node:
    """Its probability times its density at y: f(x) / |h'(x)|, where its value is h(draw) and h(x) = y."""
    value, draw = branch.value, branch.draw
    assert draw
    at_y = solutions(value, draw, y)
    if not at_y:
        raise InputError("'risk' needs each part of a mixture to be a function of its draw that can be inverted")
    slopes = [substitute([derivative(value, draw)], {draw: x})[0] for x in at_y]
    part = total(
        branch.probability * _density_at(branch, x) / apply("abs", h) for x, h in zip(at_y, slopes, strict=True)
    )
    if affine(value, draw):
        return part
    reached = substitute([value], {draw: at_y[-1]})[0]  # if y is out of its range, this is the nearest end
    return fill("where(abs(a - y) <= 1e-9 * (abs(y) + 1e-6), part, 0)", a=reached, y=y, part=part)
