"""A family's view of a distribution: its closest member, and KL near a member."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coverlab.data.distributions import COUNT
from coverlab.data.process import Process
from coverlab.errors import InputError, unknown
from coverlab.estimators.families import Y, raw
from coverlab.experiment.document import option
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, Node, apply, evaluate, variable
from coverlab.expressions.resolve import Scope
from coverlab.information import exact, quadrature
from coverlab.information.laws import Law, Member, of_member, read, univariate
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.of_models import ModelInPopulation
from coverlab_kernels.statistics import status


@dataclass(frozen=True)
class Projection:
    """H is minus the mean Hessian of one observation's log-likelihood, and J its score's mean square."""

    parameters: pd.Series
    kl: float
    H: pd.DataFrame
    J: pd.DataFrame
    sandwich: pd.DataFrame
    """inv(H) J inv(H): n times the variance of the maximum-likelihood estimate."""


def closest(p: Any, family: Any = "normal") -> Projection:
    """The member of an iid family that minimises KL(p, member): where its maximum-likelihood fit to p's draws tends."""
    law, y = univariate(read(p)), variable("draw", per_row=True)
    model = ModelReader(Process(1, {}), Scope({"y": y}), Scenario({}), option(family, "family")).model(
        option("y", "family")
    )
    chosen, count = model.family, len(model.family.scalars)
    if chosen.discrete not in (None, law.discrete):
        raise InputError(
            f"one of p and the {chosen.name} family is discrete and the other is not, so every member is infinitely far"
        )
    nodes, at = [ONE, apply("log1p", Y * Y)], dict[Node, float]()

    def integrand(given: quadrature.Given) -> np.ndarray:
        return np.array([value + np.zeros(given[Y].shape) for value in evaluate(nodes, {**given, **at})])

    for _ in range(2):  # the second pass refines the nodes for the fit that the first found
        found = quadrature.nodes([law], integrand)
        valid = evaluate([chosen.responses.valid], found.given)[0] + 0 * found.weights != 0
        if found.weights[~valid].sum() > 1e-12:
            raise InputError(f"p has values that the {chosen.name} family cannot, so every member is infinitely far")
        kept = valid & (abs(found.given[Y]) < 1e70) & (abs(found.weights) > 1e-200)
        weights = np.tile(found.weights[kept, None], SCRAMBLINGS)
        points = [found.given[Y][kept, None], np.zeros(()), np.zeros(())]
        fit = ModelInPopulation(model).fit([points], weights / weights.sum(0)).fit
        if (state := float(fit.status[0, 0])) != status.OK:
            raise InputError(f"no member of the {chosen.name} family is closest ({status.NAMES[int(state)]})")
        at = {raw(k): value for k, value in enumerate(np.array(fit.theta)[:, 0])}
        nodes = [
            chosen.loglik,
            *(entry for row in chosen.curvatures for entry in row),
            *(a * b for k, a in enumerate(chosen.scores) for b in chosen.scores[: k + 1]),
        ]
    with np.errstate(all="ignore"):
        loglik, *entries = quadrature.nodes([law], integrand).means()
        if not math.isfinite(loglik):
            raise InputError(f"p's tails are too heavy for the {chosen.name} family: every member is infinitely far")
        slopes = [derivative(chosen.natural(a), raw(b)) for a in range(count) for b in range(count)]
        jacobian = np.reshape(evaluate(slopes, at), (count, count))
        h, j = (_symmetric(half, count) for half in np.split(np.array(entries), 2))
        bread, inverse = jacobian @ np.linalg.inv(h), np.linalg.inv(jacobian)
        sandwich = bread @ j @ bread.T
        h, j = (inverse.T @ matrix @ inverse for matrix in (h, j))
    names = [scalar.name for scalar in chosen.scalars]
    distance = (
        exact.kl(law, of_member(chosen.law[0], *evaluate(chosen.law[1], at)))
        if chosen.law
        else -exact.entropy(law) - loglik
    )
    parameters = pd.Series(evaluate(map(chosen.natural, range(count)), at), names, float)
    return Projection(parameters, float(distance), *(pd.DataFrame(matrix, names, names) for matrix in (h, j, sandwich)))


def _symmetric(lower: np.ndarray, size: int) -> np.ndarray:
    matrix, (a, b) = np.empty((size, size)), np.tril_indices(size)
    matrix[a, b] = matrix[b, a] = lower
    return matrix


def _regular(law: Law) -> Member:
    if not law.member or not law.member.law.information:
        raise InputError(
            "the Fisher information needs one member of a named family with a fixed support: not a mixture or a vector"
        )
    return law.member


def fisher_information(p: Any) -> pd.DataFrame:
    """Of one observation, at a member such as "gamma(4, 1)"."""
    member = _regular(univariate(read(p)))
    names = [name for name, domain in member.law.parameters.items() if domain != COUNT]
    entries = member.law.information_between(member.parameters)
    return pd.DataFrame([[entries[a, b].value for b in names] for a in names], names, names)


def quadratic(p: Law, q: Law) -> float:
    """d' I d / 2, with the information at p and d the step in the parameters to q."""
    first, second = _regular(p), q.member
    if (
        not second
        or second.law is not first.law
        or (first.law.name == "binomial" and first.parameters[0] != second.parameters[0])
    ):
        raise InputError("the quadratic approximation needs p and q to be members of one family")
    step = dict(zip(first.law.parameters, np.subtract(second.parameters, first.parameters).tolist(), strict=True))
    return (
        sum(
            step[a] * step[b] * entry.value
            for (a, b), entry in first.law.information_between(first.parameters).items()
            if step[a] and step[b]
        )
        / 2
    )


def kl_curve(p: Any, parameter: str, values: Iterable[float]) -> pd.DataFrame:
    """KL from p to the members with one parameter moved, exactly and by the quadratic approximation."""
    law = univariate(read(p))
    member = _regular(law)
    if parameter not in member.law.parameters:
        raise unknown("parameter", parameter, member.law.parameters)
    named = dict(zip(member.law.parameters, member.parameters, strict=True))
    others = [(float(value), of_member(member.law, *(named | {parameter: value}).values())) for value in values]
    return pd.DataFrame(
        [(value, exact.kl(law, q), quadratic(law, q)) for value, q in others], columns=[parameter, "exact", "quadratic"]
    )
