"""A table's columns by name, each judged when it is first asked for."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from coverlab.data.tables import files
from coverlab.data.tables.cells import EXACT, Cells, Numeric
from coverlab.data.tables.notation import Notation
from coverlab.data.tables.sheet import Sheet
from coverlab.data.tables.text_cells import Objects, Written
from coverlab.errors import InputError, unknown
from coverlab.expressions.graph import Column
from coverlab.text import composed


class Table:
    """`rows` are the positions in the sheet that are used, in order; by default all of them."""

    def __init__(self, sheet: Sheet, rows: np.ndarray | None = None) -> None:
        self.sheet, self.source, self._rows = sheet, sheet.source, rows
        self._headers = sheet.frame.columns.tolist()
        self.names = [composed(str(header).strip()) for header in self._headers]
        self._cells: dict[int, Cells] = {}
        if len(self) == 0:
            raise InputError("there are no rows", self.source)

    @staticmethod
    def of(data: object) -> "Table":
        if isinstance(data, pd.DataFrame):
            return Table(Sheet.of(data))
        if isinstance(data, Mapping):
            try:
                return Table(Sheet(_frame_of(data)))
            except ValueError as error:
                raise InputError(f"the columns do not make a table: {error}") from None
        if not isinstance(data, str | os.PathLike):
            raise InputError(f"a table is a DataFrame, a dict of columns or a file's path, not {type(data).__name__}")
        return Table(files.read(Path(data)))

    def __len__(self) -> int:
        return len(self.sheet.frame if self._rows is None else self._rows)

    def __contains__(self, name: str) -> bool:
        return bool(self._positions(name))

    def _positions(self, name: str) -> list[int]:
        """Of the columns with that name; if none has it, in any letter case."""
        name = composed(str(name))
        exact = [k for k, own in enumerate(self.names) if own == name]
        return exact or [k for k, own in enumerate(self.names) if _folded(own) == _folded(name)]

    def unknown(self, name: str) -> InputError:
        return unknown("column", name, filter(None, self.names), self.source)

    def cells(self, name: str) -> Cells:
        if not (positions := self._positions(name)):
            raise self.unknown(name)
        if len(positions) > 1:
            raise InputError(f"two columns are named '{name}'", self.source)
        if (position := positions[0]) not in self._cells:
            series = self.sheet.frame[self._headers[position]]
            self._cells[position] = _cells(name, series, self._rows, self.place, self.sheet.notation)
        return self._cells[position]

    def place(self, position: int | np.integer) -> str:
        return self.sheet.place(position if self._rows is None else self._rows[position])

    def take(self, positions: np.ndarray) -> "Table":
        return Table(self.sheet, positions if self._rows is None else self._rows[positions])

    def incomplete(self, names: Iterable[str]) -> np.ndarray:
        """[row]: whether it lacks one of these columns."""
        lacking = np.zeros(len(self), bool)
        for name in names:
            lacking |= self.cells(name).missing
        return lacking

    def numbers(self, name: str) -> np.ndarray:
        """A numeric column, with NaN where a value is missing."""
        return self.cells(name).numbers()

    def column(self, name: str, factor: bool = False, shared: bool = False) -> Column:
        """Numbers, or text as a factor. A missing value is refused.

        With `factor`, labels such as 18-29 are levels, and so are numbers that floats would merge, such as 007 and 7.
        """
        return self.cells(name).column(factor, shared)


def _frame_of(columns: Mapping[str, object]) -> pd.DataFrame:
    """pandas makes floats of a list of whole numbers with a gap in it, which would merge long ids."""
    frame = pd.DataFrame(columns)
    for name, values in columns.items():
        if isinstance(values, list | tuple) and frame[name].dtype.kind == "f" and frame[name].abs().max() >= EXACT:
            frame[name] = pd.Series(values, frame.index, object)
    return frame


def _folded(name: str) -> str:
    """numpy.savetxt puts a # before the first name."""
    return (name.removeprefix("#").strip() or name).casefold()


def _cells(
    name: str, series: pd.Series, rows: np.ndarray | None, place: Callable[[int], str], notation: Notation | None
) -> Cells:
    """Of the series at `rows`, or all of it. `notation` says that it is a file's text."""
    if notation is not None:
        return Written(name, series, place, rows, notation)
    series = series if rows is None else series.iloc[rows]
    return Numeric(name, series, place) if series.dtype.kind in "biuf" else Objects(name, series, place)
