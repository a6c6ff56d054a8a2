"""`n` and `G` in the analyst's expressions, and how an estimate grows with them.

In an estimate they count a resample's rows and clusters, so that `sum(y) / n` is a mean in a jackknife too. In what
is only data, such as `row <= n / 2` or a formula's `I(x / n)`, they are the design's numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.evaluation import is_data, is_settled
from coverlab.data.summaries import Arguments, settled_in_data, summary, whole
from coverlab.expressions.graph import (
    FREQUENCY,
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    evaluate,
    fixed_columns,
    rewrite,
    substitute,
    table,
    walk,
    with_args,
)
from coverlab.expressions.operations import COMPARING, OPERATIONS
from coverlab.expressions.resolve import fill

_SAME_POWER = ("add", "subtract", "min", "max", "negative", "abs", "held", "kept", "step", "in_sample", "known", "lag")
_POWERS_OF_COLUMNS = {"var": 2.0, "cor": 0.0, "rank": 0.0}
"""A summary has its columns' powers of n so many times, if not once."""
_MANY_REPEATS = 1e5
"""A hundred times as many stand for infinitely many, at which a difference of `lgamma`s would be all rounding."""


def undecided(size: int, count: Node) -> Node:
    """Until it is seen what it stands beside. It is that count in an estimate, and else the design's size."""
    return Node("size", (constant(size), constant(size)), count)


def _is_undecided(node: Node) -> bool:
    return node.op == "size" and node.value is not None


def row_count(n: int, observed: Node) -> Node:
    """Where some rows are not observed, no resample changes it, and it only marks what grows with the sample."""
    count = summary("count", FREQUENCY, observed, [])
    return _size(count, n) if observed is ONE else Node("known", (apply("size", n + 0 * count, n),))


def cluster_count(clusters: Clusters, subset: Node) -> Node:
    """Each cluster with a row in the subset adds up to 1."""
    count = summary("sum", FREQUENCY, subset, [1 / cluster_sizes(clusters, subset, FREQUENCY)])
    return _size(count, len(clusters) if subset is ONE else math.nan)


def cluster_count_as_data(clusters: Clusters, subset: Node) -> Node:
    sizes = settled_in_data(cluster_sizes(clusters, subset), clusters.n)
    return whole(settled_in_data(summary("sum", ONE, subset, [1 / sizes]), clusters.n))


def cluster_sizes(clusters: Clusters, subset: Node, frequency: Node = ONE) -> Node:
    """In each row, how many of its cluster's are in the subset."""
    return Arguments(frequency, subset, table(clusters.labels), ()).summarised("count")


def _size(count: Node, in_the_design: float) -> Node:
    """Rounded to the whole number that it is, but with its slope in the frequencies."""
    return apply("size", count + apply("held", whole(count) - count), in_the_design)


def decided(node: Node) -> Node:
    """Of a whole expression, which may have `undecided` sizes."""
    sizes = list(filter(_is_undecided, walk([node], lambda part: part.op in ("step", "fit"))))
    if not sizes:
        return node
    of_the_design, counts = {size: size.args[1] for size in sizes}, {size: size.value for size in sizes}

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
        if node.op == "known" and not node.random:
            return node.args[0]
        return node.args[1] if node.op == "size" and not math.isnan(node.args[1].value) else node

    return rewrite(nodes, rule, lambda node: is_data(node) or node.op == "fit")


def follow_a_resample(nodes: Sequence[Node]) -> bool:
    """Whether they have an n or a G that does, outside their fits."""
    return any(node.op == "size" for node in walk(nodes, lambda node: is_settled(node) or node.op == "fit"))


def with_smaller_corrections(
    nodes: Sequence[Node], repeats: float, stays_small: Callable[[Node], bool] = lambda summary: False
) -> list[Node]:
    """With each sum's lesser terms as small beside its leading one as in so many repeats of the sample.

    They are the 1 of `mean(y) / (n - 1) * n` and the 1 / n of `mean(y) + 1 / n`. Other functions of n, such as
    `exp(1 / n)`, `expit(n * mean(y))` and a pretest, are as in so many repeats too. What grows as a power of n has no
    limit, and stays as it is at the study's n. What has no known power, as a kernel estimate has not, is NaN.
    `stays_small` says whether a summary is of groups that do not grow.
    """
    powers: dict[Node, float] = {}
    shrunk: dict[Node, Node] = {}
    """As part of something that has a limit."""
    alone: dict[Node, Node] = {}
    for node in walk(nodes, lambda node: is_data(node) or node.op == "size"):
        if is_data(node) or node.op == "size":
            powers[node], shrunk[node], alone[node] = float(node.op == "size"), node, node
            continue
        of_args, args = [powers[arg] for arg in node.args], [shrunk[arg] for arg in node.args]
        power = _power(node, of_args)
        if math.isnan(sum(of_args)) or (node.op in (*COMPARING, "min") and of_args[0] != of_args[1]):
            power = math.nan
        elif node.op in ("add", "subtract", "max", "where"):
            power = power if node.op == "where" else max(of_args)
            for k in (-2, -1):
                args[k] = args[k] * repeats ** min(of_args[k] - power, 0)
        elif node.op == "summary" and stays_small(node):
            power -= node.value.definition.grows_with_n
        elif node.op == "fit":  # a column that grows, such as a rank, stays on the study's scale
            power = 0.0
        shrunk[node] = with_args(node, tuple(args))
        if math.isnan(power) and not _is_an_operand(node):
            power = _measured_power(node, powers)
            if not math.isnan(power):
                operands = {part: (shrunk[part], powers[part]) for part in _operands(node)}
                shrunk[node] = _in_repeats(node, power, repeats, operands)
        powers[node] = power
        alone[node] = shrunk[node] if power <= 0 else with_args(node, tuple(alone[arg] for arg in node.args))
    return [node * math.nan if math.isnan(powers[node]) else alone[node] for node in nodes]


def _in_repeats(node: Node, power: float, repeats: float, operands: Mapping[Node, tuple[Node, float]]) -> Node:
    """From each operand's value and power. In infinitely many it is NaN if it still moves, as `1 / log(n)` does."""

    def at(times: float) -> Node:
        larger = {part: value * times**own for part, (value, own) in operands.items()}
        return substitute([node], larger)[0] / times**power

    if math.isfinite(repeats):
        return at(repeats)
    far, further = at(_MANY_REPEATS), at(100 * _MANY_REPEATS)
    return further * apply("held", fill("where(abs(a - b) <= 0.001 * abs(b), 1, nan)", a=far, b=further))


def _is_an_operand(node: Node) -> bool:
    """Anything but arithmetic on single numbers that are estimated."""
    return is_data(node) or node.per_row or node.op == "size" or node.op not in OPERATIONS


def _operands(node: Node) -> list[Node]:
    return [part for part in walk([node], _is_an_operand) if _is_an_operand(part) and part.op != "constant"]


def _measured_power(node: Node, powers: Mapping[Node, float]) -> float:
    """Of a number such as `exp(lgamma(n / 2) - lgamma((n - 1) / 2))`, from its values at two large sizes.

    NaN unless it is a multiple of 1/2. It is 0 for one that levels off, as `pnorm(sqrt(n) * mean(y))` does.
    """
    times, values = _MANY_REPEATS * np.array([1.0, 4.0]), {}
    for k, part in enumerate(_operands(node)):
        if math.isnan(powers[part]):
            return math.nan
        is_a_known_size = part.op == "size" and not math.isnan(part.args[1].value)
        values[part] = (part.args[1].value if is_a_known_size else 0.9 ** (k + 1)) * times ** powers[part]
    smaller, larger = np.broadcast_to(evaluate([node], values)[0], 2)
    with np.errstate(all="ignore"):
        power = 0.0 if larger == smaller else np.log(larger / smaller) / math.log(4)
        halves = np.round(2 * power) / 2
        return float(halves) if abs(power - halves) < 0.01 else math.nan


def grows_with_n(target: Node) -> bool:
    """Whether it would change much with every unit there twice, as a total does. True if that is unclear."""

    def power(are_within_clusters: Callable[[Arguments], bool]) -> float:
        powers: dict[Node, float] = {}
        for node in walk([target], is_settled):
            powers[node] = 0.0 if is_settled(node) else _power(node, [powers[arg] for arg in node.args])
            if node.op == "summary" and node.estimated and are_within_clusters(Arguments.of(node)):
                powers[node] -= node.value.definition.grows_with_n
        return powers[target]

    return power(_are_within_clusters) != 0 or power(_may_be_within_clusters) != 0


def _are_within_clusters(groups: Arguments) -> bool:
    """Where clusters are the units, such groups do not follow the frequencies."""
    return groups.frequency is ONE


def _may_be_within_clusters(groups: Arguments) -> bool:
    """Of groups such as `2 * cluster + z`, where z is from a Python generator, only the replicate tells."""
    return _are_within_clusters(groups) or (groups.frequency is not FREQUENCY and bool(fixed_columns([groups.by])))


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
