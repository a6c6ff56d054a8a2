"""A distribution as a family for independent, identically distributed responses."""

import math
from collections.abc import Sequence
from functools import lru_cache

from coverlab.data.distributions import Distribution
from coverlab.estimators.families.base import Family, Law, Responses, Scalar, Y, raw, row_formula
from coverlab.expressions.calculus import derivative, stabilise
from coverlab.expressions.graph import Node, constant, mean
from coverlab.expressions.resolve import fill


def _robust_start() -> dict[str, Node]:
    """A centre and spread that heavy tails do not carry away."""
    middle = mean(Y)
    for _ in range(4):
        spread = fill("mean(sqrt(abs(y - c)))^2", y=Y, c=middle)
        weight = fill("1 / (1 + ((y - c) / s)^2)", y=Y, c=middle, s=spread)
        middle = mean(weight * Y) / mean(weight)
    return {"middle": middle, "spread": spread}


@lru_cache(maxsize=256)
def iid(distribution: Distribution, held: tuple[tuple[str, float], ...] = ()) -> Family:
    """`held` gives parameters that are known."""
    fitting = distribution.fitting
    assert fitting, f"{distribution.name} cannot be fitted"
    known = {name: constant(value) for name, value in held}
    free = [name for name in distribution.parameters if name not in known]
    by_ratio = None if held else fitting.by_ratio

    moments = {"y": Y, "m": mean(Y), "v": mean((Y - mean(Y)) * (Y - mean(Y))), **_robust_start(), **known}
    starts = dict(zip(distribution.parameters, fitting.start, strict=True))
    scalars = tuple(
        Scalar(
            name,
            distribution.parameters[name],
            start=fill(starts[name], **moments),
            unbounded=name == fitting.unbounded,
            relative=by_ratio is not None and k > 0,
        )
        for k, name in enumerate(free)
    )
    values = known | {scalar.name: scalar.natural(k) for k, scalar in enumerate(scalars)}
    parameters = tuple(values[name] for name in distribution.parameters)

    if by_ratio:
        loglik = distribution.formula(by_ratio.loglik, parameters, y=Y, r=raw(1))
        information = tuple(distribution.formula(text, parameters) for text in by_ratio.information)
    else:
        loglik = distribution.formula(distribution.logpdf, parameters, y=Y)
        entries = distribution.information_between(parameters)
        slopes = {name: derivative(values[name], raw(k)) for k, name in enumerate(free)}
        information = tuple(entries[a, b] * slopes[a] * slopes[b] for k, a in enumerate(free) for b in free[: k + 1])

    roles = None
    if fitting.several_maxima and fitting.several_maxima.possible(dict(held)):
        roles = tuple(fitting.several_maxima.roles[name] for name in free)
    return Family(
        distribution.name,
        stabilise(loglik),
        scalars,
        responses=_responses(distribution, parameters),
        information=information,
        law=Law(distribution, parameters),
        aliases=tuple((alias, name) for alias, name in distribution.reciprocals.items() if name in free),
        roles=roles,
        closed=distribution.discrete and len(free) == 1 and free[0] != fitting.unbounded,
    )


def _responses(distribution: Distribution, parameters: Sequence[Node]) -> Responses:
    low, high = distribution.support(*(parameter.value for parameter in parameters))
    if not distribution.discrete:
        valid = fill("(low < y) * (y < high)", low=low, high=high, y=Y)
        return Responses(f"strictly between {low:g} and {high:g}", valid)
    valid = fill("(low <= y) * (y <= high)", low=low, high=high, y=Y)
    if high < math.inf:
        valid = valid * row_formula("floor(y) == y")
    return Responses(f"counts between {low:g} and {high:g}", valid)
