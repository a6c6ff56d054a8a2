"""A written estimate whose parts cancel must be exactly 0, and not what rounding leaves of them.

Where a discrete response does not vary, a difference of weighted means and its error both come out near 1e-17. Their
ratio would then decide the test.
"""

import math
import sys

from coverlab.data.evaluation import is_settled
from coverlab.data.summaries import Arguments
from coverlab.expressions.budget import CompileBudget
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import ONE, ZERO, Node, apply, rewrite, substitute, total, total_over_rows, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.program import Program, column_in, number_in
from coverlab.expressions.resolve import fill
from coverlab_kernels.numerics import linalg
from coverlab_kernels.runtime.control import play_if
from coverlab_kernels.runtime.tape import Tape, Tile


def _rounding(n: int) -> float:
    """The relative error of a sum of n rows, with room to spare. Its cap keeps the digits of data far from 0."""
    return sys.float_info.epsilon * min(8 + 2 * math.sqrt(n), 128)


def _is_a_part(node: Node) -> bool:
    return node.op not in OPERATIONS or not node.random


def _parts(estimate: Node) -> list[Node]:
    """The summaries, coefficients and other numbers that it is a formula in."""
    return [node for node in walk([estimate], _is_a_part) if _is_a_part(node) and node.random]


def _name(part: Node) -> str:
    """Empty unless it is one of the analyst's summaries."""
    return part.value.name if part.op == "summary" and not is_settled(part) else ""


def _of_sizes(part: Node) -> Node | None:
    """The same mean or sum of absolute values, where its rows may cancel, as they do under estimated weights."""
    if _name(part) not in ("mean", "sum") or is_settled((arguments := Arguments.of(part)).columns[0]):
        return None
    return arguments._replace(columns=(apply("abs", *arguments.columns),)).summarised(_name(part))


def with_exact_ties(estimate: Node, n: int) -> Node:
    """With 0 for a difference, and 1 for a ratio, of parts that agree to rounding. Not for taking derivatives."""

    def tied(node: Node, value: Node, least: Node) -> Node:
        return fill("where(abs(x - value) < least, value, x)", x=node, value=value, least=least)

    def rule(node: Node) -> Node:
        if node.op in ("add", "subtract"):
            return tied(node, ZERO, _rounding(n) * apply("abs", node.args[0]))
        return tied(node, ONE, _rounding(n) * ONE) if node.op == "divide" else node

    parts = {part: part for part in _parts(estimate)}
    for part in parts:
        if size := _of_sizes(part):
            parts[part] = tied(part, ZERO, _rounding(n) * size)
        elif _name(part) in ("sd", "var"):
            least = _rounding(n) * apply("abs", Arguments.of(part).summarised("mean"))
            parts[part] = tied(part, ZERO, least * least if _name(part) == "var" else least)
    return substitute(rewrite([estimate], rule, _is_a_part), parts)[0]


def size_of_parts(estimate: Node) -> Node:
    """How far the estimate would move, to first order, if each part moved by its own size."""
    slopes = gradient(estimate, _parts(estimate)).items()
    return total(apply("where", slope, apply("abs", slope * (_of_sizes(part) or part)), 0) for part, slope in slopes)


def clear_influences(tape: Tape, influences: Tile, size: Tile, budget: CompileBudget | None = None) -> None:
    """Set an estimate's influences [n] to 0 where they are no more than the rounding in parts of that size [1]."""
    n, body, column = len(influences), tape.body(), column_in(influences)
    least = _rounding(n) / math.sqrt(n) * number_in(size)
    error = apply("sqrt", total_over_rows(column * column))
    condition = fill("(0 < error) * (error < least)", error=error, least=least)
    is_rounding = Program(tape, n, budget=budget).numbers([condition])
    if tape.eager and not is_rounding.any():
        return
    cleared = Program(body, n, budget=budget).column(apply("where", number_in(is_rounding), 0, column))
    body.call(linalg.copy, cleared, influences)
    tape.call(play_if, is_rounding, 1.0, body)
