"""Cuts a draw's range into cells of known probability, so that an integral meets each of them however rare it is.

A count has a cell for each outcome. A continuous draw has one between each two places where an expression of it alone
jumps, as `categorical`, `abs(x) < 0.001` and `floor(x)` do. A rare event of several draws, such as `x + z > 9`, is
solved for one of them, whose cells then depend on the others.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from coverlab.data.distributions import BERNOULLI
from coverlab.expressions.calculus import jumps_in
from coverlab.expressions.graph import ZERO, Node, apply, constant, evaluate, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.population.events import events_in
from coverlab.population.scores import Sources, at_score, has_a_sample_mean, is_discrete
from coverlab.population.solving import solutions

LEAST_LISTED = 1e-15
"""The probability in each tail of a count that has no cells."""
_MOST_CELLS = 1024
_SCAN = np.linspace(-8, 8, 129)
_PILOT_DRAWS = 4096


@dataclass(frozen=True)
class Outcomes:
    """The cells of a discrete draw, or of a resampled table."""

    values: np.ndarray
    masses: np.ndarray

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Intervals:
    """The cells between `edges`, which are values of the draw and may depend on other draws."""

    edges: tuple[Node, ...]
    only_compared: bool
    """Nothing depends on where in its cell the draw lies."""
    solved: bool = False
    """Some edges are where a rare event of several draws begins or ends."""

    def __len__(self) -> int:
        return len(self.edges) + 1


Cells = Outcomes | Intervals


@lru_cache(maxsize=4)  # one truth takes several sets of points and rays for the same nodes
def cells_of(nodes: tuple[Node, ...]) -> Mapping[Node, Cells]:
    """For those of the nodes' draws that have few enough."""
    parts, draws = walk(nodes, lambda node: not node.random), Sources.of(nodes).draws
    users: dict[Node, list[Node]] = {draw: [] for draw in draws}
    for node in parts:
        for arg in node.args:
            if arg in users:
                users[arg].append(node)
    sole_draw = _sole_draws(parts, users)
    jumps: dict[Node | None, list[Node]] = {}
    for node in jumps_in(nodes, lambda node: not node.random):
        if node.op != "equal":  # which a continuous draw never is
            jumps.setdefault(sole_draw.get(node), []).append(node)
    by_draw: dict[Node, Cells | None] = {}
    for draw in draws:
        if is_discrete(draw):
            by_draw[draw] = _outcomes(draw)
        elif draw in sole_draw:
            by_draw[draw] = _intervals(draw, users[draw], jumps.get(draw, []), draw in nodes)
    cells = {draw: cells for draw, cells in by_draw.items() if cells is not None and len(cells) > 1}
    for event in events_in(nodes):
        if event.happens.op in ("less", "less_equal") and sole_draw.get(event.happens) is None:
            cells |= _solved_for_a_draw(event.gap, cells)
    return cells


def _sole_draws(parts: Sequence[Node], draws: Container[Node]) -> dict[Node, Node | None]:
    """For each part that is a function of one draw with constant parameters, that draw."""
    sole_draw: dict[Node, Node | None] = {}
    for node in parts:
        varying = {sole_draw.get(arg) for arg in node.args if arg.op != "constant"}
        if node in draws and not varying:
            sole_draw[node] = node
        elif len(varying) == 1 and (node.op in OPERATIONS or node.op == "per_cluster"):
            sole_draw[node] = varying.pop()
    return sole_draw


def _outcomes(draw: Node) -> Cells | None:
    if draw.op == "table_row":
        return Outcomes(np.arange(draw.value), np.full(draw.value, 1 / draw.value))
    law = draw.value.distribution
    if any(arg.op != "constant" for arg in draw.args):
        return Intervals((constant(0.5),), only_compared=True) if law is BERNOULLI else None
    parameters, tails = evaluate(draw.args), np.array([LEAST_LISTED, 1 - LEAST_LISTED])
    low, high = law.inverse(tails, tails[::-1], *parameters)
    if law is BERNOULLI and 0 < parameters[0] < 1:
        low, high = 0.0, 1.0
    if high - low >= _MOST_CELLS:
        return None
    values, masses = np.arange(low, high + 1), np.diff(law.cdf(np.arange(low - 1, high + 1), *parameters))
    # Near 1, a difference of the distribution function has few digits.
    return Outcomes(values, np.where(masses < 1e-8, np.exp(law.evaluate(law.logpdf, parameters, y=values)), masses))


def _intervals(draw: Node, users: list[Node], jumps: list[Node], is_root: bool) -> Intervals | None:
    """`users` take the draw as an argument, and `jumps` depend on it alone. A root is wanted for its own value."""
    if not is_root and all(user.op in ("less", "less_equal") for user in users):
        others = [user.other_arg(draw) for user in users]
        # Of two draws that are compared with each other, neither can be placed first.
        if not any(other.op == "draw" or draw in walk([other]) for other in others):
            return Intervals(tuple(dict.fromkeys(others)), only_compared=True)
    edges = sorted({edge for jump in jumps for edge in _jump_places(jump, draw)})
    return Intervals(tuple(map(constant, edges)), only_compared=False) if len(edges) < _MOST_CELLS else None


def _solved_for_a_draw(gap: Node, cells: dict[Node, Cells]) -> dict[Node, Cells]:
    """If the gap seldom changes sign: new cells for one of its draws, with edges where it is 0."""
    inside = [node for node in Sources.of([gap]).draws if not is_discrete(node)]
    known = {draw: of_draw for draw in inside if isinstance(of_draw := cells.get(draw), Intervals)}
    if not inside or any(one.only_compared for one in known.values()) or has_a_sample_mean([gap]):
        return {}
    if not _seldom_changes_sign(gap):
        return {}
    for draw in reversed(inside):
        edges = solutions(gap, draw, ZERO)
        if edges and draw not in _needed_for(edges, cells):
            earlier = known[draw].edges if draw in known else ()
            return {draw: Intervals(tuple(dict.fromkeys([*earlier, *edges])), only_compared=False, solved=True)}
    return {}


def _needed_for(nodes: Sequence[Node], cells: dict[Node, Cells]) -> set[Node]:
    """Their parts, and the parts of the edges of the draws among those."""
    parts = set(walk(nodes))
    edges = [edge for part in parts if isinstance(of_part := cells.get(part), Intervals) for edge in of_part.edges]
    return parts | _needed_for(edges, cells) if edges else parts


@lru_cache(maxsize=1024)
def _seldom_changes_sign(gap: Node) -> bool:
    """Whether one sign turns up at most once in a pilot sample."""
    sources, generator = Sources.of([gap]), np.random.default_rng(0)
    rows = generator.integers(len(evaluate(sources.fixed)[0]) if sources.fixed else 1, size=_PILOT_DRAWS)

    def drawn(draw: Node, parameters: Sequence[np.ndarray]) -> np.ndarray:
        return at_score(draw, generator.standard_normal((_PILOT_DRAWS, 1)), parameters)

    (values,) = sources.values([gap], rows, drawn, lambda node, values: values.mean())
    return bool(min((values > 0).sum(), (values < 0).sum()) <= 1)


@lru_cache(maxsize=1024)
def _jump_places(jump: Node, draw: Node) -> tuple[float, ...]:
    """The values of the draw at which a function of it alone jumps.

    A narrow window such as abs(x - 1) < 0.001 falls between the points of any scan. It lies around a place where a
    part of the expression changes sign, so those places are found too.
    """
    if jump.op == "modulo":
        jump = apply("floor", apply("divide", *jump.args))
    if jump.op in ("less", "less_equal") and draw in jump.args and (other := jump.other_arg(draw)).op == "constant":
        return (other.value,)
    inner = [node for node in walk([jump], lambda node: node is draw) if node.random and node is not jump]

    def states(x: np.ndarray) -> np.ndarray:
        value, *parts = evaluate([jump, *inner], {draw: x}, lambda node, argument: argument)
        return np.nan_to_num([value, *(part > 0 for part in parts)], nan=0.5)

    scan = draw.value.distribution.inverse(special.ndtr(_SCAN), special.ndtr(-_SCAN), *evaluate(draw.args))
    return _close_in(states, np.unique(scan[np.isfinite(scan)]))


def _close_in(states: Callable[[np.ndarray], np.ndarray], x: np.ndarray) -> tuple[float, ...]:
    """Subdivide wherever states [part, x] change. Gives the places where the first of them does."""
    for turn in range(10):
        changes = np.diff(states(x), axis=1) != 0
        brackets = np.flatnonzero(changes.any(0))
        if not 0 < len(brackets) < _MOST_CELLS:
            return ()
        if turn < 9:
            x = np.unique(np.linspace(x[brackets], x[brackets + 1], 49))
    return tuple(x[1:][changes[0]].tolist())
