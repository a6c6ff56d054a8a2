"""Cuts a draw's range into cells of known probability, so that an integral meets each of them however rare it is.

A count has a cell for each outcome. A continuous draw has one between each two places where an expression jumps, as
`categorical`, `abs(x) < 0.001` and `floor(x)` do.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import special

from coverlab.data.distributions import BERNOULLI
from coverlab.expressions.calculus import jumps_in
from coverlab.expressions.graph import Node, apply, constant, evaluate, walk
from coverlab.expressions.operations import OPERATIONS

_MOST_CELLS = 1024
_NEGLIGIBLE = 1e-15
_SCAN = np.linspace(-8, 8, 129)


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

    def __len__(self) -> int:
        return len(self.edges) + 1


Cells = Outcomes | Intervals


def cells_of(nodes: Sequence[Node], draws: Sequence[Node]) -> dict[Node, Cells]:
    """For those of the draws that have few enough."""
    parts = walk(nodes, lambda node: not node.random)
    users: dict[Node, list[Node]] = {draw: [] for draw in draws}
    for node in parts:
        for arg in node.args:
            if arg in users:
                users[arg].append(node)
    source = _sole_draws(parts, users)
    jumps: dict[Node | None, list[Node]] = {}
    for node in jumps_in(nodes, lambda node: not node.random):
        if node.op != "equal":  # which a continuous draw never is
            jumps.setdefault(source.get(node), []).append(node)
    by_draw: dict[Node, Cells | None] = {}
    for draw in draws:
        if draw.op == "table_row" or draw.value.distribution.discrete:
            by_draw[draw] = _outcomes(draw)
        elif draw in source:
            by_draw[draw] = _intervals(draw, users[draw], jumps.get(draw, []), draw in nodes)
    return {draw: cells for draw, cells in by_draw.items() if cells is not None and len(cells) > 1}


def _sole_draws(parts: Sequence[Node], draws: Container[Node]) -> dict[Node, Node | None]:
    """For each part that is a function of one draw with constant parameters, that draw."""
    source: dict[Node, Node | None] = {}
    for node in parts:
        varying = {source.get(arg) for arg in node.args if arg.op != "constant"}
        if node in draws and not varying:
            source[node] = node
        elif len(varying) == 1 and (node.op in OPERATIONS or node.op == "per_cluster"):
            source[node] = varying.pop()
    return source


def _outcomes(draw: Node) -> Cells | None:
    if draw.op == "table_row":
        return Outcomes(np.arange(draw.value), np.full(draw.value, 1 / draw.value))
    law = draw.value.distribution
    if any(arg.op != "constant" for arg in draw.args):
        return Intervals((constant(0.5),), only_compared=True) if law is BERNOULLI else None
    parameters, tails = evaluate(draw.args), np.array([_NEGLIGIBLE, 1 - _NEGLIGIBLE])
    low, high = law.inverse(tails, tails[::-1], *parameters)
    if high - low >= _MOST_CELLS:
        return None
    return Outcomes(np.arange(low, high + 1), np.diff(law.cdf(np.arange(low - 1, high + 1), *parameters)))


def _intervals(draw: Node, users: list[Node], jumps: list[Node], is_root: bool) -> Intervals | None:
    if not is_root and all(user.op in ("less", "less_equal") for user in users):
        others = [user.other_arg(draw) for user in users]
        # Of two draws that are compared with each other, neither can be placed first.
        if not any(other.op == "draw" or draw in walk([other]) for other in others):
            return Intervals(tuple(dict.fromkeys(others)), only_compared=True)
    edges = sorted({edge for jump in jumps for edge in _jump_places(jump, draw)})
    return Intervals(tuple(map(constant, edges)), only_compared=False) if len(edges) < _MOST_CELLS else None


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
