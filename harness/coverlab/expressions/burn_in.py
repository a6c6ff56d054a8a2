"""The rows that are drawn before each cluster, to give its lags their starts.

They are computed apart, from the same expressions. Every draw is made afresh in them. What does not come from a row's
own draws (a fixed column, a cluster's draw, a summary) has the value that it has in the cluster's first row.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coverlab.expressions.graph import Node, rewrite, substitute, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.series import Levels, Series


def is_by_position(levels: Levels, series: Series) -> bool:
    """Whether the clusters share a level at each position, as firms share years. The burn-in then has earlier years."""
    return np.array_equal(levels.first_rows, Levels.of(series.rows_before).first_rows)


def is_by_cluster(levels: Levels, series: Series) -> bool:
    return np.array_equal(levels.first_rows, levels.first_rows[series.starts[series.labels]])


def is_held(node: Node, series: Series) -> bool:
    if node.op == "per":
        return not node.random or is_by_cluster(node.value, series)
    return not node.random or not (node.op in OPERATIONS or node.op in ("draw", "noise", "lookup", "lag", "recursion"))


def in_the_burn_in(node: Node, series: Series, held: Callable[[Node], Node]) -> Node:
    """The node on the rows of `series.of_burn_in`. `held` gives those rows a part's value in their cluster's first."""
    earlier = series.of_burn_in
    parts = walk([node], lambda part: is_held(part, series))
    # An input here is the owner of some noise, and has no values.
    leaves = [part for part in parts if is_held(part, series) and part.op not in ("constant", "input")]
    (node,) = substitute([node], {leaf: held(leaf) for leaf in leaves})

    def laid_out(part: Node) -> Node:
        if part.op == "per":  # clusters share their earlier years if they share their first
            first_levels = part.value.first_rows[series.starts[earlier.labels]]
            return Node("per", part.args, Levels.of(first_levels * series.burn_in + earlier.rows_before))
        if part.op in ("lag", "recursion"):
            return Node(part.op, part.args, replace(part.value, series=earlier))
        return part

    return rewrite([node], laid_out)[0]


def rows_for_starts(series: Series, rows_back: int) -> np.ndarray:
    """For each row of the sample that has no row so far back, the one of the burn-in that it reaches instead."""
    return (series.labels + 1) * series.burn_in + np.minimum(series.rows_before - rows_back, -1)
