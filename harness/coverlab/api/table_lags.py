"""Lags on a table. They are taken on all its rows, before a subset or a missing value removes any."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from coverlab.data.lags import LagCall, series_of
from coverlab.data.process import Process
from coverlab.errors import InputError
from coverlab.experiment.analyst import AnalystScope
from coverlab.expressions.graph import NAN, Column, Node, evaluate
from coverlab.expressions.series import Gather, Lag, has_lags
from coverlab.expressions.syntax import Syntax


class Whole(Protocol):
    """A `Dataset` that lacks no row."""

    rows: np.ndarray
    process: Process

    def analyst(self, seed: int = 1, built_ins: bool = True) -> AnalystScope: ...

    def refuse_gaps(self, rows: np.ndarray | None = None) -> None: ...


class _Lagged(NamedTuple):
    """For each row as it was given."""

    values: np.ndarray
    has_lag: np.ndarray


def _is_a_lag(tree: Syntax) -> bool:
    return tree.kind == "call" and tree.word.lower() == "lag"


def _outer_parts(trees: Iterable[Syntax]) -> Iterator[Syntax]:
    """All but what is inside a lag."""
    for tree in trees:
        yield tree
        if not _is_a_lag(tree):
            yield from _outer_parts(tree.args)


def lags_in(trees: Iterable[Syntax]) -> list[Syntax]:
    return list(filter(_is_a_lag, _outer_parts(trees)))


def only_lagged(trees: list[Syntax]) -> set[str]:
    """The names that a row needs only from an earlier one."""
    lagged = {name for call in lags_in(trees) for name in call.names()}
    return lagged - {part.word for part in _outer_parts(trees) if part.kind == "name"}


class TableLags:
    """Its methods take `rows`, which are positions among the `count` rows as they were given."""

    def __init__(self, whole: Callable[[], Whole], count: int) -> None:
        self._make_whole, self._count = whole, count
        self._lagged: dict[Syntax, _Lagged] = {}

    @cached_property
    def _whole(self) -> Whole:
        whole = self._make_whole()
        if len(whole.rows) < self._count:
            problem = "a row's 'cluster' is missing, so it is not known which row has it as a lag"
            raise InputError(f"{problem}; give that row its label, or remove it")
        return whole

    def _of(self, call: Syntax) -> _Lagged:
        if call not in self._lagged:
            node = self._whole.analyst(built_ins=False).as_data().resolve(call)
            lagged = self._lagged[call] = _Lagged(np.full(self._count, np.nan), np.zeros(self._count, bool))
            lagged.values[self._whole.rows], lagged.has_lag[self._whole.rows] = evaluate([node, has_lags(node)])
        return self._lagged[call]

    def have_lags(self, calls: Iterable[Syntax], rows: np.ndarray) -> np.ndarray:
        return np.all([self._of(call).has_lag[rows] for call in calls], axis=0)

    def are_missing(self, calls: Iterable[Syntax], rows: np.ndarray) -> np.ndarray:
        return np.any([np.isnan(self._of(call).values[rows]) for call in calls], axis=0)

    def refuse_gaps(self) -> None:
        self._whole.refuse_gaps()

    def of_columns(self, call: Syntax, rows: np.ndarray, drops_missing: bool) -> Node:
        """For a lag of nothing but the table's own columns."""
        values, has_lag = (column[rows] for column in self._of(call))
        return _only_in(has_lag & ~np.isnan(values) if drops_missing else has_lag, Node("table", (), Column(values)))

    def of_steps(self, call: LagCall, rows: np.ndarray) -> Node:
        """For one of something that is computed only in `rows`. Where its earlier row is gone, a row has no lag."""
        whole = self._whole
        in_whole, in_rows = np.full((2, self._count), -1)
        in_whole[whole.rows], in_rows[rows] = np.arange(len(whole.rows)), np.arange(len(rows))
        earlier = Lag(series_of(whole.process.n, whole.process.clusters), call.rows).sources[in_whole[rows]]
        sources = np.where(earlier < 0, -1, in_rows[whole.rows[earlier]])
        return _only_in((earlier < 0) | (sources >= 0), Gather(sources).node(call.x, call.start))


def _only_in(has_lag: np.ndarray, column: Node) -> Node:
    return column if has_lag.all() else Gather(np.where(has_lag, np.arange(len(has_lag)), -1)).node(column, NAN)
