"""The targets of a model: coefficients, parameters, smooth functions of them, and points on the fitted curve."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coverlab import limits
from coverlab.errors import InputError, at, unknown
from coverlab.experiment.document import Field
from coverlab.expressions.calculus import derivative
from coverlab.expressions.graph import Node, evaluate, substitute, table, variable, walk
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.expressions.syntax import Syntax
from coverlab.models.conditional import without_clusters
from coverlab.models.families import ETA, Family, raw
from coverlab.models.matrix import Matrix


def form(j: int) -> Node:
    return variable(("form", j))


@dataclass(frozen=True)
class Targets:
    """Each target is a function of a few linear forms in the parameters."""

    labels: tuple[str, ...]
    nodes: tuple[Node, ...]
    rows: tuple[tuple[float, ...], ...]
    """Row j holds the weights of `form(j)`."""

    @staticmethod
    def of(labelled: Sequence[tuple[str, Node]], forms: Mapping[Node, np.ndarray]) -> "Targets":
        """From nodes in any inputs that `forms` has weights for."""
        used = [node for node in walk(node for _, node in labelled) if node.op == "input"]
        nodes = substitute((node for _, node in labelled), {node: form(j) for j, node in enumerate(used)})
        return Targets(tuple(label for label, _ in labelled), tuple(nodes), tuple(tuple(forms[node]) for node in used))

    @cached_property
    def plain(self) -> bool:
        """The targets are the forms themselves."""
        return self.nodes == tuple(map(form, range(len(self.rows))))

    @cached_property
    def slopes(self) -> list[tuple[int, int, Node]]:
        """Target, form and derivative, where that is not zero."""
        pairs = [(t, part) for t, node in enumerate(self.nodes) for part in walk([node]) if part.op == "input"]
        return [(t, part.value[0][1], derivative(self.nodes[t], part)) for t, part in pairs]

    @cached_property
    def linear(self) -> bool:
        return all(slope.op == "constant" for *_, slope in self.slopes)

    def with_pairs(self) -> "Targets":
        """These, then their sums in pairs."""
        nodes = (*self.nodes, *(a + b for j, a in enumerate(self.nodes) for b in self.nodes[:j]))
        return Targets(("",) * len(nodes), nodes, self.rows)

    def uses(self, parameters: Sequence[int]) -> np.ndarray:
        """Whether each target depends on one of these parameters."""
        found = np.zeros(len(self.nodes))
        for t, j, _ in self.slopes:
            found[t] += any(self.rows[j][k] for k in parameters)
        return found


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("**", "^")


class Parameters(Scope):
    """A model's parameters by name. A label such as I(x^2) or x1:x2 is a name too, and backticks quote any other."""

    def __init__(self, matrix: Matrix, family: Family, outer: Scope | None = None) -> None:
        self.matrix, self.family, p = matrix, family, len(matrix.labels)
        inputs = [*(variable(("coefficient", j)) for j in range(p)), *map(raw, range(len(family.scalars)))]
        self.forms = dict(zip(inputs, np.eye(len(inputs)), strict=True))
        named = {scalar.name: family.natural(k) for k, scalar in enumerate(family.scalars)}
        if clash := named.keys() & set(matrix.labels):
            raise InputError(f"'{clash.pop()}' names both a coefficient and a parameter of the family")
        self.whole = [*zip(matrix.labels, inputs, strict=False), *named.items()]
        self.defaults = self.whole[:p] or self.whole
        aliases = {alias: 1 / named[name] for alias, name in family.aliases}
        super().__init__(dict(self.whole) | aliases, outer)
        self._by_text = {_squeezed(label): node for label, node in self.variables.items()}

    def resolve(self, tree: Syntax) -> Node:
        return self._by_text.get(_squeezed(tree.source)) or super().resolve(tree)

    def target(self, field: Field) -> tuple[str, Node]:
        text = field.text()
        with at(field.place):
            if "[" in text and "`" not in text and _squeezed(text) not in self._by_text:
                raise unknown("target", text, self.variables)
            node = self._by_text.get(_squeezed(text)) or self.resolve(field.syntax())
        if not node.random:
            raise field.error(f"the target '{text}' does not depend on the model's parameters")
        return text, node

    def curve(self, name: str, points: "Locations") -> list[tuple[str, Node]]:
        """The fitted mean at each point."""
        if self.family.mean is None:
            raise InputError("a curve needs a regression, such as y ~ x")
        for factor, known in self.matrix.factors:
            if not (inside := points.values([known])[0] == 1).all():
                raise InputError(
                    f"at {points.labels[np.argmin(inside)]}, '{factor}' has a value that is not one of its levels"
                )
        *columns, offsets = points.values([*self.matrix.columns, self.matrix.offset])
        rows = np.column_stack([*columns, np.zeros((len(points), len(self.family.scalars)))])
        found = []
        for where, row, offset in zip(points.labels, rows, offsets, strict=True):
            self.forms[eta := variable((name, where))] = row
            found.append(
                (f"{name}({where})", substitute([self.family.mean], {ETA: eta + offset if offset else eta})[0])
            )
        return found


class Locations:
    """Values of some variables, at which a model's columns can be evaluated."""

    def __init__(self, given: Mapping[str, Sequence[float | str]], scope: Scope, crossed: bool = True) -> None:
        if crossed and np.prod([float(len(values)) for values in given.values()]) > limits.RECORDS_A_REPLICATE:
            raise InputError(f"a curve may have at most {limits.RECORDS_A_REPLICATE:,} points")
        rows = list(itertools.product(*given.values()) if crossed else zip(*given.values(), strict=True))
        if not given or not rows:
            raise InputError("a curve needs at least one point")
        self.columns = {name: [row[k] for row in rows] for k, name in enumerate(given)}
        self.labels = [
            ", ".join(f"{k}={v if isinstance(v, str) else f'{v:.6g}'}" for k, v in zip(given, row, strict=True))
            for row in rows
        ]
        self.replacements: dict[Node, Node] = {}
        for name, values in self.columns.items():
            node = scope.column(Syntax("name", name, source=name))
            levels = levels_of(node)
            values = [f"{value:.15g}" if levels and not isinstance(value, str) else value for value in values]
            for value in values:
                if levels and str(value) not in levels:
                    raise unknown(f"level of {name}", str(value), levels)
                if not levels and isinstance(value, str):
                    raise InputError(f"'{name}' is a number, so it cannot be '{value}'")
            self.replacements[node] = table([levels.index(str(value)) for value in values] if levels else values)

    def __len__(self) -> int:
        return len(self.labels)

    def at(self, nodes: Sequence[Node]) -> list[Node]:
        """The nodes with one row a point. They may still draw, but may not use other fixed columns."""
        given, behind = ", ".join(self.columns), set(walk(self.replacements))
        for part in walk(nodes, self.replacements.__contains__):
            if part in self.replacements:
                continue
            if part.op in ("table", "mean", "input"):
                cause = "mean() or sd() over a replicate's rows" if part.op == "mean" else "another fixed column"
                raise InputError(f"at points that give {given}, this cannot be evaluated: it also uses {cause}")
            if part.op in ("draw", "table_row") and part in behind:
                raise InputError(
                    f"a new response cannot be drawn given {given}, because they share a draw; "
                    f"write the response in terms of {given} and draws of its own"
                )
        return without_clusters(substitute(nodes, self.replacements))

    def values(self, nodes: Sequence[Node]) -> list[np.ndarray]:
        placed = self.at(nodes)
        if any(node.random for node in placed):
            raise InputError(f"the points must give every variable of the model, not only {', '.join(self.columns)}")
        values = [np.broadcast_to(value, len(self)) for value in evaluate(placed)]
        if not np.isfinite(values).all():
            raise InputError("the model's columns are not finite at every point")
        return values
