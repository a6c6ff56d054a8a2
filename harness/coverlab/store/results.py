"""Results, as Python sees them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.errors import InputError
from coverlab.store import folder as files
from coverlab.store import parts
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
        if self._records is not None:
            return (self._records.filter(pq.filters_to_expression(filters)) if filters else self._records).to_pandas()
        assert self.path
        paths = sorted(
            (self.path / files.REPLICATES).glob("s*.parquet" if scenario is None else f"s{scenario:06d}-*.parquet")
        )
        paths = [path for path in paths if first is None or int(path.name.split("-")[1][1:]) < first]
        return (_read(paths, filters or None) if paths else parts.SCHEMA.empty_table()).to_pandas()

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

        return figure(self, kind, **choices)

    def report(self, out: str | os.PathLike[str] | None = None) -> Path:
        """Write the HTML report with its figures and tables, and give the page's path."""
        from coverlab.reporting.report import write_report

        if out is None and self.path is None:
            raise InputError("these results are not in a folder, so the report needs 'out'")
        return write_report(self, Path(out) if out else Path(self.path or "") / files.REPORT)

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return self.table(format="html")


def _read(source: Path | list[Path], filters: Any = None) -> pa.Table:
    try:
        return (
            pq.read_table(source, filters=filters, partitioning=None)
            if isinstance(source, list)
            else pq.ParquetFile(source).read()
        )
    except (OSError, pa.ArrowException) as error:
        place = source[0].parent if isinstance(source, list) else source
        raise InputError(f"it is missing or damaged: {error}", str(place)) from None


def load(path: str | os.PathLike[str]) -> Results:
    folder = Path(path).absolute()
    manifest = files.read_manifest(Path(path))
    if manifest["finished"] or (folder / files.SCENARIOS).exists():
        summary, scenarios = _read(folder / files.SUMMARY), _read(folder / files.SCENARIOS)
    else:  # stopped in its first moment
        summary, scenarios = tables({0: {}}, {0: []})
    return Results(summary.to_pandas(), scenarios.to_pandas(), manifest, folder)
