"""A prediction interval from the fitted distribution's own quantiles, as if its parameters were known."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverlab.data.batch import Batch
from coverlab.estimators.estimator import Gives
from coverlab.estimators.families import Y, raw
from coverlab.expressions.graph import evaluate, substitute
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab.inference.options import OptionError
from coverlab_kernels.statistics import intervals


@dataclass(frozen=True)
class PlugIn(Inference):
    predicts = True

    def settled(self, setting: Setting) -> Self:
        if not setting.predicting:
            raise OptionError("plug_in", "'plug_in' is an interval for a new observation, so it needs 'predict'")
        setting.require("plug_in", "'plug_in'", (Gives.MODEL, Gives.DISTRIBUTION, Gives.NO_WEIGHTS))
        return self

    @property
    def choices(self) -> Mapping[str, object]:
        return {"plug_in": True}

    def work(self, setting: Setting) -> float:
        return 5.0

    def attach(self, analysis: Analysis) -> Records:
        estimates, sample, fit = analysis.model_estimates, analysis.sample, analysis.model_estimates.fit
        family = fit.family.full
        assert family.law and family.mean
        law, parameters, _ = family.law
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
            out[intervals.LOWER] = np.where(np.isnan(mean), np.nan, law.inverse(tails, 1 - tails, *values))
            out[intervals.UPPER] = np.where(np.isnan(mean), np.nan, law.inverse(1 - tails, tails, *values))

        return Records(analysis.cells(), finish=finish)
