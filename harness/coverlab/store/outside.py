"""A result folder for records that another program made. Nothing can be added to it."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.errors import InputError
from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.records import file_name


def write_folder(folder: Path, manifest: files.Manifest, tables: Mapping[str, bytes], records: pa.Table) -> None:
    """`tables` are the summary's and the scenarios' files, by name."""
    if files.holds_results(folder):
        raise InputError("it already holds results; choose another folder", str(folder))
    (folder / files.REPLICATES).resolve().mkdir(parents=True, exist_ok=True)
    checksums = {}
    for name, content in _parts(records):
        (folder / name).write_bytes(content)
        checksums[name] = disk.checksum(content)
    for name, content in tables.items():
        disk.write(folder / name, content)
        checksums[name] = disk.checksum(content)
    files.write_manifest(folder, manifest | {"checksums": checksums})


def _parts(records: pa.Table) -> Iterator[tuple[str, bytes]]:
    """One for each scenario: its path in the folder, and its content."""
    records = records.sort_by("scenario")
    scenarios, starts, counts = np.unique(records["scenario"].to_numpy(), return_index=True, return_counts=True)
    for scenario, start, count in zip(scenarios, starts, counts, strict=True):
        pq.write_table(records.slice(start, count), content := io.BytesIO())
        yield f"{files.REPLICATES}/{file_name(scenario, 0, ())}", content.getvalue()
