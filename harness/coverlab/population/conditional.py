"""Integrates a response's own draws out of it, leaving its mean and variance given everything else."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from coverlab.data.distributions import BERNOULLI
from coverlab.data.draws import Draw
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ZERO, Node, apply, rewrite, substitute, total, walk
from coverlab.population.solving import Line, affine
from coverlab.population.tails import opposite_chance


def without_clusters(nodes: Iterable[Node]) -> list[Node]:
    """As if every row were a cluster of its own."""
    return rewrite(nodes, lambda node: node.args[0] if node.op == "per_cluster" and node.random else node)


def own_draws(response: Node, others: Iterable[Node]) -> set[Node]:
    """The response's own draws: those made in each row that none of the others uses."""
    shared = set(walk(others))
    inside = walk([response], lambda node: node.op in ("mean", "per_cluster"))
    shared.update(walk(arg for node in inside if node.op in ("mean", "per_cluster") for arg in node.args))
    return {node for node in inside if node.op == "draw" and node not in shared}


def as_bernoulli(response: Node, noise: set[Node]) -> tuple[Node, set[Node]]:
    """Replace each comparison such as `normal(0, 1) < x` by a Bernoulli draw, through the distribution function.

    Only draws of the `noise` are replaced. It gives the new response, and the new noise.
    """
    for comparison in walk([response]):
        if comparison.op not in ("less", "less_equal"):
            continue
        left, right = comparison.args
        draws = [part for part in walk([comparison]) if part in noise and not part.value.distribution.discrete]
        for draw in reversed(draws):
            line = affine(right - left, draw)
            if line is None:
                continue
            coin = Draw(BERNOULLI, draw.value.owner).node(_chance_of_exceeding(comparison.op, line, draw))
            changed = substitute([response], {comparison: coin})[0]
            parts = walk([changed])
            if draw not in parts:
                owners = {part.value.owner for part in noise}
                return as_bernoulli(
                    changed, {part for part in parts if part.op == "draw" and part.value.owner in owners}
                )
    return response, noise


def _chance_of_exceeding(op: str, line: Line, draw: Node) -> Node:
    """That 0 is less than (or equal to) intercept + slope draw."""
    intercept, slope = line
    below = Node("cdf", (-intercept / slope, *draw.args), draw.value.distribution)
    if_sloping = apply("where", apply("less", 0, slope), opposite_chance(below), below)
    return apply("where", slope, if_sloping, apply(op, 0, intercept))


class Moments(NamedTuple):
    mean: Node
    variance: Node


def moments(response: Node, others: Iterable[Node]) -> Moments:
    """Its mean and variance over as many of its own draws as can be taken exactly. The rest stay in the result.

    Draws in the parameters of others, such as an omitted variable, follow by the law of total variance. The two results
    may keep different draws, so they serve only an expectation that is linear in the variance.
    """
    others = [*others, *(node for node in walk([response]) if node.op in ("mean", "per_cluster"))]
    mean, variance = response, ZERO
    while (inner := outer_moments(mean, others)).mean is not mean:
        mean, variance = inner.mean, inner.variance + outer_moments(variance, others).mean
    return Moments(mean, variance)


def binary_moments(response: Node, others: Iterable[Node]) -> Moments:
    """As `moments`, for a response that is 0 or 1. The variance p (1 - p) keeps its digits where p is near 1."""
    mean, variance = moments(response, others)
    return Moments(mean, ZERO if variance is ZERO else mean * opposite_chance(mean))


def abs_bound(root: Node) -> Node:
    """At least abs(root), with the abs on its factors and terms, so that `moments` can integrate each by itself."""
    bound: dict[Node, Node] = {}

    def is_leaf(node: Node) -> bool:
        return node.op not in ("add", "subtract", "negative", "multiply", "divide", "where") or bounds(node)[0] >= 0

    for node in walk([root], is_leaf):
        if is_leaf(node):
            bound[node] = node if bounds(node)[0] >= 0 else apply("abs", node)
        elif node.op == "divide":
            bound[node] = bound[node.args[0]] / apply("abs", node.args[1])
        elif node.op == "where":
            bound[node] = apply("where", node.args[0], bound[node.args[1]], bound[node.args[2]])
        elif node.op == "multiply":
            bound[node] = bound[node.args[0]] * bound[node.args[1]]
        else:
            bound[node] = total(bound[arg] for arg in node.args)
    return bound[root]


def outer_moments(response: Node, others: Iterable[Node]) -> Moments:
    """Its mean and variance given all that is left in them, over own draws that are in no other draw's parameters."""
    response, noise = as_bernoulli(response, own_draws(response, others))
    noise -= set(walk(arg for draw in noise for arg in draw.args))
    while not isinstance(outcome := _integrate(response, noise), Moments):
        noise -= outcome
    return outcome


def _integrate(response: Node, noise: set[Node]) -> Moments | set[Node]:
    """The moments over all of the noise; or else some draws of it that cannot be integrated out."""
    known: dict[Node, Moments] = {}
    draws_in: dict[Node, set[Node]] = {}
    for node in walk([response], noise.__contains__):
        if node in noise:
            law = node.value.distribution
            known[node] = Moments(law.formula(law.mean, node.args), law.formula(law.variance, node.args))
            draws_in[node] = {node}
            continue
        by_arg = [draws_in[arg] for arg in node.args]
        draws_in[node] = set().union(*by_arg)
        if not draws_in[node]:
            known[node] = Moments(node, ZERO)
            continue
        are_independent = len(draws_in[node]) == sum(map(len, by_arg))
        combined = _combine(node, [known[arg] for arg in node.args], [bool(draws) for draws in by_arg])
        if combined is None or not are_independent:
            return draws_in[node]
        known[node] = combined
    return known[response]


def _combine(node: Node, args: Sequence[Moments], varies: Sequence[bool]) -> Moments | None:
    """For independent arguments, with means m and variances v."""
    m, v = zip(*args, strict=True)
    if node.op in ("add", "subtract", "negative"):
        return Moments(apply(node.op, *m), total(v))
    if node.op == "multiply":
        terms = [(v[0], m[1] * m[1] + v[1]), (v[1], m[0] * m[0])]
        return Moments(m[0] * m[1], total(a * b for a, b in terms if a is not ZERO))
    if node.op == "divide" and not varies[1]:
        return Moments(m[0] / m[1], v[0] / (m[1] * m[1]))
    if node.op == "where" and not varies[0]:
        return Moments(apply("where", *m), apply("where", m[0], v[1], v[2]))
    if node.op == "where" and node.args[0].op == "draw" and node.args[0].value.distribution is BERNOULLI:
        chance, gap = m[0], m[1] - m[2]
        return Moments(m[2] + chance * gap, chance * v[1] + (1 - chance) * v[2] + v[0] * gap * gap)
    return None
