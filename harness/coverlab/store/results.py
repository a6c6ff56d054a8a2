"""Results, as Python sees them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.errors import InputError
from coverlab.store import disk, parts
from coverlab.store import folder as files
from coverlab.store.summary import COLUMNS, tables

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(repr=False)
class Results:
    summary: pd.DataFrame
    scenarios: pd.DataFrame
    manifest: dict[str, Any]
    path: Path | None = None
    """None for results that are only in memory, whose records are `_records`."""
    _records: pa.Table | None = None

    @property
    def finished(self) -> bool:
        return bool(self.manifest["finished"])

    @property
    def grid(self) -> list[str]:
        return [name for name in self.summary.columns if name not in COLUMNS]

    @property
    def failures(self) -> pd.DataFrame:
        """How many replicates failed, by scenario, method, target, level and reason."""
        names = self.summary["measure"]
        rows = self.summary[names.str.startswith("failed_") & ~names.isin(["failed_resamples", "failed_candidates"])]
        rows = rows.assign(
            reason=rows["measure"].str.removeprefix("failed_"), count=(rows["value"] * rows["used"]).round().astype(int)
        )
        return (
            rows.drop(columns=["measure", "value", "mcse"]).rename(columns={"used": "attempted"}).reset_index(drop=True)
        )

    def replicates(
        self, scenario: int | None = None, first: int | None = None, targets: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The kept records: all of them, or those of one scenario, the `first` so many replicates, or some targets."""
        filters: list[tuple[str, str, Any]] = [("scenario", "==", scenario)] if scenario is not None else []
        filters += [("replicate", "<", first)] if first is not None else []
        filters += [("target", "in", list(targets))] if targets is not None else []

        def chosen(table: pa.Table) -> pa.Table:
            return table.filter(pq.filters_to_expression(filters)) if filters else table

        if self._records is not None:
            return chosen(self._records).to_pandas()
        assert self.path
        folder, manifest = self.path, files.read_manifest(self.path)  # a run may have added to it since it was loaded
        names = _parts(folder, manifest, scenario, first)
        with ThreadPoolExecutor(pa.cpu_count()) as readers:
            found = list(readers.map(lambda name: chosen(_read(folder, name, manifest)), names))
        return (pa.concat_tables(found) if found else parts.SCHEMA.empty_table()).to_pandas()

    def _drawable(self) -> "Results":
        """Records that were deleted to free the disk are, to a figure, records that were not kept."""
        if self.path is None or files.part_names(self.path / files.REPLICATES):
            return self
        return replace(self, _records=parts.SCHEMA.empty_table())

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
        from coverlab.reporting.formats import render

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


def _parts(folder: Path, manifest: files.Manifest, scenario: int | None, first: int | None) -> list[str]:
    """The paths, within the folder, of the parts that hold these records."""
    if manifest.get("clearing"):
        return []
    if "checksums" in manifest:
        names = sorted(name.removeprefix(f"{files.REPLICATES}/") for name in manifest["checksums"])
    else:
        names = files.part_names(folder / files.REPLICATES)
    return [
        f"{files.REPLICATES}/{match.string}"
        for match in filter(None, map(files.PART_NAME.fullmatch, names))
        if scenario in (None, int(match["scenario"])) and (first is None or int(match["start"]) < first)
    ]


def _read(folder: Path, name: str, manifest: files.Manifest) -> pa.Table:
    content = disk.contents(folder / name)
    if "checksums" in manifest:
        is_sound = disk.checksum(content) == manifest["checksums"].get(name)
    else:
        is_sound = manifest["format_version"] == 1 or disk.is_sealed(content)
    if not is_sound:
        raise InputError(f"it is missing or damaged. {files.HOW_TO_HEAL}", str(folder / name))
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"it is missing or damaged: {error}", str(folder / name)) from None


def load(path: str | os.PathLike[str]) -> Results:
    manifest = files.read_manifest(folder := disk.expanded(path))
    try:
        summary, scenarios = _tables(folder, manifest)
    except InputError:  # a run that started meanwhile has replaced the manifest, and then the tables
        summary, scenarios = _tables(folder, manifest := files.read_manifest(folder))
    return Results(summary.to_pandas(), scenarios.to_pandas(), manifest, folder.absolute())


def _tables(folder: Path, manifest: files.Manifest) -> tuple[pa.Table, pa.Table]:
    if manifest.get("clearing") or not (manifest["finished"] or (folder / files.SCENARIOS).exists()):
        return tables({0: {}}, {0: []})  # stopped in its first moment
    return _read(folder, files.SUMMARY, manifest), _read(folder, files.SCENARIOS, manifest)
