"""Variances and covariances on fixed rows.

The n rows' own means are the same in every replicate, so the sample's variance has their sum of squares over n - 1, as
a finite population's S^2 does. The truth must too, or var(x) of a fixed x would never be covered.
"""

import math
from dataclasses import replace

import numpy as np

from coverlab.data.process import Process
from coverlab.estimators.statistics import Statistics
from coverlab.estimators.summaries import Quantile
from coverlab.expressions.graph import Node, evaluate, substitute, table
from coverlab.population.conditional import moments, without_clusters
from coverlab.population.points import Points
from coverlab.population.scores import Sources


def with_fixed_rows_stretched(statistics: Statistics, process: Process) -> Statistics:
    """With the rows' means moved apart by sqrt(n / (n - 1)), so that plain population moments give that truth."""
    summaries, columns = statistics.summaries, list(statistics.columns)
    moved: dict[Node, Node] = {}
    for x in sorted({x for one in summaries.sums.values() if one.other is not None for x in one.columns}):
        column = columns[x]
        if process.n == 1 or not Sources.of([column]).fixed or not np.isfinite(means := _by_row(column, process)).all():
            continue
        columns[x] = column + table((math.sqrt(process.n / (process.n - 1)) - 1) * (means - means.mean()))
        if x in summaries.quantiles:  # those stay with the column as it was
            moved |= {one.node: Quantile(len(columns), one.p).node for one in summaries.quantiles[x]}
            columns.append(column)
    if tuple(columns) == statistics.columns:
        return statistics
    return replace(statistics, targets=tuple(substitute(statistics.targets, moved)), columns=tuple(columns))


@np.errstate(all="ignore")
def _by_row(column: Node, process: Process) -> np.ndarray:
    """Each row's mean. An error in it enters the truth divided by n."""
    mean = moments(without_clusters([column])[0], []).mean
    if not mean.random or not Sources.of([mean]).fixed:
        return np.broadcast_to(0.0 if mean.random else evaluate([mean])[0], process.n)
    points = Points(process, [mean], 2**14)
    terms = np.where(points.weights > 0, points.weights * points.values([mean])[0], 0)
    return np.bincount(points.rows, terms.sum(1)) / np.bincount(points.rows, points.weights.sum(1))
