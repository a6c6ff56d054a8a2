"""A family's view of a distribution: its closest member, and KL near a member."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from coverlab.api.laws import read
from coverlab.data.probabilities import OutermostScope
from coverlab.data.process import Process
from coverlab.errors import unknown
from coverlab.experiment.document import option
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader
from coverlab.expressions.graph import variable
from coverlab.information import exact, fisher, projection
from coverlab.information.laws import of_member, univariate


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
    law = univariate(read(p))
    scope = OutermostScope({"y": variable("draw", per_row=True)})
    reader = ModelReader(Process(1, {}), scope, Scenario({}), option(family, "family"))
    model = reader.model(option("y", "family"))
    best = projection.closest(law, model)
    names = [scalar.name for scalar in model.family.scalars]
    return Projection(
        parameters=pd.Series(best.parameters, names),
        kl=best.kl,
        H=pd.DataFrame(best.h, names, names),
        J=pd.DataFrame(best.j, names, names),
        sandwich=pd.DataFrame(best.sandwich, names, names),
    )


def fisher_information(p: Any) -> pd.DataFrame:
    """Of one observation, at a member such as "gamma(4, 1)"."""
    member = fisher.regular(univariate(read(p)))
    names = [name for name in member.by_name if name not in member.distribution.counts]
    entries = fisher.information(member)
    return pd.DataFrame([[entries[a, b] for b in names] for a in names], names, names)


def kl_curve(p: Any, parameter: str, values: Iterable[float]) -> pd.DataFrame:
    """KL from p to the members with one parameter moved, exactly and by the quadratic approximation."""
    law = univariate(read(p))
    member = fisher.regular(law)
    if parameter not in member.by_name:
        raise unknown("parameter", parameter, member.by_name)
    rows = []
    for value in values:
        moved = of_member(member.distribution, *(member.by_name | {parameter: value}).values())
        rows.append((float(value), exact.kl(law, moved), fisher.quadratic(law, moved)))
    return pd.DataFrame(rows, columns=[parameter, "exact", "quadratic"])
