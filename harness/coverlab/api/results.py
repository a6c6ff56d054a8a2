"""Results, as Python sees them. Figures and reports are imported on first use, since Matplotlib is slow to load."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverlab.errors import InputError
from coverlab.reporting.formats import render
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.records import SCHEMA
from coverlab.store.results import StoredResults

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Results(StoredResults):
    def _drawable(self) -> "Results":
        """Records that were deleted to free the disk are, to a figure, records that were not kept."""
        if self.path is None or files.part_names(self.path / files.REPLICATES):
            return self
        return replace(self, _records=SCHEMA.empty_table())

    def table(
        self,
        measures: Sequence[str] | str | None = None,
        rows: Sequence[str] | str | None = None,
        columns: Sequence[str] | str | None = None,
        format: str = "text",
    ) -> str:
        """As text, markdown, latex, csv or html.

        `rows` and `columns` take grid names, method, target, level and measure.
        """
        return render(self, measures, rows, columns, format)

    def plot(self, kind: str | None = None, **choices: Any) -> "Figure":
        """The main figure, or one of those in docs/reports.md."""
        from coverlab.reporting.figures.choice import figure

        return figure(self._drawable(), kind, **choices)

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the HTML report with its figures and tables, and give the page's path."""
        from coverlab.reporting.report import write_report

        if out is None and self.path is None:
            raise InputError("these results are not in a folder, so the report needs 'out'")
        return write_report(self._drawable(), disk.expanded(out) if out else Path(self.path or "") / files.REPORT)

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table(format="html")


def load(path: str | os.PathLike[str]) -> Results:
    return Results.read(disk.expanded(path))
