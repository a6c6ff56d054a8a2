"""An interval that is made on another scale, and brought back."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from coverlab.estimators.estimator import Estimator
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import apply, evaluate, variable
from coverlab.expressions.program import Program, column_in
from coverlab.inference.adjusted import Adjusted, copied
from coverlab.inference.asymptotics import Asymptotics
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.options import OptionError
from coverlab_kernels.numerics import linalg
from coverlab_kernels.statistics.intervals import ESTIMATE, LOWER, SE, UPPER


class Scale(NamedTuple):
    """Two increasing operations."""

    there: str
    back: str


SCALES = {"log": Scale("log", "exp"), "logit": Scale("logit", "expit"), "atanh": Scale("atanh", "tanh")}


@dataclass(frozen=True)
class OnScale(Adjusted):
    scale: Scale

    def settled(self, setting: Setting) -> Self:
        if not self.inner.has_limits:
            raise OptionError("scale", "'scale' is for an interval, and this method has none")
        if setting.estimator is None or not self.inner.keeps_the_estimates or self.inner.is_test:
            raise OptionError("scale", "'scale' goes with standard errors, a bootstrap's interval or written limits")
        return replace(self, inner=self.inner.settled(replace(setting, estimator=self._there(setting.estimator))))

    def _there(self, estimator: Estimator) -> Estimator:
        return estimator.with_nodes(tuple(apply(self.scale.there, node) for node in estimator.nodes), estimator.labels)

    def attach(self, analysis: Analysis) -> Records:
        """The error is brought back by the delta method. An estimate that the scale lacks stays, with no interval."""
        estimates, tape, back = analysis.estimates, analysis.sample.tape, self.scale.back
        assert analysis.estimator
        estimator = self._there(analysis.estimator)
        there = estimates.once(self.scale, lambda: replace(analysis, estimator=estimator))
        records = self.inner.attach(there)
        cells, count = copied(tape, records.cells), len(analysis.labels)
        for level in range(len(analysis.levels)):
            fields = tape.columns(UPPER + 1, count)
            for field, column in enumerate(fields):
                tape.call(linalg.copy, cells[field, :, level], column)
            estimate, se, lower, upper = map(column_in, fields)
            brought_back = [se * derivative(apply(back, estimate), estimate), apply(back, lower), apply(back, upper)]
            for field, column in zip((SE, LOWER, UPPER), Program(tape, count).columns(brought_back), strict=True):
                tape.call(linalg.copy, column, cells[field, :, level])
            tape.call(linalg.copy, estimates.values, cells[ESTIMATE, :, level])
        draws = None
        if analysis.wants_draws and records.draws is not None:
            draws = Program(tape, records.draws.shape[1]).columns([apply(back, column_in(d)) for d in records.draws])
        return replace(records, cells=cells, draws=draws)

    def evidence(self, records: np.ndarray, hypothesis: np.ndarray) -> np.ndarray:
        x = variable("x")
        there, moved = apply(self.scale.there, x), records.copy()
        for field in (ESTIMATE, LOWER, UPPER):
            moved[field] = evaluate([there], {x: records[field]})[0]
        moved[SE] *= evaluate([derivative(there, x)], {x: records[ESTIMATE]})[0]
        return self.inner.evidence(moved, evaluate([there], {x: hypothesis})[0])

    def asymptotic_interval_variance(self, asymptotics: Asymptotics, estimator: Estimator) -> np.ndarray | None:
        """A smooth change of scale leaves it as it is, to first order."""
        return self.inner.asymptotic_interval_variance(asymptotics, estimator)
