"""An interval that holds every value of an expression. It may be wider than the values are."""

import math
import weakref

import numpy as np

from coverlab.expressions.graph import NAN, Node, evaluate, walk
from coverlab.expressions.operations import OPERATIONS

Interval = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
_known: "weakref.WeakKeyDictionary[Node, Interval]" = weakref.WeakKeyDictionary()
"""Kept so that a chain of variables is not followed to its start for each."""


def bounds(root: Node) -> Interval:
    intervals: dict[Node, Interval] = {}
    with np.errstate(all="ignore"):
        for node in walk([root], lambda node: not node.random or node in _known):
            if node in _known:
                low, high = _known[node]
            elif node.random:
                low, high = _image(node, [intervals[arg] for arg in node.args])
            else:
                values = evaluate([node])[0]
                low, high = np.min(values), np.max(values)
            intervals[node] = _known[node] = (float(low), float(high)) if low <= high else EVERYTHING
    return intervals[root]


def _image(node: Node, args: list[Interval]) -> Interval:
    """The node's interval, from those of its arguments."""
    lows, highs = [arg[0] for arg in args], [arg[1] for arg in args]
    match node.op:
        case "draw":
            return node.value.distribution.support(*lows)[0], node.value.distribution.support(*highs)[1]
        case "lookup":
            return node.value.values.min(), node.value.values.max()
        case "less" | "less_equal" | "equal" | "log_f_cdf" | "t_cdf":
            return 0, 1
        case "count_quantile":
            return 0, -lows[2] if highs[2] <= 0 else math.inf
        case "modulo":
            return min(0, lows[1]), max(0, highs[1])
        case "sin" | "cos":
            return -1, 1
        case "mean" | "per_cluster" | "per":
            return args[0]
        case "lag":
            return args[0] if node.args[1] is NAN else (min(lows), max(highs))
        case "summary" if node.value.name in ("mean", "median", "quantile", "trimmed_mean", "shuffle"):
            return args[3]  # that of its column
        case "negative":
            return -highs[0], -lows[0]
        case "subtract":
            return lows[0] - highs[1], highs[0] - lows[1]
        case "where" if node.args[2] is NAN:  # a guard
            return args[1]
        case "where":
            return min(lows[1:]), max(highs[1:])
        case "abs":
            return max(0, lows[0], -highs[0]), max(-lows[0], highs[0])
        case "multiply":
            corners = [a * b if a and b else 0 for a in args[0] for b in args[1]]
            is_square = node.args[0] is node.args[1]
            return max(0, min(corners)) if is_square else min(corners), max(corners)
        case "divide" if lows[1] > 0 or highs[1] < 0:
            return _at_corners(node.op, args)
        case "power" if lows[0] >= 0:
            return _at_corners(node.op, args)
    if node.op in OPERATIONS and OPERATIONS[node.op].increasing:
        return float(OPERATIONS[node.op].numpy(*lows)), float(OPERATIONS[node.op].numpy(*highs))
    return EVERYTHING


def _at_corners(op: str, args: list[Interval]) -> Interval:
    """For an operation that is monotone in each argument over these intervals."""
    values = OPERATIONS[op].numpy(*np.meshgrid(*args))
    return values.min(), values.max()
