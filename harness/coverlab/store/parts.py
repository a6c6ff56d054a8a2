"""The files of per-replicate records.

A part's footer says what it holds, has the fields that its columns do not show, and ends with its checksum. So the
sums can be taken again from the parts alone.
"""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.digests import digest
from coverlab.store import disk
from coverlab.store.records import P_VALUE, ROW_BYTES, SCHEMA, TRUTH, arrow_array, dictionary
from coverlab.studies.plan import Cell, Plan, Published
from coverlab_kernels.statistics import intervals, status

_VALUES = ("estimate", "se", "lower", "upper")
_ABOUT, _OTHER_FIELDS = "coverlab.part", "coverlab.other_fields"
_SMALL_BYTES = 2**17  # such a part is sealed in memory, and so takes one call to the system in place of dozens
# With pyarrow's defaults, writing a record takes several times as long as computing it.
_OPTIONS = {
    "use_dictionary": ["method", "target", "status"],
    "column_encoding": {"replicate": "DELTA_BINARY_PACKED"},
    "write_statistics": ["scenario"],
    "write_batch_size": 65536,
    "data_page_size": 2**18,
}
Footer = dict[str, str]


@dataclass(frozen=True)
class Part:
    """Which of a chunk's records go in a file."""

    name: str
    scenario: int
    cells: tuple[int, ...]
    """Their positions in the plan."""
    start: int
    stop: int
    keys: tuple[str, ...] = ()
    """Their record keys."""
    origin: str = ""
    """What stands for the seed, data, model and scenario."""

    def about(self, plan: Plan) -> "About":
        cells = plan.cells
        return About(
            self.scenario, self.start, self.stop, self.keys, self.origin, names_of([cells[k] for k in self.cells])
        )


@dataclass(frozen=True)
class About:
    """What a part's file says of itself."""

    scenario: int
    start: int
    stop: int
    keys: tuple[str, ...]
    origin: str
    names: str
    """A digest of the cells' labels."""


def names_of(cells: Sequence[Cell]) -> str:
    return digest(cells)


@lru_cache(maxsize=8)
def _repeated(values: tuple[str | float, ...], times: int) -> pa.Array:
    """Most chunks have the same label columns, and fresh pages of memory are dear."""
    if not isinstance(values[0], str):
        return pa.array(_each(np.array(values), times))
    distinct = {label: k for k, label in enumerate(dict.fromkeys(map(str, values)))}
    return dictionary(_each(np.array([distinct[str(label)] for label in values], np.int32), times), list(distinct))


def _each(values: np.ndarray, times: int) -> np.ndarray:
    """As `np.repeat`, which holds the GIL, and so does `np.tile`."""
    return np.broadcast_to(values[:, None], (len(values), times)).copy().ravel()


def table(part: Part, plan: Plan, records: np.ndarray, messages: Sequence[str]) -> pa.Table:
    """`records` are those of the part's cells and replicates."""
    chosen, count = part.cells, part.stop - part.start
    methods, targets, levels = zip(*map(plan.cells.__getitem__, chosen), strict=True)
    published = plan.published(records)
    replicates = np.broadcast_to(np.arange(part.start, part.stop), (len(chosen), count))
    values = [
        _repeated((np.nan,), len(chosen) * count) if v is None else arrow_array(v, pa.float64())
        for v in published.values
    ]
    rows = pa.Table.from_arrays(
        [
            _repeated((part.scenario,), len(chosen) * count).cast(pa.int64()),
            arrow_array(replicates, pa.int64()),
            _repeated(methods, count),
            dictionary(published.targets[1], published.targets[0]) if published.targets else _repeated(targets, count),
            _repeated(levels, count),
            *values,
            dictionary(records[intervals.STATUS], [*status.NAMES, *messages]),
        ],
        schema=SCHEMA,
    )
    for field, further in ((TRUTH, published.truths), (P_VALUE, plan.p_values(records, chosen))):
        if further is not None:
            rows = rows.append_column(field, arrow_array(further, field.type))
    return rows


def encode(
    part: Part, plan: Plan, records: np.ndarray, first: int, messages: Sequence[str], path: Path | None
) -> np.ndarray | None:
    """Write the part to a path, or return it. `records` are of all the plan's cells, from replicate `first`."""
    return write(part, plan, own_records(part, records, first), messages, path)


def own_records(part: Part, records: np.ndarray, first: int) -> np.ndarray:
    records = records[..., part.start - first : part.stop - first]
    return records if part.cells == tuple(range(records.shape[1])) else records[:, part.cells]


def write(part: Part, plan: Plan, records: np.ndarray, messages: Sequence[str], path: Path | None) -> np.ndarray | None:
    """As `encode`, for `records` that are those of the part's cells and replicates."""
    return write_table(table(part, plan, records, messages), footer_of(part, plan, records), path)


def footer_of(part: Part, plan: Plan, records: np.ndarray) -> Footer:
    footer = {_ABOUT: json.dumps(vars(part.about(plan)))}
    if others := _other_fields(plan, len(records)):
        packed = pa.compress(np.ascontiguousarray(records[others], "<f8").data, "zstd", asbytes=True)
        footer[_OTHER_FIELDS] = f"{len(records)} {base64.b64encode(packed).decode()}"
    return footer


def write_table(rows: pa.Table, footer: Footer, path: Path | None) -> np.ndarray | None:
    in_memory = path is None or len(rows) * ROW_BYTES < _SMALL_BYTES
    sink = pa.BufferOutputStream() if in_memory else pa.OSFile(str(path), "wb")
    with sink, pq.ParquetWriter(sink, rows.schema, compression=_compression(rows), **_OPTIONS) as writer:
        writer.write_table(rows)
        writer.add_key_value_metadata(footer | disk.BLANK_SEAL)
    if path is None:
        return np.frombuffer(_sealed(sink), np.uint8)
    if in_memory:
        path.write_bytes(_sealed(sink))
    else:
        disk.seal_file(path)
    return None


def _compression(rows: pa.Table) -> dict[str, str]:
    """Only a column that repeats one number is quicker to compress than to write out. An unused one is all NaN."""
    unused = [name for name in _VALUES if math.isnan(rows[name][0].as_py()) and math.isnan(rows[name][-1].as_py())]
    return dict.fromkeys(["scenario", "level", *unused], "snappy")


def _sealed(sink: pa.BufferOutputStream) -> bytearray:
    disk.seal(content := bytearray(sink.getvalue()))
    return content


def _other_fields(plan: Plan, fields: int) -> list[int]:
    return [field for field in range(fields) if field not in plan.published_fields]


def about(content: bytes) -> About | None:
    """None for a file that is damaged, or is not a part of this format."""
    footer = _footer_in(pq.read_metadata(pa.BufferReader(content))) if disk.is_sealed(content) else {}
    return about_in(footer) if _ABOUT in footer else None


def _footer_in(metadata: pq.FileMetaData) -> Footer:
    return {key.decode(): text.decode() for key, text in metadata.metadata.items()}


def about_in(footer: Footer) -> About:
    described = json.loads(footer[_ABOUT])
    return About(**described | {"keys": tuple(described["keys"])})


def opened(content: bytes) -> tuple[pa.Table, Footer]:
    """With the columns that `decode` needs."""
    file = pq.ParquetFile(pa.BufferReader(content))
    return file.read([*_VALUES, "target", "status", TRUTH.name], use_threads=False), _footer_in(file.metadata)


def decode(rows: pa.Table, footer: Footer, cells: int, plan: Plan) -> tuple[np.ndarray, list[str]]:
    """A part's records [field, cell, replicate] as they were simulated, and the text of any extra statuses."""
    columns = rows.unify_dictionaries()

    def numbers(name: str) -> np.ndarray:
        return columns[name].to_numpy().reshape(cells, -1)

    def coded(name: str) -> tuple[list[str], np.ndarray]:
        column = columns[name].combine_chunks()
        return column.dictionary.to_pylist(), column.indices.to_numpy().reshape(cells, -1)

    records = np.full((plan.fields, cells, len(columns) // cells), np.nan)
    truths = numbers(TRUTH.name) if TRUTH.name in columns.column_names else None
    plan.restore(Published(list(map(numbers, _VALUES)), coded("target"), truths), records)
    names, positions = coded("status")
    codes = {name: code for code, name in enumerate(dict.fromkeys([*status.NAMES, *names]))}
    records[intervals.STATUS] = np.array([codes[name] for name in names])[positions]
    if stored := footer.get(_OTHER_FIELDS):
        fields, packed = stored.split()
        others = _other_fields(plan, int(fields))
        unpacked = pa.decompress(base64.b64decode(packed), len(others) * records[0].nbytes, "zstd")
        for field, values in zip(others, np.frombuffer(unpacked, "<f8").reshape(-1, *records.shape[1:]), strict=True):
            if field < plan.fields:
                records[field] = values
    return records, list(codes)[len(status.NAMES) :]
