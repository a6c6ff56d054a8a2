"""What the expressions under `data` can do beyond arithmetic: draw, hold fixed, and look across rows."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from coverlab.data.clusters import Clusters
from coverlab.data.covariance import correlate
from coverlab.data.distributions import DISTRIBUTIONS, NORMAL, UNIFORM, Distribution
from coverlab.data.draws import Draw, categorical, mixture
from coverlab.data.lags import read_lag, series_of
from coverlab.data.parameters import parameters_of, probabilities, valid_probabilities
from coverlab.data.recursions import placeholder, tied
from coverlab.data.summaries import SUMMARIES, narrowed, read_summary, settled_in_data
from coverlab.errors import InputError, shorten
from coverlab.expressions.graph import (
    NAN,
    ONE,
    Node,
    apply,
    constant,
    digest,
    evaluate,
    rewrite,
    substitute,
    table,
    walk,
)
from coverlab.expressions.program import OwnStream
from coverlab.expressions.resolve import Function, Scope, arguments
from coverlab.expressions.series import Lag, Levels, Series
from coverlab.expressions.syntax import Syntax
from coverlab_kernels.random.streams import stream_key


class DataScope(Scope):
    """Defines the variables of a process, one line of `data` at a time.

    Equal expressions are one node, so each draw needs an owner that tells it from others like it: the line's `_group`
    (such as the text `x1..x4`), the variable's position `_member` in it, and a `_count` of that variable's draws.
    """

    def __init__(self, outer: Scope, n: int, seed: int, clusters: Clusters | None) -> None:
        super().__init__(outer=outer)
        self.n, self.seed, self.clusters = n, seed, clusters
        self._group: Hashable = ""
        self._member, self._count = 0, 0
        self._size = 1
        """How many variables the group has."""
        self.definitions: list[tuple[str, Sequence[str], Syntax]] = []
        self._joint_draws = 0
        """The mvnormal calls so far in this column."""
        self._joint_counts: list[int] = []
        """What tells those calls apart: the first column's `_count` at each. Other columns may draw more or less."""
        self._correlated: dict[tuple[object, ...], list[Node]] = {}
        """All the columns of each of those calls, where its covariance draws nothing and so is the same for each."""
        self._depth = 0
        """Of mixtures within mixtures."""
        self._first_rows: np.ndarray | None = None
        """Within per() or per_cluster(), the first row of each row's level."""
        self.burn_in = 0
        self._later: Mapping[str, Node] = {}
        """What a lag takes for each variable that is not defined yet."""
        self._awaited: set[str] = set()
        """Those of them that have been lagged."""
        self._is_defining = self._is_in_a_lag = False

    def expect(self, names: Iterable[str], burn_in: int) -> None:
        """Before any is defined, the names of all the variables, so that they can be lagged."""
        self._later, self.burn_in = {name: placeholder(name) for name in names}, burn_in

    def define(self, group: str, names: Sequence[str], tree: Syntax) -> None:
        self.definitions.append((group, names, tree))
        self._is_defining = True
        self.variables.update(zip(names, self._columns_of(group, names, tree), strict=True))
        self._is_defining = False
        if self._awaited:
            self.variables.update(tied(self.variables, self._awaited, self.series))

    @cached_property
    def series(self) -> Series:
        return series_of(self.n, self.clusters, self.burn_in)

    def apart(self, stream: OwnStream, tree: Syntax) -> Node:
        """An expression that is no variable of `data`. Any draws in it move none of the data's."""
        return self._columns_of(stream, [stream.purpose], tree)[0]

    def _columns_of(self, group: Hashable, names: Sequence[str], tree: Syntax) -> list[Node]:
        self._group, self._size, self._joint_counts = group, len(names), []
        self._correlated.clear()
        nodes = []
        for member in range(len(names)):
            self._member, self._count, self._joint_draws = member, 0, 0
            nodes.append(self.column(tree))
        return nodes

    def find(self, name: str) -> Node | Syntax | None:
        if self._is_in_a_lag and name in self._later and name not in self.variables:
            if self._later[name] is placeholder(name):
                self._awaited.add(name)
            return self._later[name]
        if (defined := super().find(name)) is not None:
            return defined
        if name == "row":
            return table(np.arange(1, self.n + 1))
        if self.clusters and name in OF_CLUSTERS:
            return OF_CLUSTERS[name](self.clusters)
        return None

    def is_built_in(self, name: str) -> bool:
        """Whether nothing of the user's has that name."""
        return super().find(name) is None

    def names(self) -> list[str]:
        return [*super().names(), "row", *(OF_CLUSTERS if self.clusters else ())]

    def functions(self) -> list[str]:
        return [*super().functions(), *DISTRIBUTIONS, *SUMMARIES, *_SPECIAL]

    def shared_functions(self) -> Mapping[str, Function]:
        return {**super().shared_functions(), "lag": self.lag}

    def lag(self, scope: Scope, tree: Syntax) -> Node:
        """Only `data` sees the burn-in, and the variables that come later."""
        if not self._is_defining:
            x, rows, start = read_lag(tree, scope, scope.resolve)
            return Lag(series_of(self.n, self.clusters), rows).node(x, start)
        if self._first_rows is not None:
            raise InputError(
                f"'{shorten(tree.source)}' must stand outside per(): 0.5 * lag(f, start=0) + per(year, ...)"
            )
        x, rows, start = read_lag(tree, scope, self._with_later_variables)
        if start is NAN:
            raise InputError(f"in 'data', '{shorten(tree.source)}' needs a value for the first rows, such as start=0")
        if 0 < self.burn_in < rows:
            raise InputError(f"'{shorten(tree.source)}' reaches further back than the {self.burn_in} rows of 'burn_in'")
        return Lag(self.series, rows).node(x, start)

    def _with_later_variables(self, tree: Syntax) -> Node:
        outside_it, self._is_in_a_lag = self._is_in_a_lag, True
        node = self.resolve(tree)
        self._is_in_a_lag = outside_it
        return node

    def call(self, name: str, tree: Syntax) -> Node:
        if name in DISTRIBUTIONS:
            return self._draw(DISTRIBUTIONS[name], *parameters_of(DISTRIBUTIONS[name], tree, self))
        if name in SUMMARIES:
            return self._summary(name, tree)
        return _SPECIAL[name](self, tree) if name in _SPECIAL else super().call(name, tree)

    def _draw(self, distribution: Distribution, *parameters: Node | float) -> Node:
        self._count += 1
        return Draw(distribution, self._owner()).node(*parameters)

    def _owner(self) -> tuple[object, ...]:
        return self._group, self._member, self._count

    def _summary(self, name: str, tree: Syntax) -> Node:
        return settled_in_data(self._read_summary(name, tree, ONE, ONE), self.n)

    def _read_summary(self, name: str, tree: Syntax, frequency: Node, subset: Node) -> Node:
        if SUMMARIES[name].draws and self._first_rows is not None:
            subset = narrowed(subset, table(self._first_rows == np.arange(self.n)))
        return read_summary(name, tree, self, frequency, subset, lambda: self._draw(UNIFORM, 0, 1))

    def _linspace(self, tree: Syntax) -> Node:
        low, high = (self.number(arguments(tree, ["from", "to"], 2)[end]) for end in ("from", "to"))
        if not math.isfinite(high - low):
            raise InputError(f"the ends of '{shorten(tree.source)}' must be finite")
        return table(np.linspace(low, high, self.n))

    def _categorical(self, tree: Syntax) -> Node:
        weights = probabilities(arguments(tree, ["prob"], 1)["prob"], self)
        return self._guard(weights, categorical(weights, self._draw(UNIFORM, 0, 1)))

    def _mixture(self, tree: Syntax) -> Node:
        given = arguments(tree, ["weights", "components"], 2)
        weights = probabilities(given["weights"], self)
        joint_draws_before = self._joint_draws
        self._depth += 1
        components = [self.resolve(item) for item in self.items(given["components"])]
        self._depth -= 1
        if len(weights) != len(components):
            raise InputError(f"'{shorten(tree.source)}' has {len(weights)} weights and {len(components)} components")
        self._count += 1
        owner = self._owner()
        if self._joint_draws > joint_draws_before:  # the columns of a multivariate component are chosen together
            owner = self._group, "joint", self._joint_draws, "coin", self._depth
        return self._guard(weights, mixture(weights, components, lambda k: (*owner, k)))

    @staticmethod
    def _guard(weights: Sequence[Node], value: Node) -> Node:
        """NaN in the rows where random weights are not probabilities."""
        valid = valid_probabilities(weights)
        return apply("where", valid, value, NAN) if valid.random else value

    def _mvnormal(self, tree: Syntax) -> Node:
        """This variable's column of a joint draw, whose noise the whole group shares."""
        given = arguments(tree, ["mean", "cov"], 2)
        self._count += 1
        if len(self._joint_counts) == self._joint_draws:
            self._joint_counts.append(self._count)
        owner = self._group, "joint", self._joint_counts[self._joint_draws]
        self._joint_draws += 1
        centre = self.expand(given["mean"])
        if centre.kind == "list" and len(centre.args) != self._size:
            raise InputError(f"'{shorten(centre.source)}' must have {self._size} entries, one for each variable")
        location = self.resolve(centre.args[self._member] if centre.kind == "list" else centre)
        if owner in self._correlated:
            return location + self._correlated[owner][self._member]
        draws_before = self._count
        noise = [Draw(NORMAL, (*owner, j)).node(0, 1) for j in range(self._size)]
        columns = correlate(given["cov"], noise, self)
        if self._count == draws_before:
            self._correlated[owner] = columns
        return location + columns[self._member]

    def _argument_and_earlier(self, argument: Syntax) -> tuple[Node, set[Node]]:
        """The argument, and the random variables that it uses."""
        node = self.resolve(argument)
        earlier = {value for value in self.variables.values() if value.random} | set(map(placeholder, self._awaited))
        return node, earlier.intersection(walk([node], earlier.__contains__))

    def _fixed(self, tree: Syntax) -> Node:
        node, earlier = self._argument_and_earlier(arguments(tree, ["x"], 1)["x"])
        if earlier or node.estimated:
            raise InputError(f"'{shorten(tree.source)}' uses a variable that is not fixed itself")
        return rewrite([node], self._realise)[0]

    def _realise(self, node: Node) -> Node:
        """A draw as a fixed column: the quantiles of uniforms, from a stream that is keyed by the draw itself."""
        if node.op == "summary":
            return settled_in_data(node, self.n)
        if node.op != "draw":
            return node
        generator = np.random.SFC64(stream_key(self.seed, "fixed", digest([node]), self.n))
        u = ((generator.random_raw(self.n) >> 12) + 0.5) * 2.0**-52
        with np.errstate(all="ignore"):
            return table(node.value.distribution.inverse(u, 1 - u, *evaluate(node.args)))

    def _per_cluster(self, tree: Syntax) -> Node:
        if not self.clusters:
            raise InputError("per_cluster needs 'cluster_size' at the top of the file")
        return self._once_for_each(self.clusters, tree, arguments(tree, ["x"], 1)["x"], "a cluster")

    def _per(self, tree: Syntax) -> Node:
        given = arguments(tree, ["label", "x"], 2)
        column, name = self.column(given["label"], factor=True), shorten(given["label"].source)
        if column.random or np.isnan(labels := np.broadcast_to(evaluate([column])[0], self.n)).any():
            raise InputError(f"per() needs a label in every row that is the same in every replicate, unlike '{name}'")
        levels: Levels | Clusters = Levels.of(labels)
        if self.clusters and np.array_equal(levels.first_rows, self.clusters.first_rows):
            levels = self.clusters
        return self._once_for_each(levels, tree, given["x"], f"a level of {name}")

    def _once_for_each(self, levels: Levels | Clusters, tree: Syntax, argument: Syntax, a_level: str) -> Node:
        op, first_rows = "per" if isinstance(levels, Levels) else "per_cluster", levels.first_rows
        outside_it, self._first_rows = self._first_rows, first_rows
        node, earlier = self._argument_and_earlier(argument)
        self._first_rows = outside_it
        if node.estimated:
            raise InputError(f"'{shorten(tree.source)}' uses something estimated; keep that outside {tree.word}()")

        def is_the_same_within(part: Node) -> bool:
            if part.op in ("per_cluster", "per"):
                return np.array_equal(part.value.first_rows, part.value.first_rows[first_rows])
            return part.op == "mean" or not part.random

        outside = (part for part in walk(earlier, is_the_same_within) if part.random)
        if any(part.op in ("draw", "table_row", "input", "lag", "recursion") for part in outside):
            raise InputError(f"'{shorten(tree.source)}' uses a variable that changes within {a_level}")
        parts = walk([node], lambda part: not part.random or part.op in ("per_cluster", "per", "mean", "summary"))
        fixed = [part for part in parts if part.per_row and not part.random]
        node = substitute([node], {part: Node(op, (part,), levels) for part in fixed})[0]
        draws = {part.value for part in parts if part.op == "draw"}

        def mark(part: Node) -> Node:
            if part.op == "draw" and part.value in draws:
                return replace(part.value, clustered=True).node(*part.args)
            return part

        return Node(op, tuple(rewrite([node], mark)), levels) if node.per_row else node


_SPECIAL: dict[str, Callable[[DataScope, Syntax], Node]] = {
    "categorical": DataScope._categorical,
    "mixture": DataScope._mixture,
    "mvnormal": DataScope._mvnormal,
    "fixed": DataScope._fixed,
    "per_cluster": DataScope._per_cluster,
    "per": DataScope._per,
    "linspace": DataScope._linspace,
}
"""The functions that are neither elementwise nor in the tables of distributions and summaries."""
OF_CLUSTERS: dict[str, Callable[[Clusters], Node]] = {
    "cluster": lambda clusters: table(clusters.labels + 1),
    "position": lambda clusters: table(clusters.positions),
    "G": lambda clusters: constant(len(clusters)),
}
