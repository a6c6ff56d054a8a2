"""Statistics of weighted points of the population.

The targets and their influences are the estimator's own expressions. NumPy evaluates them, because on a frame each new
set of targets would take about twice as long to compile. A quantile is the distribution's own, and not the points'.
"""

from collections.abc import Sequence

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.estimators.statistics import Statistics
from coverlab.estimators.summaries import COUNT, Centre, Sum, centred
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ZERO, Node, evaluate, walk
from coverlab.population.conditional import moments, without_clusters
from coverlab.population.existence import Integrands
from coverlab.population.marginals import Population
from coverlab.population.scores import with_error
from coverlab.truth.stand_ins import or_one
from coverlab.truth.theory import InfluenceMoments, InPopulation, Integrated, Linearisation

_COUNT = 2.0**80
"""A sample so large that n - 1 is n."""


class StatisticsInPopulation(InPopulation):
    def __init__(self, statistics: Statistics, process: Process) -> None:
        self.columns, self.summaries = statistics.columns, statistics.summaries
        self._terms = [one.term for one in self.summaries.sums.values()]
        self._quantiles: dict[Node, np.ndarray] = {}
        """[scrambling], with the spread of their errors."""
        for x, quantiles in self.summaries.quantiles.items():
            values, errors = Population(process).quantiles(self.columns[x], np.array([one.p for one in quantiles]))
            self._quantiles |= zip((one.node for one in quantiles), with_error(values, errors), strict=True)

    def nodes(self, clustered: bool) -> list[Node]:
        """The columns, then the variance of any draws that have been integrated out of the only one."""
        if len(self.columns) == 1 and self.summaries.means_alone:
            return list(moments(self.columns[0] if clustered else without_clusters(self.columns)[0], []))
        summed = {x for one in self.summaries.sums.values() for x in one.columns}
        return [*(column if x in summed else ZERO for x, column in enumerate(self.columns)), ZERO]

    def integrated(self) -> Integrated | None:
        return Integrated(self.columns[0], []) if len(self.columns) == 1 and self.summaries.means_alone else None

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        *columns, variance = (
            np.stack([np.broadcast_to(values, weights.shape) for values in by_set])
            for by_set in zip(*sets, strict=True)
        )
        given: dict[Node, np.ndarray | float] = {COUNT: _COUNT, **self._quantiles}
        for x, column in enumerate(columns):
            given[Centre(x).node] = centre = (weights * column[0]).sum(0)
            given[centred(x)] = column - centre
        for node, terms in zip(self.summaries.sums, evaluate(self._terms, given), strict=True):
            given[node] = _COUNT * (weights * terms[0]).sum(0)
        has_variance = bool(np.isfinite(variance).all())
        variance = or_one(variance)

        def influence(t: int, bread: Bread) -> InfluenceMoments:
            target = self.summaries.targets[t]
            nodes = self.summaries.influences[t], derivative(target, Sum(0).node)
            u, slope = (_COUNT * value for value in evaluate(nodes, given))
            # A draw that was integrated out moves the influence as it moves the one sum.
            square = u * u + slope * slope * variance
            is_smooth = self._quantiles.keys().isdisjoint(walk([target]))
            return InfluenceMoments(
                np.broadcast_to(u, variance.shape), square if is_smooth else np.full(variance.shape, np.nan)
            )

        values = [np.broadcast_to(value, weights.shape[1:]) for value in evaluate(self.summaries.targets, given)]
        return Linearisation(np.array(values), influence, self._integrands, has_variance)

    def _integrands(self, values: Sequence[np.ndarray]) -> Integrands:
        """For each target, the largest of the terms that its sums add up."""
        *columns, variance = (abs(value[..., 0]) for value in values)
        given = {centred(x): column for x, column in enumerate(columns)}
        terms = dict(zip(self.summaries.sums, evaluate(self._terms, given), strict=True))
        score = np.zeros((len(self.summaries.targets), *variance.shape))
        for t, target in enumerate(self.summaries.targets):
            for node in terms.keys() & set(walk([target])):
                score[t] = np.fmax(score[t], terms[node])
        return Integrands(score, np.fmax(score, np.sqrt(variance)), np.zeros(score.shape))
