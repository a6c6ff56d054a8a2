"""An estimator's large-sample variance and the limits of its sandwich estimates, from its influences at points.

With u a row's influence and v that of another row of its cluster, n times the variance is

    var(u) + the sum over those other rows of cov(u, v).

A sandwich estimates E u^2, and a cluster sandwich adds the sum of E u v. They exceed the variance if rows are fixed and
their influences have means of their own.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverlab.estimators.estimates import Bread
from coverlab.inference.asymptotics import Meat
from coverlab.population.points import Partner
from coverlab.population.scores import mean_and_error
from coverlab.population.sobol import SCRAMBLINGS
from coverlab.truth.on_points import OnPoints
from coverlab.truth.theory import Theory


def with_variances(on_points: OnPoints) -> Theory:
    """The fit's values as truths, whether or not they exist."""
    fit, count = on_points.fit, len(on_points.fit.values)
    limits = {(meat, bread): np.empty((count, SCRAMBLINGS)) for meat in (Meat.ROWS, Meat.CLUSTERS) for bread in Bread}
    variance, scale = np.empty((count, SCRAMBLINGS)), np.empty(count)
    for t in range(count):
        observed = _Influence.of(on_points, t, Bread.OBSERVED)
        expected = _Influence.of(on_points, t, Bread.EXPECTED) if fit.two_breads else observed
        variance[t], scale[t] = observed.variance(), observed.scale()
        for bread, u in ((Bread.OBSERVED, observed), (Bread.EXPECTED, expected)):
            limits[Meat.ROWS, bread][t] = u.mean_square
            limits[Meat.CLUSTERS, bread][t] = u.mean_square + u.cluster_products
    truth, error = mean_and_error(fit.values)
    scale, truncated = np.nan_to_num(np.array([scale, variance.mean(1)]), posinf=0).clip(0)
    theory = Theory(truth, error, variance, {**limits, **fit.model_based}, scale, truncated)
    return theory.without_variances(np.full(count, not fit.has_variance))


@dataclass(frozen=True)
class _Influence:
    """A row's influence u on one target. Arrays are [point, scrambling], and results [scrambling]."""

    on_points: OnPoints
    mean: np.ndarray
    """Over the draws that were integrated out."""
    square: np.ndarray
    """The mean of u^2 over them."""
    of_partners: dict[Partner, np.ndarray]
    """The mean at each kind of partner."""

    @staticmethod
    def of(on_points: OnPoints, target: int, bread: Bread) -> "_Influence":
        means, squares = on_points.fit.influence(target, bread)
        return _Influence(on_points, means[0], squares[0], dict(zip(on_points.pair_weights, means[1:], strict=True)))

    @cached_property
    def mean_square(self) -> np.ndarray:
        """E u^2."""
        return (self.on_points.weights * self.square).sum(0)

    @cached_property
    def cluster_products(self) -> np.ndarray:
        """The sum of E u v."""
        if Partner.NEIGHBOUR not in self.of_partners:
            return np.zeros(SCRAMBLINGS)
        return self._over_the_cluster(Partner.NEIGHBOUR, self.of_partners[Partner.NEIGHBOUR])

    def _over_the_cluster(self, partner: Partner, v: np.ndarray) -> np.ndarray:
        weights = self.on_points.points.neighbours * self.on_points.pair_weights[partner]
        return (weights * self.mean * v).sum(0)

    def scale(self) -> float:
        """1.5 (E sqrt|u|)^2, which is about the standard deviation if u is normal."""
        return 1.5 * (self.on_points.weights * np.sqrt(np.sqrt(abs(self.square)))).sum(0).mean() ** 2

    def variance(self) -> np.ndarray:
        """A fixed row's own mean adds no variance. Differences between partners are free of it."""
        on_points, partners = self.on_points, self.of_partners
        variance, covariance = self.mean_square, self.cluster_products
        if on_points.points.fixed:
            variance = (on_points.weights * np.maximum(self.square - self.mean * self.mean, 0)).sum(0)
        if Partner.REPEAT in partners:
            change = self.mean - partners[Partner.REPEAT]
            variance = variance + (on_points.pair_weights[Partner.REPEAT] * change**2).sum(0) / 2
        if Partner.STRANGER in partners:
            shared = partners[Partner.NEIGHBOUR] - partners[Partner.STRANGER]
            covariance = self._over_the_cluster(Partner.STRANGER, shared)
        return variance + covariance
