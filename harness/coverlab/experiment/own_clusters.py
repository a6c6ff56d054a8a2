"""Reads a method's own `cluster`: one column of labels, or two that are crossed."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverlab.data.clusters import Clusters, labelled
from coverlab.errors import at
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field
from coverlab.experiment.method_lists import Options
from coverlab.expressions.graph import evaluate
from coverlab.expressions.resolve import levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.inference.base import Setting
from coverlab.inference.options import OptionError

_TWO_WAY = ("cr0", "cr1")


def with_own_clusters(setting: Setting, options: Options, scope: AnalystScope) -> Setting:
    """The method's clusters stand in for the data's. Two ways leave their cells there."""
    given = options["cluster"]
    for key in options.keys() & {"python", "permute", "prior"}:
        raise OptionError("cluster", f"a method with '{key}' takes the data's clusters, and no 'cluster' of its own")
    tree = given.syntax()
    terms = tree.args if tree.kind == "sum" else (tree,)
    if len(terms) > 2 or any(term.kind != "name" for term in terms):
        raise given.error("a method's 'cluster' names one column, or two as in firm + year")
    ways, orders = zip(*(_clusters(term, given, scope, setting.process.n) for term in terms), strict=True)
    clusters = ways[0]
    if len(ways) == 2:
        is_a_sandwich = "se" not in options or options["se"].text().lower() in _TWO_WAY
        if not is_a_sandwich or "bootstrap" in options:
            raise OptionError("cluster", f"two-way clusters are for {' and '.join(_TWO_WAY)} errors alone")
        clusters = labelled(ways[0].labels * len(ways[1]) + ways[1].labels)
    if (of_the_data := setting.process.clusters) and np.array_equal(of_the_data.labels, clusters.labels):
        clusters = of_the_data
    return replace(setting, process=replace(setting.process, clusters=clusters), ways=ways, ways_are_ordered=orders[0])


def _clusters(term: Syntax, given: Field, scope: AnalystScope, n: int) -> tuple[Clusters, bool]:
    """Also whether the order of their labels can be taken for that of time."""
    with at(given.place):
        node = scope.column(term, factor=True)
    if node.random:
        problem = f"'{term.word}' is drawn or estimated"
        raise given.error(f"a method's 'cluster' needs labels that are the same in every replicate, and {problem}")
    values = np.broadcast_to(evaluate([node])[0], n)
    if np.isnan(values).any():
        raise given.error(f"'{term.word}' has a missing value, and every row needs a cluster")
    if len(clusters := labelled(values)) < 2:
        raise given.error(f"'{term.word}' has one value, and 'cluster' needs at least two")
    latest = np.maximum.accumulate(clusters.labels)
    rows_have_that_order = bool(np.diff(latest, prepend=-1).max() == 1)  # no label comes before a lower one has
    return clusters, rows_have_that_order or _sort_as_dates(levels_of(node) or ())


def _sort_as_dates(levels: Sequence[str]) -> bool:
    """They begin with a year and differ only in their digits: 2001Q3 and 2002Q1, but not 2001-Apr and 2001-Jan."""
    patterns = {re.sub(r"\d", "0", level) for level in levels}
    return len(patterns) <= 1 and all(re.match(r"[12]\d{3}", level) for level in levels)
