"""Reads `lag(x, 2, start=0)`, and checks a burn-in."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from coverlab.data.clusters import Clusters
from coverlab.errors import InputError, shorten
from coverlab.expressions.burn_in import is_by_position, is_held
from coverlab.expressions.graph import NAN, Node, walk
from coverlab.expressions.resolve import Scope, arguments
from coverlab.expressions.series import Series
from coverlab.expressions.syntax import Syntax

_MOST_ROWS_BACK = 2**53


class LagCall(NamedTuple):
    x: Node
    rows: int
    start: Node
    """NaN if none is given."""


def series_of(n: int, clusters: Clusters | None, burn_in: int = 0) -> Series:
    return Series.of(clusters.starts if clusters else [0, n], burn_in)


def read_lag(call: Syntax, scope: Scope, read_lagged: Callable[[Syntax], Node]) -> LagCall:
    given = arguments(call, ["x", "k"], 1, ["start"])
    rows = scope.number(given["k"]) if "k" in given else 1.0
    if not (1 <= rows <= _MOST_ROWS_BACK and rows.is_integer()):
        raise InputError(f"'{shorten(call.source)}' must go back a whole number of rows, 1 or more, not {rows:g}")
    x = read_lagged(given["x"])
    start = scope.resolve(given["start"]) if "start" in given else NAN
    if any(node.op == "unknown" for node in walk([x, start], lambda node: node.op == "fit")):
        raise InputError(
            f"an equation is one row's, so '{shorten(call.source)}' cannot hold its parameters; lag the columns, as in "
            "lag(y) - b * lag(x)"
        )
    return LagCall(x, int(rows), start)


def check_burn_in(variables: Iterable[Node], series: Series) -> None:
    lags = [node for node in walk(variables) if node.op in ("lag", "recursion") and node.random]
    if not lags:
        raise InputError("'burn_in' would do nothing: no variable of 'data' has a lag of something random")
    for node in walk(lags, lambda node: is_held(node, series)):
        if node.op == "per" and not (is_held(node, series) or is_by_position(node.value, series)):
            raise InputError(
                "the rows of the burn-in would have no label for a per() that a lag reaches. Its label must be the "
                "same throughout a cluster, or be one for each position in the clusters"
            )
