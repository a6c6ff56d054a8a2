"""How an estimate depends on the analyst's steps: which are earlier, and what cannot be carried through them."""

from collections.abc import Sequence
from dataclasses import replace

from coverlab.data.batch import Batch
from coverlab.data.evaluation import Evaluation, is_data, is_settled, varies
from coverlab.data.process import Process
from coverlab.data.sample import Sample
from coverlab.data.summaries import Arguments, settled_in_data
from coverlab.estimators.readings import Reading
from coverlab.expressions.calculus import jumps_in
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, constant, rewrite, substitute, table, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab_kernels.runtime.tape import Tape

_TRIALS = 8


def known(node: Node) -> Node:
    """As data: a resampled row keeps its value."""
    return Node("known", (node,)) if varies([node]) else node


def with_earlier_known(nodes: Sequence[Node]) -> list[Node]:
    """What feeds a fit, a subset or a step that is a column is earlier. It leaves them as they are if nothing is."""

    def rule(node: Node) -> Node:
        if node.op == "step":
            return known(node)
        if node.op == "fit":
            return Node("fit", (FREQUENCY, *map(_known_parts, node.args[1:])), node.value)
        if node.op == "summary":
            given = Arguments.of(node)
            return given._replace(subset=known(given.subset)).summarised(node.value.name, *node.value.shares)
        return node

    return rewrite(nodes, rule, is_settled)


def _known_parts(column: Node) -> Node:
    """All of it, but for the unknowns of an equation."""
    parts = walk([column], lambda node: node.op not in OPERATIONS)
    if not any(part.op == "unknown" for part in parts):
        return known(column)
    return substitute([column], {part: known(part) for part in parts if part.op not in OPERATIONS})[0]


def own_fits(nodes: Sequence[Node]) -> list[Node]:
    return [
        node for node in walk(nodes, lambda node: is_settled(node) or node.op in ("fit", "step")) if node.op == "fit"
    ]


def with_slopes(nodes: Sequence[Node]) -> list[Node]:
    """The parts that a derivative in the frequencies passes through, each after its arguments."""
    return [node for node in walk(nodes, _has_no_slope) if not _has_no_slope(node)]


def _has_no_slope(node: Node) -> bool:
    return is_settled(node) or node.op == "held"


def first_jump(nodes: Sequence[Node]) -> str:
    """In words, a part that moves in jumps; empty if there is none."""
    for node in with_slopes(nodes):
        if node.op == "summary" and node.value.definition.by_order:
            return "a quantile or a basis's knots" if node.value.name == "quantile" else f"{node.value.name}()"
        if node.op == "summary" and not is_settled(Arguments.of(node).by):
            return "groups that are estimated"
        if node.op == "fit" and varies(node.value.ordered_by(node)):
            return "the order of times that are estimated"
    if any(map(_moves, jumps_in(nodes, _has_no_slope))):
        return "a comparison or rounding of something estimated"
    return ""


def _moves(node: Node) -> bool:
    return any(part.op in ("frequency", "unknown") for part in walk([node], _has_no_slope))


def without_derivative(nodes: Sequence[Node]) -> str:
    """In words, a smooth part whose derivative is not taken; empty if there is none."""
    parts = (node.value.no_derivative for node in with_slopes(nodes) if node.op in ("reading", "fit"))
    return next(filter(None, parts), "")


def readings_in(nodes: Sequence[Node]) -> list[Reading]:
    """Those that a resample repeats."""
    return [node.value for node in walk(nodes, is_settled) if node.op == "reading"]


def models_clusters(nodes: Sequence[Node]) -> bool:
    """Whether a fit that a resample repeats needs each cluster to be whole."""
    return any(node.op == "fit" and node.value.models_clusters for node in walk(nodes, is_settled))


def shuffles_estimates(nodes: Sequence[Node]) -> bool:
    """A resample's rows could then be given values from rows that it lacks."""
    return any(
        node.op == "summary" and node.value.definition.draws and varies([node]) for node in walk(nodes, is_settled)
    )


def with_clusters_as_units(nodes: Sequence[Node], process: Process) -> list[Node]:
    """A cluster that is drawn twice counts as two, so a summary of groups within clusters ignores frequencies."""
    clusters = process.clusters
    assert clusters
    labels, n = table(clusters.labels), clusters.n

    def are_nested(by: Node, rows: Node) -> Node:
        in_groups = Arguments(ONE, rows, by, (labels,))
        distance = apply("abs", labels - settled_in_data(in_groups.summarised("mean"), n))
        mean_distance = Arguments(ONE, rows, ONE, (distance,)).summarised("mean")
        return _if_always_the_same(apply("equal", settled_in_data(mean_distance, n), 0), process)

    def rule(node: Node) -> Node:
        given = Arguments.of(node) if node.op == "summary" else None
        if given is None or given.frequency is not FREQUENCY or not given.by.per_row or not is_data(given.by):
            return node
        nested = are_nested(given.by, ONE)  # if it is known before the run, a total can be told from a mean
        if nested is not ONE and is_data(given.subset):
            nested = are_nested(given.by, given.subset)
        node = given._replace(frequency=apply("where", nested, 1, FREQUENCY)).summarised(
            node.value.name, *node.value.shares
        )
        return settled_in_data(node, n) if is_data(node) else node

    return rewrite(nodes, rule, is_settled)


def _if_always_the_same(condition: Node, process: Process) -> Node:
    """A condition on the data as a constant, if a few trial data sets agree on it. The user's code is not run."""
    if not condition.random or process.generator:
        return condition
    sample = Sample(replace(process, key=("trial",)), Tape(_TRIALS), fuses=False)
    collected = sample.collect(Evaluation.of(sample.frame).numbers([condition])[None])
    sample.play(sample.finish(), batch := Batch(0, _TRIALS))
    values = collected(batch)
    return constant(values.max()) if values.min() == values.max() else condition
