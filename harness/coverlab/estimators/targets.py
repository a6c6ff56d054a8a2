"""The targets of a model: coefficients, parameters, smooth functions of them, and points on the fitted curve."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from coverlab.data.probabilities import OutermostScope
from coverlab.errors import InputError, unknown
from coverlab.estimators.families import ETA, Family, raw
from coverlab.estimators.families.survival import require_a_mean
from coverlab.expressions.calculus import gradient
from coverlab.expressions.graph import ZERO, Node, apply, constant, evaluate, substitute, variable, walk
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax, parse
from coverlab.formulas.columns import Matrix
from coverlab.formulas.locations import Locations


@cache
def form(j: int) -> Node:
    return variable(("form", j))


@dataclass(frozen=True)
class Group:
    """Targets that are one function of different forms and numbers, as the points of a curve are.

    They are computed as a column with a row for each, so the code does not grow with their count.
    """

    targets: np.ndarray
    """Their positions [member]."""
    node: Node
    forms: Mapping[Node, np.ndarray]
    """For some of the node's inputs, the position of the form [member] that it stands for."""
    given: Mapping[Node, np.ndarray]
    """Likewise for forms past the last row, which are given and do not depend on the parameters."""
    numbers: Mapping[Node, np.ndarray]
    """The values [member] of its other inputs."""

    @staticmethod
    def of(targets: Sequence[int], graphs: Sequence[Sequence[Node]], rows: int) -> "Group":
        """From each member's nodes, in the order of `walk`."""
        forms: dict[Node, np.ndarray] = {}
        given: dict[Node, np.ndarray] = {}
        numbers: dict[Node, np.ndarray] = {}
        template: dict[Node, Node] = {}
        for k, parts in enumerate(zip(*graphs, strict=True)):
            first, slot = parts[0], variable(("member", k), per_row=True)
            if first.op == "input":
                positions = np.array([position(part) for part in parts])
                (forms if positions[0] < rows else given)[slot] = positions
                template[first] = slot
            elif first.op == "constant" and any(part is not first for part in parts):
                numbers[slot] = np.array([part.value for part in parts])
                template[first] = slot
        return Group(np.array(targets), substitute([graphs[0][-1]], template)[0], forms, given, numbers)

    @cached_property
    def slopes(self) -> list[Node]:
        """The node's derivatives by its `forms`."""
        slopes = gradient(self.node, self.forms)
        return [slopes.get(slot, ZERO) for slot in self.forms]


def position(part: Node) -> int:
    """j, of `form(j)`."""
    _, j = part.name
    return j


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

    @staticmethod
    def every(size: int) -> "Targets":
        """Each of so many parameters."""
        return Targets(("",) * size, tuple(map(form, range(size))), tuple(map(tuple, np.eye(size).tolist())))

    @property
    def forms(self) -> dict[Node, np.ndarray]:
        """As `of` takes them."""
        return {form(j): np.array(row) for j, row in enumerate(self.rows)}

    @cached_property
    def plain(self) -> bool:
        """The targets are the forms themselves."""
        return len(self.nodes) == len(self.rows) and all(
            node.op == "input" and position(node) == j for j, node in enumerate(self.nodes)
        )

    @cached_property
    def groups(self) -> list[Group]:
        by_shape: dict[Hashable, dict[int, list[Node]]] = {}
        for t, node in enumerate(self.nodes):
            places = {part: k for k, part in enumerate(walk([node]))}
            shape = tuple(
                position(part) < len(self.rows) if part.op == "input" else (part.op, *map(places.get, part.args))
                for part in places
            )
            by_shape.setdefault(shape, {})[t] = list(places)
        return [Group.of(list(members), list(members.values()), len(self.rows)) for members in by_shape.values()]

    @cached_property
    def linear(self) -> bool:
        return self.plain or not any(part in group.forms for group in self.groups for part in walk(group.slopes))

    def with_pairs(self) -> "Targets":
        """These, then their sums in pairs."""
        nodes = (*self.nodes, *(a + b for j, a in enumerate(self.nodes) for b in self.nodes[:j]))
        return Targets(("",) * len(nodes), nodes, self.rows)

    def standardised(self, centres: Sequence[float]) -> "Targets":
        """Each less its centre, over the root of a variance that is given as a form past the last row."""
        nodes = (
            (node - centre) / apply("sqrt", form(len(self.rows) + t))
            for t, (node, centre) in enumerate(zip(self.nodes, centres, strict=True))
        )
        return Targets(self.labels, tuple(nodes), self.rows)

    def at(self, theta: np.ndarray) -> np.ndarray:
        """[target, set] at parameters [parameter, set], which may be infinite or unknown where they are not used."""
        with np.errstate(all="ignore"):
            forms = {form(j): row[row != 0] @ theta[row != 0] for j, row in enumerate(map(np.array, self.rows))}
        return np.array([np.broadcast_to(value, theta.shape[1]) for value in evaluate(self.nodes, forms)])

    def uses(self, parameters: Sequence[int]) -> np.ndarray:
        """Whether each target depends on one of these parameters."""
        counts, weighted = np.zeros(len(self.nodes)), np.array([any(row[k] for k in parameters) for row in self.rows])
        for group in self.groups:
            for positions in group.forms.values():
                counts[group.targets] += weighted[positions]
        return counts


def apart_from(coefficients: Sequence[str], name: str) -> str:
    """What a family's parameter is called in a model whose coefficients may have taken its name."""
    return f"family.{name}" if name in coefficients else name


def _squeezed(text: str) -> str:
    return "".join(text.split()).replace("**", "^")


class Parameters(Scope):
    """A model's parameters by name. A label such as I(x^2) or x1:x2 is a name too, and backticks quote any other."""

    def __init__(self, matrix: Matrix, family: Family, outer: Scope | None = None) -> None:
        self.matrix, self.family, p = matrix, family, len(matrix.labels)
        inputs = [*(variable(("coefficient", j)) for j in range(p)), *map(raw, range(len(family.scalars)))]
        self.forms = dict(zip(inputs, np.eye(len(inputs)), strict=True))
        named = {scalar.name: family.natural(k) for k, scalar in enumerate(family.scalars)}
        aliases = {apart_from(matrix.labels, alias): 1 / named[name] for alias, name in family.aliases}
        named = {apart_from(matrix.labels, name): node for name, node in named.items()}
        self.all = [*zip(matrix.labels, inputs, strict=False), *named.items()]
        self.defaults = self.all[:p] or self.all
        super().__init__(dict(self.all) | aliases, outer or OutermostScope())
        self._by_text = {_squeezed(label): node for label, node in self.variables.items()}

    def resolve(self, tree: Syntax) -> Node:
        return self._by_text.get(_squeezed(tree.source)) or super().resolve(tree)

    def has(self, label: str) -> bool:
        return _squeezed(label) in self._by_text

    def target(self, text: str) -> Node:
        has_entry = any(isinstance(self.find(name), Syntax) for name in re.findall(r"(\w+)\s*\[", text))
        if "[" in text and not has_entry and "`" not in text and _squeezed(text) not in self._by_text:
            raise unknown("target", text, self.variables)
        node = self._by_text.get(_squeezed(text)) or self.resolve(parse(text))
        if not node.random:
            raise InputError(f"the target '{text}' does not depend on the model's parameters")
        return node

    def curve(
        self, name: str, points: Locations, named: Matrix | None = None, response: Node = ZERO
    ) -> list[tuple[str, Node]]:
        """The fitted mean at each point, in inputs that are added to `forms`.

        `named` is the matrix as read in `points.named`. The points may also give what a new `response` is drawn from.
        """
        targets = self.curve_targets(name, points, named, response)
        inputs = [variable((name, j)) for j in range(len(points))]
        self.forms.update(zip(inputs, np.array(targets.rows), strict=True))
        nodes = substitute(targets.nodes, {form(j): eta for j, eta in enumerate(inputs)})
        return list(zip(targets.labels, nodes, strict=True))

    def curve_targets(
        self, name: str, points: Locations, named: Matrix | None = None, response: Node = ZERO
    ) -> Targets:
        """The curve alone, with a form for each point."""
        require_a_mean(self.family, "a curve, band or prediction")
        matrix, mean = named or self.matrix, self.family.mean
        if mean is None:
            raise InputError("a curve needs a regression, such as y ~ x")
        for factor, known in matrix.factors:
            if not (inside := points.values([known])[0] == 1).all():
                raise InputError(
                    f"at {points.labels[np.argmin(inside)]}, '{factor}' has a value that is not one of its levels"
                )
        *columns, offsets = points.values([*matrix.columns, matrix.offset])
        points.check_used([*matrix.columns, matrix.offset], response)
        rows = np.column_stack([*columns, np.zeros((len(points), len(self.family.scalars)))])
        etas = [form(j) + constant(offset) if offset else form(j) for j, offset in enumerate(offsets.tolist())]
        nodes = tuple(substitute([mean], {ETA: eta})[0] for eta in etas)
        return Targets(tuple(f"{name}({where})" for where in points.labels), nodes, tuple(map(tuple, rows.tolist())))
