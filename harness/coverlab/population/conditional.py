"""Integrates a response's own draws out of it, leaving its mean and variance given everything else."""

from collections.abc import Iterable

from coverlab.data.distributions import BERNOULLI
from coverlab.data.draws import Draw
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ONE, ZERO, Node, apply, rewrite, substitute, total, walk


def without_clusters(nodes: Iterable[Node]) -> list[Node]:
    """As if every row were a cluster of its own."""
    return rewrite(nodes, lambda node: node.args[0] if node.op == "per_cluster" and node.random else node)


def own_draws(response: Node, others: Iterable[Node]) -> set[Node]:
    """The row-level draws that only the response uses."""
    shared = set(walk(others))
    inside = walk([response], lambda node: node.op in ("mean", "per_cluster"))
    shared.update(walk(arg for node in inside if node.op in ("mean", "per_cluster") for arg in node.args))
    return {node for node in inside if node.op == "draw" and node not in shared}


def affine(root: Node, draw: Node) -> tuple[Node, Node] | None:
    """a and b with root = a + b draw, if there are any."""
    parts: dict[Node, tuple[Node, Node]] = {draw: (ZERO, ONE)}
    for node in walk([root], lambda node: node is draw):
        involved = [arg in parts for arg in node.args]
        if node is draw or not any(involved):
            continue
        a, b = zip(*(parts.get(arg, (arg, ZERO)) for arg in node.args), strict=True)
        if node.op in ("add", "subtract", "negative"):
            parts[node] = apply(node.op, *a), apply(node.op, *b)
        elif (node.op == "multiply" and not all(involved)) or (node.op == "divide" and not involved[1]):
            parts[node] = apply(node.op, *a), apply(node.op, *(b[k] if involved[k] else a[k] for k in range(2)))
        else:
            return None
    return parts.get(root)


def as_bernoulli(response: Node, own: set[Node]) -> tuple[Node, set[Node]]:
    """Replace each comparison such as `normal(0, 1) < x` by a Bernoulli draw, through the distribution function."""
    for node in walk([response]):
        if node.op not in ("less", "less_equal"):
            continue
        for draw in reversed([part for part in walk([node]) if part in own and not part.value.distribution.discrete]):
            line = affine(node.args[1] - node.args[0], draw)
            if line is None:
                continue
            below = Node("cdf", (-line[0] / line[1], *draw.args), draw.value.distribution)
            flat = apply(node.op, 0, line[0])
            chance = apply("where", line[1], apply("where", apply("less", 0, line[1]), 1 - below, below), flat)
            coin = Draw(BERNOULLI, draw.value.owner).node(chance)
            changed = substitute([response], {node: coin})[0]
            if draw not in walk([changed]):
                owners = {part.value.owner for part in own}
                return as_bernoulli(changed, {p for p in walk([changed]) if p.op == "draw" and p.value.owner in owners})
    return response, own


def moments(response: Node, others: Iterable[Node]) -> tuple[Node, Node]:
    """Its mean and variance over as many of its own draws as can be taken exactly. The rest stay in the result.

    Draws in the parameters of others, such as an omitted variable, follow by the law of total variance. The two results
    may keep different draws, so they serve only an expectation that is linear in the variance.
    """
    others = [*others, *(node for node in walk([response]) if node.op in ("mean", "per_cluster"))]
    mean, variance = response, ZERO
    while (inner := outer_moments(mean, others))[0] is not mean:
        mean, variance = inner[0], inner[1] + outer_moments(variance, others)[0]
    return mean, variance


def size_bound(root: Node) -> Node:
    """At least abs(root), with the abs on its factors and terms, so that `moments` can integrate each by itself."""
    found: dict[Node, Node] = {}

    def is_leaf(node: Node) -> bool:
        return node.op not in ("add", "subtract", "negative", "multiply", "divide", "where") or bounds(node)[0] >= 0

    for node in walk([root], is_leaf):
        if is_leaf(node):
            found[node] = node if bounds(node)[0] >= 0 else apply("abs", node)
        elif node.op == "divide":
            found[node] = found[node.args[0]] / apply("abs", node.args[1])
        elif node.op == "where":
            found[node] = apply("where", node.args[0], found[node.args[1]], found[node.args[2]])
        elif node.op == "multiply":
            found[node] = found[node.args[0]] * found[node.args[1]]
        else:
            found[node] = total(found[arg] for arg in node.args)
    return found[root]


def outer_moments(response: Node, others: Iterable[Node]) -> tuple[Node, Node]:
    """Its mean and variance given all that is left in them, over own draws that are in no other draw's parameters."""
    response, own = as_bernoulli(response, own_draws(response, others))
    own -= set(walk(arg for draw in own for arg in draw.args))
    found: dict[Node, tuple[Node, Node, frozenset[Node]]] = {}
    while response not in found:
        found = {}
        for node in walk([response], own.__contains__):
            if node in own:
                law = node.value.distribution
                found[node] = law.formula(law.mean, node.args), law.formula(law.variance, node.args), frozenset([node])
                continue
            draws = [found[arg][2] for arg in node.args]
            together = frozenset().union(*draws)
            result = _combine(node, *zip(*(found[arg] for arg in node.args), strict=True)) if together else (node, ZERO)
            if result is None or len(together) < sum(map(len, draws)):
                own -= together
                break
            found[node] = *result, together
    return found[response][:2]


def _combine(
    node: Node, m: tuple[Node, ...], v: tuple[Node, ...], draws: tuple[object, ...]
) -> tuple[Node, Node] | None:
    """For independent arguments with means m and variances v."""
    if node.op in ("add", "subtract", "negative"):
        return apply(node.op, *m), sum(v, start=ZERO)
    if node.op == "multiply":
        terms = [(v[0], m[1] * m[1] + v[1]), (v[1], m[0] * m[0])]
        return m[0] * m[1], sum((a * b for a, b in terms if a is not ZERO), start=ZERO)
    if node.op == "divide" and not draws[1]:
        return m[0] / m[1], v[0] / (m[1] * m[1])
    if node.op == "where" and not draws[0]:
        return apply("where", *m), apply("where", m[0], *v[1:])
    if node.op == "where" and node.args[0].op == "draw" and node.args[0].value.distribution is BERNOULLI:
        gap = m[1] - m[2]
        return m[2] + m[0] * gap, m[0] * v[1] + (1 - m[0]) * v[2] + v[0] * gap * gap
    return None
