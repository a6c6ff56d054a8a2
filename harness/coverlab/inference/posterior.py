"""Credible and predictive intervals for a linear model with a Gaussian prior."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS, NORMAL
from coverlab.data.draws import Draw
from coverlab.estimators.estimates import Bread, repeated
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.expressions.graph import Node, constant
from coverlab.expressions.program import Program, number, number_in
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.draws import INTERVALS, USUAL_DRAWS, Draws, enough_draws
from coverlab.inference.options import OptionError
from coverlab.inference.variances import ModelBased, Variances
from coverlab.inference.wald import of_new_observations, t_critical, wald_records
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import posterior, selection

JEFFREYS, ESTIMATE = "jeffreys", "estimate"


@dataclass(frozen=True)
class Posterior(Inference):
    """The prior is N(0, tau S). Linear targets have exact limits; others take quantiles of so many `draws`."""

    tau: float = math.inf
    inverse_covariance: tuple[tuple[float, ...], ...] = ()
    """inv(S), if S is not the identity."""
    sigma: float | str = ""
    """Known; or integrated out under the prior 1 / sigma (`JEFFREYS`); or its maximum-likelihood `ESTIMATE`."""
    draws: int = 0
    exact: bool = False

    predicts = True

    def settled(self, setting: Setting) -> Self:
        setting.require("posterior", "the gaussian posterior", (Gives.MODEL, Gives.LEAST_SQUARES))
        if setting.predicting:
            setting.require("posterior", "a predictive interval", (Gives.NO_WEIGHTS,))
        n, size, is_flat = setting.process.n, setting.model.size, self.tau == math.inf
        sigma = self.sigma or (JEFFREYS if is_flat else ESTIMATE)
        if sigma == JEFFREYS and not is_flat:
            raise OptionError("sigma", "'sigma: jeffreys' goes with an infinite tau; give a number or 'estimate'")
        if n < size or (n == size and isinstance(sigma, str)):
            problem = f"there are too few rows ({n}) for {size} coefficients; with a known 'sigma', as many will do"
            raise OptionError("posterior", problem)
        if self.inverse_covariance and is_flat:
            raise OptionError("prior_covariance", "'prior_covariance' needs a finite 'tau'")
        exact = Gives.LINEAR_TARGETS in setting.gives
        draws = self.draws or (USUAL_DRAWS if exact else enough_draws(setting.levels))
        inverse = self.inverse_covariance or tuple(map(tuple, np.eye(size).tolist()))
        return replace(self, inverse_covariance=inverse, sigma=sigma, draws=draws, exact=exact)

    @property
    def choices(self) -> Mapping[str, object]:
        return {
            "posterior": "gaussian",
            "tau": self.tau,
            "prior_covariance": [f"{entry + 0.0:.12g}" for row in self.inverse_covariance for entry in row],
            "sigma": self.sigma,
            "draws": None if self.exact else self.draws,
        }

    def work(self, setting: Setting) -> float:
        return 1.0 if self.exact else 1 + self.draws / 20

    @property
    def keeps_the_estimates(self) -> bool:
        return self.tau == math.inf

    @property
    def draws_held(self) -> int:
        return 0 if self.exact else self.draws

    @property
    def _flat_prior_variance(self) -> ModelBased:
        if isinstance(self.sigma, float):
            return ModelBased(bread=Bread.EXPECTED, sigma=self.sigma)
        return ModelBased(bread=Bread.EXPECTED, variance="ml" if self.sigma == ESTIMATE else None)

    def _df(self, analysis: Analysis) -> Node:
        return self._flat_prior_variance.df(analysis.estimates) if self.sigma == JEFFREYS else constant(math.inf)

    def attach(self, analysis: Analysis) -> Records:
        estimates, tape = analysis.model_estimates, analysis.sample.tape
        noise = number(tape, self._flat_prior_variance.dispersion(estimates.fit))
        centre, root = self._update(analysis, noise)
        values, _ = estimates.at(tape, centre)
        if not self.exact:
            draws = Draws(self._draws(analysis, centre, root, noise), estimates)
            centres = values, estimates.status
            return draws.records(analysis, INTERVALS["percentile"], centres, draws.spread, estimates.no_rounding())
        variances = Variances.of(tape, tape.values(len(values)), number_in(noise))
        tape.call(
            linalg.solve_each,
            root=root,
            vectors=estimates.gradients,
            out=tape.values(len(values), len(centre)),
            quadratic_forms=variances.values,
        )
        if analysis.predicting:
            variances = of_new_observations(tape, variances, number_in(noise))
        records = wald_records(estimates, values, variances, t_critical(analysis, self._df(analysis)))
        records.draws = self._draws(analysis, centre, root, noise) if analysis.wants_draws else None
        return records

    def _update(self, analysis: Analysis, noise: Tile) -> tuple[Tile, Tile]:
        """The posterior's mean [p], and a root [p, p] of its covariance over the noise's variance [1]."""
        tape, fit = analysis.sample.tape, analysis.model_estimates.fit
        half, prior, root = (tape.values(fit.p, fit.p) for _ in range(3))
        precision = tape.constant(np.array(self.inverse_covariance) / self.tau)
        fit.design.tape.call(linalg.multiply, fit.design.basis, precision, half)
        fit.design.tape.call(linalg.multiply, half, fit.design.basis, prior)
        centre = tape.values(fit.p)
        tape.call(
            posterior.update,
            gram=fit.design.gram,
            estimate=fit.theta,
            prior_precision=prior,
            variance=noise,
            root=root,
            mean=centre,
        )
        # With no noise the mean is the estimate, and rounding must not move an interval of one point.
        tape.call(selection.copy_where, value=noise, wanted=0.0, source=fit.theta, out=centre)
        return centre, root

    def _draws(self, analysis: Analysis, centre: Tile, root: Tile, noise: Tile) -> Tile:
        """[t, draw]."""
        stream, p, df = analysis.sample.stream("posterior", self.draws), len(centre), self._df(analysis)

        def one(body: Tape, turn: np.ndarray) -> Tile:
            z, divisor = Program(body, p, stream=stream).column(Draw(NORMAL, ()).node(0, 1)), None
            if self.sigma == JEFFREYS:
                divisor = Program(body, 1, stream=stream).column(Draw(DISTRIBUTIONS["chisq"], ()).node(df) / df)
            theta = body.values(p)
            body.call(posterior.draw, mean=centre, root=root, variance=noise, normals=z, divisor=divisor, out=theta)
            return analysis.model_estimates.at(body, theta)[0]

        return repeated(analysis.sample.tape, self.draws, one)

    def asymptotic_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        return self._flat_prior_variance.asymptotic(asymptotics, estimator) if self.tau == math.inf else None
