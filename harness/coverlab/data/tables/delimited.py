"""Finds the table in delimited text: its separator, its header and its rows. Every cell stays text."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverlab.data.tables.notation import QUOTED, Notation
from coverlab.data.tables.sheet import Sheet
from coverlab.data.tables.totals import check_for_totals
from coverlab.errors import InputError

_HEAD_LINES = 200
"""The layout is judged from this many lines."""
_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(?:[eE][-+]?\d+)?")
_COMMENT = re.compile(r"#( |$)|sep=")
_NAMES_ROWS = re.compile(r"(?i)(.*[ _.])?(id|name)|no\.?|nr|#|obs|row|index|case|subject")
_DITTO = re.compile(r'(?<![^\t])"(?![^\t\r])')
_LABELS_IF_QUOTED = ("NA", "NULL", "null")


@dataclass(frozen=True)
class _Row:
    line: int
    """Where it ends, from 1."""
    cells: list[str]

    @cached_property
    def width(self) -> int:
        """Up to the last cell that is filled."""
        return next((k for k in range(len(self.cells), 0, -1) if self.cells[k - 1]), 0)

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))


@dataclass(frozen=True)
class _Layout:
    """How the first lines look if `delimiter` separates them."""

    delimiter: str
    header: _Row
    body: list[_Row]
    row_names: bool
    """Each row starts with a label that has no name in the header, as R's write.table leaves it."""

    @cached_property
    def names(self) -> list[str]:
        """With empty ones for columns that are filled but have a blank above them."""
        names = self.header.cells[: max(self.header.width, _commonest(row.width for row in self.body))]
        return ["", *names] if self.row_names else names

    @property
    def too_many_values(self) -> str:
        cause = "a decimal comma?" if self.delimiter == "," else "is a name missing, or a separator in a value?"
        return f"more values than the {self.header.width} named columns ({cause})"

    def plausibility(self) -> tuple[bool, float, int]:
        """The right separator splits the rows as it splits the header, and leaves numbers whole."""
        splits = _commonest(len(row.cells) for row in self.body) > 1
        if self.delimiter == " ":  # or else it is one column of phrases
            splits = splits and any(row.has_number for row in self.body)
        if not splits or not max(2, _commonest(row.width for row in self.body)) <= len(self.names):
            return False, 0, 0 if self.delimiter == " " else len(self.names)
        cells = [cell for row in self.body for cell in row.cells if cell]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / len(cells)
        # Spaces also stand inside values, so any other separator that fits comes first.
        return True, -1 if self.delimiter == " " else numbers, len(self.names)


class _Stream(io.TextIOBase):
    """Hands a text to the parser a piece at a time. io.StringIO would first copy it, at four bytes a character."""

    def __init__(self, text: str, start: int) -> None:
        self._text, self._next = text, start

    def read(self, size: int | None = -1) -> str:
        piece = self._text[self._next : None if size is None or size < 0 else self._next + size]
        self._next += len(piece)
        return piece


def read_delimited(text: str, source: str, delimiters: str = ",;\t| ", unit: str = "line") -> Sheet:
    if "\0" in text:  # the padding of fixed-width exports
        text = text.replace("\0", "")
    if re.search("\r[^\n]", text[:65536]):  # old Macs' line ends
        text = re.sub("\r\n?", "\n", text)
    if '"' in text:
        text = _with_quoted_labels_marked(_with_ditto_marks_escaped(text))
    lines = _head(text)
    if re.search("[\x01-\x08]", "".join(lines[:2])):
        raise InputError("it is not text; a table is CSV, Excel, Parquet, Feather or Stata, with that suffix", source)
    present = [delimiter for delimiter in delimiters if any(delimiter in line for line in lines)]
    layout = max((_layout(lines, delimiter) for delimiter in dict.fromkeys([",", *present])), key=_Layout.plausibility)
    if not layout.names:
        raise InputError("the file is empty", source)
    if all(re.fullmatch(r"[-+.,\d eE]*\d", name) for name in layout.header.cells[: layout.header.width]):
        problem = "the first row holds numbers; it should name the columns"
        raise InputError(problem, f"{source}, {unit} {layout.header.line}")
    if layout.row_names and _row_names_in_doubt(layout, lines):
        problem = "each row has a value more than the header has names; name the first column or the last"
        raise InputError(problem, f"{source}, {unit} {layout.header.line}")
    start = sum(map(len, lines[: layout.header.line]))
    try:
        body = _parse(text, start, layout)
    except pd.errors.ParserError as error:
        raise _parser_error(str(error), layout, f"{source}, {unit}") from None
    whole = Sheet(body, source, unit, Notation(layout.delimiter, body))
    if '"' in text and text.count("\n", start, -1) >= len(body):
        _check_quotes(whole, layout)
    _check_widths(whole, layout, text)
    body = _without_empty_rows(body.iloc[:, : len(layout.names)])
    notation = Notation(layout.delimiter, body)
    sheet = Sheet(body.set_axis(layout.names, axis=1), source, unit, notation)
    check_for_totals(sheet, notation)
    return sheet


def _head(text: str) -> list[str]:
    return [line[0] for line in itertools.islice(re.finditer("[^\r\n]*(?:\r\n?|\n|$)", text), _HEAD_LINES)]


def _with_ditto_marks_escaped(text: str) -> str:
    """Between tabs, a quote that is a whole cell of a whole row opens nothing."""
    tabs = _commonest(line.count("\t") for line in _head(text))
    if not tabs or not any(mark in text for mark in ('\t"\t', '\t"\n', '\t"\r', '\n"\t')):
        return text
    return "\n".join(_DITTO.sub('""""', line) if line.count("\t") == tabs else line for line in text.split("\n"))


def _with_quoted_labels_marked(text: str) -> str:
    """A program that quotes its words but not its numbers, as R does, leaves a missing value bare too."""
    head = "".join(_head(text))
    if re.search(r"\d", re.sub(r'"[^"]*("|$)', "", head)):
        for word in _LABELS_IF_QUOTED:
            text = text.replace(f'"{word}"', f'"{word}{QUOTED}"')
    return text


def _commonest(widths: Iterable[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _layout(lines: list[str], delimiter: str) -> _Layout:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    rows = [row for row in rows if row.width]
    header = _header(rows, delimiter)
    body = [row for row in rows if row.line > header.line]
    return _Layout(delimiter, header, body, _has_row_names(header, body, lines, delimiter))


def _header(rows: list[_Row], delimiter: str) -> _Row:
    """The first row that names every column. Titles and comments above it are passed over."""
    plain = [row for row in rows if not _COMMENT.match(row.cells[0])]
    if not plain:
        return _Row(0, [])
    usual = _commonest(row.width for row in plain)
    full = next((row for row in plain[:_TITLE_ROWS] if _fills(row, usual)), plain[0])
    if not full.has_number:
        return full
    above = [row for row in rows if row.line < full.line]
    if above and above[-1].cells[0].startswith("#"):  # as numpy.savetxt writes a header, or a column named #
        header = above[-1]
        if delimiter == " " and header.width > usual:
            header = _Row(header.line, header.cells[1:])
        if header.width >= usual and not header.has_number:
            return header
    return plain[0]


def _fills(row: _Row, width: int) -> bool:
    """The first cell may be empty, as it is above the index that pandas or R's write.csv writes."""
    named = sum(map(bool, row.cells))
    return named >= width or (named == width - 1 and not row.cells[0] and (named > 1 or len(row.cells) == width))


def _has_row_names(header: _Row, body: list[_Row], lines: list[str], delimiter: str) -> bool:
    """A cell too many in each row could also be a decimal comma or a lost name, so the first must look like R's."""
    firsts = [row.cells[0] for row in body]
    if _commonest(len(row.cells) for row in body) != len(header.cells) + 1 or len(set(firsts)) < len(firsts):
        return False
    if _commonest(row.width for row in body) <= header.width:
        return False
    quoted, whole = lines[header.line].startswith('"'), all(map(str.isdecimal, firsts))
    if quoted and whole:
        return True
    if delimiter == "," and not any("." in cell for row in body for cell in row.cells):
        return False
    if whole:
        return len(firsts) > 1 and firsts == sorted(firsts, key=int)
    return (quoted or (delimiter in " \t" and header.width > 1)) and not any(map(_NUMBER.fullmatch, firsts))


def _row_names_in_doubt(layout: _Layout, lines: list[str]) -> bool:
    """Whether it may as well be the last column that has no name.

    R's row names stand in quotes where its numbers do not. Without quotes they count 1, 2, 3, or are a matrix's words.
    """
    first_line, rows = lines[layout.header.line], [row.cells for row in layout.body if len(row.cells) > 1]
    if first_line.startswith('"') and first_line.count('"') < 2 * len(rows[0]):
        return False
    firsts, seconds = ([cells[k] for cells in rows] for k in (0, 1))
    if _NAMES_ROWS.fullmatch(layout.header.cells[0]) and seconds != firsts and any(map(_NUMBER.fullmatch, seconds)):
        return True
    if firsts[0].isdecimal():
        return firsts != [str(k + 1) for k in range(len(firsts))]
    return not any(_NUMBER.fullmatch(cells[-1]) for cells in rows)


def _parse(text: str, start: int, layout: _Layout) -> pd.DataFrame:
    """The text from `start` on, indexed by line. A spare column catches what lies beyond the header."""
    body = pd.read_csv(
        _Stream(text, start),
        sep=layout.delimiter,
        header=None,
        names=range(1 + max(len(row.cells) for row in [layout.header, *layout.body])),
        skip_blank_lines=False,
        skipinitialspace=" " in text,  # it slows the parser by a third
        escapechar="\\" if layout.row_names and '\\"' in text else None,
        dtype=pd.ArrowDtype(pa.string()),  # makes no Python object for a cell, which is ten times faster
        na_filter=False,
    )
    return body.set_axis(pd.RangeIndex(len(body)) + layout.header.line + 1)


def _parser_error(message: str, layout: _Layout, place: str) -> Exception:
    """pandas counts from the header: lines from 1, and rows from 0."""
    if match := re.search(r"fields in line (\d+)", message):
        return InputError(layout.too_many_values, f"{place} {layout.header.line + int(match[1])}")
    if match := re.search(r"inside string starting at row (\d+)", message):
        return InputError("a quote opens here and never closes", f"{place} {layout.header.line + int(match[1]) + 1}")
    return ValueError(message)


def _filled(column: pd.Series) -> np.ndarray:
    cells = pa.array(column)
    filled = np.asarray(pc.binary_length(cells)) > 0
    return filled & ~np.asarray(pc.utf8_is_space(cells)) if filled.any() else filled


def _check_widths(sheet: Sheet, layout: _Layout, text: str) -> None:
    body, width = sheet.frame, len(layout.names)
    beyond = np.any([_filled(body[k]) for k in body.columns[width:]], axis=0)
    if beyond.any():
        raise InputError(layout.too_many_values, sheet.place(np.argmax(beyond)))
    if layout.delimiter == " " and (short := _filled(body[0]) & ~_filled(body[width - 1])).any():
        lines = text.split("\n")
        for row in np.flatnonzero(short):
            if not lines[body.index[row] - 1].rstrip().endswith('""'):
                raise InputError("a value is left out, and spaces do not show which; write NA", sheet.place(row))


def _without_empty_rows(body: pd.DataFrame) -> pd.DataFrame:
    used = np.zeros(len(body), bool)
    for k in body:
        used |= _filled(body[k])
        if used.all():
            return body
    if len(body.columns) == 1:  # then an empty line between values is a missing value
        used = np.maximum.accumulate(used) & np.maximum.accumulate(used[::-1])[::-1]
    count = np.count_nonzero(used)
    return body.iloc[:count] if used[:count].all() else body[used]  # a slice copies nothing


def _check_quotes(sheet: Sheet, layout: _Layout) -> None:
    """A cell in quotes may run over lines, but not over lines that are rows themselves."""
    separators = len(layout.names) - 1
    for _, column in sheet.frame.items() if separators else ():
        for row in np.flatnonzero(pc.match_substring(pa.array(column), "\n")):
            cell = column.iloc[row]
            parts = [part.strip() for line in cell.splitlines()[1:] for part in line.split(layout.delimiter)]
            if cell.count(layout.delimiter) == separators * cell.count("\n") and any(map(_NUMBER.fullmatch, parts)):
                problem = "a quote opens here and takes in the next rows; if it is a ditto mark or a stray, remove it"
                raise InputError(problem, sheet.place(row))
