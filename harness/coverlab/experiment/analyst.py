"""What the analyst's expressions can use: the data, earlier steps, summaries of the rows, and what a fit gives."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Self

from coverlab.data.distributions import UNIFORM
from coverlab.data.draws import Draw
from coverlab.data.probabilities import inverse_cdf
from coverlab.data.process import Process
from coverlab.data.scope import DataScope
from coverlab.data.summaries import SUMMARIES, Arguments, narrowed, settled_in_data
from coverlab.errors import InputError, shorten, unknown
from coverlab.estimators import sizes
from coverlab.expressions.graph import FREQUENCY, ONE, Node, apply, constant, rewrite, table, walk
from coverlab.expressions.operations import OPERATIONS
from coverlab.expressions.program import OwnStream
from coverlab.expressions.resolve import Scope, arguments, levels_of
from coverlab.expressions.syntax import Syntax


class NamedFit(ABC):
    """A step that is a fit. Each method here is the function of that name in expressions."""

    @property
    @abstractmethod
    def node(self) -> Node: ...

    @abstractmethod
    def coef(self, target: str) -> Node: ...

    @abstractmethod
    def se(self, target: str, kind: str) -> Node:
        """`kind` is a standard error's word, or empty for the fit's usual one."""

    @abstractmethod
    def nobs(self) -> Node: ...

    @abstractmethod
    def loglik(self) -> Node: ...

    @abstractmethod
    def predict(self, changes: Mapping[str, Callable[[Node], Node]]) -> Node:
        """Each change gives a variable's new value, from the variable."""

    def fitted(self) -> Node:
        return self.predict({})

    @abstractmethod
    def resid(self) -> Node: ...

    @abstractmethod
    def hatvalues(self) -> Node: ...


class AnalystScope(DataScope):
    """`data` has the variables and the grid. Summaries are of the rows in `subset`, and follow a resample."""

    def __init__(self, data: DataScope, process: Process, seed: int = 1) -> None:
        super().__init__(data, process.n, seed, process.clusters)
        self.data, self.subset = data, process.observed
        self._frequency, self._observed = FREQUENCY, process.observed
        self._is_reading = False
        """Within an expression, sizes are undecided until all of it has been read."""
        self._undecided_steps: dict[str, tuple[Node, Node]] = {}
        """For each step that is not estimated: its value, and the same with undecided sizes, as in `n - 1`."""
        self.fits: dict[str, NamedFit] = {}
        self._coefficient: Callable[[Syntax], Node | None] = lambda tree: None

    def narrowed(self, condition: Node) -> Self:
        scope = copy.copy(self)
        scope.subset = narrowed(self.subset, condition)
        return scope

    def on_the_rows_of(self, other: "AnalystScope") -> Self:
        scope = copy.copy(self)
        scope.subset = other.subset
        return scope

    def as_data(self) -> Self:
        """With summaries that are taken once, as those in `data` are."""
        scope = copy.copy(self)
        scope._frequency = ONE
        return scope

    def with_names(self, names: Mapping[str, Node]) -> Self:
        scope = copy.copy(self)
        scope.variables = self.variables | dict(names)
        return scope

    def with_data(self, data: DataScope) -> Self:
        scope = copy.copy(self)
        scope.data = scope.outer = data
        return scope

    def with_coefficients(self, coefficient: Callable[[Syntax], Node | None]) -> Self:
        """Outside a summary, what this finds is a model's coefficient, and not the column of that name."""
        scope = copy.copy(self)
        scope._coefficient = coefficient
        return scope

    def as_defined(self, name: str, tree: Syntax) -> Node:
        """The value of a step that is an expression."""
        undecided = self._within(lambda: self.apart(OwnStream(name), tree))
        self._group = ""
        if not (node := sizes.decided(undecided)).estimated:
            self._undecided_steps[name] = node, undecided
            return node
        (node,) = rewrite([node], _with_noise_as_data, lambda part: not part.estimated or part.op in ("step", "fit"))
        # A fitted value is a column even if it is the same in every row.
        is_fitted = any(part.op == "kept" for part in walk([node], lambda part: part.op not in OPERATIONS))
        return apply("step", node) if node.per_row or is_fitted else node

    def find(self, name: str) -> Node | Syntax | None:
        if name in self.variables:
            value, undecided = self._undecided_steps.get(name, (None, ONE))
            return undecided if self._is_reading and value is self.variables[name] else self.variables[name]
        if name in self.fits:
            raise InputError(
                f"'{name}' is a fit; take a number or a column from it, such as coef({name}, x) or fitted({name})"
            )
        meaning = self.data.find(name)
        if self._frequency is ONE or not isinstance(meaning, Node) or meaning.op != "constant":
            return meaning
        if name == "G" and self.clusters and self.data.is_built_in(name):
            if self.subset is ONE:
                return self._size_of(len(self.clusters), sizes.cluster_count(self.clusters, ONE))
            counted = sizes.cluster_count_as_data if self._is_per_cluster else sizes.cluster_count
            return counted(self.clusters, self.subset)
        return self._size_of(self.n, sizes.row_count(self.n, self._observed)) if name == "n" else meaning

    def _size_of(self, size: int, count: Node) -> Node:
        return sizes.undecided(size, count) if self._is_reading else constant(size)

    @property
    def _is_per_cluster(self) -> bool:
        return self._first_rows is not None

    def names(self) -> list[str]:
        return [*self.variables, *self.data.names()]

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        """A table reads its own columns, since it must know whether a factor is wanted."""
        tree, node = self.expand(tree), super().column(tree, factor)
        is_the_datas = tree.kind == "name" and tree.word not in self.variables and node.op != "size"
        return self.data.column(tree, factor) if is_the_datas else node

    def resolve(self, tree: Syntax) -> Node:
        if not self._is_reading:
            return self.as_a_whole(lambda: self.resolve(tree))
        return self._coefficient(tree) or super().resolve(tree)

    def as_a_whole(self, read: Callable[[], Node]) -> Node:
        return read() if self._is_reading else sizes.decided(self._within(read))

    def _within(self, read: Callable[[], Node]) -> Node:
        self._is_reading = True
        try:
            return read()
        finally:
            self._is_reading = False

    def number(self, tree: Syntax) -> float:
        whole_expression = copy.copy(self)
        whole_expression._is_reading = False
        return Scope.number(whole_expression, tree)

    def functions(self) -> list[str]:
        return [*super().functions(), *_OF_FITS]

    def call(self, name: str, tree: Syntax) -> Node:
        return _OF_FITS[name](self._without_coefficients(), tree) if name in _OF_FITS else super().call(name, tree)

    def lag(self, scope: Scope, tree: Syntax) -> Node:
        return self.data.lag(scope, tree)

    def _without_coefficients(self) -> "AnalystScope":
        """A step's draws are counted in its scope, so that one must not be copied."""
        return self if self._group else self.with_coefficients(lambda tree: None)

    def _summary(self, name: str, tree: Syntax) -> Node:
        subset = self.subset
        if self._first_rows is not None and SUMMARIES[name].draws and subset is not ONE:
            # A cluster is shuffled by its first row, even where the analyst lacks that one.
            present = Arguments(ONE, subset, table(self._first_rows), ()).summarised("count")
            subset = apply("less", 0, settled_in_data(present, self.n))
        node = self._without_coefficients()._read_summary(name, tree, self._frequency, subset)
        return node if node.estimated else settled_in_data(node, self.n)

    def _owner(self) -> tuple[object, ...]:
        if not self._group:
            raise InputError("only 'data' and a step may draw or shuffle; name this in 'steps', and use its name here")
        return super()._owner()

    def _fit(self, given: Mapping[str, Syntax]) -> NamedFit:
        name = self.data.expand(given["fit"]) if given["fit"].word not in self.fits else given["fit"]
        if name.kind != "name" or name.word not in self.fits:
            raise unknown("fit", name.source, self.fits)
        return self.fits[name.word]

    def _coef(self, call: Syntax) -> Node:
        given = arguments(call, ["fit", "term"], 2)
        return self._fit(given).coef(_label(given["term"]))

    def _se(self, call: Syntax) -> Node:
        given = arguments(call, ["fit", "term", "kind"], 2)
        kind = given.get("kind")
        if kind and kind.kind == "name" and isinstance(listed := Scope.find(self.data, kind.word), Syntax):
            kind = listed
        return self._fit(given).se(_label(given["term"]), _label(kind).lower() if kind else "")

    def _predict(self, call: Syntax) -> Node:
        fit, *changes = call.args or [call]
        if fit.kind != "name" or any(change.kind != "keyword" for change in changes):
            raise InputError(f"'{shorten(call.source)}' must name a fit and then its changes, as in predict(fit, z=1)")
        values = {change.word.strip("`"): self._new_value(change.args[0]) for change in changes}
        if len(values) < len(changes):
            raise InputError(f"'{shorten(call.source)}' changes a variable twice")
        return self._fit({"fit": fit}).predict(values)

    def _new_value(self, tree: Syntax) -> Callable[[Node], Node]:
        def value(variable: Node) -> Node:
            levels, level = levels_of(variable), self.expand(tree)
            if not levels:
                return self.resolve(tree)
            if _label(level) not in levels:
                raise unknown("level", _label(level), levels)
            return ONE * levels.index(_label(level))

        return value


def _label(tree: Syntax) -> str:
    return tree.word if tree.kind in ("name", "text") else tree.source


def _of_the_fit(method: str) -> Callable[[AnalystScope, Syntax], Node]:
    return lambda scope, call: getattr(scope._fit(arguments(call, ["fit"], 1)), method)()


_OF_FITS: dict[str, Callable[[AnalystScope, Syntax], Node]] = {
    "coef": AnalystScope._coef,
    "se": AnalystScope._se,
    "predict": AnalystScope._predict,
    **{name: _of_the_fit(name) for name in ("loglik", "nobs", "fitted", "resid", "hatvalues")},
}


def _with_noise_as_data(node: Node) -> Node:
    """A draw with estimated parameters is their function of a uniform draw, which a resampled row keeps."""
    if node.op != "draw":
        return node
    uniform = Draw(UNIFORM, node.value.owner).node(0, 1)
    return inverse_cdf(node.value.distribution, node.args, uniform)
