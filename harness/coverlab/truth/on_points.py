"""An estimator fitted to one set of the population's points, and what those points leave out."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.estimates import Bread
from coverlab.expressions.graph import Node
from coverlab.population.existence import Tails
from coverlab.population.points import Partner, Points, without_overflow
from coverlab.population.rare_events import NEAREST, rare_events
from coverlab.population.scores import mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.theory import InPopulation, MissedEvents, rounding


class OnPoints:
    """About `size` points for the estimator's `nodes`, as far out as `reach`, each with these `partners`."""

    def __init__(
        self,
        estimator: InPopulation,
        process: Process,
        nodes: list[Node],
        size: int,
        reach: float,
        partners: Sequence[Partner] = (),
    ) -> None:
        self.estimator = estimator
        self.points = points = Points(process, nodes, size, partners=bool(partners), reach=reach)
        at_points = points.values(nodes)
        pairs = {partner: points.pairs(nodes, partner) for partner in partners}
        sets, self.weights = without_overflow([at_points, *(pair.values for pair in pairs.values())], points.weights)
        self.pair_weights = {partner: pair.weights * (self.weights > 0) for partner, pair in pairs.items()}
        """Of a point with each kind of partner."""
        self.fit = estimator.linearise(sets, self.weights)
        self._values, self._tails = sets[0], dict[float, Tails]()

    def truth(self, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With its error, which is 0 where the scramblings agree to rounding. `scale` is as in `Theory`."""
        truth, error = mean_and_error(self.fit.values)
        truth[~np.isfinite(truth) | bool(self.fit.problem)] = np.nan
        return truth, np.where(error <= rounding(truth, scale) + 1e-12 * abs(truth), 0.0, error)

    def tails(self, reach: float) -> Tails:
        """Of the fit's estimating functions."""
        if reach not in self._tails:
            points = self.points
            self._tails[reach] = Tails(points.nodes, points.process.n, points.means, self.fit.integrands, reach)
        return self._tails[reach]

    @cached_property
    def missed(self) -> MissedEvents:
        """The fit is made again with the events as points of weight 0, whose influences say what they would change."""
        events, targets = rare_events(self.points), len(self.fit.values)
        chances = np.array([event.chance for event in events])
        shifts, squares = np.zeros((2, len(events), targets))
        if not events or self.fit.problem:
            return MissedEvents(chances, shifts, squares)
        added = np.hstack([np.hstack([event.before, event.after]) for event in events])  # [node, point]
        shape, added_shape = self.weights.shape, (added.shape[1], SCRAMBLINGS)
        values = [
            np.vstack([np.broadcast_to(old, shape), np.broadcast_to(new[:, None], added_shape)])
            for old, new in zip(self._values, added, strict=True)
        ]
        fit = self.estimator.linearise([values], np.vstack([self.weights, np.zeros(added_shape)]))
        moves = np.array([not np.array_equal(event.before, event.after) for event in events])
        for t in range(targets):
            for changes, moment in zip((shifts, squares), fit.influence(t, Bread.OBSERVED), strict=True):
                before, after = np.moveaxis(moment[0, shape[0] :, 0].reshape(len(events), 2, NEAREST), 1, 0)
                changes[moves, t] = np.nan_to_num(abs(after - before).mean(1), nan=np.inf, posinf=np.inf)[moves]
        return MissedEvents(chances, shifts, squares)
