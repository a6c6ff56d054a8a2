"""Files that hold the parts of several short scenarios, one after another.

A file takes about a millisecond to make and as long to read, which is more than all the rest of a small scenario.
A bundle is never changed. If one of its parts must be, each becomes a file of its own.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from coverlab.store import disk, parts
from coverlab.store.parts import About, Footer, Part
from coverlab.store.records import bundle_name
from coverlab.studies.heads import positions_of
from coverlab.studies.plan import Plan

_FOOTERS = "coverlab.parts"


class Member(NamedTuple):
    """A part that has yet to be written. It starts at the first replicate."""

    part: Part
    plan: Plan
    records: np.ndarray
    """Of the part's cells and replicates."""


def write(members: Sequence[Member], directory: Path) -> Iterator[tuple[str, list[Member]]]:
    """Give each file's name and members. There is one for each set of columns that they have."""
    groups = [[members[k] for k in group] for group in positions_of(map(_kind, members))]
    tables = [_table(group) for group in groups]
    for same in positions_of(tuple(table.column_names) for table in tables):
        own = [member for k in same for member in groups[k]]
        name = bundle_name([one.part.scenario for one in own], [one.part.name for one in own])
        footer = {_FOOTERS: json.dumps([parts.footer_of(*member) for member in own])}
        rows = pa.concat_tables([tables[k] for k in same]).unify_dictionaries().combine_chunks()
        parts.write_table(rows, footer, directory / name)
        yield name, own


def _kind(member: Member) -> object:
    has_every_cell = len(member.part.cells) == len(member.plan.cells)
    return (member.plan.kind_of_sums, member.part.stop) if has_every_cell else id(member)


def _table(alike: Sequence[Member]) -> pa.Table:
    if len(alike) == 1:
        return parts.table(*alike[0], messages=())
    first, plan, records = alike[0]
    plan = plan.joined([member.plan for member in alike])
    whole = Part("", 0, tuple(range(len(plan.cells))), first.start, first.stop)
    rows = parts.table(whole, plan, np.concatenate([member.records for member in alike], axis=1), ())
    scenarios = np.repeat([member.part.scenario for member in alike], records[0].size)
    return rows.set_column(0, rows.field(0), pa.array(scenarios, pa.int64()))


def _footers(metadata: pq.FileMetaData) -> list[Footer]:
    footers: list[Footer] = json.loads(metadata.metadata.get(_FOOTERS.encode(), "[]"))
    return footers


def about(content: bytes) -> list[About]:
    """Nothing for a file that is damaged, or is not a bundle."""
    footers = _footers(pq.read_metadata(pa.BufferReader(content))) if disk.is_sealed(content) else []
    return list(map(parts.about_in, footers))


def opened(content: bytes) -> dict[int, tuple[pa.Table, Footer]]:
    """Each part's rows and footer, by its scenario."""
    file = pq.ParquetFile(pa.BufferReader(content))
    rows, start, by_scenario = file.read(use_threads=False), 0, {}
    for footer in _footers(file.metadata):
        one = parts.about_in(footer)
        count = len(one.keys) * (one.stop - one.start)
        by_scenario[one.scenario] = rows.slice(start, count), footer
        start += count
    return by_scenario
