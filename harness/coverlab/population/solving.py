"""Expressions as functions of one draw: their lines, and the draws that give them a value."""

from typing import NamedTuple

from coverlab.expressions.graph import ONE, ZERO, Node, apply, walk
from coverlab.expressions.resolve import fill

_INVERSES = {
    "negative": ("-r",),
    "exp": ("log(max(r, 0))",),
    "expm1": ("log1p(max(r, -1))",),
    "log": ("exp(r)",),
    "log2": ("2^r",),
    "log10": ("10^r",),
    "log1p": ("expm1(r)",),
    "sqrt": ("max(r, 0)^2",),
    "expit": ("logit(min(max(r, 0), 1))",),
    "logit": ("expit(r)",),
    "pnorm": ("qnorm(min(max(r, 0), 1))",),
    "qnorm": ("pnorm(r)",),
    "tanh": ("atanh(min(max(r, -1), 1))",),
    "atanh": ("tanh(r)",),
    "abs": ("-r", "r"),
}
"""The arguments at which each function is r. Where it never is, they are the nearest."""
_OPERATORS = {
    "add": ("r - b", "r - a"),
    "subtract": ("r + b", "a - r"),
    "multiply": ("r / b", "r / a"),
    "divide": ("r * b", "a / r"),
    "power": ("max(r, 0)^(1 / b)", "log(max(r, 0)) / log(a)"),
}
"""Likewise, for the first argument a and for the second b, each given the other."""


class Line(NamedTuple):
    intercept: Node
    slope: Node


def affine(root: Node, draw: Node) -> Line | None:
    """The root as intercept + slope draw, if it is that."""
    lines = {draw: Line(ZERO, ONE)}
    for node in walk([root], lambda node: node is draw):
        involved = [arg in lines for arg in node.args]
        if node is draw or not any(involved):
            continue
        intercepts, slopes = zip(*(lines.get(arg, Line(arg, ZERO)) for arg in node.args), strict=True)
        if node.op in ("add", "subtract", "negative"):
            slope = apply(node.op, *slopes)
        elif node.op in ("multiply", "divide") and not involved[1]:
            slope = apply(node.op, slopes[0], node.args[1])
        elif node.op == "multiply" and not involved[0]:
            slope = node.args[0] * slopes[1]
        else:
            return None
        lines[node] = Line(apply(node.op, *intercepts), slope)
    return lines.get(root)


def solutions(root: Node, draw: Node, value: Node) -> list[Node]:
    """The values of the draw at which the root has that value, found by undoing one operation after another.

    The list is empty if that cannot be done. It may hold more than the solutions, as `_INVERSES` says.
    """
    values = [value]
    while (line := affine(root, draw)) is None:
        step = _undo(root, draw)
        if step is None:
            return []
        others = dict(zip("ab", root.args, strict=False))
        root, values = step.argument, [fill(text, r=r, **others) for r in values for text in step.formulas]
    return [(r - line.intercept) / line.slope for r in values]


class _Step(NamedTuple):
    argument: Node
    formulas: tuple[str, ...]
    """For its values, in the result r and the arguments a and b."""


def _undo(node: Node, draw: Node) -> _Step | None:
    inner = {arg for arg in node.args if draw in walk([arg])}
    if len(inner) != 1:
        return None
    (argument,) = inner
    if node.op in _INVERSES:
        return _Step(argument, _INVERSES[node.op])
    if node.args == (argument, argument):
        return _Step(argument, ("-sqrt(max(r, 0))", "sqrt(max(r, 0))")) if node.op == "multiply" else None
    if node.op not in _OPERATORS:
        return None
    return _Step(argument, (_OPERATORS[node.op][node.args.index(argument)],))
