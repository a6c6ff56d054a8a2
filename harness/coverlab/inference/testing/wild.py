"""The wild bootstrap's test of some coefficients, with the hypothesis imposed on the resamples."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from coverlab.estimators.estimates import repeated
from coverlab.expressions.program import number, number_in
from coverlab.inference.base import Analysis, Records, Setting
from coverlab.inference.bootstrap import check_studentizer, require_of, t_statistics
from coverlab.inference.schemes import Wild
from coverlab.inference.testing.base import AgainstDraws, Computed
from coverlab.inference.testing.statistics import WaldStatistic
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics.intervals import ESTIMATE, SE


@dataclass(frozen=True)
class WildTest(AgainstDraws):
    """One coefficient has its t ratio, in both tails, as the inverted interval does. Several have Wald's statistic."""

    statistic: WaldStatistic
    scheme: Wild

    @property
    def by_cluster(self) -> bool:
        return self.scheme.by_cluster

    def settled(self, setting: Setting) -> Self:
        require_of(self.scheme, setting)
        self.statistic.require_a_restricted_fit(setting, "bootstrap", "the wild bootstrap's test")
        settled = super().settled(setting)
        check_studentizer(settled.statistic.wald.se, self.scheme)
        return replace(settled, tails="both" if len(self.statistic.hypothesis) == 1 else "upper")

    @property
    def choices(self) -> Mapping[str, object]:
        return {**super().choices, "bootstrap": self.scheme.name, **self.scheme.choices}

    def attach(self, analysis: Analysis) -> Records:
        estimator, estimates, statistic = analysis.estimator, analysis.estimates, self.statistic
        assert estimator
        tape, se, computed = estimates.tape, statistic.wald.se, statistic.of_estimates(estimator, estimates)
        residuals = statistic.restricted_fit(estimator, analysis.sample.frame).fit.residuals
        stream = estimates.frame.stream(*self.scheme.purpose(self.resamples))
        if self.tails == "both":
            cells, hypothesis = statistic.cells(estimator, estimates), tape.constant(statistic.hypothesis)
            ratio = (number_in(cells[ESTIMATE]) - number_in(hypothesis)) / number_in(cells[SE])
            computed = Computed(number(tape, ratio), computed.status)

        def draw(body: Tape, turn: np.ndarray) -> Tile:
            again = estimates.on(self.scheme.around(residuals, estimates, stream, body))
            if self.tails == "both":
                return t_statistics(se, hypothesis, cells[SE], again)
            return statistic.of_estimates(estimator, again).value

        return self.among_draws(analysis, computed, repeated(tape, self.resamples, draw))
