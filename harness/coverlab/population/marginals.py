"""One variable's distribution in a subset's rows: its range, levels, mean, spread and quantiles.

A formula needs these for `C(g)`, `scale(x)` or a spline's knots. Each comes by the first route that is open:

1. A fixed column is its own population.
2. A function of draws may have a formula for it.
3. Otherwise it is taken over weighted points. They are simulated rows where ranks, groups or steps tie rows together.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverlab import limits
from coverlab.data.batch import Batch
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.summaries import narrowed, summary
from coverlab.errors import InputError
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, evaluate, walk
from coverlab.population.conditional import moments, without_clusters
from coverlab.population.existence import has_finite_products
from coverlab.population.points import Points
from coverlab.population.quantiles import Quantiles, quantiles_by_formula, quantiles_of_points
from coverlab.population.scores import REACH, UNKNOWN_POPULATION, can_be_integrated, mean_and_error
from coverlab.population.simple import simplest
from coverlab.population.sobol import SCRAMBLINGS
from coverlab_kernels.runtime.tape import Tape

_SIMULATED_ROWS = 2**14
_POINTS_FOR_LEVELS, _POINTS_FOR_MEANS, _POINTS_FOR_QUANTILES = 2**12, 2**14, 2**16
_LEAST_WEIGHT = 1e-14  # a value with less may be there only by rounding, as 3 is in floor(uniform(0, 3))


def fixed_values(x: Node, subset: Node) -> np.ndarray:
    """Of a fixed column, in the rows that a subset may have."""
    values = np.atleast_1d(evaluate([x])[0])
    if subset.random or not (subset.per_row and x.per_row):
        return values
    return values[evaluate([subset])[0] != 0]


def _known_values(x: Node, subset: Node) -> np.ndarray:
    """Without a table's missing ones. Their rows make the fit invalid, whatever its basis."""
    values = fixed_values(x, subset)
    return values[~np.isnan(values)]


class Population:
    """The rows of a process for which `subset` is not 0."""

    def __init__(self, process: Process, subset: Node = ONE) -> None:
        self.process, self.subset = process, subset

    def with_weights(self, weight: Node) -> "Population":
        """A row of weight 0 is outside the subset."""
        if weight is ONE or weight.estimated or (weight.random and self.process.generator):
            return self
        return self if self._distinct_values(weight).all() else Population(self.process, narrowed(self.subset, weight))

    def of_the_sample(self, name: str, x: Node, *shares: float) -> Node:
        """The analyst's summary of that name, for a basis that is settled afresh in each replicate."""
        return summary(name, FREQUENCY, self.subset, [x], *shares)

    def is_exact(self, x: Node) -> bool:
        """Whether the variable's own formula tells its distribution here."""
        return self.subset is ONE and can_be_integrated([x])

    def _is_fixed(self, x: Node) -> bool:
        return not (x.random or self.subset.random)

    def sample(self, nodes: Sequence[Node], size: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Values and weights [point, scrambling]. Points outside the subset have weight 0, and a typical value."""
        nodes = [*nodes, self.subset]
        if can_be_integrated(nodes):
            points = Points(self.process, nodes, size)
            weights = points.weights
            *values, inside = (np.broadcast_to(value, weights.shape) for value in points.values(nodes))
            if self.subset is ONE:
                return values, weights
        else:
            *values, inside = self._simulated(nodes)
            weights = np.where(np.isnan([*values, inside]).any(0), 0.0, 1.0)  # as where a step has failed
        weights = np.where(inside != 0, weights, 0)
        if not weights.any(0).all():
            raise InputError("hardly any row is in the subset, so the formula's levels and knots cannot be settled")
        typical = np.argmax(weights)
        return [np.where(weights > 0, value, value.flat[typical]) for value in values], weights / weights.sum(0)

    def _simulated(self, nodes: Sequence[Node]) -> np.ndarray:
        """[node, row, scrambling]: the rows of some replicates, from a stream that is the same for every study."""
        if self.process.generator:
            raise InputError(UNKNOWN_POPULATION)
        tiles = -(-_SIMULATED_ROWS // self.process.n)
        sample = Sample(replace(self.process, key=("marginals",)), Tape(SCRAMBLINGS), tiles)
        collected = sample.collect(sample.frame.columns(nodes))
        sample.play(sample.finish(), batch := Batch(0, tiles * SCRAMBLINGS))
        return collected(batch).reshape(len(nodes), -1, SCRAMBLINGS)

    def range(self, x: Node) -> list[float]:
        """The lowest and the highest value. For a random variable they are bounds, which it may not reach."""
        if x.random:
            return list(bounds(x))
        values = _known_values(x, self.subset)
        return [float(values.min()), float(values.max())] if len(values) else [math.nan, math.nan]

    def mean(self, x: Node) -> float:
        """E(x), or NaN if that is not finite."""
        if self._is_fixed(x):
            return float(np.mean(_known_values(x, self.subset)))
        if self.is_exact(x) and not (exact := moments(without_clusters([x])[0], []).mean).random:
            return float(np.mean(evaluate([exact])[0]))
        return self._integral(x)

    def spread(self, x: Node, centre: float) -> float:
        """sqrt(E(x - centre)^2). For a fixed column the divisor is n - 1, and rounding counts as 0."""
        if self._is_fixed(x):
            values = _known_values(x, self.subset)
            squares = np.sum(np.square(values - centre)) if (values != values[:1]).any() else 0.0
            return math.sqrt(squares / max(1, len(values) - 1))
        if self.is_exact(x):
            mean, variance = moments(without_clusters([x])[0], [])
            if not (exact := variance + (mean - centre) * (mean - centre)).random:
                return math.sqrt(np.mean(evaluate([exact])[0]))
        return math.sqrt(self._integral((x - centre) * (x - centre)))

    def _integral(self, x: Node) -> float:
        """E(x) over the points, as a simple number where its error allows, as `knots` are."""
        (values,), weights = self.sample([x], _POINTS_FOR_MEANS)
        inside = apply("where", self.subset, x, 0)
        with np.errstate(all="ignore"):
            if can_be_integrated([inside]) and not has_finite_products(inside, [], self.process.n, REACH):
                return math.nan
            value, error = mean_and_error(np.where(weights > 0, weights * values, 0).sum(0))
        return simplest(float(value), 6 * float(error))

    def levels(self, x: Node, name: str) -> list[float]:
        """A factor's values, in rising order."""
        may_be_bounded = not can_be_integrated([x]) or x in walk([self.subset])
        if x.random and not may_be_bounded and not math.isfinite(bounds(x)[1] - bounds(x)[0]):
            raise InputError(f"'{name}' has no fixed set of levels; pool the high ones, as in C(min(g, 3))")
        values = self._distinct_values(x)
        if x.random and len(values) > limits.COEFFICIENTS:
            raise InputError(f"'{name}' takes more than {limits.COEFFICIENTS:,} values, so it is not a factor")
        return list(values)

    def may_have_two_values(self, x: Node) -> bool:
        """Or fewer. What a Python generator makes is not known."""
        if self.process.generator is not None and not self._is_fixed(x):
            return True
        return len(self._distinct_values(x)) <= 2

    def _distinct_values(self, x: Node) -> np.ndarray:
        if self._is_fixed(x):
            return np.unique(_known_values(x, self.subset))
        (values,), weights = self.sample([x], _POINTS_FOR_LEVELS)
        return np.unique(values[(weights > _LEAST_WEIGHT) & ~np.isnan(values)])

    def quantiles(self, x: Node, probabilities: np.ndarray) -> Quantiles:
        """Those of a fixed column are R's default sample quantiles."""
        if not len(probabilities):
            return Quantiles.exactly(np.empty(0))
        if self._is_fixed(x):
            return Quantiles.exactly(np.quantile(_known_values(x, self.subset), probabilities))
        if self.is_exact(x) and (exact := quantiles_by_formula(without_clusters([x])[0], probabilities)):
            return exact
        (values,), weights = self.sample([x], _POINTS_FOR_QUANTILES)
        return quantiles_of_points(values, weights, probabilities)

    def knots(self, x: Node, probabilities: np.ndarray) -> list[float]:
        """Quantiles, as simple numbers where their errors allow, so that a knot written out can be the same."""
        values, errors = self.quantiles(x, probabilities)
        return [simplest(value, 6 * error) for value, error in zip(values.tolist(), errors.tolist(), strict=True)]
