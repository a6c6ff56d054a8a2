"""The stacked sandwich's influences, through every step, by the chain rule.

A row's influence on a target is the target's derivative in that row's frequency. Only sums and fits bring rows
together, so those are taken from the last to the first. Each has been *pulled* on by all that uses it: the pull is the
target's derivative in it. It passes the pull on to the frequencies, and to the earlier sums and fits in its columns.
"""

from collections import defaultdict
from collections.abc import Container

from coverlab.data.evaluation import Evaluation, is_settled
from coverlab.data.summaries import Arguments, settled_in_data
from coverlab.estimators.dependence import with_slopes
from coverlab.estimators.estimates import Bread
from coverlab.estimators.readings import solved
from coverlab.expressions.across_rows import sum_of, total_at
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import FREQUENCY, ONE, ZERO, Node, apply, rewrite, table, walk

_PASSING_ON = ("sum", "total_at", "lag", "step", "kept")
"""The last two are stored columns. Gathering their pulls first saves repeating what follows them for each parameter."""


def influence(
    evaluation: Evaluation, target: Node, breads: Container[Node], bread: Bread, carried: bool, by_cluster: bool
) -> Node:
    """A column. The fits in `breads` take that `bread`, and others the exact derivative of their scores.

    Unless `carried`, the columns of the target's fits are taken as data.
    """
    (target,) = evaluation.expanded([target])
    parts = with_slopes([target])
    pulls = _Pulls(evaluation.n, set(parts))
    pulls.add(target, ONE)
    for node in reversed(parts):
        if node.op == "fit":
            slopes = {one.value.position: pull for one, pull in pulls.of_parameters(node).items()}
            if slopes:
                own = solved(evaluation, node).linearised(slopes, bread if node in breads else Bread.OBSERVED)
                pulls.on[FREQUENCY] += own.influence
                if carried:
                    pulls.add_sum(own.term, ONE)
        elif node.op in _PASSING_ON and node in pulls.on:
            pulls.pass_on(node)
    column = pulls.on[FREQUENCY]
    return _centred(column, evaluation, by_cluster) if any(node.op == "sum" for node in parts) else column


class _Pulls:
    """The pull on a number is a number, and that on a column is a column."""

    def __init__(self, n: int, parts: set[Node]) -> None:
        self._n, self._parts = n, parts
        self._leaves = {node for node in parts if node.op in (*_PASSING_ON, "reading", "frequency")}
        self.on: defaultdict[Node, Node] = defaultdict(lambda: ZERO)

    def of_parameters(self, fit: Node) -> dict[Node, Node]:
        return {node: pull for node, pull in self.on.items() if node.op == "reading" and node.args[0] is fit}

    def add(self, number: Node, pull: Node) -> None:
        for leaf, slope in gradient(number, self._leaves).items():
            self.on[leaf] += pull * slope

    def add_sum(self, term: Node, pull: Node) -> None:
        """For the sum over the rows of the pull times the term."""
        for leaf, slope in gradient(term, self._leaves).items():
            change = pull * self._cheaper(slope)
            if pull.per_row:  # a row that nothing uses may have no slope
                change = apply("where", pull, change, 0)
            self.on[leaf] += change if leaf.per_row else sum_of(change, self._n)

    def _cheaper(self, slope: Node) -> Node:
        """With no second division by the same number, and no exponential beside one that is at hand."""

        def is_at_hand(node: Node) -> bool:
            return node in self._leaves or is_settled(node)

        parts = set(walk([slope], is_at_hand))

        def rule(node: Node) -> Node:
            if node.op == "divide" and (inverse := 1 / node.args[1]) in parts:
                return node.args[0] * inverse
            if (
                node.op == "expit"
                and node not in self._parts
                and (other := apply("expit", -node.args[0])) in self._parts
            ):
                return 1 - other
            return node

        return rewrite([slope], rule, is_at_hand)[0]

    def pass_on(self, node: Node) -> None:
        pull = self.on[node]
        if node.op == "total_at":  # a value reaches every row that reads its position
            _, positions, at = node.args
            pull = total_at(pull, at, positions, self._n)
        elif node.op == "lag":  # a value reaches the later row, and a start the rows that have no earlier one
            self.add_sum(node.args[1], apply("where", node.value.has_source, 0, pull))
            pull = node.value.backwards().node(pull, ZERO)
        if node.per_row or node.op == "sum":
            self.add_sum(node.args[0], pull)
        else:  # a fitted value that is the same in every row
            self.add(node.args[0], pull)


def _centred(column: Node, evaluation: Evaluation, by_cluster: bool) -> Node:
    """A total grows with every row's frequency, but the number of rows, or of clusters, is given."""
    observed, clusters, n = evaluation.rows.observed, evaluation.rows.clusters, evaluation.n
    column, mass = apply("kept", column), apply("where", observed, FREQUENCY, 0)
    share_of_a_unit = ONE
    if by_cluster and clusters:
        sizes = Arguments(ONE, observed, table(clusters.labels), ()).summarised("count")
        share_of_a_unit = apply("where", observed, 1 / settled_in_data(sizes, n), 0)
    centre = sum_of(apply("where", mass, mass * column, 0), n) / sum_of(mass * share_of_a_unit, n)
    return apply("where", mass, column - centre * share_of_a_unit, 0)
