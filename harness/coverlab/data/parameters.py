"""Reads the parameters that a user gives a distribution, and checks them as far as they are known before any draw."""

import math
from collections.abc import Sequence

import numpy as np

from coverlab.data.distributions import Distribution
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import (
    ONE,
    Node,
    constant,
    evaluate,
    total,
)
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax


def parameters_of(distribution: Distribution, call: Syntax, scope: Scope) -> list[Node]:
    """The parameters in a call such as gamma(2, scale=3), checked as far as they are known."""
    names = list(distribution.parameters)
    given = {name: scope.resolve(arg) for name, arg in arguments(call, names, 0, distribution.reciprocals).items()}
    for other, name in distribution.reciprocals.items():
        if other in given and name in given:
            raise InputError(f"'{shorten(call.source)}' takes {name} or {other}, not both")
        if other in given:
            require(fill("0 < a", a=given[other]), f"{other} in '{shorten(call.source)}' must be positive")
            given[name] = 1 / given[other]
    for name, domain in distribution.parameters.items():
        if name not in given and name not in distribution.defaults:
            raise InputError(f"'{shorten(call.source)}' lacks '{name}': it is {distribution.name}({', '.join(names)})")
        if name in given and not given[name].random:
            require(fill(domain.test, a=given[name]), f"{name} in '{shorten(call.source)}' must be {domain.words}")
    parameters = [given[name] if name in given else constant(distribution.defaults[name]) for name in names]
    require(distribution.formula(distribution.requires, parameters), f"'{call.source}' needs {distribution.requires}")
    return parameters


def require(condition: Node, message: str) -> None:
    """A random condition passes: it is left to give NaN in the rows where it fails."""
    if condition is not ONE and not condition.random and not np.all(evaluate([condition])[0] == 1):
        raise InputError(message)


def probabilities(tree: Syntax, scope: Scope) -> list[Node]:
    weights = [scope.resolve(item) for item in scope.items(tree)]
    require(valid_probabilities(weights), f"'{shorten(tree.source)}' must be probabilities that sum to 1")
    return weights


def valid_probabilities(weights: Sequence[Node]) -> Node:
    return math.prod((fill("0 <= a", a=w) for w in weights), start=fill("abs(a - 1) < 1e-8", a=total(weights)))
