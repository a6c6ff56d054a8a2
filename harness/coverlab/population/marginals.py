"""What a formula's bases and a study's quantiles need to know of a variable's distribution."""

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
from coverlab.expressions.operations import OPERATIONS
from coverlab.population.conditional import moments, without_clusters
from coverlab.population.existence import has_finite_products
from coverlab.population.points import Points
from coverlab.population.scores import REACH, UNKNOWN_POPULATION, can_be_integrated, mean_and_error
from coverlab.population.simple import simplest
from coverlab.population.sobol import SCRAMBLINGS
from coverlab_kernels.runtime.tape import Tape

_SIMULATED_ROWS = 2**14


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
    """What a basis needs to know of a variable in a subset's rows. For a fixed column, that is the column itself."""

    def __init__(self, process: Process, subset: Node = ONE) -> None:
        self.process, self.subset = process, subset

    def with_weights(self, weight: Node) -> "Population":
        """A row of weight 0 is outside the subset."""
        if weight is ONE or weight.estimated or (weight.random and self.process.generator):
            return self
        values = _known_values(weight, self.subset) if self._is_fixed(weight) else self._possible(weight)
        return self if values.all() else Population(self.process, narrowed(self.subset, weight))

    def of_the_sample(self, name: str, x: Node, *shares: float) -> Node:
        """The analyst's summary of that name, for a basis that is settled afresh in each replicate."""
        return summary(name, FREQUENCY, self.subset, [x], *shares)

    def is_exact(self, x: Node) -> bool:
        """Whether the variable's own formula tells its distribution here."""
        return self.subset is ONE and can_be_integrated([x])

    def _is_fixed(self, x: Node) -> bool:
        return not (x.random or self.subset.random)

    def sample(self, nodes: Sequence[Node], size: int) -> tuple[list[np.ndarray], np.ndarray]:
        """Values and weights [point, scrambling]."""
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
        usual = np.argmax(weights)
        return [np.where(weights > 0, value, value.flat[usual]) for value in values], weights / weights.sum(0)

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
        if x.random:
            return list(bounds(x))
        values = _known_values(x, self.subset)
        return [float(values.min()), float(values.max())] if len(values) else [math.nan, math.nan]

    def mean(self, x: Node) -> float:
        """NaN if it is not finite."""
        if self._is_fixed(x):
            return float(np.mean(_known_values(x, self.subset)))
        if self.is_exact(x) and not (exact := moments(without_clusters([x])[0], []).mean).random:
            return float(np.mean(evaluate([exact])[0]))
        return self._integral(x)

    def spread(self, x: Node, centre: float) -> float:
        """The root mean square about the centre. For a fixed column the divisor is n - 1, and rounding counts as 0."""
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
        """As a simple number where its error allows, as `knots` are."""
        (values,), weights = self.sample([x], 2**14)
        inside = apply("where", self.subset, x, 0)
        with np.errstate(all="ignore"):
            if can_be_integrated([inside]) and not has_finite_products(inside, [], self.process.n, REACH):
                return math.nan
            value, error = mean_and_error(np.where(weights > 0, weights * values, 0).sum(0))
        return simplest(float(value), 6 * float(error))

    def levels(self, x: Node, name: str) -> list[float]:
        may_be_bounded = not can_be_integrated([x]) or x in walk([self.subset])
        if x.random and not may_be_bounded and not math.isfinite(bounds(x)[1] - bounds(x)[0]):
            raise InputError(f"'{name}' has no fixed set of levels; pool the high ones, as in C(min(g, 3))")
        values = np.unique(_known_values(x, self.subset) if self._is_fixed(x) else self._possible(x))
        if x.random and len(values) > limits.COEFFICIENTS:
            raise InputError(f"'{name}' takes more than {limits.COEFFICIENTS:,} values, so it is not a factor")
        return list(values)

    def may_have_two_values(self, x: Node) -> bool:
        """Or fewer. What a Python generator makes is not known."""
        if self._is_fixed(x):
            return len(np.unique(_known_values(x, self.subset))) <= 2
        return self.process.generator is not None or len(np.unique(self._possible(x))) <= 2

    def _possible(self, x: Node) -> np.ndarray:
        (values,), weights = self.sample([x], 4096)
        return values[(weights > 1e-14) & ~np.isnan(values)]

    def quantiles(self, x: Node, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and their errors."""
        no_error = np.zeros(len(probabilities))
        if not len(probabilities):
            return np.empty(0), no_error
        if self._is_fixed(x):
            return np.quantile(_known_values(x, self.subset), probabilities), no_error
        if self.is_exact(x) and (exact := _exact_quantiles(without_clusters([x])[0], probabilities)) is not None:
            return exact, no_error
        (values,), weights = self.sample([x], 2**16)
        return _quantiles_of_points(values, weights, probabilities)

    def knots(self, x: Node, probabilities: np.ndarray) -> list[float]:
        """Quantiles, as simple numbers where their errors allow, so that a knot written out can be the same."""
        values, errors = self.quantiles(x, probabilities)
        return [simplest(value, 6 * error) for value, error in zip(values.tolist(), errors.tolist(), strict=True)]


def _exact_quantiles(x: Node, probabilities: np.ndarray) -> np.ndarray | None:
    """For one draw, or a continuous and monotone function of one."""
    draw, rises = x, True
    while draw.op != "draw":
        varying = [arg for arg in draw.args if arg.op != "constant"]
        if len(varying) != 1 or (step_rises := _rises(draw, varying[0])) is None:
            return None
        draw, rises = varying[0], rises == step_rises
    law = draw.value.distribution
    if any(arg.op != "constant" for arg in draw.args) or (law.discrete and not rises):
        return None
    tails = (probabilities, 1 - probabilities) if rises else (1 - probabilities, probabilities)
    with np.errstate(all="ignore"):
        return evaluate([x], {draw: law.inverse(*tails, *evaluate(draw.args))})[0]


def _rises(node: Node, argument: Node) -> bool | None:
    """With its one argument that is not a number. None if it does not go one way, or jumps."""
    first = node.args[0]
    if node.op in ("negative", "subtract"):
        return node.op == "subtract" and first is argument
    if node.op == "multiply" or (node.op == "divide" and first is argument):
        return node.other_arg(argument).value > 0
    if node.op in OPERATIONS and OPERATIONS[node.op].increasing and not OPERATIONS[node.op].jump:
        ends = evaluate([node], {argument: np.array(bounds(argument))})[0]
        return None if np.isnan(ends).any() else True
    return None


def _quantiles_of_points(
    values: np.ndarray, weights: np.ndarray, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where the distribution function is p over a gap, as far as the points can tell, the gap's lower end is taken."""
    if np.isnan(values).any():
        return np.full(len(probabilities), np.nan), np.full(len(probabilities), np.nan)
    scramblings = list(map(_Empirical, values.T, weights.T))

    def at(levels: np.ndarray) -> np.ndarray:
        """[probability, scrambling]."""
        return np.transpose([one.quantiles(levels) for one in scramblings])

    just_under = probabilities * (1 - 1e-12)
    by_scrambling = at(just_under)
    quantiles, errors = mean_and_error(by_scrambling)

    # In a gap, the quantile leaps within the doubt about the probability, and hardly moves below it.
    doubt = 4 * np.std([one.cdf(by_scrambling.min(1)) for one in scramblings], axis=0)
    far_under, under, over = (np.median(at(just_under + k * doubt), axis=1) for k in (-2, -1, 1))
    many_points_under = np.median(at(0.999 * probabilities - doubt), axis=1)
    in_gap = (over - under > 20 * (under - far_under)) & (over - under > under - many_points_under)
    return np.where(in_gap, under, quantiles), np.where(in_gap, under - far_under, errors)


class _Empirical:
    """The distribution of one scrambling's weighted points."""

    def __init__(self, values: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(values)
        up_to = weights[order].cumsum()
        self._values, self._up_to = values[order], up_to / up_to[-1]

    def quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        return self._values[np.searchsorted(self._up_to, probabilities).clip(max=len(self._values) - 1)]

    def cdf(self, y: np.ndarray) -> np.ndarray:
        return np.append(0, self._up_to)[np.searchsorted(self._values, y, "right")]
