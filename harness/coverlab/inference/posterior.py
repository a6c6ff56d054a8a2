"""Credible and predictive intervals for a linear model with a Gaussian prior."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from coverlab.data.distributions import DISTRIBUTIONS
from coverlab.data.draws import NORMAL, Draw, constant_root
from coverlab.errors import at
from coverlab.estimators.estimates import repeated
from coverlab.experiment.document import Field
from coverlab.expressions.graph import variable
from coverlab.expressions.program import Program
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab.inference.draws import MOST_DRAWS, USUAL_DRAWS, Draws, enough_draws
from coverlab.inference.rounding import no_rounding
from coverlab.inference.variances import StandardError, Variance
from coverlab.inference.wald import critical_values, wald_limits, with_noise
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import posterior


class Posterior(Method):
    """The prior is N(0, tau S). Linear targets have exact limits; others take quantiles of `draws`."""

    OPTIONS = ("tau", "prior_covariance", "sigma", "draws")
    WHOLE = ("prior_covariance",)
    predicts = True

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked, number, n = options["posterior"], setting.scenario.number, setting.process.n
        asked.word(["gaussian"], "posterior")
        model = setting.model(asked, "the gaussian posterior", least_squares=True)
        tau = (
            number(options["tau"])
            if "tau" in options and options["tau"].text().lower() not in ("infinite", "infinity")
            else None
        )
        self.tau = math.inf if tau is None or tau.decimal() == math.inf else tau.number(0)
        self.draws = number(options["draws"]).integer(2, MOST_DRAWS) if "draws" in options else None
        self.exact = model.targets.linear
        with at(asked.place):
            self.count = self._count(setting.levels)
        sigma = options.get("sigma")
        word = sigma.text().lower() if sigma else "jeffreys" if self.tau == math.inf else "estimate"
        if word == "jeffreys" and self.tau < math.inf:
            raise (sigma or asked).error("'sigma: jeffreys' goes with an infinite tau; give a number or 'estimate'")
        dispersion = {"jeffreys": "unbiased", "estimate": "ml"}.get(word) or number(options["sigma"]).number(0)
        self.se, self.df = StandardError("fisher", None, dispersion), n - model.size if word == "jeffreys" else math.inf
        if n < model.size + isinstance(dispersion, str):
            raise asked.error(
                f"there are too few rows ({n}) for {model.size} coefficients; with a known 'sigma', as many will do"
            )
        self.precision = np.eye(model.size) / self.tau
        if given := options.get("prior_covariance"):
            if self.tau == math.inf:
                raise given.error("'prior_covariance' needs a finite 'tau'")
            self.precision = _precision(given, model.size, setting) / self.tau
        self.work = 1.0 if model.targets.linear else 1 + self.count / 20

    def _count(self, levels: Sequence[float]) -> int:
        return self.draws or (USUAL_DRAWS if self.exact else enough_draws(levels))

    def attach(self, analysis: Analysis) -> Limits:
        estimates, tape, fit = analysis.fitted, analysis.sample.tape, analysis.fitted.fit
        (scale, times), noise, squares = self.se.dispersion_of(estimates), tape.values(1), variable("squares")
        Program(tape, 1, {squares: scale}).write([(squares * times, noise)])
        half, prior, root = (tape.values(fit.p, fit.p) for _ in range(3))
        fit.design.tape.call(linalg.multiply, fit.design.basis, tape.constant(self.precision), half)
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
        values = estimates.at(tape, centre)[0]
        draws = (
            self._draws(analysis, centre, root, noise) if analysis.wants_draws or not estimates.targets.linear else None
        )
        if not estimates.targets.linear:
            assert draws is not None
            found = Draws(draws, estimates)
            return found.limits(
                analysis, "percentile", (values, estimates.status), found.spread, no_rounding(estimates)
            )
        variance = Variance(tape.values(len(values)), noise, 1.0, tape.values(1))
        tape.call(
            linalg.solve_each,
            root=root,
            vectors=estimates.gradients,
            out=tape.values(len(values), fit.p),
            quadratic_forms=variance.values,
        )
        variance = with_noise(analysis, variance, (noise, 1.0)) if analysis.predicting else variance
        limits = wald_limits(analysis, values, variance, critical_values(analysis.levels, self.df))
        limits.draws = draws
        return limits

    def _draws(self, analysis: Analysis, centre: Tile, root: Tile, noise: Tile) -> Tile:
        count = self._count(analysis.levels)
        stream, p = analysis.sample.stream("posterior", count), len(centre)

        def one(body: Tape, turn: np.ndarray) -> Tile:
            z, theta, divisor = (
                Program(body, p, stream=stream).column(Draw(NORMAL, ()).node(0, 1)),
                body.values(p),
                None,
            )
            if self.df < math.inf:
                divisor = Program(body, 1, stream=stream).column(
                    Draw(DISTRIBUTIONS["chisq"], ()).node(self.df) / self.df
                )
            body.call(posterior.draw, mean=centre, root=root, variance=noise, normals=z, divisor=divisor, out=theta)
            return analysis.fitted.at(body, theta)[0]

        return repeated(analysis.sample.tape, count, one)

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return self.se.limit(limits, True) if self.tau == math.inf else None


def _precision(given: Field, size: int, setting: Setting) -> np.ndarray:
    """The inverse of a matrix, or of exchangeable(rho) or ar1(rho)."""
    with at(given.place):
        inverse = np.linalg.inv(constant_root(given.syntax(), size, setting.scope))
    return inverse.T @ inverse
