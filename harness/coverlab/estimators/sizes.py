"""`n` and `G` in the analyst's expressions, and how an estimate grows with them.

In an estimate they count a resample's rows and clusters, so that `sum(y) / n` is a mean in a jackknife too. In what
is only data, such as `row <= n / 2` or a formula's `I(x / n)`, they are the design's numbers.
"""

import math
from collections.abc import Mapping, Sequence

from coverlab.data.clusters import Clusters
from coverlab.data.evaluation import is_data, is_settled
from coverlab.data.summaries import Arguments, summary, whole
from coverlab.expressions.graph import (
    FREQUENCY,
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    rewrite,
    substitute,
    table,
    walk,
)
from coverlab.expressions.operations import COMPARING, OPERATIONS

_SAME_POWER = ("add", "subtract", "min", "max", "negative", "abs", "held", "kept", "step", "in_sample")
_POWERS_OF_COLUMNS = {"var": 2.0, "cor": 0.0, "rank": 0.0}
"""A summary has its columns' powers of n so many times, if not once."""


def undecided(name: str, size: int) -> Node:
    """Until it is seen what it stands beside."""
    return Node("size", (constant(size), constant(size)), name)


def row_count(n: int) -> Node:
    return _size(summary("count", FREQUENCY, ONE, []), n)


def cluster_count(clusters: Clusters, subset: Node) -> Node:
    """Each cluster with a row in the subset adds up to 1."""
    sizes = Arguments(FREQUENCY, subset, table(clusters.labels), ()).summarised("count")
    count = summary("sum", FREQUENCY, subset, [1 / sizes])
    return _size(count, len(clusters) if subset is ONE else math.nan)


def _size(count: Node, in_the_design: float) -> Node:
    """Rounded to the whole number that it is, but with its slope in the frequencies."""
    return apply("size", count + apply("held", whole(count) - count), in_the_design)


def decided(node: Node, counts: Mapping[Node, Node]) -> Node:
    """`counts` has what each `undecided` size is in an estimate."""
    of_the_design = {size: size.args[1] for size in counts}

    def rule(part: Node) -> Node:
        is_arithmetic = (
            part.op in OPERATIONS and part.op not in COMPARING and not (part.per_row and OPERATIONS[part.op].jump)
        )
        return part if is_arithmetic or part.estimated else substitute([part], of_the_design)[0]

    if not node.estimated:
        return substitute([node], of_the_design)[0]
    return substitute(rewrite([node], rule, lambda part: part.op in ("step", "fit")), counts)[0]


def with_the_designs_sizes(nodes: Sequence[Node]) -> list[Node]:
    """Wherever they are the same in every replicate."""

    def rule(node: Node) -> Node:
        return node.args[1] if node.op == "size" and not math.isnan(node.args[1].value) else node

    return rewrite(nodes, rule, lambda node: is_data(node) or node.op == "fit")


def grows_with_n(target: Node) -> bool:
    """Whether it would change much with every unit there twice, as a total does. True if that is unclear."""
    powers: dict[Node, float] = {}
    for node in walk([target], is_settled):
        powers[node] = 0.0 if is_settled(node) else _power(node, [powers[arg] for arg in node.args])
    return powers[target] != 0


def _power(node: Node, args: list[float]) -> float:
    """Of n, from those of the arguments. NaN if it has none."""
    if node.op == "summary":
        of_columns = sum(args[3:]) * _POWERS_OF_COLUMNS.get(node.value.name, 1.0)
        return of_columns + node.value.definition.grows_with_n
    if node.op == "fit":  # the scale of its weights does not matter
        return math.nan if any(args[3:]) else 0.0
    if node.op == "reading":
        return args[0] + node.value.power_of_n
    if node.op == "size":
        return 1.0
    if any(map(math.isnan, args)):
        return math.nan
    match node.op, node.args:
        case "add" | "subtract", (left, right) if left.estimated and right.estimated and args[0] != args[1]:
            return math.nan
        case "multiply", _:
            return args[0] + args[1]
        case "divide", _:
            return args[0] - args[1]
        case "sqrt", _:
            return args[0] / 2
        case "power", (_, exponent) if exponent.op == "constant":
            return args[0] * exponent.value
        case "where", (_, if_true, if_false):
            return args[1] if if_false is ZERO else args[2] if if_true is ZERO else max(args[1:])
        case op, _ if op in _SAME_POWER:
            return max(args)
        case op, _ if op in (*COMPARING, "seam"):
            return 0.0
    return math.nan if any(args) else 0.0
