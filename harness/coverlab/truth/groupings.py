"""Finds the many small groups of rows for which a model has a coefficient each, whatever its formula calls them."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from coverlab.data.process import Process
from coverlab.expressions.graph import ONE, Node, evaluate
from coverlab.formulas.columns import Matrix

_MANY = 10


@dataclass(frozen=True)
class Grouping:
    """Some of a model's columns, which between them give each group of rows its own coefficient of `factor`."""

    groups: np.ndarray
    """Each row's group, from 0."""
    factor: Node
    """ONE for intercepts."""
    columns: tuple[int, ...]
    size: float
    """The mean number of clusters that a group has rows in. Without clusters, of rows."""

    @property
    def count(self) -> int:
        return int(self.groups.max()) + 1


@dataclass(frozen=True)
class _Product:
    """A column, as fixed factors that are 0 or 1 times the rest."""

    indicators: tuple[Node, ...]
    rest: Node


def _are_many_and_small(count: int, size: float) -> bool:
    """Fitting the groups' coefficients moves the others by a number of standard errors like sqrt(count / size)."""
    return size <= count - 1 or (count >= _MANY and size <= 4 * count)


def small_groups(matrix: Matrix, process: Process) -> list[Grouping]:
    """Intercepts come before slopes, and smaller groups before larger. No column is in two of them."""
    units = process.clusters.labels if process.clusters else np.arange(process.n)
    most = len(matrix.columns) + 1
    if most < 3 or not _are_many_and_small(most, (units[-1] + 1) / most):
        return []
    columns = _Columns(matrix, units)
    candidates = columns.groupings()
    if process.clusters:
        candidates.append(columns.grouping(units, ONE))
    # Without an intercept, one factor has a dummy for every level, and the others' baselines are made from those.
    complete = next((one for one in candidates if one.factor is ONE and len(one.columns) >= one.count), None)
    chosen = []
    for one in candidates:
        if not _are_many_and_small(one.count, one.size):
            continue
        if len(one.columns) >= one.count:
            chosen.append(one)
        elif complete and one.factor is ONE and len(one.columns) == one.count - 1 and ONE not in matrix.columns:
            chosen += [one, complete]
    groupings, taken = [], set[int]()
    for one in sorted(chosen, key=lambda one: (one.factor is not ONE, -one.count)):
        if free := tuple(j for j in one.columns if j not in taken):
            groupings.append(Grouping(one.groups, one.factor, free, one.size))
            taken.update(free)
    return groupings


class _Columns:
    """A model's columns as `_Product`s. `units` numbers each row's cluster, or the row itself without clusters."""

    def __init__(self, matrix: Matrix, units: np.ndarray) -> None:
        self.matrix, self.units = matrix, units
        factors = [_factors(column) for column in matrix.columns]
        fixed = {factor for of_column in factors for factor in of_column if factor.per_row and not factor.random}
        self.masks = {factor: mask for factor in fixed if (mask := _as_mask(factor)) is not None}
        self.products = [
            _Product(
                tuple(factor for factor in of_column if factor in self.masks),
                math.prod((factor for factor in of_column if factor not in self.masks), start=ONE),
            )
            for of_column in factors
        ]

    def groupings(self) -> list[Grouping]:
        """The cells of each term's indicators. Dummies that were written out one by one count as a term."""
        # A pool of candidates' columns has only labels to tell its terms by.
        names = self.matrix.terms or [re.sub(r"\[[^]]*\]", "", label) for label in self.matrix.labels]
        widths, terms = Counter[Hashable](names), dict[tuple[Hashable, Node], list[Node]]()
        for term, product in zip(names, self.products, strict=True):
            if product.indicators:
                is_written_out = widths[term] == 1 and self._support(product).mean() <= 1 / _MANY
                terms.setdefault((None if is_written_out else term, product.rest), []).extend(product.indicators)
        return [self.grouping(self._cells(indicators), rest) for (_, rest), indicators in terms.items()]

    def _support(self, product: _Product) -> np.ndarray:
        """The rows in which all its indicators are 1."""
        return np.logical_and.reduce([np.ones(len(self.units), bool), *map(self.masks.__getitem__, product.indicators)])

    def _cells(self, indicators: Sequence[Node]) -> np.ndarray:
        """Each row's group, where a group is a pattern of the indicators."""
        patterns = np.packbits([self.masks[indicator] for indicator in dict.fromkeys(indicators)], axis=0)
        return np.unique(patterns, axis=1, return_inverse=True)[1].ravel()

    def grouping(self, groups: np.ndarray, factor: Node) -> Grouping:
        """With the columns that are `factor` times something that is fixed, and constant in each group."""
        first_rows, columns = np.unique(groups, return_index=True)[1][groups], []
        for j, (column, product) in enumerate(zip(self.matrix.columns, self.products, strict=True)):
            if product.rest is factor:
                values = self._support(product)
            elif factor is ONE and not column.random:
                values = np.broadcast_to(evaluate([column])[0], len(groups))
            else:
                continue
            if (values == values[first_rows]).all():
                columns.append(j)
        pairs = len(np.unique(groups * len(groups) + self.units))
        return Grouping(groups, factor, tuple(columns), pairs / (groups.max() + 1))


def _factors(column: Node) -> list[Node]:
    """Only a few products deep, as an interaction is: a variable's own definition may be a long chain of them."""
    factors = [column]
    for _ in range(6):
        factors = [part for factor in factors for part in (factor.args if factor.op == "multiply" else [factor])]
    return factors


def _as_mask(factor: Node) -> np.ndarray | None:
    """Where a fixed column is 1, if it is 0 everywhere else."""
    values = evaluate([factor])[0]
    return values == 1 if ((values == 0) | (values == 1)).all() else None
