"""The files of per-replicate records."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

if TYPE_CHECKING:
    from coverlab.studies.plan import Plan

_LABEL = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"scenario": pa.int64(), "replicate": pa.int64(), "method": _LABEL, "target": _LABEL, "level": pa.float64()}
_TYPES |= dict.fromkeys(("estimate", "se", "lower", "upper"), pa.float64()) | {"status": _LABEL}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in _TYPES.items()])
ROW_BYTES = 41
# With pyarrow's defaults, writing a record takes several times as long as computing it.
_OPTIONS = {
    "compression": "none",
    "use_dictionary": ["method", "target", "status"],
    "column_encoding": {"scenario": "DELTA_BINARY_PACKED", "replicate": "DELTA_BINARY_PACKED"},
    "write_statistics": ["scenario"],
    "write_batch_size": 65536,
    "data_page_size": 2**18,
}


@dataclass(frozen=True)
class Part:
    """Which of a chunk's records go in a file."""

    name: str
    scenario: int
    methods: tuple[str, ...]
    start: int
    stop: int


def file_name(scenario: int, start: int, methods: tuple[str, ...]) -> str:
    return f"s{scenario:06d}-r{start:013d}-m{hashlib.sha256(repr(methods).encode()).hexdigest()[:8]}.parquet"


def labels(positions: np.ndarray, texts: Sequence[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        _array(positions.astype(np.int32, copy=False), pa.int32()), _strings(tuple(texts)), safe=False
    )


@lru_cache(maxsize=16)
def _strings(labels: tuple[str, ...]) -> pa.Array:
    return pa.array(labels, pa.string())


def _array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(np.ascontiguousarray(values))])


@lru_cache(maxsize=8)
def _repeated(values: tuple[str | float, ...], times: int) -> pa.Array:
    """Most chunks have the same label columns, and fresh pages of memory are dear."""
    if not isinstance(values[0], str):
        return pa.array(np.repeat(values, times))
    distinct = {label: k for k, label in enumerate(dict.fromkeys(map(str, values)))}
    return labels(np.repeat(np.array([distinct[str(label)] for label in values], np.int32), times), list(distinct))


def table(part: Part, plan: "Plan", records: np.ndarray, first: int, messages: Sequence[str]) -> pa.Table:
    """`records` start at replicate `first`."""
    from coverlab_kernels.statistics import intervals, status

    chosen = [k for k, cell in enumerate(plan.cells) if cell.method in part.methods]
    records = records[
        :, chosen if len(chosen) < records.shape[1] else slice(None), part.start - first : part.stop - first
    ]
    (methods, targets, levels), count = zip(*map(plan.cells.__getitem__, chosen), strict=True), part.stop - part.start
    published = plan.published(records)
    values = [
        _repeated((np.nan,), len(chosen) * count) if v is None else _array(v, pa.float64()) for v in published.values
    ]
    return pa.Table.from_arrays(
        [
            _repeated((part.scenario,), len(chosen) * count).cast(pa.int64()),
            _array(np.tile(np.arange(part.start, part.stop), len(chosen)), pa.int64()),
            _repeated(methods, count),
            labels(published.targets[1], published.targets[0]) if published.targets else _repeated(targets, count),
            _repeated(levels, count),
            *values,
            labels(records[intervals.STATUS], [*status.NAMES, *messages]),
        ],
        schema=SCHEMA,
    )


def encode(
    part: Part, plan: "Plan", records: np.ndarray, first: int, messages: Sequence[str], path: Path | None
) -> np.ndarray | None:
    """Write the part to a path, or return it."""
    sink = pa.BufferOutputStream() if path is None else pa.OSFile(str(path), "wb")
    with sink:
        pq.write_table(table(part, plan, records, first, messages), sink, **_OPTIONS)
        return np.frombuffer(sink.getvalue(), np.uint8) if path is None else None
