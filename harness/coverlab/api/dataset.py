"""A table as a process whose columns are all fixed, so that a study's machinery serves it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverlab.data.clusters import Clusters
from coverlab.data.probabilities import OutermostScope
from coverlab.data.process import Process
from coverlab.data.tables import Table
from coverlab.data.tables.sheet import Sheet
from coverlab.errors import InputError
from coverlab.estimators.families import Y
from coverlab.estimators.model import Model
from coverlab.experiment.document import option
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader
from coverlab.expressions.graph import Node, evaluate, variable
from coverlab.expressions.resolve import Scope
from coverlab.expressions.syntax import EVERY_COLUMN, Syntax


class Dataset(OutermostScope):
    """`names` are those that the analysis mentions. Rows are put in the order of their clusters."""

    def __init__(self, data: Any, names: Iterable[str], cluster: Any = None, missing: str = "refuse") -> None:
        super().__init__()
        self.table = given = Table.of(data)
        self._readings: dict[tuple[str, bool], Node] = {}
        self._model_is_read = False
        used = self._columns_among(names)
        # The clusters' labels are a column of the table, or else a table of their own with the same rows.
        grouping = given
        if cluster is not None and not isinstance(cluster, str):
            grouping, cluster = _cluster_table(cluster, data, given), "cluster"
        if missing != "refuse" and option(missing, "missing").word(("refuse", "drop"), "value of missing") == "drop":
            lacking = given.incomplete(used) | grouping.incomplete([] if cluster is None else [cluster])
            if lacking.any():
                kept = np.flatnonzero(~lacking)
                self.table, grouping = given.take(kept), grouping.take(kept)
        clusters = None
        if cluster is not None:
            codes = grouping.cells(cluster).labels.codes
            if (np.diff(codes) < 0).any():
                self.table = self.table.take(np.argsort(codes, kind="stable"))
            clusters = Clusters(tuple(np.bincount(codes).tolist()), len(codes))
        self.dropped = len(given) - len(self.table)
        self.process = Process(len(self.table), self.variables, clusters)

    def models(self, family: Any = None) -> ModelReader:
        given = None if family is None else option(family, "family")
        return ModelReader(self.process, self, Scenario({}), given, self.table.names)

    def _is_column(self, name: str) -> bool:
        """An exact name wins: pi is the constant beside a column PI, and the column beside a column pi."""
        return name in self.table.names or (name in self.table and Scope().find(name) is None)

    def _columns_among(self, names: Iterable[str]) -> list[str]:
        columns: list[str] = []
        for name in names:
            if name == EVERY_COLUMN:
                columns += filter(None, self.table.names)
            elif self._is_column(name):
                columns.append(name)
            elif Scope().find(name) is None:
                # Without backticks, Dose (mg) reads as a function of mg.
                for own in self.table.names:
                    if re.search(rf"\w\s*\((.*\W)?{re.escape(name)}\b", own):
                        raise InputError(f"unknown column '{name}'; backticks quote a name: `{own}`", self.table.source)
        return columns

    def names(self) -> list[str]:
        return self.table.names

    def find(self, name: str) -> Node | Syntax | None:
        """A placeholder for a column that is not read yet.

        `expand` calls this only to look for macros. Reading waits for `column`, which knows whether a factor is wanted.
        """
        if name not in self.variables and self._is_column(name):
            return variable(("column", name), per_row=True)
        if (meaning := super().find(name)) is None:
            raise self._unknown(name)
        return meaning

    def _unknown(self, name: str) -> InputError:
        error = self.table.unknown(name)
        if odd := next((own for own in self.table.names if name in re.findall(r"\w+", own)), None):
            error.message += f" Backticks quote a name: `{odd}`."
        return error

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        tree = self.expand(tree)
        if tree.kind != "name" or not self._is_column(name := tree.word):
            return super().column(tree, factor)
        if self._model_is_read and (name, True) in self._readings and (name, False) not in self._readings:
            factor = True  # at a band's points, a name means what the model took it for
        if (name, factor) not in self._readings:
            self._readings[name, factor] = self._read(name, factor)
        self.variables.setdefault(name, self._readings[name, factor])
        return self._readings[name, factor]

    def _read(self, name: str, factor: bool) -> Node:
        """A column that is used both bare and in C() is one node, unless the two readings differ."""
        column = self.table.column(name, factor)
        other = self._readings.get((name, not factor))
        return other if other is not None and other.value.levels == column.levels else Node("table", (), column)

    def check_finite(self, labels: Sequence[str], nodes: Sequence[Node]) -> None:
        for label, node in zip(labels, nodes, strict=True):
            if node.op != "table" and not (finite := np.isfinite(evaluate([node])[0])).all():
                raise InputError(f"'{label}' is not a finite number here", self.table.place(np.argmin(finite)))

    def check_model(self, model: Model) -> None:
        self._model_is_read = True
        matrix, family = model.matrix, model.family
        self.check_finite(
            ["the response", "the offset", *matrix.labels], [model.response, matrix.offset, *matrix.columns]
        )
        if family.responses.valid.op != "constant":
            y = np.broadcast_to(evaluate([model.response])[0], self.process.n)
            if not (valid := evaluate([family.responses.valid], {Y: y})[0] != 0).all():
                needs = f"the {family.name} family needs responses that are {family.responses.words}"
                raise InputError(f"{needs}, not {y[np.argmin(valid)]:g}", self.table.place(np.argmin(valid)))


def _cluster_table(labels: Any, data: Any, table: Table) -> Table:
    """A label for each row of the table, which was made from `data`."""
    if isinstance(labels, pd.Series):
        labels = _aligned(labels, data, table)
    if np.shape(labels) != (len(table),):
        raise InputError(f"'cluster' is a column's name, or a label for each of the {len(table)} rows")
    # As objects, long whole numbers do not become floats beside a missing label.
    column = pd.Series(labels, dtype=object if isinstance(labels, list | tuple) else None)
    frame = column.set_axis(table.sheet.frame.index).to_frame("cluster")
    return Table(Sheet(frame, table.source, table.sheet.unit))


def _aligned(labels: pd.Series, data: Any, table: Table) -> pd.Series:
    """In the order of the table's index. The rows of a text file count from 0, as pandas would number them."""
    if isinstance(data, Mapping) and not any(isinstance(column, pd.Series) for column in data.values()):
        return labels  # plain columns have no index to go by
    index = table.sheet.frame.index if table.sheet.notation is None else pd.RangeIndex(len(table))
    if labels.index.equals(index):
        return labels
    if not labels.index.is_unique or (positions := labels.index.get_indexer(index)).min() < 0:
        raise InputError(
            "'cluster' is a Series, and its index does not name each row of the table once; "
            "to match them by position, give cluster.to_numpy()"
        )
    return labels.iloc[positions]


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
        from coverlab.reporting.figures import records, style

        if self.points is None:
            raise InputError("only a band has a figure")
        with style.styled():
            return records.fitted_band(self.points.iloc[:, 0], self, self.draws)
