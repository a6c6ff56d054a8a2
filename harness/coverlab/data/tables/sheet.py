"""A table as it was given, before any cell is judged."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverlab.data.tables.notation import Notation


@dataclass(frozen=True)
class Sheet:
    frame: pd.DataFrame
    """Its index says where each row is: its line in a text file, or its label."""
    source: str = "the table"
    unit: str = "row"
    notation: Notation | None = None
    """For a text file or a workbook, where every cell is still the text that was written."""

    @staticmethod
    def of(frame: pd.DataFrame, source: str = "the table") -> "Sheet":
        """An index that has a name is a column too."""
        names = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
        if names:
            frame = frame.assign(**{name: frame.index.get_level_values(name) for name in names})
        return Sheet(frame, source)

    def place(self, row: int | np.integer) -> str:
        """For a message. In a text file, a cell in quotes may hold line breaks, which move the later rows down."""
        label = self.frame.index[row]
        if self.notation is not None:
            label += sum(int(cells.str.count("\n").sum()) for _, cells in self.frame.iloc[:row].items())
        return f"{self.source}, {self.unit} {label}"
