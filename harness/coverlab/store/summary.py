"""The summary and scenario tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.store import disk
from coverlab.store import folder as files

_TYPES = {
    **{"method": pa.string(), "target": pa.string(), "level": pa.float64(), "measure": pa.string()},
    **{"value": pa.float64(), "mcse": pa.float64(), "used": pa.float64()},
}
COLUMNS = ("scenario", *_TYPES)


def _column(values: list[Any]) -> pa.Array:
    """Numbers if they all are, else text."""
    if any(isinstance(value, str) for value in values):
        return pa.array([str(value) for value in values])
    whole = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return pa.array(np.array(values, np.int64 if whole else float))


def tables(
    scenarios: Mapping[int, Mapping[str, Any]], rows: Mapping[int, Sequence[tuple[Any, ...]]]
) -> tuple[pa.Table, pa.Table]:
    """The summary and the scenarios, in the grid's order."""
    numbers = np.array(list(scenarios))
    grid = {name: _column([values[name] for values in scenarios.values()]) for name in next(iter(scenarios.values()))}
    positions = np.repeat(np.arange(len(numbers)), [len(rows[number]) for number in scenarios])
    flat = [row for number in scenarios for row in rows[number]]
    own = {name: pa.array([row[k] for row in flat], kind) for k, (name, kind) in enumerate(_TYPES.items())}
    own["used"] = own["used"].cast(pa.int64())
    summary = {name: column.take(positions) for name, column in grid.items()} | {"scenario": numbers[positions]} | own
    return pa.table(summary), pa.table({"scenario": numbers} | grid)


def encoded(
    scenarios: Mapping[int, Mapping[str, Any]], rows: Mapping[int, Sequence[tuple[Any, ...]]]
) -> dict[str, bytes]:
    """The two tables as sealed Parquet files, by name."""
    contents = {}
    for name, table in zip((files.SUMMARY, files.SCENARIOS), tables(scenarios, rows), strict=True):
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(disk.BLANK_SEAL)
        disk.seal(content := bytearray(sink.getvalue()))
        contents[name] = bytes(content)
    return contents
