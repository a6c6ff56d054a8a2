"""A folder's summary, read back as a plan gives it. This is apart from `summary`, which must not load the kernels."""

from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.store import disk
from coverlab.store import folder as files
from coverlab.store.summary import COLUMNS
from coverlab.studies.plan import Row


def rows_of(folder: Path, sealed: bool = True) -> dict[int, list[Row]]:
    """By scenario, in the grid's order. One that is missing or damaged has none. Format 1's are not `sealed`."""
    content, rows = disk.contents(folder / files.SUMMARY), defaultdict(list)
    if disk.is_sealed(content) != sealed:
        return {}
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read(COLUMNS, use_threads=False)
        for scenario, *row in zip(*(table[name].to_pylist() for name in COLUMNS), strict=True):
            rows[scenario].append(Row(*row))
    except (OSError, KeyError, pa.ArrowException):
        return {}
    return dict(rows)
