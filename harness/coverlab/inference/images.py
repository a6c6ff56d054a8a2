"""What a function of one number makes of a confidence set.

A likelihood-ratio set for f(x) is the image of the set for x. Taking it exactly spares the search every turning point,
pole and plateau that f has. A set is its limits, as nodes; lower > upper stands for (-inf, upper] and [lower, inf).
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import ONE, Node, apply, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import fill


class Ends(NamedTuple):
    lower: Node
    upper: Node


Image = Callable[[Ends], Ends]
_ARITHMETIC = ("add", "subtract", "negative", "multiply", "divide")
_DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "sqrt"), (0, math.inf)),
    **dict.fromkeys(("logit", "qnorm"), (0, 1)),
    "log1p": (-1, math.inf),
    "atanh": (-1, 1),
}


def inputs_of(node: Node) -> list[Node]:
    return [part for part in walk([node]) if part.op == "input"]


def is_linear(node: Node) -> bool:
    arithmetic = all(part.op in ("input", "constant", *_ARITHMETIC) for part in walk([node]))
    return arithmetic and all(derivative(node, part).op == "constant" for part in inputs_of(node))


def peel(target: Node) -> tuple[Node, list[Image]]:
    """The core of a target, and the images that take a set for the core to one for the target, innermost first."""
    images: list[Image] = []
    while not is_linear(target) and (outermost := _images_of(target)):
        images = outermost + images
        target = next(arg for arg in target.args if arg.random)
    return target, images


def denominator_sign(node: Node) -> Node:
    """1 or -1. It changes where the node goes through infinity and comes back with the other sign."""
    sign = ONE
    for part in walk([node], lambda part: part.op not in _ARITHMETIC):
        if part.op == "divide":
            sign = sign * fill("where(a < 0, -1, 1)", a=part.args[1])
    return sign


def _images_of(node: Node) -> list[Image]:
    """Of its own operation; none unless that is a known function of one argument."""
    first, last = node.args[0], node.args[-1]
    if node.op == "multiply" and first is last:
        return [_absolute, partial(_increasing, lambda x: x * x, 0, math.inf)]
    if sum(arg.random for arg in node.args) != 1:
        return []

    def function(x: Node) -> Node:
        return apply(node.op, *(x if arg.random else arg for arg in node.args))

    number = last.value if first.random else first.value
    rising = partial(_increasing, function, *_DOMAINS.get(node.op, (-math.inf, math.inf)))
    falling: list[Image] = [_negative, partial(_increasing, lambda x: function(-x), -math.inf, math.inf)]
    match node.op:
        case "abs":
            return [_absolute]
        case "negative":
            return [_negative]
        case "subtract":
            return [rising] if first.random else falling
        case "divide" if last.random:
            return [_reciprocal, *_images_of(Node("multiply", (first, last)))]
        case "multiply" | "divide":
            return [rising] if number > 0 else falling if number < 0 else []
        case "power" if first.random and number > 0 and number % 1:
            return [partial(_increasing, function, 0, math.inf)]
    return [rising] if OPERATIONS[node.op].increasing else []


def _negative(ends: Ends) -> Ends:
    return Ends(-ends.upper, -ends.lower)


def _reciprocal(ends: Ends) -> Ends:
    """An interval around 0 becomes two half-lines, and the reverse."""
    names = {"lower": ends.lower, "upper": ends.upper, "whole": fill("(a == -inf) * (b == inf)", a=ends[0], b=ends[1])}
    return Ends(
        fill("where(whole + (upper == 0), -inf, 1 / upper)", **names),
        fill("where(whole + (lower == 0), inf, 1 / lower)", **names),
    )


def _absolute(ends: Ends) -> Ends:
    names = ends._asdict()
    return Ends(
        fill("max(0, where(upper < lower, min(lower, -upper), max(lower, -upper)))", **names),
        fill("where(upper < lower, inf, max(-lower, upper))", **names),
    )


def _increasing(function: Callable[[Node], Node], low: float, high: float, ends: Ends) -> Ends:
    """For a function that is defined from low to high. A half-line outside that range is left out."""
    lower, upper = (function(fill("min(max(x, low), high)", x=end, low=low, high=high)) for end in ends)
    least, most = (function(fill("x", x=end)) for end in (low, high))
    split = apply("less", ends.upper, ends.lower)
    gap_closes = split * apply("less_equal", lower, upper)
    return Ends(
        apply("where", gap_closes + split * apply("less", high, ends.lower), least, lower),
        apply("where", gap_closes + split * apply("less", ends.upper, low), most, upper),
    )
