"""Exact derivatives, and the rewrites that keep a log-likelihood exact far in its tails."""

from collections.abc import Callable, Container, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, rewrite, total, walk
from coverlab.expressions.one_operation import OPERANDS
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import fill

_MINUS_ONE = constant(-1)
_SYMMETRIC_CDFS = ("expit", "pnorm", "t_cdf")
_LOG_OF = {"exp": "a", "expit": "-softplus(-a)", "pnorm": "log_pnorm(a)"}


@lru_cache(maxsize=4096)
def derivative(root: Node, by: Node) -> Node:
    return gradient(root, {by}).get(by, ZERO)


def gradient(root: Node, by: Container[Node]) -> dict[Node, Node]:
    """The derivatives that are not 0, in one pass over the graph."""
    slopes: dict[Node, dict[Node, Node]] = {}
    for node in walk([root], lambda node: node in by or node.op not in OPERATIONS):
        if node in by or node.op not in OPERATIONS:
            slopes[node] = {node: ONE} if node in by else {}
            continue
        inner = [slopes[arg] for arg in node.args]
        if node.op in ("add", "subtract"):  # a term changes only its of_arg slopes, however long the sum before it
            slopes[node], changed = dict(inner[0]), inner[1]
        else:
            slopes[node], changed = {}, {part: slope for of_arg in inner for part, slope in of_arg.items()}
        for part in changed:
            slopes[node][part] = _chain_rule(node, [of_arg.get(part, ZERO) for of_arg in inner])
    return {part: slope for part, slope in slopes[root].items() if slope is not ZERO}


def _chain_rule(node: Node, inner: Sequence[Node]) -> Node:
    """The node's slope, from those of its arguments."""
    if node.op == "where":  # a product with 0 would let NaN through from the branch not taken
        return ZERO if inner[1] is inner[2] is ZERO else apply("where", node.args[0], *inner[1:])
    slots = dict(zip(OPERANDS, node.args, strict=False), r=node)
    pairs = zip(OPERATIONS[node.op].partials, inner, strict=True)
    return total(_product(fill(text, **slots), d) for text, d in pairs if d is not ZERO and text != "0")


def _product(a: Node, b: Node) -> Node:
    if a is ZERO:
        return ZERO
    if a is _MINUS_ONE:
        return -b
    return -a if b is _MINUS_ONE else a * b


def jumps_in(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The parts at which the roots' values may leap, down to the nodes that meet `stop`.

    Conditions under a `seam` are not among them. Ask before differentiating, since the slope of `abs` leaps.
    """

    def is_end(node: Node) -> bool:
        return node.op == "seam" or (stop is not None and stop(node))

    return [
        node for node in walk(roots, is_end) if node.op in OPERATIONS and OPERATIONS[node.op].jump and not is_end(node)
    ]


def complement(node: Node) -> Node:
    """1 - node. Of a distribution function it is the upper tail, which keeps its digits however small it is."""
    return _upper_tail(node) or 1 - node


def _upper_tail(node: Node) -> Node | None:
    match node.op, node.args:
        case op, (a, *parameters) if op in _SYMMETRIC_CDFS:
            return apply(op, -a, *parameters)
        case "log_f_cdf", (z, a, b):
            return apply("log_f_cdf", -z, b, a)
        case "negative", (inner,) if inner.op == "expm1":
            return apply("exp", *inner.args)
        case "where", (condition, then, otherwise) if condition.op == "seam":
            return apply("where", condition, complement(then), complement(otherwise))
        case "subtract", (first, last) if first is ONE:
            return last
    return None


def stabilise(root: Node) -> Node:
    """The same function, written so that probabilities near 0 or 1 and their logarithms keep their digits."""
    return rewrite([root], _stable)[0]


def _stable(node: Node) -> Node:
    if not node.args:
        return node
    first, last = node.args[0], node.args[-1]
    match node.op:
        case "subtract" if first is ONE:
            return complement(last)
        case "divide" if first is ONE and (power := _beside_one(last)):  # 1 / (1 + exp(a)) = expit(-a)
            return apply("expit", -power)
        case "log1p" if first.op == "exp":
            return apply("softplus", *first.args)
        case "log1p" if first.op == "negative" and (tail := _upper_tail(first.args[0])):
            return _log(tail)
        case "log":
            return _log(first)
    return node


def _beside_one(node: Node) -> Node | None:
    """a, if the node is 1 + exp(a)."""
    if node.op == "add" and ONE in node.args:
        other = node.other_arg(ONE)
        if other.op == "exp":
            return other.args[0]
    return None


def _has_factor(node: Node) -> bool:
    """Whether it is a product with a factor whose logarithm is better taken directly."""
    factors = walk([node], lambda part: part.op not in ("multiply", "divide"))
    return node.op in ("multiply", "divide") and any(factor.op in _LOG_OF for factor in factors)


def _log(node: Node) -> Node:
    if node.op in _LOG_OF:
        return fill(_LOG_OF[node.op], a=node.args[0])
    if node.op == "where" and node.args[0].op == "seam":
        return apply("where", node.args[0], *map(_log, node.args[1:]))
    if power := _beside_one(node):
        return apply("softplus", power)
    if _has_factor(node):
        return apply("add" if node.op == "multiply" else "subtract", *map(_log, node.args))
    return apply("log", node)


_SHARED = {"expit": "where(a < 0, e, 1) * (1 / (1 + e))", "softplus": "max(a, 0) + log1p(e)"}


def sharing_exponentials(root: Node) -> Node:
    """expit and softplus of a and of -a, all from one exp(-|a|). For after differentiation, since abs has a kink."""

    def rule(node: Node) -> Node:
        if node.op not in _SHARED:
            return node
        a = node.args[0]
        return fill(_SHARED[node.op], a=a, e=fill("exp(-abs(a))", a=a.args[0] if a.op == "negative" else a))

    return rewrite([root], rule)[0]


class Terms(NamedTuple):
    varying: Node
    constant: Node


def split_terms(root: Node, by: set[Node]) -> Terms:
    """The terms of a sum that depend on any of `by`, and the rest."""
    parts = {node: Terms(node, ZERO) for node in by}
    for node in walk([root]):
        if node.op in ("add", "subtract"):
            left, right = (parts[arg] for arg in node.args)
            varying = apply(node.op, left.varying, right.varying)
            parts[node] = Terms(varying, apply(node.op, left.constant, right.constant))
        elif node not in by:
            varies = any(parts[arg].varying is not ZERO for arg in node.args)
            parts[node] = Terms(node, ZERO) if varies else Terms(ZERO, node)
    return parts[root]
