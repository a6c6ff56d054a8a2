"""The columns that an experiment takes from a file."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from coverlab.data.scope import DataScope
from coverlab.data.tables import Table
from coverlab.errors import InputError
from coverlab.experiment.description import Experiment
from coverlab.experiment.document import Shape
from coverlab.expressions.graph import Node
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax, parse
from coverlab.formulas.factors import FACTOR_CALLS

COVARIATES = Shape(("file", "sample"), ("file",))
SAMPLES = ("fixed", "resample")


class Covariates:
    """The file is read once for all scenarios. `mentioned` are the words of the experiment."""

    def __init__(self, experiment: Experiment, mentioned: Iterable[str]) -> None:
        self._field = experiment.keys["covariates"]
        given = self._field.mapping(*COVARIATES)
        path = experiment.folder / given["file"].text()
        self.table = Table.of(path)
        experiment.shared.setdefault("files", {})[given["file"].text()] = path.read_bytes()
        self._resample = "sample" in given and given["sample"].word(SAMPLES) == "resample"
        self._mentioned = set(mentioned)
        self._as_labels, self._in_formulas = _uses(experiment.root.texts())
        self._nodes: dict[str, Node] = {}

    def add_to(self, scope: DataScope, defined: Collection[str]) -> None:
        """`defined` are the variables of `data` and the scenario's entries, which hide columns of the same names."""
        if not self._resample and scope.n != len(self.table):
            advice = "leave n out, or draw rows with 'sample: resample'"
            raise self._field.error(f"the table has {len(self.table)} rows and n is {scope.n}; {advice}")
        if "n" in self.table.names and "n" in self._mentioned and "n" not in defined:
            raise self._field.error("'n' could be the number of rows or the table's column n; rename the column")
        for name in self.table.names:
            if name in self._mentioned and name not in defined:
                scope.variables[name] = self.node(name)
        scope.outer = _OtherSpellings(self, scope, {*defined, "row", *(["cluster"] if scope.clusters else [])})

    def node(self, name: str) -> Node:
        if name not in self._nodes:
            column = self.table.column(name, factor=name in self._as_labels, shared=True)
            if name in self._as_labels & self._in_formulas and column != self.table.column(name, shared=True):
                raise self._field.error(
                    f"'{name}' is used both as labels and as numbers; give each a column of its own"
                )
            row = Node("table_row", (), len(self.table))
            self._nodes[name] = Node("lookup", (row,), column) if self._resample else Node("table", (), column)
        return self._nodes[name]


class _OtherSpellings(Scope):
    """A name that means nothing else may be a column in another letter case. It then joins the variables of `data`."""

    def __init__(self, covariates: Covariates, data: DataScope, taken: Collection[str]) -> None:
        super().__init__(outer=data.outer)
        self._covariates, self._data, self._taken = covariates, data, taken

    def find(self, name: str) -> Node | Syntax | None:
        meaning = super().find(name)
        if meaning is None and name not in self._taken and name in self._covariates.table:
            meaning = self._data.variables[name] = self._covariates.node(name)
        return meaning

    def names(self) -> list[str]:
        return [*filter(None, self._covariates.table.names), *super().names()]


def _uses(texts: Iterable[str]) -> tuple[set[str], set[str]]:
    """The names that are used as labels, as in C(age) or age == "45+"; and those that a formula uses otherwise."""
    as_labels, in_formulas = set[str](), set[str]()
    for text in texts:
        with suppress(InputError):  # not every text is an expression
            tree = parse(text)
            for name, is_label in _names(tree, False):
                if is_label:
                    as_labels.add(name)
                elif tree.kind == "~":
                    in_formulas.add(name)
    return as_labels, in_formulas


def _names(tree: Syntax, is_label: bool) -> Iterator[tuple[str, bool]]:
    if tree.kind == "name":
        yield tree.word, is_label
    if tree.kind not in ("group", "keyword"):
        compares_to_text = tree.kind in ("==", "!=") and any(arg.kind == "text" for arg in tree.args)
        is_label = compares_to_text or (tree.kind == "call" and tree.word.lower() in FACTOR_CALLS)
    for arg in tree.args:
        yield from _names(arg, is_label)
