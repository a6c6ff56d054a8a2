"""A response as a mixture of branches, each with at most one draw of its noise."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from coverlab.data.distributions import BERNOULLI
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.expressions.graph import ONE, ZERO, Node, apply, rewrite, substitute, walk
from coverlab.expressions.resolve import fill
from coverlab.population.conditional import as_bernoulli, own_draws
from coverlab.population.tails import Reflected, opposite_chance, without_log_exp

MOST_RESPONSES = 1024


class Responses(NamedTuple):
    """A quadrature rule over one row's response. Its tables have `size` entries."""

    size: int
    y: Node
    weight: Node
    log_density: Node


@dataclass(frozen=True)
class Branch:
    """With this probability, the response is `value`, in which at most one draw is left."""

    probability: Node
    value: Node
    draw: Node | None

    @property
    def discrete(self) -> bool:
        return self.draw is None or self.draw.value.distribution.discrete

    def substituted(self, replacements: Mapping[Node, Node]) -> "Branch":
        probability, value = substitute([self.probability, self.value], replacements)
        return Branch(probability, value, substitute([self.draw], replacements)[0] if self.draw else None)


def branches_of(response: Node, covariates: Iterable[Node], process: Process) -> list[Branch]:
    branches = _branches(ONE, *as_bernoulli(response, _noise_of(response, covariates, process)))
    return [Branch(_by_kernel(one.probability), without_log_exp(one.value), one.draw) for one in branches]


def _noise_of(response: Node, covariates: Iterable[Node], process: Process) -> set[Node]:
    """The draws to integrate over: those in the response's definition, or if it has none, in its last variable."""
    draws = own_draws(response, covariates)
    named = [node for node in process.variables.values() if response not in walk([node]) and draws & set(walk([node]))]
    while named and not draws - set(walk(named)):
        named.pop()
    return draws - set(walk(named))


def conditions(branches: Sequence[Branch]) -> list[Node]:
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


def _branches(probability: Node, value: Node, noise: set[Node]) -> list[Branch]:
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
    return [Branch(probability, value, draws[0] if draws else None)]


def density_at(branch: Branch, x: Node) -> Node:
    """Of its draw; 0 outside the support."""
    assert branch.draw
    law, args = branch.draw.value.distribution, branch.draw.args
    low, high = law.support(*args)
    inside = fill("(low <= x) * (x <= high)", low=low, high=high, x=x)
    return apply("where", inside, apply("exp", law.formula(law.logpdf, args, y=x)), 0)
