"""The estimator without a model: means, variances, correlations, quantiles, and smooth functions of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from coverlab.data.frame import Frame
from coverlab.errors import InputError
from coverlab.estimators.estimator import Estimator, Gives
from coverlab.estimators.statistic_estimates import SharedColumns, StatisticEstimates
from coverlab.estimators.summaries import COUNT, Centre, Quantile, Sum, Summaries
from coverlab.expressions.graph import Node, apply
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax


def _mean(x: int) -> Node:
    return Centre(x).node + Sum(x).node / COUNT


def _covariance(x: int, y: int) -> Node:
    """For a resample of equal values it is 0, not the rounding error of a difference."""
    text = "where(abs(xy - x * y / n) <= 1e-14 * abs(xy), 0, xy - x * y / n) / (n - 1)"
    return fill(text, xy=Sum(max(x, y), min(x, y)).node, x=Sum(x).node, y=Sum(y).node, n=COUNT)


def _quantile(x: int, p: float) -> Node:
    if not 0 < p < 1:
        raise InputError(f"the probability of a quantile must be between 0 and 1, not {p:g}")
    return Quantile(x, p).node


@dataclass(frozen=True)
class _Statistic:
    node: Callable[..., Node]
    """From the positions of its columns, then its numbers."""
    columns: tuple[str, ...] = ("x",)
    numbers: tuple[str, ...] = ()


_STATISTICS = {
    "mean": _Statistic(_mean),
    "median": _Statistic(lambda x: _quantile(x, 0.5)),
    "quantile": _Statistic(_quantile, numbers=("p",)),
    "var": _Statistic(lambda x: _covariance(x, x)),
    "sd": _Statistic(lambda x: apply("sqrt", _covariance(x, x))),
    "cor": _Statistic(
        lambda x, y: _covariance(x, y) / apply("sqrt", _covariance(x, x) * _covariance(y, y)), ("x", "y")
    ),
    "cov": _Statistic(_covariance, ("x", "y")),
}


class StatisticScope(Scope):
    """Reads targets, and gathers the `columns` that they summarise."""

    def __init__(self, data: Scope) -> None:
        super().__init__(outer=data)
        self.data = data
        self.columns: dict[Node, int] = {}

    def functions(self) -> list[str]:
        return [*super().functions(), *_STATISTICS]

    def call(self, name: str, tree: Syntax) -> Node:
        if name not in _STATISTICS:
            return super().call(name, tree)
        statistic = _STATISTICS[name]
        names = [*statistic.columns, *statistic.numbers]
        given = arguments(tree, names, len(names))
        columns = [self.data.resolve(given[argument]) for argument in statistic.columns]
        positions = [self.columns.setdefault(column, len(self.columns)) for column in columns]
        return statistic.node(*positions, *(self.data.number(given[argument]) for argument in statistic.numbers))

    def target(self, tree: Syntax) -> Node:
        node = self.resolve(tree)
        if node.per_row or not node.random:
            example = "such as mean(y), median(y) or cor(x, y)"
            raise InputError(f"without a 'model' a target is a statistic, {example}, and '{tree.source}' is not one")
        return node


@dataclass(frozen=True)
class Statistics(Estimator):
    names: tuple[str, ...]
    targets: tuple[Node, ...]
    columns: tuple[Node, ...]

    @cached_property
    def summaries(self) -> Summaries:
        return Summaries(self.targets)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.names

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.targets

    def with_nodes(self, nodes: tuple[Node, ...], labels: tuple[str, ...] = ()) -> "Statistics":
        return replace(self, names=labels or ("",) * len(nodes), targets=nodes)

    @property
    def variables(self) -> list[Node]:
        return list(self.columns)

    def on(self, variables: Sequence[Node]) -> "Statistics":
        return replace(self, columns=tuple(variables))

    @property
    def size(self) -> int:
        return 1

    @cached_property
    def gives(self) -> frozenset[Gives]:
        if self.summaries.quantiles:
            return frozenset({Gives.ESTIMATES})
        # With no likelihood there is one bread, so it counts as the expected one too.
        smooth = {Gives.ESTIMATES, Gives.INFLUENCES, Gives.EXPECTED_INFORMATION}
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
        return StatisticEstimates(frame, SharedColumns(frame, self.columns, self.summaries))
