"""A result folder's tables and records, read back."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.errors import InputError
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.records import SCHEMA
from coverlab.store.summary import COLUMNS, tables


@dataclass(repr=False)
class StoredResults:
    summary: pd.DataFrame
    scenarios: pd.DataFrame
    manifest: dict[str, Any]
    path: Path | None = None
    """None for results that are only in memory, whose records are `_records`."""
    _records: pa.Table | None = None

    @classmethod
    def read(cls, folder: Path) -> Self:
        manifest = files.read_manifest(folder)
        try:
            summary, scenarios = _tables(folder, manifest)
        except InputError:  # a run that started meanwhile has replaced the manifest, and then the tables
            manifest = files.read_manifest(folder)
            summary, scenarios = _tables(folder, manifest)
        return cls(summary.to_pandas(), scenarios.to_pandas(), manifest, folder.absolute())

    @property
    def finished(self) -> bool:
        return bool(self.manifest["finished"])

    @property
    def grid(self) -> list[str]:
        return [name for name in self.summary.columns if name not in (*COLUMNS, *self.solved)]

    @property
    def solved(self) -> list[str]:
        """The columns that come from `solve`. They follow from the grid's."""
        return [name for name in self.manifest.get("solved", ()) if name in self.summary]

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
            tables_read = list(readers.map(lambda name: chosen(_read(folder, name, manifest)), names))
        if not tables_read:
            return SCHEMA.empty_table().to_pandas()
        return _by_scenario(pa.concat_tables(tables_read, promote_options="default")).to_pandas()


def _parts(folder: Path, manifest: files.Manifest, scenario: int | None, first: int | None) -> list[str]:
    """The paths, within the folder, of the parts that hold these records. Bundles, which have the first, come first."""
    if manifest.get("clearing"):
        return []
    if "checksums" in manifest:
        names = sorted(name.removeprefix(f"{files.REPLICATES}/") for name in manifest["checksums"])
    else:
        names = files.part_names(folder / files.REPLICATES)
    places = {name: files.place_of_part(name) for name in names if files.PART_NAME.fullmatch(name)}
    return [
        f"{files.REPLICATES}/{name}"
        for name, place in sorted(places.items(), key=lambda pair: (not pair[1].is_a_bundle, pair[0]))
        if (scenario is None or scenario in place.scenarios) and (first is None or place.start < first)
    ]


def _by_scenario(records: pa.Table) -> pa.Table:
    """Bundles need not follow one another in that order."""
    numbers = records["scenario"].to_numpy()
    return records.take(np.argsort(numbers, kind="stable")) if (numbers[1:] < numbers[:-1]).any() else records


def _read(folder: Path, name: str, manifest: files.Manifest) -> pa.Table:
    content = disk.contents(folder / name)
    if "checksums" in manifest:
        is_sound = disk.checksum(content) == manifest["checksums"].get(name)
    else:
        is_sound = manifest["format_version"] == 1 or disk.is_sealed(content)
    if not is_sound:
        is_from_the_parts = "summarized" in manifest and name in (files.SUMMARY, files.SCENARIOS)
        advice = "Summarize the folder itself, and it is made again" if is_from_the_parts else files.HOW_TO_HEAL
        raise InputError(f"it is missing or damaged. {advice}", str(folder / name))
    try:
        return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"it is missing or damaged: {error}", str(folder / name)) from None


def _tables(folder: Path, manifest: files.Manifest) -> tuple[pa.Table, pa.Table]:
    if manifest.get("clearing") or not (manifest["finished"] or (folder / files.SCENARIOS).exists()):
        return tables({0: {}}, {0: []})  # stopped in its first moment
    return _read(folder, files.SUMMARY, manifest), _read(folder, files.SCENARIOS, manifest)
