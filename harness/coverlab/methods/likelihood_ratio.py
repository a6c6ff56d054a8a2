"""Profile-likelihood intervals, and the likelihood-ratio region."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from coverlab.experiment.document import Field
from coverlab.expressions.graph import Node, constant, substitute, total, variable
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import fill
from coverlab.methods.base import Analysis, Limits, Method, Setting
from coverlab.methods.variances import StandardError
from coverlab.methods.wald import critical_values, wald_limits
from coverlab.models.families import ETA, Y, raw
from coverlab.models.fitting import Design, Fit, Likelihood
from coverlab.models.model import Model
from coverlab_kernels import intervals, linalg, profile
from coverlab_kernels.tape import Tile


class LikelihoodRatio(Method):
    has_joint, has_errors = True, False

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked = options["likelihood_ratio"]
        model = setting.model(asked, "a likelihood-ratio interval")
        if setting.process.n <= model.size:
            raise asked.error(f"a likelihood-ratio interval needs more rows than parameters ({model.size})")
        self.gaussian, self.dispersed = model.family.least_squares, model.family.with_dispersion is not None
        self.work = 0.3 if self.gaussian and model.targets.linear else 3.0 * len(model.labels)

    def attach(self, analysis: Analysis) -> Limits:
        estimates, tape, squares = analysis.fitted, analysis.sample.tape, critical_values(analysis.levels) ** 2
        if estimates.exactly_linear:  # twice the drop is n log(1 + z^2 / n), with the maximum-likelihood error
            variance, n = StandardError("fisher", dispersion="ml").variance(estimates), estimates.n
            limits = wald_limits(analysis, estimates.values, variance, np.sqrt(n * np.expm1(squares / n)))
        else:
            limits = Limits(analysis.cells())
            self._search(analysis, squares, limits.cells)
        tape.call(intervals.bounded, estimates.values, estimates.status, limits.cells)
        return limits

    @staticmethod
    def _search(analysis: Analysis, squares: np.ndarray, cells: Tile) -> None:
        estimates, tape, fit = analysis.fitted, analysis.sample.tape, analysis.fitted.fit.full
        theta, slope = tape.values(fit.size), tape.values(fit.size)
        likelihood, targets = Likelihood(fit, theta), tape.body()
        values, arguments = estimates.at(targets, theta)
        gradients = estimates.gradients_at(targets, arguments)
        ceiling = [np.inf] * fit.p + [3.0 if scalar.unbounded else np.inf for scalar in fit.family.scalars]
        work = (
            tape.constant(fit.reach),
            tape.constant(ceiling),
            tape.values(fit.size, fit.size),
            tape.values(4, fit.size),
        )
        for t in range(len(values)):
            evaluate = tape.body()
            evaluate.extend(likelihood.steps)
            evaluate.extend(targets)
            evaluate.call(linalg.copy, gradients[t], slope[: estimates.p])
            state = evaluate, theta, likelihood.value, likelihood.gradient, likelihood.information, values[t:], slope
            for level, square in enumerate(squares):
                for side, signed in ((intervals.LOWER, -square), (intervals.UPPER, square)):
                    ends = estimates.status[t:], cells[side, t, level:]
                    tape.call(profile.profile_limit, *state, fit.theta, float(signed), *work, *ends)

    def limit(self, limits: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return limits["observed"] if self.gaussian or not self.dispersed else None

    def joint(self, analysis: Analysis, whole: Model, truth: np.ndarray) -> Tile:
        """A dispersion is not part of the parameter, and is maximised over."""
        sample, tape, fit, family = analysis.sample, analysis.sample.tape, analysis.fitted.fit, whole.family
        eta = whole.matrix.offset + total(
            b * column for b, column in zip(truth.tolist(), whole.matrix.columns, strict=False)
        )
        offset, at_truth = sample.columns([eta])[0], tape.values(1)
        if family.with_dispersion:
            held = replace(family.with_dispersion, mean=None)
            at_truth = Fit(tape, held, Design(tape, fit.x[:0]), fit.y, offset).loglik
        else:
            known = {raw(k): fill(s.domain.unlink, a=constant(truth[fit.p + k])) for k, s in enumerate(family.scalars)}
            node = Node("sum", tuple(substitute([family.loglik], known)))
            Program(tape, fit.n, {Y: fit.y, ETA: offset}).write([(node, at_truth)])
        best, other, found = variable("best"), variable("other"), tape.values(1)
        Program(tape, 1, {best: fit.loglik, other: at_truth}).write([(2 * (best - other), found)])
        return found
