"""A table as a process whose columns are all fixed, so that a study's machinery serves it."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverlab.errors import InputError, unknown
from coverlab.experiment.document import option
from coverlab.experiment.process import Process
from coverlab.expressions.draws import Clusters
from coverlab.expressions.graph import Node, evaluate
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import Syntax
from coverlab.models.families import Y
from coverlab.models.model import Model
from coverlab.tables import Table

_CLUSTER = "(cluster)"


class Dataset(Scope):
    """`names` are those that the analysis mentions. Rows are put in the order of their clusters."""

    def __init__(self, data: Any, names: Iterable[str], cluster: Any = None, missing: str = "refuse") -> None:
        super().__init__()
        table = Table.of(data)
        if cluster is not None and not isinstance(cluster, str):
            if np.shape(cluster) != (len(table.frame),):
                raise InputError(f"'cluster' is a column's name, or a label for each of the {len(table.frame)} rows")
            table, cluster = (
                Table(table.frame.assign(**{_CLUSTER: np.asarray(cluster)}), table.source, table.unit),
                _CLUSTER,
            )
        given = len(table.frame)
        if missing != "refuse" and option(missing, "missing").word(("refuse", "drop"), "value of missing") == "drop":
            table = table.complete(name for name in (*names, cluster) if name in table)
        self.dropped, clusters = given - len(table.frame), None
        if cluster is not None:
            labels = table.labels(cluster)
            table = Table(table.frame.iloc[np.argsort(labels, kind="stable")], table.source, table.unit)
            clusters = Clusters(tuple(np.bincount(labels).tolist()), len(labels))
        self.table, self.process = table, Process(len(table.frame), self.variables, clusters)

    def names(self) -> list[str]:
        return self.table.names

    def find(self, name: str, factor: bool = False) -> Node | Syntax | None:
        if name not in self.variables and name in self.table:
            self.variables[name] = Node("table", (), self.table.column(name, factor))
        if (found := super().find(name)) is None:
            raise unknown("column", name, self.table.names, self.table.source)
        return found

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        if tree.kind == "name":
            self.find(tree.word, factor)
        return super().column(tree, factor)

    def check_finite(self, labels: Sequence[str], nodes: Sequence[Node]) -> None:
        for label, node in zip(labels, nodes, strict=True):
            if node.op != "table" and not (finite := np.isfinite(evaluate([node])[0])).all():
                raise InputError(f"'{label}' is not a finite number here", self.table.place(np.argmin(finite)))

    def check_model(self, model: Model) -> None:
        matrix, family = model.matrix, model.family
        self.check_finite(
            ["the response", "the offset", *matrix.labels], [model.response, matrix.offset, *matrix.columns]
        )
        if family.valid.op != "constant":
            y = np.broadcast_to(evaluate([model.response])[0], self.process.n)
            if not (valid := evaluate([family.valid], {Y: y})[0] != 0).all():
                problem = (
                    f"the {family.name} family needs responses that are {family.responses}, not {y[np.argmin(valid)]:g}"
                )
                raise InputError(problem, self.table.place(np.argmin(valid)))


class Intervals(pd.DataFrame):
    """estimate, se, lower and upper by target. The attributes are by target too."""

    _metadata = ["status", "draws", "failed_resamples", "points"]  # noqa: RUF012
    status: pd.Series
    draws: pd.DataFrame | None
    """A row for each resample or posterior draw; NaN where a resample had no estimate."""
    failed_resamples: pd.Series | None
    points: pd.DataFrame | None
    """For a band, the variables' values."""

    def figure(self) -> Any:
        """A band along its first variable, with some of its draws, as a matplotlib figure."""
        from coverlab.figures import records, style

        if self.points is None:
            raise InputError("only a band has a figure")
        with style.styled():
            return records.fitted_band(self.points.iloc[:, 0], self, self.draws)
