"""Results, as Python sees them. Figures and reports are imported on first use, since Matplotlib is slow to load."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverlab.errors import InputError
from coverlab.reporting.digits import Digits
from coverlab.reporting.formats import render
from coverlab.reporting.layout import Asked
from coverlab.reporting.narrowing import GivenLabels, Narrowed, Where
from coverlab.store import disk, report_files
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
        *,
        where: Where = None,
        digits: Digits = None,
        errors: bool = True,
        labels: GivenLabels = None,
    ) -> str:
        """As text, markdown, latex, csv or html.

        `rows` and `columns` take grid names, method, target, level and measure. `where` keeps some of their values, as
        in {"n": [25, 100]}. `digits` are decimals, for all measures or by measure. `labels` add to the experiment's.
        """
        return render(Narrowed(self, where, labels), Asked(measures, rows, columns, digits, errors), format)

    def plot(self, kind: str | None = None, **choices: Any) -> "Figure":
        """The main figure, or one of those in docs/reports.md. Its `caption` says what it shows."""
        from coverlab.reporting.figures.choice import figure

        return figure(self._drawable(), kind, choices)

    def report(self, out: str | os.PathLike[str] | None = None, *, labels: GivenLabels = None) -> Path:
        """Write the HTML report with its figures and tables, and give the page's path."""
        from coverlab.reporting.report import write_report

        if out is None and self.path is None:
            raise InputError("these results are not in a folder, so the report needs 'out'")
        current, folder = self._current(), disk.expanded(out) if out else Path(self.path or "") / files.REPORT
        printed = {"labels": Narrowed(current, labels=labels).labels.given}
        page = write_report(replace(current._drawable(), manifest=current.manifest | printed), folder)
        report_files.stamp(folder, current.manifest)
        return page

    def _current(self) -> "Results":
        """A report draws on the folder's records, so its tables must be the folder's too."""
        manifest = files.sound_manifest(self.path) if self.path else None
        if self.path is None or manifest is None or manifest == self.manifest:
            return self
        if not self.finished:  # they were only a glimpse of a run
            return load(self.path)
        if manifest["finished"] and report_files.stamp_of(manifest) == report_files.stamp_of(self.manifest):
            return self
        raise InputError("a run has changed these results since they were loaded; load them again", str(self.path))

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table(format="html")


def load(path: str | os.PathLike[str]) -> Results:
    return Results.read(disk.expanded(path))
