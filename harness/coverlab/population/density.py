"""The true distribution of a response given its covariates, as a quadrature rule with the density at each node."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import special

from coverlab.data.distributions import BERNOULLI, DISTRIBUTIONS, NORMAL
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.expressions.bounds import bounds
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, ZERO, Node, apply, rewrite, substitute, table, total, variable, walk
from coverlab.expressions.resolve import fill
from coverlab.population.conditional import affine, as_bernoulli, own_draws
from coverlab.population.points import Points

_MOST_NODES = 1024


@dataclass(frozen=True)
class Rule:
    """Nodes of `size` times `rows` entries: k rows + i is node k of row i. `given` says what their inputs stand for."""

    size: int
    discrete: bool
    y: Node
    weight: Node
    log_density: Node
    given: dict[Node, Node]


@dataclass(frozen=True)
class _Branch:
    """With this probability, the response is `value`, in which at most one draw is left."""

    probability: Node
    value: Node
    draw: Node | None


def rule(response: Node, covariates: Iterable[Node], process: Process, rows: int) -> Rule:
    """The draws in the response's own definition are integrated; if it has none, those of its last variable."""
    own, others = own_draws(response, covariates), [node for node in process.variables.values() if node is not response]
    named = [node for node in others if response not in walk([node]) and own & set(walk([node]))]
    while named and not own - set(walk(named)):
        named.pop()
    branches = _branches(ONE, *as_bernoulli(response, own - set(walk(named))))
    branches = [_Branch(_by_kernel(b.probability), b.value, b.draw) for b in branches]
    parts, changing = [part for b in branches for part in (b.probability, b.value)], {b.draw for b in branches}
    for node in walk(parts):
        if changing.intersection(node.args):
            changing.add(node)
    outer = [
        node
        for node in walk(parts, lambda node: node not in changing)
        if node not in changing and node.op != "constant"
    ]
    slots = {node: variable(("given", k), per_row=True) for k, node in enumerate(outer)}
    discrete = {b.draw is None or b.draw.value.distribution.discrete for b in branches}
    if len(discrete) > 1:
        raise InputError("'risk' needs a response that is either continuous or a count")
    size, *nodes = _counts(branches, process, rows) if True in discrete else _continuous(branches, rows)
    y, weight, log_density = substitute(nodes, slots)
    return Rule(size, True in discrete, y, weight, log_density, {slot: node for node, slot in slots.items()})


def _by_kernel(root: Node) -> Node:
    """With each distribution function written as its formula."""

    def formula(node: Node) -> Node:
        if node.op != "cdf":
            return node
        distribution, (y, *parameters) = node.value, node.args
        if not isinstance(distribution.distribution_function, str):
            able = [name for name, other in DISTRIBUTIONS.items() if isinstance(other.distribution_function, str)]
            raise InputError(f"'risk' can threshold a {', '.join(able)} draw, but not a {distribution.name} one")
        return distribution.formula(distribution.distribution_function, parameters, y=y)

    return rewrite([root], formula)[0]


def _branches(probability: Node, value: Node, own: set[Node]) -> list[_Branch]:
    owners = {draw.value.owner for draw in own}
    draws = [node for node in walk([value]) if node.op == "draw" and node.value.owner in owners]
    if draws and (coin := next((draw for draw in draws if draw.value.distribution is BERNOULLI), None)):
        sides = (coin.args[0], ONE), (1 - coin.args[0], ZERO)
        return [
            b
            for chance, side in sides
            for b in _branches(probability * chance, substitute([value], {coin: side})[0], own)
        ]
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


def _counts(branches: list[_Branch], process: Process, rows: int) -> tuple[int, Node, Node, Node]:
    """Every value up to the far tail; where the mean is large, an even spread of them, which sums as exactly."""
    lows, highs = [], []
    for branch in branches:
        low = high = branch.value
        if branch.draw:
            law, args = branch.draw.value.distribution, branch.draw.args
            moments = {
                "m": law.formula(law.mean, args),
                "v": law.formula(law.variance, args),
                "top": law.support(*args)[1],
            }
            low = fill("floor(max(0, m - 8 * sqrt(v)))", **moments)
            high = fill("min(top, floor(m + 7 * sqrt(v) + 8 + 25 * max(0, v / (m + 1e-300) - 1)))", **moments)
        if branch.value is not branch.draw and (
            branch.value.op != "constant" or branch.value.value not in range(_MOST_NODES)
        ):
            raise InputError(
                "'risk' needs a response that is still random given the predictors (none may depend on it), "
                "and a count to be a draw itself or a mixture of draws and whole numbers"
            )
        lows.append(low)
        highs.append(high)
    low, high = lows[0] if len(branches) == 1 else ZERO, reduce(lambda a, b: apply("max", a, b), highs)
    points = Points(process, [needed := fill("min(high - low + 1, where(low > 0, 48, inf))", low=low, high=high)], 1024)
    size = int(np.max(np.where(points.weights > 1e-9, points.values([needed])[0], 1)))
    if size > _MOST_NODES:
        raise InputError(f"'risk' sums over the response's values, and they spread over more than {_MOST_NODES:,}")
    step = fill("where(low > 0, floor((high - low) / size) + 1, 1)", low=low, high=high, size=size)
    y = low + step * table(np.repeat(np.arange(size), rows))
    mass = total(b.probability * (_density_at(b, y) if b.draw else apply("equal", y, b.value)) for b in branches)
    return size, y, mass * step, apply("log", mass)


def _scores(normal: bool) -> tuple[np.ndarray, np.ndarray]:
    """Normal scores and weights.

    Other shapes may have a kink at the median or long tails, so each half has its own rule.
    """
    if normal:
        z, w = special.roots_hermitenorm(16)
    else:
        t, w = special.roots_legendre(22)
        z, w = np.outer([-4.1, 4.1], t + 1).ravel(), np.tile(w, 2)
        w = w * np.exp(-z * z / 2)
    return z, w / w.sum()


def _continuous(branches: list[_Branch], rows: int) -> tuple[int, Node, Node, Node]:
    draws = [branch.draw for branch in branches if branch.draw]
    rules = [_scores(draw.value.distribution is NORMAL) for draw in draws]
    owner = np.concatenate([np.full(len(z), j) for j, (z, _) in enumerate(rules)])
    z, w = (np.concatenate(parts) for parts in zip(*rules, strict=True))
    y, weight, log_density = ZERO, ZERO, ZERO
    for j, (branch, draw) in enumerate(zip(branches, draws, strict=True)):
        law, here = draw.value.distribution, table(np.repeat(owner == j, rows)) if len(draws) > 1 else ONE
        shapes = [
            law.defaults.get(name, arg.value if arg.op == "constant" else None)
            for name, arg in zip(law.parameters, draw.args, strict=True)
        ]
        if None in shapes:
            raise InputError(
                f"'risk' needs the shape of the response's {law.name} distribution to be the same in every row"
            )
        x = law.formula(
            law.from_standard,
            draw.args,
            q=table(np.repeat(law.inverse(special.ndtr(z), special.ndtr(-z), *shapes), rows)),
        )
        slope = derivative(branch.value, draw)
        low, high = bounds(slope)
        if affine(branch.value, draw) is None and (len(draws) > 1 or low < 0 < high or slope is ZERO):
            raise InputError(
                "'risk' needs the response to rise or fall steadily with its draw (in a mixture, linearly)"
            )
        value, slope = substitute([branch.value, slope], {draw: x})
        y, weight = apply("where", here, value, y), apply("where", here, branch.probability, weight)
        log_density = law.formula(law.logpdf, draw.args, y=x) - apply("log", apply("abs", slope))
    if len(draws) > 1:
        lines = [affine(branch.value, draw) or (ZERO, ONE) for branch, draw in zip(branches, draws, strict=True)]
        parts = (
            b.probability * _density_at(b, (y - a) / s) / apply("abs", s)
            for b, (a, s) in zip(branches, lines, strict=True)
        )
        log_density = apply("log", total(parts))
    return len(z), y, weight * table(np.repeat(w, rows)), log_density
