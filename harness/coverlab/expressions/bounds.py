"""An interval that holds every value of an expression. It may be wider than the values are."""

import math
import weakref

import numpy as np

from coverlab.expressions.graph import Node, evaluate, walk
from coverlab.expressions.operations import OPERATIONS

Interval = tuple[float, float]
EVERYTHING = (-math.inf, math.inf)
_known: "weakref.WeakKeyDictionary[Node, Interval]" = weakref.WeakKeyDictionary()
"""Kept so that a chain of variables is not followed to its start for each."""


def bounds(root: Node) -> Interval:
    found: dict[Node, Interval] = {}
    with np.errstate(all="ignore"):
        for node in walk([root], lambda node: not node.random or node in _known):
            if node in _known:
                low, high = _known[node]
            elif node.random:
                low, high = _image(node, [found[arg] for arg in node.args])
            else:
                values = evaluate([node])[0]
                low, high = np.min(values), np.max(values)
            found[node] = _known[node] = (float(low), float(high)) if low <= high else EVERYTHING
    return found[root]


def _image(node: Node, args: list[Interval]) -> Interval:
    lows, highs = [arg[0] for arg in args], [arg[1] for arg in args]
    match node.op:
        case "draw":
            return node.value.distribution.support(*lows)[0], node.value.distribution.support(*highs)[1]
        case "lookup":
            return node.value.values.min(), node.value.values.max()
        case "less" | "less_equal" | "equal":
            return 0, 1
        case "sin" | "cos":
            return -1, 1
        case "mean" | "per_cluster":
            return args[0]
        case "negative":
            return -highs[0], -lows[0]
        case "subtract":
            return lows[0] - highs[1], highs[0] - lows[1]
        case "where":
            return min(lows[1:]), max(highs[1:])
        case "abs":
            return max(0, lows[0], -highs[0]), max(-lows[0], highs[0])
        case "multiply":
            corners = [a * b if a and b else 0 for a in args[0] for b in args[1]]
            return max(0, min(corners)) if node.args[0] is node.args[1] else min(corners), max(corners)
        case "divide" | "power" if (lows[1] > 0 or highs[1] < 0) if node.op == "divide" else lows[0] >= 0:
            ends = OPERATIONS[node.op].numpy(*np.meshgrid(*args))
            return ends.min(), ends.max()
    if node.op in OPERATIONS and OPERATIONS[node.op].increasing:
        return OPERATIONS[node.op].numpy(*lows), OPERATIONS[node.op].numpy(*highs)
    return EVERYTHING
