"""A distribution as a family for independent, identically distributed responses."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from coverlab.data.distributions import Distribution
from coverlab.estimators.families.base import Family, Law, Responses, Role, Scalar, Y, raw, row_formula
from coverlab.estimators.families.regression import GAMMA_LOGLIK
from coverlab.expressions.calculus import derivative, stabilise
from coverlab.expressions.graph import ZERO, Node, constant, mean
from coverlab.expressions.resolve import fill


def _robust_start() -> dict[str, Node]:
    """A centre and spread that heavy tails do not carry away."""
    middle = mean(Y)
    for _ in range(4):
        spread = fill("mean(sqrt(abs(y - c)))^2", y=Y, c=middle)
        weight = fill("1 / (1 + ((y - c) / s)^2)", y=Y, c=middle, s=spread)
        middle = mean(weight * Y) / mean(weight)
    return {"middle": middle, "spread": spread}


def _gamma_by_ratio(shape: Node, rate: Node) -> tuple[Node, tuple[Node, ...]]:
    loglik = stabilise(fill(GAMMA_LOGLIK, y=Y, eta=-raw(1), shape=shape))
    return loglik, (fill("0.5 + k * k * stirling2(k)", k=shape), ZERO, shape)


def _beta_by_ratio(a: Node, b: Node) -> tuple[Node, tuple[Node, ...]]:
    """u and v are the logarithms of y and 1 - y over their means."""
    names = {"a": a, "b": b, "s": a + b, "r": raw(1)}
    loglik = row_formula(
        "a * (u - expm1(u)) + b * (v - expm1(v)) + 0.5 * (log(a) - softplus(-r))"
        " + (stirling(s) - stirling(a) - stirling(b)) - log(y) - log1p(-y) - 0.5 * log(2 * pi)",
        u=row_formula("log(y) + softplus(r)", **names),
        v=row_formula("log1p(-y) + softplus(-r)", **names),
        **names,
    )
    information = (
        "0.5 + a * a * stirling2(a) + b * b * stirling2(b) - s * s * stirling2(s)",
        "0.5 * a / s + b * (b * stirling2(b) - s * stirling2(s))",
        "a * b / s + 0.5 * (1 - (b / s)^2) + b * b * (stirling2(b) - stirling2(s))",
    )
    return loglik, tuple(fill(text, **names) for text in information)


_BY_RATIO = {"gamma": _gamma_by_ratio, "beta": _beta_by_ratio}
"""Narrow data fix the ratio of these laws' parameters to many more digits than their size, so the ratio is fitted.
Each gives the log-likelihood and the expected information in those terms.
"""
_ROLES = {"loc": Role.LOCATION, "scale": Role.SCALE, "df": Role.TAILS, "size": Role.SIZE}


def _t_has_several_maxima(held: Mapping[str, float]) -> bool:
    """With at least one degree of freedom, it has one in its location and scale together, or in its scale alone."""
    return "df" not in held or ("loc" not in held and (held["df"] < 1 or "scale" in held))


_SEVERAL_MAXIMA: dict[str, Callable[[Mapping[str, float]], bool]] = {
    "student_t": _t_has_several_maxima,
    "cauchy": lambda held: _t_has_several_maxima({**held, "df": 1.0}),
    "negative_binomial": lambda held: "mu" in held,
}
"""The likelihoods that are not concave in any parameters, and when they can have several maxima."""


@lru_cache(maxsize=256)
def iid(law: Distribution, held: tuple[tuple[str, float], ...] = ()) -> Family:
    """`held` gives parameters that are known."""
    known = {name: constant(value) for name, value in held}
    free = [name for name in law.parameters if name not in known]
    moments = {"y": Y, "m": mean(Y), "v": mean((Y - mean(Y)) * (Y - mean(Y))), **_robust_start(), **known}
    starts = {name: fill(text, **moments) for name, text in zip(law.parameters, law.start, strict=True) if name in free}
    by_ratio = None if held else _BY_RATIO.get(law.name)
    scalars = tuple(
        Scalar(name, law.parameters[name], starts[name], name == law.unbounded, by_ratio is not None and k > 0)
        for k, name in enumerate(free)
    )
    values = known | {scalar.name: scalar.natural(k) for k, scalar in enumerate(scalars)}
    parameters = tuple(values[name] for name in law.parameters)
    if by_ratio:
        loglik, information = by_ratio(*parameters)
    else:
        loglik, entries = stabilise(law.formula(law.logpdf, parameters, y=Y)), law.information_between(parameters)
        slopes = {name: derivative(values[name], raw(k)) for k, name in enumerate(free)}
        information = tuple(entries[a, b] * slopes[a] * slopes[b] for k, a in enumerate(free) for b in free[: k + 1])
    several_maxima = law.name in _SEVERAL_MAXIMA and _SEVERAL_MAXIMA[law.name](dict(held))
    return Family(
        law.name,
        loglik,
        scalars,
        responses=_responses(law, parameters),
        information=information,
        law=Law(law, parameters),
        aliases=tuple((alias, name) for alias, name in law.reciprocals.items() if name in free),
        roles=tuple(_ROLES[name] for name in free) if several_maxima else None,
    )


def _responses(law: Distribution, parameters: Sequence[Node]) -> Responses:
    low, high = law.support(*(parameter.value for parameter in parameters))
    if not law.discrete:
        valid = fill("(low < y) * (y < high)", low=low, high=high, y=Y)
        return Responses(f"strictly between {low:g} and {high:g}", valid)
    valid = fill("(low <= y) * (y <= high)", low=low, high=high, y=Y)
    if high < math.inf:
        valid = valid * row_formula("floor(y) == y")
    return Responses(f"counts between {low:g} and {high:g}", valid)
