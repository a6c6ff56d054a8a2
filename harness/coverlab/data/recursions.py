"""Ties the loops that lags make in `data`, where a variable may lag itself or a later one.

Until it is defined, such a variable is a placeholder. Those that depend on one another through their placeholders
become one `Recursion`, whose arguments are all that they use and do not affect: other columns, and noise.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from coverlab.data.summaries import settled_in_data
from coverlab.errors import InputError
from coverlab.expressions.graph import Node, rewrite, substitute, table, variable, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.program import Program
from coverlab.expressions.series import Recursion, Series, Step
from coverlab_kernels.runtime.tape import Tape


def placeholder(name: str) -> Node:
    return variable(("later", name), per_row=True)


def tied(variables: Mapping[str, Node], awaited: set[str], series: Series) -> dict[str, Node]:
    """The variables without the placeholders of as many `awaited` names as can go, which it takes out of that set."""
    variables = dict(variables)

    def settled(node: Node) -> Node:
        """A summary may turn out to be of a fixed column."""
        return settled_in_data(node, len(series.labels)) if node.op == "summary" else node

    while group := _next_group(variables, awaited):
        if placeholder(group[0]) in walk(variables[name] for name in group):
            nodes = _with_a_recursion(variables, group, series)
        else:
            nodes = substitute(variables.values(), {placeholder(group[0]): variables[group[0]]})
        variables = dict(zip(variables, rewrite(nodes, settled), strict=True))
        awaited -= set(group)
    return variables


def _next_group(variables: Mapping[str, Node], awaited: set[str]) -> list[str]:
    """Names that are all defined, that all depend on one another, and that wait for no other."""
    names = {placeholder(name): name for name in awaited}
    uses = {name: {names[part] for part in walk([variables[name]]) if part in names} for name in awaited & {*variables}}
    groups = []
    for name in filter(uses.__contains__, variables):
        reached = {name}
        while reached <= uses.keys() and (more := set().union(*(uses[one] for one in reached)) - reached):
            reached |= more
        if reached <= uses.keys():
            groups.append(reached)
    smallest = min(groups, key=len, default=set())
    return [name for name in variables if name in smallest]


def _in_the_loop(variables: Mapping[str, Node], group: list[str]) -> list[Node]:
    """The parts of the group's definitions that depend on its placeholders, each after its arguments."""
    loop = dict.fromkeys(map(placeholder, group))
    for node in walk(variables[name] for name in group):
        if any(arg in loop for arg in node.args):
            loop[node] = None
    return list(loop)[len(group) :]


def _with_a_recursion(variables: Mapping[str, Node], group: list[str], series: Series) -> list[Node]:
    draws = {node.value for node in _in_the_loop(variables, group) if node.op == "draw"}

    def in_noise(node: Node) -> Node:
        return node.value.from_noise(node.args) if node.op == "draw" and node.value in draws else node

    variables = dict(zip(variables, rewrite(variables.values(), in_noise), strict=True))
    loop, definitions = _in_the_loop(variables, group), {placeholder(name): variables[name] for name in group}
    if any(node.op not in OPERATIONS and node.op not in ("lag", "noise") for node in loop):
        raise InputError(
            f"'{group[0]}' depends on its own earlier rows through a summary such as mean(), which needs all the rows "
            "first. Only arithmetic, draws and lags may stand between a variable and its lag"
        )
    inside = {*loop, *definitions}
    used = [node for node in walk(variables.values(), inside.__contains__) if node in inside]
    args, recursion, places = _recursion(loop, definitions, used, series)
    columns = {
        node: Node("recursion", args, replace(recursion, column=recursion.kept.index(places[node]))) for node in used
    }
    if not any(node.random for node in args) and not any(node.op == "noise" for node in loop):
        columns = {node: _fixed(column) for node, column in columns.items()}
    return substitute(variables.values(), columns)


def _recursion(
    loop: list[Node], definitions: Mapping[Node, Node], used: list[Node], series: Series
) -> tuple[tuple[Node, ...], Recursion, dict[Node, int]]:
    """Its arguments, itself, and each node's step. `used` are the nodes that something outside the loop needs.

    Only what is lagged may use a placeholder, and a lag does not wait for that, so each row's steps have an order.
    """

    def operands(node: Node) -> list[Node]:
        return [definitions.get(arg, arg) for arg in (node.args[1:] if node.op == "noise" else node.args)]

    inside = set(loop)
    args = tuple(dict.fromkeys(arg for node in loop for arg in operands(node) if arg not in inside))
    places, waiting = {arg: s for s, arg in enumerate(args)}, loop[::-1]
    while waiting:
        node = waiting.pop()
        in_this_row = operands(node)[1:] if node.op == "lag" else operands(node)
        if first := [arg for arg in in_this_row if arg not in places]:
            waiting += [node, *first]
        else:
            places.setdefault(node, len(places))
    steps = [Step("argument", value=j) for j in range(len(args))]
    for node in list(places)[len(args) :]:
        value = node.value.rows if node.op == "lag" else node.value.sampler if node.op == "noise" else 0
        steps.append(Step(node.op, tuple(places[arg] for arg in operands(node)), value))
    places |= {name: places[definition] for name, definition in definitions.items()}
    kept = [*(places[node] for node in used), *(step.operands[0] for step in steps if step.op == "lag")]
    return args, Recursion(series, tuple(steps), tuple(dict.fromkeys(kept))), places


def _fixed(column: Node) -> Node:
    """A recursion that draws nothing is the same in every replicate. Like any fixed column, it has no burn-in."""
    series = replace(column.value.series, burn_in=0)
    program = Program(Tape(1, eager=True), len(series.labels))
    return table(np.asarray(program.column(Node("recursion", column.args, replace(column.value, series=series))))[:, 0])
