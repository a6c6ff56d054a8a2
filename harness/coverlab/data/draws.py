"""What the expressions under `data` can do beyond arithmetic: draw, hold fixed, and look across rows."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from coverlab.data.distributions import BERNOULLI, DISTRIBUTIONS, NORMAL, UNIFORM, Distribution
from coverlab.errors import InputError, shorten
from coverlab.expressions.bounds import bounds
from coverlab.expressions.graph import (
    NAN,
    ONE,
    ZERO,
    Node,
    apply,
    constant,
    digest,
    evaluate,
    mean,
    rewrite,
    substitute,
    table,
    total,
    variable,
    walk,
)
from coverlab.expressions.resolve import Scope, arguments, fill
from coverlab.expressions.syntax import Syntax
from coverlab_kernels.random.streams import stream_key


@dataclass(frozen=True)
class Draw:
    distribution: Distribution
    owner: tuple[object, ...]
    """What makes this draw independent of others like it: a variable's name and a count."""
    clustered: bool = False

    def node(self, *parameters: Node | float) -> Node:
        return Node("draw", tuple(map(constant, parameters)), self)

    def from_noise(self, parameters: Sequence[Node]) -> Node:
        """The draw in terms of standard ones; NaN in rows whose parameters are invalid."""
        return _from_noise(self, tuple(parameters))


@lru_cache(maxsize=1024)
def _from_noise(draw: Draw, parameters: tuple[Node, ...]) -> Node:
    distribution = draw.distribution
    valid = distribution.formula(distribution.requires, parameters)
    for domain, parameter in zip(distribution.parameters.values(), parameters, strict=True):
        if parameter.random and domain.low > -math.inf:
            low, high = bounds(parameter)
            valid = valid if domain.low <= low and high <= domain.high else valid * fill(domain.test, a=parameter)
    value = distribution.formula(distribution.draw, parameters, owner=variable(draw.owner, per_row=True))
    return apply("where", valid, value, NAN) if valid.random else value


@dataclass(frozen=True)
class Clusters:
    """Consecutive rows, in clusters whose sizes repeat."""

    pattern: tuple[int, ...]
    n: int

    @cached_property
    def starts(self) -> np.ndarray:
        """The first row of each cluster, and n."""
        sizes = np.tile(self.pattern, -(-self.n // sum(self.pattern)))
        ends = np.cumsum(sizes)
        return np.concatenate([[0], ends[ends <= self.n]])

    @cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def first_rows(self) -> np.ndarray:
        return self.starts[self.labels]

    def __len__(self) -> int:
        return len(self.starts) - 1


def parameters_of(distribution: Distribution, call: Syntax, scope: Scope) -> list[Node]:
    """The parameters in a call such as gamma(2, scale=3), checked as far as they are known."""
    names = list(distribution.parameters)
    given = {name: scope.resolve(arg) for name, arg in arguments(call, names, 0, distribution.reciprocals).items()}
    for other, name in distribution.reciprocals.items():
        if other in given and name in given:
            raise InputError(f"'{shorten(call.source)}' takes {name} or {other}, not both")
        if other in given:
            require(fill("0 < a", a=given[other]), f"{other} in '{shorten(call.source)}' must be positive")
            given[name] = 1 / given[other]
    for name, domain in distribution.parameters.items():
        if name not in given and name not in distribution.defaults:
            raise InputError(f"'{shorten(call.source)}' lacks '{name}': it is {distribution.name}({', '.join(names)})")
        if name in given and not given[name].random:
            require(fill(domain.test, a=given[name]), f"{name} in '{shorten(call.source)}' must be {domain.words}")
    parameters = [given[name] if name in given else constant(distribution.defaults[name]) for name in names]
    require(distribution.formula(distribution.requires, parameters), f"'{call.source}' needs {distribution.requires}")
    return parameters


def require(condition: Node, message: str) -> None:
    if condition is not ONE and not condition.random and not np.all(evaluate([condition])[0] == 1):
        raise InputError(message)


def probabilities(tree: Syntax, scope: Scope) -> list[Node]:
    weights = [scope.resolve(item) for item in scope.items(tree)]
    require(valid_probabilities(weights), f"'{shorten(tree.source)}' must be probabilities that sum to 1")
    return weights


def valid_probabilities(weights: Sequence[Node]) -> Node:
    return math.prod((fill("0 <= a", a=w) for w in weights), start=fill("abs(a - 1) < 1e-8", a=total(weights)))


def categorical(weights: Sequence[Node], uniform: Node) -> Node:
    """0 with the first probability, 1 with the second, and so on."""
    return total(apply("less", edge, uniform) for edge in itertools.accumulate(weights[:-1]))


def mixture(weights: Sequence[Node], components: Sequence[Node], owner: Callable[[int], tuple[object, ...]]) -> Node:
    """A coin for each component but the last, so that each can be integrated out by itself."""
    value, rest = components[-1], weights[-1]
    for k in reversed(range(len(weights) - 1)):
        rest = rest + weights[k]
        coin = Draw(BERNOULLI, owner(k)).node(apply("where", rest, weights[k] / rest, 0))
        value = apply("where", coin, components[k], value)
    return value


class DataScope(Scope):
    """`group` and `member` say which variable is being defined: for `x1..x4`, that text and 0 to 3."""

    _SPECIAL = ("categorical", "mixture", "mvnormal", "fixed", "per_cluster", "mean", "sd", "linspace")

    def __init__(self, outer: Scope, n: int, seed: int, clusters: Clusters | None) -> None:
        super().__init__(outer=outer)
        self.n, self.seed, self.clusters = n, seed, clusters
        self._group, self._member, self._size, self._count = "", 0, 1, 0
        self.definitions: list[tuple[str, Sequence[str], Syntax]] = []
        self._joint_draws = 0
        """The mvnormal calls so far in this column."""
        self._joint_counts: list[int] = []
        """What tells those calls apart: the first column's `_count` at each. Other columns may draw more or less."""
        self._correlated: dict[tuple[object, ...], list[Node]] = {}
        """All the columns of each of those calls, where its covariance draws nothing and so is the same for each."""
        self._depth = 0
        """Of mixtures within mixtures."""

    def define(self, group: str, names: Sequence[str], tree: Syntax) -> None:
        self.definitions.append((group, names, tree))
        self._group, self._size, self._joint_counts = group, len(names), []
        self._correlated.clear()
        nodes = []
        for self._member in range(len(names)):
            self._count = self._joint_draws = 0
            nodes.append(self.column(tree))
        self.variables.update(zip(names, nodes, strict=True))

    def find(self, name: str) -> Node | Syntax | None:
        found = super().find(name)
        if found is None and name == "row":
            return table(np.arange(1, self.n + 1))
        if found is None and name == "cluster" and self.clusters:
            return table(self.clusters.labels + 1)
        return found

    def names(self) -> list[str]:
        return [*super().names(), "row"]

    def functions(self) -> list[str]:
        return [*super().functions(), *DISTRIBUTIONS, *self._SPECIAL]

    def call(self, name: str, tree: Syntax) -> Node:
        if name in DISTRIBUTIONS:
            return self._draw(DISTRIBUTIONS[name], *parameters_of(DISTRIBUTIONS[name], tree, self))
        return getattr(self, f"_{name}")(tree) if name in self._SPECIAL else super().call(name, tree)

    def _draw(self, distribution: Distribution, *parameters: Node | float) -> Node:
        self._count += 1
        return Draw(distribution, self._owner()).node(*parameters)

    def _owner(self) -> tuple[object, ...]:
        return self._group, self._member, self._count

    def _only(self, tree: Syntax) -> Node:
        return self.resolve(arguments(tree, ["x"], 1)["x"])

    def _mean(self, tree: Syntax) -> Node:
        return mean(self._only(tree))

    def _sd(self, tree: Syntax) -> Node:
        x = self._only(tree)
        mean_square = mean((x - mean(x)) * (x - mean(x)))
        variance = mean_square * self.n / (self.n - 1)
        return apply("sqrt", apply("in_sample", variance, mean_square) if x.random else variance)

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
        valid = valid_probabilities(weights)
        return apply("where", valid, value, NAN) if valid.random else value

    def _mvnormal(self, tree: Syntax) -> Node:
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

    def _own_draws(self, tree: Syntax) -> tuple[Node, set[Node]]:
        """The argument, and the random variables defined earlier that it uses."""
        node = self._only(tree)
        earlier = {value for value in self.variables.values() if value.random}
        return node, earlier.intersection(walk([node], earlier.__contains__))

    def _fixed(self, tree: Syntax) -> Node:
        node, earlier = self._own_draws(tree)
        if earlier:
            raise InputError(f"'{shorten(tree.source)}' uses a variable that is not fixed itself")
        return rewrite([node], self._realise)[0]

    def _realise(self, node: Node) -> Node:
        if node.op != "draw":
            return node
        generator = np.random.SFC64(stream_key(self.seed, "fixed", digest([node]), self.n))
        u = ((generator.random_raw(self.n) >> 12) + 0.5) * 2.0**-52
        with np.errstate(all="ignore"):
            return table(node.value.distribution.inverse(u, 1 - u, *evaluate(node.args)))

    def _per_cluster(self, tree: Syntax) -> Node:
        if not self.clusters:
            raise InputError("per_cluster needs 'cluster_size' at the top of the file")
        node, earlier = self._own_draws(tree)
        parts = walk([node], lambda part: not part.random or part.op in ("per_cluster", "mean"))
        outside = walk(earlier, lambda part: part.op in ("per_cluster", "mean"))
        if any(part.op in ("draw", "table_row", "input") for part in outside):
            raise InputError(f"'{shorten(tree.source)}' uses a variable that changes within a cluster")
        first = {
            part: Node("per_cluster", (part,), self.clusters) for part in parts if part.per_row and not part.random
        }
        node = substitute([node], first)[0]
        own = {part.value for part in parts if part.op == "draw"}

        def mark(part: Node) -> Node:
            if part.op == "draw" and part.value in own:
                return Draw(part.value.distribution, part.value.owner, clustered=True).node(*part.args)
            return part

        return Node("per_cluster", tuple(rewrite([node], mark)), self.clusters) if node.per_row else node


def correlate(cov: Syntax, noise: Sequence[Node], scope: Scope) -> list[Node]:
    """Variables with this covariance, from as many independent standard normals."""
    cov, size = scope.expand(cov), len(noise)
    if cov.kind == "list":
        root = _cholesky(covariance_matrix(cov, size, scope), cov.source)
        return [total(weight * z for weight, z in zip(row, noise, strict=False) if weight is not ZERO) for row in root]
    kind = cov.word.lower()
    if cov.kind != "call" or kind not in ("exchangeable", "ar1"):
        raise InputError(f"the covariance is exchangeable(rho), ar1(rho) or a matrix, not '{shorten(cov.source)}'")
    given = {name: scope.resolve(arg) for name, arg in arguments(cov, ["rho", "sd"], 1).items()}
    rho, sd, low = given["rho"], given.get("sd", ONE), -1 if kind == "ar1" else -1 / max(1, size - 1)
    require(fill("(low < a) * (a < 1)", low=low, a=rho), f"rho in '{cov.source}' must be between {low:.4g} and 1")
    require(fill("0 <= a", a=sd), f"sd in '{cov.source}' must be zero or more")
    columns, shared, explained = [sd * noise[0]], rho * noise[0], rho * rho
    for z in noise[1:]:
        own = apply("sqrt", 1 - explained)
        value = shared + own * z
        columns.append(sd * value)
        if kind == "ar1":
            shared = rho * value
        else:
            link = (rho - explained) / own
            shared, explained = shared + link * z, explained + link * link
    return columns


def constant_root(cov: Syntax, size: int, scope: Scope) -> np.ndarray:
    """The Cholesky factor of a covariance that is made of numbers."""
    noise = [variable(k) for k in range(size)]
    rows = correlate(cov, noise, scope)
    if any(node.op in ("draw", "table") for node in walk(rows)):
        raise InputError("the covariance must be made of numbers")
    return np.array([row + np.zeros(size) for row in evaluate(rows, dict(zip(noise, np.eye(size), strict=True)))])


def covariance_matrix(tree: Syntax, size: int, scope: Scope) -> tuple[tuple[Node, ...], ...]:
    matrix = tuple(tuple(scope.resolve(entry) for entry in scope.items(row)) for row in scope.items(tree))
    if len(matrix) != size or any(len(row) != size for row in matrix):
        raise InputError(f"the covariance must be {size} by {size}, a row and a column for each variable")
    return matrix


@lru_cache(maxsize=16)
def _cholesky(matrix: tuple[tuple[Node, ...], ...], source: str) -> list[list[Node]]:
    rows: list[list[Node]] = []
    for j, entries in enumerate(matrix):
        row: list[Node] = []
        rows.append(row)
        for k in range(j + 1):
            require(
                fill("abs(a - b) <= 1e-12 * abs(a)", a=entries[k], b=matrix[k][j]), "the covariance must be symmetric"
            )
            rest = entries[k] - total(a * b for a, b in zip(row, rows[k], strict=False))
            if k == j:
                require(fill("0 < a", a=rest), f"the covariance '{shorten(source)}' must be positive definite")
            row.append(apply("sqrt", rest) if k == j else rest / rows[k][k])
    return rows
