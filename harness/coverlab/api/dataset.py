"""A table as a process whose columns are all fixed, so that a study's machinery serves it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from coverlab.api.table_lags import TableLags, lags_in, only_lagged
from coverlab.data.clusters import Clusters
from coverlab.data.lags import read_lag, series_of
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
from coverlab.expressions.resolve import Function, Scope, levels_of
from coverlab.expressions.series import Lag, where_lags_are
from coverlab.expressions.syntax import EVERY_COLUMN, Syntax
from coverlab.formulas.locations import Locations
from coverlab.formulas.terms import group_of

_UNREAD = variable("a column", per_row=True)


class Dataset(OutermostScope):
    """`names` are those that the analysis mentions. Rows are put in the order of their clusters.

    Only the rows where each of the `conditions` is not 0 are read. With `gaps`, a missing value is read as NaN, for an
    analysis that may never use it. Rows that lack a lag in the expressions of a `fit` are left out.
    """

    def __init__(
        self,
        data: Any,
        names: Iterable[str],
        cluster: Any = None,
        missing: str = "refuse",
        conditions: Sequence[Field] = (),
        gaps: bool = False,
        fit: Sequence[Syntax] = (),
    ) -> None:
        super().__init__()
        self.table = given = data if isinstance(data, Table) else Table.of(data)
        self._gaps = gaps
        self._readings: dict[tuple[str, bool], Node] = {}
        self._model_is_read = False
        self.two_way = ""
        """A `cluster` such as firm + year. It is left to each method, and the rows keep their order."""
        if isinstance(cluster, str) and "+" in cluster and cluster not in given:
            self.two_way, names = cluster, [*names, *option(cluster, "cluster").syntax().names()]
        self.one_way = cluster if isinstance(cluster, str) and not self.two_way else ""
        """A `cluster` that is one column's name."""
        lagged = only_lagged(list(fit))
        used = self._columns_among(name for name in names if name not in lagged)
        self.rows = np.arange(len(given))
        """Each row's position as it was given."""
        whole = partial(
            Dataset, given if cluster is None or isinstance(cluster, str) else data, (), cluster, "drop", gaps=True
        )
        self._lags, self._is_whole = TableLags(whole, len(given)), gaps
        self._drops = (
            missing != "refuse" and option(missing, "missing").word(("refuse", "drop"), "value of missing") == "drop"
        )
        # The clusters' labels are a column of the table, or else a table of their own with the same rows.
        grouping, cluster = given, None if self.two_way else cluster
        if cluster is not None and not isinstance(cluster, str):
            grouping, cluster = _cluster_table(cluster, data, given), "cluster"
        self.dropped, self._cluster = 0, cluster or ""
        for condition in conditions:
            inside, unknown_rows = self._rows_where(condition)
            grouping, self.dropped = self._keep(inside, grouping), self.dropped + unknown_rows
        if calls := lags_in(fit):
            grouping = self._keep(self._rows_with_lags(calls), grouping)
        given = self.table
        if self._drops:
            lacking = given.incomplete(used) | grouping.incomplete([] if cluster is None else [cluster])
            if lacking.any():
                grouping = self._keep(np.flatnonzero(~lacking), grouping)
        clusters = None
        if cluster is not None:
            codes = grouping.cells(cluster).labels.codes
            if (np.diff(codes) < 0).any():
                order = np.argsort(codes, kind="stable")
                self.table, self.rows = self.table.take(order), self.rows[order]
            clusters = Clusters(tuple(np.bincount(codes).tolist()), len(codes))
        self.dropped += len(given) - len(self.table)
        self.process = Process(len(self.table), self.variables, clusters)

    def _keep(self, rows: np.ndarray, grouping: Table) -> Table:
        """It gives back the same rows of `grouping`."""
        self.table, self.rows, self._is_whole = self.table.take(rows), self.rows[rows], False
        return grouping.take(rows)

    def _rows_where(self, condition: Field) -> tuple[np.ndarray, int]:
        """The rows in which it is not 0, and how many were dropped because it is not known in them."""
        table = self.table
        data = Dataset(table, condition.syntax().names(), gaps=True)
        data.rows, data._lags, data._is_whole = self.rows, self._lags, False
        with at(condition.place):
            node = where_lags_are(data.analyst(built_ins=False).as_data().resolve(condition.syntax()))
        values = np.broadcast_to(evaluate([node])[0], len(table))
        if (unknown := np.isnan(values)).any() and not self._drops:
            data.refuse_gaps(np.flatnonzero(unknown))
            raise InputError(f"'{condition.key}' is not a number here", table.place(np.argmax(unknown)))
        if not len(inside := np.flatnonzero((values != 0) & ~unknown)):
            raise InputError(f"'{condition.key}' leaves no row", table.source)
        return inside, int(unknown.sum())

    def _rows_with_lags(self, calls: Sequence[Syntax]) -> np.ndarray:
        inside = self._lags.have_lags(calls, self.rows)
        missing = inside & self._lags.are_missing(calls, self.rows)
        if self._drops:
            inside, self.dropped = inside & ~missing, self.dropped + int(missing.sum())
        elif missing.any():
            self._lags.refuse_gaps()
        if not inside.any():
            raise InputError("no row has all the lags", self.table.source)
        return np.flatnonzero(inside)

    def shared_functions(self) -> dict[str, Function]:
        return {**super().shared_functions(), "lag": self.lag}

    def lag(self, scope: Scope, tree: Syntax) -> Node:
        if self.two_way:
            problem = f"a lag is taken within one way of clusters, and '{self.two_way}' has two"
            raise InputError(f"{problem}; give the table that one as 'cluster', and the method both")
        if self._is_whole:
            x, rows, start = read_lag(tree, scope, scope.resolve)
            return Lag(series_of(self.process.n, self.process.clusters), rows).node(x, start)
        if self._gaps or not all(map(self._is_column, tree.names())):  # it may be of steps, or of a permuted column
            call = read_lag(tree, scope, scope.resolve)
            if call.x.random or call.start.random or not all(self._is_as_given(name, scope) for name in tree.names()):
                return self._lags.of_steps(call, self.rows)
        return self._lags.of_columns(tree, self.rows, self._drops)

    def _is_as_given(self, name: str, scope: Scope) -> bool:
        node = scope.column(Syntax("name", name, source=name))
        return node in self._readings.values() or node is Scope().find(name)

    def models(self, family: Any = None) -> ModelReader:
        given = None if family is None else option(family, "family")
        return ModelReader(self.process, self, Scenario({}), given, self.table.names, cluster=self._cluster)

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
            return _UNREAD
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
        lacking = self.table.cells(name).missing
        if not lacking.any() or lacking.all():
            return self.table.column(name, factor)
        known = np.flatnonzero(~lacking)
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

    def check_events(self, node: Node) -> None:
        events = np.broadcast_to(evaluate([node])[0], self.process.n)
        if (wrong := (events != 0) & (events != 1)).any():
            problem = f"an event is 1, or 0 for a censored time, not {events[wrong][0]:g}; write it like status == 2"
            raise InputError(problem, self.table.place(np.argmax(wrong)))

    def check_model(self, model: Model) -> None:
        self._model_is_read = True
        matrix, family = model.matrix, model.family
        self.check_finite(["the weight"], [model.weight])
        if family.censored:
            self.check_events(apply("where", model.weight, model.covariates[0], 0))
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

    def lag(self, scope: Scope, tree: Syntax) -> Node:
        return self._dataset.lag(scope, tree)

    def column(self, tree: Syntax, factor: bool = False) -> Node:
        tree = self.expand(tree)
        is_a_column = tree.kind == "name" and not self.is_built_in(tree.word)
        return self._dataset.column(tree, factor) if is_a_column else super().column(tree, factor)


def named_cluster(cluster: Any, formulas: Iterable[Field]) -> Any:
    """The argument `cluster`, or else the column that a random intercept names."""
    groups = (group_of(one.syntax()) for one in formulas if isinstance(one.value, str))
    return next(filter(None, groups), None) if cluster is None else cluster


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
