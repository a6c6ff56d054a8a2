"""Finds a spreadsheet's row of totals, subtotals or means, which would otherwise be fitted as data.

Such a row is known by its label, or by numbers that equal the other rows' sums or means too well for chance.
"""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverlab.data.tables.notation import Notation, matches, parse_numbers
from coverlab.data.tables.sheet import Sheet
from coverlab.errors import InputError

_TOTAL = r"(?i)((grand |sub-?)?totals?|sum|average|mean|median|st(d\.?|andard) ?dev(\.|iation)?):?"
_WORDS = r"(sub-?)?total\w*|totaal|sum|summ[ae]|somm?[ae]|(ins)?gesamt|all|overall|average|avg|mean"
_PERHAPS_A_TOTAL = rf"(?i)(\w+ )?({_WORDS})( \S+){{0,2}}:?"
_SUBTOTAL = r"(?i)sub-?totals?:?"
_STATISTIC = r"(?i)(s\.?d\.?|se|std?\.? ?(dev|err)?\w*\.?|standard \w+|var(iance)?|median|(min|max)(imum)?|n|count):?"
_LAST_ROWS = 8
_MOST_COLUMNS = 40
_SAMPLE = 1000
_MOST_LABELS = 100
_AT_ONCE = 2**16
_BY_CHANCE = 3e-5
_WITH_A_LABEL, _WITH_A_GAP = 1e-4, 1e-2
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
        if _chance(columns, cells, slice(0, k) if k else slice(1, n)) * (1 if k == n - 1 else len(rows)) < _BY_CHANCE:
            problem = f"this row holds the sums or means of the rows {'above' if k else 'below'} it"
            raise InputError(f"{problem}; {advice}", sheet.place(k))
    if subtotal := _labelled_subtotal(columns) or _unlabelled_subtotal(columns):
        problem = "this row is a subtotal of rows above it, not data, and there may be others"
        raise InputError(f"{problem}; {advice}", sheet.place(subtotal))


def _labelled_total(body: pd.DataFrame, rows: dict[int, list[str]]) -> tuple[int, str] | None:
    """The row and its label, if only notes and other statistics follow it."""
    for k in sorted(rows, reverse=True)[:-1]:
        filled = [(j, cell) for j, cell in enumerate(rows[k]) if cell]
        j, word = filled[0] if filled else (0, "")
        if re.fullmatch(_TOTAL, word):
            # A word that recurs is a level: the method "mean", or the effect "total".
            if word.lower().startswith("sub") or matches(pa.array(body.iloc[:, j]), rf"\s*{word}\s*").sum() == 1:
                return k, word
            break
        if (len(filled) > 1 or body.shape[1] == 1) and not re.fullmatch(_STATISTIC, word):
            break
    return None


@dataclass(frozen=True)
class _Column:
    series: pd.Series
    notation: Notation

    def _numbers(self, texts: pa.Array) -> np.ndarray:
        return parse_numbers(self.notation.with_points(texts))[0]

    @cached_property
    def sample(self) -> pa.Array:
        """Of a long column, evenly spaced cells that keep clear of both ends."""
        cells, n = self.series, len(self.series)
        if n > _SAMPLE:
            cells = cells.iloc[np.linspace(1, n - _LAST_ROWS - 1, _SAMPLE).astype(int)]
        return pc.utf8_trim_whitespace(pa.array(cells))

    @cached_property
    def largest_in_sample(self) -> float:
        return float(np.fmax.reduce(abs(self._numbers(self.sample))))

    @cached_property
    def numbers(self) -> np.ndarray:
        return self._numbers(pc.utf8_trim_whitespace(pa.array(self.series)))

    @property
    def has_text(self) -> bool:
        return bool(
            parse_numbers(pc.if_else(pc.equal(self.sample, ""), None, self.notation.with_points(self.sample)))[1].any()
        )

    def between(self, start: int, stop: int) -> "_Column":
        return _Column(self.series.iloc[start:stop], self.notation)

    def labelled_rows(self) -> list[int]:
        """The first few whose cell may be the label of a total."""
        texts, rows = pa.table({"cells": self.series})[0], list[int]()
        for start in range(0, len(texts), _AT_ONCE):
            part = texts[start : start + _AT_ONCE].combine_chunks()
            joined = pc.binary_join(pa.ListArray.from_arrays([0, len(part)], part), pa.scalar("", part.type))
            if pc.match_substring_regex(joined, _WORDS, ignore_case=True)[0].as_py():  # quicker than cell by cell
                rows += (
                    start + np.flatnonzero(matches(part, rf"\s*(?:{_PERHAPS_A_TOTAL})\s*"))[:_MOST_LABELS]
                ).tolist()
            if len(rows) >= _MOST_LABELS:
                break
        return rows[:_MOST_LABELS]

    def is_alone(self, cell: str) -> bool:
        """Of a cell at one of the ends."""
        itself = int(len(self.series) <= _SAMPLE)
        return pc.sum(pc.equal(self.sample, cell)).as_py() == itself


def _written(cell: str) -> Decimal | None:
    text = cell.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    return Decimal(text) if re.fullmatch(r"[-+]?\d*\.?\d+([eE][-+]?\d{1,2})?", text) else None


def _labelled_subtotal(columns: list[_Column]) -> int | None:
    """The first row with a label such as North Total, if such rows sum up those since the one before."""
    for column in columns[:1] + [column for column in columns[1:] if column.has_text]:
        labelled = column.labelled_rows()
        ends, labels = labelled[:_LAST_ROWS], column.series.iloc[labelled].str.strip()
        are_alone = (~labels.duplicated(keep=False)).tolist()[:_LAST_ROWS]  # a word that recurs may be a level
        chances = []
        for previous, end, label, is_alone in zip([-1, *ends], ends, labels, are_alone, strict=False):
            if is_alone and re.fullmatch(_SUBTOTAL, label):
                return end
            chances.append(_chance_of_a_subtotal(columns, previous + 1, end, is_alone))
        if _together(chances) < _BY_CHANCE:
            return next(end for end, chance in zip(ends, chances, strict=True) if chance < 1)
    return None


def _unlabelled_subtotal(columns: list[_Column]) -> int | None:
    """The first subtotal is the sum of all the rows above it. It is looked for near the top of the table."""
    numbers = np.array([column.between(0, _SAMPLE).numbers for column in columns])
    terms = np.where(np.isfinite(numbers), numbers, 0)
    with np.errstate(all="ignore"):
        agreeing = ((terms != 0) & np.isclose(np.cumsum(terms, axis=1) - terms, terms, rtol=1e-3, atol=0)).sum(0)
    ends = np.flatnonzero((agreeing > 0) & (3 * agreeing >= 2 * np.count_nonzero(terms, axis=0)))[:_LAST_ROWS].tolist()
    return next((end for end in ends if _chance_of_a_subtotal(columns, 0, end, False) * _LAST_ROWS < _BY_CHANCE), None)


def _chance_of_a_subtotal(columns: list[_Column], start: int, end: int, has_own_label: bool) -> float:
    """As for the last row of a table that has only the rows from `start` to `end`; 1 if nothing agrees."""
    block = [column.between(start, end + 1) for column in columns]
    cells = [column.series.iloc[-1].strip() for column in block]
    chance = _chance(block, cells, slice(0, end - start), is_ordinary=not has_own_label)
    return 1.0 if chance in (_WITH_A_LABEL, _WITH_A_GAP) else chance


def _chance(columns: list[_Column], cells: list[str], others: slice, is_ordinary: bool = False) -> float:
    """Roughly, that a row of data would agree so well with the sums or means of the others.

    Neither its place nor its label sets an ordinary row apart, so most of its numbers must agree.
    """
    pairs = list(zip(columns, cells, strict=False))
    labelled = not is_ordinary and any(
        re.fullmatch(_PERHAPS_A_TOTAL, cell) and column.is_alone(cell) for column, cell in pairs
    )
    gap = any(not cell and column.is_alone(cell) for column, cell in pairs)
    written = [(column, number) for column, cell in pairs if (number := _written(cell)) is not None]
    is_large = any(abs(float(number)) > 4 * column.largest_in_sample for column, number in written)
    if len(columns[0].series) > _SAMPLE and not (labelled or gap or is_large):
        return 1.0  # a long file's columns are parsed only for a row that stands out
    agreements = [_agreement(column.numbers[others], number, labelled) for column, number in written]
    chances = [min(one.with_sum, one.with_mean) for one in agreements]
    # A design's centre point has the means of the covariates too, so unmarked means must be exact in every column.
    if not (labelled or gap) and max(chances, default=1) >= 0.01:
        chances = [one.with_sum for one in agreements]
    if 3 * sum(chance < 1 for chance in chances) < 2 * len(agreements):
        chances = [one.with_sum if one.beyond_all and not is_ordinary else 1.0 for one in agreements]
    return _together(chances) * (_WITH_A_LABEL if labelled else _WITH_A_GAP if gap else 1.0)


def _together(chances: list[float]) -> float:
    """Of the columns that agree, allowing for the choice of them from all."""
    agreeing = [chance for chance in chances if chance < 1]
    return math.prod(agreeing) * math.comb(len(chances), len(agreeing))


@dataclass(frozen=True)
class _Agreement:
    """The chance of it: the last digit's worth over the column's spread, or how often that value occurs.

    It is 1 where there is no agreement."""

    with_sum: float = 1.0
    with_mean: float = 1.0
    beyond_all: bool = False
    """The sum is larger than any of its terms."""


@np.errstate(all="ignore")
def _agreement(others: np.ndarray, written: Decimal, labelled: bool) -> _Agreement:
    others, value = others[np.isfinite(others)], float(written)
    terms, digit = np.count_nonzero(others), 10.0 ** min(0, int(written.as_tuple().exponent))
    if terms < (2 if labelled else 3) or value == 0:
        return _Agreement()
    total, mean = others.sum(), others.mean()
    rounding = digit / 2 + 1e-12 * abs(value)
    chance = min(1.0, 2 * rounding / (abs(value - mean) + others.std()) + (others == value).mean())
    with_mean = chance if abs(value - mean) <= rounding else 1.0
    # A spreadsheet adds the digits that it does not show.
    slack = math.sqrt(terms) if labelled else 1.0
    is_doubling = abs(2 * others[-1] - total) <= rounding or abs(2 * others[0] - total) <= rounding
    if abs(value - total) > rounding * slack or (is_doubling and not labelled):
        return _Agreement(1.0, with_mean)
    beyond_all = bool(abs(value) > abs(others).max())
    return _Agreement(chance * slack / (terms**2 if beyond_all else 1), with_mean, beyond_all)
