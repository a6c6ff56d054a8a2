"""An estimator with steps, in a sample much larger than the study's, but on the study's own scale.

The design is repeated, with more clusters. Sums, counts and ranks are divided by the number of repeats, so that
`sum(y) / n` and `rank(x) <= n / 2` keep their meaning. Groups grow with the sample, but for small fixed ones, such as
clusters, of which there are more.
"""

import math
from dataclasses import replace

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.process import Process
from coverlab.data.summaries import Arguments
from coverlab.errors import InputError
from coverlab.estimators.derived import Derived
from coverlab.estimators.estimator import Estimator
from coverlab.estimators.model import Model
from coverlab.estimators.sizes import with_smaller_corrections
from coverlab.expressions.graph import (
    Column,
    Node,
    apply,
    evaluate,
    fixed_columns,
    rewrite,
    substitute,
    walk,
)
from coverlab.population.marginals import Population
from coverlab.truth.dependent import (
    check_stationary,
    crossed_levels,
    is_driven_by_fixed_columns,
    is_one_series,
    laid_out,
    past_their_starts,
)
from coverlab.truth.theory import NoTruthError

_LONG_BURN_IN = 2**12


def rearranged(nodes: list[Node], order: np.ndarray, clusters: Clusters | None) -> list[Node]:
    """With each fixed column's rows taken in that order, and with these clusters."""
    fixed = fixed_columns(nodes)
    columns = [_column(values[order]) for values in evaluate(fixed)]

    def in_the_new_clusters(node: Node) -> Node:
        return Node("per_cluster", node.args, clusters) if node.op == "per_cluster" else node

    return rewrite(substitute(nodes, dict(zip(fixed, columns, strict=True))), in_the_new_clusters)


def without_sample_corrections(node: Node) -> Node:
    return node.args[1] if node.op == "in_sample" else node


def _column(values: np.ndarray) -> Node:
    return Node("table", (), Column(values, shared=False))


class Enlarging:
    def __init__(self, estimator: Estimator, process: Process) -> None:
        """It raises `NoTruthError` where a larger sample could mean several things."""
        self._estimator, self._process = estimator, process
        self._nodes = rewrite([*estimator.variables, process.observed], without_sample_corrections)
        self.has_fixed_rows = bool(fixed_columns(self._nodes))
        self.has_a_design = self.has_fixed_rows or process.clusters is not None
        """Then a larger sample has a whole number of repeats."""
        self._levels = crossed_levels(self._nodes)
        self.has_a_design = self.has_a_design or bool(self._levels)
        self.is_one_series = is_one_series(self._nodes, process)
        self.clusters_share_levels = bool(process.clusters) and any(map(self._crosses_clusters, self._levels))
        check_stationary(self._nodes, process)
        parts = walk([*self._nodes, *_fit_of(estimator)], lambda node: not node.random)
        for node in parts:
            if node.op == "fit":
                self._check_dummies(node)
            elif node.op == "summary" and Arguments.of(node).by.random:
                self._check_random_groups(Arguments.of(node).by)

    def _crosses_clusters(self, first_rows: np.ndarray) -> bool:
        assert self._process.clusters
        labels = self._process.clusters.labels
        return not np.array_equal(labels[first_rows], labels)

    def _check_dummies(self, fit: Node) -> None:
        """The repeats would share a dummy that stands for one cluster, or for one of many small groups."""
        fixed = [arg for arg in fit.args[3:] if arg.per_row and not arg.random]
        clusters = self._process.clusters
        for values in evaluate(fixed):
            rows = np.flatnonzero(values)
            is_small = len(fixed) ** 2 > self._process.n and len(rows) ** 2 < self._process.n
            if is_small or (clusters and len(set(clusters.labels[rows])) == 1):
                raise NoTruthError("a fit has a coefficient for a cluster or a small group, so it has no one limit")
            if any(len(set(labels[rows])) == 1 for labels in self._levels):
                raise NoTruthError("a fit has a coefficient for a level of a per(), so it has no one limit")

    def _check_random_groups(self, by: Node) -> None:
        try:
            count = len(Population(self._process).levels(by, "by"))
        except InputError:
            count = self._process.n
        if count**2 > self._process.n and (count >= self._process.n or fixed_columns([by])):
            raise NoTruthError("a summary is by many groups that are random, so it has no one limit")

    @property
    def has_corrections(self) -> bool:
        """Whether it is another function of the means in a larger sample."""
        return self._in_repeats(self._nodes, 2) != self._in_repeats(self._nodes, math.inf)

    def _in_repeats(self, nodes: list[Node], repeats: float) -> list[Node]:
        if isinstance(self._estimator, Derived) and self._estimator.is_a_truth:
            return nodes
        return with_smaller_corrections(nodes, repeats, lambda node: bool(self._apart(Arguments.of(node).by)))

    def to(self, rows: int, with_corrections: bool = True) -> tuple[Estimator, Process]:
        """About so many rows. Without corrections, its functions of n are at their limits."""
        process, n, nodes = self._process, self._process.n, self._nodes
        clusters = process.clusters
        if self.has_a_design:
            rows = n * math.ceil(rows / n)
            clusters = clusters and Clusters(tuple(np.diff(clusters.starts).tolist()), rows)
            nodes = rearranged(nodes, np.arange(rows) % n, clusters)
        nodes = self._in_repeats(nodes, rows / n if with_corrections else math.inf)
        runs = clusters or (Clusters((n,), rows) if is_driven_by_fixed_columns(self._nodes) else None)
        nodes = laid_out(rewrite(nodes, lambda node: self._on_scale(node, rows / n, with_corrections)), rows, runs)
        if self.is_one_series and not runs:
            nodes = past_their_starts(nodes, max(process.burn_in, min(rows, _LONG_BURN_IN)))
        *variables, observed = nodes
        large = replace(process, n=rows, variables={}, clusters=clusters, key=("limit", rows), observed=observed)
        return self._estimator.on(variables), large

    def _on_scale(self, node: Node, repeats: float, with_corrections: bool) -> Node:
        if node.op == "reading":
            return node / repeats**node.value.power_of_n
        if node.op != "summary":
            return node
        given = Arguments.of(node)
        if apart := self._apart(given.by):
            return given._replace(by=apart).summarised(node.value.name, *node.value.shares)
        if not node.value.definition.grows_with_n:
            return node
        if node.value.name == "rank" and not with_corrections:
            return (node - 0.5) / repeats  # so that qnorm(rank(x) / (n + 1)) is finite without its 1
        return apply("min", node / repeats, self._process.n) if node.value.name == "rank" else node / repeats

    def _apart(self, by: Node) -> Node | None:
        """With other groups in each repeat, if they are many and small, or within clusters or a per()'s levels."""
        if by.random or not by.per_row:
            return None
        n, clusters = self._process.n, self._process.clusters
        values = evaluate([by])[0]
        distinct, groups = np.unique(values[:n], return_inverse=True)
        units = [*([clusters.labels] if clusters else []), *self._levels]
        is_nested = any(len(set(zip(groups, labels, strict=True))) == len(distinct) for labels in units)
        if not (is_nested or len(distinct) ** 2 > n):
            return None
        rows = np.arange(len(values))
        return _column(groups[rows % n] + len(distinct) * (rows // n))


def _fit_of(estimator: Estimator) -> list[Node]:
    return [estimator.node] if isinstance(estimator, Model) else []
