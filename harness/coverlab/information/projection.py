"""The member of an iid family that is closest to a law in KL: where its maximum-likelihood fit tends (White, 1982)."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from coverlab.errors import InputError
from coverlab.estimators.families import Family, Y, raw
from coverlab.estimators.model import Model
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, Node, apply, evaluate
from coverlab.information import exact, quadrature
from coverlab.information.laws import Law, of_member, values_at
from coverlab.information.quadrature import Rule
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.of_models import ModelInPopulation, Row
from coverlab_kernels.statistics import status

Theta = Mapping[Node, float]
"""The family's parameters, on the unconstrained scale on which they are fitted."""


class Closest(NamedTuple):
    """All in the parameters' own scales."""

    parameters: np.ndarray
    kl: float
    h: np.ndarray
    """Minus the mean Hessian of one observation's log-likelihood."""
    j: np.ndarray
    """The mean square of its score."""
    sandwich: np.ndarray
    """inv(H) J inv(H)."""


def closest(p: Law, model: Model) -> Closest:
    """`model` is a response alone, with an iid family."""
    family, size = model.family, len(model.family.scalars)
    if family.discrete not in (None, p.discrete):
        raise InputError(
            f"one of p and the {family.name} family is discrete and the other is not, so every member is infinitely far"
        )
    hessian = [entry for row in family.curvatures for entry in row]
    products = [a * b for k, a in enumerate(family.scores) for b in family.scores[: k + 1]]
    wanted = [family.loglik, *hessian, *products]

    # A rule that suits any tails gives a first fit, and a rule that is refined for that fit gives the second.
    theta = _fit(model, _rule(p, [ONE, apply("log1p", Y * Y)], {}))
    theta = _fit(model, _rule(p, wanted, theta))

    with np.errstate(all="ignore"):
        loglik, *entries = _rule(p, wanted, theta).means()
        if not math.isfinite(loglik):
            raise InputError(f"p's tails are too heavy for the {family.name} family: every member is infinitely far")
        h, j = _symmetric(entries[: len(hessian)], size), _symmetric(entries[len(hessian) :], size)
        jacobian = _jacobian(family, theta)
        bread, inverse = jacobian @ np.linalg.inv(h), np.linalg.inv(jacobian)
        sandwich = bread @ j @ bread.T
        h, j = inverse.T @ h @ inverse, inverse.T @ j @ inverse
    if family.law:
        kl = exact.kl(p, of_member(family.law.distribution, *evaluate(family.law.parameters, theta)))
    else:
        kl = -exact.entropy(p) - loglik
    parameters = np.array(evaluate(map(family.natural, range(size)), theta), float)
    return Closest(parameters, float(kl), h, j, sandwich)


def _rule(p: Law, formulas: Sequence[Node], theta: Theta) -> Rule:
    parameters = {node: np.asarray(value) for node, value in theta.items()}
    return quadrature.rule([p], lambda abscissas: values_at(formulas, abscissas | parameters))


def _fit(model: Model, rule: Rule) -> Theta:
    """Maximum likelihood, with the rule's abscissas as weighted rows."""
    family = model.family
    valid = values_at([family.responses.valid], rule.abscissas)[0] != 0
    if rule.weights[~valid].sum() > 1e-12:
        raise InputError(f"p has values that the {family.name} family cannot, so every member is infinitely far")
    kept = valid & (abs(rule.y) < 1e70) & (abs(rule.weights) > 1e-200)
    weights = np.tile(rule.weights[kept, None], SCRAMBLINGS)
    response, zero = rule.y[kept, None], np.zeros(())
    fit = ModelInPopulation(model).fit([Row(response, variance=zero, offset=zero)], weights / weights.sum(0)).fit
    state = int(fit.status[0, 0])
    if state != status.OK:
        raise InputError(f"no member of the {family.name} family is closest ({status.NAMES[state]})")
    return {raw(k): value for k, value in enumerate(np.array(fit.theta)[:, 0])}


def _jacobian(family: Family, theta: Theta) -> np.ndarray:
    """Of the parameters on their own scales, by the unconstrained ones."""
    size = len(family.scalars)
    slopes = [derivative(family.natural(a), raw(b)) for a in range(size) for b in range(size)]
    return np.reshape(evaluate(slopes, theta), (size, size))


def _symmetric(lower: Sequence[float], size: int) -> np.ndarray:
    matrix = np.empty((size, size))
    rows, columns = np.tril_indices(size)
    matrix[rows, columns] = matrix[columns, rows] = lower
    return matrix
