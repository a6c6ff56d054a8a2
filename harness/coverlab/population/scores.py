"""Every draw as a function of a standard normal score, so that an expectation is an integral over scores."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from coverlab.data.distributions import Distribution
from coverlab.errors import InputError
from coverlab.expressions.graph import DEPENDENT, Node, evaluate, walk
from coverlab.population.sobol import SCRAMBLINGS

REACH = 12.0
"""How far out the integrals go, in standard deviations."""
FAR_REACH = 24.0
"""How far out they go if an integrand dies away slowly."""
SAMPLED_REACH = 7.5
"""How far out a study goes: one draw in 10^13 is further."""
UNKNOWN_POPULATION = "the population behind a Python generator is unknown, so this must be given in the file"
_KNOTS = np.arange(-64 * REACH - 4, 64 * REACH + 5) / 64


@dataclass(frozen=True)
class Sources:
    """What some expressions vary with: their draws, each after those that it depends on, and their fixed columns."""

    draws: list[Node]
    fixed: list[Node]

    @staticmethod
    def of(nodes: Iterable[Node]) -> "Sources":
        parts = walk(nodes, lambda node: not node.random)
        if any(node.op in DEPENDENT and node.random for node in parts):
            raise InputError("this needs rows that are independent, or independent clusters, and so no lag() or per()")
        if any(node.op == "input" for node in parts):
            raise InputError(UNKNOWN_POPULATION)
        if not can_be_integrated(parts):
            raise InputError(
                "this needs the data's distribution, which is not worked out for ranks, groups or shuffles"
            )
        draws = [node for node in parts if node.op in ("draw", "table_row")]
        return Sources(draws, [node for node in parts if node.per_row and not node.random])

    def values(
        self,
        nodes: Sequence[Node],
        rows: np.ndarray,
        draw: Callable[[Node, Sequence[np.ndarray]], np.ndarray],
        mean: Callable[[Node, np.ndarray], np.ndarray],
        given: Mapping[Node, np.ndarray] | None = None,
    ) -> list[np.ndarray]:
        """Of nodes with these sources, at some fixed rows, which get a last axis for the scramblings.

        `draw` gives a draw's values from its parameters', and `mean` those of a mean() from its argument's.
        """
        fixed = {node: column[rows, None] for node, column in zip(self.fixed, evaluate(self.fixed), strict=True)}

        def random_part(node: Node, *args: np.ndarray) -> np.ndarray:
            if node.op == "mean":
                return mean(node, args[0])
            return args[0] if node.op == "per_cluster" else draw(node, args)

        return [np.asarray(value) for value in evaluate(nodes, fixed | dict(given or {}), random_part)]


def can_be_integrated(nodes: Iterable[Node]) -> bool:
    """Whether a row's values are functions of its own draws, its cluster's, and means."""
    parts = walk(nodes, lambda node: not node.random)
    return not any(node.estimated or node.op == "summary" or (node.op in DEPENDENT and node.random) for node in parts)


def is_clustered(draw: Node) -> bool:
    return draw.op == "draw" and draw.value.clustered


def is_discrete(draw: Node) -> bool:
    return draw.op == "table_row" or draw.value.distribution.discrete


def has_a_sample_mean(nodes: Iterable[Node]) -> bool:
    """Whether they take a mean() or sd() of random values."""
    return any(node.op == "mean" for node in walk(nodes, lambda node: not node.random))


def at_score(draw: Node, z: np.ndarray, parameters: Sequence[np.ndarray]) -> np.ndarray:
    """The draw's quantile at the normal score z; NaN where its parameters are invalid."""
    if draw.op == "table_row":
        return np.minimum(special.ndtr(z) * draw.value, draw.value - 1).astype(int)
    law = draw.value.distribution
    value = _quantile(law, z, parameters)
    for domain, parameter in zip(law.parameters.values(), parameters, strict=True):
        if np.ndim(parameter) and domain.low > -math.inf:
            value = np.where((parameter >= domain.low) & (parameter <= domain.high), value, np.nan)
    return value


def _quantile(law: Distribution, z: np.ndarray, parameters: Sequence[np.ndarray]) -> np.ndarray:
    """SciPy finds some quantiles by iteration, at microseconds each. A table in z is as good, and far quicker."""
    shapes = [law.defaults.get(name, value) for name, value in zip(law.parameters, parameters, strict=True)]
    if not law.smooth_scale or z.size < 2 * len(_KNOTS) or any(map(np.ndim, shapes)):
        return law.at_score(z, *parameters)
    forward, back = law.smooth_scale
    standard = back(_interpolated(forward(law.at_score(_KNOTS, *shapes)), z))
    lost = ~np.isfinite(forward(standard)) | (abs(z) > REACH)
    if lost.any():
        standard[lost] = law.at_score(z[lost], *shapes)
    return law.evaluate(law.from_standard, parameters, q=standard)


def _interpolated(table: np.ndarray, z: np.ndarray) -> np.ndarray:
    """By the polynomial through the six nearest knots, in Newton's form. It is good to about 1e-12."""
    position = (np.nan_to_num(z).clip(-REACH, REACH) - _KNOTS[0]) / (_KNOTS[1] - _KNOTS[0])
    first = position.astype(np.intp) - 2
    position -= first
    value = np.diff(table, 5)[first]
    for order in range(4, -1, -1):
        value = np.diff(table, order)[first] + value * (position - order) / (order + 1)
    return value


def with_error(value: np.ndarray | float, error: np.ndarray | float) -> np.ndarray:
    """The reverse of `mean_and_error`: values for a last axis of scramblings, which have that mean and error."""
    signs = np.resize([1.0, -1.0], SCRAMBLINGS) * math.sqrt(SCRAMBLINGS - 1)
    return np.asarray(value)[..., None] + np.asarray(error)[..., None] * signs


@np.errstate(all="ignore")
def mean_and_error(by_scrambling: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Over the last axis. Where all the scramblings agree, the mean is their value to the bit."""
    first = by_scrambling[..., :1]
    deviations = np.where(by_scrambling == first, 0.0, by_scrambling - first)
    shift = deviations.mean(-1, keepdims=True)
    # hypot, because the squares of very small or very large numbers would leave the range of a float
    error = np.hypot.reduce(deviations - shift, axis=-1) / math.sqrt(SCRAMBLINGS * (SCRAMBLINGS - 1))
    return (first + shift)[..., 0], error
