"""`cdf(gamma(2, 1), x)` and `inverse_cdf(gamma(2, 1), p)`, as elementwise expressions.

Each is NaN where a parameter or the probability is invalid.
"""

from collections.abc import Sequence

from coverlab.data.distributions import DISTRIBUTIONS, Distribution
from coverlab.data.parameters import parameters_of, require
from coverlab.errors import InputError, shorten, unknown
from coverlab.expressions.calculus import complement
from coverlab.expressions.graph import NAN, Node, apply
from coverlab.expressions.resolve import Function, Scope, arguments, fill
from coverlab.expressions.syntax import Syntax

_IS_PROBABILITY = "(0 <= p) * (p <= 1)"
_COUNT = "where(u == 1, where(variance > 0, most, mean), where(u == 0, 0, count))"
_JUST_UNDER = "p - 1e-12 * min(p, 1 - p) - 2e-16 * p"
"""So that rounding in a count's distribution function cannot move its quantile at that very probability."""


def cdf(distribution: Distribution, parameters: Sequence[Node], y: Node) -> Node:
    """`calculus.complement` of this is the upper tail, with all its digits."""
    value = distribution.formula(distribution.distribution_function, parameters, y=y)
    return _if_valid(distribution, parameters, value)


def inverse_cdf(distribution: Distribution, parameters: Sequence[Node], p: Node) -> Node:
    """The smallest value at which the distribution function reaches p."""
    if distribution.discrete:
        under = fill(_JUST_UNDER, p=p)
        count = distribution.formula(distribution.quantile, parameters, u=under, v=1 - under)
        mean, variance = (distribution.formula(text, parameters) for text in (distribution.mean, distribution.variance))
        most = distribution.support(*parameters)[1]
        value = fill(_COUNT, u=p, count=count, mean=mean, variance=variance, most=most)
    else:
        value = distribution.formula(distribution.quantile, parameters, u=p, v=complement(p))
    return _if_valid(distribution, parameters, apply("where", fill(f"seam({_IS_PROBABILITY})", p=p), value, NAN))


def _if_valid(distribution: Distribution, parameters: Sequence[Node], value: Node) -> Node:
    valid = distribution.formula(distribution.requires, parameters)
    for domain, parameter in zip(distribution.parameters.values(), parameters, strict=True):
        if parameter.random:
            valid = valid * fill(domain.test, a=parameter)
    return apply("where", apply("seam", valid), value, NAN)


def distribution_in(tree: Syntax, scope: Scope) -> tuple[Distribution, list[Node]]:
    if tree.kind != "name" or tree.word in scope.names():  # a table would take any other name for a missing column
        tree = scope.expand(tree)
    if tree.kind != "call":
        raise InputError(
            f"expected a distribution with its parameters, such as gamma(2, 1), not '{shorten(tree.source)}'"
        )
    if tree.word.lower() not in DISTRIBUTIONS:
        raise unknown("distribution", tree.word, DISTRIBUTIONS)
    distribution = DISTRIBUTIONS[tree.word.lower()]
    return distribution, parameters_of(distribution, tree, scope)


def _read_cdf(scope: Scope, call: Syntax) -> Node:
    given = arguments(call, ["distribution", "x"], 2)
    return cdf(*distribution_in(given["distribution"], scope), scope.resolve(given["x"]))


def _read_inverse_cdf(scope: Scope, call: Syntax) -> Node:
    given = arguments(call, ["distribution", "p"], 2)
    distribution, parameters = distribution_in(given["distribution"], scope)
    p = scope.resolve(given["p"])
    require(fill(_IS_PROBABILITY, p=p), f"p in '{shorten(call.source)}' must be from 0 to 1")
    return inverse_cdf(distribution, parameters, p)


class OutermostScope(Scope):
    """Gives these two functions to every scope within it."""

    def shared_functions(self) -> dict[str, Function]:
        return {"cdf": _read_cdf, "inverse_cdf": _read_inverse_cdf}
