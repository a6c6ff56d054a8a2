"""Which kind of fit a family has, and what exponential, Weibull and Cox fits share."""

import numpy as np

from coverlab.estimators.cox import BesideAConstant, CoxFit, PartialLikelihood, RiskSets
from coverlab.estimators.design import Design
from coverlab.estimators.families import ETA, Family
from coverlab.estimators.fitting import Fit
from coverlab.estimators.likelihood import FamilyOnRows, Likelihood
from coverlab.expressions.program import number, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import risk_sets, status

_RUNAWAY = 1e5  # a shape: the times would vary only in their fifth digit


class HazardFit(Fit):
    """An exponential or Weibull regression.

    Where the columns can fit the failures' log times exactly, the likelihood rises without bound with the shape. And a
    large shape can leave a group with no events so little hazard that its coefficient seems to have converged.
    """

    @property
    def reach(self) -> np.ndarray:
        return np.full(self.size, np.inf)

    def _by_newton(self, start: Fit | None) -> None:
        super()._by_newton(start)
        tape, squares = self.tape, self.tape.values(self.size, self.size)
        if self.family.scalars:
            state = fill(
                "where((s > 0) * (k > runaway), unbounded, s)",
                s=number_in(self.status),
                k=number_in(self.theta, self.p),
                runaway=_RUNAWAY,
                unbounded=status.NO_MAXIMUM,
            )
            tape.call(linalg.copy, number(tape, state), self.status)
        for j in range(self.p):
            tape.call(linalg.copy, self.design.gram[j, j, None], squares[j, j, None])
        tape.call(risk_sets.flag_plateau, gradient=self._gradient, root=self.root, squares=squares, status=self.status)


def kind_of_fit(family: Family) -> type[Fit]:
    if family.is_partial:
        return CoxFit
    return HazardFit if family.censored else Fit


def observed_at(tape: Tape, restricted: Fit, design: Design) -> tuple[Tile, Tile, Tile]:
    """The gradient and information of a model with the design's columns, at a fit with fewer; and their status [1]."""
    family = restricted.family
    eta, theta = tape.columns(restricted.n), tape.values(design.p + len(family.scalars))
    restricted.write(tape, [(ETA, eta)], restricted.theta)
    design = BesideAConstant(design) if family.is_partial else design
    whole = FamilyOnRows(tape, family, design, restricted.y, eta, restricted.covariates)
    if family.scalars:
        tape.call(linalg.copy, restricted.theta[restricted.p :], theta[design.p :])
    sets = RiskSets(whole) if family.is_partial else None
    likelihood = PartialLikelihood(sets, theta, False) if sets else Likelihood(whole, theta, False)
    tape.extend(likelihood.steps)
    return likelihood.gradient, likelihood.information, sets.status if sets else design.status
