"""Whether a row's numbers sum up a run of rows beside it too well for chance.

A chance here is rough: it is that of a row of data agreeing so well, and 1 where nothing agrees.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

SAMPLE = 1000
"""So many rows tell what a column is like, and are searched for subtotals that have no label."""
MOST_GROUPS = 8
LARGEST = 3
_SEARCH = 10
"""A search finds some agreement in any table of small numbers, so each find must be this much rarer to count."""

Statistic = Callable[[np.ndarray], float]


class Group(NamedTuple):
    """A row, and the run of rows that it may sum up."""

    row: int
    run: slice
    statistic: Statistic = np.mean
    """What it may hold, if not their sums."""
    is_marked: bool = False
    """By a label such as Total, or by an empty cell."""
    is_set_apart: bool = False
    """By its place at an end of the table, its size, or a label that is no part of a repeated design."""
    is_in_a_series: bool = False
    """It was found where another such group ends."""


def _last_digits(values: np.ndarray) -> np.ndarray:
    """The worth of each one's last digit that is not 0."""
    powers = 10.0 ** np.arange(6, -16, -1)
    multiples = values[:, None] / powers
    is_whole = abs(multiples - multiples.round()) <= 1e-13 * abs(multiples)
    return np.where(is_whole, powers, powers[-1]).max(1)


@dataclass(frozen=True)
class Numbers:
    """A column, NaN where it has no number."""

    values: np.ndarray

    @cached_property
    def step(self) -> float:
        """The usual worth of a last digit."""
        first = self.values[:SAMPLE]
        digits = np.sort(_last_digits(first[np.isfinite(first) & (first != 0)]))
        return float(digits[len(digits) // 2]) if len(digits) else 1.0

    @cached_property
    def roundings(self) -> np.ndarray:
        return _rounding(self.values)

    def hidden(self, terms: np.ndarray | int, is_marked: bool) -> np.ndarray:
        """How far off a sum may be, since a spreadsheet adds the digits that it does not show."""
        may_be_rounded = is_marked or self.step < 1
        return np.sqrt(terms / 2) * (1.001 * min(1.0, self.step) if may_be_rounded else 0.0)

    def share_of(self, value: float) -> float:
        """Among the other rows."""
        return (np.count_nonzero(self.values == value) - 1) / (len(self.values) - 1)


def _rounding(values: np.ndarray) -> np.ndarray:
    return np.minimum(1, _last_digits(values)) / 2 + 1e-12 * abs(values)


@dataclass(frozen=True)
class _Agreement:
    """Its chance is the last digit's worth over the run's spread, plus how often that value occurs."""

    with_sum: float = 1.0
    with_statistic: float = 1.0
    beyond_all: bool = False
    """The sum is larger than any of its terms."""

    @property
    def with_either(self) -> float:
        return min(self.with_sum, self.with_statistic)


def _agreement(column: Numbers, run: np.ndarray, value: float, group: Group) -> _Agreement:
    terms = int(np.count_nonzero(run))
    if terms < 2 or value == 0:
        return _Agreement()
    rounding, total = _rounding(np.array([value]))[0], run.sum()
    digit = max(min(column.step, _last_digits(np.append(run[:SAMPLE], value)).min()), 1e-12 * abs(value))
    spread = min(abs(value - run.mean()) + run.std(), 2 * abs(value))

    def chance(expected: float, allowed: float, rarity: float = 1) -> float:
        if not abs(value - expected) <= allowed:
            return 1.0
        return min(1.0, (digit + 2 * abs(value - expected)) / spread / rarity + column.share_of(value))

    with_statistic = chance(group.statistic(run), rounding)
    is_doubling = terms > 2 and min(abs(2 * run[[0, -1]] - total)) <= rounding  # as in the doses 1, 2, 3, 6, 12
    if is_doubling and not group.is_marked:
        return _Agreement(1.0, with_statistic)
    beyond_all = bool(abs(value) > abs(run).max())
    allowed = max(rounding, float(column.hidden(terms, group.is_marked)))
    return _Agreement(chance(total, allowed, terms**2 if beyond_all else 1), with_statistic, beyond_all)


def _chance_of_a_copy(columns: Sequence[Numbers], group: Group) -> float:
    """The subtotal of one row repeats it, as rows of data may do. So it needs a label of its own."""
    if not (group.is_marked and group.is_set_apart):
        return 1.0
    chance = 1.0
    for column in columns:
        value = column.values[group.row]
        if np.isfinite(value) and value != column.values[group.run.start]:
            return 1.0
        if np.isfinite(value) and value != 0:
            chance *= min(1.0, column.step / abs(value) + column.share_of(value))
    return chance


def _agreements(columns: Sequence[Numbers], group: Group, shapes: list[np.ndarray]) -> list[_Agreement]:
    """Of the columns that tell something: not a year that all the rows share, nor a repeat of one of `shapes`.

    Those are the runs that have agreed so far. A design repeats them, and so does a column in other units.
    """
    agreements = []
    for column in columns:
        value, run = float(column.values[group.row]), column.values[group.run]
        run = run[np.isfinite(run)]
        if not math.isfinite(value) or (run == value).all():
            continue
        agreement = _agreement(column, run, value, group)
        if agreement.with_either < 1:
            shape = run[:SAMPLE] / value
            if any(len(seen) == len(shape) and abs(seen - shape).max() <= 1e-9 + np.ptp(seen) / 200 for seen in shapes):
                continue
            shapes.append(shape)
        agreements.append(agreement)
    return agreements


def _chance(columns: Sequence[Numbers], group: Group, shapes: list[np.ndarray]) -> float:
    length = group.run.stop - group.run.start
    if length == 1:
        return _chance_of_a_copy(columns, group)
    agreements = _agreements(columns, group, shapes)
    chances = [one.with_either for one in agreements]
    # A design's centre point has the means of the covariates too, so unmarked means must be exact in every column.
    # Later in a series they need not be, since a design that is repeated no longer counts.
    if not (group.is_marked or group.is_in_a_series) and max(chances, default=1) >= 0.01:
        chances = [one.with_sum for one in agreements]
    if 3 * _count(chances) < 2 * len(chances):  # rates and shares may stand beside the sums
        chances = [one.with_sum if one.beyond_all else 1.0 for one in agreements]
    # One sum among other numbers, or of two terms, may be data: a total effect is the direct plus the indirect.
    is_one_enough = (length > 2 and (group.is_set_apart or len(chances) == 1)) or (
        group.is_marked and group.is_set_apart
    )
    return together(chances) if is_one_enough or _count(chances) > 1 else 1.0


@np.errstate(all="ignore")
def chances_of(columns: Sequence[Numbers], groups: Sequence[Group]) -> list[float]:
    shapes: list[np.ndarray] = []
    return [_chance(columns, group, shapes) for group in groups]


def _count(chances: Sequence[float]) -> int:
    return sum(chance < 1 for chance in chances)


def together(chances: Sequence[float]) -> float:
    """Of those that agree, allowing for the choice of them from all."""
    return min(1.0, math.prod(chances) * math.comb(len(chances), _count(chances)))


@np.errstate(all="ignore")
def search(columns: Sequence[Numbers], start: int, is_above: bool) -> tuple[list[Group], list[float]]:
    """The groups that follow one another from that row on, going by the numbers alone, and their chances."""
    groups: list[Group] = []
    while columns and len(groups) < MOST_GROUPS and (length := _length_of_a_run(columns, start, is_above)):
        row, first = (start, start + 1) if is_above else (start + length, start)
        groups.append(Group(row, slice(first, first + length), is_in_a_series=bool(groups)))
        start += length + 1
    places = [group.run.stop - group.run.start for group in groups]
    return groups, [min(1.0, _SEARCH * k * one) for k, one in zip(places, chances_of(columns, groups), strict=True)]


@np.errstate(all="ignore")
def search_from_the_largest(columns: Sequence[Numbers]) -> list[tuple[Group, float]]:
    """For series that start anywhere. Sums are among the largest rows, so each of those is tried, in both directions.

    A large count often equals the sum of some run beside it. So the chance is only that of the groups that follow.
    """
    sizes = sum(np.nan_to_num(abs(column.values) / np.nansum(abs(column.values))) for column in columns)
    series = []
    for row in np.argsort(sizes)[-LARGEST:].tolist() if columns else ():
        for step in (1, -1):
            groups, chances = search([Numbers(column.values[row::step]) for column in columns], 0, is_above=True)
            if groups:
                length = groups[0].run.stop - 1
                first = row + 1 if step == 1 else row - length
                series.append((Group(row, slice(first, first + length)), math.prod(chances[1:])))
    return series


def _length_of_a_run(columns: Sequence[Numbers], start: int, is_above: bool) -> int:
    """The shortest whose sums agree in the most columns, or whose means agree in all. It is 0 if there is none."""
    lengths = np.arange(1, len(columns[0].roundings) - start)
    if not len(lengths):
        return 0
    rows = np.full(len(lengths), start) if is_above else start + lengths
    sums, are_means = np.zeros(len(lengths), int), np.ones(len(lengths), bool)
    for column in columns:
        values, rounding = column.values[rows], column.roundings[rows]
        totals = np.nancumsum(column.values[start + lengths if is_above else start + lengths - 1])
        sums += (values != 0) & (abs(values - totals) <= np.maximum(rounding, column.hidden(lengths, False)))
        are_means &= ~(abs(values - totals / lengths) > rounding)
    sums[0] = 0  # one row agrees in every column or not at all
    agreeing = np.where(are_means, len(columns), sums)
    return int(lengths[agreeing.argmax()]) if agreeing.any() else 0
