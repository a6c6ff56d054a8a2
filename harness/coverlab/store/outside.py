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


def is_a_result_folder(path: Path) -> bool:
    """And not a table that is a folder of Parquet files."""
    return (path / files.REPLICATES).is_dir() and any(
        (path / name).exists() for name in (files.MANIFEST, files.SUMMARY)
    )


def write_folder(folder: Path, manifest: files.Manifest, tables: Mapping[str, bytes], records: pa.Table) -> None:
    """`tables` are the summary's and the scenarios' files, by name. A folder of the same results is written again."""
    contents = dict(_parts(records)) | dict(tables)
    checksums = {name: disk.checksum(content) for name, content in contents.items()}
    if files.holds_results(folder) and not _has_the_same(folder, checksums):
        raise InputError("it already holds results, and not these; choose another folder", str(folder))
    (folder / files.REPLICATES).resolve().mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        if name in tables:
            disk.write(folder / name, content)
        else:  # it may lie on another disk
            (folder / name).write_bytes(content)
    files.write_manifest(folder, manifest | {"checksums": checksums})


def _has_the_same(folder: Path, checksums: Mapping[str, str]) -> bool:
    if manifest := files.sound_manifest(folder):
        return manifest.get("checksums") == checksums
    is_whole = disk.is_sealed(disk.contents(folder / files.SUMMARY))
    telling = [files.SUMMARY] if is_whole else checksums.keys() - {files.SUMMARY, files.SCENARIOS}
    return all(disk.checksum_of_file(folder / name) == checksums[name] for name in telling)


def replace_tables(folder: Path, manifest: files.Manifest, tables: Mapping[str, bytes]) -> None:
    for name, content in tables.items():
        disk.write(folder / name, content)
    checksums = {name: disk.checksum(content) for name, content in tables.items()}
    files.write_manifest(folder, manifest | {"checksums": manifest["checksums"] | checksums})


def _parts(records: pa.Table) -> Iterator[tuple[str, bytes]]:
    """One for each scenario: its path in the folder, and its content."""
    records = records.sort_by("scenario")
    scenarios, starts, counts = np.unique(records["scenario"].to_numpy(), return_index=True, return_counts=True)
    for scenario, start, count in zip(scenarios, starts, counts, strict=True):
        pq.write_table(records.slice(start, count), content := io.BytesIO())
        yield f"{files.REPLICATES}/{file_name(scenario, 0, ())}", content.getvalue()
