"""The summary and scenario tables."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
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
Grid = Mapping[int, Mapping[str, Any]]
"""Each scenario's values, by its number."""
Rows = Mapping[int, Sequence[tuple[Any, ...]]]


def _column(values: list[Any]) -> pa.Array:
    """Numbers if they all are, else text."""
    if any(isinstance(value, str) for value in values):
        return pa.array([str(value) for value in values])
    whole = all(isinstance(value, int) and abs(value) < 2**63 for value in values)
    return pa.array(np.array(values, np.int64 if whole else float))


def table_of(rows: Rows) -> pa.Table:
    """With `COLUMNS`."""
    numbers = np.repeat(np.array(list(rows), np.int64), [len(own) for own in rows.values()])
    flat = [row for own in rows.values() for row in own]
    own = {name: pa.array(list(map(itemgetter(k), flat)), kind) for k, (name, kind) in enumerate(_TYPES.items())}
    return pa.table({"scenario": numbers} | own | {"used": own["used"].cast(pa.int64())})


def tables(scenarios: Grid, rows: Rows, made: Sequence[pa.Table] = ()) -> tuple[pa.Table, pa.Table]:
    """The summary and the scenarios, in the grid's order. Rows that `table_of` has `made` come before the others."""
    numbers = np.array(list(scenarios))
    grid = {name: _column([values[name] for values in scenarios.values()]) for name in next(iter(scenarios.values()))}
    own = pa.concat_tables([*made, table_of({number: rows.get(number, ()) for number in scenarios})])
    order = np.argsort(numbers)
    positions = order[np.searchsorted(numbers[order], own["scenario"].to_numpy())]
    if (np.diff(positions) < 0).any():
        own, positions = own.take(np.argsort(positions, kind="stable")), np.sort(positions)
    summary = {name: column.take(positions) for name, column in grid.items()}
    # In one piece, so that the file does not depend on how the rows were shared out.
    summary |= {name: own[name].combine_chunks() for name in COLUMNS}
    return pa.table(summary), pa.table({"scenario": numbers} | grid)


def encoded(scenarios: Grid, rows: Rows, made: Sequence[pa.Table] = ()) -> dict[str, bytes]:
    """The two tables as sealed Parquet files, by name."""
    contents = {}
    for name, table in zip((files.SUMMARY, files.SCENARIOS), tables(scenarios, rows, made), strict=True):
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(sink, table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(disk.BLANK_SEAL)
        disk.seal(content := bytearray(sink.getvalue()))
        contents[name] = bytes(content)
    return contents
