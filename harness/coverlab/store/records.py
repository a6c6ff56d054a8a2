"""The table of per-replicate records, and the names of the files that hold it."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa

from coverlab.digests import digest

_LABEL = pa.dictionary(pa.int32(), pa.string())
_TYPES = {"scenario": pa.int64(), "replicate": pa.int64(), "method": _LABEL, "target": _LABEL, "level": pa.float64()}
_TYPES |= dict.fromkeys(("estimate", "se", "lower", "upper"), pa.float64()) | {"status": _LABEL}
SCHEMA = pa.schema([pa.field(name, kind, nullable=False) for name, kind in _TYPES.items()])
TRUTH = pa.field("truth", pa.float64(), nullable=False)
"""A last column, where a truth differs between replicates."""
P_VALUE = pa.field("p_value", pa.float64(), nullable=False)
"""Likewise, in a file where some record has one."""
ROW_BYTES = 33


def file_name(scenario: int, start: int, keys: tuple[str, ...]) -> str:
    return f"s{scenario:06d}-r{start:013d}-m{digest(keys)[:8]}.parquet"


def bundle_name(scenarios: Sequence[int], parts: Sequence[str]) -> str:
    return f"s{min(scenarios):06d}-s{max(scenarios):06d}-r{0:013d}-m{digest(parts)[:8]}.parquet"


def dictionary(positions: np.ndarray, texts: Sequence[str]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(
        arrow_array(positions.astype(np.int32, copy=False), pa.int32()), _strings(tuple(texts)), safe=False
    )


@lru_cache(maxsize=16)
def _strings(labels: tuple[str, ...]) -> pa.Array:
    return pa.array(labels, pa.string())


def arrow_array(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    return pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(np.ascontiguousarray(values))])
