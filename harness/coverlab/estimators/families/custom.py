"""A family from a user's own log density."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from coverlab.data.distributions import POSITIVE, PROBABILITY, REAL, Domain, Role
from coverlab.estimators.families.base import ETA, SHARE, ZERO_OR_MORE, Family, Scalar, Y, row_formula
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import ZERO, Node, apply, constant, mean, substitute
from coverlab.expressions.resolve import fill


class _Guesses(NamedTuple):
    """What to try for a parameter of which only the range is known."""

    role: Role
    start: Node
    working_response: Node
    """If it is the parameter that the linear predictor stands for."""


_GUESSES = {
    REAL: _Guesses(Role.REAL, ZERO, Y),
    POSITIVE: _Guesses(
        Role.POSITIVE,
        row_formula("mean(abs(y - mean(y)))"),
        row_formula("log(0.7 * abs(y) + 0.4 * mean(abs(y)) + 1e-9)"),
    ),
    PROBABILITY: _Guesses(Role.PROBABILITY, constant(0.5), row_formula("4.4 * (y - 0.5)")),
}
_RANGES = {ZERO_OR_MORE: apply("abs", Y), SHARE: apply("expit", Y)}
"""Each with a node that takes all those values, and no others."""


def custom(loglik: Node, domains: Mapping[str, Domain], link: Domain | None, starts: Mapping[str, float]) -> Family:
    """`domains` has the scalars in order. In a regression, `link` is the range of what the linear predictor gives."""
    scalars: list[Scalar] = []
    for name, domain in domains.items():
        start = _GUESSES[domain].start
        if name in starts:
            start = constant(starts[name])
        elif link is None and not scalars and domain is REAL:  # most likely a location
            start = mean(Y)
        scalars.append(Scalar(name, domain, start))
    family = Family("your family", loglik, tuple(scalars))
    if link is not None:
        family = replace(family, mean=fill(link.link, a=ETA), start=_GUESSES[link].working_response)
    return _with_roles(family)


@lru_cache(maxsize=256)
def _with_roles(family: Family) -> Family:
    """Unless its one curvature is plainly never negative, a user's likelihood may have several maxima.

    The cache gives one object for equal families, so that their derivatives are taken once.
    """

    def is_concave(y: Node) -> bool:
        return len(family.predictors) == 1 and bounds(substitute(family.curvatures[0], {Y: y})[0])[0] >= 0

    if is_concave(Y):
        return family
    concave_for = next((responses for responses, y in _RANGES.items() if is_concave(y)), None)
    roles = tuple(_GUESSES[scalar.domain].role for scalar in family.scalars)
    return replace(family, roles=roles, concave_for=concave_for)
