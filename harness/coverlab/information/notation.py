"""A law from its notation, such as `gamma(4, 1)`, `[0.2, 0.8]` or `mixture([0.5, 0.5], [normal(0, 1), cauchy()])`."""

import numpy as np

from coverlab.data.covariance import constant_root
from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.parameters import parameters_of
from coverlab.data.probabilities import OutermostScope
from coverlab.errors import InputError, shorten, unknown
from coverlab.expressions.resolve import Scope, arguments
from coverlab.expressions.syntax import Syntax, parse
from coverlab.information.laws import Finite, Law, Member, Multinormal, of_masses, of_member, univariate


def from_text(text: str, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    return from_syntax(parse(text), OutermostScope(), normalize, name)


def from_syntax(tree: Syntax, scope: Scope, normalize: bool = False, name: str = "p") -> Law | Multinormal:
    """`normalize` rescales probabilities that do not sum to 1. An error calls the law `name`."""
    tree = scope.expand(tree)
    if tree.kind == "list":
        return _vector(tree, scope, normalize, name)
    if tree.kind != "call":
        raise InputError(f"{name} must be a distribution such as normal(0, 1), not '{shorten(tree.source)}'")
    word = tree.word.lower()
    if word == "categorical":
        return _vector(arguments(tree, ["prob"], 1)["prob"], scope, normalize, name)
    if word == "mvnormal":
        return _multinormal(tree, scope)
    if word == "mixture":
        return _mixture(tree, scope, normalize)
    if word not in DISTRIBUTIONS:
        raise unknown("distribution", tree.word, [*DISTRIBUTIONS, "categorical", "mixture", "mvnormal"])
    parameters = parameters_of(DISTRIBUTIONS[word], tree, scope)
    return of_member(DISTRIBUTIONS[word], *(node.value for node in parameters))


def _vector(tree: Syntax, scope: Scope, normalize: bool, name: str) -> Law:
    return of_masses(np.array([scope.number(item) for item in scope.items(tree)]), normalize, name)


def _multinormal(call: Syntax, scope: Scope) -> Multinormal:
    given = arguments(call, ["mean", "cov"], 2)
    mean, cov = scope.expand(given["mean"]), scope.expand(given["cov"])
    if mean.kind != "list" and cov.kind == "list" and cov.args:  # one mean for all, and the matrix says how many
        means = [scope.number(mean)] * len(cov.args)
    else:
        means = [scope.number(item) for item in scope.items(mean)]
    root = constant_root(cov, len(means), scope)
    return Multinormal(np.array(means), root @ root.T)


def _mixture(call: Syntax, scope: Scope, normalize: bool) -> Law:
    """Mixtures within it are flattened, and components of weight 0 are left out."""
    given = arguments(call, ["weights", "components"], 2)
    shares = univariate(from_syntax(given["weights"], scope, normalize, "the weights")).vector
    items = scope.items(given["components"])
    parts = [univariate(from_syntax(item, scope, normalize, "a component")) for item in items]
    if shares is None or len(shares) != len(parts) or len({part.discrete for part in parts}) > 1:
        raise InputError(
            "a mixture needs a weight for each component, and components that are all discrete or all continuous"
        )
    weights: list[float] = []
    components: list[Member | Finite] = []
    for share, part in zip(shares, parts, strict=True):
        if share > 0:
            weights += [float(share * weight) for weight in part.weights]
            components += part.components
    return Law(tuple(weights), tuple(components))
