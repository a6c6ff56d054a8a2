"""The estimator without a model: means, variances, correlations, quantiles, and smooth functions of them.

`Derived` could compute these too. They are told apart since their resamples and limits can be had in quicker ways.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.frame import Frame
from coverlab.data.summaries import Arguments
from coverlab.estimators.estimator import Gives, OfExpressions
from coverlab.estimators.statistic_estimates import SharedColumns, StatisticEstimates
from coverlab.estimators.summaries import COUNT, Centre, Quantile, Sum, Summaries
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, substitute, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.resolve import fill


def _mean(x: int) -> Node:
    return Centre(x).node + Sum(x).node / COUNT


def _covariance(x: int, y: int) -> Node:
    """For a resample of equal values it is 0, not the rounding error of a difference."""
    text = "where(abs(xy - x * y / n) <= 1e-14 * abs(xy), 0, xy - x * y / n) / (n - 1)"
    return fill(text, xy=Sum(max(x, y), min(x, y)).node, x=Sum(x).node, y=Sum(y).node, n=COUNT)


_STATISTICS: dict[str, Callable[..., Node]] = {
    "mean": _mean,
    "median": lambda x: Quantile(x, 0.5).node,
    "quantile": lambda x, p: Quantile(x, p).node,
    "var": lambda x: _covariance(x, x),
    "sd": lambda x: apply("sqrt", _covariance(x, x)),
    "cor": lambda x, y: _covariance(x, y) / apply("sqrt", _covariance(x, x) * _covariance(y, y)),
    "cov": _covariance,
}
"""The summaries that are functions of sums and quantiles, from the positions of their columns and then their shares."""


def as_statistics(labels: Sequence[str], targets: Sequence[Node], subset: Node = ONE) -> "Statistics | None":
    """None unless the targets are functions of such summaries of the data, all over that subset."""
    columns: dict[Node, int] = {}
    statistics: dict[Node, Node] = {}
    for node in walk(targets, lambda node: node.op not in OPERATIONS):
        if node.op in OPERATIONS or node.op == "constant":
            continue
        if node.op != "summary" or node.per_row or node.value.name not in _STATISTICS:
            return None
        given = Arguments.of(node)
        if given.frequency is not FREQUENCY or given.subset is not subset or any(x.estimated for x in node.args[1:]):
            return None
        positions = [columns.setdefault(column, len(columns)) for column in given.columns]
        statistics[node] = _STATISTICS[node.value.name](*positions, *node.value.shares)
    return Statistics(tuple(labels), tuple(substitute(targets, statistics)), tuple(columns), subset)


@dataclass(frozen=True)
class Statistics(OfExpressions):
    columns: tuple[Node, ...]
    subset: Node = ONE

    @cached_property
    def summaries(self) -> Summaries:
        return Summaries(self.targets)

    @property
    def variables(self) -> list[Node]:
        return list(self.columns) if self.is_plain else [*self.columns, self.subset]

    def on(self, variables: Sequence[Node]) -> "Statistics":
        if self.is_plain:
            return replace(self, columns=tuple(variables))
        return replace(self, columns=tuple(variables[:-1]), subset=variables[-1])

    @property
    def is_plain(self) -> bool:
        return self.subset is ONE

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def gives(self) -> frozenset[Gives]:
        always = {Gives.ESTIMATES, Gives.DELETIONS, Gives.RESAMPLES, Gives.NO_TOTAL}
        if self.summaries.quantiles:
            return frozenset(always)
        # With no likelihood there is one bread, so it counts as the expected one too.
        smooth = always | {Gives.INFLUENCES, Gives.EXPECTED_INFORMATION}
        return frozenset(smooth | {Gives.MEANS_ALONE, Gives.LEVERAGES} if self.summaries.means_alone else smooth)

    @property
    def description(self) -> str:
        return "a statistic"

    @property
    def kind_of_limit(self) -> str:
        return "population"

    @property
    def work(self) -> float:
        return len(self.summaries.sums) / 2 + 4 * len(self.summaries.quantiles) + len(self.columns)

    def estimate(self, frame: Frame) -> StatisticEstimates:
        frame = frame.where(self.subset)
        return StatisticEstimates(frame, SharedColumns(frame, self.columns, self.summaries))
