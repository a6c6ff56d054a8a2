"""The method that has an estimate and nothing else."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from coverlab.estimators.estimator import Gives
from coverlab.inference.base import Analysis, Inference, Records, Setting
from coverlab_kernels.numerics import linalg
from coverlab_kernels.statistics import intervals


@dataclass(frozen=True)
class PointEstimate(Inference):
    has_errors = has_limits = has_linear_shortcut = False

    def settled(self, setting: Setting) -> Self:
        setting.require("estimate", "a point estimate", (Gives.ESTIMATES,))
        return self

    @property
    def choices(self) -> Mapping[str, object]:
        return {"point": True}

    def work(self, setting: Setting) -> float:
        return 0.0

    def attach(self, analysis: Analysis) -> Records:
        estimates, cells = analysis.estimates, analysis.cells()
        cells[intervals.SE : intervals.STATUS] = np.nan
        for level in range(len(analysis.levels)):
            estimates.tape.call(linalg.copy, estimates.values, cells[intervals.ESTIMATE, :, level])
            estimates.tape.call(linalg.copy, estimates.status, cells[intervals.STATUS, :, level])
        return Records(cells)
