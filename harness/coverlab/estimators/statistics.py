"""Targets without a model: means, variances, correlations, quantiles, and smooth functions of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from coverlab.data.sample import Sample
from coverlab.errors import InputError, at
from coverlab.estimators.estimates import Estimates, as_columns, as_draws
from coverlab.experiment.document import Field
from coverlab.experiment.process import Process
from coverlab.expressions.calculus import derivative, gradient
from coverlab.expressions.graph import ONE, ZERO, Node, apply, constant, evaluate, substitute, total, variable, walk
from coverlab.expressions.program import Program
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax
from coverlab.population.conditional import moments, without_clusters
from coverlab.population.existence import Integrands
from coverlab.population.marginals import Population
from coverlab.truth.estimand import Linearisation
from coverlab_kernels.numerics import sorting
from coverlab_kernels.runtime.tape import Tape, Tile
from coverlab_kernels.statistics import design, intervals, resampling

# A target is a function of these inputs. Sums are of columns less their centres, so a large offset costs no digits.
_COUNT = variable("count")


def _centre(a: int) -> Node:
    return variable(("centre", a))


def _sum(a: int, b: int = -1) -> Node:
    """Of centred column a, or of its product with column b."""
    return variable(("sum", max(a, b), min(a, b)))


def _quantile(a: int, p: float) -> Node:
    return variable(("quantile", a, p))


def _centred(a: int) -> Node:
    return ONE if a < 0 else variable(("centred", a), per_row=True)


class _StatisticScope(Scope):
    _STATISTICS = ("mean", "median", "quantile", "var", "sd", "cor", "cov")

    def __init__(self, data: Scope) -> None:
        super().__init__(outer=data)
        self.data, self.columns = data, list[Node]()

    def functions(self) -> list[str]:
        return [*super().functions(), *self._STATISTICS]

    def call(self, name: str, tree: Syntax) -> Node:
        if name not in self._STATISTICS:
            return super().call(name, tree)
        names = {"quantile": ["x", "p"], "cor": ["x", "y"], "cov": ["x", "y"]}.get(name, ["x"])
        given = arguments(tree, names, len(names))
        a = self._index(given["x"])
        b = self._index(given["y"]) if "y" in given else a
        if name == "mean":
            return _centre(a) + _sum(a) / _COUNT
        if name in ("median", "quantile"):
            if not 0 < (p := self.data.number(given["p"]) if "p" in given else 0.5) < 1:
                raise InputError(f"the probability in '{tree.source}' must be between 0 and 1")
            return _quantile(a, p)
        if name == "cor":
            return _covariance(a, b) / apply("sqrt", _covariance(a, a) * _covariance(b, b))
        return apply("sqrt", _covariance(a, a)) if name == "sd" else _covariance(a, b)

    def _index(self, tree: Syntax) -> int:
        if (node := self.data.resolve(tree)) not in self.columns:
            self.columns.append(node)
        return self.columns.index(node)


def _covariance(a: int, b: int) -> Node:
    """For a resample of equal values it is 0, not the rounding error of a difference."""
    text = "where(abs(p - s * t / n) <= 1e-14 * abs(p), 0, p - s * t / n) / (n - 1)"
    return fill(text, p=_sum(a, b), s=_sum(a), t=_sum(b), n=_COUNT)


@dataclass(frozen=True)
class Statistics:
    labels: tuple[str, ...]
    nodes: tuple[Node, ...]
    columns: tuple[Node, ...]
    known: tuple[tuple[Node, float, float], ...] = ()
    """The population's quantiles and their errors."""
    size = 1

    @staticmethod
    def of(fields: Sequence[Field], data: Scope) -> "Statistics":
        scope, nodes = _StatisticScope(data), []
        for field in fields:
            with at(field.place):
                nodes.append(node := scope.resolve(field.syntax()))
            if node.per_row or not node.random:
                example = "such as mean(y), median(y) or cor(x, y)"
                raise field.error(
                    f"without a 'model' a target is a statistic, {example}, and '{field.text()}' is not one"
                )
        return Statistics(tuple(field.text() for field in fields), tuple(nodes), tuple(scope.columns))

    def _inputs(self, kind: str) -> list[Node]:
        return [node for node in walk(self.nodes) if node.op == "input" and node.value[0][0] == kind]

    @cached_property
    def sums(self) -> dict[Node, Node]:
        """What each sum adds up."""
        return {node: _centred(node.value[0][1]) * _centred(node.value[0][2]) for node in self._inputs("sum")}

    @cached_property
    def quantiles(self) -> dict[int, list[Node]]:
        """By column."""
        found: dict[int, list[Node]] = {}
        for node in self._inputs("quantile"):
            found.setdefault(node.value[0][1], []).append(node)
        return found

    @property
    def means_only(self) -> bool:
        return not self.quantiles and all(node.value[0][2] < 0 for node in self.sums)

    @property
    def work(self) -> float:
        return len(self.sums) / 2 + 4 * len(self.quantiles) + len(self.columns)

    @cached_property
    def influences(self) -> list[Node]:
        """One row's share of each target's error."""
        places, influences = {part: k for k, part in enumerate(self.sums)}, []
        for node in self.nodes:
            slopes = gradient(node, self.sums)
            parts = sorted(slopes, key=places.__getitem__)
            influences.append(total(slopes[part] * (self.sums[part] - part / _COUNT) for part in parts))
        return influences

    def estimate(self, sample: Sample) -> "StatisticEstimates":
        return StatisticEstimates(sample.tape, _Columns(self, sample))

    def with_nodes(self, nodes: tuple[Node, ...]) -> "Statistics":
        return replace(self, labels=("",) * len(nodes), nodes=nodes)

    @property
    def variables(self) -> list[Node]:
        return list(self.columns)

    def on(self, variables: Sequence[Node]) -> "Statistics":
        return replace(self, columns=tuple(variables))

    def with_quantiles(self, process: Process) -> "Statistics":
        known: list[tuple[Node, float, float]] = []
        for a, nodes in self.quantiles.items():
            found = Population(process).quantiles(self.columns[a], np.array([node.value[0][2] for node in nodes]))
            known += zip(nodes, *map(np.ndarray.tolist, found), strict=True)
        return replace(self, known=tuple(known))

    def population_nodes(self, clustered: bool) -> list[Node]:
        if len(self.columns) == 1 and self.means_only:
            return list(moments(self.columns[0] if clustered else without_clusters(self.columns)[0], []))
        used = {a for node in self.sums for a in node.value[0][1:]}
        return [*(column if a in used else ZERO for a, column in enumerate(self.columns)), ZERO]

    def linearise(self, sets: Sequence[Sequence[np.ndarray]], weights: np.ndarray) -> Linearisation:
        """As a sample so large that n - 1 is n."""
        count, given = 2.0**80, dict[Node, np.ndarray | float]()
        for a in range(len(self.columns)):
            column = np.stack([np.broadcast_to(values[a], weights.shape) for values in sets])
            given[_centre(a)] = (weights * column[0]).sum(0)
            given[_centred(a)] = column - given[_centre(a)]
        rows = evaluate(self.sums.values(), given)
        given |= {part: count * (weights * row[0]).sum(0) for part, row in zip(self.sums, rows, strict=True)}
        signs = np.resize([1, -1], weights.shape[1]) * math.sqrt(weights.shape[1] - 1)  # a spread with that error
        given |= {node: value + error * signs for node, value, error in self.known} | {_COUNT: count}
        hidden = np.stack([np.broadcast_to(values[-1], weights.shape) for values in sets])
        has_variance = bool(np.isfinite(hidden).all())
        hidden = np.where(np.isfinite(hidden), hidden, 1.0)

        def influence(t: int, expected: bool) -> tuple[np.ndarray, np.ndarray]:
            u, slope = (count * v for v in evaluate([self.influences[t], derivative(self.nodes[t], _sum(0))], given))
            smooth = not any(node.value[0][0] == "quantile" for node in walk([self.nodes[t]]) if node.op == "input")
            return u + np.zeros(hidden.shape), (u * u + slope * slope * hidden) * (1.0 if smooth else np.nan)

        values = np.array([np.broadcast_to(value, signs.shape) for value in evaluate(self.nodes, given)])
        return Linearisation(values, influence, self._integrands, has_variance)

    def _integrands(self, values: Sequence[np.ndarray]) -> Integrands:
        """For each target, the largest of the terms that its sums add up."""
        *columns, hidden = (abs(value[..., 0]) for value in values)
        given = {_centred(a): column for a, column in enumerate(columns)}
        terms = dict(zip(self.sums, evaluate(self.sums.values(), given), strict=True))
        score = np.zeros((len(self.nodes), *hidden.shape))
        for t, node in enumerate(self.nodes):
            for part in terms.keys() & set(walk([node])):
                score[t] = np.fmax(score[t], terms[part])
        return Integrands(score, np.fmax(score, np.sqrt(hidden)), np.zeros(score.shape))


def sort_columns(tape: Tape, values: Tile) -> tuple[Tile, Tile]:
    """values [t, n] in order, NaN last, and how many are not NaN [t].

    One data set is left to NumPy's vectorised sort.
    """
    ordered, counts = tape.values(len(values), sorting.room(values.shape[1])), tape.values(len(values))
    tape.call(sorting.sort_each, values=values, out=ordered, counts=counts, network=not tape.eager)
    if tape.eager:
        ordered[:, : values.shape[1]].sort(axis=1)
    return ordered, counts


class _Columns:
    """A sample's columns, centred and sorted: what its resamples share."""

    def __init__(self, statistics: Statistics, sample: Sample) -> None:
        self.statistics, self.tape, self.n = statistics, sample.tape, sample.n
        self.raw = sample.columns(statistics.columns)
        self.centres, self.centred = self.tape.values(len(self.raw)), self.tape.columns(*self.raw.shape[:2])
        self.status = self.tape.values(1)
        self.tape.call(design.remove_means, columns=self.raw, means=self.centres, out=self.centred, status=self.status)
        self.ordered = {a: sort_columns(self.tape, self.raw[a:][:1])[0][0] for a in statistics.quantiles}
        self.inputs = {_centre(a): self.centres[a:][:1] for a in range(len(self.raw))}
        self.inputs |= {_centred(a): column for a, column in enumerate(self.centred)}

    @cached_property
    def ranks(self) -> dict[int, Tile]:
        found = {a: self.tape.columns(self.n) for a in self.ordered}
        for a, column in found.items():
            self.tape.call(sorting.ranks, self.raw[a], self.ordered[a], column)
        return found

    def quantiles(self, n: int, entry: Callable[[int, int], Node]) -> dict[Node, Node]:
        """R's default quantiles of n values, of which entry(column, k) is the k-th."""
        found = {}
        for a, nodes in self.statistics.quantiles.items():
            for node in nodes:
                k, share = divmod((n - 1) * node.value[0][2], 1)
                low, high = entry(a, int(k)), entry(a, min(int(k) + 1, n - 1))
                found[node] = low + share * (high - low)
        return found

    def entry(self, a: int, k: int) -> Node:
        self.inputs[node := variable(("ordered", a, k))] = self.ordered[a][k:][:1]
        return node


class StatisticEstimates(Estimates):
    def __init__(self, tape: Tape, columns: _Columns, weights: Tile | None = None) -> None:
        super().__init__()
        self.tape, self.columns, self.weights, self.statistics = tape, columns, weights, columns.statistics
        self.n, self.p, statistics = columns.n, 1, columns.statistics
        self._meaning = {part: Node("sum", (row,)) for part, row in statistics.sums.items()}
        self._meaning[_COUNT] = constant(self.n) if weights is None else Node("sum", (ONE,))
        if weights is None:
            self._meaning |= columns.quantiles(self.n, columns.entry)
        inputs = dict(columns.inputs)
        for a, nodes in statistics.quantiles.items() if weights is not None else ():
            found = tape.values(len(nodes))
            tape.call(
                resampling.reweighted_quantiles,
                weights=weights,
                ordered=columns.ordered[a],
                ranks=columns.ranks[a],
                probabilities=_levels(nodes),
                out=found,
            )
            inputs |= {node: found[q:][:1] for q, node in enumerate(nodes)}
        self._program = Program(tape, self.n, inputs, weights=weights)
        self.values, self.status = tape.values(len(statistics.nodes)), tape.values(len(statistics.nodes))
        self._program.write(
            [(node, self.values[t:][:1]) for t, node in enumerate(substitute(statistics.nodes, self._meaning))]
        )
        tape.call(
            intervals.flag_estimates, estimates=self.values, fit_status=columns.status, blocked=None, status=self.status
        )

    def again(self, body: Tape, weights: Tile | None = None, y: Tile | None = None) -> "StatisticEstimates":
        return StatisticEstimates(body, self.columns, weights)

    def linearised(self, expected: bool) -> tuple[Tile, Tile, Tile]:
        def build() -> tuple[Tile, Tile, Tile]:
            scores = as_columns(self._program, substitute(self.statistics.influences, self._meaning))
            return scores[:0], scores, _identity(self.tape, len(scores))

        return self.once("linearised", build)

    def linearised_parts(self, expected: bool) -> list[tuple[tuple[Tile, Tile, Tile], slice]]:
        """Each target has a column of scores to itself."""
        x, scores, directions = self.linearised(expected)
        return [((x, scores[t : t + 1], directions[:1, :1]), slice(t, t + 1)) for t in range(len(scores))]

    def _deletions(self, starts: np.ndarray | None) -> Tile:
        if starts is not None:
            return super()._deletions(starts)
        columns = self.columns

        def entry(a: int, k: int) -> Node:
            columns.inputs[own := variable(("raw", a), per_row=True)] = columns.raw[a]
            return apply(
                "where", apply("less_equal", own, columns.entry(a, k)), columns.entry(a, k + 1), columns.entry(a, k)
            )

        without = {part: self._meaning[part] - row for part, row in self.statistics.sums.items()}
        without |= columns.quantiles(self.n - 1, entry) | {_COUNT: constant(self.n - 1)}
        self._program.stored.update(columns.inputs)
        found = as_columns(self._program, substitute(self.statistics.nodes, without))
        self.tape.call(resampling.centre, found, self.values)
        return found

    def resampled_pairs(self, stream: Callable[[], Tile], count: int) -> Tile:
        tape, columns, statistics = self.tape, self.columns, self.statistics
        drawn: dict[Node, Tile] = {}
        if statistics.sums:
            sums = tape.columns(len(statistics.sums), count)
            pairs = np.array([part.value[0][1:] for part in statistics.sums])
            tape.call(resampling.resampled_sums, stream=stream(), columns=columns.centred, pairs=pairs, out=sums)
            drawn.update(zip(statistics.sums, sums, strict=True))
        for a, nodes in statistics.quantiles.items():
            found = tape.columns(len(nodes), count)
            tape.call(
                resampling.resampled_quantiles,
                stream=stream(),
                ordered=columns.ordered[a],
                ranks=columns.ranks[a],
                probabilities=_levels(nodes),
                out=found,
            )
            drawn.update(zip(nodes, found, strict=True))
        each = {part: variable(part.value[0], per_row=True) for part in drawn}
        program = Program(tape, count, columns.inputs | {each[part]: column for part, column in drawn.items()})
        nodes = substitute(statistics.nodes, each | {_COUNT: constant(self.n)})
        return as_draws(program, nodes)


def _identity(tape: Tape, size: int) -> Tile:
    """Each row is a window on one run of zeros with a 1 in the middle, since there may be thousands."""
    run = tape.constant(np.arange(1 - size, size) == 0)
    step, lane = run.strides
    return as_strided(run[size - 1 :], (size, size, tape.width), (-step, step, lane), subok=True).view(Tile)


def _levels(quantiles: Sequence[Node]) -> np.ndarray:
    return np.array([node.value[0][2] for node in quantiles])
