"""What a formula's bases and a study's quantiles need to know of a variable's distribution."""

import math
from collections.abc import Sequence

import numpy as np

from coverlab import limits
from coverlab.errors import InputError
from coverlab.experiment.process import Process
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import Node, evaluate
from coverlab.population.points import Points
from coverlab.population.scores import mean_and_error


class Population:
    """What a basis needs to know of a variable. For a fixed column, that is the column itself."""

    def __init__(self, process: Process) -> None:
        self.process = process

    def sample(self, nodes: Sequence[Node], size: int) -> tuple[list[np.ndarray], np.ndarray]:
        points = Points(self.process, nodes, size)
        return [np.broadcast_to(value, points.weights.shape) for value in points.values(nodes)], points.weights

    def range(self, x: Node) -> list[float]:
        return list(bounds(x))

    def levels(self, x: Node, name: str) -> list[float]:
        if x.random and not math.isfinite(bounds(x)[1] - bounds(x)[0]):
            raise InputError(f"'{name}' has no fixed set of levels; pool the high ones, as in C(min(g, 3))")
        values = np.unique(self._possible(x) if x.random else evaluate([x])[0])
        if x.random and len(values) > limits.COEFFICIENTS:
            raise InputError(f"'{name}' takes more than {limits.COEFFICIENTS:,} values, so it is not a factor")
        return list(values)

    def _possible(self, x: Node) -> np.ndarray:
        (values,), weights = self.sample([x], 4096)
        return values[(weights > 1e-14) & ~np.isnan(values)]

    def quantiles(self, x: Node, probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values and their errors."""
        if not x.random or not len(probabilities):
            return np.quantile(evaluate([x])[0] if not x.random else 0, probabilities), 0 * probabilities
        if x.op == "draw" and all(arg.op == "constant" for arg in x.args):
            with np.errstate(all="ignore"):
                return x.value.distribution.inverse(
                    probabilities, 1 - probabilities, *evaluate(x.args)
                ), 0 * probabilities
        (values,), weights = self.sample([x], 2**16)
        # Where the distribution function is exactly p over a gap, its lower end is taken, whatever the rounding.
        just_under = probabilities * (1 - 1e-12)
        return mean_and_error(np.quantile(values, just_under, axis=0, weights=weights, method="inverted_cdf"))
