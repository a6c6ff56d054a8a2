"""A prediction interval from the fitted distribution's own quantiles, as if its parameters were known."""

from collections.abc import Mapping

import numpy as np

from coverlab.data.sample import Batch
from coverlab.estimators.families import Y, raw
from coverlab.experiment.document import Field
from coverlab.expressions.graph import evaluate, substitute
from coverlab.inference.base import Analysis, Limits, Method, Setting
from coverlab_kernels.statistics import intervals


class PlugIn(Method):
    predicts = True
    work = 5.0

    def __init__(self, options: Mapping[str, Field], setting: Setting) -> None:
        asked = options["plug_in"]
        if not setting.predicting:
            raise asked.error("'plug_in' is an interval for a new observation, so it needs 'predict'")
        if not setting.model(asked, "'plug_in'").family.full.law:
            raise asked.error("'plug_in' needs the family's quantiles, and a log-density alone does not give them")

    def attach(self, analysis: Analysis) -> Limits:
        estimates, sample, fit = analysis.fitted, analysis.sample, analysis.fitted.fit
        family = fit.family.full
        assert family.law and family.mean
        law, parameters = family.law
        parameters = tuple(substitute(parameters, {family.mean: Y}))
        means, states, theta = (
            sample.collect(tile[None]) for tile in (estimates.values, estimates.status, fit.estimate)
        )
        tails = (1 - np.array(analysis.levels))[:, None] / 2

        def finish(batch: Batch, out: np.ndarray) -> None:
            mean, status = means(batch)[0][:, None], states(batch)[0][:, None]
            given = {Y: mean} | {raw(k): row for k, row in enumerate(theta(batch)[0, fit.p :])}
            values = [np.where(np.isnan(mean), 0.5, value) for value in evaluate(parameters, given)]
            out[intervals.ESTIMATE], out[intervals.SE], out[intervals.STATUS] = mean, np.nan, status
            out[intervals.LOWER] = law.inverse(tails, 1 - tails, *values) + 0 * mean
            out[intervals.UPPER] = law.inverse(1 - tails, tails, *values) + 0 * mean

        return Limits(analysis.cells(), finish=finish)
