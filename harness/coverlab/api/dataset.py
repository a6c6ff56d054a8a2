"""A table as a process whose columns are all fixed, so that a study's machinery serves it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from coverlab.data.clusters import Clusters
from coverlab.data.probabilities import OutermostScope
from coverlab.data.process import Process
from coverlab.data.scope import OF_CLUSTERS, DataScope
from coverlab.data.tables import Table
from coverlab.data.tables.observations import Observations
from coverlab.data.tables.sheet import Sheet
from coverlab.errors import InputError, at
from coverlab.estimators.families import Y
from coverlab.estimators.model import Model
from coverlab.experiment.analyst import AnalystScope
from coverlab.experiment.document import Field, option
from coverlab.experiment.grid import Scenario
from coverlab.experiment.models import ModelReader
from coverlab.expressions.graph import Column, Node, apply, constant, evaluate, variable
from coverlab.expressions.resolve import Scope, levels_of
from coverlab.expressions.syntax import EVERY_COLUMN, Syntax
from coverlab.formulas.locations import Locations


class Dataset(OutermostScope):
    """`names` are those that the analysis mentions. Rows are put in the order of their clusters.

    Only the rows where each of the `conditions` is not 0 are read. With `gaps`, a missing value is read as NaN, for an
    analysis that may never use it.
    """

    def __init__(
        self,
        data: Any,
        names: Iterable[str],
        cluster: Any = None,
        missing: str = "refuse",
        conditions: Sequence[Field] = (),
        gaps: bool = False,
    ) -> None:
        super().__init__()
        self.table = given = data if isinstance(data, Table) else Table.of(data)
        self._gaps = gaps
        self._readings: dict[tuple[str, bool], Node] = {}
        self._model_is_read = False
        used = self._columns_among(names)
        # The clusters' labels are a column of the table, or else a table of their own with the same rows.
        grouping = given
        if cluster is not None and not isinstance(cluster, str):
            grouping, cluster = _cluster_table(cluster, data, given), "cluster"
        self.dropped = 0
        for condition in conditions:
            inside, unknown_rows = _rows_where(condition, self.table, missing)
            self.table, grouping, self.dropped = (
                self.table.take(inside),
                grouping.take(inside),
                self.dropped + unknown_rows,
            )
        given = self.table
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
        self.dropped += len(given) - len(self.table)
        self.process = Process(len(self.table), self.variables, clusters)

    def models(self, family: Any = None) -> ModelReader:
        given = None if family is None else option(family, "family")
        return ModelReader(self.process, self, Scenario({}), given, self.table.names)

    def analyst(self, seed: int = 1, built_ins: bool = True) -> AnalystScope:
        """For steps and a method's expressions. Without `built_ins`, n and G are the columns N and g, if anything."""
        return AnalystScope(_TableScope(self, built_ins), self.process, seed)

    def refuse_gaps(self, rows: np.ndarray | None = None) -> None:
        """Raise the error for the first missing value of the columns that were read, in those rows or in any."""
        table = self.table if rows is None else self.table.take(rows)
        for name, factor in self._readings:
            if table.incomplete([name]).any():
                table.column(name, factor)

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
        column = self._with_gaps(name, factor) if self._gaps else self.table.column(name, factor)
        other = self._readings.get((name, not factor))
        return other if other is not None and other.value.levels == column.levels else Node("table", (), column)

    def _with_gaps(self, name: str, factor: bool) -> Column:
        known = np.flatnonzero(~self.table.incomplete([name]))
        if len(known) in (0, len(self.table)):
            return self.table.column(name, factor)
        column, values = self.table.take(known).column(name, factor), np.full(len(self.table), np.nan)
        values[known] = column.values
        return Column(values, column.levels, shared=False)

    def observations(self, model: Model, response: str, points: Locations) -> Observations:
        """Of the rows that the model has a weight for."""
        nodes = [self.column(Syntax("name", name, source=name)) for name in points.columns]
        weight, y, *columns = np.broadcast_arrays(*evaluate([model.weight, model.response, *nodes]))
        variables = {}
        for (name, given), node, column in zip(points.columns.items(), nodes, columns, strict=True):
            variables[name] = values = column[weight != 0]
            if levels_of(node) or isinstance(given[0], str):
                spellings = dict(zip(points.values([node])[0].tolist(), given, strict=True))
                variables[name] = pd.Series(values).map(spellings).to_numpy(object)
        return Observations(response, y[weight != 0], variables)

    def check_finite(self, labels: Sequence[str], nodes: Sequence[Node]) -> None:
        for label, node in zip(labels, nodes, strict=True):
            if node.op != "table" and not (finite := np.isfinite(evaluate([node])[0])).all():
                raise InputError(f"'{label}' is not a finite number here", self.table.place(np.argmin(finite)))

    def check_model(self, model: Model) -> None:
        self._model_is_read = True
        matrix, family = model.matrix, model.family
        self.check_finite(["the weight"], [model.weight])
        labels = ["the response", "the offset", *matrix.labels, *["a column of 'logpdf'"] * len(model.covariates)]
        columns = [model.response, matrix.offset, *matrix.columns, *model.covariates]
        self.check_finite(labels, [apply("where", model.weight, column, 0) for column in columns])
        if family.responses.valid.op != "constant":
            y, weight = (np.broadcast_to(values, self.process.n) for values in evaluate([model.response, model.weight]))
            if not (valid := (evaluate([family.responses.valid], {Y: y})[0] != 0) | (weight == 0)).all():
                needs = f"the {family.name} family needs responses that are {family.responses.words}"
                raise InputError(f"{needs}, not {y[np.argmin(valid)]:g}", self.table.place(np.argmin(valid)))


class _TableScope(DataScope):
    """A table's columns, with `n` and the names for its clusters. It has no `row`, since its rows may be reordered."""

    def __init__(self, dataset: Dataset, built_ins: bool) -> None:
        process = dataset.process
        super().__init__(OutermostScope({"n": constant(process.n)}), process.n, 1, process.clusters)
        self._dataset, self._built_ins = dataset, built_ins

    def is_built_in(self, name: str) -> bool:
        is_ours = name == "n" or (self.clusters is not None and name in OF_CLUSTERS)
        return self._built_ins and is_ours and name not in self._dataset.names()

    def find(self, name: str) -> Node | Syntax | None:
        return super().find(name) if self.is_built_in(name) else self._dataset.find(name)

    def names(self) -> list[str]:
        return self._dataset.names()

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        tree = self.expand(tree)
        is_a_column = tree.kind == "name" and not self.is_built_in(tree.word)
        return self._dataset.column(tree, factor) if is_a_column else super().column(tree, factor)


def _rows_where(condition: Field, table: Table, missing: str) -> tuple[np.ndarray, int]:
    """The rows in which it is not 0, and how many were dropped because it is not known in them."""
    data = Dataset(table, condition.syntax().names(), gaps=True)
    with at(condition.place):
        node = data.analyst(built_ins=False).as_data().resolve(condition.syntax())
    values = np.broadcast_to(evaluate([node])[0], len(table))
    if (unknown := np.isnan(values)).any() and str(missing).lower() != "drop":
        data.refuse_gaps(np.flatnonzero(unknown))
        raise InputError(f"'{condition.key}' is not a number here", table.place(np.argmax(unknown)))
    if not len(inside := np.flatnonzero((values != 0) & ~unknown)):
        raise InputError(f"'{condition.key}' leaves no row", table.source)
    return inside, int(unknown.sum())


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

    _metadata = ["status", "draws", "failed_resamples", "points", "observations"]  # noqa: RUF012
    status: pd.Series
    draws: pd.DataFrame | None
    """A row for each resample or posterior draw; NaN where a resample had no estimate."""
    failed_resamples: pd.Series | None
    points: pd.DataFrame | None
    """For a band, the variables' values."""
    observations: Observations | None
    """For a band, the rows that it was fitted to."""

    def figure(self, data: bool = True) -> Any:
        """A band with some of its draws, over its `data`, as a matplotlib figure."""
        from coverlab.reporting.figures import fits

        if self.points is None:
            raise InputError("only a band has a figure")
        return fits.fitted_band(self.points, self, self.draws, self.observations if data else None)
