"""Finds a spreadsheet's row of totals, subtotals or means, which would otherwise be fitted as data.

A row's place, label or size says which rows it may sum up, and `agreement` says whether it does.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverlab.data.tables.agreement import (
    LARGEST,
    MOST_GROUPS,
    SAMPLE,
    Group,
    Numbers,
    Statistic,
    chances_of,
    search,
    search_from_the_largest,
    together,
)
from coverlab.data.tables.notation import Notation, matches, parse_numbers
from coverlab.data.tables.sheet import Sheet
from coverlab.errors import InputError

_DEVIATION = r"st(d\.?|andard) ?dev(\.|iation)?"
_TOTAL = rf"(?i)((grand |sub-?)?totals?|sum|average|mean|median|{_DEVIATION}):?"
_SUBTOTAL = r"(?i)sub-?totals?:?"
_STATISTIC = r"(?i)(s\.?d\.?|se|std?\.? ?(dev|err)?\w*\.?|standard \w+|var(iance)?|median|(min|max)(imum)?|n|count):?"
_SUM_OR_MEAN = (
    r"(sub)?total\w*|totaal|sum|summ[ae]|somm?[ae]|(ins)?gesamt|ergebnis|all|overall|"
    r"average|avg|mean|mittelwert|moyenne|promedio"
)
_OTHER_STATISTICS: dict[str, Statistic] = {
    "median": np.median,
    "count": len,
    "max(imum)?": np.max,
    "min(imum)?": np.min,
    _DEVIATION: lambda run: run.std(ddof=1),
}
_LABEL = rf"(?i)\b({'|'.join([_SUM_OR_MEAN, *_OTHER_STATISTICS])})\b"
_LAST_ROWS = 8
_MOST_COLUMNS = 40
_MOST_LABELS = 100
_AT_ONCE = 2**16
_BY_CHANCE = 3e-5
_WITH_A_MARK = 1e-2
"""Roughly how often a row of data has a label such as All that no other has, or the only empty cell of a column."""


def check_for_totals(sheet: Sheet, notation: Notation) -> None:
    if (n := len(body := sheet.frame)) < 2:
        return
    ends = list(dict.fromkeys([*range(max(0, n - _LAST_ROWS), n), 0]))
    rows = {k: [cell.strip() for cell in row] for k, row in zip(ends, body.iloc[ends].to_numpy().tolist(), strict=True)}
    advice = "remove it, or if it is data, give the table as a DataFrame"
    if total_row := _labelled_total(body, rows):
        k, word = total_row
        raise InputError(
            f"{'the last' if k == n - 1 else 'this'} row is a '{word}', not data; {advice}", sheet.place(k)
        )
    columns = [_Column(body.iloc[:, j], notation) for j in range(min(body.shape[1], _MOST_COLUMNS))]
    for k, cells in rows.items():
        if _chance_at_an_end(columns, k, cells) * (1 if k == n - 1 else len(rows)) < _BY_CHANCE:
            problem = f"this row holds the sums or means of the rows {'above' if k else 'below'} it"
            raise InputError(f"{problem}; {advice}", sheet.place(k))
    for group in _subtotals(columns):
        side = "above" if group.run.start < group.row else "below"
        problem = f"this row is a subtotal of rows {side} it, not data, and there may be others"
        raise InputError(f"{problem}; {advice}", sheet.place(group.row))


def _labelled_total(body: pd.DataFrame, rows: dict[int, list[str]]) -> tuple[int, str] | None:
    """The row and its label, if only notes and other statistics follow it."""
    for k in sorted(rows, reverse=True)[:-1]:
        filled = [(j, cell) for j, cell in enumerate(rows[k]) if cell]
        j, word = filled[0] if filled else (0, "")
        if re.fullmatch(_TOTAL, word):
            return None if _may_be_a_level(body.iloc[:, j], word) else (k, word)
        if (len(filled) > 1 or body.shape[1] == 1) and not re.fullmatch(_STATISTIC, word):
            break
    return None


def _may_be_a_level(cells: pd.Series, word: str) -> bool:
    """A word that recurs, as the method "mean" does. A gastrectomy is total or subtotal, so those are one word."""
    pattern = r"(?i)(sub-?)?totals?:?" if re.fullmatch(_SUBTOTAL, word) else word
    return bool(matches(pa.array(cells), rf"\s*(?:{pattern})\s*").sum() > 1)


@dataclass(frozen=True)
class _Column:
    series: pd.Series
    notation: Notation

    def parsed(self, cells: pd.Series) -> np.ndarray:
        return parse_numbers(self.notation.with_points(pc.utf8_trim_whitespace(pa.array(cells))))[0]

    @cached_property
    def sample(self) -> pd.Series:
        """Of a long column, evenly spaced cells that keep clear of both ends."""
        cells, n = self.series, len(self.series)
        if n > SAMPLE:
            cells = cells.iloc[np.linspace(1, n - _LAST_ROWS - 1, SAMPLE).astype(int)]
        return cells.str.strip()

    @cached_property
    def sizes_in_sample(self) -> np.ndarray:
        return abs(self.parsed(self.sample))

    @cached_property
    def has_numbers(self) -> bool:
        return bool(np.isfinite(self.sizes_in_sample).any())

    @property
    def has_text(self) -> bool:
        return bool((np.isnan(self.sizes_in_sample) & (self.sample != "").to_numpy(bool)).any())

    @cached_property
    def top(self) -> Numbers:
        return Numbers(self.parsed(self.series.iloc[:SAMPLE]))

    @cached_property
    def whole(self) -> Numbers:
        return Numbers(self.parsed(self.series))

    def labelled_rows(self) -> list[int]:
        """The first few whose cell may be the label of a total."""
        texts, rows = pa.table({"cells": self.series})[0], list[int]()
        for start in range(0, len(texts), _AT_ONCE):
            part = texts[start : start + _AT_ONCE].combine_chunks()
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(part)], part), pa.scalar("\n", part.type))
            if pc.match_substring_regex(joined, _LABEL)[0].as_py():  # quicker than cell by cell
                rows += (start + np.flatnonzero(pc.match_substring_regex(part, _LABEL))[:_MOST_LABELS]).tolist()
            if len(rows) >= _MOST_LABELS:
                break
        return rows[:_MOST_LABELS]

    def rows_of_long_sums(self) -> list[int]:
        """The first few whose numbers dwarf the others, and are about what the rows between them should add up to.

        Only cells of an unusual length are parsed, which keeps a long file quick to read.
        """
        sizes = self.sizes_in_sample[np.isfinite(self.sizes_in_sample)]
        lengths = np.asarray(pc.binary_length(pa.table({"cells": self.series})[0]))
        rows = np.flatnonzero(lengths > np.quantile(lengths[:: len(lengths) // SAMPLE], 0.99))
        high, values = np.quantile(sizes, 0.99), abs(self.parsed(self.series.iloc[rows]))
        rows, values = rows[values > 10 * high], values[values > 10 * high]
        if not len(rows):
            return []
        rows_a_sum = np.median(np.diff([-1, *rows, len(lengths)]))
        is_plausible = np.median(values) / 4 < rows_a_sum * sizes[sizes <= high].mean() < 4 * np.median(values)
        return rows[:_MOST_LABELS].tolist() if is_plausible else []

    def repeats_a_design(self, groups: list[Group]) -> bool:
        """Whether two runs share a label, going by their ends, as "direct" comes before each total effect."""
        runs = [group.run for group in groups if group.run.stop > group.run.start]
        labels = [cell for run in runs for cell in set(self.series.iloc[[run.start, run.stop - 1]]) if cell.strip()]
        return len(set(labels)) < len(labels)

    def is_alone(self, cell: str) -> bool:
        """Of a cell at one of the ends."""
        itself = int(len(self.series) <= SAMPLE)
        return int((self.sample == cell).sum()) == itself

    def is_large(self, cell: str) -> bool:
        return bool(abs(self.parsed(pd.Series([cell]))[0]) > 4 * np.fmax.reduce(self.sizes_in_sample))


def _numbers(columns: list[_Column], stop: int) -> list[Numbers]:
    """Of at least the rows before that one."""
    return [column.top if stop <= SAMPLE else column.whole for column in columns if column.has_numbers]


def _chance_at_an_end(columns: list[_Column], k: int, cells: list[str]) -> float:
    """That a row of data would agree so well with all the rows above it or, if it is the first, below it."""
    n, pairs = len(columns[0].series), list(zip(columns, cells, strict=False))
    labels = [cell for column, cell in pairs if re.search(_LABEL, cell) and column.is_alone(cell)]
    is_marked = bool(labels) or any(not cell and column.is_alone(cell) for column, cell in pairs)
    if n > SAMPLE and not (is_marked or any(column.is_large(cell) for column, cell in pairs)):
        return 1.0  # a long file's columns are parsed only for a row that stands out
    group = Group(k, slice(0, k) if k else slice(1, n), _named(" ".join(labels)), is_marked, is_set_apart=True)
    (chance,) = chances_of(_numbers(columns, n), [group])
    if k == n - 1 and any(re.match(rf"(?i)(?!all )(\w+ )?({_SUM_OR_MEAN})\b", label) for label in labels):
        chance *= _WITH_A_MARK  # the very place for such a label, unless it is All Saints
    return chance * _WITH_A_MARK if is_marked else chance


def _named(label: str) -> Statistic:
    named = (one for word, one in _OTHER_STATISTICS.items() if re.search(rf"(?i)\b({word})\b", label))
    return next(named, np.mean)


def _subtotals(columns: list[_Column]) -> Iterator[Group]:
    """The first of each series of them: below their groups or above, with labels or without."""
    for column in columns[:1] + [column for column in columns[1:] if column.has_text]:
        yield from _labelled_subtotals(columns, column)
    for is_above in (False, True):
        for start in (0, 1):  # a grand total may come first
            groups, chances = search(_numbers(columns, SAMPLE), start, is_above)
            if 4 * math.prod(chances) < _BY_CHANCE:
                yield _first_to_agree(groups, chances)
    for group, chance in search_from_the_largest(_numbers(columns, SAMPLE)):
        if 2 * LARGEST * chance < _BY_CHANCE:
            yield group
    for column in columns:
        if len(column.series) > SAMPLE and column.has_numbers and (rows := column.rows_of_long_sums()):
            sides = _runs_beside(rows, len(column.series))
            yield from _if_they_agree(columns, [[one._replace(is_set_apart=True) for one in side] for side in sides])


def _runs_beside(rows: list[int], n: int) -> list[list[Group]]:
    """The first few rows with the runs between them: as subtotals below their runs, and as subtotals above them."""
    ends = list(zip([-1, *rows], rows[:MOST_GROUPS], [*rows[1:], n], strict=False))
    below = [Group(row, slice(previous + 1, row)) for previous, row, _ in ends]
    above = [Group(row, slice(row + 1, following)) for _, row, following in ends]
    return [below, above]


def _if_they_agree(columns: list[_Column], sides: list[list[Group]], prior: float = 1.0) -> Iterator[Group]:
    """On the side where they agree better. `prior` is the chance of what has singled these rows out."""
    numbers = _numbers(columns, sides[-1][-1].run.stop)
    groups, chances = min(((side, chances_of(numbers, side)) for side in sides), key=lambda pair: together(pair[1]))
    if together(chances) * prior < _BY_CHANCE:
        yield _first_to_agree(groups, chances)


def _labelled_subtotals(columns: list[_Column], column: _Column) -> Iterator[Group]:
    """Rows with a label such as North Total, if they sum up the rows between them."""
    if not (rows := column.labelled_rows()):
        return
    labels = column.series.iloc[rows].str.strip()
    are_alone = (~labels.duplicated(keep=False)).tolist()
    sides = []
    for side in _runs_beside(rows, len(column.series)):
        is_a_design = column.repeats_a_design(side)
        marked = [
            group._replace(statistic=_named(label), is_marked=True, is_set_apart=is_alone or not is_a_design)
            for group, label, is_alone in zip(side, labels, are_alone, strict=False)
        ]
        sides.append(marked)
    for group, label, is_alone in zip(sides[0], labels, are_alone, strict=False):
        if is_alone and re.fullmatch(_SUBTOTAL, label) and not _may_be_a_level(column.series, label):
            yield group
    yield from _if_they_agree(columns, sides, _WITH_A_MARK if all(are_alone) else 1)


def _first_to_agree(groups: list[Group], chances: list[float]) -> Group:
    return next(group for group, chance in zip(groups, chances, strict=True) if chance < 1)
